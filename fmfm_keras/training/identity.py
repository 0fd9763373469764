"""What tells one run from another: the arguments that decide its outcome, but none of the defaults."""

import hashlib
import json
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import keras
import numpy as np

from fmfm_keras.callbacks import Prune
from fmfm_keras.core.walk import walk
from fmfm_keras.features.labels import as_labels
from fmfm_keras.features.record import TrainingRecord
from fmfm_keras.training.config import Config
from fmfm_keras.training.start import NewModel, Start

type Identity = dict[str, object]

# Keras numbers names as it goes, and moves its classes between modules.
_NO_SETTINGS = ("name", "shared_object_id", "module", "registered_name", "build_config", "format_version")

_WEIGHTS, _OPTIMIZER = "the starting model's weights", "the optimizer"


@dataclass(frozen=True)
class _Beginning:
    """How a model began the run that trained it in place, and the digest of the weights that it was left with."""

    identity: Identity
    record: TrainingRecord | None
    digest_after: str


_beginnings = weakref.WeakKeyDictionary[keras.Model, _Beginning]()


def identity_of(config: Config) -> Identity:
    start, asked = config.start, config.columns
    own, schema = start.model if start.is_in_place else None, asked.schema
    builder: list[object] = [start.builder, start.builder_options] if isinstance(start, NewModel) else [None, {}]
    identity = {
        "the schema": [
            schema.to_dict() | {"format_version": None} if schema else None,
            [label.stored() for label in as_labels(asked.label)] if asked.label else None,
            [field.to_dict() for field in asked.overrides],
            asked.ignore,
            asked.weight,
            config.max_absent,
        ],
        "the model": _settings_of(_own_layers(own)) if own else builder,
        _WEIGHTS: start.model and digest_of_weights(start.model),
        _OPTIMIZER: _settings_of([own.optimizer, own.loss]) if own and own.compiled else config.learning_rate,
        "pretrained": [[field, given.digest(), field in config.frozen] for field, given in config.pretrained.items()],
        "batch_size": config.batch_size,
        "monitor": config.monitor,
        "seed": config.seed,
        "time": config.time,
        "memory": asked.memory,
        "the down-sampling": [config.sampling.by_train, config.sampling.in_training, config.sampling.in_validation],
        "the replicas": config.distribution.strategy.num_replicas_in_sync,
        "the pruning": [callback.get_config() for callback in config.callbacks if isinstance(callback, Prune)],
    }
    if beginning := _beginning_of(own):
        before = beginning.identity
        identity[_WEIGHTS] = before[_WEIGHTS]
        if isinstance(now := identity[_OPTIMIZER], dict) and isinstance(then := before[_OPTIMIZER], dict):
            now |= {path: value for path, value in then.items() if path.endswith("/learning_rate")}
    return json.loads(json.dumps(identity, default=_as_json))


def differences(stored: Mapping[str, object], asked: Mapping[str, object]) -> list[str]:
    """The names under which they differ. An option that only one version of Keras has is no difference."""

    def differ(one: object, other: object) -> bool:
        if isinstance(one, dict) and isinstance(other, dict):
            return any(one[path] != other[path] for path in one.keys() & other.keys())
        return one != other

    return [name for name in stored.keys() & asked.keys() if differ(stored[name], asked[name])]


def digest_of_weights(model: keras.Model) -> str:
    state = hashlib.sha256()
    for weight in model.weights:
        state.update(np.ascontiguousarray(weight.numpy()).data)
    return state.hexdigest()


def remember_start(model: keras.Model, identity: Identity, record: TrainingRecord | None) -> None:
    """A model that was trained in place may be passed again to go on, though its weights and its rate have moved."""
    _beginnings[model] = _Beginning(identity, record, digest_of_weights(model))


def record_at_start(start: Start) -> TrainingRecord | None:
    """What the model had learned when the run began that is now resumed."""
    beginning = _beginning_of(start.model) if start.is_in_place else None
    return beginning.record if beginning else start.record


def _beginning_of(model: keras.Model | None) -> _Beginning | None:
    """None if its weights have been changed since."""
    beginning = _beginnings.get(model) if model else None
    return beginning if beginning and beginning.digest_after == digest_of_weights(model) else None


def _own_layers(model: keras.Model) -> list[keras.layers.Layer]:
    return [layer for layer in walk(model) if not isinstance(layer, keras.Model)]


def _settings_of(objects: list[object]) -> dict[str, object]:
    """The values in the objects' configs, each by its path."""

    def leaves(config: object, path: str) -> Iterator[tuple[str, object]]:
        if isinstance(config, dict):
            for key in config.keys() - _NO_SETTINGS:
                yield from leaves(config[key], f"{path}/{key}")
        elif isinstance(config, list | tuple) and any(isinstance(item, dict) for item in config):
            for number, item in enumerate(config):
                yield from leaves(item, f"{path}/{number}")
        else:
            yield path, config

    return dict(leaves([_config_of(part) for part in objects], ""))


def _config_of(part: object) -> object:
    try:
        return keras.saving.serialize_keras_object(part)
    except NotImplementedError:  # a user's layer without get_config
        return {"class_name": type(part).__name__}


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return getattr(value, "__name__", None) or type(value).__name__
