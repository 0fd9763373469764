"""Intervals for the difference between two models' measures on the same rows.

To first order, a measure's error is a sum with a term for each independent unit, its influence. A unit is an example
or a group. The difference's variance follows from the differences of those terms. For the AUC this is the method of
DeLong et al. (1988), with weights and groups.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fmfm_keras.scoring import measures

CONFIDENCE = 0.95
_FEWEST_UNITS = 6  # fewer would all favour the same model, by chance alone, more than one time in twenty

type _Influenced = tuple[float, np.ndarray]
"""A measure's value, and the influence of each row. The influences add up to 0."""


@dataclass(frozen=True)
class Estimate:
    """A measure on some rows.

    Attributes:
        influences: Their squares add up to the variance of the value.
        sample_size: How many units the value rests on. For a probability, only those with the rarer class count.
            NaN if they are too few for an interval.
    """

    value: float
    influences: np.ndarray
    sample_size: float


def estimates(
    labels: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray,
    is_probability: bool,
    groups: np.ndarray | None,
    counts: np.ndarray | None = None,
) -> dict[str, Estimate]:
    """Each measure. `counts` says how many examples each row stands for, if it is not one."""
    if counts is not None and is_probability:  # a rate becomes a row for its clicks, and one for the other impressions
        is_negative, rows = np.nonzero(np.stack([labels, 1 - labels]) * weights)
        shares = np.where(is_negative, 1 - labels[rows], labels[rows])
        labels = 1.0 - is_negative
    else:
        rows, shares = np.flatnonzero(weights), np.ones(1)
        labels = labels[rows].astype(np.float64)
    predictions, weights = predictions[rows].astype(np.float64), weights[rows].astype(np.float64) * shares
    groups = None if groups is None else groups[rows]
    units = _Units(np.ones(len(rows)) if counts is None else counts[rows] * shares, groups)

    if is_probability:
        found = _of_probabilities(labels, predictions, weights)
        size = float(np.minimum(units.sample_size(weights * labels), units.sample_size(weights * (1 - labels))))
    else:
        found, size = _of_numbers(labels, predictions, weights), units.sample_size(weights)
    results = {name: Estimate(value, units.influences(own), size) for name, (value, own) in found.items()}
    if is_probability and groups is not None:
        results["group_auc"] = _group_auc(labels, predictions, weights, groups)
    return results


def difference(new: Estimate, old: Estimate, confidence: float = CONFIDENCE) -> dict[str, float]:
    """Both values, the new minus the old, and the two ends of its interval by Student's t."""
    change, size = new.value - old.value, new.sample_size
    variance = float(np.sum(np.square(new.influences - old.influences))) * size / (size - 1)
    margin = float(special.stdtrit(size - 1, (1 + confidence) / 2)) * math.sqrt(variance)
    return {"new": new.value, "old": old.value, "difference": change, "low": change - margin, "high": change + margin}


class _Units:
    """What is independent in some rows. Each group is one unit. A row outside the groups is `counts` equal ones."""

    def __init__(self, counts: np.ndarray, groups: np.ndarray | None = None) -> None:
        self._counts, self._numbers = counts, np.arange(len(counts))
        if groups is not None:
            is_alone = groups == measures.NO_GROUP
            keys = np.where(is_alone, -1 - self._numbers, groups)
            _, first_rows, self._numbers = np.unique(keys, return_index=True, return_inverse=True)
            self._counts = np.where(is_alone, counts, 1.0)[first_rows]

    def influences(self, of_rows: np.ndarray) -> np.ndarray:
        """Each of n equal units has an nth of their influence, so their squares add up to an nth of its square."""
        return np.bincount(self._numbers, of_rows) / np.sqrt(self._counts)

    def sample_size(self, weights: np.ndarray) -> float:
        """Kish's effective sample size, which is lower than the number of units where a few have most of the weight."""
        totals = np.bincount(self._numbers, weights)
        if round(self._counts[totals > 0].sum()) < _FEWEST_UNITS:
            return math.nan
        return max(float(totals.sum() ** 2 / np.sum(totals**2 / self._counts)), 2.0)


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> _Influenced:
    """The sum of the one over the sum of the other."""
    if not (total := denominators.sum()):
        return math.nan, np.full(len(denominators), math.nan)
    value = float(numerators.sum() / total)
    return value, (numerators - value * denominators) / total


def _of_probabilities(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, _Influenced]:
    return {
        "auc": _auc(labels, probabilities, weights),
        "log_loss": _ratio(weights * measures.log_losses(labels, probabilities), weights),
        "calibration": _ratio(weights * probabilities, weights * labels),
    }


def _of_numbers(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, _Influenced]:
    errors = predictions - labels
    squared, influences = _ratio(weights * errors**2, weights)
    rmse = math.sqrt(squared)
    return {
        "rmse": (rmse, influences / (2 * rmse or 1)),
        "mae": _ratio(weights * np.abs(errors), weights),
        "mean_error": _ratio(weights * errors, weights),
    }


def _auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> _Influenced:
    """It is the mean share of the negatives below a positive, and also that of the positives above a negative."""
    positives, negatives = weights * labels, weights * (1 - labels)
    if not (positives.sum() and negatives.sum()):
        return math.nan, np.full(len(labels), math.nan)
    places = np.unique(scores, return_inverse=True)[1]

    def share_below(part: np.ndarray) -> np.ndarray:
        at_each_score = np.bincount(places, part)
        return (np.cumsum(at_each_score) - at_each_score / 2)[places] / part.sum()

    value, of_positives = _ratio(positives * share_below(negatives), positives)
    _, of_negatives = _ratio(negatives * (1 - share_below(positives)), negatives)
    return value, of_positives + of_negatives


def _group_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Estimate:
    """Its units are the groups that hold both classes."""
    aucs, sizes = measures.aucs_of_groups(labels, scores, weights, groups)
    return Estimate(*_ratio(sizes * aucs, sizes), _Units(np.ones(len(sizes))).sample_size(sizes))
