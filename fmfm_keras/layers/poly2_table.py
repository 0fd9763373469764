"""The place of a pair of features in a hashed table.

A warm start must predict as the old model did, where a new token was "unknown". So the table grows by a part for each
warm start, which begins as zeros. A pair with a new token adds a weight of that part to what it scored before.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth
from fmfm_keras.layers.base import Config
from fmfm_keras.tensor import Tensor

_LARGEST_TABLE = 1 << 30
_SMALLEST_PART = 1024


@dataclass(frozen=True)
class Side:
    """One side of some pairs of features. The tensors have one shape, with the batch last.

    Attributes:
        hashes: Of each feature.
        values: None where all are 1.
        generations: In a grown table, the warm start that brought each feature, or 0.
        unknown_hashes: In a grown table, the hash of the "unknown" of each feature's field.
    """

    hashes: Tensor
    values: Tensor | None = None
    generations: Tensor | None = None
    unknown_hashes: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> Side:
        return replace(self, **{name: change(part) for name, part in vars(self).items() if part is not None})

    def times(self, other: Side) -> Tensor | None:
        if self.values is None or other.values is None:
            return other.values if self.values is None else self.values
        return self.values * other.values

    def as_of(self, generation: Tensor | int) -> Tensor:
        """The hashes that the features had after that warm start."""
        return ops.where(ops.greater(self.generations, generation), self.unknown_hashes, self.hashes)

    @classmethod
    def joined(cls, sides: Sequence[Side]) -> Side:
        if any(side.values is not None for side in sides):
            dtype = next(side.values.dtype for side in sides if side.values is not None)
            sides = [replace(s, values=ops.ones_like(s.hashes, dtype)) if s.values is None else s for s in sides]
        names = [name for name, part in vars(sides[0]).items() if part is not None]
        return Side(**{name: ops.concatenate([getattr(side, name) for side in sides], axis=0) for name in names})


class CrossTable:
    """The layout of the table.

    Args:
        hash_size: The size of its first part.
        added: The size of the part that each warm start added.
        starts: Once it has grown, where each field's ids begin among the features.
        features: Once it has grown, the number of ids in all vocabularies.
    """

    def __init__(self, hash_size: int, added: Sequence[int] = (), starts: Sequence[int] = (), features: int = 0):
        self.hash_size, self.added, self.starts, self.features = hash_size, tuple(added), tuple(starts), features
        self.size, self.has_grown = hash_size + sum(added), bool(added)
        if self.size > _LARGEST_TABLE:
            raise ValueError(f"A hashed table takes at most {_LARGEST_TABLE:,} weights. Lower hash_size.")
        sizes = np.array([hash_size, *added], backend.index_dtype())
        self._part_sizes, self._part_starts = (
            backend.Constant(sizes),
            backend.Constant(np.cumsum(sizes, dtype=sizes.dtype) - sizes),
        )
        self._constants = backend.IndexConstants()

    def side(
        self, ids: Tensor, values: Tensor | None, fields: Sequence[int], generations: keras.Variable | None
    ) -> Side:
        """For `(batch, columns)` ids, which are of one field, or of one field for each column."""
        ids = ops.transpose(ops.cast(ids, backend.index_dtype()))
        salts = mix(self._constants([f + 1 for f in fields])[:, None])
        side = Side(mix(salts + ids), None if values is None else ops.transpose(values))
        if generations is None:
            return side
        places = ops.clip(ids + self._constants([self.starts[f] for f in fields])[:, None], 0, self.features - 1)
        own = ops.cast(backend.gather_rows(generations, places), ids.dtype)
        return replace(side, generations=own, unknown_hashes=ops.broadcast_to(mix(salts), ops.shape(ids)))

    def weights(self, first: Side, second: Side, read: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The weight of each pair, and the sum of the squares of what was read for it. The two sides broadcast."""
        if not self.has_grown:
            weights = read(_place(first.hashes, second.hashes, self.hash_size))[..., 0]
            return weights, weights * weights
        parts = [read(_place(first.as_of(0), second.as_of(0), self.hash_size))[..., 0]]
        older, newer = (
            ops.minimum(first.generations, second.generations),
            ops.maximum(first.generations, second.generations),
        )
        for generation, is_own in ((older, older > 0), (newer, newer > older)):
            size, start = (
                ops.take(part.tensor(), generation, axis=0) for part in (self._part_sizes, self._part_starts)
            )
            weights = read(start + _place(first.as_of(generation), second.as_of(generation), size))[..., 0]
            parts.append(weights * ops.cast(is_own, weights.dtype))
        return sum(parts[1:], parts[0]), sum((part * part for part in parts[1:]), parts[0] * parts[0])

    def growth(self) -> Config | None:
        return (
            {"added": list(self.added), "starts": list(self.starts), "features": self.features} if self.added else None
        )

    def grown(self, growth: Growth) -> CrossTable:
        """With one more part, as large a share of the table as the new tokens are of all."""
        new_tokens, sizes = sum(int(np.sum(ids[1:] == 0)) for ids in growth.old_ids), growth.new.sizes
        if not new_tokens and (not self.has_grown or growth.new == growth.old):
            return self
        part = max(self.hash_size * new_tokens // sum(sizes), min(_SMALLEST_PART, self.hash_size))
        starts = [sum(sizes[: spec.vocabulary]) for spec in growth.new.fields]
        return CrossTable(self.hash_size, [*self.added, part], starts, sum(sizes))

    def grown_generations(self, generations: np.ndarray | None, growth: Growth) -> np.ndarray:
        old = np.zeros(sum(growth.old.sizes)) if generations is None else generations
        parts = []
        for own, ids in zip(np.split(old, np.cumsum(growth.old.sizes)[:-1]), growth.old_ids):
            is_new = (ids == 0) & (np.arange(len(ids)) > 0)
            parts.append(np.where(is_new, len(self.added) + 1, own[ids]))
        return np.pad(np.concatenate(parts), (0, sum(growth.new.sizes[len(parts) :])))


# Not every backend has unsigned integers. These work on the low 32 bits of signed ones, whose products wrap around.


def shifted(bits: Tensor, places: int) -> Tensor:
    return ops.bitwise_and(ops.right_shift(bits, places), (1 << 32 - places) - 1)


def mix(bits: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finaliser."""
    for places, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = ops.bitwise_xor(bits, shifted(bits, places)) * (factor - 2**32)
    return ops.bitwise_xor(bits, shifted(bits, 16))


def _place(first: Tensor, second: Tensor, size: Tensor | int) -> Tensor:
    bits = mix(first + 3 * second)
    if isinstance(size, int) and size.bit_count() == 1:
        return ops.bitwise_and(bits, size - 1)
    return (shifted(bits, 1) % size * 2 + ops.bitwise_and(bits, 1)) % size
