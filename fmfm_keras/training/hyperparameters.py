"""`Settings`: what a run has chosen. A checkpoint holds them, so a resumed run does not follow later defaults."""

from dataclasses import dataclass, field, replace
from typing import Any

import keras

from fmfm_keras import defaults
from fmfm_keras.callbacks import Prune
from fmfm_keras.core.walk import walk
from fmfm_keras.features import encoder_of, input_layer_of
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.wiring import numbers_per_example
from fmfm_keras.training.config import Config
from fmfm_keras.training.data import PreparedData


@dataclass(frozen=True)
class Rules:
    """How a run answers to its validations. `defaults` describes each."""

    learning_rate_decay: float = field(default_factory=lambda: defaults.LEARNING_RATE_DECAY)
    penalty_growth: float = field(default_factory=lambda: defaults.PENALTY_GROWTH)
    average_decay: float = field(default_factory=lambda: defaults.AVERAGE_DECAY)
    least_fall: float = field(default_factory=lambda: defaults.LEAST_FALL)
    entropy_weight: float = field(default_factory=lambda: defaults.ENTROPY_WEIGHT)
    rows_between_checks: int = field(default_factory=lambda: defaults.ROWS_BETWEEN_CHECKS)
    most_checks: int = field(default_factory=lambda: defaults.MOST_CHECKS)


@dataclass(frozen=True)
class Settings:
    """The settings of a run.

    Attributes:
        learning_rate: At the start. None for a model that the user compiled, whose rate and penalty stay as they are.
        penalty_factor: What the tables' `l2` is multiplied by at the start.
        token_damping: The strength of `TokenDamping`. Rows that were learned before lower it, as they repeat the past.
        start_is_candidate: Whether the weights at the start may be kept as the best.
        pruning: The arguments of the `Prune` callback that the run adds, if any.
        dense_share: Of the learning rate, for the weights that are no tables.
        table_momentum: As in `LazyAdam`.
        may_use_kernels: False for a run that began on plain ops, whose random draws the kernels do not repeat.
    """

    batch_size: int
    epochs: int
    patience: int
    monitor: str
    learning_rate: float | None
    start_is_candidate: bool
    pruning: dict[str, float] | None
    rules: Rules = field(default_factory=Rules)
    dense_share: float = 1.0
    table_momentum: bool = False
    may_use_kernels: bool = True
    penalty_factor: float = 1.0
    token_damping: float = 0.0


def chosen_settings(config: Config, model: keras.Model, data: PreparedData) -> Settings:
    start, rows = config.start, data.training.rows
    recipe = replace(recipe_of(model, rows), workers=1 if config.batch_size else config.distribution.workers.count)
    rate = config.learning_rate or recipe.learning_rate * start.rate_factor(data.encoder, rows)
    settings = Settings(
        batch_size=int(config.batch_size or recipe.batch_size),
        epochs=defaults.EPOCHS,
        patience=defaults.PATIENCE,
        monitor=config.monitor,
        learning_rate=None if start.is_compiled else float(rate),
        penalty_factor=start.penalty_factor(data.learned_share),
        token_damping=1 - data.learned_share if start.is_warm else 0.0,
        start_is_candidate=start.model is not None and not start.drops_a_field,
        pruning=_pruning(config, model),
    )
    return with_asked_length(settings, config)


def with_asked_length(settings: Settings, config: Config) -> Settings:
    """How long a run goes on may change when it is resumed."""
    asked = {"epochs": config.epochs, "patience": config.patience}
    return replace(settings, **{name: int(value) for name, value in asked.items() if value is not None})  # type: ignore[arg-type]


def _pruning(config: Config, model: keras.Model) -> dict[str, float] | None:
    if any(isinstance(callback, Prune) for callback in config.callbacks):
        return None
    pruned = {kind: share for layer in walk(model, BaseLayer) for kind, share in layer.sparsity().items()}
    if config.start.is_warm and any(0 < share < 1 for share in pruned.values()):  # it stays as sparse as it is
        shares = {kind: share if share < 1 else 0.0 for kind, share in pruned.items()}
        return Prune(shares.get("pairs", 0.0), shares.get("mlp", 0.0), epochs=0).get_config()
    return Prune().get_config() if getattr(model, "is_pruned_in_training", False) else None


def recipe_of(model: keras.Model, rows: float) -> defaults.Recipe:
    return replace(encoder_of(model).recipe, rows=rows, numbers_per_example=numbers_per_example(model))


def settings_of(model: keras.Model) -> dict[str, Any]:
    """What `train` chose for a model, by the names of its arguments. The model's file holds them too.

    Returns:
        `batch_size` and `learning_rate`. For a model with tables `l2`, as the run began with it, and `dropout`.
        After `model="auto"` also `tried`, with each candidate's measures in validation, and the `reason` of the choice.
    """
    record = input_layer_of(model).record
    if record is None or not record.settings:
        raise ValueError("The model holds no settings. It has them once fk.train, from version 0.3 on, has trained it.")
    chosen = {name: record.settings[name] for name in ("batch_size", "learning_rate")}
    if tables := walk(model, TableLayer):
        widest = max(tables, key=lambda table: table.numbers_per_example())
        chosen |= {"l2": widest.l2 * record.settings.get("penalty_factor", 1.0), "dropout": widest.dropout}
    return chosen | {name: record.settings[name] for name in ("tried", "reason") if name in record.settings}
