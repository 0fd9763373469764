"""`train`: from a source to a trained model."""

import os
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

import keras

from fmfm_keras import runtime
from fmfm_keras.features import Field, Schema
from fmfm_keras.features.labels import Labels
from fmfm_keras.models.loading import load_model
from fmfm_keras.runtime import Strategy
from fmfm_keras.sources import Source
from fmfm_keras.training.auto_model import best_of_candidates
from fmfm_keras.training.config import Config
from fmfm_keras.training.distribution import Distribution
from fmfm_keras.training.down_sampling import DownSampling
from fmfm_keras.training.pretrained import TokenVectors, frozen_fields
from fmfm_keras.training.resume import opened_run
from fmfm_keras.training.start import AUTO, SchemaOptions, start_for


def train(
    source: Source,
    label: Labels | None = None,
    *,
    valid: Source | None = None,
    model: str | keras.Model | None = None,
    schema: Schema | None = None,
    overrides: Sequence[Field] = (),
    ignore: Sequence[str] = (),
    weight: str | None = None,
    time: str | bool | None = None,
    memory: bool | None = None,
    time_budget: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = None,
    monitor: str = "auc",
    callbacks: Sequence[keras.callbacks.Callback] = (),
    negative_rate: float = 1.0,
    sampled_rate: float | None = None,
    valid_sampled_rate: float | None = None,
    warm_start: keras.Model | str | os.PathLike[str] | None = None,
    max_absent: int | None = None,
    pretrained: Mapping[str, Source] | None = None,
    freeze: bool | Sequence[str] = False,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    strategy: Strategy | None = None,
    seed: int = 0,
    verbose: bool = True,
    **options: Any,
) -> keras.Model:
    """Train until validation stops improving, and return the model with its best weights.

    Args:
        source: The training data. It is parsed once.
        label: The label column, a `Label`, or a list of those. The schema is then inferred and shown.
        valid: The validation data. By default about a tenth of the rows, or 500,000, is held out. A model that has
            trained before validates only on rows that are new to it. If too few are, it trains for two epochs.
        model: A builder's name, "fmfm" by default, or "auto" for the best of several, or their blend. Or a model
            built on `encoder.inputs()`, which is trained in place, with its own optimizer and loss if it is compiled.
        schema: In place of `label` and inference.
        overrides: Fields that inference takes as they are. A warm start adds those that the model lacks.
        ignore: Columns that inference leaves out. A warm start drops their fields.
        weight: A column of row weights, for an inferred schema.
        time: A column of timestamps or numbers. The latest rows then validate, and at the end are learned from too.
            Without it, or with False, the rows are drawn at random.
        memory: True adds count features: a `Counts` field for each label, of the ids and pairs whose counts tell
            most. Only "auto" does so by default. A warm start keeps those that the model has, and False drops them.
        time_budget: Seconds from the call after which the epochs end and no further candidate is tried. A last
            validation and the pass over the held-out rows follow.
        epochs: The most passes over the data, 100 by default.
        batch_size: Over all replicas. It follows from the data by default.
        learning_rate: At the start. It follows from the data by default. When validation stalls it falls, and
            the tables' `l2` rises.
        patience: How many validations in a row may fail to improve, 3 by default.
        monitor: What should improve: "auc" or "log_loss", which for a number are "r2" and "rmse". Of several labels
            all count, unless it names one, as in "bought" or "bought_log_loss". A loss that clearly falls is progress
            in any case.
        callbacks: Keras callbacks.
        negative_rate: Train on this share of the rows whose first label is 0. The predictions stay those of all rows.
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled already.
        valid_sampled_rate: The same for `valid`.
        warm_start: A model or its file to go on from, with a grown vocabulary. It is left as it is.
        max_absent: How many of its tokens per field keep their embeddings although `source` does not contain them.
            A million by default.
        pretrained: For some fields, a source of `token` and `vector` to start their embeddings from.
        freeze: Keep those embeddings as they are: True for all of them, or a list of fields.
        checkpoint_dir: Where to keep a checkpoint. The same call goes on from it, and its
            `checkpoint-best.keras` is the model with the best weights so far.
        strategy: A `MirroredStrategy` or `MultiWorkerMirroredStrategy`. Give all workers the same source.
        seed: The same seed gives the same model.
        verbose: Show the schema and the progress.
        **options: For the builder, such as `embedding_dim=32`.

    Returns:
        The model. `model.history.history` holds the loss and the validation measures of each epoch.

    Raises:
        KeyboardInterrupt: On Ctrl-C. After the first validation, its `.model` holds the best weights so far.
        FloatingPointError: If training diverges. It has a `.model` too.
    """
    runtime.require_tensorflow_backend("fk.train", "train with Keras's own compile and fit on fk.dataset")
    runtime.refuse_forked_process()
    if time_budget is not None and not time_budget > 0:
        raise ValueError(f"time_budget takes seconds above 0, got {time_budget!r}.")
    deadline = None if time_budget is None else monotonic() + time_budget
    columns = SchemaOptions(label, schema, overrides, [ignore] if isinstance(ignore, str) else ignore, weight, memory)
    start = start_for(model, load_model(warm_start), columns, options)
    distribution = Distribution.of(strategy, start)
    vectors = {field: TokenVectors.read(table) for field, table in (pretrained or {}).items()}
    config = Config(
        start=start,
        source=source,
        valid=valid,
        time=time,
        columns=columns,
        max_absent=max_absent,
        pretrained=vectors,
        frozen=frozen_fields(freeze, vectors),
        sampling=DownSampling.of(negative_rate, sampled_rate, valid_sampled_rate, valid is not None, start),
        distribution=distribution,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        patience=patience,
        monitor=monitor,
        deadline=deadline,
        callbacks=callbacks,
        seed=seed,
        verbose=verbose and distribution.workers.is_chief,
    )
    if model == AUTO and warm_start is None:
        return best_of_candidates(config, checkpoint_dir)
    with opened_run(config, checkpoint_dir) as run:
        data = run.prepare_data()
        trainer = run.build_trainer(data)
        trainer.fit()
        trainer.learn_held_out_rows(trainer.model)  # only with time= or in a warm start
        return run.result(trainer.model)
