"""What follows the last epoch: the memory of pairs, and a pass over the latest rows."""

import keras
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.data.store import RowStore
from fmfm_keras.features import encoder_of
from fmfm_keras.layers._shared.abilities import Role
from fmfm_keras.models.heads import copy_bias, head_of, memory_of, without_memory
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.building import compiled, pruning_callbacks
from fmfm_keras.training.choosing_steps import stepper_for
from fmfm_keras.training.preparing import PreparedData
from fmfm_keras.training.recentring import recentre
from fmfm_keras.training.remembering import Judge, Remembering, weigh_again
from fmfm_keras.training.reporting import say
from fmfm_keras.training.running import Trained


def finished(trained: Trained, start: keras.Model, arguments: Arguments, data: PreparedData) -> keras.Model:
    """The model that `train` returns. `start` is the one that the run began with, and may have a memory."""
    model, earlier, remembering = trained.model, memory_of(start), None

    def judge() -> Judge:
        return Judge.of(without_memory(model), data.validation, arguments.valid_kept_rate, trained.is_on_kernels)

    if arguments.own_model and earlier and not data.latest:  # else its counts may hold the validation rows
        weigh_again(earlier, judge())
    elif not arguments.own_model and trained.settings.remembers_pairs and _can_remember(model):
        may_overlap = arguments.valid is not None or arguments.warm_start is not None
        remembering = Remembering(model, data, earlier, judge(), may_overlap)
    if data.latest:
        _learn_from(data.latest, data.training, trained, arguments)
        if remembering and remembering.has_pairs:
            remembering.add_latest(data.latest, judge())
    if arguments.own_model:
        copy_bias(model, start)
        return start
    with arguments.scope():
        model = remembering.model() if remembering else model
    if arguments.verbose and (memory := memory_of(model)):
        names = [spec.name for spec in data.encoder.layout.singles]
        pairs = ", ".join(" × ".join(dict.fromkeys(names[column] for column in pair)) for pair in memory.pairs)
        say(f"Remembered the clicks of {memory.entries:,} combinations of {pairs}.")
    return model


def _can_remember(model: keras.Model) -> bool:
    return head_of(model, Role.HEAD) is not None and any(spec.plain for spec in encoder_of(model).layout.singles)


def _learn_from(latest: RowStore, earlier: RowStore, trained: Trained, arguments: Arguments) -> None:
    """Nothing is left to validate on, so the rate falls to 0, which leaves as little noise as averaging does."""
    model, settings = trained.model, trained.settings
    with arguments.scope():
        trainee = compiled(model, settings, arguments.kept_rate)
    stepper = stepper_for(trainee, arguments, settings, latest.rows + earlier.rows)
    # Among the latest rows alone, every embedding would learn what is peculiar to those hours.
    latest_a_step = max(round(settings.batch_size * defaults.LATEST_SHARE), 1)
    steps = latest.steps(latest_a_step)
    earlier_batches = earlier.batches(max(settings.batch_size - latest_a_step, 1), epoch=len(trained.history["loss"]))
    try:
        for step, own in enumerate(latest.batches(latest_a_step)):
            table = pa.concat_batches([own, next(earlier_batches, own[:0])])[: stepper.batch_size]
            if settings.learning_rate is not None:
                trainee.optimizer.learning_rate = defaults.LATEST_RATE * settings.learning_rate * (1 - step / steps)
            stepper.step(stepper.prepare(table), trained.penalty_factor)
    finally:
        stepper.release()
    for pruning in pruning_callbacks(arguments, settings):
        pruning.set_model(model)
        pruning.on_train_end()
    if trainee is not model:
        recentre(model, [earlier, latest], arguments.kept_rate, stepper.is_on_kernels)
    if arguments.verbose and stepper.is_chief:
        say(f"Then learned from the {latest.rows:,} latest rows too.")
