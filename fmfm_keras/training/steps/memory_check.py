"""Refuses a run whose weights, with all that training keeps beside them, cannot fit in memory."""

import math

import keras
import numpy as np

from fmfm_keras import limits
from fmfm_keras.core import backend

# The weight, Adam's two moments, its running average and the best so far.
TABLE_COPIES = 5
# Any other weight has a whole gradient too, and FmFM's matrices are laid out anew for each step.
OTHER_COPIES = 10

_ON_THE_HOST = 3  # beside an accelerator: the average, and two as the weights pass to or from it
_WAYS_OUT = "Lower embedding_dim, cut the vocabularies with min_count or max_size, or keep fewer fields or pairs=."


def require_memory_to_train(model: keras.Model) -> None:
    tables, others = (
        sum(_bytes(weight) for weight in model.trainable_weights if getattr(weight, "is_table", False) == is_table)
        for is_table in (True, False)
    )
    frozen = sum(map(_bytes, model.non_trainable_weights))
    what = f"Training {model.count_params():,} weights"
    if backend.accelerator_memory():  # where the average and the checkpoint's copy are not
        limits.require_memory(_ON_THE_HOST * (tables + others + frozen), what, _WAYS_OUT)
        backend.require_device_memory((TABLE_COPIES - 2) * tables + OTHER_COPIES * others + frozen, what, _WAYS_OUT)
    else:
        limits.require_memory(TABLE_COPIES * tables + OTHER_COPIES * others + 3 * frozen, what, _WAYS_OUT)


def _bytes(weight: keras.Variable) -> int:
    return math.prod(weight.shape) * np.dtype(weight.dtype).itemsize
