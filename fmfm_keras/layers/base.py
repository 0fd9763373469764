"""What the layers share: the input convention, and a kernel's options."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
from keras import ops

Tensor = Any
Embeddings = Any
"""`(batch, fields, dim)`, or a list with a `(batch, dim_f)` or `(batch, 1, dim_f)` for each field."""

register = keras.saving.register_keras_serializable("fmfm_keras")


def is_list_of_shapes(input_shape: Any) -> bool:
    return len(input_shape) > 0 and isinstance(input_shape[0], list | tuple)


def check_counts(layer: keras.layers.Layer, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{type(layer).__name__}: {name} must be a whole number, 1 or more, got {count!r}.")


class TermLayer(keras.layers.Layer):
    """A term of the logit, computed from the fields' embeddings.

    Attributes:
        dims: Each field's embedding size, once the layer is built.
    """

    fewest_fields: ClassVar[int] = 1
    needs_equal_dims: ClassVar[bool] = False

    def build(self, input_shape: Any) -> None:
        name = type(self).__name__
        self.dims = self._dims_of(input_shape)
        if len(self.dims) < self.fewest_fields:
            raise ValueError(
                f"{name} needs at least {self.fewest_fields} fields, got {len(self.dims)}. "
                f"Pass them together: {name}()([user_vector, item_vector, ...])."
            )
        if self.needs_equal_dims and len(set(self.dims)) > 1:
            other = next(f for f, dim in enumerate(self.dims) if dim != self.dims[0])
            raise ValueError(
                f"{name} needs one embedding size for all fields, got {self.dims[0]} (field 0) and "
                f"{self.dims[other]} (field {other}). Use FieldMatrixInteraction()(fields) for mixed sizes."
            )

    def _dims_of(self, input_shape: Any) -> tuple[int, ...]:
        if isinstance(input_shape, dict):
            pass
        elif is_list_of_shapes(input_shape):
            if all(tuple(shape[1:-1]) in ((), (1,)) and len(shape) > 1 and shape[-1] for shape in input_shape):
                return tuple(shape[-1] for shape in input_shape)
        elif len(input_shape) == 3 and all(input_shape[1:]):
            return (input_shape[2],) * input_shape[1]
        name = type(self).__name__
        raise ValueError(
            f"{name} takes one (batch, fields, dim) tensor, or a list of (batch, dim) or (batch, 1, dim) tensors, "
            f"got {input_shape}. Write {name}()([user_vector, item_vector]); pool a sequence into one vector first."
        )

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        first = input_shape[0]
        return (first[0] if is_list_of_shapes(input_shape) else first, 1)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def flops(self) -> int:
        """Multiplications and additions for one row."""
        raise NotImplementedError

    def _listed(self, inputs: Embeddings) -> list[Tensor]:
        """A (batch, dim_f) for each field."""
        if not isinstance(inputs, list | tuple):
            return ops.unstack(inputs, len(self.dims), axis=1)
        return [x if len(x.shape) == 2 else ops.squeeze(x, 1) for x in inputs]

    def _flat(self, inputs: Embeddings) -> Tensor:
        """(batch, sum of dims)"""
        if isinstance(inputs, list | tuple):
            return ops.concatenate(self._listed(inputs), axis=1)
        return ops.reshape(inputs, (-1, sum(self.dims)))

    def _stacked(self, inputs: Embeddings) -> Tensor:
        """(batch, fields, dim)"""
        if isinstance(inputs, list | tuple):
            return ops.reshape(self._flat(inputs), (-1, len(self.dims), self.dims[0]))
        return inputs


class KernelLayer(keras.layers.Layer):
    """A layer whose weights take Keras's three options."""

    default_initializer: ClassVar[str] = "glorot_uniform"

    def __init__(
        self,
        *,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_initializer = keras.initializers.get(kernel_initializer or self.default_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def _add_kernel(self, shape: Sequence[int], name: str = "kernel", initializer: Any = None, **kwargs: Any) -> Any:
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer or self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            **kwargs,
        )

    def _kernel_options(self) -> dict[str, Any]:
        """Serialized, also for a sublayer: an initializer repeats its draws, so each needs its own copy."""
        return {
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
        }

    def _dense(self, units: int, width: int, **options: Any) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            units, dtype=self.dtype_policy, trainable=self.trainable, **self._kernel_options(), **options
        )
        layer.build((None, width))
        return layer

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._kernel_options()
