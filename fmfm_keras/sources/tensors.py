"""The ways between tensors and Arrow."""

from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.runtime import tf
from fmfm_keras.sources.values.cells import offsets_of
from fmfm_keras.tensor import Tensor

_NUMBER = r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})? *"


def to_tensor(strings: pa.Array) -> Tensor:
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


def to_numbers(text: Tensor) -> Tensor:
    """Strings as float32, with NaN for those that are no number. TensorFlow's own op would fail the whole batch."""
    is_number = tf.strings.regex_full_match(text, _NUMBER) & (tf.strings.length(text) < 32)
    return tf.cast(tf.strings.to_number(tf.where(is_number, text, "nan"), tf.float64), tf.float32)


def raw_tensor(column: pa.Array) -> Tensor:
    """A column in its raw type, as a server takes it: `[rows]` strings or floats, or `[rows, size]` for vectors."""
    if pa.types.is_dictionary(column.type):
        return tf.gather(to_tensor(column.dictionary), column.indices.to_numpy())
    if pa.types.is_fixed_size_list(column.type):
        return tf.constant(column.flatten().to_numpy().reshape(-1, column.type.list_size))
    return tf.constant(column.to_numpy())
