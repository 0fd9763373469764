from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Role, ServingStore, register
from fmfm_keras.core.scopes import Substitute
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import Config, Shape
from fmfm_keras.layers.bilinear_interaction import PairKernelLayer
from fmfm_keras.layers.matrix_panels import Panels
from fmfm_keras.tensor import Tensor

_SPARSEST_PANELS = 0.15  # of all pairs' weights
_WIDEST_DENSE = 1536  # past this a full square matrix costs more than it saves


@register
class FieldMatrixInteraction(PairKernelLayer):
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
        self,
        pairs: Sequence[Sequence[int]] | None = None,
        reduce: bool = True,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pairs, reduce, **kwargs)
        self.activation = keras.activations.get(activation)

    @property
    def has_matrices(self) -> bool:
        return self.activation is keras.activations.linear

    @property
    def role(self) -> Role | None:  # type: ignore[override]
        return super().role if self.has_matrices else None

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._shapes = np.array(self.dims)[self._pair_array[:, ::-1]]
        self._memberships: UserDict[tuple[int, ...], backend.Constant] = UserDict()
        self._ends = np.cumsum(self.pair_sizes())
        equal = len(set(self.dims)) == 1
        shape = (len(self._shapes), self.dims[0], self.dims[0]) if equal else (int(self._ends[-1]),)
        identity = isinstance(self.kernel_initializer, keras.initializers.Identity)
        self.kernel = self._add_kernel(shape, initializer=self._identities if identity else None)
        # With few pairs kept, a product for each field costs less than one product for all.
        all_weights = (sum(self.dims) ** 2 - np.dot(self.dims, self.dims)) / 2
        is_dense = self.has_matrices and self.reduce and self._ends[-1] >= _SPARSEST_PANELS * all_weights
        self._panels = Panels(self.dims, self._pair_array) if is_dense else None

    def _identities(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        flat, starts = np.zeros(self._ends[-1], dtype), self._ends - self.pair_sizes()
        for i in range(max(self.dims)):
            is_within = i < self._shapes.min(axis=1)
            flat[(starts + i * (self._shapes[:, 1] + 1))[is_within]] = self.kernel_initializer.gain
        return flat.reshape(shape)

    def _total(self, inputs: Embeddings, training: bool) -> Tensor:
        if self._panels is None:
            first, *rest = (
                quadratic_forms.row_dots(projected, others) for _, projected, others in self._projected(inputs)
            )
            return sum(rest, first)
        if training and sum(self.dims) <= _WIDEST_DENSE:
            return quadratic_forms.panel_form_for_training(self.joined(inputs), *self._panels.of(self.kernel, training))
        return quadratic_forms.panel_form(self.joined(inputs), self._panels.of(self.kernel, training))

    def served(self, store: ServingStore) -> Substitute | None:
        """The panels are laid out once, not for each request."""
        if (compacted := super().served(store)) or self._panels is None:
            return compacted
        panels = [store.constant(ops.convert_to_numpy(panel)) for panel in self._panels.of(self.kernel)]
        return lambda inputs: quadratic_forms.panel_form(
            self.joined(inputs), [ops.cast(p, self.compute_dtype) for p in panels]
        )

    def _projected(self, inputs: Embeddings) -> list[tuple[list[int], Tensor, Tensor]]:
        """For each field f: its partners g, σ(M_fg v_f) side by side, and the v_g side by side."""
        strips = self._strips(inputs)
        sizes = [own.shape[1] * others.shape[1] for own, _, others in strips]
        kernels = backend.split(ops.reshape(self.kernel, (-1,)), sizes)
        return [
            (partners, self.activation(ops.einsum("bi,ji->bj", own, ops.reshape(kernel, (-1, own.shape[1])))), others)
            for (own, partners, others), kernel in zip(strips, kernels)
        ]

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        scores = []
        for partners, projected, others in self._projected(inputs):
            dims = [self.dims[g] for g in partners]
            if len(set(dims)) == 1:
                scores.append(ops.sum(ops.reshape(projected * others, (-1, len(dims), dims[0])), axis=2))
            else:
                scores.append(ops.matmul(projected * others, ops.cast(self._membership(dims), others.dtype)))
        return ops.concatenate(scores, axis=1)

    def _membership(self, dims: list[int]) -> Tensor:
        """`(sum of dims, fields)`: 1 where a coordinate belongs to a field."""
        if tuple(dims) not in self._memberships:
            self._memberships[tuple(dims)] = backend.Constant(
                np.repeat(np.eye(len(dims), dtype=np.float32), dims, axis=0)
            )
        return self._memberships[tuple(dims)].tensor()

    def _blocks(self) -> Sequence[np.ndarray]:
        flat = np.split(self.kernel.numpy().ravel(), self._ends[:-1])
        return [block.reshape(shape) for block, shape in zip(flat, self._shapes)]

    def pair_sizes(self) -> np.ndarray:
        return self._shapes.prod(axis=1)

    def flops(self, features: int = 0) -> int:
        last = self._shapes.min(axis=1) if self.has_matrices else self._shapes[:, 0]
        return int(2 * self._ends[-1] + np.sum(2 * last + 1))

    def get_config(self) -> Config:
        return super().get_config() | {"activation": keras.activations.serialize(self.activation)}
