"""Optimizers that touch only the rows in the batch."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fmfm_keras.layers.base import Tensor, register
from fmfm_keras.layers.fusing import fused

__all__ = ["LazyAdam"]

_NARROW = range(4, 65)  # the widths of row that XLA sums faster than TensorFlow's own kernel
_POWERS = 2 ** np.arange(25, dtype=np.int32)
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
        self._momentums = [self.add_variable_from_reference(variable, "momentum") for variable in variables]
        self._velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        momentum, velocity = self._momentums[index].value, self._velocities[index].value
        variable = variable.value if isinstance(variable, keras.Variable) else variable
        rate, step, beta_1, beta_2, epsilon = (
            tf.cast(
                keras.ops.convert_to_tensor(number, "float64" if isinstance(number, float) else None), variable.dtype
            )
            for number in (learning_rate, self.iterations + 1, self.beta_1, self.beta_2, self.epsilon)
        )
        if not isinstance(gradient, tf.IndexedSlices):
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=momentum.handle,
                v=velocity.handle,
                beta1_power=beta_1**step,
                beta2_power=beta_2**step,
                lr=rate * self.dense_share,
                beta1=beta_1,
                beta2=beta_2,
                epsilon=epsilon,
                grad=tf.cast(gradient, variable.dtype),
            )
            return
        rows, sums = _summed_by_row(gradient)
        first, second, moved = (tf.gather(target, rows) for target in (momentum, velocity, variable))
        first += (1 - beta_1) * (sums - first)
        second += (1 - beta_2) * (tf.square(sums) - second)
        moved -= rate * tf.sqrt(1 - beta_2**step) / (1 - beta_1**step) * first / (tf.sqrt(second) + epsilon)
        for target, values in ((momentum, first), (velocity, second), (variable, moved)):
            target.scatter_update(tf.IndexedSlices(values, rows))

    def get_config(self) -> dict[str, Any]:
        options = ("beta_1", "beta_2", "epsilon", "dense_share")
        return super().get_config() | {name: getattr(self, name) for name in options}


def _summed_by_row(gradient: tf.IndexedSlices) -> tuple[Tensor, Tensor]:
    rows, places = tf.unique(gradient.indices)
    if gradient.values.shape.rank != 2 or gradient.values.shape[1] not in _NARROW:
        return rows, tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
    # Lists make the number of ids vary, so it is rounded up to one of 64 sizes an octave, each compiled once.
    count = tf.size(places)
    unit = tf.reduce_max(tf.where(count >= 64 * _POWERS, _POWERS, 1))
    padding = [0, -count % unit]
    sums = _fused_sums(tf.pad(gradient.values, [padding, [0, 0]]), tf.pad(places, [padding]))
    return rows, sums[: tf.size(rows)]


@fused
def _fused_sums(values: Tensor, places: Tensor) -> Tensor:
    return tf.math.unsorted_segment_sum(values, places, tf.size(places))
