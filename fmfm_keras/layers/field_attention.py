from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core.protocol import Growth, register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts, linear_unit
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.tensor import Tensor


@register
class FieldAttention(BaseLayer):
    """AutoInt (Song et al. 2019): self-attention over the fields, x ← ReLU(attention(x) + xW), then one linear unit.

    The attention is that of Keras's `MultiHeadAttention`, so unlike the paper's it divides the scores by √head_dim
    and projects the joined heads once more.

    Args:
        depth: The number of attention layers.
        heads: The heads in each.
        head_dim: The size of a head.
        attended: Only so many of the fields, from the first, are attended to. A warm start that adds a field sets it.
        kernel_initializer: For each kernel.
        kernel_regularizer: For each kernel.
        kernel_constraint: For each kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`. Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(
        self, depth: int = 2, heads: int = 2, head_dim: int = 16, attended: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_counts(self, depth=depth, heads=heads, head_dim=head_dim)
        self.depth, self.heads, self.head_dim, self.attended = depth, heads, head_dim, attended

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, fewest=2, equal=True)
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
            self.residuals.append(self._add_dense(width, dim, use_bias=False))
        self.logit = self._add_dense(1, len(self.dims) * width, use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        x = ops.reshape(joined(inputs, self.dims), (-1, self.dims[0]))  # a row for each field
        for attention, residual in zip(self.attentions, self.residuals):
            x = ops.relu(sum(self._heads(attention, x), residual(x)))
        return linear_unit(self.logit, ops.reshape(x, (-1, len(self.dims) * x.shape[1])), training)

    def _heads(self, attention: keras.layers.MultiHeadAttention, x: Tensor) -> Iterator[Tensor]:
        """Each head's share of `attention(x, x)`. Taken one by one they need no transposes, which halves the time."""
        if attention.query_dense.quantization_mode:  # only Keras can read its kernels
            fields = ops.reshape(x, (-1, len(self.dims), x.shape[1]))
            yield ops.reshape(attention(fields, fields[:, : self.attended]), (-1, self.heads * self.head_dim))
            return
        parts = (attention.query_dense, attention.key_dense, attention.value_dense)
        into = [ops.unstack(ops.cast(part.kernel, x.dtype), axis=1) for part in parts]
        for query, key, value, out in zip(*into, ops.unstack(ops.cast(attention.output_dense.kernel, x.dtype))):
            queries, keys, values = (
                ops.reshape(ops.matmul(x, kernel), (-1, len(self.dims), self.head_dim))
                for kernel in (query * self.head_dim**-0.5, key, value)
            )
            if self.attended:
                keys, values = keys[:, : self.attended], values[:, : self.attended]
            mixes = ops.matmul(ops.softmax(ops.einsum("bik,bjk->bij", queries, keys)), values)
            yield ops.matmul(ops.reshape(mixes, (-1, self.head_dim)), out)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def grown_config(self, growth: Growth) -> Config:
        """An added field attends to the others. If they attended to it, their softmax would change."""
        return self.get_config() | ({"attended": self.attended or len(self.dims)} if growth.added else {})

    def hand_weights_to(self, copy: FieldAttention, growth: Growth) -> None:
        copy.set_weights([np.zeros_like(values) for values in copy.get_weights()])
        super().hand_weights_to(copy, growth)

    def flops(self, features: int = 0) -> int:
        fields, last = len(self.dims), self.logit.count_params()
        mixing = self.depth * 4 * fields * fields * self.heads * self.head_dim
        return 2 * fields * (self.count_params() - last) + mixing + 2 * last

    def get_config(self) -> Config:
        options = ("depth", "heads", "head_dim", "attended")
        return super().get_config() | {name: getattr(self, name) for name in options}
