"""A `tf.data.Dataset` of raw columns, and the ways between tensors and Arrow."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Request, numbered
from fmfm_keras.sources.text import offsets_of

_ORIGIN = "The tf.data.Dataset"


def to_tensor(strings: pa.Array) -> tf.Tensor:
    """Arrow strings as a tensor, without a Python object for each."""
    offsets = offsets_of(strings)
    data = strings.buffers()[2]
    joined = b"" if data is None else data[int(offsets[0]) : int(offsets[-1])].to_pybytes()
    return tf.strings.substr([joined], offsets[:-1] - offsets[0], np.diff(offsets))


def to_arrow(tensor: Any) -> pa.Array:
    """A vector as a column; a matrix, ragged or sparse tensor as a column of lists."""
    if isinstance(tensor, tf.SparseTensor):
        rows = tensor.dense_shape[0]
        tensor = tf.RaggedTensor.from_value_rowids(tensor.values, tensor.indices[:, 0], rows)
    elif not isinstance(tensor, tf.RaggedTensor) and tensor.shape.rank > 1:
        tensor = tf.RaggedTensor.from_tensor(tensor)
    if isinstance(tensor, tf.RaggedTensor):
        return pa.ListArray.from_arrays(tensor.row_splits.numpy().astype(np.int32), to_arrow(tensor.values))
    if tensor.dtype != tf.string:
        return pa.array(tensor.numpy())
    ends = np.concatenate([[0], np.cumsum(tf.strings.length(tensor))])  # so that no Python object is made for each
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(tf.strings.reduce_join(tensor).numpy())]
    return pa.Array.from_buffers(pa.large_binary(), len(ends) - 1, buffers)


def read(dataset: tf.data.Dataset, request: Request) -> Iterable[Batch]:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError(f"{_ORIGIN} never ends. Leave out repeat() (or num_epochs=None), or add take().")
    spec = dataset.element_spec
    if isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], Mapping):

        def merge(columns: dict[str, Any], label: Any) -> dict[str, Any]:
            return {**columns, **(label if isinstance(label, Mapping) else dict.fromkeys(request.labels, label))}

        dataset = dataset.map(tf.autograph.experimental.do_not_convert(merge))
        spec = dataset.element_spec
    if not isinstance(spec, Mapping):
        raise DataError(f"{_ORIGIN} must yield a dict of raw columns, or (dict, label), not {spec}.")
    if any(column.shape.rank == 0 for column in spec.values()):
        dataset = dataset.ragged_batch(BATCH_ROWS)
    header = list(spec)
    keys = {name: header[i] for name, i in request.match(header, _ORIGIN).items()}
    tables = (pa.record_batch({name: to_arrow(item[key]) for name, key in keys.items()}) for item in dataset)
    return numbered(_joined(tables), _ORIGIN)


def _joined(tables: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches joined, since each batch has a fixed cost further on."""
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += table.num_rows
        if rows >= BATCH_ROWS:
            yield pa.concat_batches(held)
            held, rows = [], 0
    if held:
        yield pa.concat_batches(held)
