"""The input convention: one `(batch, fields, dim)` tensor, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.tensor import Tensor

type Shape = Sequence[Any]
"""What Keras passes to `build`: the shape of one tensor, or a list of shapes."""


def is_list_of_shapes(input_shape: Shape) -> bool:
    return len(input_shape) > 0 and isinstance(input_shape[0], list | tuple)


def batch_of(input_shape: Shape) -> int | None:
    return input_shape[0][0] if is_list_of_shapes(input_shape) else input_shape[0]


def field_dims(
    layer: keras.layers.Layer, input_shape: Shape, fewest: int = 1, equal: bool = False, may_be_flat: bool = False
) -> tuple[int, ...]:
    """Each field's embedding size.

    Args:
        layer: Which is named in an error.
        fewest: The fields that it needs.
        equal: Whether it needs one size for all fields.
        may_be_flat: Whether it only reads the embeddings side by side, so that one `(batch, width)` serves too.
    """
    name, dims = type(layer).__name__, _dims_in(input_shape, may_be_flat)
    if dims is None:
        raise ValueError(
            f"{name} takes one (batch, fields, dim) tensor, or a list of (batch, dim) or (batch, 1, dim) tensors, "
            f"got {input_shape}. Write {name}()([user_vector, item_vector]); pool a sequence into one vector first."
        )
    if len(dims) < fewest:
        raise ValueError(
            f"{name} needs at least {fewest} fields, got {len(dims)}. "
            f"Pass them together: {name}()([user_vector, item_vector, ...])."
        )
    if equal and len(set(dims)) > 1:
        other = next(f for f, dim in enumerate(dims) if dim != dims[0])
        raise ValueError(
            f"{name} needs one embedding size for all fields, got {dims[0]} (field 0) and "
            f"{dims[other]} (field {other}). Use FieldMatrixInteraction()(fields) for mixed sizes."
        )
    return dims


def _dims_in(input_shape: Shape, may_be_flat: bool) -> tuple[int, ...] | None:
    if isinstance(input_shape, dict):
        return None
    if is_list_of_shapes(input_shape):
        are_vectors = all(tuple(shape[1:-1]) in ((), (1,)) and len(shape) > 1 and shape[-1] for shape in input_shape)
        return tuple(shape[-1] for shape in input_shape) if are_vectors else None
    if len(input_shape) == 3 and all(input_shape[1:]):
        return (input_shape[2],) * input_shape[1]
    return (input_shape[1],) if len(input_shape) == 2 and input_shape[1] and may_be_flat else None


def listed(inputs: Embeddings, dims: Sequence[int]) -> list[Tensor]:
    """A `(batch, dim_f)` for each field."""
    if not isinstance(inputs, list | tuple):
        return list(ops.unstack(inputs, len(dims), axis=1))
    return [x if len(x.shape) == 2 else ops.squeeze(x, 1) for x in inputs]


def joined(inputs: Embeddings, dims: Sequence[int]) -> Tensor:
    """`(batch, sum of dims)`"""
    if isinstance(inputs, list | tuple):
        return backend.join_columns(listed(inputs, dims))
    return ops.reshape(inputs, (-1, sum(dims)))


def stacked(inputs: Embeddings, dims: Sequence[int]) -> Tensor:
    """`(batch, fields, dim)`"""
    return ops.reshape(joined(inputs, dims), (-1, len(dims), dims[0])) if isinstance(inputs, list | tuple) else inputs
