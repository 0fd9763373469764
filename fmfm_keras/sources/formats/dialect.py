"""The delimiter and the header of a CSV file, from its first lines."""

import re
from collections import Counter

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Request, fold
from fmfm_keras.sources.files import HEAD_BYTES, File
from fmfm_keras.sources.formats.csv_records import Dialect, Record, lines_of, records

_HEAD_LINES = 50
_DELIMITERS = ("\t", ";", ",", "::", "|", "\x01")  # of two that fit equally well, the earlier is taken


def dialect_of(file: File, request: Request) -> Dialect | None:
    """None for a file that holds nothing."""
    lines = _first_lines(file)
    if not lines:
        return None
    heads = _by_delimiter(file, lines)
    given = list(file.options.columns or request.headerless or ())
    wanted = {fold(name) for name in file.options.columns or request.names}

    def names_in(record: Record) -> set[str]:
        return wanted & {fold(cell) for cell in _cells(record)}

    # The header is the first of the lines that name the most columns.
    delimiter, found = next(iter(heads.items()))
    header = found[0]
    if names_in(header) != wanted:
        depth = 1 if file.options.columns else _HEAD_LINES  # given names leave no room for a title above a header
        candidates = ((mark, record) for mark, found in heads.items() for record in found[:depth])
        delimiter, header = max(candidates, key=lambda candidate: len(names_in(candidate[1])))
    if not names_in(header) or (given and not wanted - names_in(header) <= set(map(fold, request.labels))):
        first_delimiter = next(iter(heads))
        if dialect := _without_header(file, request, first_delimiter, heads[first_delimiter][0], given):
            return dialect
    _refuse_rows_above(file, header, heads[delimiter])
    if len(_cells(header)) == 1 and delimiter in ("|", ";", "::"):  # then that stands within cells, as in lists
        delimiter = file.options.delimiter or ","
    return Dialect(delimiter, _cells(header), header.line + len(header.lines) - 1)


def _first_lines(file: File) -> list[str]:
    """None at all if the file is blank."""
    lines, filled = [], 0
    with file.open_text(HEAD_BYTES) as text:
        for line in lines_of(text, file.name):
            lines.append(line)
            filled += not line.isspace()
            if filled == _HEAD_LINES:
                break
    return lines if filled else []


def _cells(record: Record) -> list[str]:
    return record.cells or []  # the parse proper reports a faulty record, with its place


def _by_delimiter(file: File, lines: list[str]) -> dict[str, list[Record]]:
    """The records that each likely delimiter gives, from the delimiter that gives most rows of one width."""
    text = "".join(lines)
    delimiters = [file.options.delimiter] if file.options.delimiter else [mark for mark in _DELIMITERS if mark in text]
    heads = {
        mark: [record for record in records(lines, mark, file.options.quoted is not False) if record.cells != []]
        for mark in delimiters or [","]
    }

    def rows_of_one_width(mark: str) -> int:
        widths = Counter(len(_cells(record)) for record in heads[mark])
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    return {mark: heads[mark] for mark in sorted(heads, key=rows_of_one_width, reverse=True)}


def _without_header(file: File, request: Request, delimiter: str, first: Record, given: list[str]) -> Dialect | None:
    """The dialect of a file whose first line is data, if the caller has names for its columns."""
    width = len(_cells(first))
    if given:
        unlabelled = [name for name in given if name not in request.labels]
        return Dialect(delimiter, unlabelled if width == len(unlabelled) else given, 0)
    if request.columns and all(re.fullmatch(r"column\d+", name) for name in request.columns):
        return Dialect(delimiter, [f"column{i}" for i in range(width)], 0, unnamed=True)
    if request.columns and any(re.fullmatch(r"-?[\d.]+", cell) for cell in _cells(first)):
        raise DataError(
            f'{file.name} has no column "{request.columns[0]}", and its first line looks like data: '
            f"{first.lines[0].strip()[:80]!r}. If it has no header, pass fk.Files(path, columns=[...]), "
            'or call its columns "column0", "column1" and so on.'
        )
    return None


def _refuse_rows_above(file: File, header: Record, found: list[Record]) -> None:
    """A title may stand above the header. A row of data there would be lost."""
    width = len(_cells(header))
    for record in found[: found.index(header)]:
        filled = sum(bool(cell.strip()) for cell in _cells(record))
        if len(_cells(record)) == width > 1 and (filled == width or filled > max(2, width / 2)):
            raise DataError(
                f"{file.name}, line {record.line}: a full row stands above the header, which is on line "
                f"{header.line}. Move the header to the top, or if there is none pass fk.Files(path, columns=[...])."
            )
