"""Whether the rows of one example are copies, or repeat by nature.

A copy has the label of its original, so a model that trains on one and validates on the other looks better than it
is. Rows that repeat by nature, as they do where there are few distinct ones, each have a label of their own.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from fmfm_keras.features import Field, Schema
from fmfm_keras.features.examples import example_hashes
from fmfm_keras.sources import Batch
from fmfm_keras.sources.spool import Spool
from fmfm_keras.workers import WorkerGroup

_SAMPLE_ROWS = 1_000_000
_FEW_EXAMPLES = 1_000
_MANY_REPEATS = 8
_LARGE_SHARE = 0.01
_SINGLE_SHARE = 0.3  # of the rows; where so many are the only one of their example, repeats hardly matter


class Duplicates:
    """The hash of each row's example, and what a sample of them shows.

    Attributes:
        count_unit: The weight that stands for one row, if the weights could be counts of rows.
    """

    def __init__(self, schema: Schema, key: Sequence[Field], batches: Iterable[Batch], workers: WorkerGroup) -> None:
        self._spool, self.workers, label = Spool(), workers, schema.targets[0]
        threshold = 0.0 if label.is_binary else None  # any other label counts as a click above the first batch's mean
        for batch in batches:
            table = batch.table
            values = np.nan_to_num(table[label.name].to_numpy())
            threshold = float(values.mean()) if threshold is None else threshold
            clicks = (values > threshold).astype(np.float32)
            weights = table[schema.weight] if schema.weight else np.ones(len(table), np.float32)
            columns = {"hash": example_hashes(key, table), "click": clicks, "weight": weights}
            self._spool.append(pa.record_batch(columns))
        self._step = -(-workers.total(sum(self._spool.lengths)) // _SAMPLE_ROWS)
        self.count_unit = self._count_unit() if schema.weight and label.is_binary else None

    def hashes(self) -> Iterator[np.ndarray]:
        """For each batch."""
        return (hashes for hashes, _, _ in self.columns())

    def are_natural(self, count_unit: float | None) -> bool:
        _, sizes, clicks = self._tally(count_unit, whole_examples=True)
        both = np.sum((clicks > 0) & (clicks < sizes))
        if not sizes.sum():  # so few examples that the sample has none
            return True
        if np.sum(sizes == 1) >= _SINGLE_SHARE * sizes.sum():
            return False
        if len(sizes) * self._step < _FEW_EXAMPLES and np.median(sizes) > _MANY_REPEATS / 2:
            return count_unit is None or bool(both >= 0.1 * len(sizes))  # else the weights need not be counts
        # With a label of its own for each row, so many examples would have both labels, or a few less.
        rate = clicks.sum() / sizes.sum()
        expected = np.sum((1 - rate**sizes - (1 - rate) ** sizes)[sizes > 1])
        # Where examples have few rows, copies among them do the most harm, so less doubt is borne.
        least = 0.75 if np.sum(sizes == 1) >= 0.1 * sizes.sum() else 0.5
        return bool(0 < least * expected <= both <= 1.3 * expected)

    def frequent_examples(self, count_unit: float | None) -> np.ndarray:
        """The hashes of examples that clearly repeat by nature, or are too much of the data to hold out whole."""
        hashes, sizes, clicks = self._tally(count_unit, whole_examples=False)
        has_both_labels = (clicks > 0) & (clicks < sizes)
        if count_unit is not None and not has_both_labels.any():  # then the weights are no counts
            return self.frequent_examples(None)
        return hashes[(sizes > _MANY_REPEATS) & (has_both_labels | (sizes > _LARGE_SHARE * sizes.sum()))]

    def columns(self) -> Iterator[list[np.ndarray]]:
        """For each batch: the hashes, the clicks and the weights."""
        return ([column.to_numpy() for column in table.columns] for table in self._spool)

    def _sample(self, whole_examples: bool) -> list[np.ndarray]:
        """About a million rows of all workers: all rows of some examples, or else some rows of all examples."""
        parts, first = [[np.zeros(0, np.uint64), np.zeros(0, np.float32), np.zeros(0, np.float32)]], 0
        for columns in self.columns():
            numbers = columns[0] if whole_examples else np.arange(first, first + len(columns[0]), dtype=np.uint64)
            parts.append([column[numbers % np.uint64(self._step) == 0] for column in columns])
            first += len(numbers)
        return [self.workers.joined(np.concatenate(column)) for column in zip(*parts)]

    def _tally(self, count_unit: float | None, whole_examples: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sample's distinct examples, each with its rows and its clicks. A counted row stands for so many."""
        hashes, clicks, weights = self._sample(whole_examples)
        sizes = np.ones(len(hashes)) if count_unit is None else np.rint(weights / count_unit)
        distinct, places = np.unique(hashes, return_inverse=True)
        return distinct, np.bincount(places, sizes), np.bincount(places, sizes * clicks)

    def _count_unit(self) -> float | None:
        """Counts are whole numbers, or multiples of the smallest weight, and do not follow from the label."""
        _, clicks, weights = self._sample(whole_examples=False)
        unit = float(weights[weights > 0].min(initial=1))
        are_whole = np.allclose(weights / unit, np.rint(weights / unit), rtol=1e-6, atol=1e-3)
        return unit if are_whole and any(len(np.unique(weights[clicks == label])) > 1 for label in (0, 1)) else None
