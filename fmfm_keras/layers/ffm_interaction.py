import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth, register
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import Shape, is_list_of_shapes
from fmfm_keras.layers.bilinear_interaction import EmbeddingPairLayer, hand_over_by_pair
from fmfm_keras.tensor import Tensor


@register
class FFMInteraction(EmbeddingPairLayer):
    """The pair term of FFM (Juan et al. 2016): Σ ⟨v_f,g, v_g,f⟩. It has no weights.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.

    Input: `(batch, n, n - 1, dim)`, as `FieldAwareEmbedding` gives it. Field f's slot for field g is g if
    g < f, else g - 1.
    """

    def _dims_of(self, input_shape: Shape) -> tuple[int, ...]:
        if len(input_shape) != 4 or is_list_of_shapes(input_shape) or input_shape[1] != (input_shape[2] or 0) + 1:
            raise ValueError(
                f"FFMInteraction takes (batch, n, n - 1, dim) for n fields, got {input_shape}. "
                "Write FFMInteraction()(FieldAwareEmbedding(encoder, 4)(features))."
            )
        return (input_shape[3],) * input_shape[1]

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        places = (*self._sides(), np.maximum(self.partners(), 0))
        self._left, self._right, self._partners = (
            backend.Constant(part.astype(backend.index_dtype())) for part in places
        )

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """With all the vectors in a row, the places of the two sides of each pair."""
        others, (f, g) = len(self.dims) - 1, self._pair_array.T
        return f * others + g - 1, g * others + f

    def partners(self) -> np.ndarray:
        """For each vector in that row, the place of the one that it is multiplied with, or -1."""
        partners, (left, right) = np.full(len(self.dims) * (len(self.dims) - 1), -1), self._sides()
        partners[left], partners[right] = right, left
        return partners

    def _total(self, inputs: Tensor, training: bool) -> Tensor:
        if not (training and self._all_pairs):
            return ops.sum(quadratic_forms.side_by_side(self._products(inputs)), axis=1, keepdims=True)
        partners = ops.stop_gradient(self._take(inputs, self._partners))
        return quadratic_forms.half_with_whole_gradient(
            quadratic_forms.row_dots(quadratic_forms.side_by_side(inputs), quadratic_forms.side_by_side(partners))
        )

    def pair_scores(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.sum(self._products(inputs), axis=2)

    def _products(self, inputs: Tensor) -> Tensor:
        return self._take(inputs, self._left) * self._take(inputs, self._right)

    def _take(self, inputs: Tensor, places: backend.Constant) -> Tensor:
        vectors = ops.reshape(inputs, (-1, len(self.dims) * (len(self.dims) - 1), self.dims[0]))
        return ops.take(vectors, places.tensor(), axis=1)

    def flops(self, features: int = 0) -> int:
        return len(self._pair_array) * (2 * self.dims[0] + 1)


@register
class WeightedFFMInteraction(FFMInteraction):
    """Σ r_fg ⟨v_f,g, v_g,f⟩. With several labels on one table, each label has such weights of its own."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.kernel = self.add_weight((len(self._pair_array),), "ones", name="kernel")

    def _total(self, inputs: Tensor, training: bool) -> Tensor:
        return ops.sum(self.pair_scores(inputs, training), axis=1, keepdims=True)

    def pair_scores(self, inputs: Tensor, training: bool = False) -> Tensor:
        return super().pair_scores(inputs, training) * self.kernel

    def hand_weights_to(self, copy: WeightedFFMInteraction, growth: Growth) -> None:
        hand_over_by_pair(self, copy, np.ones(len(copy.field_pairs), int))
