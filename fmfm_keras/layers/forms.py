"""Quadratic forms with hand-written gradients.

With y = xS for a symmetric S, the score is ½ y·x and its gradient in x is y, which is at hand already.
Each function takes its weights as arguments: a gradient that closed over them would not survive export.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from fmfm_keras.layers.base import Tensor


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
    total, start = None, 0
    for panel in panels:
        stop = start + panel.shape[1]
        part = row_dots(ops.matmul(x[:, start:] if start else x, panel), x[:, start:stop])
        total, start = part if total is None else total + part, stop
    return total


@ops.custom_gradient
def dense_form(x: Tensor, *panels: Tensor) -> tuple[Tensor, Any]:
    """`panel_form` for training: one full product serves the score and the gradient in x."""
    width = x.shape[1]
    lower = ops.concatenate([ops.pad(panel, [[width - panel.shape[0], 0], [0, 0]]) for panel in panels], axis=1)
    y = ops.matmul(x, lower + ops.transpose(lower))

    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        scaled = pieces(x * upstream, [panel.shape[1] for panel in panels], axis=1)
        tails = [x[:, width - panel.shape[0] :] for panel in panels]
        return y * upstream, *(ops.matmul(ops.transpose(tail), part) for tail, part in zip(tails, scaled))

    return 0.5 * row_dots(y, x), gradient


@ops.custom_gradient
def _coordinate_form(x: Tensor, symmetric: Tensor) -> tuple[Tensor, Any]:
    columns = ops.transpose(x, (2, 0, 1))  # (dim, batch, fields)
    y = ops.transpose(ops.matmul(columns, symmetric), (1, 2, 0))

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        gram = ops.matmul(ops.swapaxes(columns, 1, 2), columns * upstream)
        return y * upstream[:, :, None], 0.5 * gram

    return 0.5 * ops.sum(y * x, axis=(1, 2))[:, None], gradient


def coordinate_form(x: Tensor, weights: Tensor, pairs: np.ndarray) -> Tensor:
    """Σ over `pairs` and coordinates k of weights[pair, k] · x[f, k] · x[g, k]; `weights` may have one column."""
    _, fields, dim = x.shape
    sources = np.full((fields, fields), -1)
    sources[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
    upper = ops.reshape(ops.transpose(place(weights, sources.ravel())), (-1, fields, fields))
    return _coordinate_form(x, ops.broadcast_to(upper + ops.swapaxes(upper, 1, 2), (dim, fields, fields)))


def pair_dots(x: Tensor, pairs: np.ndarray) -> Tensor:
    """⟨v_f, v_g⟩ for each of `pairs`."""
    fields = x.shape[1]
    gram = ops.reshape(ops.matmul(x, ops.swapaxes(x, 1, 2)), (-1, fields * fields))
    return ops.take(gram, pairs[:, 0] * fields + pairs[:, 1], axis=1)
