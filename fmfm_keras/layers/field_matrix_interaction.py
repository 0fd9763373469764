from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.core.subgraphs import StandIn
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import Config, Store
from fmfm_keras.layers.bilinear_interaction import BilinearInteraction
from fmfm_keras.layers.field_pairs import Pair, Pairs
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.layers.matrix_panels import Panels
from fmfm_keras.layers.quadratic_forms import panel_form, panel_form_for_training, row_dots
from fmfm_keras.tensor import Tensor

# A panel is a few neighbouring columns of the matrix L below, without the zeros above its diagonal.
_SPARSEST_PANELS = 0.15  # of all pairs' weights. With fewer, a product for each field costs less than one for all.
_WIDEST_DENSE = 1536  # past this a full square matrix costs more than it saves


@register
class FieldMatrixInteraction(BilinearInteraction):
    """The pair term of FmFM (Sun et al. 2021): Σ ⟨M_fg v_f, v_g⟩, with a matrix for each pair of fields f < g.

    The fields may have different sizes: M_fg has shape `(d_g, d_f)`. All pairs are computed together. With x the
    embeddings side by side, the sum is xᵀLx, where block (g, f) of the lower triangular L is M_fg.

    Example:
        >>> user, item = np.array([[1.0, 2.0]]), np.array([[3.0, 4.0, 5.0]])
        >>> layer = FieldMatrixInteraction()
        >>> float(layer([user, item])[0, 0])  # M starts as the identity: 1·3 + 2·4
        11.0
        >>> layer.matrix(0, 1).shape
        (3, 2)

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
        pairs: Pairs | None = None,
        reduce: bool = True,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pairs, reduce, **kwargs)
        self.activation = keras.activations.get(activation)
        if not self.is_bilinear:
            self.role = None  # so that shrinking, the cache and explain do not take it for a plain pair term

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._shapes = np.array(self.dims)[self.field_pairs.array[:, ::-1]]  # of each M
        self._memberships: UserDict[tuple[int, ...], backend.Constant] = UserDict()  # Keras would track a dict
        weights = int(self.pair_sizes().sum())
        shape = (len(self._shapes), self.dims[0], self.dims[0]) if len(set(self.dims)) == 1 else (weights,)
        is_identity = isinstance(self.kernel_initializer, keras.initializers.Identity)
        self.kernel = self._add_kernel(shape, initializer=self._identities if is_identity else None)

        weights_of_all_pairs = (sum(self.dims) ** 2 - np.dot(self.dims, self.dims)) / 2
        is_one_form = self.is_bilinear and self.reduce and weights >= _SPARSEST_PANELS * weights_of_all_pairs
        self._panels = Panels(self.dims, self.field_pairs.array) if is_one_form else None

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        if not self.reduce:
            return self.field_pairs.output(self.pair_scores(inputs), reduce=False)
        if self._panels is None:
            first, *rest = (row_dots(projected, others) for _, projected, others in self._projected(inputs))
            return sum(rest, first)
        x, panels = self.joined(inputs), self._panels.of(self.kernel, training)
        if training and sum(self.dims) <= _WIDEST_DENSE:
            return panel_form_for_training(x, *panels)
        return panel_form(x, panels)

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        scores = []
        for partners, projected, others in self._projected(inputs):
            dims = [self.dims[g] for g in partners]
            if len(set(dims)) == 1:
                scores.append(ops.sum(ops.reshape(projected * others, (-1, len(dims), dims[0])), axis=2))
            else:
                scores.append(ops.matmul(projected * others, ops.cast(self._membership(dims), others.dtype)))
        return ops.concatenate(scores, axis=1)

    def _projected(self, inputs: Embeddings) -> list[tuple[list[int], Tensor, Tensor]]:
        """For each field f: its partners g, σ(M_fg v_f) side by side, and the v_g side by side."""
        strips = self.field_pairs.strips(inputs, self.dims)
        sizes = [own.shape[1] * others.shape[1] for own, _, others in strips]
        kernels = backend.split(ops.reshape(self.kernel, (-1,)), sizes)
        return [
            (partners, self.activation(ops.einsum("bi,ji->bj", own, ops.reshape(kernel, (-1, own.shape[1])))), others)
            for (own, partners, others), kernel in zip(strips, kernels)
        ]

    def _membership(self, dims: list[int]) -> Tensor:
        """`(sum of dims, fields)`: 1 where a coordinate belongs to a field."""
        if tuple(dims) not in self._memberships:
            ones = np.repeat(np.eye(len(dims), dtype=np.float32), dims, axis=0)
            self._memberships[tuple(dims)] = backend.Constant(ones)
        return self._memberships[tuple(dims)].tensor()

    def _identities(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        sizes = self.pair_sizes()
        flat, starts = np.zeros(sizes.sum(), dtype), np.cumsum(sizes) - sizes
        for i in range(max(self.dims)):
            is_within = i < self._shapes.min(axis=1)
            flat[(starts + i * (self._shapes[:, 1] + 1))[is_within]] = self.kernel_initializer.gain
        return flat.reshape(shape)

    @property
    def is_bilinear(self) -> bool:
        return self.activation is keras.activations.linear

    @property
    def is_dense(self) -> bool:
        """Whether it is computed as the one product xᵀLx."""
        return self._panels is not None

    def matrices(self) -> dict[Pair, np.ndarray]:
        blocks = np.split(self.kernel.numpy().ravel(), np.cumsum(self.pair_sizes())[:-1])
        return {pair: block.reshape(shape) for pair, block, shape in zip(self.field_pairs, blocks, self._shapes)}

    def pair_sizes(self) -> np.ndarray:
        return self._shapes.prod(axis=1)

    def flops(self, features: int = 0) -> int:
        dot_lengths = self._shapes.min(axis=1) if self.is_bilinear else self._shapes[:, 0]
        return int(2 * self.pair_sizes().sum() + np.sum(2 * dot_lengths + 1))

    def for_serving(self, store: Store) -> StandIn | None:
        """The panels are laid out once, not for each request."""
        if (compacted := super().for_serving(store)) or self._panels is None:
            return compacted
        panels = [store(ops.convert_to_numpy(panel)) for panel in self._panels.of(self.kernel)]
        return lambda inputs: panel_form(self.joined(inputs), [ops.cast(p, self.compute_dtype) for p in panels])

    def get_config(self) -> Config:
        return super().get_config() | {"activation": keras.activations.serialize(self.activation)}
