"""Measures of the first k rows in each group. Rows with equal scores count as if they stood in a random order."""

import math

import numpy as np


def at_k(
    labels: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    k: int,
    has_hits: bool,
    counts: np.ndarray | None = None,
) -> dict[str, float]:
    """Each is a plain mean over the groups that have a label above 0. A row takes `counts` places, or else one.

    NDCG takes the label as the gain, so it is NaN where a label is negative. MRR and recall take a label above 0
    as a hit, and are left out unless the label `has_hits`.
    """
    names = [f"{name}@{k}" for name in (("ndcg", "mrr", "recall") if has_hits else ("ndcg",))]
    if not (labels > 0).any() or (labels < 0).any():
        return dict.fromkeys(names, math.nan)
    gains = labels.astype(np.float64)
    counts = np.ones(len(labels)) if counts is None else counts
    found, best = _Ranking(scores, groups, counts), _Ranking(gains, groups, counts)
    k = min(k, int(found.group_sizes.max()))
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = best.sum_of(gains, discounts)
    has_gain = ideal > 0
    by_group = [found.sum_of(gains, discounts)[has_gain] / ideal[has_gain]]
    if has_hits:
        hits = (labels > 0).astype(np.float64)
        by_group.append(found.reciprocal_ranks(hits, k)[has_gain])
        by_group.append(found.sum_of(hits, np.ones(k))[has_gain] / found.total_of(hits)[has_gain])
    return {name: float(values.mean()) for name, values in zip(names, by_group)}


class _Ranking:
    """The rows by group, and within each from the highest score down. A tie is a run of rows with one score."""

    def __init__(self, scores: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> None:
        self._order = np.lexsort((-scores, groups))
        scores, groups, self._counts = scores[self._order], groups[self._order], counts[self._order]
        begins_group = np.concatenate([[True], groups[1:] != groups[:-1]])
        begins_tie = begins_group | np.concatenate([[True], scores[1:] != scores[:-1]])
        self._ties = np.cumsum(begins_tie) - 1  # of each row
        self._groups = np.cumsum(begins_group[begins_tie]) - 1  # of each tie
        self._first_ties = np.flatnonzero(begins_group[begins_tie])  # of each group
        # A tie takes the ranks from its start up to its end, counted from 0 in each group.
        sizes = np.bincount(self._ties, self._counts).astype(np.int64)
        before = np.cumsum(sizes) - sizes
        self._starts = before - before[self._first_ties][self._groups]
        self._ends = self._starts + sizes
        self.group_sizes = np.bincount(self._groups, sizes)

    def _sums_of_ties(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._ties, values[self._order] * self._counts)

    def total_of(self, values: np.ndarray) -> np.ndarray:
        """For each group."""
        return np.bincount(self._groups, self._sums_of_ties(values))

    def sum_of(self, values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """For each group, the sum of each row's value times the factor of its rank. Later ranks have the factor 0."""
        means = self._sums_of_ties(values) / (self._ends - self._starts)
        up_to = np.concatenate([[0], np.cumsum(factors)])
        of_ties = up_to.take(self._ends, mode="clip") - up_to.take(self._starts, mode="clip")
        return np.bincount(self._groups, means * of_ties)

    def reciprocal_ranks(self, hits: np.ndarray, k: int) -> np.ndarray:
        """For each group, the expected value of one over the rank of its first hit, which counts as 0 past k."""
        tie_hits, ties = self._sums_of_ties(hits), self._first_ties
        expected, none_so_far = np.zeros(len(ties)), np.ones(len(ties))
        for rank in range(k):
            ties = ties[self.group_sizes[self._groups[ties]] > rank]
            ties = ties + (self._ends[ties] == rank)
            groups = self._groups[ties]
            # If no hit came before, all the hits of this tie are among the rows that are left of it.
            chances = np.minimum(tie_hits[ties] / (self._ends[ties] - rank), 1)
            expected[groups] += none_so_far[groups] * chances / (rank + 1)
            none_so_far[groups] *= 1 - chances
        return expected
