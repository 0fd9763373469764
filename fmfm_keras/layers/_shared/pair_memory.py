from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.layers._shared import backend
from fmfm_keras.layers._shared.abilities import Growth, Role, register
from fmfm_keras.layers._shared.base import Config, Shape, check_counts
from fmfm_keras.layers._shared.crosses import mix, shifted
from fmfm_keras.layers._shared.head import Head
from fmfm_keras.tensor import Tensor

SIGNS = 4
"""The numbers that `signs_of` makes of a combination's two counts."""


def signs_of(counts: Tensor) -> Tensor:
    """From `(..., 2)` counts of clicks and of other rows: the log of 1 plus each, and each capped at 1."""
    return ops.concatenate([ops.log1p(counts), ops.minimum(counts, 1.0)], axis=-1)


@dataclass(frozen=True)
class Combinations:
    """What one pair of fields has seen: `(n, 2)` ids, and `(n, 2)` counts of their clicks and of their other rows."""

    ids: np.ndarray
    counts: np.ndarray


@register
class PairMemory(Head):
    """A `ClickProbability` that also recalls how often the row's exact pairs of ids were clicked. `fk.train` adds it.

    With z = bias + Σ terms, and c and n the clicks and other rows of a pair's two ids, the logit is
    scale·z + shift + Σ over the pairs of w·[ln(1 + c), ln(1 + n), min(c, 1), min(n, 1)].
    So w = [1, -1, 0, 0] would add the log odds of a smoothed click rate.

    In training the logit is z alone, since a training row's own label is among the counts.

    Args:
        pairs: Pairs of columns of the ids. A column may be paired with itself.
        entries: The combinations that it can hold, over all pairs.

    Input: a list of `(batch, 1)` terms, with the integer ids `(batch, fields)` last. Output: `(batch, 1)`.
    """

    role = Role.HEAD_WITH_MEMORY

    def __init__(self, pairs: Sequence[Sequence[int]], entries: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, entries=entries)
        self.pairs, self.entries = tuple((int(first), int(second)) for first, second in pairs), entries
        self._constants = backend.IndexConstants()

    def build(self, input_shape: Shape) -> None:
        def fixed(name: str, shape: tuple[int, ...], start: str = "zeros", dtype: str | None = None) -> keras.Variable:
            return self.add_weight(shape, start, dtype, trainable=False, name=name)

        self.bias = self.add_weight((1,), "zeros", name="bias")
        self.scale, self.shift = fixed("scale", (1,), "ones"), fixed("shift", (1,))
        self.kernel = fixed("kernel", (len(self.pairs), SIGNS))
        # The entries lie in the order of their hashes. A key is the pair's number and the two ids.
        self.hashes = fixed("hashes", (self.entries,), dtype="int32")
        self.keys = fixed("keys", (self.entries, 3), dtype="int32")
        self.counts = fixed("counts", (self.entries, 2))

    def call(self, inputs: Sequence[Tensor], training: bool = False) -> Tensor:
        *terms, ids = inputs
        logit = sum(terms, ops.convert_to_tensor(self.bias))
        return self.from_logit(logit if training else self.with_recall(logit, ids))

    def with_recall(self, logit: Tensor, ids: Tensor) -> Tensor:
        return self.scale * logit + self.shift + ops.sum(self.pair_scores(ids), axis=1, keepdims=True)

    def pair_scores(self, ids: Tensor) -> Tensor:
        """`(batch, pairs)`: what each pair adds. It is 0 for a combination that was never seen."""
        ids = ops.cast(ids, backend.index_dtype())
        first, second = (ops.take(ids, self._constants(side), axis=1) for side in zip(*self.pairs))
        keys = ops.stack([ops.zeros_like(first) + self._constants(range(len(self.pairs))), first, second], axis=-1)
        places = ops.searchsorted(ops.convert_to_tensor(self.hashes), ops.reshape(_hashes_of(keys), (-1,)))
        places = ops.reshape(ops.minimum(places, self.entries - 1), (-1, len(self.pairs)))
        is_held = ops.all(ops.equal(ops.cast(backend.gather_rows(self.keys, places), ids.dtype), keys), axis=-1)
        scores = ops.sum(signs_of(backend.gather_rows(self.counts, places)) * self.kernel, axis=-1)
        return scores * ops.cast(is_held, scores.dtype)

    def get_combinations(self) -> list[Combinations]:
        keys, counts = self.keys.numpy(), self.counts.numpy()
        owns = [(keys[:, 0] == number) & counts.any(axis=1) for number in range(len(self.pairs))]
        return [Combinations(keys[own, 1:], counts[own]) for own in owns]

    def set_combinations(self, by_pair: Sequence[Combinations]) -> None:
        """They must be `entries` in all."""
        keys = np.concatenate([np.insert(own.ids, 0, number, axis=1) for number, own in enumerate(by_pair)])
        hashes = ops.convert_to_numpy(_hashes_of(ops.convert_to_tensor(keys, backend.index_dtype())))
        order = np.argsort(hashes, kind="stable")
        self.hashes.assign(hashes[order])
        self.keys.assign(keys[order].astype(np.int32))
        self.counts.assign(np.concatenate([own.counts for own in by_pair])[order])

    def hand_weights_to(self, copy: keras.layers.Layer, growth: Growth) -> None:
        """An id that has gone to a new token, or whose field was dropped, forgets its counts."""
        super().hand_weights_to(copy, growth)
        keys, counts, singles = self.keys.numpy(), self.counts.numpy().copy(), growth.old.singles
        for number, pair in enumerate(self.pairs):
            (own,) = np.nonzero(keys[:, 0] == number)
            for column, ids in zip(pair, keys[own, 1:].T):
                old_ids = growth.old_ids[singles[column].vocabulary]
                counts[own[old_ids.take(ids, mode="clip") != ids]] = 0
        copy.counts.assign(counts)

    def flops(self, features: int = 0) -> int:
        return 2 + 2 * SIGNS * len(self.pairs)

    def get_config(self) -> Config:
        return super().get_config() | {"pairs": [list(pair) for pair in self.pairs], "entries": self.entries}


def _hashes_of(keys: Tensor) -> Tensor:
    """31 bits. Of two combinations with the same hash, only the first is found."""
    number, first, second = ops.unstack(keys, 3, axis=-1)
    return ops.cast(shifted(mix(mix(first + 1_000_003 * number) + second), 1), "int32")
