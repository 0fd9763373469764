"""The one walk over a model's layers."""

from collections.abc import Iterator, Mapping
from typing import overload

import keras


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """The layers directly within a model, or within a layer that holds others."""
    if isinstance(layer, keras.Model):
        return list(layer.layers)
    if isinstance(layer, keras.layers.InputLayer):  # of which there may be thousands
        return []
    attributes = vars(layer).values()
    return list({id(found): found for value in attributes for found in _layers_in(value)}.values())


def _layers_in(value: object) -> Iterator[keras.layers.Layer]:
    if isinstance(value, keras.layers.Layer):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _layers_in(item)


@overload
def walk(model: keras.layers.Layer) -> list[keras.layers.Layer]: ...
@overload
def walk[LayerType](model: keras.layers.Layer, kind: type[LayerType]) -> list[LayerType]: ...
def walk(model: keras.layers.Layer, kind: type = keras.layers.Layer) -> list[keras.layers.Layer]:
    """Every layer of some kind within `model`, at any depth, each once."""
    found: dict[int, keras.layers.Layer] = {}

    def visit(parent: keras.layers.Layer) -> None:
        for layer in sublayers(parent):
            if id(layer) not in found and layer is not model:
                found[id(layer)] = layer
                visit(layer)

    visit(model)
    return [layer for layer in found.values() if isinstance(layer, kind)]
