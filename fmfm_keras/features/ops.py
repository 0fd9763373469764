"""Raw values to ids, as TensorFlow ops. Training and serving both run these, so they cannot disagree."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from fmfm_keras import limits
from fmfm_keras.features.fields import MultiValued
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import cells, timestamps
from fmfm_keras.sources.tensors import to_tensor

_CLIP = 5.0  # standard deviations


def require(condition: tf.Tensor, *message: object) -> tf.Operation:
    """An assertion that is one op; `tf.debugging` builds a conditional, which costs more than a lookup."""
    return tf.raw_ops.Assert(condition=condition, data=list(message), summarize=8)


def _fingerprints(tokens: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1)


def keys(tokens: tf.Tensor, slots: np.ndarray) -> tf.Tensor:
    """A 63-bit key for each token of vocabulary number `slots`, so that one table serves all fields."""
    salts = (np.atleast_1d(slots).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(1)
    return tf.bitwise.bitwise_xor(_fingerprints(tf.strings.strip(tokens)), salts.astype(np.int64))


def hashed_ids(tokens: tf.Tensor, buckets: int) -> tf.Tensor:
    tokens = tf.strings.regex_replace(tf.strings.strip(tokens), cells.WHOLE_FLOAT, r"\1")
    for spelling in sorted(set(cells.BOOLEANS.values())):
        tokens = tf.strings.regex_replace(tokens, f"^(?:{spelling.title()}|{spelling.upper()})$", spelling)
    return 1 + tf.cast(_fingerprints(tokens) % buckets, tf.int32)


class TokenTable:
    """Tokens to ids. The table is saved with the variables, not in the graph, which is limited to 2 GB."""

    def __init__(self, vocabularies: Sequence[Vocabulary]) -> None:
        entries = [
            (keys(to_tensor(tokens), np.array([slot])), ids)
            for slot, vocabulary in enumerate(vocabularies)
            if vocabulary.tokens is not None
            for tokens, ids in _spellings(vocabulary.tokens)
            if len(ids)
        ]
        size = 1 << (3 * sum(len(ids) for _, ids in entries) // 2 + 8).bit_length()
        self.table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int32, 0, -1, -2, size, name="tokens")
        for held, ids in entries:
            self.table.insert(held, ids)

    def ids(self, tokens: tf.Tensor, slots: np.ndarray) -> tf.Tensor:
        found = self.table.lookup(tf.reshape(keys(tokens, slots), [-1]))
        return tf.reshape(found, tf.shape(tokens))


def _spellings(tokens: pa.Array) -> list[tuple[pa.Array, np.ndarray]]:
    """The tokens, and the other spellings that readers fold into them. A server has no reader before it."""
    ids = np.arange(1, len(tokens) + 1, dtype=np.int32)
    floats = pc.binary_join_element_wise(tokens, ".0", "")
    whole = np.asarray(pc.match_substring_regex(floats, cells.WHOLE_FLOAT), bool)
    places = pc.index_in(pa.array(list(cells.BOOLEANS.values())), tokens)
    booleans = pa.array(list(cells.BOOLEANS)).filter(places.is_valid())
    return [(tokens, ids), (floats.filter(whole), ids[whole]), (booleans, ids[places.drop_null()])]


def number_ids(numbers: tf.Tensor, vocabularies: Sequence[Vocabulary]) -> tf.Tensor:
    """The ids of the buckets that `numbers`, of shape (fields, rows), fall in."""
    width = max(len(vocabulary.edges) for vocabulary in vocabularies) + 2  # the last place is for NaN
    edges = np.full((len(vocabularies), width - 1), np.inf, np.float32)
    ids = np.zeros((len(vocabularies), width), np.int32)
    for i, vocabulary in enumerate(vocabularies):
        edges[i, : len(vocabulary.edges)] = vocabulary.edges
        ids[i, : len(vocabulary.intervals)] = vocabulary.intervals
        ids[i, -1] = vocabulary.missing
    places = tf.where(tf.math.is_nan(numbers), width - 1, tf.raw_ops.LowerBound(sorted_inputs=edges, values=numbers))
    return tf.gather(ids.ravel(), places + width * np.arange(len(ids), dtype=np.int32)[:, None])


def scaled_values(numbers: tf.Tensor, vocabulary: Vocabulary) -> tf.Tensor:
    standard = tf.clip_by_value((numbers - vocabulary.mean) / vocabulary.deviation, -_CLIP, _CLIP)
    return tf.where(tf.math.is_nan(numbers), 1.0, standard)


def time_ids(text: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
    """The weekday (Monday is 1) and the hour (midnight is 1) of ISO 8601 strings; 0 for "" ."""
    text = tf.strings.strip(text)
    missing = text == ""
    valid = missing | tf.strings.regex_full_match(text, timestamps.ISO)
    message = f"Column <{name}> takes ISO 8601, such as 2024-05-17T09:30:00Z, or an empty string. Got:"
    with tf.control_dependencies([require(tf.reduce_all(valid), message, tf.boolean_mask(text, ~valid))]):
        text = tf.where(missing, "1970-01-01", text)
    spaced = tf.strings.regex_replace(text, timestamps.ISO, r"\1,\2,\3,0\4,0\5,\60\7,\60\8")
    year, month, day, hour, minute, offset_hours, offset_minutes = tf.io.decode_csv(spaced, [[0]] * 7)
    # Days since a Wednesday, 1 March of the year 0; a year that begins in March has its leap day last.
    year -= tf.cast(month < 3, tf.int32)
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    hours = 24 * (days + 2) + hour - offset_hours + (minute - offset_minutes) // 60
    return tf.where(missing, 0, 1 + hours // 24 % 7), tf.where(missing, 0, 1 + hours % 24)


def list_items(
    field: MultiValued, text: tf.Tensor, weights: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The items of delimited strings: their rows, their tokens, and their values after pooling."""
    rows, tokens = _split(text, field.separator)
    count = tf.size(text)
    lengths = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)
    checks = [
        require(
            tf.reduce_all(lengths <= limits.MAX_LIST_LENGTH),
            f"Column <{field.name}> has a list of more than {limits.MAX_LIST_LENGTH:,} items, the limit.",
        )
    ]
    values = tf.ones_like(rows, tf.float32)
    if weights is not None:
        weight_rows, numbers = _split(weights, field.separator)
        values = tf.strings.to_number(numbers)
        equal = tf.reduce_all(lengths == tf.math.unsorted_segment_sum(tf.ones_like(weight_rows), weight_rows, count))
        fits = equal & tf.reduce_all(tf.math.is_finite(values))
        checks.append(require(fits, f"Column <{field.weights}> needs a number for each item of <{field.name}>."))
    with tf.control_dependencies(checks):
        kept = tf.where(tf.strings.strip(tokens) != "")[:, 0]
    rows, tokens, values = (tf.gather(part, kept) for part in (rows, tokens, values))
    if field.pooling != "sum":
        sizes = tf.abs(values) if field.pooling == "mean" else tf.square(values)
        totals = tf.math.unsorted_segment_sum(sizes, rows, count)
        values = tf.math.divide_no_nan(values, tf.gather(totals if field.pooling == "mean" else tf.sqrt(totals), rows))
    return rows, tokens, values


def _split(text: tf.Tensor, separator: str) -> tuple[tf.Tensor, tf.Tensor]:
    text = tf.strings.strip(text)
    places, items, _ = tf.raw_ops.StringSplitV2(input=text, sep=separator)
    rows = tf.cast(places[:, 0], tf.int32)
    filled = tf.where(tf.gather(text != "", rows))[:, 0]  # "" is no items, not one empty item
    return tf.gather(rows, filled), tf.gather(items, filled)
