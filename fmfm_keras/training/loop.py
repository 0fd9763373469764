"""The training loop."""

import contextlib
import itertools
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from tqdm.auto import tqdm

from fmfm_keras import defaults
from fmfm_keras.scoring.scored import Scored
from fmfm_keras.sources.ahead import ahead
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.callbacks import Prune
from fmfm_keras.training.checkpoint import Checkpoint
from fmfm_keras.training.neighbours import NeighbourMoves
from fmfm_keras.training.preparing import PreparedData
from fmfm_keras.training.reporting import say
from fmfm_keras.training.selection import Progress, Selection
from fmfm_keras.training.settings import Settings
from fmfm_keras.training.steps import Stepper
from fmfm_keras.training.validation import Validation

_BATCHES_AHEAD = 8


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    """A `LambdaCallback` has its methods as attributes."""
    names = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    return any(
        name in vars(callback) or getattr(type(callback), name) is not getattr(keras.callbacks.Callback, name)
        for name in names
    )


def _shown(logs: dict[str, float]) -> dict[str, str]:
    """Without the training loss, which jumps whenever the penalty is raised."""
    return {name: f"{value:.4f}" for name, value in logs.items() if name not in ("loss", "val_loss")}


@contextlib.contextmanager
def _maximizing_auc(callbacks: Sequence[keras.callbacks.Callback]) -> Iterator[None]:
    """Keras looks for a measure's direction among the compiled metrics, and our AUC is not one of those."""
    undecided = [
        c
        for c in callbacks
        if str(getattr(c, "monitor", "")).endswith(("auc", "r2")) and getattr(c, "mode", None) == "auto"
    ]
    for callback in undecided:
        callback.mode = "max"
    try:
        yield
    finally:
        for callback in undecided:
            callback.mode = "auto"


