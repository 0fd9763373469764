"""Goes through a CSV file strictly, to find its first faulty row or the line of a row."""

import itertools
from collections.abc import Iterator

from fmfm_keras.errors import DataError
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats.csv_records import Record, lines_of, records
from fmfm_keras.sources.formats.dialect import Dialect

_QUOTES_ARE_TEXT = "If the file does not quote its cells, pass fk.Files(path, quoted=False)."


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
