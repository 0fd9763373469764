"""Which rows are the latest, by a column of timestamps or of numbers."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fmfm_keras.features.guessing.profile import Profile
from fmfm_keras.features.guessing.times import guess_date
from fmfm_keras.features.timestamps import times_of
from fmfm_keras.sources import Stored
from fmfm_keras.sources.sharing import pooled_sample
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.workers import WorkerGroup

_SAMPLE_ROWS = 100_000
_MOST_LATEST = 0.5  # of the rows


class Timestamps:
    """Each row's place in time, as a number that is NaN where it is missing. `last` is the latest of all."""

    def __init__(self, rows: Stored, name: str, workers: WorkerGroup) -> None:
        # The format comes from a sample, since one batch may not show whether the day or the month comes first.
        batches = (replace(batch, table=batch.table.select([name])) for batch in rows)
        sample = [Column.of(batch, name) for batch in pooled_sample(batches, _SAMPLE_ROWS, workers)]
        self.name, self.format = name, getattr(guess_date(name, Profile.of(sample)), "format", None)
        self._spool, last = Spool(), -np.inf
        for batch in rows:
            timestamps = times_of(Column.of(batch, name), self.format)
            self._spool.append(pa.record_batch({"moment": timestamps}))
            last = np.fmax.reduce(timestamps, initial=last)
        self.last = max(workers.values(float(last)))
        self._sample = np.concatenate([times_of(column, self.format) for column in sample])

    def __getitem__(self, batch_number: int) -> np.ndarray:
        return self._spool[batch_number][0].to_numpy()

    def start_of_latest(self, share: float) -> float:
        """The moment from which on about `share` of the rows lie. Infinity if there are too few distinct timestamps."""
        timestamps, counts = np.unique(self._sample[~np.isnan(self._sample)], return_counts=True)
        shares_from = np.cumsum(counts[::-1])[::-1] / len(self._sample)
        fitting = np.flatnonzero((shares_from >= share / 2) & (shares_from <= _MOST_LATEST))
        return float(timestamps[fitting[np.argmin(np.abs(shares_from[fitting] - share))]]) if len(fitting) else np.inf
