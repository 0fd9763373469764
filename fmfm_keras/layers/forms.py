"""Quadratic forms with hand-written gradients.

With y = xS for a symmetric S, the score is ½ y·x and its gradient in x is y, which is at hand already.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from fmfm_keras.layers.base import Tensor
from fmfm_keras.layers.fusing import fused, fused_if_wide, shaped_as


def row_dots(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a * b, axis=1, keepdims=True)


def pieces(x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    """`ops.split` by sizes. It also takes a single piece, and keeps the shapes static."""
    return tf.split(x, [int(size) for size in sizes], axis)


def place(rows: Tensor, sources: np.ndarray) -> Tensor:
    """Each of `rows` in the one place that names it in `sources`, and zeros where that holds -1."""
    filled = np.flatnonzero(sources >= 0)
    places = filled[np.argsort(sources[filled])].astype(np.int32)
    padded_sources = (sources + 1).astype(np.int32)

    @ops.custom_gradient
    def placed(values: Tensor) -> tuple[Tensor, Any]:
        padded = ops.pad(values, [[1, 0], [0, 0]])
        return ops.take(padded, padded_sources, axis=0), lambda upstream: ops.take(upstream, places, axis=0)

    return placed(tf.convert_to_tensor(rows))


def side_by_side(x: Tensor) -> Tensor:
    return tf.reshape(x, (-1, x.shape[1:].num_elements()))


_half_dots = fused_if_wide(lambda x, y: 0.5 * row_dots(x, y))
_times = fused_if_wide(lambda x, y: x * y)


def _trained(x: Tensor, weights: Sequence[Tensor], product: Callable[..., Tensor], gradients: Any = None) -> Tensor:
    """½ y·x for training, where y is `product(x, *weights)`. `gradients(x, upstream, *weights)` are the weights'."""

    @tf.custom_gradient
    def score(x: Tensor, *weights: Tensor) -> tuple[Tensor, Any]:
        y = side_by_side(product(x, *weights))

        def backward(upstream: Tensor) -> list[Tensor]:
            return [shaped_as(_times(y, upstream), x), *(gradients(x, upstream, *weights) if weights else ())]

        return _half_dots(side_by_side(x), y), backward

    return score(*map(tf.convert_to_tensor, (x, *weights)))


def linear_form(x: Tensor, column: Tensor, training: bool) -> Tensor:
    """x times one column. The usual gradient in x, a product of depth 1, is ten times slower than this one."""
    return (_linear if training else tf.matmul)(x, tf.convert_to_tensor(column))


def unit(dense: keras.layers.Dense, x: Tensor, training: bool) -> Tensor:
    """`dense(x)`, for one unit with no bias."""
    return linear_form(x, dense.kernel, training) if training and not dense.quantization_mode else dense(x)


@tf.custom_gradient
def _linear(x: Tensor, column: Tensor) -> tuple[Tensor, Any]:
    def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
        return _times(tf.transpose(column), upstream), tf.matmul(x, upstream, transpose_a=True)

    return tf.matmul(x, column), backward


def panel_form(x: Tensor, panels: Sequence[Tensor]) -> Tensor:
    """xᵀLx for a block lower triangular L, given as column panels without the zeros above them."""
    products = [ops.matmul(x[:, x.shape[1] - panel.shape[0] :], panel) for panel in panels]
    return row_dots(ops.concatenate(products, axis=1), x)


def dense_form(x: Tensor, panels: Sequence[Tensor]) -> Tensor:
    """`panel_form` for training: one full product serves the score and the gradient in x."""
    return _trained(x, panels, _dense_product, _panel_gradients)


def _dense_product(x: Tensor, *panels: Tensor) -> Tensor:
    width = x.shape[1]
    lower = ops.concatenate([ops.pad(panel, [[width - panel.shape[0], 0], [0, 0]]) for panel in panels], axis=1)
    return ops.matmul(x, lower + ops.transpose(lower))


