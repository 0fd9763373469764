from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.inputs import Shape, is_list_of_shapes
from fmfm_keras.tensor import Tensor

_AGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)  # at which the next weight of recency begins
_SHARPNESS = 4.0
_EPSILON = 1e-6
_MASKED = -1e4


@register
class TargetAttention(BaseLayer):
    """Pools a history by how much each item bears on the target, as DIN does (Zhou et al. 2018).

    For a target t and items h_i it gives Σ a_i h_i, where a = softmax(4 · tᵀW h_i / (‖t‖ ‖h_i‖) + r[age of item i]).

    DIN scores each item with a small MLP. This scores it by a cosine, which costs far less, and finds a related item
    while the embeddings are still small. The latest item has age 0. Ages 0 to 3 each have a weight r of their own,
    and older ones share theirs in ever wider groups. An empty history gives zeros.

    Args:
        kernel_initializer: For W, of shape `(target's dim, items' dim)`. "identity" by default.
        kernel_regularizer: For W.
        kernel_constraint: For W.

    Input: `[target, items]` or `[target, items, mask]`. The items are `(batch, length, dim)`, oldest first. The mask
    is `(batch, length)`, and 0 for padding; without one, Keras's own mask of the items counts, as `mask_zero=True`
    makes it. The target is `(batch, dim)`, or `(batch, candidates, dim)` for several targets that share a history.
    Output: `(batch, dim)`, or `(batch, candidates, dim)`.
    """

    default_initializer = "identity"

    def build(self, input_shape: Shape) -> None:
        ranks = [len(shape) for shape in input_shape] if is_list_of_shapes(input_shape) else []
        if ranks not in ([2, 3], [3, 3], [2, 3, 2], [3, 3, 2]):
            raise ValueError(
                "TargetAttention takes a (batch, dim) target, (batch, length, dim) items and, if there is padding, a "
                f"(batch, length) mask; got {input_shape}. Write TargetAttention()([item_vector, past_vectors, mask])."
            )
        self.kernel = self._add_kernel((input_shape[0][-1], input_shape[1][-1]), autocast=False)
        self.recency = self.add_weight((len(_AGES) + 1,), "zeros", autocast=False, name="recency")
        groups = np.searchsorted(_AGES, np.arange(_AGES[-1] + 1), "right")
        self._group_of_age = backend.Constant(groups.astype(backend.index_dtype()))

    def call(self, inputs: Sequence[Tensor], mask: Sequence[Tensor | None] | None = None) -> Tensor:
        # The lengths of small vectors are out of the range of half floats.
        target, items = (ops.cast(x, self.variable_dtype) for x in inputs[:2])
        given = inputs[2] if len(inputs) == 3 else mask[1] if mask else None
        is_item = ops.ones_like(items[:, :, 0]) if given is None else ops.cast(ops.not_equal(given, 0), items.dtype)
        queries = ops.matmul(target, self.kernel) * ops.expand_dims(_SHARPNESS * _inverse_lengths(target), -1)
        if len(target.shape) == 2:
            queries = ops.expand_dims(queries, 1)
        cosines = ops.einsum("bcd,bld->bcl", queries, items) * ops.expand_dims(_inverse_lengths(items), 1)
        scores = cosines + ops.expand_dims(self._recency_of(is_item) + _MASKED * (1 - is_item), 1)
        pooled = ops.matmul(ops.softmax(scores) * ops.expand_dims(is_item, 1), items)  # (batch, candidates, dim)
        return ops.cast(ops.squeeze(pooled, 1) if len(target.shape) == 2 else pooled, self.compute_dtype)

    def _recency_of(self, is_item: Tensor) -> Tensor:
        ages = ops.cast(ops.sum(is_item, axis=1, keepdims=True) - ops.cumsum(is_item, axis=1), "int32")
        by_age = ops.take(self.recency, self._group_of_age.tensor())
        return ops.take(by_age, ops.minimum(ages, _AGES[-1]))

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (*input_shape[0][:-1], input_shape[1][-1])

    def flops(self, features: int = 0) -> int:
        """For a history of so many `features`."""
        target_dim, dim = self.kernel.shape
        return int(2 * target_dim * (dim + 1) + 6 * dim * features)


def _inverse_lengths(vectors: Tensor) -> Tensor:
    return ops.rsqrt(ops.sum(ops.square(vectors), axis=-1) + _EPSILON)
