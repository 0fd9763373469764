"""CSV and TSV, in which every cell stays text.

pyarrow parses the file in pieces. It forgives quotes that are out of place, by dropping them or by merging rows. So at
the first sign of such a quote, or of a line break in a cell, the whole file is checked strictly.
"""

import codecs
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, fold
from fmfm_keras.sources.conventions import Findings
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats.csv_records import MAX_LINE_BYTES, Dialect, lines_of_rows
from fmfm_keras.sources.formats.dialect import dialect_of
from fmfm_keras.sources.prefetch import prefetch
from fmfm_keras.sources.values.cells import may_hold

_TEXT = pa.dictionary(pa.int32(), pa.string())
_SCANNED_AT_ONCE = 1 << 18  # bytes, which stay in the cache
_STAND_IN = "\x1f"  # for a delimiter of several characters, which pyarrow does not take
_PADDING = " \t\ufeff"  # files that were joined keep their byte-order marks


def read(file: File, request: Request) -> Iterator[Batch]:
    dialect = dialect_of(file, request)
    if dialect is None:
        return
    width = len(dialect.header)
    if dialect.unnamed and request.conventions.width not in (None, width):
        raise DataError(
            f"{file.name} has {width} columns and the training data had {request.conventions.width}, so its columns "
            'cannot be told by their positions. Name them: fk.Files(path, columns=["column1", "column2", ...]).'
        )
    wanted = {name: dialect.header.index(stored) for name, stored in request.match(dialect.header, file.name).items()}
    # A row of bare delimiters is a row of missing values, unless the file has labels and it has none.
    labelled = bool({fold(name) for name in request.labels} & {fold(name) for name in dialect.header})
    decimal = "either" if dialect.delimiter == ";" else None
    first = 0
    for block in _blocks(file, dialect, set(wanted.values())):
        table = pa.record_batch({name: block.column(i) for name, i in wanted.items()})
        where = functools.partial(_place, file, dialect, first)
        batch = Batch(table, where, decimal, findings=Findings(width=width if dialect.unnamed else None))
        if dialect.skip and width > 1 and (headers := _rows_of(block, dialect.header)) is not None:
            raise DataError(f"{where(int(np.argmax(headers)))}: the header stands here again. Remove the line.")
        blank = _rows_of(block, [""] * width) if labelled else None
        yield batch if blank is None else batch.filter(~blank)
        first += block.num_rows


def _rows_of(block: pa.RecordBatch, cells: list[str]) -> np.ndarray | None:
    """Which rows hold just these cells, or None if none does."""
    found = np.ones(block.num_rows, bool)
    for column, cell in zip(block.columns, cells):
        equal = pc.equal(pc.utf8_trim(_distinct_values(column), _PADDING), cell.strip()).to_numpy(zero_copy_only=False)
        found &= equal[column.indices] if pa.types.is_dictionary(column.type) else equal
        if not found.any():
            return None
    return found


def _place(file: File, dialect: Dialect, first: int, row: int) -> str:
    return file.place(lines_of_rows(file, dialect), first + row)


def _blocks(file: File, dialect: Dialect, wanted: set[int]) -> Iterator[pa.RecordBatch]:
    """All columns, of which the `wanted` ones are dictionary-encoded."""
    done = 0
    if len(dialect.header) > 1:  # in a single column, a blank line may be a row
        pieces = _pieces(file)
        for number, piece in enumerate(prefetch(pieces) if file.compression or not file.is_local else pieces):
            table = _parsed(piece, file, dialect, wanted, skip_rows=0 if number else dialect.skip)
            if table is None:
                break
            done += len(table)
            yield from table.to_batches()
        else:
            return
    if sum(1 for _ in lines_of_rows(file, dialect)) == done:  # which raises for a faulty row
        return
    with file.open() as stream:
        options = _options(file, dialect, wanted, skip_rows=dialect.skip, encoding=file.options.encoding)
        for block in pyarrow.csv.open_csv(stream, *options):
            yield block.slice(min(done, len(block)))
            done = max(done - len(block), 0)


def _distinct_values(column: pa.Array) -> pa.Array:
    return column.dictionary if column.type == _TEXT else column


def _parsed(piece: bytes, file: File, dialect: Dialect, wanted: set[int], skip_rows: int) -> pa.Table | None:
    """None if it is in doubt whether every line of the piece is a row."""
    has_quotes = _is_quoted(file, dialect) and b'"' in piece
    if has_quotes and _has_odd_quotes(piece, dialect.delimiter):
        return None
    if len(dialect.delimiter) > 1:
        piece = piece.replace(dialect.delimiter.encode(), _STAND_IN.encode())
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(piece), *_options(file, dialect, wanted, skip_rows=skip_rows))
    except pa.ArrowInvalid:
        return None
    texts = (_distinct_values(chunk) for column in table.columns for chunk in column.chunks)
    return None if has_quotes and any(may_hold(text, b"\n\r") for text in texts) else table


def _options(file: File, dialect: Dialect, wanted: set[int], **reading: Any) -> tuple[object, ...]:
    names = [str(i) for i in range(len(dialect.header))]
    return (
        pyarrow.csv.ReadOptions(block_size=MAX_LINE_BYTES, column_names=names, **reading),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter if len(dialect.delimiter) == 1 else _STAND_IN,
            quote_char=_is_quoted(file, dialect) and '"',
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            column_types={name: _TEXT if i in wanted else pa.string() for i, name in enumerate(names)}
        ),
    )


def _is_quoted(file: File, dialect: Dialect) -> bool:
    return file.options.quoted is not False and len(dialect.delimiter) == 1


def _pieces(file: File) -> Iterator[bytes]:
    """The file as UTF-8, in pieces that end with a line. After a line that is too long, the last piece is empty."""
    with file.open() as raw:
        stream, rest = pa.transcoding_input_stream(pa.input_stream(raw), file.options.encoding, "utf-8"), b""
        while len(rest) < MAX_LINE_BYTES and (more := stream.read(MAX_LINE_BYTES - len(rest))):
            rest += more
            if len(rest) == MAX_LINE_BYTES:
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
                yield rest[:end]
                rest = rest[end:]
        if 0 < len(rest) < MAX_LINE_BYTES:
            yield rest


def _has_odd_quotes(piece: bytes, delimiter: str) -> bool:
    """Whether a quote stands in the middle of a cell's text, or is left open in a last line that has no end."""
    codes = np.frombuffer(piece.removeprefix(codecs.BOM_UTF8), np.uint8)
    for start in range(0, len(codes), _SCANNED_AT_ONCE):
        part = codes[start : start + _SCANNED_AT_ONCE + 2]
        is_quote = part == ord('"')
        is_text = ~is_quote & (part != ord(delimiter)) & (part != ord("\n")) & (part != ord("\r"))
        if np.any(is_quote[1:-1] & is_text[:-2] & is_text[2:]):
            return True
    return piece[max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1 :].count(b'"') % 2 == 1
