"""A strict and slow reading of CSV text. It finds the header, and names the place of a fault.

Python's `csv` module is not used, since its limit on a cell's size can be raised only for the whole process.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from fmfm_keras.errors import DataError

MAX_LINE_BYTES = 8 << 20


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

    @property
    def last_line(self) -> int:
        return self.line + len(self.lines) - 1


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
