"""Measures of the first k rows in each group. Rows with equal scores count as if they stood in a random order."""

import math

import numpy as np


def at_k(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray, k: int, has_hits: bool) -> dict[str, float]:
    """Each is a plain mean over the groups that have a label above 0.

    NDCG takes the label as the gain, so it is NaN where a label is negative. MRR and recall take a label above 0
    as a hit, and are left out unless the label `has_hits`.
    """
    names = [f"{name}@{k}" for name in (("ndcg", "mrr", "recall") if has_hits else ("ndcg",))]
    if not (labels > 0).any() or (labels < 0).any():
        return dict.fromkeys(names, math.nan)
    gains = labels.astype(np.float64)
    found, best = _Ranking(scores, groups), _Ranking(gains, groups)
    discounts = np.where(found.ranks < k, 1 / np.log2(found.ranks + 2), 0)
    ideal = best.sum_of(gains, discounts)
    counts = ideal > 0
    by_group = [found.sum_of(gains, discounts)[counts] / ideal[counts]]
    if has_hits:
        hits = (labels > 0).astype(np.float64)
        by_group.append(found.reciprocal_ranks(hits, k)[counts])
        by_group.append(found.sum_of(hits, found.ranks < k)[counts] / found.sum_of(hits, 1.0)[counts])
    return {name: float(values.mean()) for name, values in zip(names, by_group)}


class _Ranking:
    """The rows by group, and within each from the highest score down. A tie is a run of rows with one score.

    Attributes:
        ranks: Of each place in that order, counted from 0 in each group.
    """

    def __init__(self, scores: np.ndarray, groups: np.ndarray) -> None:
        self._order = np.lexsort((-scores, groups))
        scores, groups = scores[self._order], groups[self._order]
        begins_group = np.concatenate([[True], groups[1:] != groups[:-1]])
        begins_tie = begins_group | np.concatenate([[True], scores[1:] != scores[:-1]])
        self._groups, self._ties = np.cumsum(begins_group) - 1, np.cumsum(begins_tie) - 1
        self._group_starts, self._tie_starts = np.flatnonzero(begins_group), np.flatnonzero(begins_tie)
        self._tie_sizes = np.bincount(self._ties)
        self.ranks = np.arange(len(scores)) - self._group_starts[self._groups]

    def sum_of(self, values: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
        """For each group, the sum of each row's value times the factor of its place."""
        means = np.bincount(self._ties, values[self._order]) / self._tie_sizes
        return np.bincount(self._groups, means[self._ties] * factors)

    def reciprocal_ranks(self, hits: np.ndarray, k: int) -> np.ndarray:
        """For each group, the expected value of one over the rank of its first hit, which counts as 0 past k."""
        tie_hits, sizes = np.bincount(self._ties, hits[self._order]), np.bincount(self._groups)
        expected, none_so_far = np.zeros(len(sizes)), np.ones(len(sizes))
        groups = np.arange(len(sizes))
        for rank in range(min(k, int(sizes.max()))):
            groups = groups[sizes[groups] > rank]
            places = self._group_starts[groups] + rank
            ties = self._ties[places]
            # If no hit came before, all the hits of this tie are among the rows that are left of it.
            chances = np.minimum(tie_hits[ties] / (self._tie_starts[ties] + self._tie_sizes[ties] - places), 1)
            expected[groups] += none_so_far[groups] * chances / (rank + 1)
            none_so_far[groups] *= 1 - chances
        return expected
