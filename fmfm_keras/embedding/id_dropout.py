"""Turns a share of the ids into "unknown" in training, so that a field with no rare token still learns that id."""

import keras
from keras import ops

from fmfm_keras.core.layout import Features


def with_hidden_ids(features: Features, rate: float, generator: keras.random.SeedGenerator) -> Features:
    keys = [key for key, tensor in features.items() if keras.backend.is_int_dtype(tensor.dtype)]
    widths = [ops.shape(features[key])[1] for key in keys]
    # One draw serves all tensors, side by side.
    draws = keras.random.uniform((ops.shape(features[keys[0]])[0], sum(widths)), dtype="float32", seed=generator)
    hidden, start = dict(features), 0
    for key, width in zip(keys, widths):
        is_hidden = ops.reshape(draws[:, start : start + width] < rate, ops.shape(features[key]))
        hidden[key] = ops.where(is_hidden, ops.zeros_like(features[key]), features[key])
        if key == "ids" and "values" in features:
            hidden["values"] = ops.where(is_hidden, ops.ones_like(features["values"]), features["values"])
        start += width
    return hidden
