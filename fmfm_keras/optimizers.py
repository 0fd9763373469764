"""Optimizers that touch only the rows in the batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.backend import IS_TENSORFLOW
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding import row_adam
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

__all__ = ["LazyAdam"]

_DENSE_OPTIONS = ("weight_decay", "global_clipnorm", "clipvalue", "use_ema", "gradient_accumulation_steps")


@register
class LazyAdam(keras.optimizers.Optimizer):
    """Adam that updates only the rows of a table that the batch looked up, with their moments.

    The gradients of a repeated id are summed first. A row with no gradient stays as it is, bit for bit. Other
    weights get plain Adam. On TensorFlow a step's time does not grow with the table. JAX and PyTorch give dense
    gradients, so there a step still passes over the whole table, as Keras's Adam does.

    Under the global policy "mixed_float16" on TensorFlow, this returns the optimizer inside a `LossScaleOptimizer`
    that keeps the gradients sparse. `compile` would otherwise add Keras's own, which makes them dense.

    Args:
        learning_rate: A number or a schedule.
        beta_1: The decay of the first moment.
        beta_2: The decay of the second moment.
        epsilon: Added to the root of the second moment, as in Keras's Adam.
        dense_share: The share of the learning rate for the weights that are no tables.
        table_momentum: False steps on a table's row by its present gradient alone, as `fk.train` does. A rare row's
            first moment is of batches long past, and keeps pushing it after one example.
        **kwargs: `name`, `clipnorm` and `loss_scale_factor`. Keras's options that pass over the whole table
            are refused.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> LazyAdam:
        needs_scaling = keras.config.dtype_policy().name == "mixed_float16" and not kwargs.get("loss_scale_factor")
        if IS_TENSORFLOW and needs_scaling:
            return SparseLossScaleOptimizer(cls.unwrapped(*args, **kwargs))
        return super().__new__(cls)

    @classmethod
    def unwrapped(cls, *args: Any, **kwargs: Any) -> LazyAdam:
        """The optimizer itself, under any policy."""
        optimizer = super().__new__(cls)
        optimizer.__init__(*args, **kwargs)
        return optimizer

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule = 0.003,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        dense_share: float = 1.0,
        table_momentum: bool = True,
        **kwargs: Any,
    ) -> None:
        if dense := [name for name in _DENSE_OPTIONS if kwargs.get(name)]:
            raise ValueError(
                f"LazyAdam does not take {dense[0]}, which passes over the whole table in every step. "
                "Use FieldEmbedding(l2=...) for decay, clipnorm for clipping, or keras.optimizers.Adam."
            )
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon, self.dense_share = beta_1, beta_2, epsilon, dense_share
        self.table_momentum = table_momentum

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momentums = [self.add_variable_from_reference(variable, "momentum") for variable in variables]
        self._velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]
        # Keras's own Embedding layer calls its table "embeddings".
        self._is_table = tuple(
            getattr(variable, "is_table", variable.name == "embeddings" and not variable.regularizer)
            for variable in variables
        )
        self._scratches = row_adam.Scratches(variables) if IS_TENSORFLOW else None

    def apply(
        self, grads: Sequence[Tensor | None], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        """Keras would divide by `loss_scale_factor` with `/`, which a sparse gradient does not have."""
        scale, self.loss_scale_factor = self.loss_scale_factor, None  # type: ignore[has-type]
        try:
            unscaled = [ops.divide(part, scale) if scale and part is not None else part for part in grads]
            super().apply(unscaled, trainable_variables)
        finally:
            self.loss_scale_factor = scale

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        moments = list(self.moments_of(variable))
        is_sparse = IS_TENSORFLOW and isinstance(gradient, tf.IndexedSlices)
        if is_table := is_sparse or self._is_table[index]:
            size = self.step_size(learning_rate, variable.dtype, self.table_beta_1)
        else:
            size = self.dense_share * self.step_size(learning_rate, variable.dtype, self.beta_1)
        if self._scratches:
            variable, *moments, scratch = row_adam.local_copies(variable, *moments, self._scratches.of(index))
            if is_sparse:
                row_adam.RowAdam(variable, moments, scratch, self._step_on_rows)(gradient, size)
                return
        gradient = ops.cast(gradient, variable.dtype)
        if is_table and backend.is_torch_on_host(variable):  # where picking the rows out waits for no device
            (rows,) = ops.nonzero(ops.reshape(_rows_with_gradient(gradient), (-1,)))
            first, second = (moment.value[rows] for moment in moments)
            *new_moments, change = self._step_on_rows(gradient[rows], first, second, size)
            for part, values in zip((*moments, variable), (*new_moments, variable.value[rows] - change)):
                part.value.data[rows] = values
            return
        if IS_TENSORFLOW and not is_table:
            row_adam.dense_step(variable, moments, gradient, size, self.beta_1, self.beta_2, self.epsilon)
            return
        first, second = map(ops.convert_to_tensor, moments)
        if is_table:
            *new_moments, change = self._step_on_rows(gradient, first, second, size)
        else:
            *new_moments, change = self._step(gradient, first, second, size, self.beta_1)
        for moment, values in zip(moments, new_moments):
            self.assign(moment, values)
        self.assign_sub(variable, change)

    @property
    def table_beta_1(self) -> float:
        return self.beta_1 if self.table_momentum else 0.0

    def step_size(self, learning_rate: Tensor, dtype: str, beta_1: float) -> Tensor:
        """Of the coming step."""
        return self.corrected(ops.cast(learning_rate, dtype), beta_1, ops.cast(self.iterations, dtype) + 1)

    def corrected(self, learning_rate: Any, beta_1: float, step: Any) -> Any:
        """With Adam's correction for moments that began at 0. It takes tensors or plain numbers."""
        return learning_rate * (1 - self.beta_2**step) ** 0.5 / (1 - beta_1**step)

    def moments_of(self, variable: keras.Variable) -> tuple[keras.Variable, keras.Variable]:
        index = self._get_variable_index(variable)
        return self._momentums[index], self._velocities[index]

    def _step(
        self,
        gradient: Tensor,
        first: Tensor,
        second: Tensor,
        size: Tensor,
        beta_1: float,
        is_used: Tensor | float = 1.0,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new moments, and what to take off the weights. Where `is_used` is 0, nothing changes."""
        first = first + is_used * (1 - beta_1) * (gradient - first)
        second = second + is_used * (1 - self.beta_2) * (gradient * gradient - second)
        floor = ops.maximum(1 - is_used, self.epsilon)  # an epsilon of 0 must not make an unused row 0 / 0
        return first, second, is_used * size * first / (ops.sqrt(second) + floor)

    def _step_on_rows(
        self, gradient: Tensor, first: Tensor, second: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The same, but a row with no gradient stays as it is."""
        is_used = ops.cast(_rows_with_gradient(gradient), gradient.dtype)
        return self._step(gradient, first, second, size, self.table_beta_1, is_used)

    def get_config(self) -> dict[str, Any]:
        options = ("beta_1", "beta_2", "epsilon", "dense_share", "table_momentum")
        return super().get_config() | {name: getattr(self, name) for name in options}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: dict[str, Any] | None = None) -> LazyAdam:
        rate = config["learning_rate"]
        rate = keras.saving.deserialize_keras_object(rate, custom_objects) if isinstance(rate, dict) else rate
        return cls.unwrapped(**{**config, "learning_rate": rate})


def _rows_with_gradient(gradient: Tensor) -> Tensor:
    """A boolean for each row, with as many axes as the gradient."""
    within_rows = tuple(range(1, len(gradient.shape)))
    return (
        ops.any(ops.not_equal(gradient, 0), within_rows, keepdims=True) if within_rows else ops.not_equal(gradient, 0)
    )


@register
class SparseLossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Checks only the rows of a sparse gradient for overflow, where Keras's makes the whole table of it."""

    _has_scaled = False

    def check_finite(self, grads: Sequence[Tensor | None]) -> Tensor:
        return super().check_finite([part.values if isinstance(part, tf.IndexedSlices) else part for part in grads])

    def scale_loss(self, loss: Tensor) -> Tensor:
        self._has_scaled = True
        return super().scale_loss(loss)

    def apply(
        self, grads: Sequence[Tensor | None], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        """A caller that does not scale the loss through this optimizer gets no unscaling from it."""
        if self._has_scaled:
            super().apply(grads, trainable_variables)
        else:
            self.inner_optimizer.apply(grads, trainable_variables)
