"""The last step of training: a bias at which the predicted clicks are the observed ones."""

import itertools
import math
from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras.data.store import RowStore
from fmfm_keras.models.wiring import heads_of
from fmfm_keras.scoring.scored import Scored

_MOST_ROWS = 2_000_000


def calibrate_bias(model: keras.Model, stores: Sequence[RowStore], kept_rate: float, on_kernels: bool) -> None:
    """Fit each output's bias alone, on training rows that kept `kept_rate` of the negatives.

    Dropout and averaging narrow the logits once training is over, which at a click rate of 1% lowers the mean
    prediction by several percent. The ranking stays as it is.
    """
    if not (heads := heads_of(model)):
        return
    share = min(_MOST_ROWS / sum(store.rows for store in stores), 1)
    sample = itertools.chain.from_iterable(store.sample(math.ceil(share * store.rows)) for store in stores)
    scored = Scored.of(model, sample, on_kernels=on_kernels).pooled(stores[0].workers)
    for number, label in enumerate(scored.schema.targets):
        # The first label's fit corrects for down-sampling, as its loss does. For the others the weights do.
        values, predictions, weights = scored.known(label.name, kept_rate if number else 1.0)
        if label.name not in heads or not weights.any():
            continue
        if label.is_probability:
            shift = _shift_of_logit(values, predictions, weights, 1.0 if number else kept_rate)
        else:
            errors = (values - predictions) / heads[label.name].units[1]
            shift = float(np.average(errors, weights=weights))
        heads[label.name].bias.assign(heads[label.name].bias.numpy() + shift)


def _shift_of_logit(clicks: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, kept_rate: float) -> float:
    """The shift at which the predicted clicks are the observed ones."""
    probabilities = np.clip(probabilities.astype(np.float64), 1e-9, 1 - 1e-9)
    odds, shift = probabilities / (1 - probabilities) / kept_rate, 0.0
    for _ in range(8):  # Newton's method
        chances = 1 / (1 + np.exp(-shift) / odds)
        slope = weights @ (chances * (1 - chances))
        shift += np.clip(weights @ (clicks - chances) / slope, -1, 1)
    return shift
