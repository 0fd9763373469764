from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import Shape
from fmfm_keras.layers.bilinear_interaction import BilinearInteraction, PairSquare
from fmfm_keras.tensor import Tensor


@register
class FMInteraction(BilinearInteraction):
    """The pair term of a factorization machine (Rendle 2010): Σ ⟨v_f, v_g⟩. It has no weights.

    Computed as ½(‖Σ v‖² − Σ ‖v‖²), in time linear in the fields.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`.
    """

    needs_equal_dims = True

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._square = PairSquare(self._pair_array, len(self.dims))

    def _total(self, inputs: Embeddings, training: bool) -> Tensor:
        x = self.stacked(inputs)
        if not self._all_pairs:
            return quadratic_forms.coordinate_form(
                x, self._square.symmetric(ops.ones((len(self._pair_array), 1), x.dtype)), training
            )
        return _all_dots_for_training(x) if training else _all_dots(x)[0]

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return self._square.dots(self.stacked(inputs))

    def _blocks(self) -> Sequence[np.ndarray]:
        return [np.eye(self.dims[0], dtype=self.dtype)] * len(self._pair_array)

    def flops(self, features: int = 0) -> int:
        if self._all_pairs:
            return (3 * len(self.dims) + 2) * self.dims[0]
        return len(self._pair_array) * (2 * self.dims[0] + 1)


def _all_dots(x: Tensor) -> tuple[Tensor, backend.Backward]:
    total, flat = ops.sum(x, axis=1), quadratic_forms.side_by_side(x)

    def backward(upstream: Tensor) -> list[Tensor]:
        """A field's gradient is the sum of the other fields."""
        others = ops.tile(total, (1, x.shape[1])) - flat
        return [ops.reshape(others * upstream, (-1, *x.shape[1:]))]

    return 0.5 * (quadratic_forms.row_dots(total, total) - quadratic_forms.row_dots(flat, flat)), backward


_all_dots_for_training = backend.with_gradient(_all_dots)
