from collections.abc import Sequence
from typing import Any

from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import BaseLayer, Config, check_counts
from fmfm_keras.layers.inputs import Shape, batch_of, is_list_of_shapes
from fmfm_keras.tensor import Tensor


@register
class AttentiveFFMInteraction(BaseLayer):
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

    def build(self, input_shape: Shape) -> None:
        shape = input_shape[0] if is_list_of_shapes(input_shape) else input_shape
        if len(shape) != 4 or shape[1] == 1 or shape[3] <= (self.key_dim or 1):
            raise ValueError(
                "AttentiveFFMInteraction takes (batch, features, slots, key_dim + dim) with at least 2 features, "
                f"got {input_shape}. Write AttentiveFFMInteraction(4)(BagEmbedding(encoder, 4 + 8)(features))."
            )
        self.features, self._slots, self._width = shape[1:]
        self._split = self.key_dim or self._width // 2

    def call(self, inputs: Tensor | Sequence[Tensor], training: bool = False) -> Tensor:
        vectors, x = inputs if isinstance(inputs, list | tuple) else (inputs, None)
        keys, values = backend.split(vectors, [self._split, self._width - self._split], axis=3)
        batch, count = ops.shape(vectors)[:2]
        # T's row sums are A_i times the sum of A_j's rows.
        every_key = ops.reshape(keys, (batch, count * self._slots, self._split))
        sums = ops.einsum("bik,bjk->bij", every_key, ops.sum(keys, axis=2))
        sums = ops.reshape(sums, (batch, count, self._slots, count))
        attention = ops.exp(sums - ops.stop_gradient(ops.amax(sums, axis=2, keepdims=True)))  # (batch, i, slot, j)
        is_other = ops.not_equal(ops.arange(count)[:, None, None], ops.arange(count))
        scale = ops.cast(is_other, sums.dtype) / ops.sum(attention, axis=2, keepdims=True)
        scale = scale if x is None else scale * x[:, :, None, None]
        mixes = ops.einsum("bisj,bisd->bijd", attention * scale, values)
        partners = ops.swapaxes(ops.stop_gradient(mixes) if training else mixes, 1, 2)
        twice = ops.sum(mixes * partners, axis=(1, 2, 3))[:, None]
        return quadratic_forms.half_with_whole_gradient(twice) if training else 0.5 * twice

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def flops(self, features: int = 0) -> int:
        count = self.features or features
        return count * (count - 1) // 2 * (4 * self._slots * self._width + 2 * (self._width - self._split))

    def get_config(self) -> Config:
        return super().get_config() | {"key_dim": self.key_dim}
