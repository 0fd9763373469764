"""Unicode can write "é" as one character or as "e" and an accent. Both forms are one token, the composed one."""

import functools
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.runtime import tf
from fmfm_keras.sources.values.cells import matching
from fmfm_keras.tensor import Tensor

_COMBINING = r"[\p{M}\x{1161}-\x{11c2}]"  # accents, and the vowels and finals of Korean syllables
_MOST_ACCENTS = 3  # that one character holds
_CODE_POINTS = 1 << 21


def composed(tokens: pa.Array) -> pa.Array:
    """The tokens, with those that are wholly decomposed in their composed form."""
    if pc.all(pc.string_is_ascii(tokens), min_count=0).as_py():
        return tokens
    suspects = matching(tokens, _COMBINING)
    mended = [
        unicodedata.normalize("NFC", token) if unicodedata.is_normalized("NFD", token) else token
        for token in tokens.filter(suspects).to_pylist()
    ]
    return pc.replace_with_mask(tokens, suspects, pa.array(mended, pa.string()))


def decomposed_spellings(tokens: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The spellings that `composed` turns into some of `tokens`, and the places of those."""
    places = np.flatnonzero(pc.invert(pc.string_is_ascii(tokens)))
    found = {
        place: unicodedata.normalize("NFD", token)
        for place, token in zip(places, tokens.take(places).to_pylist())
        if unicodedata.is_normalized("NFC", token) and not unicodedata.is_normalized("NFD", token)
    }
    return pa.array(list(found.values()), pa.string()), np.array(list(found), np.int64)


def composed_tensor(tokens: Tensor) -> Tensor:
    """Composes a vector of strings in TensorFlow ops, for hashed fields, which have no table of spellings."""
    suspects = tf.strings.regex_full_match(tokens, f"(?s).*{_COMBINING}.*")
    return tf.cond(tf.reduce_any(suspects), lambda: tf.where(suspects, _compose(tokens), tokens), lambda: tokens)


def _compose(tokens: Tensor) -> Tensor:
    """With raw ops, since ragged tensors take four times as many, and each makes an export slower to write and load."""
    pairs, results = (tf.constant(part) for part in _compositions())
    ended = tf.strings.join([tokens, " "])  # so that no pair spans two tokens
    starts, points = tf.raw_ops.UnicodeDecode(input=ended, input_encoding="UTF-8")
    points = tf.cast(points, tf.int64)
    for _ in range(_MOST_ACCENTS):
        with_next = points * _CODE_POINTS + tf.roll(points, -1, 0)
        places = tf.minimum(tf.searchsorted(pairs, with_next), pairs.shape[0] - 1)
        joins = tf.gather(pairs, places) == with_next
        kept = tf.reshape(tf.where(~tf.roll(joins, 1, 0)), [-1])
        points = tf.gather(tf.where(joins, tf.gather(results, places), points), kept)
        starts = tf.searchsorted(kept, starts, out_type=tf.int64)
    points = tf.cast(points, tf.int32)
    return tf.strings.strip(tf.raw_ops.UnicodeEncode(input_values=points, input_splits=starts, output_encoding="UTF-8"))


@functools.cache
def _compositions() -> tuple[np.ndarray, np.ndarray]:
    """In order, each pair of characters that makes one, and the one that it makes."""
    found = {}
    for character in map(chr, range(0x80, 0xD800)):
        parts = unicodedata.normalize("NFD", character)
        first = unicodedata.normalize("NFC", parts[:-1])
        if len(first) == 1 and unicodedata.is_normalized("NFC", character):
            found[ord(first) * _CODE_POINTS + ord(parts[-1])] = ord(character)
    pairs = np.array(sorted(found), np.int64)
    return pairs, np.array([found[pair] for pair in pairs], np.int64)
