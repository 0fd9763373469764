from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.layers.history_attention import AGE_GROUPS, MASKED, HistoryAttention
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor

_SHARPNESS = 4.0
_EPSILON = 1e-6


@register
class TargetAttention(HistoryAttention):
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
        super().build(input_shape)
        self.kernel = self._add_kernel((self.target_dim, self.dim), autocast=False)
        self.recency = self.add_weight((AGE_GROUPS,), "zeros", autocast=False, name="recency")

    def pooled(self, targets: Tensor, items: Tensor, is_item: Tensor) -> Tensor:
        queries = ops.matmul(targets, self.kernel) * ops.expand_dims(_SHARPNESS * _inverse_lengths(targets), -1)
        cosines = ops.einsum("bcd,bld->bcl", queries, items) * ops.expand_dims(_inverse_lengths(items), 1)
        scores = cosines + ops.expand_dims(self.by_age(self.recency, is_item) + MASKED * (1 - is_item), 1)
        return ops.matmul(ops.softmax(scores) * ops.expand_dims(is_item, 1), items)

    def flops(self, features: int = 0) -> int:
        """For a history of so many `features`."""
        target_dim, dim = self.kernel.shape
        return int(2 * target_dim * (dim + 1) + 6 * dim * features)


def _inverse_lengths(vectors: Tensor) -> Tensor:
    return ops.rsqrt(ops.sum(ops.square(vectors), axis=-1) + _EPSILON)
