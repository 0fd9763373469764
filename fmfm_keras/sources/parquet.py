"""Parquet."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Request, numbered
from fmfm_keras.sources.files import File


def read(file: File, request: Request) -> Iterable[Batch]:
    with file.open() as stream:
        schema = pq.read_schema(stream)
        header = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas's index
        wanted = {name: header[i] for name, i in request.match(header, file.name).items()}
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        tables = (
            pa.record_batch({name: block.column(stored) for name, stored in wanted.items()})
            for block in parquet.iter_batches(BATCH_ROWS, columns=list(wanted.values()))
        )
        yield from numbered(tables, file.name)
