"""Chooses the fastest way to take a model's steps that is right for it."""

import contextlib

import keras

from fmfm_keras.kernels.dense import NotSeparable, tables_for_kernels
from fmfm_keras.kernels.ffm import ffm_structure
from fmfm_keras.layers._shared.tables import TableLayer
from fmfm_keras.runtime import tf
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.ffm_steps import FFMStepper
from fmfm_keras.training.kernel_steps import KernelStepper
from fmfm_keras.training.optimizers import LazyAdam
from fmfm_keras.training.plain_steps import PlainStepper
from fmfm_keras.training.room import TABLE_COPIES, require_room
from fmfm_keras.training.settings import Settings
from fmfm_keras.training.steps import Stepper
from fmfm_keras.training.team_steps import TeamStepper


def stepper_for(model: keras.Model, arguments: Arguments, settings: Settings, rows: int) -> Stepper:
    """`model` is compiled, and `rows` are those of the training data."""
    batch_size = min(settings.batch_size, rows)
    if arguments.has_kernels_on_each_worker and settings.may_use_kernels:
        require_room(model)
        model.optimizer.build(model.trainable_weights)
        return TeamStepper(model, _trainable(tables_for_kernels(model)), batch_size, arguments)
    may_use_kernels = settings.may_use_kernels and not _is_distributed(arguments.strategy)
    layers = _tables_to_train_in_kernels(model) if may_use_kernels else []
    # FFM's kernel has a loss and an optimizer of its own, so it is not for a model that the user compiled.
    parts = ffm_structure(model) if layers and settings.learning_rate is not None else None
    if parts and len(model.trainable_weights) == len(model.weights) == len(layers) + 1:
        require_room(model, TABLE_COPIES - 2)  # it keeps no moments
        return FFMStepper(model, parts, batch_size, arguments.seed, settings.ffm_rate_ratio)
    require_room(model)
    if not model.optimizer.built:
        with arguments.scope():
            model.optimizer.build(model.trainable_weights)
    if layers:
        with contextlib.suppress(NotSeparable):
            return KernelStepper(model, layers, batch_size, arguments.seed, arguments.kept_rate)
    return PlainStepper(model, arguments.strategy, batch_size, arguments.kept_rate)


def _is_distributed(strategy: tf.distribute.Strategy) -> bool:
    return tf.distribute.has_strategy() or strategy is not tf.distribute.get_strategy()


def _tables_to_train_in_kernels(model: keras.Model) -> list[TableLayer]:
    """None unless the step is Keras's usual one with a plain `LazyAdam`, which is the one that the kernels take."""
    optimizer = model.optimizer
    if type(optimizer) is not LazyAdam or optimizer.clipnorm or optimizer.loss_scale_factor:
        return []
    if type(model).train_step is not keras.Model.train_step or model.run_eagerly or tf.config.functions_run_eagerly():
        return []
    return _trainable(tables_for_kernels(model))


def _trainable(layers: list[TableLayer]) -> list[TableLayer]:
    return [
        layer
        for layer in layers
        if all(table.trainable and not (table.regularizer or table.constraint) for table in layer.tables)
    ]
