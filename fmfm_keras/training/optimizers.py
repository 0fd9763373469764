"""Optimizers that touch only the rows in the batch."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from fmfm_keras.layers.base import Tensor, register
from fmfm_keras.training.row_adam import RowAdam

__all__ = ["LazyAdam"]

_DENSE_OPTIONS = ("weight_decay", "global_clipnorm", "clipvalue", "use_ema", "gradient_accumulation_steps")


@register
class LazyAdam(keras.optimizers.Optimizer):
    """Adam that updates only the rows of a table that the batch looked up, with their moments.

    The gradients of a repeated id are summed first. Other rows stay as they are, bit for bit, so a step's time
    does not grow with the table. Weights with dense gradients get plain Adam.

    Args:
        learning_rate: A number or a schedule.
        beta_1: The decay of the first moment.
        beta_2: The decay of the second moment.
        epsilon: Added to the root of the second moment, as in Keras's Adam.
        dense_share: The share of the learning rate that weights with dense gradients get.
        **kwargs: `name`, `clipnorm` and `loss_scale_factor`. Keras's options that pass over the whole table
            are refused.
    """

    def __init__(
        self,
        learning_rate: Any = 0.003,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        dense_share: float = 1.0,
        **kwargs: Any,
    ) -> None:
        if dense := [name for name in _DENSE_OPTIONS if kwargs.get(name)]:
            raise ValueError(
                f"LazyAdam does not take {dense[0]}, which passes over the whole table in every step. "
                "Use FieldEmbedding(l2=...) for decay, clipnorm for clipping, or keras.optimizers.Adam."
            )
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon, self.dense_share = beta_1, beta_2, epsilon, dense_share

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._row_adams: dict[str, RowAdam] = {}  # kept, so that eager steps compile once
        self._momentums = [self.add_variable_from_reference(variable, "momentum") for variable in variables]
        self._velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        variable = variable.value if isinstance(variable, keras.Variable) else variable
        momentum, velocity = (_beside(variable, moments[index]) for moments in (self._momentums, self._velocities))
        rate, step = tf.cast(learning_rate, variable.dtype), tf.cast(self.iterations, variable.dtype) + 1
        if isinstance(gradient, tf.IndexedSlices):
            settings = (self.beta_1, self.beta_2, self.epsilon)
            if (key := f"{index} {variable.device} {settings}") not in self._row_adams:
                self._row_adams[key] = RowAdam(variable, momentum, velocity, *settings)
            self._row_adams[key](gradient, rate, step)
            return
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.handle,
            v=velocity.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate * self.dense_share,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.cast(gradient, variable.dtype),
        )

    def get_config(self) -> dict[str, Any]:
        options = ("beta_1", "beta_2", "epsilon", "dense_share")
        return super().get_config() | {name: getattr(self, name) for name in options}


def _beside(variable: tf.Variable, moment: keras.Variable) -> tf.Variable:
    """Under a strategy, each device's copy of a weight is updated by itself. This is that device's moment."""
    copies = tf.distribute.get_strategy().experimental_local_results(moment.value)
    return next((copy for copy in copies if copy.device == variable.device), copies[0])
