from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from fmfm_keras.layers import forms
from fmfm_keras.layers.base import Embeddings, KernelLayer, Tensor, TermLayer, check_counts, register


@register
class FieldAttention(TermLayer, KernelLayer):
    """AutoInt (Song et al. 2019): self-attention over the fields, x ← ReLU(attention(x) + xW), then one linear unit.

    The attention is that of Keras's `MultiHeadAttention`, so unlike the paper's it divides the scores by √head_dim
    and projects the joined heads once more.

    Args:
        depth: The number of attention layers.
        heads: The heads in each.
        head_dim: The size of a head.
        kernel_initializer: For each kernel.
        kernel_regularizer: For each kernel.
        kernel_constraint: For each kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`. Output: `(batch, 1)`.
    """

    fewest_fields = 2
    needs_equal_dims = True

    def __init__(self, depth: int = 2, heads: int = 2, head_dim: int = 16, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, depth=depth, heads=heads, head_dim=head_dim)
        self.depth, self.heads, self.head_dim = depth, heads, head_dim

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        width = self.heads * self.head_dim
        self.attentions, self.residuals = [], []
        for dim in (self.dims[0], *[width] * (self.depth - 1)):
            attention = keras.layers.MultiHeadAttention(
                self.heads,
                self.head_dim,
                use_bias=False,
                output_shape=(width,),
                dtype=self.dtype_policy,
                **self._kernel_options(),
            )
            shape = (None, len(self.dims), dim)
            attention.build(shape, shape)
            attention.trainable = self.trainable  # as an argument, it would not reach the layers within
            self.attentions.append(attention)
            self.residuals.append(self._dense(width, dim, use_bias=False))
        self.logit = self._dense(1, len(self.dims) * width, use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        x = ops.reshape(self._flat(inputs), (-1, self.dims[0]))  # a row for each field
        for attention, residual in zip(self.attentions, self.residuals):
            x = ops.relu(sum(self._heads(attention, x), residual(x)))
        return forms.unit(self.logit, ops.reshape(x, (-1, len(self.dims) * x.shape[1])), training)

    def _heads(self, attention: keras.layers.MultiHeadAttention, x: Tensor) -> Iterator[Tensor]:
        """Each head's share of `attention(x, x)`. Taken one by one they need no transposes, which halves the time."""
        if attention.query_dense.quantization_mode:  # only Keras can read its kernels
            fields = ops.reshape(x, (-1, len(self.dims), x.shape[1]))
            yield ops.reshape(attention(fields, fields), (-1, self.heads * self.head_dim))
            return
        parts = (attention.query_dense, attention.key_dense, attention.value_dense)
        into = [ops.unstack(part.kernel, axis=1) for part in parts]
        for *kernels, out in zip(*into, ops.unstack(attention.output_dense.kernel)):
            kernels[0] *= self.head_dim**-0.5
            queries, keys, values = (ops.reshape(x @ k, (-1, len(self.dims), self.head_dim)) for k in kernels)
            mixes = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ values
            yield ops.reshape(mixes, (-1, self.head_dim)) @ out

    def flops(self) -> int:
        fields, last = len(self.dims), self.logit.count_params()
        mixing = self.depth * 4 * fields * fields * self.heads * self.head_dim
        return 2 * fields * (self.count_params() - last) + mixing + 2 * last

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"depth": self.depth, "heads": self.heads, "head_dim": self.head_dim}
