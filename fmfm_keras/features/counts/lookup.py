"""From the tokens of rows to their count features. Scoring a table and serving run the same ops."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fmfm_keras.features.counts.parts import blocks_of, folds_of, moments_in
from fmfm_keras.features.counts.table import CountTable, combination_keys
from fmfm_keras.features.kinds.base import Field
from fmfm_keras.features.kinds.encoded import Raw
from fmfm_keras.features.token_table import TokenTable
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Conventions
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.tensor import Tensor

if TYPE_CHECKING:
    from fmfm_keras.features.kinds.counts import Counts

_CLIP = 5.0  # standard deviations
_ONLY_VOCABULARY = np.array([0])


class TokenIds:
    """The ids of the counted tokens. Unlike a field's vocabulary, they include the tokens that were seen only once."""

    def __init__(self, tokens: pa.Array, conventions: Conventions) -> None:
        self.table = TokenTable({"tokens": Vocabulary(np.zeros(len(tokens) + 1), tokens)}, conventions)

    def of_tensor(self, tokens: Tensor) -> Tensor:
        return self.table.ids(tokens, _ONLY_VOCABULARY)

    def of_column(self, column: pa.DictionaryArray) -> np.ndarray:
        return np.asarray(self.of_tensor(to_tensor(column.dictionary))).take(column.indices)


class CountLookup:
    """Gives `(rows, 2 * groups)` features, standardised by the vocabulary's `means` and `scales` if it has any.

    Attributes:
        tables: The lookup tables that an export must hold.
    """

    def __init__(self, field: Counts, vocabulary: Vocabulary, conventions: Conventions) -> None:
        assert vocabulary.count_table is not None
        self._field, self._vocabulary, self._columns = field, vocabulary, field.borrowed_columns
        self._counts: CountTable = vocabulary.count_table
        self._ids = TokenIds(self._counts.tokens, conventions)
        keys = self._counts.keys
        size = 1 << (3 * len(keys) // 2 + 8).bit_length()
        self._places = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int32, 0, -1, -2, size, name="combinations")
        self._places.insert(_scrambled(tf.constant(keys)), np.arange(1, len(keys) + 1, dtype=np.int32))
        self.tables = [self._ids.table.table, self._places]

    def for_scoring(self, raw: Raw) -> Tensor:
        return self._of_all_parts(self._ids.of_tensor(tf.stack([raw[name] for name in self._columns], axis=1)))

    def for_scoring_table(self, table: pa.RecordBatch) -> np.ndarray:
        return np.asarray(self._of_all_parts(self._ids_in(table)))

    def for_training(self, table: pa.RecordBatch, fields: Sequence[Field]) -> np.ndarray:
        folds = folds_of(self._counts.example_key, fields, table)
        return self.without_own_part(table, folds, moments_in(self._field, table))

    def without_own_part(self, table: pa.RecordBatch, folds: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        blocks = blocks_of(timestamps, self._counts.block_starts)
        sums = self._counts.visible(np.asarray(self._places_of(self._ids_in(table))), folds[:, None], blocks[:, None])
        return np.asarray(self._standardised(tf.constant(self._counts.features(sums))))

    def _ids_in(self, table: pa.RecordBatch) -> Tensor:
        return tf.stack([self._ids.of_column(table[name]) for name in self._columns], axis=1)

    def _of_all_parts(self, ids: Tensor) -> Tensor:
        return self._standardised(tf.gather(self._features, self._places_of(ids)))

    @functools.cached_property
    def _features(self) -> Tensor:
        """A variable, since a graph is limited to 2 GB."""
        with tf.init_scope():
            return tf.Variable(self._counts.features(self._counts.totals()), trainable=False, name="count_features")

    def _places_of(self, ids: Tensor) -> Tensor:
        """From `(rows, columns)` ids to `(rows, groups)` rows of the table's totals."""
        ids = tf.cast(ids, tf.int64)
        numbers = {name: number for number, name in enumerate(self._columns)}
        pairs = self._field.pairs
        first, second = (tf.gather(ids, [numbers.get(name, 0) for name in side], axis=1) for side in zip(*pairs))
        unused_group = len(pairs)  # for a pair with a dropped field, which finds nothing
        groups = [number if set(pair) <= set(numbers) else unused_group for number, pair in enumerate(pairs)]
        keys = _scrambled(combination_keys(np.array(groups), first, second))
        return tf.reshape(self._places.lookup(tf.reshape(keys, [-1])), [-1, len(pairs)])

    def _standardised(self, features: Tensor) -> Tensor:
        """To a length of about 1, so that the vector weighs as much as one id does."""
        size, vocabulary = self._field.vector_size, self._vocabulary
        flat = tf.reshape(features, [-1, size])
        if not vocabulary.means:
            return flat
        standard = (flat - tf.constant(vocabulary.means)) * tf.constant(vocabulary.scales)
        return tf.clip_by_value(standard, -_CLIP, _CLIP) * size**-0.5


def _scrambled(keys: Tensor) -> Tensor:
    """TensorFlow's table takes an integer for its own hash, and so needs its lowest bits well mixed."""
    product = keys * 0x2545F4914F6CDD1D
    return tf.bitwise.bitwise_xor(product, tf.bitwise.bitwise_and(tf.bitwise.right_shift(product, 32), 2**32 - 1))
