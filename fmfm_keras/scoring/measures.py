"""Exact measures of predictions."""

import math

import numpy as np

NO_GROUP = -1
"""The group of a row whose cell is empty. Any other group is a number of 0 or more."""

_EPSILON = 1e-7


def _areas_of(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """For each group: its AUC times its positives times its negatives, and those two."""
    order = np.argsort(scores) if groups is None else np.lexsort((scores, groups))
    groups = np.zeros(len(order), np.int8) if groups is None else groups[order]
    scores, weights = scores[order], weights[order].astype(np.float64)
    ties = np.flatnonzero(np.concatenate([[True], (scores[1:] != scores[:-1]) | (groups[1:] != groups[:-1])]))
    clicks = weights * labels[order]
    positives, negatives = np.add.reduceat(clicks, ties), np.add.reduceat(weights - clicks, ties)
    starts = np.flatnonzero(np.concatenate([[True], groups[ties][1:] != groups[ties][:-1]]))
    before = np.cumsum(negatives) - negatives
    below = before - np.repeat(before[starts], np.diff(starts, append=len(ties))) + negatives / 2
    return tuple(np.add.reduceat(part, starts) for part in (positives * below, positives, negatives))


def aucs_of_groups(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The AUC and the weight of each group that holds both classes. Without `groups`, all rows are one group."""
    if groups is not None:
        rows = groups != NO_GROUP
        labels, scores, weights, groups = labels[rows], scores[rows], weights[rows], groups[rows]
    if not len(labels):
        return np.zeros(0), np.zeros(0)
    areas, positives, negatives = _areas_of(labels, scores, weights, groups)
    both = (positives > 0) & (negatives > 0)
    return areas[both] / (positives * negatives)[both], (positives + negatives)[both]


def auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None) -> float:
    """The AUC; with `groups`, the mean over those that hold both classes, weighted by their rows. Else NaN."""
    aucs, sizes = aucs_of_groups(labels, scores, weights, groups)
    return float(np.average(aucs, weights=sizes)) if len(aucs) else math.nan


def with_close_ones_tied(probabilities: np.ndarray) -> np.ndarray:
    """Equal examples can score one bit apart, by their place in a batch. Where many are equal, that moves the AUC."""
    distinct, places = np.unique(probabilities, return_inverse=True)
    is_apart = np.diff(distinct, prepend=-1) > 2 * np.spacing(distinct)
    is_apart |= np.isnan(distinct)
    return distinct[np.maximum.accumulate(np.arange(len(distinct)) * is_apart)][places]


def log_losses(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of each example."""
    clipped = np.clip(probabilities.astype(np.float64), _EPSILON, 1 - _EPSILON)
    return -labels * np.log(clipped) - (1 - labels) * np.log1p(-clipped)


def constant_log_loss(labels: np.ndarray, weights: np.ndarray) -> float:
    """Of a model that predicts the click rate for every example."""
    rate = float(np.average(labels, weights=weights))
    return -sum(share * math.log(share) for share in (rate, 1 - rate) if share > 1e-12)


def of_probabilities(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, ties_close_ones: bool = False
) -> dict[str, float]:
    """For a binary label or a rate. A measure is NaN where it needs a class that the examples lack."""
    if not weights.any():
        return dict.fromkeys(("auc", "log_loss", "normalized_entropy", "calibration"), math.nan)
    weights = weights.astype(np.float64)
    rate = float(np.average(labels, weights=weights))
    loss = float(np.average(log_losses(labels, probabilities), weights=weights))
    return {
        "auc": auc(labels, with_close_ones_tied(probabilities) if ties_close_ones else probabilities, weights),
        "log_loss": loss,
        "normalized_entropy": loss / constant_log_loss(labels, weights) if 0 < rate < 1 - 1e-12 else math.nan,
        "calibration": float(np.average(probabilities, weights=weights)) / rate if rate else math.nan,
    }


def variance(values: np.ndarray, weights: np.ndarray) -> float:
    values = values.astype(np.float64)
    return float(np.average(np.square(values - np.average(values, weights=weights)), weights=weights))


def of_numbers(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """For a label that is a number. The mean error is positive where the predictions are too high."""
    if not weights.any():
        return dict.fromkeys(("rmse", "mae", "r2", "mean_error"), math.nan)
    errors = predictions.astype(np.float64) - labels
    squared, spread = float(np.average(errors**2, weights=weights)), variance(labels, weights)
    return {
        "rmse": math.sqrt(squared),
        "mae": float(np.average(np.abs(errors), weights=weights)),
        "r2": 1 - squared / spread if spread else math.nan,
        "mean_error": float(np.average(errors, weights=weights)),
    }


def check_rates(**rates: float | None) -> None:
    for name, rate in rates.items():
        if rate is not None and not 0 < rate <= 1:
            raise ValueError(f"{name} is the share of negative rows that is kept, above 0 and at most 1; got {rate}.")
