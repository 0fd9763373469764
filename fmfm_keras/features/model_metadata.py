"""The encoder and the training record that a model carries."""

import keras

from fmfm_keras.core.layout import Features
from fmfm_keras.core.walk import walk
from fmfm_keras.features.encoder import FieldEncoder, FieldInputs


def require_model(model: object) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"Expected a keras.Model, got {model!r}. keras.saving.load_model(path) reads a saved one.")


def input_layer_of(model: keras.Model) -> FieldInputs:
    require_model(model)
    input_layers = walk(model, FieldInputs)
    if len(input_layers) != 1:
        raise ValueError(
            "The model does not carry an encoder. Build it as a functional model on one call of "
            "`inputs, features = encoder.inputs()`, or with a builder such as fk.models.fmfm(encoder)."
        )
    return input_layers[0]


def encoder_of(model: keras.Model) -> FieldEncoder:
    """The encoder that `model` was built on."""
    encoder = input_layer_of(model).encoder
    if encoder is None:
        raise ValueError(
            "The model has lost its vocabularies, as clone_model and from_config do. Copy a model with "
            "model.save and keras.saving.load_model, or build it again on encoder.inputs()."
        )
    return encoder


def features_of(model: keras.Model) -> Features:
    """The symbolic features that the model's layers read. Keras keeps them as a list, in the order of their keys."""
    keys = sorted(spec.key for spec in encoder_of(model).layout.input_specs)
    return dict(zip(keys, keras.tree.flatten(input_layer_of(model).output), strict=True))
