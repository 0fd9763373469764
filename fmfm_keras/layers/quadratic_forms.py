"""Sums over pairs of fields as quadratic forms, so that there is no op for each pair."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.tensor import Tensor


def row_dots(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a * b, axis=1, keepdims=True)


def side_by_side(x: Tensor) -> Tensor:
    """`(batch, all the rest)`"""
    return ops.reshape(x, (-1, int(np.prod(x.shape[1:]))))


def half_with_whole_gradient(twice: Tensor) -> Tensor:
    """For a sum that counts each pair from both sides, of which one side was held fixed by `stop_gradient`.

    The value is halved. The gradient through the one side is that of the half already, for half the work.
    """
    return twice - 0.5 * ops.stop_gradient(twice)


class Placement:
    """Puts each row of a kernel in one place of a larger array, and zeros in the others.

    Args:
        sources: For each place, the number of its row, or -1.
    """

    def __init__(self, sources: np.ndarray) -> None:
        places = np.empty(sources.max() + 1, backend.index_dtype())
        places[sources[sources >= 0]] = np.flatnonzero(sources >= 0)
        self._sources = backend.Constant((sources + 1).astype(backend.index_dtype()))
        self._places = backend.Constant(places)

    def __call__(self, rows: Tensor, training: bool = False) -> Tensor:
        arguments = (ops.convert_to_tensor(rows), self._sources.tensor(), self._places.tensor())
        return _placed_for_training(*arguments) if training else _placed(*arguments)[0]


def _placed(rows: Tensor, sources: Tensor, places: Tensor) -> tuple[Tensor, backend.Backward]:
    def backward(upstream: Tensor) -> list[Tensor | None]:
        """A gather too, where the usual gradient would add up the rows of all the zeros."""
        return [ops.take(upstream, places, axis=0), None, None]

    return ops.take(ops.pad(rows, [[1, 0], [0, 0]]), sources, axis=0), backward


_placed_for_training = backend.with_gradient(_placed)


def _columns_of(x: Tensor, panels: Sequence[Tensor]) -> list[Tensor]:
    """Slices are taken at the same time, where a split takes its pieces one by one."""
    starts = [x.shape[1] - panel.shape[0] for panel in panels]
    return [x[:, start : start + panel.shape[1]] for start, panel in zip(starts, panels)]


def panel_form(x: Tensor, panels: Sequence[Tensor]) -> Tensor:
    """xᵀLx for a block lower triangular L, given as column panels without the zeros above them."""
    first, *rest = (
        row_dots(ops.matmul(x[:, x.shape[1] - panel.shape[0] :], panel), own)
        for panel, own in zip(panels, _columns_of(x, panels))
    )
    return sum(rest, first)


@backend.with_gradient
def panel_form_for_training(x: Tensor, *panels: Tensor) -> tuple[Tensor, backend.Backward]:
    """With S = L + Lᵀ and y = xS, the score is ½ y·x and its gradient in x is y. One product serves both."""
    width = x.shape[1]
    lower = ops.concatenate([ops.pad(panel, [[width - panel.shape[0], 0], [0, 0]]) for panel in panels], axis=1)
    y = ops.matmul(x, lower + ops.transpose(lower))

    def backward(upstream: Tensor) -> list[Tensor]:
        parts = _columns_of(x, panels)
        gradients = [y * upstream]
        for i, part in enumerate(parts):
            weighted = part * upstream
            gradients.append(ops.concatenate([ops.matmul(ops.transpose(below), weighted) for below in parts[i:]]))
        return gradients

    return 0.5 * row_dots(x, y), backward


@backend.with_gradient
def linear_form_for_training(x: Tensor, column: Tensor) -> tuple[Tensor, backend.Backward]:
    """x times one column. The usual gradient in x, a matrix product of depth 1, is ten times slower than this."""

    def backward(upstream: Tensor) -> list[Tensor]:
        return [upstream * ops.transpose(column), ops.matmul(ops.transpose(x), upstream)]

    return ops.matmul(x, column), backward


def linear_form(x: Tensor, column: Tensor, training: bool) -> Tensor:
    column = ops.convert_to_tensor(column)
    return linear_form_for_training(x, column) if training else ops.matmul(x, column)


def coordinate_form(x: Tensor, symmetric: Tensor, training: bool) -> Tensor:
    """½ Σ symmetric[k, f, g] · x[f, k] · x[g, k]. With one matrix in `symmetric`, all coordinates k share it."""
    return _coordinate_form_for_training(x, symmetric) if training else _coordinate_form(x, symmetric)[0]


def _coordinate_form(x: Tensor, symmetric: Tensor) -> tuple[Tensor, backend.Backward]:
    _, fields, dim = x.shape
    shared = symmetric.shape[0] == 1
    # (matrices, batch, coordinates for each matrix, fields), so that the fields are mixed by one product
    columns = ops.swapaxes(x, 1, 2)[None] if shared else ops.transpose(x, (2, 0, 1))[:, :, None]
    as_matrices, as_columns = (symmetric.shape[0], -1, fields), (symmetric.shape[0], -1, dim if shared else 1, fields)
    mixed = ops.reshape(ops.matmul(ops.reshape(columns, as_matrices), symmetric), as_columns)

    def backward(upstream: Tensor) -> list[Tensor]:
        weighted = ops.reshape(columns * upstream[:, :, None], as_matrices)
        of_matrices = 0.5 * ops.einsum("kbf,kbg->kfg", ops.reshape(columns, as_matrices), weighted)
        of_x = ops.swapaxes(mixed[0], 1, 2) if shared else ops.transpose(mixed[:, :, 0], (1, 2, 0))
        return [ops.reshape(side_by_side(of_x) * upstream, (-1, fields, dim)), of_matrices]

    return 0.5 * ops.sum(side_by_side(ops.sum(mixed * columns, axis=0)), axis=1, keepdims=True), backward


_coordinate_form_for_training = backend.with_gradient(_coordinate_form)
