import math
from typing import Any

import numpy as np
from keras import ops
from scipy import sparse

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth, Role, register
from fmfm_keras.layers.base import BaseLayer, Config
from fmfm_keras.layers.field_pairs import FieldPairs, Pairs, checked_pairs, hand_over_by_pair
from fmfm_keras.layers.inputs import Shape, is_list_of_shapes
from fmfm_keras.layers.quadratic_forms import half_with_whole_gradient, row_dots, side_by_side
from fmfm_keras.tensor import Tensor


@register
class FFMInteraction(BaseLayer):
    """The pair term of FFM (Juan et al. 2016): Σ ⟨v_f,g, v_g,f⟩. It has no weights.

    Example:
        >>> vectors = np.array([[[[1.0, 2.0]], [[3.0, 4.0]]]])  # two fields, each with a vector for the other
        >>> float(FFMInteraction()(vectors)[0, 0])  # 1·3 + 2·4
        11.0

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.

    Input: `(batch, n, n - 1, dim)`, as `FieldAwareEmbedding` gives it. Field f's slot for field g is g if
    g < f, else g - 1.
    """

    is_bilinear = False  # a field has another embedding for each partner

    def __init__(self, pairs: Pairs | None = None, reduce: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pairs, self.reduce = checked_pairs(self, pairs), reduce
        self.role = Role.PAIRS if reduce else None

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or is_list_of_shapes(input_shape) or input_shape[1] != (input_shape[2] or 0) + 1:
            raise ValueError(
                f"FFMInteraction takes (batch, n, n - 1, dim) for n fields, got {input_shape}. "
                "Write FFMInteraction()(FieldAwareEmbedding(encoder, 4)(features))."
            )
        self.dims = (input_shape[3],) * input_shape[1]
        self.field_pairs = FieldPairs(self, self.pairs, len(self.dims))
        places = (*self._sides(), np.maximum(self.partners(), 0))
        self._left, self._right, self._partners = (
            backend.Constant(part.astype(backend.index_dtype())) for part in places
        )

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not self.reduce:
            return self.field_pairs.output(self.pair_scores(inputs), reduce=False)
        if not (training and self.field_pairs.are_all):
            return ops.sum(side_by_side(self._products(inputs)), axis=1, keepdims=True)
        partners = ops.stop_gradient(self._take(inputs, self._partners))
        return half_with_whole_gradient(row_dots(side_by_side(inputs), side_by_side(partners)))

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """With all the vectors in a row, the places of the two sides of each pair."""
        others, (f, g) = len(self.dims) - 1, self.field_pairs.array.T
        return f * others + g - 1, g * others + f

    def partners(self) -> np.ndarray:
        """For each vector in that row, the place of the one that it is multiplied with, or -1."""
        partners, (left, right) = np.full(len(self.dims) * (len(self.dims) - 1), -1), self._sides()
        partners[left], partners[right] = right, left
        return partners

    def as_matrix(self) -> sparse.csr_array:
        """The symmetric S with which it gives ½ xᵀSx, for x all the vectors side by side."""
        vectors = len(self.dims) * (len(self.dims) - 1)
        upper = sparse.csr_array((self._pair_weights(), self._sides()), (vectors, vectors))
        return sparse.kron(upper + upper.T, sparse.eye_array(self.dims[0], dtype=np.float32), "csr")

    def _pair_weights(self) -> np.ndarray:
        return np.ones(len(self.field_pairs), np.float32)

    def pair_scores(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.sum(self._products(inputs), axis=2)

    def _products(self, inputs: Tensor) -> Tensor:
        return self._take(inputs, self._left) * self._take(inputs, self._right)

    def _take(self, inputs: Tensor, places: backend.Constant) -> Tensor:
        vectors = ops.reshape(inputs, (-1, len(self.dims) * (len(self.dims) - 1), self.dims[0]))
        return ops.take(vectors, places.tensor(), axis=1)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        count = len(self.pairs) if self.pairs else math.comb(input_shape[1], 2)
        return (input_shape[0], 1 if self.reduce else count)

    def grown_config(self, growth: Growth) -> Config:
        return self.get_config() | {"pairs": self.field_pairs.grown(growth, self.reduce)}

    def get_config(self) -> Config:
        return super().get_config() | {"pairs": self.pairs and list(self.pairs), "reduce": self.reduce}

    def flops(self, features: int = 0) -> int:
        return len(self.field_pairs) * (2 * self.dims[0] + 1)


@register
class WeightedFFMInteraction(FFMInteraction):
    """Σ r_fg ⟨v_f,g, v_g,f⟩. With several labels on one table, each label has such weights of its own."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.kernel = self.add_weight((len(self.field_pairs),), "ones", name="kernel")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.field_pairs.output(self.pair_scores(inputs), self.reduce)

    def pair_scores(self, inputs: Tensor, training: bool = False) -> Tensor:
        return super().pair_scores(inputs, training) * self.kernel

    def _pair_weights(self) -> np.ndarray:
        return self.kernel.numpy()

    def hand_weights_to(self, copy: WeightedFFMInteraction, growth: Growth) -> None:
        hand_over_by_pair(self, copy, np.ones(len(copy.field_pairs), int))
