import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.layers import forms
from fmfm_keras.layers.base import Embeddings, KernelLayer, Tensor, register
from fmfm_keras.layers.pairs import QuadraticLayer

_PANEL_WIDTH = 160  # narrower products run below the processor's best rate
_MOST_PANELS = 8
_SPARSEST_PANELS = 0.15  # of all pairs' weights
_WIDEST_DENSE = 1536  # past this a full square matrix costs more than it saves


@register
class FieldMatrixInteraction(QuadraticLayer, KernelLayer):
    """The pair term of FmFM (Sun et al. 2021): Σ ⟨M_fg v_f, v_g⟩, with a matrix for each pair of fields.

    The fields may have different sizes: M_fg has shape `(d_g, d_f)`. All pairs are computed together, as one
    quadratic form.

    Args:
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.
        activation: σ in the non-linear form ⟨σ(M v_f), v_g⟩, which is several times slower.
        kernel_initializer: "identity" by default, which starts as FM. The kernel is `(pairs, dim, dim)`, or
            for mixed sizes the matrices flattened one after another.
        kernel_regularizer: For the kernel.
        kernel_constraint: For the kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`.
    """

    default_initializer = "identity"

    def __init__(
        self, pairs: Sequence[Sequence[int]] | None = None, reduce: bool = True, activation: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(pairs, reduce, **kwargs)
        self.activation = keras.activations.get(activation)
        self.is_quadratic = self.activation is keras.activations.linear

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self._shapes = np.array(self.dims)[self._pair_array[:, ::-1]]
        self._ends = np.cumsum(self.pair_sizes())
        equal = len(set(self.dims)) == 1
        shape = (len(self._shapes), self.dims[0], self.dims[0]) if equal else (int(self._ends[-1]),)
        identity = isinstance(self.kernel_initializer, keras.initializers.Identity)
        self.kernel = self._add_kernel(shape, initializer=self._identities if identity else None)

    def _identities(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        flat = np.concatenate([np.eye(*block, dtype=np.float32).ravel() for block in self._shapes])
        return (self.kernel_initializer.gain * flat).reshape(shape).astype(dtype)

    def panels(self) -> list[Tensor]:
        """The block lower triangular matrix of all M's, as column panels without the zeros above them."""
        dims, unit = np.array(self.dims), math.gcd(*self.dims)  # `unit` numbers of a matrix's row move together
        width = int(dims.sum())
        field = np.repeat(np.arange(len(dims)), dims)
        within = np.arange(width) - (np.cumsum(dims) - dims)[field]
        starts = np.full((len(dims), len(dims)), -1)
        starts[self._pair_array[:, 1], self._pair_array[:, 0]] = self._ends - self.pair_sizes()
        count = min(max(round(width / _PANEL_WIDTH), 1), _MOST_PANELS, width // unit)
        cuts = [width // unit * i // count * unit for i in range(count + 1)]
        sources = []
        for start, stop in itertools.pairwise(cuts):
            rows, columns = np.arange(start, width)[:, None], np.arange(start, stop, unit)
            first = starts[field[rows], field[columns]]
            offset = first + within[rows] * dims[field[columns]] + within[columns]
            sources.append(np.where(first < 0, -1, offset // unit))
        placed = forms.place(ops.reshape(self.kernel, (-1, unit)), np.concatenate([part.ravel() for part in sources]))
        parts = forms.pieces(placed, [part.size for part in sources])
        return [ops.reshape(part, (width - start, stop - start)) for part, start, stop in zip(parts, cuts, cuts[1:])]

    @property
    def uses_panels(self) -> bool:
        """Whether all pairs go through one product. With few kept, a product for each field costs less."""
        return (
            self.is_quadratic
            and self._ends[-1] >= _SPARSEST_PANELS * (sum(self.dims) ** 2 - np.dot(self.dims, self.dims)) / 2
        )

    def total(self, inputs: Embeddings, panels: Sequence[Tensor]) -> Tensor:
        """The layer's output, from `panels` that were laid out before."""
        return forms.panel_form(self._flat(inputs), panels)

    def _total(self, inputs: Embeddings, training: bool) -> Tensor:
        if not self.uses_panels:
            return sum(forms.row_dots(projected, others) for _, projected, others in self._projected(inputs))
        if training and sum(self.dims) <= _WIDEST_DENSE:
            return forms.dense_form(self._flat(inputs), self.panels())
        return self.total(inputs, self.panels())

    def _projected(self, inputs: Embeddings) -> list[tuple[list[int], Tensor, Tensor]]:
        """For each field f: its partners g, σ(M_fg v_f) side by side, and the v_g side by side."""
        strips = self._strips(inputs)
        sizes = [own.shape[1] * others.shape[1] for own, _, others in strips]
        kernels = forms.pieces(ops.reshape(self.kernel, (-1,)), sizes)
        return [
            (partners, self.activation(ops.matmul(own, ops.transpose(ops.reshape(kernel, (-1, own.shape[1]))))), others)
            for (own, partners, others), kernel in zip(strips, kernels)
        ]

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        scores = []
        for partners, projected, others in self._projected(inputs):
            dims = [self.dims[g] for g in partners]
            if len(set(dims)) == 1:
                scores.append(ops.sum(ops.reshape(projected * others, (-1, len(dims), dims[0])), axis=2))
            else:
                membership = np.repeat(np.eye(len(dims), dtype=np.float32), dims, axis=0)
                scores.append(ops.matmul(projected * others, ops.cast(membership, others.dtype)))
        return ops.concatenate(scores, axis=1)

    def _blocks(self) -> Sequence[np.ndarray]:
        flat = np.split(self.kernel.numpy().ravel(), self._ends[:-1])
        return [block.reshape(shape) for block, shape in zip(flat, self._shapes)]

    def pair_sizes(self) -> np.ndarray:
        return self._shapes.prod(axis=1)

    def flops(self) -> int:
        last = self._shapes.min(axis=1) if self.is_quadratic else self._shapes[:, 0]
        return int(2 * self._ends[-1] + np.sum(2 * last + 1))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": keras.activations.serialize(self.activation)}
