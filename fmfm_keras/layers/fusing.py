"""Pieces of a training step that XLA compiles, so that a chain of element-wise ops makes one pass over memory.

Inference never runs them, since TF Serving has no XLA. Each is compiled once for each shape.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fmfm_keras.layers.base import Tensor

_WIDE = 256  # numbers in a row; with fewer, compiling takes longer than a short run saves


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = tf.function(function, jit_compile=True, autograph=False)

    def call(*args: Any) -> Any:
        compiled.get_concrete_function(*args)  # tracing for another layer's shapes is no mistake to warn of
        return compiled(*args)

    return call


def fused_if_wide(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose first argument has a row for each of the batch."""
    compiled = fused(function)
    return lambda x, *rest: (compiled if x.shape[1:].num_elements() >= _WIDE else function)(x, *rest)


def flat(x: Tensor) -> Tensor:
    """For a fused function's result. XLA loops over that, and a short last axis makes the loop ten times slower."""
    return tf.reshape(x, [-1])


def shaped_as(x: Tensor, model: Tensor) -> Tensor:
    return tf.ensure_shape(tf.reshape(x, tf.shape(model)), model.shape)
