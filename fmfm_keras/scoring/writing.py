"""Streams tables into one Parquet or CSV file."""

import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fmfm_keras.errors import DataError
from fmfm_keras.sources import Request, Source, not_empty, read
from fmfm_keras.sources.reader import files_of
from fmfm_keras.sources.values.cells import Column, matching
from fmfm_keras.storing import check_writable, replacing

_ENDINGS = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz")

_FORMULA = r"^[\s\pZ]*[-+=@－＋＝＠]"
_ID_OR_NUMBER = r"^\s*[-+@](?:[\pL\pN_.,% -]*|[\d.]+[eE]\+\d+)$"  # which can call nothing, and which users join on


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


def _as_plain_text(cells: pa.Array) -> pa.Array:
    """With an apostrophe before each cell that a spreadsheet would run as a formula."""
    if not (is_formula := matching(cells, _FORMULA)).any():
        return cells
    return pc.if_else(is_formula & ~matching(cells, _ID_OR_NUMBER), pc.binary_join_element_wise("'", cells, ""), cells)


def _without_formulas(table: pa.RecordBatch) -> pa.RecordBatch:
    columns = [_as_plain_text(column) if column.type == pa.string() else column for column in table.columns]
    return pa.record_batch(columns, _as_plain_text(pa.array(table.column_names)).to_pylist())


def write_source(source: Source, to: Path, origin: Source) -> Path:
    """Its cells as text. No file of `origin` is overwritten."""
    target, batches = checked_target(to, origin), not_empty(read(source, Request((), others=True)), source)
    first = next(batches)
    types = pa.schema(dict.fromkeys(first.table.column_names, pa.string()))
    tables = (
        pa.record_batch([as_written(Column.of(batch, name)) for name in types.names], schema=types)
        for batch in itertools.chain([first], batches)
    )
    return write_tables(tables, types, target)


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
            header = _without_formulas(pa.RecordBatch.from_pylist([], types)).schema
            writer = pyarrow.csv.CSVWriter(stream, header, write_options=options)
            tables = map(_without_formulas, tables)
        with writer:
            for table in tables:
                writer.write_batch(table)
    return target
