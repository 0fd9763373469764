"""Tokens to ids, as TensorFlow ops. Training and serving both run these, so they cannot disagree."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Conventions
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.sources.values import cells, unicode_forms
from fmfm_keras.sources.values.cells import matching
from fmfm_keras.sources.values.keys import fingerprints
from fmfm_keras.tensor import Tensor


def keys(tokens: Tensor, slots: np.ndarray) -> Tensor:
    """A 63-bit key for each token of vocabulary number `slots`, so that one table serves all fields."""
    salts = (np.atleast_1d(slots).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(1)
    return tf.bitwise.bitwise_xor(fingerprints(tf.strings.strip(tokens)), salts.astype(np.int64))


def hashed_ids(tokens: Tensor, buckets: int, conventions: Conventions) -> Tensor:
    tokens = tf.strings.regex_replace(tf.strings.strip(tokens), cells.WHOLE_FLOAT, r"\1")
    for spelling in sorted(set(cells.BOOLEANS.values())):
        tokens = tf.strings.regex_replace(tokens, f"^(?:{spelling.title()}|{spelling.upper()})$", spelling)
    if not conventions.takes_text_as_written:
        tokens = unicode_forms.composed_tensor(tokens)
    return 1 + tf.cast(fingerprints(tokens) % buckets, tf.int32)


class TokenTable:
    """One table for all vocabularies. It is saved with the variables, not in the graph, which is limited to 2 GB."""

    def __init__(self, vocabularies: Mapping[str, Vocabulary], conventions: Conventions) -> None:
        entries = [
            (keys(to_tensor(tokens), np.array([slot])), ids)
            for slot, vocabulary in enumerate(vocabularies.values())
            if vocabulary.tokens is not None
            for tokens, ids in _spellings(vocabulary.tokens, conventions)
            if len(ids)
        ]
        size = 1 << (3 * sum(len(ids) for _, ids in entries) // 2 + 8).bit_length()
        self.table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int32, 0, -1, -2, size, name="tokens")
        for held, ids in entries:
            self.table.insert(held, ids)

    def ids(self, tokens: Tensor, slots: np.ndarray) -> Tensor:
        found = self.table.lookup(tf.reshape(keys(tokens, slots), [-1]))
        return tf.reshape(found, tf.shape(tokens))


def _spellings(tokens: pa.Array, conventions: Conventions) -> list[tuple[pa.Array, np.ndarray]]:
    """The tokens, and the other spellings that counting folds into them. A server has no reader before it."""
    ids = np.arange(1, len(tokens) + 1, dtype=np.int32)
    floats = pc.binary_join_element_wise(tokens, ".0", "")
    whole = matching(floats, cells.WHOLE_FLOAT)
    places = pc.index_in(pa.array(list(cells.BOOLEANS.values())), tokens)
    booleans = pa.array(list(cells.BOOLEANS)).filter(places.is_valid())
    spellings = [(tokens, ids), (floats.filter(whole), ids[whole]), (booleans, ids[places.drop_null()])]
    if not conventions.takes_text_as_written:
        decomposed, places = unicode_forms.decomposed_spellings(tokens)
        spellings.append((decomposed, ids[places]))
    return spellings
