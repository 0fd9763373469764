import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.bilinear_interaction import BilinearInteraction
from fmfm_keras.layers.field_pairs import Pair, PairSquare
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor


@register
class FMInteraction(BilinearInteraction):
    """The pair term of a factorization machine (Rendle 2010): Σ ⟨v_f, v_g⟩. It has no weights.

    Computed as ½(‖Σ v‖² − Σ ‖v‖²), in time linear in the fields.

    Example:
        >>> fields = np.array([[[1.0, 2.0], [3.0, 4.0]]])  # one row of two fields
        >>> float(FMInteraction()(fields)[0, 0])  # 1·3 + 2·4
        11.0

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`.
    """

    needs_equal_dims = True

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._square = PairSquare(self.field_pairs, len(self.dims))

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        if not self.reduce:
            return self.field_pairs.output(self.pair_scores(inputs), reduce=False)
        x = self.stacked(inputs)
        if not self.field_pairs.are_all:
            return quadratic_forms.coordinate_form(
                x, self._square.symmetric(ops.ones((len(self.field_pairs), 1), x.dtype)), training
            )
        return _all_dots_for_training(x) if training else _all_dots(x)[0]

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return self._square.dots(self.stacked(inputs))

    def matrices(self) -> dict[Pair, np.ndarray]:
        return dict.fromkeys(self.field_pairs, np.eye(self.dims[0], dtype=self.dtype))

    def flops(self, features: int = 0) -> int:
        if self.field_pairs.are_all:
            return (3 * len(self.dims) + 2) * self.dims[0]
        return len(self.field_pairs) * (2 * self.dims[0] + 1)


def _all_dots(x: Tensor) -> tuple[Tensor, backend.Backward]:
    total, flat = ops.sum(x, axis=1), quadratic_forms.side_by_side(x)

    def backward(upstream: Tensor) -> list[Tensor]:
        """A field's gradient is the sum of the other fields."""
        others = ops.tile(total, (1, x.shape[1])) - flat
        return [ops.reshape(others * upstream, (-1, *x.shape[1:]))]

    return 0.5 * (quadratic_forms.row_dots(total, total) - quadratic_forms.row_dots(flat, flat)), backward


_all_dots_for_training = backend.with_gradient(_all_dots)
