"""`RowStore`: rows that were encoded once, in an order that follows from the seed and the epoch."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.features import FieldEncoder
from fmfm_keras.sources import Batch
from fmfm_keras.sources.spool import Spool
from fmfm_keras.workers import ALONE, WorkerGroup

CHUNK_ROWS = 1 << 17


class RowStore:
    """Encoded rows, on disk once they are many.

    With a seed, each chunk of rows is shuffled as it is stored. An epoch is then made of windows that take
    an equal slice of every chunk, so that each window is a fair sample even of a sorted file.

    Each worker stores its own rows. A window is then pooled from all, so all workers get the same batches,
    and each row comes once an epoch however unequal their shares are.

    Attributes:
        rows: Those of all workers.
    """

    def __init__(
        self,
        encoder: FieldEncoder,
        batches: Iterable[Batch],
        seed: int | None,
        labelled: bool = True,
        workers: WorkerGroup = ALONE,
    ) -> None:
        self.seed, self.workers = seed, workers
        self._spool = Spool()
        tables = (encoded.encode(encoder, batch, labelled) for batch in batches)
        for number, chunk in enumerate(encoded.rebatch(tables, CHUNK_ROWS)):
            if seed is not None:
                chunk = chunk.take(np.random.default_rng([seed, 0, number]).permutation(len(chunk)))
            self._spool.append(chunk)
        self._own_rows = sum(self._spool.lengths)
        self.rows = workers.total(self._own_rows)
        self.longest_lists = encoded.longest_lists(self.chunks(), encoder.layout)

    def steps(self, batch_size: int) -> int:
        return math.ceil(self.rows / batch_size)

    def chunks(self) -> Iterator[pa.RecordBatch]:
        """This worker's rows."""
        return iter(self._spool)

    def sample(self, most_rows: int) -> Iterator[pa.RecordBatch]:
        """This worker's part of about so many rows."""
        left = math.ceil(self._own_rows * min(most_rows / self.rows, 1))
        for table in self._own_tables(epoch=0):
            if left <= 0:
                return
            yield table[:left]
            left -= len(table)

    def batches(self, batch_size: int, epoch: int = 0, first_step: int = 0) -> Iterator[pa.RecordBatch]:
        tables = self._own_tables(epoch) if self.workers.count == 1 else self._pooled_windows(epoch)
        return itertools.islice(encoded.rebatch(tables, batch_size), first_step, None)

    def _own_tables(self, epoch: int) -> Iterator[pa.RecordBatch]:
        if self.seed is None or not self._own_rows:
            return self.chunks()
        return self._windows(np.random.default_rng([self.seed, 1, epoch]))

    def _pooled_windows(self, epoch: int) -> Iterator[pa.RecordBatch]:
        count, random = math.ceil(self.rows / CHUNK_ROWS), np.random.default_rng([self.seed or 0, 5, epoch])
        own = encoded.rebatch(self._own_tables(epoch), max(math.ceil(self._own_rows / count), 1))
        while parts := self.workers.tables(next(own, None)):
            window = pa.concat_batches(parts)
            yield window.take(random.permutation(len(window)))

    def _windows(self, random: np.random.Generator) -> Iterator[pa.RecordBatch]:
        count = len(self._spool)
        shifts = random.integers(count, size=count)
        for window in random.permutation(count):
            places = (window + shifts) % count
            table = pa.concat_batches(
                [
                    self._spool.copy(i, length * place // count, length * (place + 1) // count)
                    for i, (length, place) in enumerate(zip(self._spool.lengths, places))
                ]
            )
            yield table.take(random.permutation(len(table)))

    def digest(self) -> str:
        """Of every row, in its order."""
        state = hashlib.sha256()
        for chunk in self.chunks():
            state.update(pa.concat_batches([chunk]).serialize())
        return " ".join(self.workers.values(state.hexdigest()))
