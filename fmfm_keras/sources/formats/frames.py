"""Tables in memory: pandas and Polars frames, Arrow tables, dicts of arrays."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.runtime import tf
from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Request, fold, numbered
from fmfm_keras.sources.formats import nested
from fmfm_keras.sources.formats.columnar import in_slices
from fmfm_keras.sources.tensors import to_arrow
from fmfm_keras.sources.values.arrow_types import plain


def accepts(source: Any) -> bool:
    return isinstance(source, Mapping) or hasattr(source, "columns")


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
    found += [(name, pa.nulls(rows)) for name in nested.hidden(request.columns, held, held.__getitem__)]
    columns = {name: found[i][1] for name, i in request.match([name for name, _ in found], origin).items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"{origin} has columns of different lengths: {lengths}.")
    return numbered(_blocks(pa.table(columns)), origin)


def _blocks(table: pa.Table) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(table), BATCH_ROWS):
        for block in table.slice(start, BATCH_ROWS).combine_chunks().to_batches():
            yield from in_slices(pa.record_batch([plain(column) for column in block.columns], block.column_names))


def _columns(values: Any, name: str, whole: set[str]) -> Iterable[tuple[str, Any]]:
    try:
        return list(nested.columns([(name, _column(values, name))], whole))
    except _MixedObjects:
        if fold(name) in whole:  # to be ignored, or else refused as no text
            return [(name, pa.nulls(len(values), pa.struct([])))]
        rows = [nested.row({name: value}, whole) for value in values]
        return [part for key in nested.keys_of(rows) for part in _columns([row.get(key) for row in rows], key, whole)]


class _MixedObjects(Exception):
    """A column of dicts has no one Arrow type, so its keys are converted one by one."""


def _column(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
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
            raise _MixedObjects from None
        return pa.array([_text(value, name) for value in values], pa.string())


def _text(value: Any, name: str) -> str | None:
    if isinstance(value, list | tuple | np.ndarray):
        raise DataError(f'Column "{name}" mixes lists with other types. Make every item a string.')
    missing = value is None or type(value).__name__ in ("NAType", "NaTType") or value != value
    return None if missing else str(value)
