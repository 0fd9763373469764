from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.layers import forms
from fmfm_keras.layers.base import Embeddings, Tensor, register
from fmfm_keras.layers.pairs import QuadraticLayer


@register
class FMInteraction(QuadraticLayer):
    """The pair term of a factorization machine (Rendle 2010): Σ ⟨v_f, v_g⟩. It has no weights.

    Computed as ½(‖Σ v‖² − Σ ‖v‖²), in time linear in the fields.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`.
    """

    needs_equal_dims = True

    def _total(self, inputs: Embeddings, training: bool) -> Tensor:
        x = self._stacked(inputs)
        if self._all_pairs:
            return forms.all_dots(x, training)
        return forms.coordinate_form(x, ops.ones((len(self._pair_array), 1), x.dtype), self._pair_array, training)

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return forms.pair_dots(self._stacked(inputs), self._pair_array)

    def _blocks(self) -> Sequence[np.ndarray]:
        return [np.eye(self.dims[0], dtype=self.dtype)] * len(self._pair_array)

    def flops(self) -> int:
        return (
            (3 * len(self.dims) + 2) * self.dims[0]
            if self._all_pairs
            else len(self._pair_array) * (2 * self.dims[0] + 1)
        )
