from typing import Any

import keras
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.layers.base import Config, check_counts
from fmfm_keras.layers.history_attention import AGE_GROUPS, MASKED, HistoryAttention
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.layers.normalizing import standardized
from fmfm_keras.tensor import Tensor

_START = 0.02  # the deviation of the two last matrices, so that the output starts at the size of an embedding


@register
class HistoryTransformer(HistoryAttention):
    """One transformer block over a history and its target, as in BST (Chen et al. 2019), read at the target's place.

    With s = t + attention(N(t), N(h_i + p[age of i]) and N(t)), it gives s + ReLU(N(s) W₁ + b) W₂. N standardises
    a vector. It comes before each half of the block, and not after as in BST, which suits small embeddings.
    Only the target's row of the attention is needed, so the cost is linear in the history's length.

    Args:
        heads: Of the attention. Each has the size of an embedding.
        units: The width of the feed-forward half.
        kernel_initializer: For W₁. The product of each head's query and key matrices starts as the identity.
        kernel_regularizer: For W₁.
        kernel_constraint: For W₁.

    Input and output: as for `TargetAttention`, with one size for the target and the items.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, heads: int = 2, units: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, heads=heads, units=units)
        self.heads, self.units = heads, units

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.require_one_size()
        dim, heads = self.dim, self.heads

        def weight(name: str, shape: tuple[int, ...], initializer: object) -> keras.Variable:
            return self.add_weight(shape, initializer, autocast=False, name=name)

        def identities(shape: tuple[int, int], dtype: str) -> Tensor:
            return ops.tile(ops.eye(dim, dtype=dtype), (1, heads))

        self.positions = weight("positions", (AGE_GROUPS, dim), "zeros")
        # A head's query and key matrices meet only as their product, and so do its value and output matrices.
        self.queries = weight("queries", (dim, heads * dim), identities)
        self.outputs = weight("outputs", (heads * dim, dim), keras.initializers.RandomNormal(stddev=_START))
        self.kernel = self._add_kernel((dim, self.units), autocast=False)
        self.bias = weight("bias", (self.units,), "zeros")
        self.last = weight("last", (self.units, dim), keras.initializers.RandomNormal(stddev=_START))

    def pooled(self, targets: Tensor, items: Tensor, is_item: Tensor) -> Tensor:
        own, items = standardized(targets), standardized(items + self.by_age(self.positions, is_item))
        mixes = []
        for queries in backend.split(ops.matmul(own, self.queries) * self.dim**-0.5, [self.dim] * self.heads, axis=2):
            scores = ops.einsum("bcd,bld->bcl", queries, items) + ops.expand_dims(MASKED * (1 - is_item), 1)
            shares = ops.softmax(ops.concatenate([ops.sum(queries * own, axis=2, keepdims=True), scores], axis=2))
            mixes.append(shares[:, :, :1] * own + ops.matmul(shares[:, :, 1:], items))
        attended = targets + ops.matmul(ops.concatenate(mixes, axis=2), self.outputs)
        return attended + ops.matmul(ops.relu(ops.matmul(standardized(attended), self.kernel) + self.bias), self.last)

    def flops(self, features: int = 0) -> int:
        """For a history of so many `features`."""
        return 4 * self.dim * (self.heads * self.dim + self.units) + features * self.dim * (4 * self.heads + 5)

    def get_config(self) -> Config:
        return super().get_config() | {"heads": self.heads, "units": self.units}
