"""The one layer that owns the vocabularies."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from fmfm_keras import defaults
from fmfm_keras.features.encoder import FieldEncoder
from fmfm_keras.features.layout import Features
from fmfm_keras.features.schema import FORMAT_VERSION, check_format


@keras.saving.register_keras_serializable("fmfm_keras")
class FieldInputs(keras.layers.Layer):
    """Passes the features on, and carries the encoder into the saved model. `encoder.inputs()` makes it.

    In training it turns a small share of the ids into "unknown", so that a field with no rare token still
    learns what to do with one that it has never seen.

    Args:
        encoder: The encoder. A loaded layer gets it from the file's assets.
        unknown_rate: The share of ids to hide.
        sampled_rate: The share of the negative rows that the training file had kept. Later training reads it.
        training_seed: Of the run, so that `shrink` holds out the same rows.
        digest: Of the encoder, to recognise it and the weights that belong to it.
        format_version: Of the stored model.
    """

    def __init__(
        self,
        encoder: FieldEncoder | None = None,
        unknown_rate: float = defaults.UNKNOWN_RATE,
        sampled_rate: float = 1.0,
        training_seed: int = 0,
        digest: str = "",
        format_version: int = FORMAT_VERSION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        check_format(format_version, "The model")
        self.encoder = encoder
        self.unknown_rate = unknown_rate
        self.sampled_rate, self.training_seed = sampled_rate, training_seed
        self.digest = encoder.digest if encoder else digest
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, features: Features, training: bool = False) -> Features:
        features = dict(features)
        if training and self.unknown_rate:
            # Side by side, so that one draw serves all.
            ids = {key: part for key, part in features.items() if key.endswith("ids")}
            widths = [ops.shape(part)[1] for part in ids.values()]
            shape = (ops.shape(next(iter(ids.values())))[0], sum(widths))
            draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
            for (key, part), hidden in zip(ids.items(), tf.split(draws < self.unknown_rate, widths, 1)):
                hidden = tf.ensure_shape(hidden, part.shape)
                features[key] = ops.where(hidden, 0, part)
                if key == "ids" and "values" in features:
                    features["values"] = ops.where(hidden, 1.0, features["values"])
        return features

    def compute_output_spec(self, features: Features, training: bool = False) -> Features:
        return {key: keras.KerasTensor(value.shape, value.dtype) for key, value in features.items()}

    def save_assets(self, dir_path: str) -> None:
        if self.encoder is not None:
            self.encoder.save(dir_path)

    def load_assets(self, dir_path: str | None) -> None:
        if dir_path and Path(dir_path, "encoder.json").exists():
            encoder = FieldEncoder.load(dir_path)
            if encoder.digest != self.digest:
                raise ValueError("The vocabularies in this file are not those of the model.")
            self.encoder = encoder

    def save_own_variables(self, store: Any) -> None:
        store["digest"] = np.frombuffer(self.digest.encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        if np.array(store["digest"]).tobytes().decode() != self.digest:
            raise ValueError(
                "These weights were trained with other vocabularies, so their rows mean other tokens. Load the "
                "whole .keras file, or carry rows over by token with fk.train(..., warm_start=model)."
            )

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("unknown_rate", "sampled_rate", "training_seed", "digest")}
        return super().get_config() | options | {"format_version": FORMAT_VERSION}


def require_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"Expected a keras.Model, got {model!r}. keras.saving.load_model(path) reads a saved one.")


def holder_of(model: keras.Model) -> FieldInputs:
    require_model(model)
    holders = [layer for layer in model.layers if isinstance(layer, FieldInputs)]
    if len(holders) != 1:
        raise ValueError(
            "The model does not carry an encoder. Build it as a functional model on one call of "
            "`inputs, features = encoder.inputs()`, or with a builder such as fk.models.fmfm(encoder)."
        )
    return holders[0]


def encoder_of(model: keras.Model) -> FieldEncoder:
    """The encoder that `model` was built on."""
    encoder = holder_of(model).encoder
    if encoder is None:
        raise ValueError(
            "The model has lost its vocabularies, as clone_model and from_config do. Copy a model with "
            "model.save and keras.saving.load_model, or build it again on encoder.inputs()."
        )
    return encoder
