"""Builders: short functions that wire layers into a plain Keras model."""

import inspect
from collections.abc import Callable

import keras

from fmfm_keras.models.deep import (
    SHARED_OPTIONS,
    autoint,
    dcn,
    deep_fm,
    deep_light,
    fibinet,
    final_mlp,
    mask_net,
    opnn,
    wide_and_deep,
    xdeep_fm,
)
from fmfm_keras.models.multi_task import mmoe, ple
from fmfm_keras.models.parts import embedding_layer
from fmfm_keras.models.shallow import attentive_ffm, ffm, fm, fmfm, fvfm, fwfm, lr, poly2

_ALL = (
    lr,
    poly2,
    fm,
    ffm,
    fwfm,
    fvfm,
    fmfm,
    attentive_ffm,
    wide_and_deep,
    deep_fm,
    opnn,
    dcn,
    autoint,
    deep_light,
    xdeep_fm,
    fibinet,
    final_mlp,
    mask_net,
    mmoe,
    ple,
)

BUILDERS: dict[str, Callable[..., keras.Model]] = {builder.__name__: builder for builder in _ALL}


def options_of(name: str) -> list[str]:
    """The options that the builder `name` takes."""
    parameters = list(inspect.signature(BUILDERS[name]).parameters.values())[1:]
    own = [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
    return own if len(own) == len(parameters) else list(dict.fromkeys([*own, *SHARED_OPTIONS]))


__all__ = [
    "BUILDERS",
    "attentive_ffm",
    "autoint",
    "dcn",
    "deep_fm",
    "deep_light",
    "embedding_layer",
    "ffm",
    "fibinet",
    "final_mlp",
    "fm",
    "fmfm",
    "fvfm",
    "fwfm",
    "lr",
    "mask_net",
    "mmoe",
    "opnn",
    "ple",
    "poly2",
    "wide_and_deep",
    "xdeep_fm",
]
