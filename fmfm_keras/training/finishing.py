"""What follows the last epoch: one pass over the held-out rows, where those are too new to leave unlearned."""

import pyarrow as pa

from fmfm_keras.data.store import RowStore
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.building import compiled, pruning_callbacks
from fmfm_keras.training.choosing_steps import stepper_for
from fmfm_keras.training.recentring import recentre
from fmfm_keras.training.reporting import say
from fmfm_keras.training.running import Trained


def learn_held_out_rows(latest: RowStore, earlier: RowStore, trained: Trained, arguments: Arguments) -> None:
    """Nothing is left to validate on, so the rate falls to 0, which leaves as little noise as averaging does."""
    model, settings = trained.model, trained.settings
    with arguments.scope():
        trainee = compiled(model, settings, arguments.kept_rate)
    stepper = stepper_for(trainee, arguments, settings, latest.rows + earlier.rows)
    # Among the latest rows alone, every embedding would learn what is peculiar to those hours.
    latest_a_step = max(round(settings.batch_size * 0.5), 1)
    steps = latest.steps(latest_a_step)
    earlier_batches = earlier.batches(max(settings.batch_size - latest_a_step, 1), epoch=len(trained.history["loss"]))
    try:
        for step, own in enumerate(latest.batches(latest_a_step)):
            table = pa.concat_batches([own, next(earlier_batches, own[:0])])[: stepper.batch_size]
            if settings.learning_rate is not None:
                trainee.optimizer.learning_rate = settings.learning_rate * (1 - step / steps)
            stepper.step(stepper.prepare(table), settings.penalty_factor)
    finally:
        stepper.release()
    for pruning in pruning_callbacks(arguments, settings):
        pruning.set_model(model)
        pruning.on_train_end()
    if trainee is not model:
        recentre(model, [earlier, latest], arguments.kept_rate, stepper.is_on_kernels)
    if arguments.verbose and stepper.is_chief:
        say(f"Then learned from the {latest.rows:,} held-out rows too.")
