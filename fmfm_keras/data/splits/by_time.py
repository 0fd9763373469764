"""Which rows are the latest, by a column of timestamps or of numbers."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fmfm_keras.features.guessing.profile import Profile
from fmfm_keras.features.guessing.times import guess_date
from fmfm_keras.features.timestamps import moments_of
from fmfm_keras.sources import Stored
from fmfm_keras.sources.sharing import pooled_sample
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.workers import WorkerGroup

_SAMPLE_ROWS = 1_000_000
_FORMAT_ROWS = 10_000
_MOST_LATEST = 0.5  # of the rows


class Timestamps:
    """Each row's place in time, as a number that is NaN where it is missing."""

    def __init__(self, rows: Stored, name: str, workers: WorkerGroup) -> None:
        self.name, self.format = name, _date_format(rows, name, workers)
        self._spool, self._workers = Spool(), workers
        for batch in rows:
            self._spool.append(pa.record_batch({"moment": moments_of(Column.of(batch, name), self.format)}))

    def __getitem__(self, batch_number: int) -> np.ndarray:
        return self._spool[batch_number][0].to_numpy()

    @property
    def last(self) -> float:
        by_batch = (float(np.fmax.reduce(table[0].to_numpy(), initial=-np.inf)) for table in self._spool)
        return max(self._workers.values(max(by_batch, default=-np.inf)))

    def start_of_latest(self, share: float) -> float:
        """The moment from which on about `share` of the rows lie. Infinity if there are too few distinct timestamps."""
        step = -(-self._workers.total(sum(self._spool.lengths)) // _SAMPLE_ROWS)
        own = [table[0].to_numpy()[::step] for table in self._spool]
        sample = self._workers.joined(np.concatenate([np.zeros(0), *own]))
        timestamps, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        shares_from = np.cumsum(counts[::-1])[::-1] / len(sample)
        fitting = np.flatnonzero((shares_from >= share / 2) & (shares_from <= _MOST_LATEST))
        return float(timestamps[fitting[np.argmin(np.abs(shares_from[fitting] - share))]]) if len(fitting) else np.inf


def _date_format(rows: Stored, name: str, workers: WorkerGroup) -> str | None:
    """As inference would find it, since one batch may not show whether the day or the month comes first."""
    sample = pooled_sample((replace(batch, table=batch.table.select([name])) for batch in rows), _FORMAT_ROWS, workers)
    columns = [Column.of(batch, name) for batch in sample]
    date = guess_date(name, Profile.of(columns))
    return getattr(date, "format", None)
