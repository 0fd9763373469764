"""Which ids and pairs of ids are worth counting: those whose counts tell most of the labels of other rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.features.counts.table import FOLDS, count_features

_SCORED_ROWS = 30_000
_MOST_COLUMNS = 16  # those with the most distinct ids. The embeddings learn the pairs of the others well.
_BEYOND_CHANCE = 10.0  # a useless group gains so much, as a chi-square of two degrees, once in 150 times


@dataclass(frozen=True)
class CountSample:
    """Training rows that have the label.

    Attributes:
        ids: For each column, a number for each row's token.
        parts: From 0 to 9: each row's fold, or its tenth of the time.
        is_by_time: Whether a row sees only the earlier parts, and not all others.
    """

    ids: dict[str, np.ndarray]
    labels: np.ndarray
    weights: np.ndarray
    parts: np.ndarray
    is_by_time: bool
    is_probability: bool


def chosen_groups(sample: CountSample) -> list[str | tuple[str, str]]:
    """One at a time, the group that adds most to those before it, in a linear regression of the label."""
    names = sorted(sample.ids, key=lambda name: -sample.ids[name].max(initial=0))[:_MOST_COLUMNS]
    pairs = list(itertools.combinations_with_replacement([name for name in sample.ids if name in names], 2))
    scored = np.random.default_rng(0).permutation(len(sample.labels))[:_SCORED_ROWS]
    columns = np.hstack([*(_features(sample, pair, scored) for pair in pairs), sample.labels[scored, None]])
    weights = sample.weights[scored]
    effective_rows = weights.sum() ** 2 / np.sum(weights**2)  # Kish's: unequal weights make chance effects larger
    chosen = [pairs[number] for number in _forward(np.cov(columns, rowvar=False, aweights=weights), effective_rows)]
    return [first if first == second else (first, second) for first, second in chosen]


def _features(sample: CountSample, pair: Sequence[str], scored: np.ndarray) -> np.ndarray:
    """Of the `scored` rows, from the counts of all rows in the parts that each may see."""
    keys = sample.ids[pair[0]].astype(np.int64) << 32 | sample.ids[pair[1]]
    wanted = pc.unique(keys[scored])
    places = pc.index_in(keys, wanted).fill_null(len(wanted)).to_numpy()
    cells, own_parts = places * FOLDS + sample.parts, sample.parts[scored, None]
    is_visible = np.arange(FOLDS) < own_parts if sample.is_by_time else np.arange(FOLDS) != own_parts
    sums = []
    for values in (sample.weights, sample.weights * sample.labels):
        by_part = np.bincount(cells, values, (len(wanted) + 1) * FOLDS).reshape(-1, FOLDS)
        sums.append(np.einsum("ij,ij->i", by_part[places[scored]], is_visible))
    mean = float(np.average(sample.labels[scored], weights=sample.weights[scored]))
    return count_features(np.stack(sums, axis=1), mean, None if sample.is_probability else 1.0)


def _forward(covariances: np.ndarray, rows: float) -> list[int]:
    """Forward selection. Each group has two columns in `covariances`, and the label has the last."""
    ridges = 1e-4 * np.diag(covariances)[:-1] + 1e-12  # so that a column which others explain adds nothing
    chosen: list[int] = []
    while len(chosen) < defaults.MOST_COUNTED_GROUPS:
        gains, inverses = {}, {}
        for group in set(range(len(ridges) // 2)) - set(chosen):
            own = slice(2 * group, 2 * group + 2)
            inverses[group] = np.linalg.inv(covariances[own, own] + np.diag(ridges[own]))
            gains[group] = covariances[-1, own] @ inverses[group] @ covariances[own, -1]
        if not gains or rows * max(gains.values()) <= _BEYOND_CHANCE * covariances[-1, -1]:
            break
        best = max(gains, key=gains.__getitem__)
        with_best = covariances[:, 2 * best : 2 * best + 2]
        covariances = covariances - with_best @ inverses[best] @ with_best.T  # of what it leaves unexplained
        chosen.append(best)
    return chosen
