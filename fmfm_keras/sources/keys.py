"""Cells as keys, which are equal where the cells are the same token."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fmfm_keras.runtime import tf
from fmfm_keras.sources import cells, unicode_forms
from fmfm_keras.sources.batch import Batch
from fmfm_keras.sources.cells import Column
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.sources.text import offsets_of
from fmfm_keras.tensor import Tensor

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Combines the hashes of several columns."""


def fingerprints(tokens: Tensor) -> Tensor:
    return tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1)


def tokens_in(column: Column) -> pa.DictionaryArray:
    """Each cell in its one spelling: `7.0` as `7`, and accents in their composed form."""
    text = cells.categories(column)
    return cells.with_values(text, unicode_forms.composed(text.dictionary))


def keys_of(tokens: pa.DictionaryArray) -> np.ndarray:
    """A 63-bit number for each row."""
    return np.asarray(fingerprints(to_tensor(tokens.dictionary))).take(tokens.indices)


def keys_of_rows(batch: Batch, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For a key of several columns: a number for each row, and whether none of its cells is empty."""
    keys, is_filled = np.zeros(len(batch), np.uint64), np.ones(len(batch), bool)
    for name in names:
        tokens = tokens_in(Column.of(batch, name))
        keys = keys * MULTIPLIER + keys_of(tokens).view(np.uint64)
        is_filled &= (np.diff(offsets_of(tokens.dictionary)) > 0).take(tokens.indices)
    return keys, is_filled
