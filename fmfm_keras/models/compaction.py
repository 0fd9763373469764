"""Layers without the pairs and the hidden units that pruning has zeroed."""

from typing import Any

import numpy as np

from fmfm_keras import layers
from fmfm_keras.layers.base import KernelLayer
from fmfm_keras.layers.pairs import QuadraticLayer


def compact(layer: Any) -> Any:
    """A smaller layer with the same output, or `layer` itself if nothing in it was pruned."""
    if isinstance(layer, layers.MLP):
        return _compact_mlp(layer)
    if isinstance(layer, QuadraticLayer) and isinstance(layer, KernelLayer) and layer.reduce and layer.is_quadratic:
        return _compact_pairs(layer)
    return layer


def _remade(layer: Any, weights: list[np.ndarray], **changes: Any) -> Any:
    twin = type(layer).from_config(layer.get_config() | changes)
    twin.build([(None, dim) for dim in layer.dims])
    twin.set_weights([values.reshape(weight.shape) for values, weight in zip(weights, twin.weights, strict=True)])
    return twin


def _compact_pairs(layer: Any) -> Any:
    kept = layer.pair_strengths() > 0
    if kept.all() or not kept.any():
        return layer
    kernel = layer.kernel.numpy().ravel()[np.repeat(kept, layer.pair_sizes())]
    return _remade(layer, [kernel], pairs=np.array(layer.field_pairs)[kept].tolist())


def _compact_mlp(mlp: layers.MLP) -> layers.MLP:
    kernels = [dense.kernel.numpy() for dense in (*mlp.hidden, mlp.logit)]
    used = [kernel.any(axis=1) for kernel in kernels[1:]]
    if all(units.all() for units in used) or not all(units.any() for units in used):
        return mlp
    weights, inputs = [], np.ones(sum(mlp.dims), bool)
    for dense, kernel, units in zip(mlp.hidden, kernels, used):
        weights += [kernel[inputs][:, units], dense.bias.numpy()[units]]
        inputs = units
    return _remade(mlp, [*weights, kernels[-1][inputs]], units=[int(units.sum()) for units in used])
