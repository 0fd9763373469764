"""CSV and TSV. DuckDB detects the dialect; pyarrow parses strictly, and every cell stays text."""

import contextlib
import csv
import functools
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fmfm_keras import limits
from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, fold
from fmfm_keras.sources.files import File
from fmfm_keras.sources.text import may_hold

_BLOCK_BYTES = 8 << 20
_HEAD_LINES = 50
_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    header: list[str]
    skip: int  # lines before the first data row


def read(file: File, request: Request) -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_BYTES))
    dialect = _dialect(file, request)
    if dialect is None:
        return
    wanted = request.match(dialect.header, file.name)
    # A row of bare delimiters is a row of missing values, unless the file has labels and it has none.
    labelled = bool({fold(name) for name in request.labels} & {fold(name) for name in dialect.header})
    decimal = file.options.decimal or ("either" if dialect.delimiter == ";" else None)
    first, verified = 0, len(dialect.header) == 1
    if verified:  # there a blank line may be a row
        _verify(file, dialect)
    for block in _blocks(file, dialect, set(wanted.values())):
        if not verified and any(may_hold(_distinct(column), b"\n\r") for column in block.columns):
            _verify(file, dialect)  # pyarrow lets an unclosed quote swallow the rows after it
            verified = True
        table = pa.record_batch({name: block.column(i) for name, i in wanted.items()})
        batch = Batch(table, functools.partial(_place, file, dialect, first), decimal)
        blank = _blank_rows(block) if labelled else None
        yield batch if blank is None else batch.filter(~blank)
        first += block.num_rows


def _dialect(file: File, request: Request) -> _Dialect | None:
    with file.open_text() as text:
        lines = list(itertools.islice(iter(lambda: text.readline(_BLOCK_BYTES), ""), _HEAD_LINES))
    if not any(line.strip() for line in lines):
        return None
    if max(map(len, lines)) == _BLOCK_BYTES:
        raise DataError(f"{file.name} has a line of over {_BLOCK_BYTES >> 20} MB, the limit. Is it a CSV file?")
    delimiters = [file.options.delimiter] if file.options.delimiter else _sniff(lines)
    heads = {delimiter: _records(lines, delimiter) for delimiter in delimiters}
    wanted = {fold(name) for name in (*request.columns, *request.optional)}

    def named(candidate: tuple[str, int]) -> int:
        delimiter, i = candidate
        return len(wanted & {fold(cell) for cell in heads[delimiter][i][1]})

    delimiter, i = max(((d, i) for d, records in heads.items() for i in range(len(records))), key=named)
    line, header = heads[delimiter][i]
    if not named((delimiter, i)) and (names := _given_names(file, request, len(header))):
        return _Dialect(delimiter, names, 0)
    if request.columns and not named((delimiter, i)) and any(re.fullmatch(r"-?[\d.]+", cell) for cell in header):
        raise DataError(
            f'{file.name} has no column "{request.columns[0]}", and its first line looks like data: '
            f"{lines[line - 1].strip()[:80]!r}. If it has no header, pass fk.Files(path, columns=[...]), "
            'or call its columns "column0", "column1" and so on.'
        )
    for above, cells in heads[delimiter][:i]:
        if len(header) > 1 and len(cells) == len(header) and all(cells):
            raise DataError(
                f"{file.name}, line {above}: a full row stands above the header, which is on line {line}. "
                "Move the header to the top."
            )
    return _Dialect(delimiter, header, line)


def _given_names(file: File, request: Request, width: int) -> list[str] | None:
    """The columns' names for a file without a header, if the caller has any."""
    names = list(file.options.columns or request.headerless or ())
    unlabelled = [name for name in names if name not in request.labels]
    if names:
        return unlabelled if width == len(unlabelled) else names
    if request.columns and all(re.fullmatch(r"column\d+", name) for name in request.columns):
        return [f"column{i}" for i in range(width)]
    return None


