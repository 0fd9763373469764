"""Tables as a server holds them: as they are, or quantised."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fmfm_keras.layers.base import Tensor
from fmfm_keras.layers.lookup import Read

QUANTIZATIONS = (None, "float16", "int8")

_NUMBERS_A_SCALE = 32  # at least; so a table of narrow rows shrinks as much as one of wide rows


def stored(values: np.ndarray) -> tf.Variable:
    """A variable, since a constant would go into the graph, which is limited to 2 GB."""
    return tf.Variable(values, trainable=False)


class Tables:
    """Gives the function that reads a layer's rows. Each table is converted once, whoever asks."""

    def __init__(self, quantize: str | None) -> None:
        self._quantize = quantize
        self._reads: dict[int, Read] = {}

    def read_of(self, layer: Any) -> Read:
        if self._quantize is None:
            return layer.read
        if id(layer) not in self._reads:
            self._reads[id(layer)] = self.read_from({table.shape[1]: table.numpy() for table in layer.weights})
        return self._reads[id(layer)]

    def read_from(self, tables: dict[int, np.ndarray]) -> Read:
        """Rows are widened after they are gathered, so the tables stay small in the server's memory."""
        readers = {
            width: _int8(rows) if self._quantize == "int8" else self._floats(rows) for width, rows in tables.items()
        }
        return lambda width, places: readers[width](places)

    def _floats(self, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        if self._quantize and max(rows.max(), -rows.min()) > np.finfo(np.float16).max:
            raise ValueError('A table holds numbers too large for float16. Use quantize="int8", or none.')
        table, dtype = stored(rows.astype(self._quantize or rows.dtype, copy=False)), rows.dtype
        return lambda places: tf.cast(tf.gather(table, places), dtype)


def _int8(rows: np.ndarray) -> Callable[[Tensor], Tensor]:
    """Neighbouring rows share a scale. Ids are in the order of their counts, so neighbours are of like size."""
    together, dtype = -(-_NUMBERS_A_SCALE // rows.shape[1]), rows.dtype
    largest = np.maximum.reduceat(np.abs(rows).max(axis=1), np.arange(0, len(rows), together))
    steps = np.maximum(largest / 127, np.finfo(dtype).tiny)
    codes = stored(np.rint(rows / np.repeat(steps, together)[: len(rows), None]).astype(np.int8))
    scales = stored(steps[:, None])
    return lambda places: tf.cast(tf.gather(codes, places), dtype) * tf.gather(scales, places // together)
