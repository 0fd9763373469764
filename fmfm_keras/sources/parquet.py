"""Parquet."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from fmfm_keras.sources import nested
from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Request, numbered
from fmfm_keras.sources.files import File


def read(file: File, request: Request) -> Iterable[Batch]:
    with file.open() as stream:
        schema = pq.read_schema(stream)
        whole = request.folded
        stored = [field for field in schema if not field.name.startswith("__index_level_")]  # pandas's index
        leaves = [
            (leaf, field.name)
            for field in stored
            for leaf, _ in nested.columns([(field.name, pa.nulls(0, field.type))], whole)
        ]
        wanted = {name: leaves[i] for name, i in request.match([leaf for leaf, _ in leaves], file.name).items()}
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        blocks = parquet.iter_batches(BATCH_ROWS, columns=list(dict.fromkeys(top for _, top in wanted.values())))
        flat = (dict(nested.columns(zip(block.column_names, block.columns), whole)) for block in blocks)
        tables = (pa.record_batch({name: block[leaf] for name, (leaf, _) in wanted.items()}) for block in flat)
        yield from numbered(tables, file.name)
