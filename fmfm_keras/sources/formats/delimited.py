"""CSV and TSV, in which every cell stays text."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, fold
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats.csv_blocks import blocks, distinct_values
from fmfm_keras.sources.formats.csv_faults import lines_of_rows
from fmfm_keras.sources.formats.dialect import Dialect, dialect_of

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
    wanted = request.match(dialect.header, file.name)
    # A row of bare delimiters is a row of missing values, unless the file has labels and it has none.
    labelled = bool({fold(name) for name in request.labels} & {fold(name) for name in dialect.header})
    decimal = "either" if dialect.delimiter == ";" else None
    first = 0
    for block in blocks(file, dialect, set(wanted.values())):
        table = pa.record_batch({name: block.column(i) for name, i in wanted.items()})
        where = functools.partial(_place, file, dialect, first)
        batch = Batch(table, where, decimal, unnamed_width=width if dialect.unnamed else None)
        if dialect.skip and width > 1 and (headers := _rows_of(block, dialect.header)) is not None:
            raise DataError(f"{where(int(np.argmax(headers)))}: the header stands here again. Remove the line.")
        blank = _rows_of(block, [""] * width) if labelled else None
        yield batch if blank is None else batch.filter(~blank)
        first += block.num_rows


def _rows_of(block: pa.RecordBatch, cells: list[str]) -> np.ndarray | None:
    """Which rows hold just these cells, or None if none does."""
    found = np.ones(block.num_rows, bool)
    for column, cell in zip(block.columns, cells):
        equal = pc.equal(pc.utf8_trim(distinct_values(column), _PADDING), cell.strip()).to_numpy(zero_copy_only=False)
        found &= equal[column.indices] if pa.types.is_dictionary(column.type) else equal
        if not found.any():
            return None
    return found


def _place(file: File, dialect: Dialect, first: int, row: int) -> str:
    return (
        f"{file.name}, line {next(itertools.islice(lines_of_rows(file, dialect), first + row, None), first + row + 1)}"
    )
