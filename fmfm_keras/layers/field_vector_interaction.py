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
class FieldVectorInteraction(BilinearInteraction):
    """The pair term of FvFM (Sun et al. 2021): Σ ⟨d_fg ⊙ v_f, v_g⟩, with a vector for each pair of fields.

    Example:
        >>> fields = np.array([[[1.0, 2.0], [3.0, 4.0]]])  # one row of two fields
        >>> float(FieldVectorInteraction()(fields)[0, 0])  # d starts as ones
        11.0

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
        self._square = PairSquare(self.field_pairs, len(self.dims))
        self.kernel = self._add_kernel((len(self.field_pairs), self.dims[0]))

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        if not self.reduce:
            return self.field_pairs.output(self.pair_scores(inputs), reduce=False)
        return quadratic_forms.coordinate_form(self.stacked(inputs), self._square.symmetric(self.kernel), training)

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        scores, first = [], 0
        for own, partners, others in self.field_pairs.strips(inputs, self.dims):
            others = ops.reshape(others, (-1, len(partners), self.dims[0]))
            scores.append(ops.sum(others * self.kernel[first : first + len(partners)] * own[:, None], axis=2))
            first += len(partners)
        return ops.concatenate(scores, axis=1)

    def matrices(self) -> dict[Pair, np.ndarray]:
        return dict(zip(self.field_pairs, map(np.diag, self.kernel.numpy())))

    def pair_sizes(self) -> np.ndarray:
        return np.full(len(self.field_pairs), self.dims[0])

    def flops(self, features: int = 0) -> int:
        return len(self.field_pairs) * (2 * self.dims[0] + 2)  # as the FmFM paper counts it