class Loop:
    """Trains a compiled model. The order of the data follows from the seed and the step, so a run can resume.

    Attributes:
        has_begun: False until the checkpoint has been accepted. Before that, the model is untouched.
    """

    def __init__(
        self,
        stepper: Stepper,
        data: PreparedData,
        settings: Settings,
        arguments: Arguments,
        callbacks: Sequence[keras.callbacks.Callback],
        checkpoint: Checkpoint | None,
    ) -> None:
        self.model, self.rows, self.valid = stepper.model, data.training, data.validation
        self.stepper, self.settings, self.checkpoint = stepper, settings, checkpoint
        self.valid_kept_rate, self._is_out_of_time = arguments.valid_kept_rate, arguments.is_out_of_time
        self.verbose = arguments.verbose and stepper.is_chief
        self._moves = NeighbourMoves(data.encoder, arguments.seed) if settings.moves_numbers else None
        self.steps = self.rows.steps(settings.batch_size)
        self.epochs = settings.epochs if self.valid.rows else min(settings.epochs, defaults.UNVALIDATED_EPOCHS)
        checks = self.rows.rows // max(settings.rules.rows_between_checks, 2 * self.valid.rows)
        checks = min(max(checks, 1), settings.rules.most_checks)
        self._check_steps = {self.steps * i // checks for i in range(1, checks)}  # besides the epoch's end
        self._pruning = [callback for callback in callbacks if isinstance(callback, Prune)]
        self.callbacks = keras.callbacks.CallbackList(
            list(callbacks), model=self.model, epochs=self.epochs, steps=self.steps, verbose=0
        )
        self._has_batch_callbacks = any(map(_watches_batches, callbacks))
        self.selection = Selection(self.model.weights, settings.rules)
        self.progress = Progress({})
        self.has_begun = False

    def run(self) -> None:
        restored = self.checkpoint and self.checkpoint.restore(self.stepper.variables, self.selection)
        self.progress = progress = restored or self.progress
        self.has_begun = True
        self.model.stop_training = False
        logs: dict[str, float] = {}
        with _maximizing_auc(self.callbacks.callbacks):
            try:
                self._begin(is_resumed=restored is not None)
                while progress.epoch < self.epochs and not self._is_done:
                    logs = self._epoch()
                    if self._is_out_of_time():
                        break
            finally:
                self.stepper.release()
                self.selection.restore_best()
            if self.verbose and self.selection.best and self.valid.rows:
                kept = f"of epoch {progress.best_epoch}" if progress.best_epoch else "that it began with"
                say(f"Kept the weights {kept}, which validated best.")
            self.callbacks.on_train_end(logs)

    @property
    def _is_done(self) -> bool:
        return self.progress.done or self.progress.stale_checks >= self.settings.patience

    def _begin(self, is_resumed: bool) -> None:
        if self.checkpoint:
            with self.selection.at_best():
                self.checkpoint.begin()
        self.callbacks.on_train_begin()
        if self.settings.start_is_candidate and not is_resumed:
            self.progress.start_loss = self._check().get("val_loss")

    def _epoch(self) -> dict[str, float]:
        progress, logs = self.progress, {}
        self.stepper.begin_epoch()
        self.callbacks.on_epoch_begin(progress.epoch)
        title = f"epoch {progress.epoch + 1}"
        has_stderr = sys.stderr is not None and not sys.stderr.closed
        is_hidden = None if self.verbose and has_stderr else True  # None shows it only on a terminal or in a notebook
        with tqdm(desc=title, total=self.steps, initial=progress.step, unit="step", disable=is_hidden) as bar:
            has_bar, start = not bar.disable, time.monotonic()
            for prepared in self._prepared_batches():
                logs = self._step(prepared)
                progress.step += 1
                bar.update()
                if progress.step == self.steps or self.model.stop_training:
                    logs |= self._check()
                    break
                if progress.step in self._check_steps:
                    logs |= self._check()
                    bar.set_postfix(_shown(logs))
                    if self._is_done or self.model.stop_training:
                        break
                if self._is_out_of_time():
                    self._save()
                    self.checkpoint = None  # a later call goes on from here, as if it had not been cut short
                    logs |= self._check()
                    break
                if self.checkpoint and self.checkpoint.due:
                    self._save()
            bar.set_postfix(_shown(logs), refresh=False)
        if self.verbose and not has_bar:
            measures = "".join(f"{name}={value}, " for name, value in _shown(logs).items())
            say(f"{title}: {measures}in {time.monotonic() - start:.1f} s", to_stderr=True)
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))
        if self.callbacks.callbacks:  # one that saves the model must get the weights that earned these logs
            with self.selection.validated(is_best=progress.best_epoch == progress.epoch + 1):
                self.callbacks.on_epoch_end(progress.epoch, logs)
        for name, value in logs.items():
            progress.history.setdefault(name, []).append(float(value))
        progress.epoch, progress.step = progress.epoch + 1, 0
        progress.done |= self.model.stop_training
        self._save()
        return logs

    def _prepared_batches(self) -> Iterator[Any]:
        """Those that are left of this epoch. Another thread makes them, a few at a time, since waking it takes time."""
        epoch, step = self.progress.epoch, self.progress.step
        tables = self.rows.batches(self.settings.batch_size, epoch, step)
        if self._moves:
            tables = map(self._moves.applied, tables, itertools.count(epoch * self.steps + step))
        prepared = map(self.stepper.prepare, tables)
        if self.rows.team.count > 1:  # the workers exchange rows, which only the main thread may do
            return prepared
        groups = itertools.batched(prepared, _BATCHES_AHEAD)
        return itertools.chain.from_iterable(ahead(groups))

    def _step(self, prepared: Any) -> dict[str, float]:
        if self._has_batch_callbacks:
            self.callbacks.on_train_batch_begin(self.progress.step)
        if not self.valid.rows and self.settings.learning_rate is not None:
            # With nothing to validate on, the rate falls to 0, which leaves as little noise as averaging does.
            share_done = (self.progress.epoch + self.progress.step / self.steps) / self.epochs
            self.model.optimizer.learning_rate = self.settings.learning_rate * (1 - share_done)
        penalty_factor = self.settings.penalty_factor * self.settings.rules.penalty_growth**self.progress.stalls
        logs = self.stepper.step(prepared, penalty_factor)
        self._require_finite(logs["loss"])
        if self._has_batch_callbacks:
            self.stepper.release()
            self.callbacks.on_train_batch_end(self.progress.step, logs)
        return logs

    def _check(self) -> dict[str, float]:
        """Validate the averaged weights, keep them if they are the best, and slow down or stop if they are not."""
        progress, settings = self.progress, self.settings
        self.stepper.release()
        if not self.valid.rows:
            self.selection.keep(progress)
            if self.checkpoint:
                self.checkpoint.save_best()
            return {}
        settled = all(callback.finished for callback in self._pruning)
        with self.selection.averaged(restart=not settled):
            self.callbacks.on_test_begin()
            scored = Scored.of(self.model, self.valid.chunks(), on_kernels=self.stepper.is_on_kernels)
            scored = scored.pooled(self.valid.team)
            found = Validation.of(scored, self.stepper.encoder, settings.monitor, self.valid_kept_rate)
            progress.constant_loss = found.constant_loss
            self._require_finite(found.loss)
            logs = found.measures | {"loss": found.loss}
            self.callbacks.on_test_end(logs)
            if settled and self.selection.judge(found.score, found.loss, progress) and self.checkpoint:
                self.checkpoint.save_best()
        if progress.stale_checks and settings.learning_rate is not None:
            optimizer = self.model.optimizer
            optimizer.learning_rate = optimizer.learning_rate * settings.rules.learning_rate_decay
            progress.stalls += 1
        return {f"val_{name}": value for name, value in logs.items()}

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss became {loss} in epoch {self.progress.epoch + 1}, at step {self.progress.step + 1}. "
                "Lower learning_rate, or look for huge values or weights in the data."
            )

    def _save(self) -> None:
        if self.checkpoint:
            self.stepper.release()
            self.checkpoint.save(self.progress, self.stepper.variables, self.selection)
