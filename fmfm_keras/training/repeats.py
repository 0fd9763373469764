"""Whether the rows of one example are copies, or repeat by nature.

A copy has the label of its original, so a model that trains on one and validates on the other looks better than it
is. Rows that repeat by nature, as they do where there are few distinct ones, each have a label of their own.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fmfm_keras.features import Field, Schema
from fmfm_keras.features.examples import example_hashes
from fmfm_keras.sources import Batch
from fmfm_keras.sources.spool import Spool
from fmfm_keras.team import ALONE, Team

_SAMPLE_ROWS = 1_000_000
_FEW_EXAMPLES = 1_000
_MANY_REPEATS = 8
_LARGE_SHARE = 0.01
_SINGLE_SHARE = 0.3  # of the rows; where so many are the only one of their example, repeats hardly matter


@dataclass(frozen=True)
class _Tally:
    """Distinct examples, each with its size and the size of its clicks, in rows or in weights."""

    hashes: np.ndarray
    sizes: np.ndarray
    clicks: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, sizes: np.ndarray, clicks: np.ndarray) -> _Tally:
        distinct, places = np.unique(hashes, return_inverse=True)
        return cls(distinct, *(np.bincount(places, part, len(distinct)) for part in (sizes, clicks)))

    @classmethod
    def joined(cls, tallies: Iterable[_Tally], team: Team) -> _Tally:
        """Of all workers."""
        nothing = (np.zeros(0, np.uint64), np.zeros(0), np.zeros(0))
        columns = zip(nothing, *((part.hashes, part.sizes, part.clicks) for part in tallies))
        return cls.of(*(team.joined(np.concatenate(column)) for column in columns))

    @property
    def has_both_labels(self) -> np.ndarray:
        return (self.clicks > 0) & (self.clicks < self.sizes)


class Repeats:
    """The hash of each row's example, and what a sample of them shows.

    Attributes:
        count_unit: The weight that stands for one row, if the weights could be counts of rows.
    """

    def __init__(self, schema: Schema, key: Sequence[Field], batches: Iterable[Batch], team: Team = ALONE) -> None:
        self._spool, self.team, label = Spool(), team, schema.targets[0]
        threshold = 0.0 if label.is_binary else None  # any other label counts as a click above the first batch's mean
        for batch in batches:
            table = batch.table
            values = np.nan_to_num(table[label.name].to_numpy())
            threshold = float(values.mean()) if threshold is None else threshold
            clicks = (values > threshold).astype(np.float32)
            weights = table[schema.weight] if schema.weight else np.ones(len(table), np.float32)
            columns = {"hash": example_hashes(key, table), "click": clicks, "weight": weights}
            self._spool.append(pa.record_batch(columns))
        self._step = -(-team.total(sum(self._spool.lengths)) // _SAMPLE_ROWS)
        self.count_unit = self._count_unit() if schema.weight and label.is_binary else None

    def hashes(self) -> Iterator[np.ndarray]:
        """For each batch."""
        return (hashes for hashes, _, _ in self.columns())

    def are_natural(self, count_unit: float | None) -> bool:
        tally = self._tally(count_unit, whole_examples=True)
        sizes, both = tally.sizes, tally.has_both_labels.sum()
        if not sizes.sum():  # so few examples that the sample has none
            return True
        if np.sum(sizes == 1) >= _SINGLE_SHARE * sizes.sum():
            return False
        if len(sizes) * self._step < _FEW_EXAMPLES and np.median(sizes) > _MANY_REPEATS / 2:
            return count_unit is None or both >= 0.1 * len(sizes)  # else the weights need not be counts
        # With a label of its own for each row, so many examples would have both labels, or a few less.
        rate = tally.clicks.sum() / sizes.sum()
        expected = np.sum((1 - rate**sizes - (1 - rate) ** sizes)[sizes > 1])
        # Where examples have few rows, copies among them do the most harm, so less doubt is borne.
        least = 0.75 if np.sum(sizes == 1) >= 0.1 * sizes.sum() else 0.5
        return bool(0 < least * expected <= both <= 1.3 * expected)

    def frequent_examples(self, count_unit: float | None) -> np.ndarray:
        """The hashes of examples that clearly repeat by nature, or are too much of the data to hold out whole."""
        tally = self._tally(count_unit, whole_examples=False)
        is_large = tally.sizes > _LARGE_SHARE * tally.sizes.sum()
        if count_unit is not None and not tally.has_both_labels.any():  # then the weights are no counts
            return self.frequent_examples(None)
        return tally.hashes[(tally.sizes > _MANY_REPEATS) & (tally.has_both_labels | is_large)]

    def columns(self) -> Iterator[list[np.ndarray]]:
        """For each batch: the hashes, the clicks and the weights."""
        return ([column.to_numpy() for column in table.columns] for table in self._spool)

    def _tally(self, count_unit: float | None, whole_examples: bool) -> _Tally:
        """Of about a million rows: all rows of some examples, or else some rows of all examples."""
        parts, first = [], 0
        for hashes, clicks, weights in self.columns():
            numbers = hashes if whole_examples else np.arange(first, first + len(hashes), dtype=np.uint64)
            kept, first = numbers % np.uint64(self._step) == 0, first + len(hashes)
            sizes = np.ones(kept.sum()) if count_unit is None else np.rint(weights[kept] / count_unit)
            parts.append(_Tally.of(hashes[kept], sizes, sizes * clicks[kept]))
        return _Tally.joined(parts, self.team)

    def _count_unit(self) -> float | None:
        """Counts are whole numbers, or multiples of the smallest weight, and do not follow from the label."""
        by_batch = (float(weights[weights > 0].min(initial=np.inf)) for _, _, weights in self.columns())
        smallest = min(self.team.values(min(by_batch, default=np.inf)))
        by_label: list[set[float]] = [set(), set()]
        for _, clicks, weights in self.columns():
            for label, found in enumerate(by_label):
                found.update(np.unique(weights[clicks == label])[:2].tolist())
        if max(len(set(self.team.joined(np.array(sorted(found)[:2], float)))) for found in by_label) < 2:
            return None
        unit = min(smallest, 1.0)
        counts = (weights / unit for _, _, weights in self.columns())
        are_whole = all(np.allclose(part, np.rint(part), rtol=1e-6, atol=1e-3) for part in counts)
        return unit if all(self.team.values(are_whole)) else None