def _sniff(lines: list[str]) -> list[str]:
    """DuckDB's delimiters: one that allows for ragged rows, then one that allows for a title."""
    import duckdb  # slow to import, and needed only here

    found = []
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        path = Path(folder, "head.csv")
        # The sample may end inside a quoted cell, so those are taken out.
        sample = re.sub(r'"[^"]*"', "x", "".join(line.rstrip("\r\n") + "\n" for line in lines))
        path.write_text(sample.replace('"', ""), encoding="utf-8")
        for lenient in (True, False):
            with contextlib.suppress(duckdb.Error):
                query = "SELECT Delimiter FROM sniff_csv(?, comment='', ignore_errors=?)"
                found.append(connection.execute(query, [str(path), lenient]).fetchall()[0][0])
    return list(dict.fromkeys([*found, ","]))


def _records(lines: Iterable[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Each record that is not blank, with the line that it ends on."""
    reader = csv.reader(lines, delimiter=delimiter)
    records: list[tuple[int, list[str]]] = []
    with contextlib.suppress(csv.Error):  # the parse proper reports it, with its place
        records.extend((reader.line_num, cells) for cells in reader if cells)
    return records or [(1, [])]


def _blocks(file: File, dialect: _Dialect, wanted: set[int]) -> Iterator[pa.RecordBatch]:
    names = [str(i) for i in range(len(dialect.header))]
    types = {name: _TEXT if i in wanted else pa.string() for i, name in enumerate(names)}
    try:
        with file.open() as stream:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    block_size=_BLOCK_BYTES,
                    skip_rows=dialect.skip,
                    column_names=names,
                    encoding=file.options.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=types),
            )
    except pa.ArrowInvalid:
        if _verify(file, dialect):  # a header alone is no error
            raise


def _distinct(column: pa.Array) -> pa.Array:
    return column.dictionary if column.type == _TEXT else column


def _blank_rows(block: pa.RecordBatch) -> np.ndarray | None:
    blank = np.ones(block.num_rows, bool)
    for column in block.columns:
        empty = pc.equal(pc.ascii_trim_whitespace(_distinct(column)), "").to_numpy(zero_copy_only=False)
        blank &= empty[column.indices] if column.type == _TEXT else empty
        if not blank.any():
            return None
    return blank


def _lines_of_rows(file: File, dialect: _Dialect) -> Iterator[int]:
    """The line that each data row begins on. Slow and strict: it serves to name the place of a fault."""
    width, line, blank = len(dialect.header), dialect.skip + 1, 0
    with file.open_text() as text:
        reader = csv.reader(itertools.islice(text, dialect.skip, None), delimiter=dialect.delimiter, strict=True)
        try:
            for cells in reader:
                blank = blank or (line if width == 1 and not cells else 0)
                if cells and blank:
                    raise DataError(
                        f"{file.name}, line {blank}: in a file of one column, a blank line could be a missing value "
                        'or no row. Write a missing value as "", or remove the line.'
                    )
                if len(cells) == width:
                    yield line
                elif len(cells) > 1 or "".join(cells).strip():
                    fault = (
                        f'column "{dialect.header[len(cells)]}" is missing'
                        if len(cells) < width
                        else f'there are cells after the last column, "{dialect.header[-1]}"'
                    )
                    raise DataError(
                        f"{file.name}, line {line}: the row has {len(cells)} cells, not {width}; {fault}. "
                        "Mend the row, or quote a cell that holds the delimiter."
                    )
                line = dialect.skip + reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{file.name}, line {line}: a quote is not closed where its cell ends, or the cell is over "
                f'the limit of {limits.MAX_CELL_BYTES:,} bytes ({error}). Write a quote in a cell as "".'
            ) from None


def _verify(file: File, dialect: _Dialect) -> int:
    """Raise for the first faulty row, or return the number of rows."""
    return sum(1 for _ in _lines_of_rows(file, dialect))


def _place(file: File, dialect: _Dialect, first: int, row: int) -> str:
    return f"{file.name}, line {next(itertools.islice(_lines_of_rows(file, dialect), first + row, None))}"