def _panel_gradients(x: Tensor, upstream: Tensor, *panels: Tensor) -> list[Tensor]:
    parts = pieces(x, [panel.shape[1] for panel in panels], axis=1)
    scaled = [part * upstream for part in parts]
    tiles = [[tf.matmul(below, own, transpose_a=True) for below in parts[i:]] for i, own in enumerate(scaled)]
    return [ops.concatenate(column) for column in tiles]


_all_others = fused_if_wide(lambda x: side_by_side(ops.sum(x, axis=1, keepdims=True) - x))


def all_dots(x: Tensor, training: bool) -> Tensor:
    """Σ ⟨x_f, x_g⟩ over all pairs of the rows of x."""
    if training:
        return _trained(x, (), _all_others)
    total, x = ops.sum(x, axis=1), side_by_side(x)
    return 0.5 * (row_dots(total, total) - row_dots(x, x))


# XLA gathers short rows four times as fast as TensorFlow, but only by itself: fused with the sum it is far slower.
_take = fused(lambda x, places: tf.gather(x, places, axis=1))


def partner_dots(x: Tensor, partners: np.ndarray) -> Tensor:
    """The same for training, over the pairs that `partners` makes, which gives each row its one other."""
    return _trained(x, (), lambda x: _take(x, tf.constant(partners)))


def coordinate_form(x: Tensor, weights: Tensor, pairs: np.ndarray, training: bool) -> Tensor:
    """Σ over `pairs` and coordinates k of weights[pair, k] · x[f, k] · x[g, k]; `weights` may have one column."""
    fields = x.shape[1]
    sources = np.full((fields, fields), -1)
    sources[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
    upper = ops.reshape(ops.transpose(place(weights, sources.ravel())), (weights.shape[1], fields, fields))
    symmetric = upper + ops.swapaxes(upper, 1, 2)
    columns = _by_coordinate(x, symmetric)
    if training:
        return _trained(
            x,
            [symmetric],
            lambda x, symmetric: _coordinate_product(x, columns, symmetric),
            lambda x, upstream, _: [_coordinate_gradient(x, columns, upstream)],
        )
    products = ops.sum(_mixed(columns, symmetric) * columns, axis=0)
    return 0.5 * ops.sum(side_by_side(products), axis=1, keepdims=True)


def _by_coordinate(x: Tensor, symmetric: Tensor) -> Tensor:
    """(dim, batch, 1, fields) if `symmetric` has a matrix for each coordinate, else (1, batch, dim, fields)."""
    if symmetric.shape[0] == 1:
        return ops.expand_dims(ops.swapaxes(x, 1, 2), 0)
    return ops.expand_dims(ops.transpose(x, (2, 0, 1)), 2)


def _as_matrices(columns: Tensor) -> Tensor:
    return ops.reshape(columns, (columns.shape[0], -1, columns.shape[3]))


def _mixed(columns: Tensor, symmetric: Tensor) -> Tensor:
    return shaped_as(ops.matmul(_as_matrices(columns), symmetric), columns)


@fused_if_wide
def _coordinate_product(x: Tensor, columns: Tensor, symmetric: Tensor) -> Tensor:
    return side_by_side(ops.transpose(_mixed(columns, symmetric), (1, 3, 0, 2)))


@fused_if_wide
def _coordinate_gradient(x: Tensor, columns: Tensor, upstream: Tensor) -> Tensor:
    return 0.5 * tf.matmul(_as_matrices(columns), _as_matrices(columns * upstream[:, :, None]), transpose_a=True)


def pair_dots(x: Tensor, pairs: np.ndarray) -> Tensor:
    """⟨v_f, v_g⟩ for each of `pairs`."""
    fields = x.shape[1]
    gram = ops.reshape(ops.matmul(x, ops.swapaxes(x, 1, 2)), (-1, fields * fields))
    return ops.take(gram, pairs[:, 0] * fields + pairs[:, 1], axis=1)
