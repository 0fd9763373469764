"""A copy of a trained model on a grown vocabulary."""

from typing import Any

import keras
import numpy as np
import pyarrow.compute as pc

from fmfm_keras.features import FieldEncoder, FieldInputs, encoder_of
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.layers.tables import TableLayer


def carried_over(model: keras.Model, encoder: FieldEncoder) -> keras.Model:
    """The model on `encoder`, which extends its own. A new token starts as "unknown", which it was so far."""
    old = encoder_of(model)
    copies: list[tuple[Any, Any]] = []

    def copy(layer: Any) -> Any:
        config = layer.get_config()
        if isinstance(layer, FieldInputs):
            config["encoder"] = encoder
        elif isinstance(layer, TableLayer) and layer.layout == old.layout:
            config["fields"] = encoder
            config["l2"] *= old.layout.rows / encoder.layout.rows  # the same pull on a feature of the same count
        if isinstance(layer, keras.layers.Layer):
            copies.append((layer, type(layer).from_config(config)))
            return copies[-1][1]
        return layer

    grown = keras.models.clone_model(model, clone_function=copy, recursive=True)
    sources = [_old_ids(*pair) for pair in zip(old.vocabularies.values(), encoder.vocabularies.values())]
    for layer, twin in copies:
        if isinstance(layer, TableLayer) and layer.layout == old.layout:
            twin.set_rows([rows[ids] for rows, ids in zip(layer.get_rows(), sources)])
        elif layer.weights:
            twin.set_weights(layer.get_weights())
    return grown


def _old_ids(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    if old.tokens is None:
        return np.arange(len(old))
    return np.concatenate([[0], pc.index_in(new.tokens, old.tokens).fill_null(-1).to_numpy() + 1])
