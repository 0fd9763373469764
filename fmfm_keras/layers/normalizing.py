"""Layer normalisation, without its weights."""

from keras import ops

from fmfm_keras.tensor import Tensor

_EPSILON = 1e-3  # as in Keras's `LayerNormalization`


def standardized(x: Tensor) -> Tensor:
    """To a mean of 0 and a variance of 1 along the last axis."""
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    return centred * ops.rsqrt(ops.mean(ops.square(centred), axis=-1, keepdims=True) + _EPSILON)
