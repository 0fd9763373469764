"""Chooses the fastest way to take a model's steps that is right for it."""

import contextlib

import keras

from fmfm_keras.core.walk import walk
from fmfm_keras.features import encoder_of
from fmfm_keras.kernels.dense import tables_for_kernels
from fmfm_keras.kernels.engine import engine_structure
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.losses import losses_for
from fmfm_keras.models.click_model import ClickModel
from fmfm_keras.models.structure import Structure
from fmfm_keras.models.wiring import by_label
from fmfm_keras.optimizers import LazyAdam
from fmfm_keras.runtime import tf
from fmfm_keras.training.config import Config
from fmfm_keras.training.hyperparameters import Settings
from fmfm_keras.training.steps.base import Stepper
from fmfm_keras.training.steps.engine import EngineStepper
from fmfm_keras.training.steps.kernel import KernelStepper, NotSeparable
from fmfm_keras.training.steps.memory_check import require_memory_to_train
from fmfm_keras.training.steps.plain import PlainStepper
from fmfm_keras.training.steps.workers import EngineWorkerStepper, WorkerStepper


def stepper_for(model: keras.Model, config: Config, settings: Settings, rows: int) -> Stepper:
    """`rows` are those of the training data."""
    with config.distribution.scope():
        model = _compiled(model, settings, config.sampling.in_training)
    batch_size, kept_rate = min(settings.batch_size, rows), config.sampling.in_training
    require_memory_to_train(model)
    if not model.optimizer.built:
        with config.distribution.scope():
            model.optimizer.build(model.trainable_weights)
    on_workers = config.distribution.each_has_kernels and settings.may_use_kernels
    may_use_kernels = on_workers or (settings.may_use_kernels and not _is_distributed(config.distribution.strategy))
    layers = _tables_to_train_in_kernels(model) if may_use_kernels else []
    parts = _parts_for_the_engine(model, layers, settings)
    if on_workers and parts:
        return EngineWorkerStepper(model, parts, batch_size, config)
    if on_workers:
        return WorkerStepper(model, _trainable(tables_for_kernels(model)), batch_size, config)
    if parts:
        return EngineStepper(model, parts, batch_size, config.seed, kept_rate)
    if layers:
        with contextlib.suppress(NotSeparable):
            return KernelStepper(model, layers, batch_size, config.seed, kept_rate)
    return PlainStepper(model, config.distribution.strategy, batch_size, kept_rate)


def _parts_for_the_engine(model: keras.Model, layers: list[TableLayer], settings: Settings) -> Structure | None:
    """The engine has the loss of `train` and no metrics, so it is not for a model that the user compiled."""
    if not layers or len(layers) < len(walk(model, TableLayer)) or settings.learning_rate is None:
        return None
    weights = model.weights
    is_usual = (
        encoder_of(model).schema.targets[0].is_probability
        and all(weight.trainable and not weight.constraint for weight in weights)
        and all(type(weight.regularizer) in (keras.regularizers.L2, type(None)) for weight in weights)
    )
    return engine_structure(model) if is_usual else None


def _compiled(model: keras.Model, settings: Settings, kept_rate: float) -> keras.Model:
    """The model if the user compiled it. Else a compiled twin on the same layers, so that it saves no optimizer."""
    outputs, encoder = by_label(model, model.output), encoder_of(model)
    if settings.learning_rate is None:
        return model
    optimizer = LazyAdam(
        settings.learning_rate, dense_share=settings.dense_share, table_momentum=settings.table_momentum
    )
    losses, schema = losses_for(encoder, kept_rate), encoder.schema
    if isinstance(schema.label, str):
        trainee = ClickModel.like(model, model.input, outputs[schema.label])
        trainee.compile(optimizer, losses[schema.label], jit_compile=False)
    else:
        keys = schema.keras_names
        trainee = ClickModel.like(model, model.input, {keys[name]: output for name, output in outputs.items()})
        weights = {keys[label.name]: label.loss_weight for label in schema.targets} if len(outputs) > 1 else None
        by_key = {keys[name]: loss for name, loss in losses.items()}
        trainee.joint_losses = tuple(tuple(keys[name] for name in chain) for chain in schema.entire_space_chains)
        trainee.compile(optimizer, by_key, loss_weights=weights, jit_compile=False)
    return trainee


def _is_distributed(strategy: tf.distribute.Strategy) -> bool:
    return tf.distribute.has_strategy() or strategy is not tf.distribute.get_strategy()


def _tables_to_train_in_kernels(model: keras.Model) -> list[TableLayer]:
    """Empty unless the step is Keras's usual one with a plain `LazyAdam`, which is the one that the kernels take."""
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
