"""Counts the clicks and the other rows of each combination of two ids, in bounded memory.

A pair here is two columns of the ids.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.layers._shared.pair_memory import Combinations
from fmfm_keras.layers._shared.pairs import Pair


@dataclass(frozen=True)
class Examples:
    """Encoded rows as arrays. `ids` is `(columns, rows)`, so that a field's ids lie together."""

    ids: np.ndarray
    clicks: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, table: pa.RecordBatch, mean_weight: float) -> Examples:
        ids = np.ascontiguousarray(encoded.matrix_of(table["ids"], "int32").T)
        return cls(ids, table[encoded.label_key(0)].to_numpy(), encoded.weights_of(table) / np.float32(mean_weight))

    def keys(self, pair: Pair) -> np.ndarray:
        """One number for each row's two ids. It is 0 if either is "unknown", which stands for no one token."""
        first, second = self.ids[list(pair)].astype(np.int64)
        return np.where((first > 0) & (second > 0), first << 32 | second, 0)


@dataclass(frozen=True)
class PairCounts:
    """The rising keys of one pair's combinations, and `(keys, 2)` counts of their clicks and their other rows."""

    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, examples: Examples, pair: Pair) -> PairCounts:
        clicks = examples.clicks * examples.weights
        return cls._summed(examples.keys(pair), (clicks, examples.weights - clicks))

    @classmethod
    def remembered(cls, combinations: Combinations, fading: float = 1.0) -> PairCounts:
        first, second = combinations.ids.astype(np.int64).T
        return cls._summed(first << 32 | second, fading * combinations.counts.T)

    @classmethod
    def _summed(cls, keys: np.ndarray, columns: Iterable[np.ndarray]) -> PairCounts:
        distinct, places = np.unique(keys, return_inverse=True)
        counts = np.stack([np.bincount(places, column, len(distinct)) for column in columns], axis=1)
        return cls(distinct[distinct > 0], counts[distinct > 0].astype(np.float32))

    def __add__(self, other: PairCounts) -> PairCounts:
        return self._summed(np.concatenate([self.keys, other.keys]), np.concatenate([self.counts, other.counts]).T)

    def most_frequent(self, count: int) -> PairCounts:
        if len(self.keys) <= count:
            return self
        kept = np.sort(np.argpartition(-self.counts.sum(axis=1), count)[:count])
        return PairCounts(self.keys[kept], self.counts[kept])

    def at(self, keys: np.ndarray) -> np.ndarray:
        """`(keys, 2)`, with zeros for a combination that it has not seen."""
        if not len(self.keys):
            return np.zeros((len(keys), 2), np.float32)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.counts[places] * (self.keys[places] == keys)[:, None]

    def combinations(self) -> Combinations:
        return Combinations(np.stack([self.keys >> 32, self.keys & 0xFFFFFFFF], axis=1), self.counts)


def counted_on(
    start: Sequence[PairCounts], pairs: Sequence[Pair], chunks: Iterable[Examples], most: int
) -> list[PairCounts]:
    """`start` with the counts of all `chunks`. Each pair keeps its `most` most frequent combinations."""
    totals = list(start)
    for examples in chunks:
        totals = [(own + PairCounts.of(examples, pair)).most_frequent(2 * most) for own, pair in zip(totals, pairs)]
    return [own.most_frequent(most) for own in totals]


NOTHING = PairCounts(np.zeros(0, np.int64), np.zeros((0, 2), np.float32))
