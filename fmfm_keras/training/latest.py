"""Which rows are the latest, by a column of timestamps or of numbers."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.guessing.profile import Profile
from fmfm_keras.features.guessing.times import guess_date
from fmfm_keras.sources import Stored, cells, numbers
from fmfm_keras.sources.cells import Column
from fmfm_keras.sources.sharing import pooled_sample
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.text import matching
from fmfm_keras.sources.timestamps import ISO, timestamps
from fmfm_keras.team import Team

_SAMPLE_ROWS = 1_000_000
_FORMAT_ROWS = 10_000
_MOST_LATEST = 0.5  # of the rows


class Moments:
    """Each row's place in time, as a number that is NaN where it is missing."""

    def __init__(self, rows: Stored, name: str, team: Team) -> None:
        self._spool, self._team, form = Spool(), team, _date_format(rows, name, team)
        for batch in rows:
            self._spool.append(pa.record_batch({"moment": _moments_of(Column.of(batch, name), form)}))

    def __getitem__(self, batch_number: int) -> np.ndarray:
        return self._spool[batch_number][0].to_numpy()

    def start_of_latest(self, share: float) -> float | None:
        """The moment from which on about `share` of the rows lie. None if the rows have too few distinct moments."""
        step = -(-self._team.total(sum(self._spool.lengths)) // _SAMPLE_ROWS)
        own = [self[number][::step] for number in range(len(self._spool))]
        sample = self._team.joined(np.concatenate([np.zeros(0), *own]))
        moments, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        shares_from = np.cumsum(counts[::-1])[::-1] / len(sample)
        fitting = np.flatnonzero((shares_from >= share / 2) & (shares_from <= _MOST_LATEST))
        return float(moments[fitting[np.argmin(np.abs(shares_from[fitting] - share))]]) if len(fitting) else None


def _date_format(rows: Stored, name: str, team: Team) -> str | None:
    """As inference would find it, since one batch may not show whether the day or the month comes first."""
    sample = pooled_sample((replace(batch, table=batch.table.select([name])) for batch in rows), _FORMAT_ROWS, team)
    columns = [Column.of(batch, name) for batch in sample]
    date = guess_date(name, Profile.of(columns, np.zeros(sum(len(column.array) for column in columns))))
    return getattr(date, "format", None)


def _moments_of(column: Column, form: str | None) -> np.ndarray:
    text = cells.as_text(column)
    values = pc.if_else(numbers.is_missing(text.dictionary), None, text.dictionary)
    if matching(values.drop_null(), r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$").all():  # float32 is too coarse for epochs
        return pc.utf8_ltrim(values, "+").cast(pa.float64()).to_numpy(zero_copy_only=False)[text.indices]
    text = timestamps(column, form)
    return _seconds_of(text.dictionary)[text.indices]


def _seconds_of(iso: pa.Array) -> np.ndarray:
    """Since 1970, in UTC where there is an offset."""
    known = pc.if_else(pc.equal(iso, ""), "1970-01-01", iso)
    days = pc.utf8_slice_codeunits(known, 0, 10).cast(pa.date32()).cast(pa.int32()).to_numpy()
    clock = pc.split_pattern(pc.replace_substring_regex(known, ISO, r"0\4,0\5,\60\7,\60\8"), ",")
    hours, minutes, offset_hours, offset_minutes = clock.flatten().cast(pa.int32()).to_numpy().reshape(-1, 4).T
    seconds = pc.replace_substring_regex(known, r"^(?:.{11}\d\d:\d\d:(\d\d))?.*$", r"0\1").cast(pa.int32()).to_numpy()
    total = 86_400.0 * days + 3_600 * (hours - offset_hours) + 60 * (minutes - offset_minutes) + seconds
    return np.where(np.asarray(pc.equal(iso, ""), bool), np.nan, total)
