"""Which weights a run keeps, and when it stops."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmfm_keras import defaults

_LEAST_GAIN = 2e-5


@dataclass
class Progress:
    """Where a run stands. With the arrays of a checkpoint, it is all that the rest of the run depends on."""

    history: dict[str, list[float]]
    epoch: int = 0
    step: int = 0  # within the epoch
    best: float | None = None  # higher is better
    best_loss: float | None = None  # of the same weights
    lowest_loss: float | None = None
    best_epoch: int = 0  # counted from 1; 0 is the start
    stale_checks: int = 0  # in a row
    stalls: int = 0  # in all
    done: bool = False


class Selection:
    """A running average of the weights from check to check, which is what gets validated, and the best of those."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._weights = list(weights)
        self.average: list[np.ndarray] = []
        self.best: list[np.ndarray] = []

    def averaged(self, restart: bool) -> contextlib.AbstractContextManager[None]:
        """Inside, the model has the average, with its present weights mixed in."""
        present = self._present()
        if restart or not self.average:
            self.average = [array.copy() for array in present]
        for average, array in zip(self.average, present):
            if np.issubdtype(array.dtype, np.floating):
                average -= array  # in place, since a table may be gigabytes
                average *= defaults.AVERAGE_DECAY
                average += array
            else:
                average[...] = array
        return self._average_in_place_of(present)

    def validated(self) -> contextlib.AbstractContextManager[None]:
        """Inside, the model has the weights that were validated last."""
        return self._average_in_place_of(self._present())

    def _present(self) -> list[np.ndarray]:
        return [np.asarray(weight.numpy()) for weight in self._weights]

    @contextlib.contextmanager
    def _average_in_place_of(self, present: Sequence[np.ndarray]) -> Iterator[None]:
        self._assign(self.average)
        yield
        self._assign(present)

    def judge(self, score: float, loss: float, progress: Progress) -> None:
        """Keep the model's present weights if `score` is the best so far, or about as good at the lowest `loss`."""
        gain = np.inf if progress.best is None else score - progress.best
        lowest = progress.lowest_loss or loss
        if loss < lowest:  # else a loss that swings could trade the score away step by step
            gain += defaults.LOSS_WORTH * ((progress.best_loss or loss) - loss)
        moving = gain > _LEAST_GAIN or loss < (1 - defaults.LEAST_FALL) * lowest
        progress.stale_checks, progress.lowest_loss = 0 if moving else progress.stale_checks + 1, min(lowest, loss)
        if gain > 0:
            progress.best, progress.best_loss, progress.best_epoch = score, loss, progress.epoch + bool(progress.step)
            self.best.clear()
            self.best.extend(self._present())

    def restore_best(self) -> None:
        self._assign(self.best)

    def _assign(self, arrays: Sequence[np.ndarray]) -> None:
        for weight, array in zip(self._weights, arrays):
            weight.assign(array)
