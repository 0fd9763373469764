"""FmFM's matrices as one block lower triangular matrix."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.tensor import Tensor

_PANEL_WIDTH = 160  # narrower products run below the processor's best rate
_MOST_PANELS = 8


class Panels:
    """Lays a kernel out as column panels of that matrix, without the zeros above them.

    Args:
        dims: The fields' sizes.
        pairs: The kept pairs (f, g), in the kernel's order. Block (g, f) of the matrix is M_fg.
    """

    def __init__(self, dims: Sequence[int], pairs: np.ndarray) -> None:
        sizes, width = np.array(dims), sum(dims)
        self._unit = unit = math.gcd(*dims)  # so many numbers of a matrix's row move together
        field = np.repeat(np.arange(len(dims)), dims)  # of each coordinate
        within = np.arange(width) - (np.cumsum(sizes) - sizes)[field]
        block_sizes = sizes[pairs].prod(axis=1)
        block_starts = np.full((len(dims), len(dims)), -1)
        block_starts[pairs[:, 1], pairs[:, 0]] = np.cumsum(block_sizes) - block_sizes
        self._shapes: list[tuple[int, int]] = []
        self._placements: list[quadratic_forms.Placement] = []
        self._lengths: list[int] = []
        for start, stop in itertools.pairwise(panel_cuts(sizes, min(round(width / _PANEL_WIDTH), _MOST_PANELS))):
            # A panel holds whole fields f, whose matrices follow one another in the kernel.
            is_own = (field[start] <= pairs[:, 0]) & (pairs[:, 0] <= field[stop - 1])
            rows, columns = np.arange(start, width)[:, None], np.arange(start, stop, unit)
            first = block_starts[field[rows], field[columns]]
            place = first - sum(self._lengths) * unit + within[rows] * sizes[field[columns]] + within[columns]
            self._placements.append(quadratic_forms.Placement(np.where(first < 0, -1, place // unit).ravel()))
            self._lengths.append(block_sizes[is_own].sum() // unit)
            self._shapes.append((width - start, stop - start))

    def of(self, kernel: Tensor, training: bool = False) -> list[Tensor]:
        parts = backend.split(ops.reshape(kernel, (-1, self._unit)), self._lengths)
        return [
            ops.reshape(placement(part, training), shape)
            for placement, part, shape in zip(self._placements, parts, self._shapes)
        ]


def panel_cuts(sizes: np.ndarray, count: int) -> list[int]:
    """Where the panels begin and end: between fields, and about equally far apart."""
    ends = np.cumsum([0, *sizes])
    return sorted({int(ends[np.argmin(np.abs(ends - place))]) for place in np.linspace(0, ends[-1], max(count, 1) + 1)})
