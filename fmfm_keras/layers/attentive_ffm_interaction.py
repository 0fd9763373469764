from typing import Any

import tensorflow as tf
from keras import ops

from fmfm_keras.layers import forms
from fmfm_keras.layers.base import Tensor, TermLayer, check_counts, is_list_of_shapes, register


@register
class AttentiveFFMInteraction(TermLayer):
    """FFM with learned in place of given fields. It has no weights, and takes any bag of features.

    A feature has keys A and values V, with a row for each of its slots. For a pair, T = A_i A_jᵀ. The softmax
    of T's row sums mixes the rows of V_i, that of its column sums mixes those of V_j, and the pair scores the
    dot product of the two mixes, times x_i x_j.

    Args:
        key_dim: How many of a slot's numbers, from the first, are its key. Half by default.

    Input: `(batch, features, slots, key_dim + dim)`, or a list of that and the values x, `(batch, features)`,
    as `BagEmbedding` gives it. Output: `(batch, 1)`. Time and memory grow with the square of the features.
    """

    def __init__(self, key_dim: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, key_dim=1 if key_dim is None else key_dim)
        self.key_dim = key_dim

    def build(self, input_shape: Any) -> None:
        shape = input_shape[0] if is_list_of_shapes(input_shape) else input_shape
        if len(shape) != 4 or shape[1] == 1 or shape[3] <= (self.key_dim or 1):
            raise ValueError(
                "AttentiveFFMInteraction takes (batch, features, slots, key_dim + dim) with at least 2 features, "
                f"got {input_shape}. Write AttentiveFFMInteraction(4)(BagEmbedding(encoder, 4 + 8)(features))."
            )
        self.features, self._slots, self._width = shape[1:]
        self._split = self.key_dim or self._width // 2

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        vectors, x = inputs if isinstance(inputs, list | tuple) else (inputs, None)
        keys, values = forms.pieces(vectors, [self._split, self._width - self._split], axis=3)
        batch, count = ops.shape(vectors)[:2]
        # T's row sums are A_i times the sum of A_j's rows.
        sums = tf.matmul(
            ops.reshape(keys, (batch, count * self._slots, self._split)), ops.sum(keys, axis=2), transpose_b=True
        )
        sums = ops.reshape(sums, (batch, count, self._slots, count))
        attention = ops.exp(sums - ops.stop_gradient(tf.reduce_max(sums, axis=2, keepdims=True)))  # (batch, i, slot, j)
        scale = (1 - tf.eye(count, dtype=sums.dtype))[:, None] / ops.sum(attention, axis=2, keepdims=True)
        scale = scale if x is None else scale * x[:, :, None, None]
        mixes = tf.matmul(attention * scale, values, transpose_a=True)  # (batch, i, j, dim)
        # This counts each pair twice. Holding one side fixed gives the gradient of the half, in half the time.
        fixed = tf.stop_gradient if training else tf.identity
        twice = ops.sum(mixes * fixed(ops.swapaxes(mixes, 1, 2)), axis=(1, 2, 3))[:, None]
        return twice - 0.5 * fixed(twice)

    def flops(self, features: int = 0) -> int:
        count = self.features or features
        return count * (count - 1) // 2 * (4 * self._slots * self._width + 2 * (self._width - self._split))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"key_dim": self.key_dim}
