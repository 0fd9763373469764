"""A strict and slow reading of CSV text. It finds the header, and names the place of a fault.

Python's `csv` module is not used, since its limit on a cell's size can be raised only for the whole process.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from fmfm_keras.errors import DataError
from fmfm_keras.sources.files import File

MAX_LINE_BYTES = 8 << 20
_QUOTES_ARE_TEXT = "If the file does not quote its cells, pass fk.Files(path, quoted=False)."


@dataclass(frozen=True)
class Dialect:
    """How a CSV file is laid out.

    Attributes:
        header: The columns' names.
        skip: The number of lines before the first row of data.
        unnamed: Whether the columns are known by their positions alone.
    """

    delimiter: str
    header: list[str]
    skip: int
    unnamed: bool = False


@dataclass(frozen=True)
class Record:
    """A row of the file.

    Attributes:
        line: The number of the line that it begins on.
        lines: Its text, which takes several lines where a quoted cell does.
        cells: No cells for an empty line, and None if a quote is not closed where its cell ends.
    """

    line: int
    lines: list[str]
    cells: list[str] | None


def lines_of(text: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 1):
        if len(line) == MAX_LINE_BYTES or (len(line) > MAX_LINE_BYTES // 4 and len(line.encode()) >= MAX_LINE_BYTES):
            raise DataError(f"{name}, line {number}: the line is over the limit of {MAX_LINE_BYTES >> 20} MB.")
        yield line


def records(lines: Iterable[str], delimiter: str, quoted: bool, first_line: int = 1) -> Iterator[Record]:
    mark, inside = re.escape(delimiter), '(?:[^"]++|"")*+'
    padding = "" if delimiter == " " else " *"
    cell = rf'"({inside})"{padding}|([^"{mark}][^{mark}]*+|)'
    ends_inside_quotes = re.compile(rf'(?:(?:{cell}){mark})*+"{inside}').fullmatch
    is_whole = re.compile(rf"(?:(?:{cell}){mark})*+").fullmatch
    cells_in = re.compile(rf"(?:{cell}){mark}").findall
    rest, number = iter(lines), first_line
    for line in rest:
        held, cells = [line], None
        if not quoted or len(delimiter) > 1 or '"' not in line:
            text = line.rstrip("\r\n")
            cells = text.split(delimiter) if text else []
        else:
            size, is_open = len(line), ends_inside_quotes(line)
            while is_open and size < MAX_LINE_BYTES and (line := next(rest, "")):
                held.append(line)
                size, is_open = size + len(line), ends_inside_quotes('"' + line)
            text = "".join(held).rstrip("\r\n") + delimiter
            if is_whole(text):
                cells = [in_quotes.replace('""', '"') or bare for in_quotes, bare in cells_in(text)]
        yield Record(number, held, cells)
        number += len(held)


def lines_of_rows(file: File, dialect: Dialect) -> Iterator[int]:
    """The line that each row of data begins on. It raises for the first faulty row."""
    width, blank_line = len(dialect.header), 0
    with file.open_text() as text:
        lines = itertools.islice(lines_of(text, file.name), dialect.skip, None)
        for record in records(lines, dialect.delimiter, file.options.quoted is not False, dialect.skip + 1):
            if record.cells == []:
                blank_line = blank_line or record.line
                continue
            if blank_line and width == 1:
                raise DataError(
                    f"{file.name}, line {blank_line}: in a file of one column, a blank line could be a missing value "
                    'or no row. Write a missing value as "", or remove the line.'
                )
            if width > 1 and dialect.delimiter not in record.lines[0] and record.lines[0].isspace():
                continue
            if fault := _fault_in(record, dialect, trusts_quotes=bool(file.options.quoted)):
                raise DataError(f"{file.name}, line {record.line}: {fault}")
            yield record.line


def _fault_in(record: Record, dialect: Dialect, trusts_quotes: bool) -> str | None:
    width = len(dialect.header)
    if record.cells is None and '\\"' in "".join(record.lines):
        return 'a quote is escaped as \\", as Spark does. Write it as "": in Spark, with option("escape", \'"\').'
    if record.cells is None:
        return f'a quote is not closed where its cell ends. Write a quote in a cell as "". {_QUOTES_ARE_TEXT}'
    if len(record.cells) != width:
        missing = len(record.cells) < width
        return (
            f"the row has {len(record.cells)} cells, not {width}; "
            + (f'column "{dialect.header[len(record.cells)]}" is missing. ' if missing else "")
            + ("" if missing else f'there are cells after the last column, "{dialect.header[-1]}". ')
            + "Mend the row, or quote a cell that holds the delimiter."
        )
    if len(record.lines) > 1 and width > 1 and not trusts_quotes:
        counts = [line.count(dialect.delimiter) + 1 for line in record.lines if not line.isspace()]
        if all(count == width for count in counts):
            return (
                f"quotes join {len(counts)} lines that could each be a row. {_QUOTES_ARE_TEXT} "
                "If a cell does hold line breaks, pass quoted=True."
            )
    return None
