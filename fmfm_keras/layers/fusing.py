"""Pieces of a training step that XLA compiles, so that a chain of element-wise ops makes one pass over memory.

Inference never runs them, since TF Serving has no XLA. Each is compiled once for each shape.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fmfm_keras.layers.base import Tensor

_LONG = 64  # numbers in a last axis that XLA loops over at full speed
_WIDE = 256  # numbers in a row; with fewer, compiling takes longer than a short run saves


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = tf.function(function, jit_compile=True, autograph=False)

    def call(*args: Any) -> Any:
        compiled.get_concrete_function(*args)  # tracing for another layer's shapes is no mistake to warn of
        return compiled(*args)

    return call


def fused_if_wide(function: Callable[..., Any]) -> Callable[..., Any]:
    """`fused` where the rows of the first argument are long, and else the function as it is."""
    compiled = fused(function)
    return lambda x, *rest: (compiled if x.shape[1:].num_elements() >= _WIDE else function)(x, *rest)


def flat(x: Tensor) -> Tensor:
    """For a fused function's result. XLA loops over that, and a short last axis makes the loop ten times slower."""
    if x.shape.rank == 3:  # keeping the first axis spares it a division for each number
        return tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * x.shape[2]])
    return x if x.shape[-1] >= _LONG else tf.reshape(x, [-1])


def shaped_as(x: Tensor, model: Tensor) -> Tensor:
    return tf.ensure_shape(tf.reshape(x, tf.shape(model)), model.shape)


def sizes_from(first: int, an_octave: int) -> np.ndarray:
    """Evenly many sizes in each octave, from the power of two `first` up to the largest int32."""
    octaves = first << np.arange(32 - first.bit_length())
    return np.outer(octaves // an_octave, np.arange(an_octave, 2 * an_octave)).ravel().astype(np.int32)


def rounded_up(count: Tensor, sizes: np.ndarray) -> Tensor:
    """The first of `sizes` that holds `count`, for a shape that varies and should be compiled only a few times."""
    # As a sum, whose bound XLA can infer where it compiles the whole step.
    return sizes[0] + tf.reduce_sum(tf.cast(count > sizes[:-1], tf.int32) * np.diff(sizes))


_segment_sums = fused(lambda rows, owners, count: tf.math.unsorted_segment_sum(rows, owners, count))


def segment_sums(rows: Tensor, owners: Tensor, count: Tensor) -> Tensor:
    """`tf.math.unsorted_segment_sum`, several times as fast."""

    @tf.custom_gradient
    def sums(rows: Tensor) -> tuple[Tensor, Any]:
        return _segment_sums(rows, owners, count), lambda upstream: tf.gather(upstream, owners)

    return sums(rows)
