"""The training loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from tqdm.auto import tqdm

from fmfm_keras import defaults
from fmfm_keras.data.store import RowStore
from fmfm_keras.layers.tables import tables_of
from fmfm_keras.training.callbacks import Prune
from fmfm_keras.training.checkpoint import Checkpoint
from fmfm_keras.training.predicting import Scored
from fmfm_keras.training.selection import Progress, Selection
from fmfm_keras.training.steps import Stepper


@dataclass(frozen=True)
class Plan:
    """The settings of a run."""

    batch_size: int
    epochs: int
    patience: int
    monitor: str
    valid_sampled_rate: float
    decays: bool  # whether the learning rate and the penalty are ours to change
    pretrained: bool  # whether the weights at the start are a candidate for the best


def _shown(logs: dict[str, float]) -> dict[str, str]:
    """Without the training loss, which jumps whenever the penalty is raised."""
    return {name: f"{value:.4f}" for name, value in logs.items() if name not in ("loss", "val_loss")}


class Loop:
    """Trains a compiled model. The order of the data follows from the seed and the step, so a run can resume."""

    def __init__(
        self,
        model: keras.Model,
        rows: RowStore,
        valid: RowStore,
        plan: Plan,
        callbacks: Sequence[keras.callbacks.Callback],
        strategy: tf.distribute.Strategy,
        verbose: bool,
    ) -> None:
        self.model, self.rows, self.valid, self.plan = model, rows, valid, plan
        self.stepper = Stepper(model, strategy, min(plan.batch_size, rows.rows))
        self.verbose = verbose and self.stepper.is_chief
        self.steps = rows.steps(plan.batch_size)
        checks = max(1, rows.rows // max(defaults.ROWS_BETWEEN_CHECKS, 2 * valid.rows))
        self._check_steps = {self.steps * i // checks for i in range(1, checks)}  # besides the epoch's end
        self._pruning = [callback for callback in callbacks if isinstance(callback, Prune)]
        self.callbacks = keras.callbacks.CallbackList(
            list(callbacks), model=model, epochs=plan.epochs, steps=self.steps, verbose=0
        )
        for callback in callbacks:  # Keras looks for the direction among the compiled metrics, where AUC is not
            if str(getattr(callback, "monitor", "")).endswith("auc") and getattr(callback, "mode", None) == "auto":
                callback.mode = "max"
        self._per_batch = self.callbacks if callbacks else keras.callbacks.Callback()
        self.selection = Selection(model.weights)
        self.progress = Progress({})
        self.checkpoint: Checkpoint | None = None

    @property
    def _variables(self) -> list[Any]:
        """The weights, the random generators' states and the optimizer's, without the running metrics."""
        return [
            *(variable for layer in self.model.layers for variable in layer.variables),
            *self.model.optimizer.variables,
        ]

    def run(self, checkpoint: Checkpoint | None = None) -> dict[str, list[float]]:
        self.checkpoint = checkpoint
        restored = checkpoint and checkpoint.restore(self._variables, self.selection)
        self.progress = progress = restored or self.progress
        if not self.stepper.agree(progress.epoch * self.steps + progress.step):
            raise ValueError("The workers see different checkpoints. Give them one checkpoint_dir that they share.")
        self.model.stop_training = False
        self.callbacks.on_train_begin()
        if self.plan.pretrained and not restored:
            self._check()
        logs: dict[str, float] = {}
        try:
            self._set_penalties(progress.stalls)
            while progress.epoch < self.plan.epochs and not progress.done:
                logs = self._epoch()
        finally:
            self._set_penalties(0)
        self.selection.restore_best()
        if self.verbose and self.selection.best:
            kept = f"of epoch {progress.best_epoch}" if progress.best_epoch else "that it began with"
            print(f"Kept the weights {kept}, which validated best.", flush=True)
        self.callbacks.on_train_end(logs)
        return progress.history

    def _epoch(self) -> dict[str, float]:
        progress, logs = self.progress, {}
        self.model.reset_metrics()
        self.callbacks.on_epoch_begin(progress.epoch)
        title = f"epoch {progress.epoch + 1}"
        with tqdm(desc=title, total=self.steps, initial=progress.step, unit="step", disable=not self.verbose) as bar:
            for table in self.rows.batches(self.plan.batch_size, progress.epoch, progress.step):
                self._per_batch.on_train_batch_begin(progress.step)
                logs = self.stepper(self.stepper.prepare(table))
                self._require_finite(logs["loss"])
                self._per_batch.on_train_batch_end(progress.step, logs)
                progress.step += 1
                bar.update()
                if progress.step == self.steps or self.model.stop_training:
                    logs |= self._check()
                    break
                if progress.step in self._check_steps:
                    logs |= self._check()
                    bar.set_postfix(_shown(logs))
                    if progress.done:
                        break
                if self.checkpoint and self.checkpoint.due:
                    self._save()
            bar.set_postfix(_shown(logs), refresh=False)
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))
        if self.callbacks.callbacks:  # one that saves the model must get the weights that earned these logs
            with self.selection.validated():
                self.callbacks.on_epoch_end(progress.epoch, logs)
        for name, value in logs.items():
            progress.history.setdefault(name, []).append(float(value))
        progress.epoch, progress.step = progress.epoch + 1, 0
        progress.done |= self.model.stop_training
        self._save()
        return logs

    def _check(self) -> dict[str, float]:
        """Validate the averaged weights, keep them if they are the best, and slow down or stop if they are not."""
        progress, plan = self.progress, self.plan
        settled = all(callback.finished for callback in self._pruning)
        with self.selection.averaged(restart=not settled):
            self.callbacks.on_test_begin()
            measures = Scored.of(self.model, self.valid.chunks()).measures(
                plan.valid_sampled_rate, "the validation rows"
            )
            logs = {
                "_".join(["val", *([label] if len(measures) > 1 else []), name]): part[name]
                for label, part in measures.items()
                for name in ("auc", "log_loss")
            }
            logs["val_loss"] = sum(part["log_loss"] for part in measures.values())
            self._require_finite(logs["val_loss"])
            self.callbacks.on_test_end({name.removeprefix("val_"): value for name, value in logs.items()})
            if settled:
                auc = sum(part["auc"] for part in measures.values()) / len(measures)
                self.selection.judge(auc if plan.monitor == "auc" else -logs["val_loss"], logs["val_loss"], progress)
        if progress.stale_checks and plan.decays:
            self.model.optimizer.learning_rate = self.model.optimizer.learning_rate * defaults.LEARNING_RATE_DECAY
            progress.stalls += 1
            self._set_penalties(progress.stalls)
        progress.done = progress.stale_checks >= plan.patience
        return logs

    def _set_penalties(self, stalls: int) -> None:
        for layer in tables_of(self.model):
            layer.scale_penalty(defaults.PENALTY_GROWTH**stalls)

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss became {loss} in epoch {self.progress.epoch + 1}, at step {self.progress.step + 1}. "
                "Lower learning_rate, or look for huge values or weights in the data."
            )

    def _save(self) -> None:
        if self.checkpoint:
            self.checkpoint.save(self.progress, self._variables, self.selection)
