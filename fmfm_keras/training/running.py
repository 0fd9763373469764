"""The third step of a run: the loop, and what happens however it ends."""

import dataclasses

import keras
import numpy as np

from fmfm_keras.features import holder_of
from fmfm_keras.features.record import SeenRows, TrainingRecord
from fmfm_keras.scoring.measures import constant_log_loss
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.building import compiled, pruning_callbacks
from fmfm_keras.training.checkpoint import Checkpoint
from fmfm_keras.training.choosing_steps import stepper_for
from fmfm_keras.training.loop import Loop
from fmfm_keras.training.preparing import PreparedData
from fmfm_keras.training.recentring import recentre
from fmfm_keras.training.reporting import say
from fmfm_keras.training.selection import Progress
from fmfm_keras.training.settings import Settings, settings_of

_DIVERGED = 1.5  # times the log loss of a model that has learned nothing


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model after its last epoch."""

    model: keras.Model
    settings: Settings
    history: dict[str, list[float]]
    is_on_kernels: bool


def record_of(arguments: Arguments, data: PreparedData, settings: Settings) -> TrainingRecord:
    earlier = arguments.earlier_record
    seen: SeenRows | None = data.seen
    split = data.split
    if not settings.epochs and (earlier or arguments.warm_start):  # it trains on nothing new
        seen, split = (earlier.seen, earlier.settings.get("split", split)) if earlier else (None, split)
    chosen = dataclasses.asdict(settings) | {"split": split}
    return TrainingRecord(arguments.seed, arguments.sampled_rate or 1.0, chosen, seen)


def run(
    model: keras.Model, arguments: Arguments, data: PreparedData, settings: Settings, checkpoint: Checkpoint | None
) -> Trained:
    """Train `model` in place. It holds its best weights afterwards, also if an error or Ctrl-C ends the run."""
    with arguments.scope():
        trainee = compiled(model, settings, arguments.kept_rate)
    stepper = stepper_for(trainee, arguments, settings, data.training.rows)
    callbacks = [*arguments.callbacks, *(pruning_callbacks(arguments, settings) if settings.pruning else [])]
    loop = Loop(stepper, data, settings, arguments, callbacks, checkpoint)
    holder = holder_of(model)
    earlier_record, holder.record = holder.record, record_of(arguments, data, settings)
    if loop.verbose:
        shown = [f"{name}={value:.4g}" for name, value in settings_of(model).items() if value is not None]
        say(f"Settings: {', '.join(shown)}")
        if not data.validation.rows:
            say("Too few rows are sure to be new to the model, so none is held out. To validate, pass valid= or time=.")
    try:
        loop.run()
        holder.record.settings["kept_epoch"] = loop.progress.best_epoch
        if loop.progress.start_loss or not settings.start_is_candidate:  # format version 1 did not note that loss
            _refuse_divergence(loop.progress, data)
        if loop.progress.epoch and trainee is not model:
            recentre(model, [data.training], arguments.kept_rate, stepper.is_on_kernels)
    except (KeyboardInterrupt, FloatingPointError) as error:
        if loop.selection.best:
            error.model = model  # type: ignore[union-attr]
            error.add_note("The model with the best weights so far is this error's .model.")
        raise
    finally:
        if not loop.has_begun:
            holder.record = earlier_record
        else:
            note_history(model, loop.progress.history)
    return Trained(model, settings, loop.progress.history, stepper.is_on_kernels)


def note_history(model: keras.Model, history: dict[str, list[float]]) -> None:
    model.history = keras.callbacks.History()
    model.history.history = history


def _refuse_divergence(progress: Progress, data: PreparedData) -> None:
    """Raise if no epoch came near the log loss of the click rate alone, in training or in validation."""
    if not progress.history or progress.constant_loss is None:
        return
    constant_loss = 0.0  # in training
    for label, rate in zip(data.encoder.schema.targets, data.encoder.click_rates.values()):
        own = constant_log_loss(np.array([rate]), np.ones(1)) if label.is_probability else 0.5
        constant_loss += label.loss_weight * own
    lowest, bearable = min(progress.history["val_loss"]), max(progress.constant_loss, progress.start_loss or 0)
    if lowest > _DIVERGED * bearable and min(progress.history["loss"]) > _DIVERGED * constant_loss:
        raise FloatingPointError(
            f"Training has diverged: the log loss in validation never fell below {lowest:.3g}, where the click rate "
            f"alone gives {progress.constant_loss:.3g}. "
            "Lower learning_rate, or look for huge values or weights in the data."
        )
