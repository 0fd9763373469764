"""What the layers share: the input convention, and a kernel's options."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Abilities
from fmfm_keras.core.scopes import known_join
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.tensor import Tensor

type Shape = Sequence[Any]
"""What Keras passes to `build`: the shape of one tensor, or a list of shapes."""

type Config = dict[str, Any]

type Initializer = str | keras.initializers.Initializer | Config | None
type Regularizer = str | keras.regularizers.Regularizer | Config | None
type Constraint = str | keras.constraints.Constraint | Config | None


def is_list_of_shapes(input_shape: Shape) -> bool:
    return len(input_shape) > 0 and isinstance(input_shape[0], list | tuple)


def check_counts(layer: keras.layers.Layer, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{type(layer).__name__}: {name} must be a whole number, 1 or more, got {count!r}.")


class TermLayer(Abilities, keras.layers.Layer):
    """A term of the logit, computed from the fields' embeddings.

    Attributes:
        dims: Each field's embedding size, once the layer is built.
    """

    fewest_fields: ClassVar[int] = 1
    needs_equal_dims: ClassVar[bool] = False
    takes_flat_input: ClassVar[bool] = False
    """Whether it only reads the embeddings side by side, so that one `(batch, width)` tensor serves too."""

    def build(self, input_shape: Shape) -> None:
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

    def _dims_of(self, input_shape: Shape) -> tuple[int, ...]:
        if isinstance(input_shape, dict):
            raise self._wrong_shape(input_shape)
        if is_list_of_shapes(input_shape):
            if all(tuple(shape[1:-1]) in ((), (1,)) and len(shape) > 1 and shape[-1] for shape in input_shape):
                return tuple(shape[-1] for shape in input_shape)
        elif len(input_shape) == 3 and all(input_shape[1:]):
            return (input_shape[2],) * input_shape[1]
        elif len(input_shape) == 2 and input_shape[1] and self.takes_flat_input:
            return (input_shape[1],)
        raise self._wrong_shape(input_shape)

    def _wrong_shape(self, input_shape: Shape) -> ValueError:
        name = type(self).__name__
        return ValueError(
            f"{name} takes one (batch, fields, dim) tensor, or a list of (batch, dim) or (batch, 1, dim) tensors, "
            f"got {input_shape}. Write {name}()([user_vector, item_vector]); pool a sequence into one vector first."
        )

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        first = input_shape[0]
        return (first[0] if is_list_of_shapes(input_shape) else first, 1)

    def compute_mask(self, inputs: Embeddings, previous_mask: Tensor | None) -> None:
        return None

    def listed(self, inputs: Embeddings) -> list[Tensor]:
        """A (batch, dim_f) for each field."""
        if not isinstance(inputs, list | tuple):
            return list(ops.unstack(inputs, len(self.dims), axis=1))
        return [x if len(x.shape) == 2 else ops.squeeze(x, 1) for x in inputs]

    def joined(self, inputs: Embeddings) -> Tensor:
        """(batch, sum of dims)"""
        if isinstance(inputs, list | tuple):
            whole = known_join(inputs)
            return ops.concatenate(self.listed(inputs), axis=1) if whole is None else whole
        return ops.reshape(inputs, (-1, sum(self.dims)))

    def stacked(self, inputs: Embeddings) -> Tensor:
        """(batch, fields, dim)"""
        if isinstance(inputs, list | tuple):
            return ops.reshape(self.joined(inputs), (-1, len(self.dims), self.dims[0]))
        return inputs

    def _copy_with(self, weights: Sequence[np.ndarray], **changes: object) -> Self:
        """A built layer of the same class, with some options changed."""
        copy = type(self).from_config(self.get_config() | changes)
        copy.build([(None, dim) for dim in self.dims])
        copy.set_weights([values.reshape(weight.shape) for values, weight in zip(weights, copy.weights, strict=True)])
        return copy


class KernelLayer(keras.layers.Layer):
    """A layer whose weights take Keras's three options."""

    default_initializer: ClassVar[str] = "glorot_uniform"

    def __init__(
        self,
        *,
        kernel_initializer: Initializer = None,
        kernel_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_initializer = keras.initializers.get(kernel_initializer or self.default_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def _add_kernel(
        self, shape: Sequence[int], name: str = "kernel", initializer: Initializer = None, **kwargs: Any
    ) -> keras.Variable:
        size = int(np.prod(shape, dtype=float))
        backend.require_device_memory(4 * size, f"A kernel of {size:,} weights", "Use smaller sizes, or fewer pairs.")
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer or self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            **kwargs,
        )

    def _kernel_options(self) -> Config:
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

    def get_config(self) -> Config:
        return super().get_config() | self._kernel_options()


def linear_unit(dense: keras.layers.Dense, x: Tensor, training: bool) -> Tensor:
    """`dense(x)`, for one unit with no bias, with a faster gradient."""
    if not training or dense.quantization_mode:
        return dense(x)
    return quadratic_forms.linear_form(x, ops.cast(dense.kernel, x.dtype), training)
