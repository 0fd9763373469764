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
class FieldWeightedInteraction(PairKernelLayer):
    """The pair term of FwFM (Pan et al. 2018): Σ r_fg ⟨v_f, v_g⟩, with one number for each pair of fields.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.
        kernel_initializer: For r, of shape `(pairs,)`. "ones" by default, which starts as FM.
        kernel_regularizer: For r.
        kernel_constraint: For r.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`.
    """

    needs_equal_dims = True
    default_initializer = "ones"

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._square = PairSquare(self._pair_array, len(self.dims))
        self.kernel = self._add_kernel((len(self._pair_array),))

    def _total(self, inputs: Embeddings, training: bool) -> Tensor:
        return quadratic_forms.coordinate_form(
            self.stacked(inputs), self._square.symmetric(ops.expand_dims(self.kernel, 1)), training
        )

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return self._square.dots(self.stacked(inputs)) * self.kernel

    def _blocks(self) -> Sequence[np.ndarray]:
        return list(self.kernel.numpy()[:, None, None] * np.eye(self.dims[0], dtype=self.dtype))

    def flops(self, features: int = 0) -> int:
        return len(self._pair_array) * (2 * self.dims[0] + 2)
