"""Runs a functional model in parts, so that the output of some of its layers can be computed in another way."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from fmfm_keras.core.layout import Features
from fmfm_keras.core.protocol import has_known_call
from fmfm_keras.tensor import Tensor

type StandIn = Callable[[Any], Any]
"""Takes a layer's input, as one tensor or a flat list, and gives its output."""


def replaceable_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """Those of the model's own graph that are known to compute what they say. Nested ones are not among them."""
    return [layer for layer in model.layers if has_known_call(layer)] if has_known_call(model) else []


def run_in_parts(
    model: keras.Model,
    features: Features,
    known: Mapping[keras.layers.Layer, Any],
    stand_ins: Mapping[keras.layers.Layer, StandIn] | None = None,
    training: bool = False,
) -> Any:
    """The model's outputs, without the first call of some of its `replaceable_layers`.

    Args:
        known: The outputs of some layers, which have been computed already.
        stand_ins: What computes the outputs of some others.
    """
    if not known and not stand_ins:
        return model(features, training=training)

    def run() -> Any:
        symbols = list(model.inputs)
        values: list[Tensor] = [keras.ops.cast(features[symbol.name], symbol.dtype) for symbol in symbols]
        for layer in model.layers:
            if layer in known:
                output = known[layer]
            elif stand_ins and layer in stand_ins:
                output = stand_ins[layer](keras.Function(symbols, layer.input)(values))
            else:
                continue
            symbols, values = symbols + keras.tree.flatten(layer.output), values + keras.tree.flatten(output)
        return keras.Function(symbols, model.output)(values)

    return _OneCall(model, run)(features, training=training)


class _OneCall(keras.layers.Layer):
    """Within a layer's call, Keras passes `training` on to the model's layers, and has cleared their losses."""

    def __init__(self, model: keras.Model, run: Callable[[], Any]) -> None:
        super().__init__(name=model.name, autocast=False)
        self.model, self._run, self.built = model, run, True

    def call(self, features: Features, training: bool = False) -> Any:
        return self._run()
