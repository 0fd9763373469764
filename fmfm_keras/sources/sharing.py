"""Divides a source among the workers."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Origin, Request
from fmfm_keras.sources.files import File
from fmfm_keras.sources.reader import Combined, Share, Source, Stored, column_in_no_row, name_of, parts_of, read
from fmfm_keras.sources.row_sample import RowSample
from fmfm_keras.workers import WorkerGroup


class Sharing:
    """Gives each worker whole files, of about equal size in all. With fewer files than workers, a part of the rows."""

    def __init__(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._unchecked: list[Share] = []

    def own_part(self, source: Source) -> Source:
        workers = self._workers
        if workers.count == 1:
            return source
        if isinstance(source, Combined):
            return replace(source, rows=self.own_part(source.rows))
        parts = list(parts_of(source))
        files = [part for part in parts if isinstance(part, File)]
        if not workers.agrees_on([[file.info.base_name, file.info.size] for file in files]):
            raise DataError(f"The workers find different files in {name_of(source)}. Give all of them the same source.")
        if len(files) < max(len(parts), workers.count):
            return _SomeRows(source, None, workers)
        loads, own = np.zeros(workers.count), []
        for number in sorted(range(len(files)), key=lambda number: -files[number].info.size):
            if (worker := np.argmin(loads)) == workers.index:
                own.append(number)
            loads[worker] += files[number].info.size + 1
        self._unchecked.append(Share([files[number] for number in sorted(own)], name_of(source)))
        return self._unchecked[-1]

    def as_share(self, rows: Stored) -> Source:
        """Marks rows as only one worker's, so that a column may be absent from all of them."""
        if self._workers.count == 1:
            return rows
        self._unchecked.append(Share([rows], rows.name))
        return self._unchecked[-1]

    def require_columns(self) -> None:
        """Once the shares have been read, raises for a column that no row of any worker had."""
        while self._unchecked:
            share = self._unchecked.pop()
            absent = [set(names) for names in self._workers.values(share.absent_columns) if names is not None]
            if absent and (from_all := set.intersection(*absent)):
                raise column_in_no_row(min(from_all), share)


@dataclass(frozen=True, eq=False)
class _SomeRows(Combined):
    """Each worker reads it all, and keeps its slice of every batch."""

    workers: WorkerGroup

    def batches(self, request: Request) -> Iterator[Batch]:
        for batch in read(self.rows, request):
            yield batch.filter(np.arange(len(batch)) * self.workers.count // len(batch) == self.workers.index)


def pooled_sample(batches: Iterable[Batch], most_rows: int, workers: WorkerGroup) -> list[Batch]:
    """Rows from all over the batches of all workers, the same on each."""
    sample = RowSample(max(most_rows // workers.count, 1))
    for batch in batches:
        sample.add(batch)
    if workers.count == 1:
        return sample.batches()
    return list(map(_from_metadata, workers.pooled(map(_with_metadata, sample.batches()))))


def _with_metadata(batch: Batch) -> pa.RecordBatch:
    """The table, with what inference needs to know of its batch."""
    joined = {name: asdict(origin) for name, origin in batch.joined.items()}
    return batch.table.replace_schema_metadata({"batch": json.dumps([batch.decimal, joined])})


def _from_metadata(table: pa.RecordBatch) -> Batch:
    decimal, joined = json.loads(table.schema.metadata[b"batch"])
    joined = {name: Origin(**origin) for name, origin in joined.items()}
    return Batch(table.replace_schema_metadata(), lambda row: "A sample of the workers' files", decimal, joined=joined)
