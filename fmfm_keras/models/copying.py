"""Copies of a model's layers, for a warm start or a blend."""

from collections.abc import Mapping

import keras
import numpy as np

from fmfm_keras.core.protocol import Growth, copy_weights
from fmfm_keras.layers.base import BaseLayer


class LayerCopies:
    """Makes the copies, and once a new graph has built them, gives them their weights.

    Args:
        vocabularies: For a user's `keras.layers.Embedding`, the vocabulary whose ids it has a row for.
    """

    def __init__(self, growth: Growth, vocabularies: Mapping[keras.layers.Layer, int] | None = None) -> None:
        self._growth, self._vocabularies = growth, vocabularies or {}
        self._copies: list[tuple[keras.layers.Layer, keras.layers.Layer]] = []

    def copy(self, layer: keras.layers.Layer, **changes: object) -> keras.layers.Layer:
        config = layer.grown_config(self._growth) if isinstance(layer, BaseLayer) else layer.get_config()
        if layer in self._vocabularies:
            config["input_dim"] = max(layer.input_dim, self._growth.new.sizes[self._vocabularies[layer]])
        copy = type(layer).from_config(config | changes)
        self._copies.append((layer, copy))
        return copy

    def hand_over_weights(self) -> None:
        for layer, copy in self._copies:
            if not copy.weights:
                continue
            if layer in self._vocabularies:
                old_ids = self._growth.old_ids[self._vocabularies[layer]]
                copy.set_weights([layer.get_weights()[0][np.pad(old_ids, (0, copy.input_dim - len(old_ids)))]])
            elif isinstance(layer, BaseLayer):
                layer.hand_weights_to(copy, self._growth)
            else:
                copy_weights(layer, copy)
