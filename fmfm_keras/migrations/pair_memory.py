"""The memory of pairs, which models of format version 2 may end in. They score as they did, and it stays as it is."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth, register
from fmfm_keras.layers import ClickProbability
from fmfm_keras.layers.base import Config
from fmfm_keras.layers.head import Head
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.layers.poly2_table import mix, shifted
from fmfm_keras.models.click_model import ClickModel
from fmfm_keras.tensor import Tensor

_SIGNS = 4  # the numbers that are made of a combination's two counts


@register
class PairMemory(Head):
    """A `ClickProbability` that also recalls how often the row's exact pairs of ids were clicked.

    With z = bias + Σ terms, and c and n the clicks and other rows of a pair's two ids, the logit is
    scale·z + shift + Σ over the pairs of w·[ln(1 + c), ln(1 + n), min(c, 1), min(n, 1)].
    So w = [1, -1, 0, 0] would add the log odds of a smoothed click rate.

    In training the logit is z alone, since a training row's own label is among the counts.

    Args:
        pairs: Pairs of columns of the ids. A column may be paired with itself.
        entries: The combinations that it can hold, over all pairs.

    Input: a list of `(batch, 1)` terms, with the integer ids `(batch, fields)` last. Output: `(batch, 1)`.
    """

    def __init__(self, pairs: Sequence[Sequence[int]], entries: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # XLA refuses int32 weights beside a GPU
        self.pairs, self.entries = tuple((int(first), int(second)) for first, second in pairs), entries
        self._constants = backend.IndexConstants()

    def build(self, input_shape: Shape) -> None:
        def fixed(name: str, shape: tuple[int, ...], start: str = "zeros", dtype: str | None = None) -> keras.Variable:
            return self.add_weight(shape, start, dtype, trainable=False, name=name)

        self.bias = self.add_weight((1,), "zeros", name="bias")
        self.scale, self.shift = fixed("scale", (1,), "ones"), fixed("shift", (1,))
        self.kernel = fixed("kernel", (len(self.pairs), _SIGNS))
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
        counts = backend.gather_rows(self.counts, places)
        scores = ops.sum(ops.concatenate([ops.log1p(counts), ops.minimum(counts, 1.0)], axis=-1) * self.kernel, axis=-1)
        return scores * ops.cast(is_held, scores.dtype)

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
        return 2 + 2 * _SIGNS * len(self.pairs)

    def get_config(self) -> Config:
        return super().get_config() | {"pairs": [list(pair) for pair in self.pairs], "entries": self.entries}


def _hashes_of(keys: Tensor) -> Tensor:
    """31 bits. Of two combinations with the same hash, only the first is found."""
    number, first, second = ops.unstack(keys, 3, axis=-1)
    return ops.cast(shifted(mix(mix(first + 1_000_003 * number) + second), 1), "int32")


def without_memory(model: keras.Model) -> keras.Model:
    """It shares all layers with `model` but the last."""
    if not isinstance(memory := model.layers[-1], PairMemory):
        return model
    head = ClickProbability(name=memory.name)
    plain = ClickModel.like(model, model.input, head(list(memory.input[:-1])))
    head.bias.assign(memory.bias)
    return plain
