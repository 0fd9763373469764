"""What a model costs to store and to run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from fmfm_keras import layers
from fmfm_keras.features.holder import encoder_of, require_model
from fmfm_keras.layers.tables import TableLayer
from fmfm_keras.models.caching import CachePlan
from fmfm_keras.models.compaction import compact
from fmfm_keras.models.structure import structure_of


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
    parts = list(_leaves(model))
    weights = list({id(weight): weight for layer in parts for weight in layer.weights}.values())
    tables = [layer for layer in parts if isinstance(layer, TableLayer) and not isinstance(layer, layers.FeatureLinear)]
    cached_flops = cached_bytes = None
    if (structure := structure_of(model)) and structure.is_quadratic:
        plan = CachePlan.of(structure, "flops")
        cached_flops, cached_bytes = plan.flops, 4 * (plan.numbers + structure.embedding.count_params())
    return Cost(
        sum(int(np.prod(weight.shape)) for weight in weights),
        sum(int(np.prod(weight.shape)) * np.dtype(weight.dtype).itemsize for weight in weights),
        sum(_flops(layer, model) for layer in parts),
        cached_flops,
        cached_bytes,
        dict(zip(tables[0].layout.names, tables[0].dims)) if tables else {},
    )


def _leaves(model: keras.Model) -> Iterator[Any]:
    for layer in model.layers:
        yield from _leaves(layer) if isinstance(layer, keras.Model) else [compact(layer)]


def _flops(layer: Any, model: keras.Model) -> int:
    if isinstance(layer, layers.AttentiveFFMInteraction) and layer.features is None:
        encoder = encoder_of(model)
        occurrences = sum(vocabulary.counts.sum() for vocabulary in encoder.vocabularies.values())
        return layer.flops(round(occurrences / encoder.totals.weight))
    if hasattr(layer, "flops"):
        return layer.flops()
    looks_up = isinstance(layer, TableLayer | keras.layers.Embedding)
    return 0 if looks_up or not layer.weights else 2 * layer.count_params()
