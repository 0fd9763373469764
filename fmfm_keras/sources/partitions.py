"""The keys of Hive's `name=value` folders, as columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from fmfm_keras.sources.batch import Batch, Request, fold
from fmfm_keras.sources.files import File, partitions_of


def read(reader: Callable[[File, Request], Iterable[Batch]], file: File, request: Request) -> Iterator[Batch]:
    """What `reader` gives, with those columns added."""
    asked = {fold(name): name for name in request.columns}
    constants = {asked.get(fold(name), name): value for name, value in file.partitions.items()}
    constants = {name: value for name, value in constants.items() if request.others or name in request.columns}
    # Those above the given path, as in logs/day=2024-05-18, serve only for a column that the file lacks.
    above = partitions_of(file.info.path).items()
    spare = {name: value for name, value in above if name in request.columns and name not in constants}
    stored = tuple(name for name in request.columns if name not in constants | spare)
    inner = replace(request, columns=stored, optional=tuple(spare), others=request.others or not stored)
    for batch in reader(file, inner):
        columns = dict(zip(batch.table.column_names, batch.table.columns))
        filled = {name: value for name, value in spare.items() if name not in columns} | constants
        columns |= {name: pa.repeat(value, len(batch)) for name, value in filled.items()}
        yield replace(batch, table=pa.record_batch(columns))
