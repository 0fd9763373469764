"""The second step of a run: its model, its settings, and the compiled model that takes the steps."""

import contextlib
import math
import random
import threading
from collections.abc import Iterator
from dataclasses import replace

import keras

from fmfm_keras import defaults, models
from fmfm_keras.features import encoder_of
from fmfm_keras.layers._shared.abilities import abilities_of
from fmfm_keras.layers._shared.walking import walk
from fmfm_keras.models.click_model import ClickModel
from fmfm_keras.models.wiring import by_label, heads_of
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.callbacks import Prune
from fmfm_keras.training.losses import losses_for
from fmfm_keras.training.optimizers import LazyAdam
from fmfm_keras.training.preparing import PreparedData
from fmfm_keras.training.pretrained import fitting_dims, start_from
from fmfm_keras.training.settings import Settings, recipe_of
from fmfm_keras.training.warm_start import carried_over

_seeding = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws the seeds of initializers and dropout from Python's generator, which is put back afterwards."""
    with _seeding:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def build_model(arguments: Arguments, data: PreparedData) -> keras.Model:
    model = arguments.own_model or (
        carried_over(arguments.warm_start, data.encoder) if arguments.warm_start else _new_model(arguments, data)
    )
    start_from(model, arguments.pretrained, arguments.frozen, arguments.warm_start and encoder_of(arguments.warm_start))
    return model


def _new_model(arguments: Arguments, data: PreparedData) -> keras.Model:
    builder, options = models.BUILDERS[str(arguments.builder_name)], arguments.builder_options
    model = builder(data.encoder, **options)
    if "embedding_dim" not in options and (dims := fitting_dims(model, arguments.pretrained)):
        del model
        model = builder(data.encoder, dims, **options)
    first_head = heads_of(model)[data.encoder.schema.labels[0]]  # its bias began at the click rate of the kept rows
    first_head.bias.assign(first_head.bias + math.log(arguments.kept_rate))
    return model


def choose_settings(arguments: Arguments, model: keras.Model, data: PreparedData) -> Settings:
    recipe = replace(recipe_of(model, data.training.rows), workers=1 if arguments.batch_size else arguments.team.count)
    rate = arguments.learning_rate or recipe.learning_rate * _rate_factor(arguments, data)
    settings = Settings(
        batch_size=int(arguments.batch_size or recipe.batch_size),
        epochs=defaults.EPOCHS,
        patience=defaults.PATIENCE,
        monitor=arguments.monitor,
        learning_rate=None if arguments.own_model and model.compiled else float(rate),
        penalty_factor=_penalty_factor(arguments, data),
        start_is_candidate=arguments.starting_model is not None and not arguments.drops_a_field,
        pruning=_pruning(arguments, model),
        moves_numbers=not (arguments.own_model and model.compiled),
        ffm_rate_ratio=defaults.FFM_RATE_RATIO,
    )
    return with_asked_length(settings, arguments)


def _rate_factor(arguments: Arguments, data: PreparedData) -> float:
    """A warm start's rate follows how much data is new. An added field begins from nothing, and needs all of it."""
    if arguments.warm_start is None or encoder_of(arguments.warm_start).layout.names != data.encoder.layout.names:
        return 1.0
    return math.sqrt(data.training.rows / data.encoder.totals.rows)


def _penalty_factor(arguments: Arguments, data: PreparedData) -> float:
    """The usual penalty would wear away, in each warm start, what earlier days taught and today's rows do not repeat.

    Rows that come again, as in a rolling window, are trained on many times and do need it. So it follows their share.
    """
    if arguments.warm_start is None:
        return 1.0
    return max(data.learned_share, defaults.WARM_PENALTY)


def with_asked_length(settings: Settings, arguments: Arguments) -> Settings:
    """How long a run goes on may change when it is resumed."""
    asked = {"epochs": arguments.epochs, "patience": arguments.patience}
    return replace(settings, **{name: int(value) for name, value in asked.items() if value is not None})  # type: ignore[arg-type]


def _pruning(arguments: Arguments, model: keras.Model) -> dict[str, float] | None:
    if any(isinstance(callback, Prune) for callback in arguments.callbacks):
        return None
    pruned = {kind: share for layer in walk(model) for kind, share in abilities_of(layer).sparsity().items()}
    if arguments.warm_start and any(0 < share < 1 for share in pruned.values()):  # it stays as sparse as it is
        shares = {kind: share if share < 1 else 0.0 for kind, share in pruned.items()}
        return Prune(shares.get("pairs", 0.0), shares.get("mlp", 0.0), epochs=0).get_config()
    return Prune().get_config() if getattr(model, "is_pruned_in_training", False) else None


def pruning_callbacks(arguments: Arguments, settings: Settings) -> list[Prune]:
    """The one that the run adds, or else the user's own."""
    if settings.pruning:
        return [Prune(**settings.pruning)]  # type: ignore[arg-type]
    return [callback for callback in arguments.callbacks if isinstance(callback, Prune)]


def compiled(model: keras.Model, settings: Settings, kept_rate: float) -> keras.Model:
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
        trainee.compile(optimizer, by_key, loss_weights=weights, jit_compile=False)
    return trainee
