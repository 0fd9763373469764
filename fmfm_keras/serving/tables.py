"""The weights as a server holds them: as they are, or with the tables quantised."""

import keras
import numpy as np

from fmfm_keras.embedding.tables import RowReader
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

QUANTIZATIONS = (None, "float16", "int8")

_NUMBERS_PER_SCALE = 32  # at least; so a table of narrow rows shrinks as much as one of wide rows


def stored(values: np.ndarray) -> Tensor:
    """A variable, since a constant would go into the graph, which is limited to 2 GB."""
    return tf.Variable(values, trainable=False)


def quantized_tables(model: keras.Model, quantize: str | None) -> dict[int, RowReader]:
    """For `read_from_copies`."""
    tables = [weight for weight in model.weights if quantize and hasattr(weight, "is_table")]
    return {id(table): reader_of(table.numpy(), quantize) for table in tables}


def reader_of(rows: np.ndarray, quantize: str | None) -> RowReader:
    """Rows are widened after they are gathered, so the tables stay small in the server's memory."""
    if quantize == "int8":
        return _int8(rows)
    if quantize and max(rows.max(), -rows.min()) > np.finfo(np.float16).max:
        raise ValueError('A table holds numbers too large for float16. Use quantize="int8", or none.')
    table, dtype = stored(rows.astype(quantize or rows.dtype, copy=False)), rows.dtype
    return lambda places: tf.cast(tf.gather(table, places), dtype)


def _int8(rows: np.ndarray) -> RowReader:
    """Neighbouring rows share a scale. Ids are in the order of their counts, so neighbours are of like size."""
    together, dtype = -(-_NUMBERS_PER_SCALE // rows.shape[1]), rows.dtype
    largest = np.maximum.reduceat(np.abs(rows).max(axis=1), np.arange(0, len(rows), together))
    steps = np.maximum(largest / 127, np.finfo(dtype).tiny)
    codes = stored(np.rint(rows / np.repeat(steps, together)[: len(rows), None]).astype(np.int8))
    scales = stored(steps[:, None])
    return lambda places: tf.cast(tf.gather(codes, places), dtype) * tf.gather(scales, places // together)
