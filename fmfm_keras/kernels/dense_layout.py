"""`DenseLayout`: how the kernels hold a shallow model's weights that are no tables."""

import itertools
from dataclasses import dataclass

import keras
import numpy as np

from fmfm_keras.core.layout import FieldSpec
from fmfm_keras.kernels.descriptions import BLOCK, PROJECTION, Buffers
from fmfm_keras.layers import FieldMatrixInteraction
from fmfm_keras.layers.matrix_panels import panel_cuts
from fmfm_keras.models.structure import Structure

_PANEL_WIDTH = 64  # columns of FmFM's triangle. Wider ones hold more of the zeros above it, and feed fewer threads.


@dataclass(frozen=True)
class Block:
    """A `BLOCK`, without its addresses.

    Attributes:
        first: Where its weights begin in the flattened `variable`.
        places: Of each of them in `Shallow.dense`.
        left: The name of one of the `Buffers`, and the first column there. Likewise `right`.
    """

    variable: keras.Variable
    first: int
    places: np.ndarray
    start: int
    shape: tuple[int, int]
    stride: int
    left: tuple[str, int]
    right: tuple[str, int]
    is_mirrored: bool = False


class DenseLayout:
    """Splits the weights into blocks, each of which one thread updates. See `Shallow.dense` for their order.

    Attributes:
        layers: The embeddings' table layer, then that of the features' linear weights, if there is one.
        width: Of the embeddings side by side.
        size: Of `Shallow.dense`.
    """

    def __init__(self, parts: Structure) -> None:
        self._columns = np.cumsum([0, *parts.embedding.widths])
        self.width = width = int(self._columns[-1])
        self._blocks = [_whole(parts.head.bias, 0, (1, 1), ("errors", 0), ("ones", 0))]
        self.size = 1 + width
        if parts.field_linear:
            self._blocks.append(_whole(parts.field_linear.kernel, 1, (1, width), ("errors", 0), ("inputs", 0)))
        if isinstance(parts.pairs, FieldMatrixInteraction):
            self._blocks += _panels(parts.pairs, self.size)
            self.size += width * width
        self.keeps_inputs = len(self._blocks) > 1
        self.layers = [layer for layer in (parts.embedding, parts.feature_linear) if layer]
        projections, vector_column = [], 0
        for spec in parts.embedding.layout.vectors:
            for number, layer in enumerate(self.layers):
                variable, column = layer.field_weights.projection_of(spec), self.column_of(number, spec)
                shape = tuple(variable.shape)
                self._blocks.append(_whole(variable, self.size, shape, ("vectors", vector_column), ("rows", column)))
                projections.append((self.size, vector_column, shape[0], column, shape[1]))
                self.size += shape[0] * shape[1]
            vector_column += spec.vector_size
        self.projections = np.array(projections, PROJECTION)
        self._blocks.sort(key=lambda block: -len(block.places))
        self.places = np.concatenate([block.places for block in self._blocks], dtype=np.uint32, casting="unsafe")
        self.variables = [block.variable for block in self._blocks]

    def column_of(self, layer: int, spec: FieldSpec) -> int:
        """In `Buffers.rows`, for that one of the `layers`. The linear weights of all fields add up in one."""
        return int(self._columns[-1 if layer else spec.number])

    def described(self, buffers: Buffers, addresses: np.ndarray) -> np.ndarray:
        """The `BLOCK`s. `addresses` are those of the `variables`, and for training of their two moments."""
        described, first_place = np.zeros(len(self._blocks), BLOCK), 0
        for record, block, own in zip(described, self._blocks, addresses.reshape(-1, len(self._blocks)).T):
            record["start"], record["stride"], (record["height"], record["width"]) = (
                block.start,
                block.stride,
                block.shape,
            )
            for side, (name, column) in (("left", block.left), ("right", block.right)):
                buffer = getattr(buffers, name)
                record[side], record[f"{side}_stride"] = buffer.ctypes.data + 4 * column, buffer.strides[0] // 4
            for name, address in zip(("weights", "first_moment", "second_moment"), own):
                record[name] = address + 4 * block.first
            record["count"], record["first_place"] = len(block.places), first_place
            record["is_mirrored"] = block.is_mirrored
            record["l2"] = block.variable.regularizer.l2 if block.variable.regularizer else 0
            first_place += len(block.places)
        return described


def _whole(
    variable: keras.Variable, start: int, shape: tuple[int, int], left: tuple[str, int], right: tuple[str, int]
) -> Block:
    return Block(variable, 0, start + np.arange(shape[0] * shape[1]), start, shape, shape[1], left, right)


def _panels(layer: FieldMatrixInteraction, start: int) -> list[Block]:
    """The matrices of a few neighbouring fields f follow one another in the kernel, and are one block."""
    dims, pairs, sizes = np.array(layer.dims), layer.field_pairs.array, layer.pair_sizes()
    columns, firsts, width = np.cumsum(dims) - dims, np.cumsum(sizes) - sizes, int(dims.sum())
    blocks = []
    for left, right in itertools.pairwise(panel_cuts(dims, round(width / _PANEL_WIDTH))):
        (own,) = np.nonzero((left <= columns[pairs[:, 0]]) & (columns[pairs[:, 0]] < right))
        if not len(own):
            continue
        pair = np.repeat(own, sizes[own])  # of each weight
        f, g = pairs[pair].T
        row, column = np.divmod(firsts[own[0]] + np.arange(len(pair)) - firsts[pair], dims[f])
        places = (start + (columns[g] + row) * width + columns[f] + column).astype(np.uint32)
        top = int(columns[g].min())
        shape, corner = (width - top, right - left), start + top * width + left
        blocks.append(
            Block(layer.kernel, firsts[own[0]], places, corner, shape, width, ("weighted", top), ("inputs", left), True)
        )
    return blocks
