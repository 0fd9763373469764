"""A sample of bounded size, spread over a whole source."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fmfm_keras.sources.batch import Batch, concatenated


class RowSample:
    """Keeps every 2^k-th row, with k as small as `most_rows` allows."""

    def __init__(self, most_rows: int) -> None:
        self.rows_seen = 0
        self._most_rows, self._step = most_rows, 1
        self._parts: list[tuple[np.ndarray, Batch]] = []  # with the rows' numbers

    def add(self, batch: Batch) -> None:
        rows = np.arange(self.rows_seen, self.rows_seen + len(batch))
        self.rows_seen += len(batch)
        if self.rows_seen > self._step * self._most_rows:
            self._step = 1 << (self.rows_seen // self._most_rows).bit_length()
            self._parts = [self._thinned(*part) for part in self._parts if len(part[0])]
        self._parts.append((rows, batch) if self._step == 1 and batch.clean else self._thinned(rows, batch))

    def batches(self) -> list[Batch]:
        return [batch for _, batch in self._parts if len(batch)]

    def table(self) -> pa.RecordBatch:
        """The sample of a source's clean batches, in their raw types."""
        batches = self.batches()
        if len(batches) > 1:
            batches = [replace(batch, table=without_dictionaries(batch.table)) for batch in batches]
        table = concatenated(batches).table
        columns = [column.dictionary_encode() if column.type == pa.string() else column for column in table.columns]
        return pa.record_batch(columns, table.column_names)

    def _thinned(self, rows: np.ndarray, batch: Batch) -> tuple[np.ndarray, Batch]:
        keep = _scatter(rows) % self._step == 0
        kept = batch.filter(keep)
        return rows[keep], replace(kept, table=without_dictionaries(kept.table))


def _scatter(rows: np.ndarray) -> np.ndarray:
    """A hash of the row numbers, so that a log with a period is not sampled in step with it."""
    return (rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)).astype(np.int64)


def without_dictionaries(table: pa.RecordBatch) -> pa.RecordBatch:
    """For a sample, whose dictionaries would still hold the values of the rows that were left out."""
    columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in table.columns]
    return pa.record_batch(columns, table.column_names)
