import numpy as np
from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.bilinear_interaction import BilinearInteraction
from fmfm_keras.layers.field_pairs import Pair, PairSquare
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor


@register
class FieldWeightedInteraction(BilinearInteraction):
    """The pair term of FwFM (Pan et al. 2018): Σ r_fg ⟨v_f, v_g⟩, with one number for each pair of fields.

    Example:
        >>> fields = np.array([[[1.0, 2.0], [3.0, 4.0]]])  # one row of two fields
        >>> float(FieldWeightedInteraction()(fields)[0, 0])  # r starts as 1
        11.0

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
        self._square = PairSquare(self.field_pairs, len(self.dims))
        self.kernel = self._add_kernel((len(self.field_pairs),))

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        if not self.reduce:
            return self.field_pairs.output(self.pair_scores(inputs), reduce=False)
        return quadratic_forms.coordinate_form(
            self.stacked(inputs), self._square.symmetric(ops.expand_dims(self.kernel, 1)), training
        )

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return self._square.dots(self.stacked(inputs)) * self.kernel

    def matrices(self) -> dict[Pair, np.ndarray]:
        return dict(zip(self.field_pairs, self.kernel.numpy()[:, None, None] * np.eye(self.dims[0], dtype=self.dtype)))

    def pair_sizes(self) -> np.ndarray:
        return np.ones(len(self.field_pairs), int)

    def flops(self, features: int = 0) -> int:
        return len(self.field_pairs) * (2 * self.dims[0] + 2)
