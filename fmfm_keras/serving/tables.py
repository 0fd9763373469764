"""The weights as a server holds them: as they are, or with the tables quantised."""

from collections.abc import Callable

import keras
import numpy as np

from fmfm_keras.core.layout import FieldLayout
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

QUANTIZATIONS = (None, "float16", "int8")

type RowReader = Callable[[Tensor], Tensor]

_NUMBERS_PER_SCALE = 32  # at least; so a table of narrow rows shrinks as much as one of wide rows


def stored(values: np.ndarray) -> Tensor:
    """A variable, since a constant would go into the graph, which is limited to 2 GB."""
    return tf.Variable(values, trainable=False)


class Store:
    """What the layers get their weights from in an export. Each table is converted once, whoever asks."""

    def __init__(self, layout: FieldLayout, quantize: str | None) -> None:
        self.layout, self._quantize = layout, quantize
        self._readers: dict[int, RowReader] = {}

    def constant(self, values: np.ndarray) -> Tensor:
        return stored(values)

    def reader(self, table: keras.Variable) -> RowReader:
        if self._quantize is None:
            return lambda places: tf.gather(table.value, places)
        if id(table) not in self._readers:
            self._readers[id(table)] = self.reader_of_array(table.numpy())
        return self._readers[id(table)]

    def reader_of_array(self, rows: np.ndarray) -> RowReader:
        """Rows are widened after they are gathered, so the tables stay small in the server's memory."""
        return _int8(rows) if self._quantize == "int8" else self._floats(rows)

    def _floats(self, rows: np.ndarray) -> RowReader:
        if self._quantize and max(rows.max(), -rows.min()) > np.finfo(np.float16).max:
            raise ValueError('A table holds numbers too large for float16. Use quantize="int8", or none.')
        table, dtype = stored(rows.astype(self._quantize or rows.dtype, copy=False)), rows.dtype
        return lambda places: tf.cast(tf.gather(table, places), dtype)


def _int8(rows: np.ndarray) -> RowReader:
    """Neighbouring rows share a scale. Ids are in the order of their counts, so neighbours are of like size."""
    together, dtype = -(-_NUMBERS_PER_SCALE // rows.shape[1]), rows.dtype
    largest = np.maximum.reduceat(np.abs(rows).max(axis=1), np.arange(0, len(rows), together))
    steps = np.maximum(largest / 127, np.finfo(dtype).tiny)
    codes = stored(np.rint(rows / np.repeat(steps, together)[: len(rows), None]).astype(np.int8))
    scales = stored(steps[:, None])
    return lambda places: tf.cast(tf.gather(codes, places), dtype) * tf.gather(scales, places // together)
