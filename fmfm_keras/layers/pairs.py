"""What the layers that score pairs of fields share."""

import itertools
from collections import UserList
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.layers import forms
from fmfm_keras.layers.base import Embeddings, Tensor, TermLayer

Pair = tuple[int, int]


class PairLayer(keras.layers.Layer):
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
        except (TypeError, ValueError):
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
        # No plain list, in each of whose items Keras would look for weights whenever it saves or loads.
        self.field_pairs = UserList(ordered[i] for i in order)
        self._pair_array = np.array(ordered)[order]
        self._asked_order = None if order == sorted(order) else np.argsort(order)
        self._all_pairs = len(ordered) == fields * (fields - 1) // 2

    def pair_scores(self, inputs: Any, training: bool = False) -> Tensor:
        """`(batch, pairs)`, in the order of `field_pairs`."""
        raise NotImplementedError

    def _total(self, inputs: Any, training: bool) -> Tensor:
        return ops.sum(self.pair_scores(inputs, training), axis=1, keepdims=True)

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        if self.reduce:
            return self._total(inputs, training)
        scores = self.pair_scores(inputs, training)
        return scores if self._asked_order is None else ops.take(scores, self._asked_order, axis=1)

    def _output_width(self) -> int:
        return 1 if self.reduce else len(self._pair_array)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pairs": self.pairs and list(self.pairs), "reduce": self.reduce}


class EmbeddingPairLayer(PairLayer, TermLayer):
    """A sum over pairs of the fields' embeddings."""

    fewest_fields = 2

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self._set_pairs(len(self.dims))

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        fields = len(self._dims_of(input_shape))
        count = fields * (fields - 1) // 2 if self.pairs is None else len(self.pairs)
        return (super().compute_output_shape(input_shape)[0], 1 if self.reduce else count)

    def _strips(self, inputs: Embeddings) -> list[tuple[Tensor, list[int], Tensor]]:
        """For each field f with pairs (f, g): its embedding, the g's, and their embeddings side by side."""
        partners = {f: [g for _, g in pairs] for f, pairs in itertools.groupby(self.field_pairs, lambda pair: pair[0])}
        if not self._all_pairs:
            fields = self._listed(inputs)
            return [(fields[f], own, ops.concatenate([fields[g] for g in own], axis=1)) for f, own in partners.items()]
        strips, rest = [], self._flat(inputs)
        for f, own in partners.items():  # split off what is left, since the gradient of a slice is as wide as the whole
            field, rest = forms.pieces(rest, [self.dims[f], sum(self.dims[f + 1 :])], axis=1)
            strips.append((field, own, rest))
        return strips


class QuadraticLayer(EmbeddingPairLayer):
    """Σ ⟨M_fg v_f, v_g⟩, which is xᵀUx for the embeddings x side by side. Subclasses restrict M."""

    is_quadratic = True

    def _blocks(self) -> Sequence[np.ndarray]:
        """M for each of `field_pairs`."""
        raise NotImplementedError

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

    def pair_sizes(self) -> np.ndarray:
        """How many weights each kept pair has."""
        return np.full(len(self._pair_array), self.count_params() // len(self._pair_array))

    def pair_strengths(self) -> np.ndarray:
        """The mean square of each kept pair's weights."""
        sizes = self.pair_sizes()
        return (
            np.add.reduceat(np.square(self.kernel.numpy().ravel(), dtype=np.float64), np.cumsum(sizes) - sizes) / sizes
        )

    def matrices(self) -> dict[Pair, np.ndarray]:
        """M for every kept pair."""
        return dict(zip(self.field_pairs, self._blocks()))
