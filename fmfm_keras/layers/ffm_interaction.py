from typing import Any

import numpy as np
from keras import ops

from fmfm_keras.layers import forms
from fmfm_keras.layers.base import Tensor, is_list_of_shapes, register
from fmfm_keras.layers.pairs import EmbeddingPairLayer


@register
class FFMInteraction(EmbeddingPairLayer):
    """The pair term of FFM (Juan et al. 2016): Σ ⟨v_f,g, v_g,f⟩. It has no weights.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.

    Input: `(batch, n, n - 1, dim)`, as `FieldAwareEmbedding` gives it. Field f's slot for field g is g if
    g < f, else g - 1.
    """

    def _dims_of(self, input_shape: Any) -> tuple[int, ...]:
        if len(input_shape) != 4 or is_list_of_shapes(input_shape) or input_shape[1] != (input_shape[2] or 0) + 1:
            raise ValueError(
                f"FFMInteraction takes (batch, n, n - 1, dim) for n fields, got {input_shape}. "
                "Write FFMInteraction()(FieldAwareEmbedding(encoder, 4)(features))."
            )
        return (input_shape[3],) * input_shape[1]

    def _slots(self, inputs: Tensor) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The vectors in one row, and the places of the two sides of each pair."""
        others, (f, g) = len(self.dims) - 1, self._pair_array.T
        vectors = ops.reshape(inputs, (-1, len(self.dims) * others, self.dims[0]))
        return vectors, f * others + g - 1, g * others + f

    def _total(self, inputs: Tensor, training: bool) -> Tensor:
        vectors, left, right = self._slots(inputs)
        if not (training and self._all_pairs):
            return ops.sum(_products(vectors, left, right), axis=(1, 2))[:, None]
        partners = np.empty(2 * len(left), np.int32)
        partners[left], partners[right] = right, left
        return forms.partner_dots(vectors, partners)

    def pair_scores(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.sum(_products(*self._slots(inputs)), axis=2)

    def flops(self) -> int:
        return len(self._pair_array) * (2 * self.dims[0] + 1)


def _products(vectors: Tensor, left: np.ndarray, right: np.ndarray) -> Tensor:
    return ops.take(vectors, left, axis=1) * ops.take(vectors, right, axis=1)
