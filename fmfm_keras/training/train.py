"""`train`: from a source to a trained model."""

import contextlib
import dataclasses
import math
import os
import random
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from fmfm_keras import defaults, models
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.features import FieldEncoder, Schema, encoder_of
from fmfm_keras.features.fields import Field
from fmfm_keras.features.holder import holder_of
from fmfm_keras.layers.tables import numbers_a_row
from fmfm_keras.sources import Source
from fmfm_keras.training import preparing
from fmfm_keras.training.callbacks import Prune
from fmfm_keras.training.checkpoint import Checkpoint, digest_of_config, digest_of_weights
from fmfm_keras.training.loop import Loop, Plan
from fmfm_keras.training.optimizers import LazyAdam
from fmfm_keras.training.recentring import recentre
from fmfm_keras.training.sampling import SampledCrossentropy, check_rates
from fmfm_keras.training.warm_start import carried_over
from fmfm_keras.training.wiring import by_label, check_inputs


def train(
    source: Source,
    label: str | Sequence[str] | None = None,
    *,
    valid: Source | None = None,
    model: str | keras.Model | None = None,
    schema: Schema | None = None,
    overrides: Sequence[Field] = (),
    ignore: Sequence[str] = (),
    weight: str | None = None,
    epochs: int = defaults.EPOCHS,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int = defaults.PATIENCE,
    monitor: str = "auc",
    callbacks: Sequence[keras.callbacks.Callback] = (),
    negative_rate: float = 1.0,
    sampled_rate: float | None = None,
    valid_sampled_rate: float | None = None,
    warm_start: keras.Model | str | os.PathLike[str] | None = None,
    max_absent: int = defaults.MAX_ABSENT,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    strategy: tf.distribute.Strategy | None = None,
    seed: int = 0,
    verbose: bool = True,
    **options: Any,
) -> keras.Model:
    """Train until validation stops improving, and return the model with its best weights.

    Args:
        source: The training data. It is parsed once.
        label: The label column. The schema is then inferred and shown.
        valid: The validation data. By default a tenth of the rows, at most 500,000, is held out.
        model: A builder's name, "fmfm" by default, or a model built on `encoder.inputs()`, which is trained in
            place, with its own optimizer and loss if it is compiled.
        schema: In place of `label` and inference.
        overrides: Fields that inference takes as they are.
        ignore: Columns that inference leaves out.
        weight: A column of row weights, for an inferred schema.
        epochs: The most passes over the data.
        batch_size: Over all replicas. It follows from the data by default.
        learning_rate: At the start. It follows from the data by default. When validation stalls it falls, and
            the tables' `l2` rises.
        patience: How many validations in a row may fail to improve.
        monitor: What should improve: "auc" or "log_loss". A log loss that clearly falls is progress in any case.
        callbacks: Keras callbacks.
        negative_rate: Train on this share of the negative rows. The probabilities stay those of all rows.
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled already.
        valid_sampled_rate: The same for `valid`.
        warm_start: A model or its file to go on from, with a grown vocabulary. It is left as it is.
        max_absent: Of its tokens that `source` lacks, so many a field are sure to keep their rows.
        checkpoint_dir: Where to keep a checkpoint. The same call goes on from it.
        strategy: A `MirroredStrategy` or `MultiWorkerMirroredStrategy`.
        seed: The same seed gives the same model.
        verbose: Show the schema and the progress.
        **options: For the builder, such as `embedding_dim=32`.

    Returns:
        The model. `model.history.history` holds the loss and the validation measures of each epoch.
    """
    check_positive(patience=patience, batch_size=1 if batch_size is None else batch_size)
    if monitor not in ("auc", "log_loss") or epochs < 0 or seed < 0:
        raise ValueError('monitor must be "auc" or "log_loss", and epochs and seed 0 or more.')
    if isinstance(warm_start, str | os.PathLike):
        warm_start = keras.saving.load_model(warm_start, compile=False)
    given = _given_model(model, warm_start, options)
    builder = None if given else _builder(model or "fmfm", options)
    sampled_rate, valid_sampled_rate = _rates(given, valid, negative_rate, sampled_rate, valid_sampled_rate)
    schema = preparing.known_schema(schema, given, label, inferring=bool(overrides or ignore or weight))
    if schema is None:
        source, schema = preparing.infer(source, label, overrides, ignore, weight, verbose)
    data = preparing.Data(source, valid, schema, negative_rate, sampled_rate, seed)
    kept_rate = negative_rate * sampled_rate
    strategy = strategy or tf.distribute.get_strategy()

    if isinstance(model, keras.Model):
        encoder = encoder_of(model)
    else:
        previous = encoder_of(warm_start) if warm_start else None
        encoder = FieldEncoder.fit(schema, data.training(), previous=previous, max_absent=max_absent)
    rows, held = data.encoded(encoder)
    del data, source  # and with them the parsed copy

    with strategy.scope(), seeded(seed):
        if warm_start:
            model = carried_over(warm_start, encoder)
        elif builder:
            model = builder(encoder, **options)
            bias = model.get_layer("probability").bias
            bias.assign(bias + math.log(kept_rate))  # it started at the click rate of the kept rows
        assert isinstance(model, keras.Model)
        holder_of(model).sampled_rate, holder_of(model).training_seed = sampled_rate, seed
        recipe = recipe_of(model, rows.rows)
        rate = learning_rate or recipe.learning_rate * (defaults.FINE_TUNE_RATE if warm_start else 1)
        optimizer = LazyAdam(rate, dense_share=recipe.dense_share)
        trainee = _trainee(model, optimizer, kept_rate, strategy, asked_rate=learning_rate is not None)

    if model.name == "deep_light" and not any(isinstance(callback, Prune) for callback in callbacks):
        callbacks = [*callbacks, Prune(epochs=1e-9) if warm_start else Prune()]
    plan = Plan(
        batch_size or recipe.batch_size,
        epochs,
        patience,
        monitor,
        valid_sampled_rate,
        decays=trainee is not model,
        pretrained=builder is None,
    )
    loop = Loop(trainee, rows, held, plan, callbacks, strategy, verbose)
    checkpoint = None
    if checkpoint_dir is not None:
        settings = dataclasses.asdict(plan) | {
            "seed": seed,
            "negative rows kept": kept_rate,
            "replicas": strategy.num_replicas_in_sync,
            "training data": [rows.digest(), encoder.digest],
            "validation data": held.digest(),
            "model": digest_of_config([layer for layer in model.layers if layer is not holder_of(model)]),
            "optimizer": digest_of_config([trainee.optimizer, trainee.loss]),
            "callbacks": [
                (c.pair_sparsity, c.mlp_sparsity, c.epochs, c.every) for c in callbacks if isinstance(c, Prune)
            ],
            "warm_start": digest_of_weights(warm_start) if warm_start else None,
        }
        checkpoint = Checkpoint(checkpoint_dir, settings, writes=loop.stepper.is_chief)
    model.history = keras.callbacks.History()
    model.history.history = loop.run(checkpoint)
    if epochs and trainee is not model:
        recentre(model, rows, kept_rate)
    return model


