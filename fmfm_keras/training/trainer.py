"""`Trainer`: the epochs, the validations, and what follows them."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.callbacks import Prune
from fmfm_keras.errors import attach_model
from fmfm_keras.features import input_layer_of
from fmfm_keras.features.record import TrainingRecord
from fmfm_keras.scoring.scored import Scored
from fmfm_keras.sources.prefetch import prefetch
from fmfm_keras.training.bias_calibration import calibrate_bias
from fmfm_keras.training.checkpoint import Checkpoint
from fmfm_keras.training.config import Config
from fmfm_keras.training.data import PreparedData
from fmfm_keras.training.early_stopping import EarlyStopping, Progress, refuse_divergence
from fmfm_keras.training.hyperparameters import Settings, settings_of
from fmfm_keras.training.reporting import EpochProgress, say
from fmfm_keras.training.snapshots import assign, snapshots_of
from fmfm_keras.training.steps.base import Stepper
from fmfm_keras.training.steps.choosing import stepper_for
from fmfm_keras.training.token_damping import TokenDamping
from fmfm_keras.training.validation import Validation

_BATCHES_AHEAD = 8
_BATCH_METHODS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")

type Logs = dict[str, float]


class Trainer:
    """Trains `model` in place. The order of the data follows from the seed and the step, so a run can resume."""

    def __init__(
        self, config: Config, model: keras.Model, data: PreparedData, settings: Settings, checkpoint: Checkpoint | None
    ) -> None:
        self.config, self.model, self.data, self.settings = config, model, data, settings
        self._checkpoint = checkpoint
        self._stepper = stepper_for(model, config, settings, data.training.rows)
        self._training_model = self._stepper.model  # compiled, and on the same layers as `model`
        self.is_on_kernels = self._stepper.is_on_kernels
        self._steps = data.training.steps(settings.batch_size)
        self._epochs = settings.epochs if data.validation.rows else min(settings.epochs, defaults.UNVALIDATED_EPOCHS)
        checks = data.training.rows // max(settings.rules.rows_between_checks, 2 * data.validation.rows)
        checks = min(max(checks, 1), settings.rules.most_checks)
        self._check_steps = {self._steps * i // checks for i in range(1, checks)}  # besides the epoch's end
        callbacks = [*config.callbacks, *([Prune(**settings.pruning)] if settings.pruning else [])]  # type: ignore[arg-type]
        self._pruning = [callback for callback in callbacks if isinstance(callback, Prune)]
        self._has_batch_callbacks = _any_overrides(callbacks, _BATCH_METHODS)
        self._has_epoch_callbacks = _any_overrides(callbacks, ["on_epoch_end"])
        self._callbacks = keras.callbacks.CallbackList(
            callbacks, model=self._training_model, epochs=self._epochs, steps=self._steps, verbose=0
        )
        self._early_stopping = EarlyStopping(self._training_model.weights, settings.rules)
        self._damping = TokenDamping(model, config.start.encoder, settings.token_damping)
        restored = checkpoint and checkpoint.restore(self._stepper.variables, self._early_stopping)
        self._is_resumed, self.progress = restored is not None, restored or Progress({})

    def fit(self) -> None:
        """The model holds its best weights afterwards, also if an error or Ctrl-C ends the run."""
        input_layer_of(self.model).record = record = self._record()
        self._say_settings()
        try:
            self._run_epochs()
            record.settings["kept_epoch"] = self.progress.best_epoch
            if self.progress.start_loss or not self.settings.start_is_candidate:  # format 1 did not note that loss
                refuse_divergence(self.progress, self.data.encoder)
            if self.progress.epoch and self._training_model is not self.model:
                calibrate_bias(self.model, [self.data.training], self.config.sampling.in_training, self.is_on_kernels)
        except (KeyboardInterrupt, FloatingPointError) as error:
            if self._early_stopping.best:
                attach_model(error, self.model)
            raise
        finally:
            self.model.history = keras.callbacks.History()
            self.model.history.history = self.progress.history
            # These hold copies of the weights.
            del self._stepper, self._training_model, self._callbacks, self._early_stopping

    def learn_held_out_rows(self, model: keras.Model) -> None:
        """One last pass of the fitted `model`, or of a blend with it, where those rows are too new to leave unlearned.

        Half of each batch is earlier rows. With the latest alone, every embedding would learn their peculiarities.
        """
        held_out, training, settings = self.data.learned_last, self.data.training, self.settings
        if not held_out or not self.progress.history:
            return
        stepper = stepper_for(model, self.config, settings, held_out.rows + training.rows)
        half = math.ceil(settings.batch_size / 2)
        earlier = training.batches(half, self.progress.epoch)
        validated = snapshots_of(model.weights)
        try:
            stepper.set_penalty_factor(settings.penalty_factor)
            for step, rows in enumerate(held_out.batches(half)):
                table = pa.concat_batches([rows, next(earlier, rows[:0])])[: stepper.batch_size]
                self._lower_rate(stepper, share_done=step / held_out.steps(half))
                self._require_finite(stepper.step(stepper.prepare(table))["loss"])
        except (KeyboardInterrupt, FloatingPointError) as error:
            stepper.release()
            assign(model.weights, validated)
            attach_model(error, model)
            raise
        finally:
            stepper.release()
            stepper.set_penalty_factor(1)
        self._damping.pull_back(model.weights, validated)
        for pruning in self._pruning:
            pruning.set_model(model)
            pruning.on_train_end()
        if stepper.model is not model:
            calibrate_bias(model, [training, held_out], self.config.sampling.in_training, stepper.is_on_kernels)
        which = "latest" if self.config.time_column else "held-out"
        self._say(f"Then learned from the {held_out.rows:,} {which} rows too.")

    def _record(self) -> TrainingRecord:
        start, seen, split = self.config.start, self.data.seen, self.data.split
        if not self.settings.epochs and start.has_trained:  # it trains on nothing new
            earlier = start.record or TrainingRecord()
            seen, split = earlier.seen, earlier.settings.get("split", split)  # type: ignore[assignment]
        chosen = dataclasses.asdict(self.settings) | {"split": split}
        return TrainingRecord(self.config.seed, self.config.sampling.in_source, chosen, seen)

    def _run_epochs(self) -> None:
        progress, logs = self.progress, {}
        self._training_model.stop_training = False
        with _maximizing_auc(self._callbacks.callbacks):
            try:
                self._begin()
                while progress.epoch < self._epochs and not progress.is_done(self.settings.patience):
                    logs = self._epoch()
                    if self.config.is_out_of_time():
                        break
            finally:
                self._stepper.release()
                self._stepper.set_penalty_factor(1)
                self._early_stopping.restore_best()
            if self._early_stopping.best and self.data.validation.rows:
                kept = f"of epoch {progress.best_epoch}" if progress.best_epoch else "that it began with"
                self._say(f"Kept the weights {kept}, which validated best.")
            self._callbacks.on_train_end(logs)

    def _begin(self) -> None:
        if self._checkpoint:
            with self._early_stopping.at_best():
                self._checkpoint.begin()
        self._callbacks.on_train_begin()
        if self.settings.start_is_candidate and not self._is_resumed:
            self.progress.start_loss = self._validate().get("val_loss")

    def _epoch(self) -> Logs:
        progress = self.progress
        self._stepper.begin_epoch()
        self._callbacks.on_epoch_begin(progress.epoch)
        with EpochProgress(progress.epoch, self._steps, progress.step, self.config.verbose) as bar:
            logs = self._steps_of_epoch(bar)
            bar.show(logs)
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(self._training_model.optimizer.learning_rate))
        if self._has_epoch_callbacks:  # one that saves the model must get the weights that earned these logs
            with self._early_stopping.validated(is_best=progress.best_epoch == progress.epoch + 1):
                self._callbacks.on_epoch_end(progress.epoch, logs)
        for name, value in logs.items():
            progress.history.setdefault(name, []).append(float(value))
        progress.epoch, progress.step = progress.epoch + 1, 0
        progress.done |= self._training_model.stop_training
        self._save()
        return logs

    def _steps_of_epoch(self, bar: EpochProgress) -> Logs:
        """Take the steps that are left of the epoch. The last thing that it does is always to validate."""
        progress, logs = self.progress, {}
        for prepared in self._prepared_batches():
            logs = self._step(prepared)
            progress.step += 1
            bar.step()
            if progress.step == self._steps or self._training_model.stop_training:
                break
            if progress.step in self._check_steps:
                logs |= self._validate()
                bar.show(logs)
                if progress.is_done(self.settings.patience) or self._training_model.stop_training:
                    return logs
            if self.config.is_out_of_time():
                self._save()
                self._checkpoint = None  # a later call goes on from here, as if it had not been cut short
                break
            if self._checkpoint and self._checkpoint.due:
                self._save()
        return logs | self._validate()

    def _prepared_batches(self) -> Iterator[Any]:
        """Those that are left of this epoch. Another thread makes them, a few at a time, since waking it takes time."""
        tables = self.data.training.batches(self.settings.batch_size, self.progress.epoch, self.progress.step)
        prepared = map(self._stepper.prepare, tables)
        if self.config.distribution.workers.count > 1:  # the workers exchange rows, which only the main thread may do
            return prepared
        return itertools.chain.from_iterable(prefetch(itertools.batched(prepared, _BATCHES_AHEAD)))

    def _step(self, prepared: Any) -> Logs:
        progress, settings = self.progress, self.settings
        if self._has_batch_callbacks:
            self._callbacks.on_train_batch_begin(progress.step)
        if not self.data.validation.rows:
            self._lower_rate(self._stepper, share_done=(progress.epoch + progress.step / self._steps) / self._epochs)
        self._stepper.set_penalty_factor(settings.penalty_factor * settings.rules.penalty_growth**progress.stalls)
        logs = self._stepper.step(prepared)
        self._require_finite(logs["loss"])
        if self._has_batch_callbacks:
            self._stepper.release()
            self._callbacks.on_train_batch_end(progress.step, logs)
        return logs

    def _lower_rate(self, stepper: Stepper, share_done: float) -> None:
        """With nothing to validate on, the rate falls to 0, which leaves as little noise as averaging does."""
        if self.settings.learning_rate is not None:
            stepper.set_learning_rate(self.settings.learning_rate * (1 - share_done))

    def _validate(self) -> Logs:
        """Validate the averaged weights, keep them if they are the best, and slow down if they are not."""
        progress, settings, rows = self.progress, self.settings, self.data.validation
        self._stepper.release()
        self._damping.pull_back(self._training_model.weights, self._early_stopping.last_checked)
        if not rows.rows:
            self._early_stopping.keep(progress)
            if self._checkpoint:
                self._checkpoint.save_best()
            return {}
        is_pruned = all(callback.finished for callback in self._pruning)
        with self._early_stopping.averaged(restart=not is_pruned):
            self._callbacks.on_test_begin()
            scored = Scored.of(self._training_model, rows.chunks(), on_kernels=self.is_on_kernels).pooled(rows.workers)
            found = Validation.of(scored, self.data.encoder, settings.monitor, self.config.sampling.in_validation)
            progress.constant_loss = found.constant_loss
            self._require_finite(found.loss)
            logs = found.measures | {"loss": found.loss}
            self._callbacks.on_test_end(logs)
            if is_pruned and self._early_stopping.judge(found.score, found.loss, progress) and self._checkpoint:
                self._checkpoint.save_best()
        if progress.stale_checks and settings.learning_rate is not None:
            optimizer = self._training_model.optimizer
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
        if self._checkpoint:
            self._stepper.release()
            self._checkpoint.save(self.progress, self._stepper.variables, self._early_stopping)

    def _say_settings(self) -> None:
        shown = [f"{name}={value:.4g}" for name, value in settings_of(self.model).items() if value is not None]
        self._say(f"Settings: {', '.join(shown)}")
        if not self.data.validation.rows:
            self._say("Too few rows are sure to be new to the model, so none validates. Pass valid= or time= for that.")

    def _say(self, text: str) -> None:
        if self.config.verbose:
            say(text)


def _any_overrides(callbacks: Sequence[keras.callbacks.Callback], methods: Sequence[str]) -> bool:
    """A `LambdaCallback` has its methods as attributes."""
    return any(
        name in vars(callback) or getattr(type(callback), name) is not getattr(keras.callbacks.Callback, name)
        for callback in callbacks
        for name in methods
    )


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
