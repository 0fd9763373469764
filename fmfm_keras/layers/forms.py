"""Quadratic forms with hand-written gradients.

With y = xS for a symmetric S, the score is ½ y·x and its gradient in x is y, which is at hand already.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from fmfm_keras.layers.base import Tensor
from fmfm_keras.layers.fusing import Form, fused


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


def panel_form(x: Tensor, panels: Sequence[Tensor]) -> Tensor:
    """xᵀLx for a block lower triangular L, given as column panels without the zeros above them."""
    products = [ops.matmul(x[:, x.shape[1] - panel.shape[0] :], panel) for panel in panels]
    return row_dots(ops.concatenate(products, axis=1), x)


def _dense(x: Tensor, *panels: Tensor) -> tuple[Tensor, Tensor]:
    width = x.shape[1]
    lower = ops.concatenate([ops.pad(panel, [[width - panel.shape[0], 0], [0, 0]]) for panel in panels], axis=1)
    y = ops.matmul(x, lower + ops.transpose(lower))
    return 0.5 * row_dots(y, x), y


def _dense_back(upstream: Tensor, y: Tensor, x: Tensor, *panels: Tensor) -> list[Tensor]:
    parts = pieces(x, [panel.shape[1] for panel in panels], axis=1)
    scaled = [part * upstream for part in parts]
    tiles = [[tf.matmul(below, own, transpose_a=True) for below in parts[i:]] for i, own in enumerate(scaled)]
    return [y * upstream, *(ops.concatenate(column) for column in tiles)]


dense_form = Form(_dense, _dense_back, fuse=False)
"""`panel_form` for training: one full product serves the score and the gradient in x."""


def _scored(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return 0.5 * ops.sum(y * x, axis=(1, 2))[:, None], y


def _scaled(upstream: Tensor, y: Tensor, x: Tensor, *constants: Tensor) -> list[Any]:
    return [y * upstream[:, :, None], *(None for _ in constants)]


all_dots = Form(lambda x: _scored(x, ops.sum(x, axis=1, keepdims=True) - x), _scaled)
"""Σ ⟨x_f, x_g⟩ over all pairs of the rows of x."""

# XLA gathers short rows four times as fast as TensorFlow, but only by itself: fused with the sum it is far slower.
_fused_take = fused(lambda x, places: tf.gather(x, places, axis=1))
partner_dots = Form(lambda x, partners: _scored(x, _fused_take(x, partners)), _scaled, fuse=False)
"""The same over the pairs that `partners` makes, which gives each row its one other. For training only."""


def _coordinates(x: Tensor, symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """`symmetric` is (dim, fields, fields), or (1, fields, fields) for one matrix that serves all coordinates."""
    _, fields, dim = x.shape
    if symmetric.shape[0] == 1:
        rows = ops.swapaxes(x, 1, 2)
        y = ops.reshape(ops.matmul(ops.reshape(rows, (-1, fields)), symmetric[0]), (-1, dim, fields))
        return _scored(rows, y)[0], ops.swapaxes(y, 1, 2)
    columns = ops.transpose(x, (2, 0, 1))  # (dim, batch, fields)
    y = ops.matmul(columns, symmetric)
    return 0.5 * ops.sum(ops.sum(y * columns, axis=0), axis=1, keepdims=True), ops.transpose(y, (1, 2, 0))


def _coordinates_back(upstream: Tensor, y: Tensor, x: Tensor, symmetric: Tensor) -> list[Tensor]:
    columns = ops.transpose(x, (2, 0, 1))
    gram = 0.5 * tf.matmul(columns, columns * upstream, transpose_a=True)
    return [y * upstream[:, :, None], ops.sum(gram, axis=0, keepdims=True) if symmetric.shape[0] == 1 else gram]


_coordinate_form = Form(_coordinates, _coordinates_back)


def coordinate_form(x: Tensor, weights: Tensor, pairs: np.ndarray, training: bool) -> Tensor:
    """Σ over `pairs` and coordinates k of weights[pair, k] · x[f, k] · x[g, k]; `weights` may have one column."""
    fields = x.shape[1]
    sources = np.full((fields, fields), -1)
    sources[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
    upper = ops.reshape(ops.transpose(place(weights, sources.ravel())), (weights.shape[1], fields, fields))
    return _coordinate_form(x, upper + ops.swapaxes(upper, 1, 2), training=training)


def pair_dots(x: Tensor, pairs: np.ndarray) -> Tensor:
    """⟨v_f, v_g⟩ for each of `pairs`."""
    fields = x.shape[1]
    gram = ops.reshape(ops.matmul(x, ops.swapaxes(x, 1, 2)), (-1, fields * fields))
    return ops.take(gram, pairs[:, 0] * fields + pairs[:, 1], axis=1)
