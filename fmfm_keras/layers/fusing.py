"""Pieces of a training step that XLA compiles, so that a chain of element-wise ops makes one pass over memory.

Inference never runs them, since TF Serving has no XLA. Each is compiled once for each shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from fmfm_keras.layers.base import Tensor


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


class Form:
    """A score with a hand-written gradient. Weights must be among the inputs, or they would get no gradient.

    Args:
        forward: Takes the inputs, and gives the score and one tensor for the way back.
        backward: Takes the score's gradient, that tensor and the inputs, and gives a gradient for each input.
        fuse: Whether training compiles the two.
    """

    def __init__(
        self, forward: Callable[..., tuple[Tensor, Tensor]], backward: Callable[..., Sequence[Any]], fuse: bool = True
    ) -> None:
        self._plain = forward
        self._forward = fused(forward) if fuse else forward
        self._backward = fused(backward) if fuse else backward

    def __call__(self, *inputs: Tensor, training: bool) -> Tensor:
        if not training:
            return self._plain(*inputs)[0]

        @tf.custom_gradient
        def score(*inputs: Tensor) -> tuple[Tensor, Any]:
            result, kept = self._forward(*inputs)
            return result, lambda upstream: self._backward(upstream, kept, *inputs)

        return score(*map(tf.convert_to_tensor, inputs))
