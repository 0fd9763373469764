"""A source with some columns held at one value."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from fmfm_keras.sources.batch import Batch, Request, fold
from fmfm_keras.sources.reader import Combined, Source, read


def with_constants(source: Source, values: Mapping[str, object]) -> Source:
    """The source need not have those columns. If it has, its own values are not read."""
    return _WithConstants(source, None, values) if values else source


@dataclass(frozen=True, eq=False)
class _WithConstants(Combined):
    values: Mapping[str, object]

    def batches(self, request: Request) -> Iterator[Batch]:
        held = set(map(fold, self.values))
        columns = tuple(name for name in request.columns if fold(name) not in held)
        for batch in read(self.rows, replace(request, columns=columns, others=request.others or not columns)):
            table = batch.table.select([name for name in batch.table.column_names if fold(name) not in held])
            constants = {name: pa.repeat(value, len(batch)) for name, value in self.values.items()}
            yield replace(batch, table=table).with_columns(constants)
