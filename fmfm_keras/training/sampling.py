"""Which rows train: holding some out, dropping negatives, and the loss that corrects for the latter."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.layers.base import Tensor, register
from fmfm_keras.sources import Batch


@dataclass(frozen=True)
class Split:
    """Divides rows by the seed and their numbers alone, so that every pass and every format agrees."""

    seed: int
    held_share: float
    negative_rate: float
    label: str

    def _draws(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, np.ndarray]]:
        random = np.random.default_rng([self.seed, 2])
        return ((batch, random.random((len(batch), 2))) for batch in batches)

    def training(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        if not self.held_share and self.negative_rate == 1:
            yield from batches
            return
        for batch, draws in self._draws(batches):
            sampled = (batch.table[self.label].to_numpy() > 0) | (draws[:, 1] < self.negative_rate)
            yield batch.filter((draws[:, 0] >= self.held_share) & sampled)

    def held_out(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return (batch.filter(draws[:, 0] < self.held_share) for batch, draws in self._draws(batches))


@register
class SampledCrossentropy(keras.losses.Loss):
    """Cross-entropy for data that kept only `rate` of its negative rows.

    It scores p / (p + rate·(1 − p)), the chance of a click among the kept rows. So the model learns p, the
    chance among all rows, and its weights hold the correction: there is nothing to apply later, or twice.
    """

    def __init__(self, rate: float = 1.0, name: str = "loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.rate = rate

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        loss = ops.binary_crossentropy(y_true, y_pred)
        if self.rate != 1:
            loss += ops.log(y_pred + self.rate * (1 - y_pred)) - (1 - y_true) * math.log(self.rate)
        return ops.mean(loss, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"rate": self.rate}


def check_rates(**rates: float | None) -> None:
    for name, rate in rates.items():
        if rate is not None and not 0 < rate <= 1:
            raise ValueError(f"{name} is the share of negative rows that is kept, above 0 and at most 1; got {rate}.")
