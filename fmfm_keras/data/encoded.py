"""Encoded rows as Arrow tables, and those as padded arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.features import FieldEncoder, Schema
from fmfm_keras.features.layout import Features
from fmfm_keras.sources import Batch

WEIGHT = "weight"


def label_key(number: int) -> str:
    return f"label{number}"


def encode(encoder: FieldEncoder, batch: Batch, labelled: bool = True) -> pa.RecordBatch:
    """A table of ids, values, labels and weights. A matrix's row is one binary cell, which moves as a whole."""
    columns: dict[str, Any] = encoder.coder.from_arrow(batch.table)
    for key, matrix in columns.items():
        if isinstance(matrix, np.ndarray):
            columns[key] = pa.Array.from_buffers(
                pa.binary(4 * matrix.shape[1]), len(matrix), [None, pa.py_buffer(matrix)]
            )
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


def features_of(table: pa.RecordBatch) -> Features:
    return {
        key: _array(column, np.int32 if key.endswith("ids") else np.float32)
        for key, column in zip(table.column_names, table.columns)
        if key.endswith(("ids", "values"))
    }


def tensors_of(table: pa.RecordBatch) -> Features:
    return {key: tf.constant(array) for key, array in features_of(table).items()}


def _array(column: pa.Array, dtype: type) -> np.ndarray:
    if not pa.types.is_list(column.type):
        width = column.type.byte_width // 4
        flat: np.ndarray = np.frombuffer(column.buffers()[1], dtype, len(column) * width, column.offset * width * 4)
        return flat.reshape(-1, width)
    lengths = np.diff(column.offsets)
    padded = np.zeros((len(column), max(lengths.max(initial=0), 1)), dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = column.flatten()
    return padded


def labels_of(table: pa.RecordBatch, schema: Schema) -> dict[str, np.ndarray]:
    return {name: table[label_key(i)].to_numpy() for i, name in enumerate(schema.labels)}


def weights_of(table: pa.RecordBatch) -> np.ndarray:
    return table[WEIGHT].to_numpy() if WEIGHT in table.column_names else np.ones(len(table), np.float32)
