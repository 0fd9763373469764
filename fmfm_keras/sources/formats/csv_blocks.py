"""Parses a CSV file with pyarrow, in blocks.

pyarrow forgives quotes that are out of place, by dropping them or by merging rows. So each piece of the file is
looked at first. At the first sign of such a quote, or of a line break in a cell, the whole file is checked strictly.
"""

import codecs
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats.csv_faults import lines_of_rows
from fmfm_keras.sources.formats.csv_records import MAX_LINE_BYTES
from fmfm_keras.sources.formats.dialect import Dialect
from fmfm_keras.sources.prefetch import prefetch
from fmfm_keras.sources.values.text import may_hold

_TEXT = pa.dictionary(pa.int32(), pa.string())
_SCANNED_AT_ONCE = 1 << 18  # bytes, which stay in the cache
_STAND_IN = "\x1f"  # for a delimiter of several characters, which pyarrow does not take


def blocks(file: File, dialect: Dialect, wanted: set[int]) -> Iterator[pa.RecordBatch]:
    """All columns, of which the `wanted` ones are dictionary-encoded."""
    done = 0
    if len(dialect.header) > 1:  # in a single column, a blank line may be a row
        for block in _plain_blocks(file, dialect, wanted):
            if block is None:
                break
            done += len(block)
            yield block
        else:
            return
    if sum(1 for _ in lines_of_rows(file, dialect)) == done:  # which raises for a faulty row
        return
    with file.open() as stream:
        options = _options(file, dialect, wanted, skip_rows=dialect.skip, encoding=file.options.encoding)
        for block in pyarrow.csv.open_csv(stream, *options):
            yield block.slice(min(done, len(block)))
            done = max(done - len(block), 0)


def distinct_values(column: pa.Array) -> pa.Array:
    return column.dictionary if column.type == _TEXT else column


def _plain_blocks(file: File, dialect: Dialect, wanted: set[int]) -> Iterator[pa.RecordBatch | None]:
    """A block for each piece in which every line is a row, and None for one in which that is in doubt."""
    pieces = _pieces(file)
    for number, piece in enumerate(prefetch(pieces) if file.compression or not file.is_local else pieces):
        has_quotes = _is_quoted(file, dialect) and b'"' in piece
        has_odd_quotes = has_quotes and _has_odd_quotes(piece, dialect.delimiter)
        if len(dialect.delimiter) > 1:
            piece = piece.replace(dialect.delimiter.encode(), _STAND_IN.encode())
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(piece), *_options(file, dialect, wanted, skip_rows=0 if number else dialect.skip)
            )
        except pa.ArrowInvalid:
            yield None
            continue
        for block in table.to_batches():
            has_breaks = has_quotes and any(may_hold(distinct_values(column), b"\n\r") for column in block.columns)
            yield None if has_odd_quotes or has_breaks else block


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
