"""Any model, without the work that only training needs."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from fmfm_keras import layers
from fmfm_keras.features import encoder_of
from fmfm_keras.layers.tables import TableLayer
from fmfm_keras.models.compaction import compact
from fmfm_keras.serving.tables import Tables, stored


class _StandIn(keras.layers.Layer):
    """Computes a layer's output in another way."""

    def __init__(self, layer: keras.layers.Layer, compute: Callable[[Any], Any]) -> None:
        super().__init__(name=layer.name, dtype=layer.dtype_policy, autocast=layer.autocast)
        self._compute, self._spec, self.built = compute, layer.compute_output_spec, True

    def call(self, inputs: Any) -> Any:
        return self._compute(inputs)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None

    def compute_output_spec(self, inputs: Any) -> Any:
        return self._spec(inputs)


def frozen(model: keras.Model, tables: Tables) -> keras.Model:
    """A twin that reads from `tables`, lacks what was pruned, and has FmFM's matrices laid out once and for all."""
    layout = encoder_of(model).layout

    def served(layer: Any) -> Any:
        layer = compact(layer)
        if isinstance(layer, TableLayer):
            read, check = tables.read_of(layer), layer.layout != layout  # the encoder gives no id out of range
            return _StandIn(layer, lambda features: layer.embed(features, layer.layout, read, check))
        if isinstance(layer, layers.Poly2Interaction) and layer.reduce:
            read = tables.read_of(layer)
            return _StandIn(layer, lambda features: layer.total(features, read))
        if isinstance(layer, layers.FieldMatrixInteraction) and layer.reduce and layer.uses_panels:
            panels = [stored(panel.numpy()) for panel in layer.panels()]
            return _StandIn(layer, lambda x: layer.total(x, [tf.cast(p, layer.compute_dtype) for p in panels]))
        return layer

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        return layer(*args) if isinstance(layer, _StandIn) and args else layer(*args, **kwargs)

    return keras.models.clone_model(model, clone_function=served, call_function=call)
