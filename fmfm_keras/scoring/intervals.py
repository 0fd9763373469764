"""Intervals for the difference between two models' measures on the same rows.

To first order, a measure's error is a sum with a term for each row, its influence. The difference's variance follows
from the differences of those terms. For the AUC this is the method of DeLong et al. (1988), with weights and groups.
"""

import math
from dataclasses import dataclass

import numpy as np

from fmfm_keras.scoring import measures

_Z = 1.959964  # the normal distribution has 95% within so many deviations


@dataclass(frozen=True)
class Estimate:
    """A measure's value, and the influence of each independent unit, such as a row. The influences add up to 0."""

    value: float
    influences: np.ndarray

    @classmethod
    def of_ratio(cls, numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
        """Of the sum of the one over the sum of the other."""
        if not (total := denominators.sum()):
            return cls(math.nan, np.full(len(denominators), math.nan))
        value = float(numerators.sum() / total)
        return cls(value, (numerators - value * denominators) / total)

    def in_groups(self, numbers: np.ndarray) -> Estimate:
        """Where only whole groups of rows are independent. `numbers` counts the groups from 0."""
        return Estimate(self.value, np.bincount(numbers, self.influences))


def estimates(
    labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray, is_probability: bool, groups: np.ndarray | None
) -> dict[str, Estimate]:
    labels, predictions = labels.astype(np.float64), predictions.astype(np.float64)
    found = (_of_probabilities if is_probability else _of_numbers)(labels, predictions, weights)
    if groups is None:
        return found
    numbers = np.unique(groups, return_inverse=True)[1]
    found = {name: estimate.in_groups(numbers) for name, estimate in found.items()}
    if is_probability and len(labels):
        areas, positives, negatives = measures.areas_of(labels, predictions, weights, numbers)
        sizes = (positives + negatives) * (positives * negatives > 0)
        found["group_auc"] = Estimate.of_ratio(sizes * areas / np.maximum(positives * negatives, 1e-300), sizes)
    return found


def _of_probabilities(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, Estimate]:
    return {
        "auc": _auc(labels, probabilities, weights),
        "log_loss": Estimate.of_ratio(weights * measures.log_losses(labels, probabilities), weights),
        "calibration": Estimate.of_ratio(weights * probabilities, weights * labels),
    }


def _of_numbers(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, Estimate]:
    errors = predictions - labels
    squared = Estimate.of_ratio(weights * errors**2, weights)
    rmse = math.sqrt(squared.value)
    return {
        "rmse": Estimate(rmse, squared.influences / (2 * rmse or 1)),
        "mae": Estimate.of_ratio(weights * np.abs(errors), weights),
        "mean_error": Estimate.of_ratio(weights * errors, weights),
    }


def _auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Estimate:
    """It is the mean share of the negatives below a positive, and also that of the positives above a negative."""
    positives, negatives = weights * labels, weights * (1 - labels)
    if not (positives.sum() and negatives.sum()):
        return Estimate(math.nan, np.full(len(labels), math.nan))
    places = np.unique(scores, return_inverse=True)[1]

    def share_below(part: np.ndarray) -> np.ndarray:
        at_each_score = np.bincount(places, part)
        return (np.cumsum(at_each_score) - at_each_score / 2)[places] / part.sum()

    from_positives = Estimate.of_ratio(positives * share_below(negatives), positives)
    from_negatives = Estimate.of_ratio(negatives * (1 - share_below(positives)), negatives)
    return Estimate(from_positives.value, from_positives.influences + from_negatives.influences)


def difference(new: Estimate, old: Estimate) -> dict[str, float]:
    """Both values, the new minus the old, and the two ends of its 95% interval."""
    change, units, margin = new.value - old.value, len(new.influences), math.nan
    if units > 1:
        variance = float(np.sum(np.square(new.influences - old.influences))) * units / (units - 1)
        margin = _students_t(units - 1) * math.sqrt(variance)
    return {"new": new.value, "old": old.value, "difference": change, "low": change - margin, "high": change + margin}


def _students_t(freedom: int) -> float:
    """Its 97.5% point, by the series in Abramowitz and Stegun, 26.7.5."""
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
