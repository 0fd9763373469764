"""What the layers that score pairs of fields share."""

import itertools
from collections import UserList
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Abilities, Growth, Role, ServingStore
from fmfm_keras.core.scopes import Substitute, substitute_for
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import Config, KernelLayer, Shape, TermLayer
from fmfm_keras.tensor import Tensor

type Pair = tuple[int, int]


class PairLayer(Abilities, keras.layers.Layer):
    """A sum over pairs of fields.

    Args:
        pairs: The pairs of field numbers to keep; the rest have no weights. All by default.
        reduce: False returns `(batch, pairs)`: in the order of `pairs`, or else (0, 1), (0, 2), ..., (1, 2), ...

    Attributes:
        field_pairs: The kept pairs (f, g), with f < g, in sorted order, which is that of the weights.
    """

    def __init__(self, pairs: Sequence[Sequence[int]] | None = None, reduce: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        try:
            self.pairs = None if pairs is None else UserList((int(f), int(g)) for f, g in pairs)
        except TypeError, ValueError:
            raise ValueError(
                f"{type(self).__name__} reads its shapes from its input, and pairs takes pairs of field numbers, "
                f"got {pairs!r}. Write {type(self).__name__}() or pairs=[(0, 1), (0, 2)]."
            ) from None
        self.reduce = reduce

    def _set_pairs(self, fields: int) -> None:
        asked = list(itertools.combinations(range(fields), 2)) if self.pairs is None else self.pairs
        ordered = [(min(pair), max(pair)) for pair in asked]
        if not ordered or len(set(ordered)) < len(ordered) or not all(0 <= f < g < fields for f, g in ordered):
            raise ValueError(
                f"{type(self).__name__} needs distinct pairs of two different fields out of {fields}, "
                f"got {self.pairs}. Write pairs=[(0, 1)] for the first two fields."
            )
        order = sorted(range(len(ordered)), key=ordered.__getitem__)
        # Keras would search each item of a plain list for weights, whenever it saves or loads.
        self.field_pairs = UserList(ordered[i] for i in order)
        self._pair_array = np.array(ordered)[order]
        self._asked_order = None if order == sorted(order) else backend.Constant(np.argsort(order).astype(np.int32))
        self._all_pairs = len(ordered) == fields * (fields - 1) // 2

    def pair_scores(self, inputs: Any, training: bool = False) -> Tensor:
        """`(batch, pairs)`, in the order of `field_pairs`."""
        raise NotImplementedError

    def _total(self, inputs: Any, training: bool) -> Tensor:
        return ops.sum(self.pair_scores(inputs, training), axis=1, keepdims=True)

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        if substitute := substitute_for(self):
            return substitute(inputs)
        if self.reduce:
            return self._total(inputs, training)
        return self._in_asked_order(self.pair_scores(inputs, training))

    def _in_asked_order(self, scores: Tensor) -> Tensor:
        return scores if self._asked_order is None else ops.take(scores, self._asked_order.tensor(), axis=1)

    def _output_width(self) -> int:
        return 1 if self.reduce else len(self._pair_array)

    def get_config(self) -> Config:
        return super().get_config() | {"pairs": self.pairs and list(self.pairs), "reduce": self.reduce}


class EmbeddingPairLayer(PairLayer, TermLayer):
    """A sum over pairs of the fields' embeddings."""

    fewest_fields = 2

    @property
    def role(self) -> Role | None:  # type: ignore[override]
        return Role.PAIRS if self.reduce else None

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._set_pairs(len(self.dims))

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        fields = len(self._dims_of(input_shape))
        count = fields * (fields - 1) // 2 if self.pairs is None else len(self.pairs)
        return (super().compute_output_shape(input_shape)[0], 1 if self.reduce else count)

    @property
    def has_matrices(self) -> bool:
        """Whether a pair scores ⟨M v_f, v_g⟩ for one embedding of each field, so that `matrices` can give M."""
        return False

    def grown_config(self, growth: Growth) -> Config:
        """An added field is paired with every other. The scores of those pairs come last."""
        if not growth.added or (self.pairs is None and self.reduce):
            return self.get_config()
        added = [(f, spec.number) for spec in growth.added for f in range(spec.number)]
        return self.get_config() | {"pairs": [*(self.pairs or self.field_pairs), *added]}

    def _strips(self, inputs: Embeddings) -> list[tuple[Tensor, list[int], Tensor]]:
        """For each field f with pairs (f, g): its embedding, the g's, and their embeddings side by side."""
        partners = {f: [g for _, g in pairs] for f, pairs in itertools.groupby(self.field_pairs, lambda pair: pair[0])}
        if not self._all_pairs:
            fields = self.listed(inputs)
            return [(fields[f], own, ops.concatenate([fields[g] for g in own], axis=1)) for f, own in partners.items()]
        strips, rest = [], self.joined(inputs)
        for f, own in partners.items():  # each field is split off the rest, since a slice's gradient is as wide as x
            field, rest = backend.split(rest, [self.dims[f], sum(self.dims[f + 1 :])], axis=1)
            strips.append((field, own, rest))
        return strips


class BilinearInteraction(EmbeddingPairLayer):
    """Σ ⟨M_fg v_f, v_g⟩ over pairs of fields, for any rule that makes the matrices M.

    A subclass implements `pair_scores`. From that it can be explained, shrunk, cached, and ranked with the
    context's share computed once. It takes `pairs` and `reduce`, as every pair layer does.
    """

    @property
    def has_matrices(self) -> bool:
        return True

    def _blocks(self) -> Sequence[np.ndarray]:
        """M for each of `field_pairs`, found by scoring unit vectors. A subclass may know a shorter way."""
        blocks, largest = {}, max(self.dims)
        for f in sorted({f for f, _ in self.field_pairs}):
            # Example (i, j) has the unit vector j in field f, and the unit vector i in every other field.
            others, own = np.divmod(np.arange(largest * self.dims[f]), self.dims[f])
            units = [
                np.eye(largest, dim, dtype=self.dtype)[own if g == f else others] for g, dim in enumerate(self.dims)
            ]
            scores = ops.convert_to_numpy(self.pair_scores([ops.convert_to_tensor(unit) for unit in units]))
            for place, (first, g) in enumerate(self.field_pairs):
                if first == f:
                    blocks[f, g] = scores[:, place].reshape(largest, self.dims[f])[: self.dims[g]]
        return [blocks[pair] for pair in self.field_pairs]

    def matrix(self, f: int, g: int) -> np.ndarray:
        """M, of shape `(d_g, d_f)`, so that the pair scores ⟨M v_f, v_g⟩. Zeros for a pair that is not kept."""
        if not self.built:
            raise ValueError(f"{type(self).__name__} has no matrices yet. Call it on its inputs first.")
        if f == g or not (0 <= f < len(self.dims) and 0 <= g < len(self.dims)):
            raise ValueError(f"matrix takes two different fields out of {len(self.dims)}, as in matrix(0, 1).")
        if f > g:
            return self.matrix(g, f).T
        place = np.flatnonzero(np.all(self._pair_array == (f, g), axis=1))
        return self._blocks()[place[0]] if place.size else np.zeros((self.dims[g], self.dims[f]), self.dtype)

    def matrices(self) -> dict[Pair, np.ndarray]:
        """M for every kept pair."""
        return dict(zip(self.field_pairs, self._blocks()))

    def flops(self, features: int = 0) -> int:
        """Those of full matrices, which is the most that such a layer needs."""
        return sum(
            2 * self.dims[f] * self.dims[g] + 2 * min(self.dims[f], self.dims[g]) + 1 for f, g in self.field_pairs
        )


class PairKernelLayer(BilinearInteraction, KernelLayer):
    """A bilinear layer whose `kernel` holds the weights of each pair, one pair after another."""

    def pair_sizes(self) -> np.ndarray:
        """How many weights each kept pair has."""
        return np.full(len(self._pair_array), int(np.prod(self.kernel.shape)) // len(self._pair_array))

    def pair_strengths(self) -> np.ndarray:
        """The mean square of each kept pair's weights."""
        sizes, squares = self.pair_sizes(), np.square(self.kernel.numpy().ravel(), dtype=np.float64)
        return np.add.reduceat(squares, np.cumsum(sizes) - sizes) / sizes

    def hand_weights_to(self, copy: PairKernelLayer, growth: Growth) -> None:
        if not growth.added:
            return super().hand_weights_to(copy, growth)
        hand_over_by_pair(self, copy, copy.pair_sizes())

    def sparsity(self) -> dict[str, float]:
        return {"pairs": float(np.mean(self.pair_strengths() == 0))}

    def prune(self, sparsity: Mapping[str, float]) -> None:
        sizes = self.pair_sizes()
        count = min(int(np.ceil(sparsity["pairs"] * len(sizes) - 1e-9)), len(sizes) - 1)
        is_kept = np.ones(len(sizes), bool)
        is_kept[np.argsort(self.pair_strengths(), kind="stable")[:count]] = False
        self.kernel.assign(self.kernel.numpy() * np.repeat(is_kept, sizes).reshape(self.kernel.shape))

    def compacted(self) -> Self | None:
        is_kept = self.pair_strengths() > 0
        if self.role is None or is_kept.all() or not is_kept.any():
            return None
        kernel = self.kernel.numpy().ravel()[np.repeat(is_kept, self.pair_sizes())]
        return self._copy_with([kernel], pairs=self._pair_array[is_kept].tolist())

    def served(self, store: ServingStore) -> Substitute | None:
        compacted = self.compacted()
        return compacted and (compacted.served(store) or compacted)


def hand_over_by_pair(old: PairLayer, copy: PairLayer, sizes: np.ndarray) -> None:
    """Write the kernel of `old` into that of `copy`, which has more pairs, with `sizes` weights each."""
    pairs, flat = set(old.field_pairs), np.array(copy.kernel.numpy()).ravel()
    flat[np.repeat([pair in pairs for pair in copy.field_pairs], sizes)] = old.kernel.numpy().ravel()
    copy.kernel.assign(flat.reshape(copy.kernel.shape))


class PairSquare:
    """Lays the weights of the pairs out as symmetric `(fields, fields)` matrices, one for each of their columns."""

    def __init__(self, pairs: np.ndarray, fields: int) -> None:
        sources = np.full((fields, fields), -1)
        sources[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self._fields, self._placement = fields, quadratic_forms.Placement(sources.ravel())
        self._places = backend.Constant((pairs[:, 0] * fields + pairs[:, 1]).astype(backend.index_dtype()))

    def symmetric(self, weights: Tensor) -> Tensor:
        """From `(pairs, columns)` to `(columns, fields, fields)`."""
        upper = ops.reshape(ops.transpose(self._placement(weights)), (weights.shape[1], self._fields, self._fields))
        return upper + ops.swapaxes(upper, 1, 2)

    def dots(self, x: Tensor) -> Tensor:
        """⟨v_f, v_g⟩ for each pair."""
        return ops.take(quadratic_forms.side_by_side(ops.einsum("bfk,bgk->bfg", x, x)), self._places.tensor(), axis=1)
