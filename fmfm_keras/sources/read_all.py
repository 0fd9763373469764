"""A source that is small enough to hold whole, such as a table of items."""

from dataclasses import replace

import pyarrow as pa

from fmfm_keras import limits
from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, places_of
from fmfm_keras.sources.reader import Source, name_of, not_empty, read
from fmfm_keras.sources.sampling import without_dictionaries


def read_all(source: Source, request: Request) -> Batch:
    """All its rows as one batch, with the cells as they are written."""
    batches, size = [], 0
    for batch in not_empty(read(source, request), source):
        batches.append(replace(batch, table=without_dictionaries(batch.table)))
        size += batches[-1].table.get_total_buffer_size()
        limits.require_memory(3 * size, f"Holding {name_of(source)}", "Leave out some of its rows or columns.")
    if len({batch.decimal for batch in batches}) > 1:
        raise DataError(f"The files of {name_of(source)} write numbers in different ways. Save them alike.")
    tables = [pa.Table.from_batches([batch.table]) for batch in batches]
    try:
        whole = pa.concat_tables(tables, promote_options="permissive")
        table = pa.record_batch([column.combine_chunks() for column in whole.columns], whole.column_names)
    except pa.ArrowException as error:
        raise DataError(
            f"The parts of {name_of(source)} do not make one table ({error}). Give each column one type, and at "
            "most 2 GB of text. Parquet holds vectors as numbers."
        ) from None
    return replace(batches[0], table=table, where=places_of(batches), sparse=False)
