"""Tables in memory: pandas and Polars frames, Arrow tables, dicts of arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.errors import DataError
from fmfm_keras.sources import nested
from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Request, fold, numbered
from fmfm_keras.sources.tensors import to_arrow


def accepts(source: Any) -> bool:
    return isinstance(source, Mapping) or hasattr(source, "columns")


def read(frame: Any, request: Request) -> Iterable[Batch]:
    origin = f"The {type(frame).__name__}"
    keys = list(frame) if isinstance(frame, Mapping) else getattr(frame, "column_names", None) or list(frame.columns)
    tops = {fold(part) for name in request.columns for part in (name, name.partition(".")[0])}
    uses = Counter(keys)
    found: list[tuple[str, Any]] = []
    for key in keys:
        if (request.others or fold(str(key)) in tops) and uses[key] == 1:
            found += nested.columns([(str(key), _column(frame[key], str(key)))], request.columns)
        else:  # only its name matters, for an error
            found.append((str(key), None))
    columns = {name: found[i][1] for name, i in request.match([name for name, _ in found], origin).items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"{origin} has columns of different lengths: {lengths}.")
    table = pa.table(columns)
    slices = (table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS))
    return numbered((block for part in slices for block in part.combine_chunks().to_batches()), origin)


def _column(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if isinstance(values, str | bytes) or not (hasattr(values, "__len__") or tf.is_tensor(values)):
        raise DataError(f'Column "{name}" is one value, not a list of them. Write {{"{name}": [{values!r}]}}.')
    if tf.is_tensor(values):
        return to_arrow(values)
    if isinstance(values, np.ndarray) and values.ndim > 1:
        values = values.tolist()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        return pa.array([_text(value, name) for value in values], pa.string())


def _text(value: Any, name: str) -> str | None:
    if isinstance(value, list | tuple | np.ndarray | dict):
        raise DataError(
            f'Column "{name}" mixes types within or beside its lists or objects. Make every value a string.'
        )
    missing = value is None or type(value).__name__ in ("NAType", "NaTType") or value != value
    return None if missing else str(value)
