"""Tables in memory: pandas and Polars frames, Arrow tables, dicts of arrays, and a `tf.data.Dataset` of those."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.runtime import tf
from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Request, fold, numbered
from fmfm_keras.sources.formats import nested
from fmfm_keras.sources.formats.columnar import in_slices, with_usual_type
from fmfm_keras.sources.tensors import to_arrow


def read(frame: Any, request: Request) -> Iterable[Batch]:
    origin = f"The {type(frame).__name__}"
    keys = list(frame) if isinstance(frame, Mapping) else getattr(frame, "column_names", None) or list(frame.columns)
    whole = request.folded
    tops, uses = whole.union(*map(nested.parents, whole)), Counter(keys)
    found: list[tuple[str, Any]] = []
    for key in keys:
        if (request.others or fold(str(key)) in tops) and uses[key] == 1:
            found += _columns(frame[key], str(key), whole)
        else:  # only its name matters, for an error
            found.append((str(key), None))
    held = {name: column for name, column in found if column is not None}
    rows = max(map(len, held.values()), default=0)
    hidden = dict.fromkeys(nested.hidden(request.columns, held, held.__getitem__), pa.nulls(rows))
    wanted = request.match([*(name for name, _ in found), *hidden], origin)
    held |= hidden
    columns = {name: held[stored] for name, stored in wanted.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"{origin} has columns of different lengths: {lengths}.")
    return numbered(_blocks(pa.table(columns)), origin)


def read_dataset(dataset: tf.data.Dataset, request: Request) -> Iterable[Batch]:
    origin = "The tf.data.Dataset"
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError(f"{origin} never ends. Leave out repeat() (or num_epochs=None), or add take().")
    spec = dataset.element_spec
    if isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], Mapping):

        def merge(columns: dict[str, Any], label: Any) -> dict[str, Any]:
            return {**columns, **(label if isinstance(label, Mapping) else dict.fromkeys(request.labels, label))}

        dataset = dataset.map(tf.autograph.experimental.do_not_convert(merge))
        spec = dataset.element_spec
    if not isinstance(spec, Mapping):
        raise DataError(f"{origin} must yield a dict of raw columns, or (dict, label), not {spec}.")
    if any(column.shape.rank == 0 for column in spec.values()):
        dataset = dataset.ragged_batch(BATCH_ROWS)
    keys = request.match(list(spec), origin)
    tables = (
        pa.record_batch({name: _from_tensor(row[key], spec[key]) for name, key in keys.items()}) for row in dataset
    )
    return numbered(tables, origin)


def _from_tensor(tensor: Any, spec: tf.TypeSpec) -> pa.Array:
    """A column of shape (batch, 1) is how Keras users write one value a row."""
    return to_arrow(tensor[:, 0] if isinstance(spec, tf.TensorSpec) and spec.shape[1:] == (1,) else tensor)


def _blocks(table: pa.Table) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(table), BATCH_ROWS):
        for block in table.slice(start, BATCH_ROWS).combine_chunks().to_batches():
            yield from in_slices(pa.record_batch(list(map(with_usual_type, block.columns)), block.column_names))


def _columns(values: Any, name: str, whole: set[str]) -> Iterable[tuple[str, Any]]:
    if (column := _column(values, name)) is not None:
        return nested.columns([(name, column)], whole)
    if fold(name) in whole:  # to be ignored, or else refused as no text
        return [(name, pa.nulls(len(values), pa.struct([])))]
    rows = [nested.row({name: value}, whole) for value in values]
    return [part for key in nested.keys_of(rows) for part in _columns([row.get(key) for row in rows], key, whole)]


def _column(values: Any, name: str) -> pa.Array | pa.ChunkedArray | None:
    """None for dicts that have no one Arrow type, whose keys must be converted one by one."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if isinstance(values, str | bytes) or not (hasattr(values, "__len__") or tf.is_tensor(values)):
        raise DataError(f'Column "{name}" is one value, not a list of them. Write {{"{name}": [{values!r}]}}.')
    if tf.is_tensor(values):
        return to_arrow(values)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind == "f":
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel(), from_pandas=True), values.shape[1])
    if isinstance(values, np.ndarray) and values.ndim > 1:
        values = values[:, 0] if values.shape[1:] == (1,) else values.tolist()
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed types, or integers past 64 bits
        if any(map(nested.holds_objects, values)):
            return None
        return pa.array([_text(value, name) for value in values], pa.string())


def _text(value: Any, name: str) -> str | None:
    if isinstance(value, list | tuple | np.ndarray):
        raise DataError(f'Column "{name}" mixes lists with other types. Make every item a string.')
    missing = value is None or type(value).__name__ in ("NAType", "NaTType") or value != value
    return None if missing else str(value)
