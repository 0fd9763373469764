"""The pairs of fields that a layer scores."""

import itertools
import math
from collections import UserList
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.inputs import joined, listed
from fmfm_keras.tensor import Tensor

type Pair = tuple[int, int]
type Pairs = Sequence[Sequence[int]]


def checked_pairs(layer: keras.layers.Layer, pairs: Pairs | None) -> Sequence[Pair] | None:
    """A layer's argument `pairs`. Keras would search each item of a plain list for weights, whenever it saves."""
    try:
        return None if pairs is None else UserList((int(f), int(g)) for f, g in pairs)
    except TypeError, ValueError:
        raise ValueError(
            f"{type(layer).__name__} reads its shapes from its input, and pairs takes pairs of field numbers, "
            f"got {pairs!r}. Write {type(layer).__name__}() or pairs=[(0, 1), (0, 2)]."
        ) from None


class FieldPairs(Sequence[Pair]):
    """The pairs (f, g) that a layer keeps of so many `fields`, with f < g, in sorted order like their weights.

    Attributes:
        array: The same, as `(pairs, 2)`.
        are_all: Whether none is left out.
    """

    def __init__(self, layer: keras.layers.Layer, asked: Sequence[Pair] | None, fields: int) -> None:
        pairs: Iterable[Pair] = itertools.combinations(range(fields), 2) if asked is None else asked
        ordered = [(min(pair), max(pair)) for pair in pairs]
        if not ordered or len(set(ordered)) < len(ordered) or not all(0 <= f < g < fields for f, g in ordered):
            raise ValueError(
                f"{type(layer).__name__} needs distinct pairs of two different fields out of {fields}, "
                f"got {asked}. Write pairs=[(0, 1)] for the first two fields."
            )
        order = sorted(range(len(ordered)), key=ordered.__getitem__)
        self._asked, self._pairs = asked, [ordered[i] for i in order]
        self.array = np.array(self._pairs)
        self.are_all = len(ordered) == math.comb(fields, 2)
        self._asked_order = None if order == sorted(order) else backend.Constant(np.argsort(order).astype(np.int32))

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, place: Any) -> Any:
        return self._pairs[place]

    def output(self, scores: Tensor, reduce: bool) -> Tensor:
        """From their `(batch, pairs)` scores to their sum, or to those in the order that was asked for."""
        if reduce:
            return ops.sum(scores, axis=1, keepdims=True)
        return scores if self._asked_order is None else ops.take(scores, self._asked_order.tensor(), axis=1)

    def strips(self, inputs: Embeddings, dims: Sequence[int]) -> list[tuple[Tensor, list[int], Tensor]]:
        """For each field f with pairs (f, g): its embedding, the g's, and their embeddings side by side."""
        partners = {f: [g for _, g in pairs] for f, pairs in itertools.groupby(self, lambda pair: pair[0])}
        if not self.are_all:
            fields = listed(inputs, dims)
            return [(fields[f], own, ops.concatenate([fields[g] for g in own], axis=1)) for f, own in partners.items()]
        strips, rest = [], joined(inputs, dims)
        for f, own in partners.items():  # each field is split off the rest, since a slice's gradient is as wide as x
            field, rest = backend.split(rest, [dims[f], sum(dims[f + 1 :])], axis=1)
            strips.append((field, own, rest))
        return strips

    def grown(self, growth: Growth, reduce: bool) -> list[Pair] | None:
        """`pairs` for a warm start, which pairs an added field with every other. The scores of those come last."""
        if self._asked is None and (reduce or not growth.added):
            return None
        added = [(f, spec.number) for spec in growth.added for f in range(spec.number)]
        return [*(self._asked or self), *added]


def hand_over_by_pair(old: keras.layers.Layer, copy: keras.layers.Layer, sizes: np.ndarray) -> None:
    """Write the kernel of `old` into that of `copy`, which has more pairs, with `sizes` weights each."""
    pairs, flat = set(old.field_pairs), np.array(copy.kernel.numpy()).ravel()
    flat[np.repeat([pair in pairs for pair in copy.field_pairs], sizes)] = old.kernel.numpy().ravel()
    copy.kernel.assign(flat.reshape(copy.kernel.shape))


class PairSquare:
    """Lays the weights of the pairs out as symmetric `(fields, fields)` matrices, one for each of their columns."""

    def __init__(self, pairs: FieldPairs, fields: int) -> None:
        first, second = pairs.array.T
        sources = np.full((fields, fields), -1)
        sources[first, second] = np.arange(len(pairs))
        self._fields, self._placement = fields, quadratic_forms.Placement(sources.ravel())
        self._places = backend.Constant((first * fields + second).astype(backend.index_dtype()))

    def symmetric(self, weights: Tensor) -> Tensor:
        """From `(pairs, columns)` to `(columns, fields, fields)`."""
        upper = ops.reshape(ops.transpose(self._placement(weights)), (weights.shape[1], self._fields, self._fields))
        return upper + ops.swapaxes(upper, 1, 2)

    def dots(self, x: Tensor) -> Tensor:
        """⟨v_f, v_g⟩ for each pair."""
        return ops.take(quadratic_forms.side_by_side(ops.einsum("bfk,bgk->bfg", x, x)), self._places.tensor(), axis=1)