def recipe_of(model: keras.Model, rows: float) -> defaults.Recipe:
    return dataclasses.replace(encoder_of(model).recipe, rows=rows, row_numbers=numbers_a_row(model))


def _given_model(model: Any, warm_start: keras.Model | None, options: dict[str, Any]) -> keras.Model | None:
    if warm_start is not None and model not in (None, warm_start.name):
        raise ValueError("warm_start brings its own architecture. Leave out model=.")
    given = model if isinstance(model, keras.Model) else warm_start
    if given is not None:
        check_inputs(given)
        if options:
            raise TypeError(f"train got {list(options)}, but a builder's options do not apply to a built model.")
    return given


def _builder(name: Any, options: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name not in models.BUILDERS:
        raise ValueError(f"model must be a keras.Model or one of {', '.join(models.BUILDERS)}; got {name!r}.")
    builder = models.BUILDERS[name]
    known = models.options_of(name)
    if unknown := [option for option in options if option not in known]:  # before the data is read
        raise TypeError(f"Neither train nor {name} takes {unknown[0]!r}. The options of {name} are {', '.join(known)}.")
    return builder


def _rates(
    given: keras.Model | None, valid: Source | None, negative: float, sampled: float | None, valid_sampled: float | None
) -> tuple[float, float]:
    """The shares of negative rows that the training and the validation data have kept. A doubt is refused."""
    check_rates(negative_rate=negative, sampled_rate=sampled, valid_sampled_rate=valid_sampled)
    if sampled is None and given is not None and (earlier := holder_of(given).sampled_rate) != 1:
        raise ValueError(
            f"The model was trained on a file that kept {earlier} of its negative rows. Say whether this one "
            f"does too: sampled_rate={earlier}, or sampled_rate=1 if it is complete."
        )
    sampled = sampled or 1.0
    if valid is not None and valid_sampled is None and sampled != 1:
        raise ValueError(
            f"Say whether valid was down-sampled too: valid_sampled_rate={sampled}, or valid_sampled_rate=1 if not."
        )
    return sampled, sampled if valid is None else valid_sampled or 1.0


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws the seeds of initializers and dropout from Python's generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _trainee(
    model: keras.Model, optimizer: LazyAdam, kept_rate: float, strategy: tf.distribute.Strategy, asked_rate: bool
) -> keras.Model:
    """The model if the user compiled it, else a compiled twin on the same layers, so that it saves no optimizer."""
    if strategy.num_replicas_in_sync > 1 and not strategy.extended.variable_created_in_scope(model.weights[0].value):
        raise ValueError("Build the model inside `with strategy.scope():`, or pass a builder's name.")
    outputs = by_label(model, model.output)
    if model.compiled:
        if kept_rate != 1 or asked_rate:
            raise ValueError(
                "A compiled model keeps its own loss and optimizer, so learning_rate and the correction for "
                "down-sampling cannot apply. Pass it uncompiled."
            )
        trainee = model
    else:
        label = encoder_of(model).schema.label
        trainee = keras.Model(model.input, outputs[label] if isinstance(label, str) else outputs, name=model.name)
        loss = SampledCrossentropy(kept_rate)
        losses = loss if isinstance(label, str) else dict.fromkeys(outputs, loss)
        trainee.compile(optimizer, losses, jit_compile=False)
    if not trainee.optimizer.built:
        trainee.optimizer.build(trainee.trainable_weights)
    return trainee
