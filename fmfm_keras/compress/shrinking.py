"""`shrink`: the same model with a size for each field."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.compress.pca import principal_bases
from fmfm_keras.compress.projection import project, project_rows, smaller_model
from fmfm_keras.features import Schema, encoder_of, input_layer_of
from fmfm_keras.features.record import TrainingRecord
from fmfm_keras.models.cost import cost
from fmfm_keras.models.loading import load_model
from fmfm_keras.models.structure import quadratic_structures
from fmfm_keras.runtime import require_tensorflow_backend, tf
from fmfm_keras.scoring import evaluate
from fmfm_keras.sources import Source, Stored
from fmfm_keras.training.hyperparameters import recipe_of
from fmfm_keras.training.identity import digest_of_weights
from fmfm_keras.training.runs import seeded
from fmfm_keras.training.train import train


def shrink(
    model: keras.Model | str | os.PathLike[str],
    source: Source,
    *,
    valid: Source | None = None,
    variance: float = 0.95,
    method: str = "project",
    **options: Any,
) -> keras.Model:
    """A new FmFM in which each field keeps only the dimensions that it needs. `model` is left as it is.

    Args:
        model: A trained `fm`, `fwfm`, `fvfm` or `fmfm`, or its file.
        source: The data that it was trained on, down-sampled as it was then unless `sampled_rate` says otherwise.
        valid: The validation data that it was trained with, if any. Else it validates on the rows that it has not
            learned, and on none if there are too few.
        variance: The share of each field's variance to keep.
        method: "project" weighs each embedding by its count, projects the model and fine-tunes it briefly.
            "paper" weighs all alike and trains again from the start.
        **options: For `train`. `epochs=0` only projects.
    """
    require_tensorflow_backend("fk.shrink", "save the model and shrink it in a process that has")
    model = load_model(model)
    large, encoder = quadratic_structures(model, "shrink"), encoder_of(model)
    if not 0 < variance <= 1 or method not in ("project", "paper"):
        raise ValueError(
            f'variance must be a share in (0, 1], such as 0.95, and method "project" or "paper"; '
            f"got {variance!r} and {method!r}."
        )
    record = input_layer_of(model).record
    earlier = record or TrainingRecord()
    options = {"seed": earlier.seed, "sampled_rate": earlier.sampled_rate} | options
    if valid is None and method == "paper":
        options.setdefault("time", earlier.settings.get("split", {}).get("time"))
    bases = principal_bases(large[0].embedding, encoder.layout.counts if method == "project" else None, variance)
    with (options.get("strategy") or tf.distribute.get_strategy()).scope(), seeded(options["seed"]):
        small = smaller_model(large, encoder, bases)
    if method == "project":
        input_layer_of(small).record = earlier  # so that it validates on no row that `model` has learned
        project(large, small, bases)
        rate = defaults.FINE_TUNE_RATE * recipe_of(small, encoder.totals.rows).learning_rate
        options = {"epochs": defaults.FINE_TUNE_EPOCHS, "learning_rate": rate} | options
    else:  # a frozen table cannot be trained again
        table = large[0].embedding
        project_rows(table, quadratic_structures(small, "shrink")[0].embedding, bases, table.frozen_vocabularies)
    if options.get("checkpoint_dir"):  # a folder for each start, so that a sweep can share one
        options["checkpoint_dir"] = Path(options["checkpoint_dir"], digest_of_weights(small)[:16])
    return train(source, valid=valid, model=small, **options)


def shrink_sweep(
    model: keras.Model,
    source: Source,
    *,
    valid: Source,
    test: Source | None = None,
    variances: Sequence[float] = (0.99, 0.97, 0.95, 0.90, 0.85, 0.80),
    **options: Any,
) -> pa.Table:
    """The paper's table: a row for `model`, with variance 1, and one for each of `variances`.

    The columns are variance, mean_dim, parameters, flops, cached_flops, auc and log_loss. The last two are
    measured on `test`, which is taken to be complete, or else on `valid`. A number has rmse in their place, and with
    several labels each name begins with its label. `options` go to `shrink`.
    """
    require_tensorflow_backend("fk.shrink_sweep", "save the model and shrink it in a process that has")
    quadratic_structures(model, "shrink")
    encoder = encoder_of(model)
    source, valid = Stored(encoder.read(source), source), Stored(encoder.read(valid), valid)
    measured = valid if test is None else Stored(encoder.read(test), test)
    sampled_rate = (options.get("valid_sampled_rate") or 1.0) if test is None else 1.0
    options.setdefault("verbose", False)

    def row(variance: float, candidate: keras.Model) -> dict[str, float]:
        spent, measures = cost(candidate), evaluate(candidate, measured, sampled_rate=sampled_rate)
        return {
            "variance": variance,
            "mean_dim": float(np.mean(list(spent.embedding_dims.values()))),
            **{name: getattr(spent, name) for name in ("parameters", "flops", "cached_flops")},
            **_main_measures(measures, encoder.schema),
        }

    rows = [row(share, shrink(model, source, valid=valid, variance=share, **options)) for share in variances]
    return pa.Table.from_pylist([row(1.0, model), *rows])


def _main_measures(measures: dict[str, Any], schema: Schema) -> dict[str, float]:
    by_prefix = {"": measures} if isinstance(schema.label, str) else {f"{name}_": own for name, own in measures.items()}
    return {
        prefix + name: own[name]
        for prefix, own in by_prefix.items()
        for name in ("auc", "log_loss", "rmse")
        if name in own
    }
