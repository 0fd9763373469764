import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from keras import ops

from fmfm_keras.core.protocol import Growth, Role, role_of
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import inputs as convention
from fmfm_keras.layers.base import BaseLayer, Config
from fmfm_keras.layers.field_pairs import FieldPairs, Pair, Pairs, checked_pairs, hand_over_by_pair
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor


class BilinearInteraction(BaseLayer):
    """Σ ⟨M_fg v_f, v_g⟩ over pairs of fields, for any rule that makes the matrices M.

    A subclass implements `pair_scores`. From that it can be explained, shrunk, cached, and ranked with the
    context's share computed once.

    Args:
        pairs: The pairs of field numbers to keep; the rest have no weights. All by default.
        reduce: False returns `(batch, pairs)`: in the order of `pairs`, or else (0, 1), (0, 2), ..., (1, 2), ...

    Attributes:
        dims: Each field's embedding size, once the layer is built.
        field_pairs: Likewise the kept pairs (f, g), with f < g, in sorted order.
    """

    needs_equal_dims: ClassVar[bool] = False

    def __init__(self, pairs: Pairs | None = None, reduce: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pairs, self.reduce = checked_pairs(self, pairs), reduce
        self.role = Role.PAIRS if reduce else None

    def build(self, input_shape: Shape) -> None:
        self.dims = convention.field_dims(self, input_shape, fewest=2, equal=self.needs_equal_dims)
        self.field_pairs = FieldPairs(self, self.pairs, len(self.dims))

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return self.field_pairs.output(self.pair_scores(inputs, training), self.reduce)

    def pair_scores(self, inputs: Embeddings, training: bool = False) -> Tensor:
        """`(batch, pairs)`, in the order of `field_pairs`."""
        raise NotImplementedError

    def stacked(self, inputs: Embeddings) -> Tensor:
        """The embeddings as `(batch, fields, dim)`."""
        return convention.stacked(inputs, self.dims)

    def joined(self, inputs: Embeddings) -> Tensor:
        """The embeddings side by side, as `(batch, sum of dims)`."""
        return convention.joined(inputs, self.dims)

    def listed(self, inputs: Embeddings) -> list[Tensor]:
        """A `(batch, dim_f)` for each field."""
        return convention.listed(inputs, self.dims)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        count = len(self.pairs) if self.pairs else math.comb(len(convention.field_dims(self, input_shape)), 2)
        return (convention.batch_of(input_shape), 1 if self.reduce else count)

    def get_config(self) -> Config:
        return super().get_config() | {"pairs": self.pairs and list(self.pairs), "reduce": self.reduce}

    # The matrices

    @property
    def is_bilinear(self) -> bool:
        return True

    def matrix(self, f: int, g: int) -> np.ndarray:
        """M, of shape `(d_g, d_f)`, so that the pair scores ⟨M v_f, v_g⟩. Zeros for a pair that is not kept."""
        if not self.built:
            raise ValueError(f"{type(self).__name__} has no matrices yet. Call it on its inputs first.")
        if f == g or not (0 <= f < len(self.dims) and 0 <= g < len(self.dims)):
            raise ValueError(f"matrix takes two different fields out of {len(self.dims)}, as in matrix(0, 1).")
        if f > g:
            return self.matrix(g, f).T
        return self.matrices().get((f, g), np.zeros((self.dims[g], self.dims[f]), self.dtype))

    def matrices(self) -> dict[Pair, np.ndarray]:
        """M for every kept pair, found by scoring unit vectors. A subclass may know a shorter way."""
        found, largest = {}, max(self.dims)
        for f in sorted({f for f, _ in self.field_pairs}):
            # Example (i, j) has the unit vector j in field f, and the unit vector i in every other field.
            others, own = np.divmod(np.arange(largest * self.dims[f]), self.dims[f])
            units = [
                np.eye(largest, dim, dtype=self.dtype)[own if g == f else others] for g, dim in enumerate(self.dims)
            ]
            scores = ops.convert_to_numpy(self.pair_scores([ops.convert_to_tensor(unit) for unit in units]))
            for place, (first, g) in enumerate(self.field_pairs):
                if first == f:
                    found[f, g] = scores[:, place].reshape(largest, self.dims[f])[: self.dims[g]]
        return found

    def flops(self, features: int = 0) -> int:
        """Those of full matrices, which is the most that such a layer needs."""
        sizes = [(self.dims[f], self.dims[g]) for f, g in self.field_pairs]
        return sum(2 * first * second + 2 * min(first, second) + 1 for first, second in sizes)

    # Pruning and warm starts

    def pair_sizes(self) -> np.ndarray | None:
        """How many weights each kept pair has, if the layer's `kernel` holds them one pair after another."""
        return None

    def sparsity(self) -> dict[str, float]:
        sizes = self.pair_sizes()
        return {} if sizes is None else {"pairs": float(np.mean(self._mean_squares(sizes) == 0))}

    def prune(self, sparsity: Mapping[str, float]) -> None:
        if (sizes := self.pair_sizes()) is None:
            return
        count = min(int(np.ceil(sparsity["pairs"] * len(sizes) - 1e-9)), len(sizes) - 1)
        is_kept = np.ones(len(sizes), bool)
        is_kept[np.argsort(self._mean_squares(sizes), kind="stable")[:count]] = False
        self.kernel.assign(self.kernel.numpy() * np.repeat(is_kept, sizes).reshape(self.kernel.shape))

    def compacted(self) -> Self | None:
        if role_of(self) is None or (sizes := self.pair_sizes()) is None:
            return None
        is_kept = self._mean_squares(sizes) > 0
        if is_kept.all() or not is_kept.any():
            return None
        kernel = self.kernel.numpy().ravel()[np.repeat(is_kept, sizes)]
        input_shape = [(None, dim) for dim in self.dims]
        return self._copy_with(input_shape, [kernel], pairs=self.field_pairs.array[is_kept].tolist())

    def _mean_squares(self, sizes: np.ndarray) -> np.ndarray:
        """Of each kept pair's weights."""
        squares = np.square(self.kernel.numpy().ravel(), dtype=np.float64)
        return np.add.reduceat(squares, np.cumsum(sizes) - sizes) / sizes

    def grown_config(self, growth: Growth) -> Config:
        return self.get_config() | {"pairs": self.field_pairs.grown(growth, self.reduce)}

    def hand_weights_to(self, copy: Self, growth: Growth) -> None:
        if (sizes := copy.pair_sizes()) is None:
            return super().hand_weights_to(copy, growth)
        hand_over_by_pair(self, copy, sizes)
