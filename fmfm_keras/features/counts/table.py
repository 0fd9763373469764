"""`CountTable`: how often each combination of tokens was seen and clicked, in parts that a row can leave out.

A training row must not see its own label, also when it comes again in a later run. So each row is counted in one part
that follows from the row itself: a fold by the hash of its example, or a block of time. Scoring sums all parts.

The rows that validate are kept from all other rows until the next run. Else a model could learn the total of an id
from its training rows, and take a row's counts from that to get the labels of its fold, its own among them.
"""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.sources.values.keys import keys_of
from fmfm_keras.tensor import Tensor

FOLDS = 10  # the parts 0 to 9
FIRST_BLOCK = FOLDS
FIRST_HELD_OUT = 50  # no training row sees this part or a later one. Ten hold the folds of the rows that validate.
LAST_PART = 62  # holds the rows whose fold or time is not known

TOKEN_BITS = 23
MOST_TOKENS = 2**TOKEN_BITS - 1
MOST_GROUPS = 1_000


def combination_keys[Ids: (np.ndarray, Tensor)](groups: np.ndarray | int, first: Ids, second: Ids) -> Ids:
    """From the number of a group of columns and the int64 ids of its two tokens. Six bits are left for a part."""
    return (first + np.left_shift(groups, TOKEN_BITS, dtype=np.int64)) * 2**TOKEN_BITS + second


def parts_of_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The group and the two ids."""
    mask = 2**TOKEN_BITS - 1
    return keys >> 2 * TOKEN_BITS, keys >> TOKEN_BITS & mask, keys & mask


@dataclass(frozen=True, eq=False)
class CountTable:
    """An entry for each combination and part.

    Attributes:
        tokens: The token of each id from 1 on. All counted columns share them.
        entries: In rising order: 64 times a combination's key, plus the part.
        sums: `(entries, 3)`: the rows, their weight, and their weight times the label.
        example_key: The fields whose hash decides a row's fold.
        block_starts: The timestamps at which the blocks of time after the first begin.
        label_mean: Towards which the rate of a rare combination is smoothed.
        label_deviation: Of a label that is a number. None for clicks and rates.
    """

    tokens: pa.Array
    entries: np.ndarray
    sums: np.ndarray
    example_key: tuple[str, ...]
    block_starts: tuple[float, ...]
    label_mean: float
    label_deviation: float | None

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """Where the entries of each combination begin."""
        return np.flatnonzero(np.diff(self.entries >> 6, prepend=-1))

    @property
    def keys(self) -> np.ndarray:
        return self.entries[self._starts] >> 6

    def totals(self) -> np.ndarray:
        """`(1 + combinations, 2)`: the weight and the label's sum over all parts. Row 0 is for an unseen one."""
        return np.pad(np.diff(self._running_sums[np.append(self._starts, len(self.entries))], axis=0), [(1, 0), (0, 0)])

    def visible(self, places: np.ndarray, folds: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Likewise for training rows, which see other folds and earlier blocks. `places` are rows of `totals`."""
        starts, parts_held = (own[places] for own in self._index)

        def sums_below(parts: np.ndarray) -> np.ndarray:
            lower_parts = (np.uint64(1) << parts.astype(np.uint64)) - np.uint64(1)
            return self._running_sums.take(starts + np.bitwise_count(parts_held & lower_parts), axis=0)

        own_fold = sums_below(folds + 1) - sums_below(folds)
        return sums_below(blocks) - self._running_sums.take(starts, axis=0) - own_fold

    @functools.cached_property
    def _running_sums(self) -> np.ndarray:
        return np.pad(np.cumsum(self.sums[:, 1:], axis=0, dtype=np.float64), [(1, 0), (0, 0)])

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `totals`: its first entry, and a bit for each part that it has an entry of."""
        bits = np.uint64(1) << (self.entries & 63).astype(np.uint64)
        parts_held = np.bitwise_or.reduceat(bits, self._starts) if len(bits) else bits
        return np.pad(self._starts, (1, 0)), np.pad(parts_held, (1, 0))

    def features(self, sums: np.ndarray) -> np.ndarray:
        return count_features(sums, self.label_mean, self.label_deviation)

    def digest(self) -> bytes:
        state = hashlib.sha256(json.dumps(self._scalars()).encode())
        for array in (self.entries, self.sums, keys_of(self.tokens.dictionary_encode())):
            state.update(np.ascontiguousarray(array))
        return state.digest()

    def _scalars(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("example_key", "block_starts", "label_mean", "label_deviation")}

    def to_arrow(self) -> tuple[dict[str, Any], list[pa.RecordBatch]]:
        """What JSON can hold, and the tables of the tokens and of the entries."""
        entries = pa.record_batch([self.entries, *self.sums.T], ["entry", "rows", "weight", "label"])
        return self._scalars(), [pa.record_batch({"token": self.tokens}), entries]

    @classmethod
    def from_arrow(cls, scalars: Mapping[str, Any], tokens: pa.RecordBatch, entries: pa.RecordBatch) -> CountTable:
        options: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in scalars.items()}
        return cls(tokens["token"], entries["entry"].to_numpy(), np.stack(entries.columns[1:], axis=1), **options)


def count_features(sums: np.ndarray, label_mean: float, label_deviation: float | None) -> np.ndarray:
    """From `(..., 2)` weights and label sums: how far the label is from its mean there, and the log of the weight."""
    weight, total = np.maximum(sums[..., 0], 0).astype(np.float32), sums[..., 1].astype(np.float32)
    smoothed = (total + defaults.COUNT_PRIOR * label_mean) / (weight + defaults.COUNT_PRIOR)
    if label_deviation is None:
        effect = _log_odds(smoothed) - _log_odds(np.asarray(label_mean, np.float32))
    else:
        effect = (smoothed - label_mean) / label_deviation
    return np.stack([effect, np.log1p(weight)], axis=-1)


def _log_odds(rate: np.ndarray) -> np.ndarray:
    rate = np.clip(rate, 1e-6, 1 - 1e-6)
    return np.log(rate / (1 - rate))
