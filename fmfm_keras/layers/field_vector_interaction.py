from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import Shape
from fmfm_keras.layers.bilinear_interaction import PairKernelLayer, PairSquare
from fmfm_keras.tensor import Tensor


@register
class FieldVectorInteraction(PairKernelLayer):
    """The pair term of FvFM (Sun et al. 2021): Σ ⟨d_fg ⊙ v_f, v_g⟩, with a vector for each pair of fields.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.
        kernel_initializer: For d, of shape `(pairs, dim)`. "ones" by default, which starts as FM.
        kernel_regularizer: For d.
        kernel_constraint: For d.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`.
    """

    needs_equal_dims = True
    default_initializer = "ones"

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._square = PairSquare(self._pair_array, len(self.dims))
        self.kernel = self._add_kernel((len(self._pair_array), self.dims[0]))

    def _total(self, inputs: Embeddings, training: bool) -> Tensor:
        return quadratic_forms.coordinate_form(self.stacked(inputs), self._square.symmetric(self.kernel), training)

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        scores, first = [], 0
        for own, partners, others in self._strips(inputs):
            others = ops.reshape(others, (-1, len(partners), self.dims[0]))
            scores.append(ops.sum(others * self.kernel[first : first + len(partners)] * own[:, None], axis=2))
            first += len(partners)
        return ops.concatenate(scores, axis=1)

    def _blocks(self) -> Sequence[np.ndarray]:
        return [np.diag(vector) for vector in self.kernel.numpy()]

    def flops(self, features: int = 0) -> int:
        return len(self._pair_array) * (2 * self.dims[0] + 2)  # as the FmFM paper counts it
