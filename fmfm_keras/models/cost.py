"""What a model costs to store and to run."""

from collections.abc import Iterator
from dataclasses import dataclass

import keras
import numpy as np

from fmfm_keras.core.walk import sublayers, walk
from fmfm_keras.features import FieldInputs, encoder_of, require_model
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.models.caching import CachePlan
from fmfm_keras.models.structure import are_quadratic, structures_of
from fmfm_keras.models.wiring import by_label


@dataclass(frozen=True)
class Cost:
    """The cost of a model as it is exported, without what was pruned.

    Attributes:
        parameters: The weights.
        bytes: What they take.
        flops: Multiplications and additions for one prediction, counted as in the FmFM paper. A list counts as
            one feature, but for `attentive_ffm` as its mean length. Other people's layers count two a weight.
        cached_flops: The same with `cache="flops"`. None for a model that the cache does not fit.
        cached_bytes: What the tables take then.
        embedding_dims: Each field's size, by its name.
    """

    parameters: int
    bytes: int
    flops: int
    cached_flops: int | None
    cached_bytes: int | None
    embedding_dims: dict[str, int]


def cost(model: keras.Model) -> Cost:
    """Count the weights, bytes and FLOPs of a model."""
    require_model(model)
    parts = [(isinstance(layer, BaseLayer) and layer.compacted()) or layer for layer in _counted_layers(model)]
    weights = list({id(weight): weight for layer in parts for weight in layer.weights}.values())
    dims = (layer.embedding_dims() for layer in walk(model, BaseLayer))
    features = _mean_features(model)
    cached_flops = cached_bytes = None
    structures = structures_of(model) if _answers_to_its_schema(model) else None
    if structures and are_quadratic(structures):
        plans = [CachePlan.of(structure, "flops") for structure in structures.values()]
        embedding = next(iter(structures.values())).embedding
        cached_flops = sum(plan.flops for plan in plans)
        cached_bytes = 4 * (sum(plan.numbers for plan in plans) + embedding.count_params())
    return Cost(
        sum(int(np.prod(weight.shape)) for weight in weights),
        sum(int(np.prod(weight.shape)) * np.dtype(weight.dtype).itemsize for weight in weights),
        sum(_flops(layer, features) for layer in parts),
        cached_flops,
        cached_bytes,
        next(filter(None, dims), {}),
    )


def _flops(layer: keras.layers.Layer, features: int) -> int:
    if isinstance(layer, BaseLayer):
        return layer.flops(features)
    return 0 if isinstance(layer, keras.layers.Embedding) or not layer.weights else 2 * layer.count_params()


def _counted_layers(parent: keras.layers.Layer) -> Iterator[keras.layers.Layer]:
    """Nested models are opened. So are a user's layers that hold ours and have no weights beside them."""
    for layer in sublayers(parent):
        within = sum(len(part.weights) for part in sublayers(layer))
        is_wrapper = not isinstance(layer, BaseLayer) and walk(layer, BaseLayer) and within == len(layer.weights)
        yield from _counted_layers(layer) if isinstance(layer, keras.Model) or is_wrapper else [layer]


def _mean_features(model: keras.Model) -> int:
    """In an example of the training data, where the model carries an encoder."""
    for input_layer in walk(model, FieldInputs):
        if input_layer.encoder:
            counts = (vocabulary.counts.sum() for vocabulary in input_layer.encoder.vocabularies.values())
            return round(sum(counts) / input_layer.encoder.totals.weight)
    return 0


def _answers_to_its_schema(model: keras.Model) -> bool:
    """`cost` takes any Keras model, also one with no encoder or with outputs that are no labels."""
    try:
        encoder_of(model)
        return bool(by_label(model, model.output))
    except ValueError, AttributeError:
        return False
