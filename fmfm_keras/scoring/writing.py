"""Streams tables into one Parquet or CSV file."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fmfm_keras.errors import DataError
from fmfm_keras.sources import Source
from fmfm_keras.sources.cells import Column
from fmfm_keras.sources.reader import files_of
from fmfm_keras.storing import check_writable, replacing

_ENDINGS = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz")


def checked_target(to: str | os.PathLike[str], source: Source) -> Path:
    """Raises before any work is done if the predictions cannot go there."""
    target = check_writable(to)
    if not target.name.lower().endswith(_ENDINGS):
        raise ValueError(f"The name of {target} must tell its format. End it in one of {', '.join(_ENDINGS)}.")
    if any(file.identity == ("local", os.path.realpath(target)) for file in files_of(source)):
        raise ValueError(f"{target} is part of the source, and would be overwritten. Write to another file or folder.")
    return target


def as_written(column: Column) -> pa.Array:
    """The cells as text, with nothing trimmed or respelt. A list or a record becomes JSON."""
    is_wrapped = column.is_list and column.text_rows is not None and column.lengths().max(initial=0) <= 1
    array = column.single().array if is_wrapped else column.array
    if pa.types.is_nested(array.type):
        values = array.to_pylist()
        return pa.array(
            [None if own is None else json.dumps(own, ensure_ascii=False, default=_text) for own in values], pa.string()
        )
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f'Column "{column.name}" cannot be kept, since it is no text ({error}). Convert it.') from None


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def write_tables(tables: Iterable[pa.RecordBatch], types: pa.Schema, target: Path) -> Path:
    name = target.name.lower()
    with (
        replacing(target) as partial,
        pa.output_stream(str(partial), "gzip" if name.endswith(".gz") else None) as stream,
    ):
        if name.endswith(".parquet"):
            writer = pyarrow.parquet.ParquetWriter(stream, types, use_dictionary=False)
        else:
            options = pyarrow.csv.WriteOptions(delimiter="\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
            writer = pyarrow.csv.CSVWriter(stream, types, write_options=options)
        with writer:
            for table in tables:
                writer.write_batch(table)
    return target
