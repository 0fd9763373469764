"""Which weights a run keeps, and when it stops."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from fmfm_keras.features import FieldEncoder
from fmfm_keras.kernels.memory import values_of
from fmfm_keras.scoring.measures import constant_log_loss
from fmfm_keras.training.hyperparameters import Rules
from fmfm_keras.training.snapshots import assign, mix, snapshots_of, swapped

_DIVERGED = 1.5  # times the log loss of a model that has learned nothing
_LEAST_GAIN = 2e-5  # a smaller gain is kept, but is no progress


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

    def is_done(self, patience: int) -> bool:
        return self.done or self.stale_checks >= patience


class EarlyStopping:
    """Keeps the best weights, and counts the validations since the last progress.

    What gets validated is a running average of the weights from check to check. While that is the best so far,
    `best` is the same list as `average`.
    """

    def __init__(self, weights: Sequence[keras.Variable], rules: Rules) -> None:
        self._weights, self._rules = list(weights), rules
        self.average: list[np.ndarray] = []
        self.best: list[np.ndarray] = []

    @property
    def last_checked(self) -> list[np.ndarray]:
        """A run that validates nothing has no average."""
        return self.average or self.best

    def averaged(self, restart: bool) -> contextlib.AbstractContextManager[None]:
        """Inside, the model has the average, with its present weights mixed in. What is changed there stays in it."""
        if restart or not self.average:
            self.average = []  # frees it first, unless it is the best
            self.average = snapshots_of(self._weights)
        else:
            average = list(map(np.empty_like, self.best)) if self.average is self.best else self.average
            for out, weight, earlier in zip(average, self._weights, self.average):
                with values_of(weight, writes=False) as present:
                    mix(out, present, earlier, self._rules.average_decay)
            self.average = average
        return swapped(self._weights, self.average)

    @contextlib.contextmanager
    def validated(self, is_best: bool) -> Iterator[None]:
        """Inside, the model has the weights that were validated last. A weight that is changed there stays changed."""
        with swapped(self._weights, self.average):
            checksums = list(map(_checksum, self._weights))
            yield
            for number, weight in enumerate(self._weights):
                if _checksum(weight) != checksums[number]:
                    for copies in filter(None, [self.average, self.best if is_best else None]):
                        copies[number][...] = weight.numpy()

    def at_best(self) -> contextlib.AbstractContextManager[None]:
        """Inside, the model has the best weights so far, if there are any."""
        return swapped(self._weights, self.best)

    def judge(self, score: float, loss: float, progress: Progress) -> bool:
        """Keep the average if it is the best so far, and say whether it is.

        The AUC of a small validation set is noisy, and says nothing of how far the probabilities are off. So the
        normalized entropy counts beside `score`: the loss over that of a constant prediction.
        """
        gain, lowest_loss = np.inf, progress.lowest_loss or loss
        if progress.best is not None:
            entropy_fall = ((progress.best_loss or loss) - loss) / (progress.constant_loss or 1.0)
            gain = score - progress.best + self._rules.entropy_weight * entropy_fall
        is_progress = gain > _LEAST_GAIN or loss < (1 - self._rules.least_fall) * lowest_loss
        progress.stale_checks = 0 if is_progress else progress.stale_checks + 1
        progress.lowest_loss = min(lowest_loss, loss)
        if gain > 0:
            progress.best, progress.best_loss = score, loss
            self.keep(progress)
        return gain > 0

    def keep(self, progress: Progress) -> None:
        """Take the model's average for the best so far, or where none is validated its present weights.

        Within `averaged` the average is in the model. It comes back into these same arrays at the end.
        """
        progress.best_epoch = progress.epoch + bool(progress.step)
        self.best = self.average or snapshots_of(self._weights)

    def restore_best(self) -> None:
        assign(self._weights, self.best)


def _checksum(weight: keras.Variable) -> int:
    with values_of(weight, writes=False) as values:
        return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8))


def refuse_divergence(progress: Progress, encoder: FieldEncoder) -> None:
    """Raise if no epoch came near the log loss of the click rate alone, in training or in validation."""
    if not progress.history or progress.constant_loss is None:
        return
    constant_loss = 0.0  # in training
    for label, rate in zip(encoder.schema.targets, encoder.click_rates.values()):
        own = constant_log_loss(np.array([rate]), np.ones(1)) if label.is_probability else 0.5
        constant_loss += label.loss_weight * own
    lowest, bearable = min(progress.history["val_loss"]), max(progress.constant_loss, progress.start_loss or 0)
    if lowest > _DIVERGED * bearable and min(progress.history["loss"]) > _DIVERGED * constant_loss:
        raise FloatingPointError(
            f"Training has diverged: the log loss in validation never fell below {lowest:.3g}, where the click rate "
            f"alone gives {progress.constant_loss:.3g}. "
            "Lower learning_rate, or look for huge values or weights in the data."
        )
