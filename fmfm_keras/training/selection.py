"""Which weights a run keeps, and when it stops."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from fmfm_keras import allocator
from fmfm_keras.kernels.memory import values_of
from fmfm_keras.training.parking import Parked, assign, park
from fmfm_keras.training.settings import Rules

_LEAST_GAIN = 2e-5
_RUINED = 1.5  # times the lowest log loss; such weights are not kept, whatever their AUC
_NEAR = 1.05  # nor are weights clearly worse than the click rate alone, once others have come so near to it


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
    done: bool = False  # whether a callback has stopped the run
    start_loss: float | None = None  # in validation, where the start was validated
    constant_loss: float | None = None  # in validation, of the click rate alone


class Selection:
    """A running average of the weights from check to check, which is what gets validated, and the best of those."""

    def __init__(self, weights: Sequence[keras.Variable], rules: Rules) -> None:
        self._weights, self._rules = list(weights), rules
        self.average: list[Parked] = []
        self.best: list[Parked] = []

    @contextlib.contextmanager
    def averaged(self, restart: bool) -> Iterator[None]:
        """Inside, the model has the average, with its present weights mixed in."""
        allocator.give_back_freed_memory()  # what the steps left behind
        present = park(self._weights)
        for earlier, weight in zip([] if restart else self.average, self._weights):
            with values_of(weight, writes=True) as values:
                if np.issubdtype(values.dtype, np.floating):
                    difference = np.asarray(earlier)
                    difference -= values  # in place, since a table may be gigabytes
                    difference *= self._rules.average_decay
                    values += difference
                    del difference
        self.average.clear()
        self.average = park(self._weights)
        yield
        assign(self._weights, present)

    @contextlib.contextmanager
    def validated(self, is_best: bool) -> Iterator[None]:
        """Inside, the model has the weights that were validated last. A weight that is changed there stays changed."""
        present = park(self._weights)
        shown = self.average or present
        assign(self._weights, shown)
        yield
        for number, weight in enumerate(self._weights):
            with values_of(weight, writes=False) as values:
                if not np.array_equal(values, shown[number], equal_nan=True):
                    present[number] = shown[number] = Parked(values)
                    if is_best:
                        self.best[number] = shown[number]
        assign(self._weights, present)

    @contextlib.contextmanager
    def at_best(self) -> Iterator[None]:
        """Inside, the model has the best weights so far, if there are any."""
        present = park(self._weights) if self.best else []
        assign(self._weights, self.best)
        yield
        assign(self._weights, present)

    def judge(self, score: float, loss: float, progress: Progress) -> bool:
        """Keep the model's present weights if they are the best so far, and say whether they are.

        The best weights are chosen by `score`. The AUC of a small validation set is noisy, and says nothing of how
        far the probabilities are off. So the log loss counts too, but only at a new low, since otherwise one that
        swings could trade the score away step by step.
        """
        rules, lowest = self._rules, progress.lowest_loss or loss
        gain = np.inf if progress.best is None else score - progress.best
        fall = (progress.best_loss or loss) - loss if loss < lowest else 0.0
        constant = progress.constant_loss or np.inf
        is_ruined = loss > _RUINED * lowest or (lowest < _NEAR * constant and loss > _NEAR**2 * constant)
        gain = -np.inf if is_ruined else gain + rules.loss_worth * fall
        is_best = gain > 0 or fall > rules.clear_fall * loss
        moving = gain > _LEAST_GAIN or loss < (1 - rules.least_fall) * lowest
        progress.stale_checks, progress.lowest_loss = 0 if moving else progress.stale_checks + 1, min(lowest, loss)
        if is_best:
            progress.best, progress.best_loss = score, loss
            self.keep(progress)
        return is_best

    def keep(self, progress: Progress) -> None:
        """Take the model's present weights for the best so far."""
        progress.best_epoch = progress.epoch + bool(progress.step)
        self.best = park(self._weights)

    def restore_best(self) -> None:
        assign(self._weights, self.best)
