"""Cells as keys, which are equal where the cells are the same token."""

import datetime
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.runtime import tf
from fmfm_keras.sources.batch import Batch
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.sources.values import cells, unicode_forms
from fmfm_keras.sources.values.cells import Column, matching, may_hold, offsets_of
from fmfm_keras.tensor import Tensor

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Combines the hashes of several columns."""

_MOMENT = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z| UTC|[-+][\d:]+)?$"

_KEY_COUNT = 2**63 - 1


def fingerprints(tokens: Tensor) -> Tensor:
    return tf.strings.to_hash_bucket_fast(tokens, _KEY_COUNT)


def equal_key_ranges(count: int) -> list[int]:
    """The bounds of so many ranges. Keys are spread evenly, so each holds about as many tokens."""
    return [_KEY_COUNT // count * part for part in range(count)] + [_KEY_COUNT]


def tokens_in(column: Column) -> pa.DictionaryArray:
    """Each cell in its one spelling: `7.0` as `7`, and accents in their composed form."""
    text = cells.categories(column)
    return cells.with_values(text, unicode_forms.composed(text.dictionary))


def keys_of(tokens: pa.DictionaryArray) -> np.ndarray:
    """A 63-bit number for each row."""
    return np.asarray(fingerprints(to_tensor(tokens.dictionary))).take(tokens.indices)


def keys_of_rows(batch: Batch, names: Sequence[str], days: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """For a key of several columns: a number for each row, and whether none of its cells is empty.

    A moment is one key in any type, unit and zone. In the columns `days`, a midnight is that day in its own zone.
    """
    keys, is_filled = np.zeros(len(batch), np.uint64), np.ones(len(batch), bool)
    for name in names:
        tokens = tokens_in(Column.of(batch, name))
        if may_hold(tokens.dictionary, b":"):
            is_moment = matching(tokens.dictionary, _MOMENT)
            spelled = [_one_spelling(text, name in days) for text in tokens.dictionary.filter(is_moment).to_pylist()]
            values = pc.replace_with_mask(tokens.dictionary, is_moment, pa.array(spelled, pa.string()))
            tokens = cells.with_values(tokens, values)
        keys = keys * MULTIPLIER + keys_of(tokens).view(np.uint64)
        is_filled &= (np.diff(offsets_of(tokens.dictionary)) > 0).take(tokens.indices)
    return keys, is_filled


def _one_spelling(text: str, is_day: bool) -> str:
    try:
        moment = datetime.datetime.fromisoformat(text.replace(" UTC", "Z"))
        if moment.tzinfo and not (is_day and moment.time() == datetime.time.min):
            moment = moment.astimezone(datetime.UTC)
    except ValueError, OverflowError:  # not in the calendar
        return text
    return moment.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
