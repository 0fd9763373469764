"""Encoded rows as Arrow tables, and those as padded arrays."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from fmfm_keras.core.backend import IS_TENSORFLOW
from fmfm_keras.core.layout import Features, FieldLayout
from fmfm_keras.features import FieldEncoder, Schema
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Batch

WEIGHT = "weight"


def label_key(number: int) -> str:
    return f"label{number}"


def encode(encoder: FieldEncoder, batch: Batch, labelled: bool = True) -> pa.RecordBatch:
    """A table of ids, values, labels and weights. A matrix's row is one binary cell, which moves as a whole."""
    columns = encoder.coder.from_arrow(batch.table, for_training=labelled)
    for key, matrix in columns.items():
        if isinstance(matrix, np.ndarray):
            columns[key] = column_of(matrix)
    schema = encoder.schema
    if labelled:
        columns |= {label_key(i): batch.table[name] for i, name in enumerate(schema.labels)}
        if schema.weight:
            columns[WEIGHT] = batch.table[schema.weight]
    return pa.record_batch(columns)


def rebatch(tables: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in tables of `rows` each but for the last."""
    held: list[pa.RecordBatch] = []
    count = 0
    for table in tables:
        start = 0
        while count + len(table) - start >= rows:
            piece = table.slice(start, rows - count)
            yield pa.concat_batches([*held, piece]) if held else piece
            held, count, start = [], 0, start + len(piece)
        if start < len(table):
            held.append(table.slice(start))
            count += len(held[-1])
    if held:
        yield pa.concat_batches(held)


def features_of(
    table: pa.RecordBatch, layout: FieldLayout, longest: Mapping[str, int] | None = None
) -> dict[str, np.ndarray]:
    """The features as arrays, with lists padded. `longest` has each list's most items in the whole data, if known."""
    features = {spec.key: matrix_of(table[spec.key], spec.dtype) for spec in layout.input_specs if spec.width}
    lists = [spec for spec in layout.input_specs if spec.width is None]
    lengths = {spec.key: np.diff(table[spec.key].offsets) for spec in lists}
    widths = {key: max(int(part.max(initial=0)), 1) for key, part in lengths.items()}
    if lists and not IS_TENSORFLOW:  # JAX compiles for each shape, so all lists share one of a few widths
        shared = 1 << (max(widths.values()) - 1).bit_length()
        widths = {key: min(shared, max((longest or {}).get(key, shared), 1)) for key in widths}
    for spec in lists:
        features[spec.key] = padded(table[spec.key].flatten().to_numpy(), lengths[spec.key], widths[spec.key])
    return features


def padded(items: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Lists of these `lengths` as the rows of a matrix, with zeros after their items."""
    matrix = np.zeros((len(lengths), width), items.dtype)
    matrix[np.arange(width) < lengths[:, None]] = items
    return matrix


def longest_lists(tables: Iterable[pa.RecordBatch], layout: FieldLayout) -> dict[str, int]:
    longest = {spec.key: 0 for spec in layout.input_specs if spec.width is None}
    for table in tables:
        longest = {key: max(most, int(np.diff(table[key].offsets).max(initial=0))) for key, most in longest.items()}
    return longest


def as_tensors(features: Mapping[str, np.ndarray]) -> Features:
    return {key: tf.constant(array) for key, array in features.items()}


def column_of(matrix: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(4 * matrix.shape[1]), len(matrix), [None, pa.py_buffer(matrix)])


def matrix_of(column: pa.Array, dtype: str) -> np.ndarray:
    width = column.type.byte_width // 4
    flat: np.ndarray = np.frombuffer(column.buffers()[1], dtype, len(column) * width, column.offset * width * 4)
    return flat.reshape(-1, width)


def labels_of(table: pa.RecordBatch, schema: Schema) -> dict[str, np.ndarray]:
    return {name: table[label_key(i)].to_numpy() for i, name in enumerate(schema.labels)}


def weights_of(table: pa.RecordBatch) -> np.ndarray:
    return table[WEIGHT].to_numpy() if WEIGHT in table.column_names else np.ones(len(table), np.float32)
