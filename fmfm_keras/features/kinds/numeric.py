from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.features.buckets import BucketLearner
from fmfm_keras.features.kinds.base import Field, Learner, Learning
from fmfm_keras.features.kinds.drift import FEWEST_VALUES, missing_drift
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

_CLIP = 5.0  # standard deviations
_DRIFTED_SHARE = 2 / 3  # of the values, on one side of a range that left out a twentieth there in training


@dataclass(frozen=True, repr=False)
class Numeric(Field):
    """A quantity. NaN or an empty cell is "missing", which has an embedding of its own.

    Args:
        name: The column.
        encoding: "quantile" makes buckets with equal numbers of rows. "levels" is for amounts whose values repeat,
            such as list prices: each frequent value has a bucket of its own, up to 256, and any other value counts as
            the nearest. In both, `train` lets neighbouring buckets share what they learn. "log_squared" is the paper's:
            a count x above 2 falls in bucket ceil(ln(x)² + 1). "scaled" multiplies one embedding by
            the standardised value, clipped to ±5.
        buckets: The most quantile buckets.
        min_count: Log-squared buckets, and "missing", become "unknown" if seen fewer times.
    """

    _: KW_ONLY
    encoding: str = "quantile"
    buckets: int = defaults.BUCKETS
    min_count: int = defaults.MIN_COUNT

    raw_type: ClassVar[str] = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("encoding", "quantile", "levels", "log_squared", "scaled")
        self._check_count("buckets", 2)
        self._check_count("min_count")

    @property
    def is_valued(self) -> bool:
        return self.encoding == "scaled"

    def learner(self, learning: Learning) -> Learner:
        return BucketLearner(self.name, self.encoding, self.buckets, self.min_count, learning.earlier.get(self.name))

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        return _encoded(raw[self.name][None], [lookups.vocabulary(self.name)], self.is_valued)

    @classmethod
    def encode_together(cls, fields: Sequence[Self], raw: Raw, lookups: Lookups) -> list[tuple[list[str], Encoded]]:
        encoded = []
        for valued in (False, True):
            if names := [field.name for field in fields if field.is_valued == valued]:
                numbers = tf.stack([raw[name] for name in names])
                encoded.append((names, _encoded(numbers, [lookups.vocabulary(name) for name in names], valued)))
        return encoded

    @classmethod
    def encode_tables_together(
        cls, fields: Sequence[Self], table: pa.RecordBatch, lookups: Lookups
    ) -> dict[str, EncodedColumn]:
        raw = {field.name: tf.constant(table[field.name].to_numpy()) for field in fields}
        columns: dict[str, EncodedColumn] = {}
        for names, encoded in cls.encode_together(fields, raw, lookups):
            values = [None] * len(names) if encoded.values is None else np.asarray(encoded.values)
            columns |= dict(zip(names, map(EncodedColumn, np.asarray(encoded.ids), values)))
        return columns

    def sample_values(self, lookups: Lookups, random: np.random.Generator, count: int) -> dict[str, pa.Array]:
        vocabulary = lookups.vocabulary(self.name)
        values = random.normal(vocabulary.mean, vocabulary.deviation, count)
        if vocabulary.edges:
            values = random.choice(vocabulary.edges, count) * random.choice([1, 1, 0.9, 1.1], count)
        values = np.clip(values, -1e38, 1e38)
        return {self.name: pa.array(np.where(random.random(count) < 0.1, np.nan, values).astype(np.float32))}

    def drift(self, table: pa.RecordBatch, encoded: Mapping[str, EncodedColumn], lookups: Lookups) -> str | None:
        values, vocabulary = table[self.name].to_numpy(), lookups.vocabulary(self.name)
        if message := missing_drift(self.name, np.isnan(values), vocabulary.counts[vocabulary.missing], vocabulary):
            return message
        values = values[~np.isnan(values) & (values != 0)]
        if len(values) < FEWEST_VALUES or not vocabulary.usual_range:
            return None
        low, high = vocabulary.usual_range
        share = max(np.mean(values < low), np.mean(values > high))
        if share < _DRIFTED_SHARE or values.min() == values.max():  # one value may be one user's, in a ranking
            return None
        return (
            f'{share:.0%} of the values of "{self.name}" lie outside {low:.6g} to {high:.6g}, the range that held nine '
            f"in ten in training. Their median is {np.median(values):.6g}."
        )


def _encoded(numbers: Tensor, vocabularies: Sequence[Vocabulary], scaled: bool) -> Encoded:
    """For `numbers` of shape (fields, batch)."""
    width = max(len(vocabulary.edges) for vocabulary in vocabularies) + 2  # the last place is for NaN
    edges = np.full((len(vocabularies), width - 1), np.inf, np.float32)
    ids = np.zeros((len(vocabularies), width), np.int32)
    for i, vocabulary in enumerate(vocabularies):
        edges[i, : len(vocabulary.edges)] = vocabulary.edges
        ids[i, : len(vocabulary.intervals)] = vocabulary.intervals
        ids[i, -1] = vocabulary.missing
    is_missing = tf.math.is_nan(numbers)
    places = tf.where(is_missing, width - 1, tf.raw_ops.LowerBound(sorted_inputs=edges, values=numbers))
    found = tf.gather(ids.ravel(), places + width * np.arange(len(ids), dtype=np.int32)[:, None])
    if not scaled:
        return Encoded(found)
    means = np.array([[vocabulary.mean] for vocabulary in vocabularies], np.float32)
    deviations = np.array([[vocabulary.deviation] for vocabulary in vocabularies], np.float32)
    standard = tf.math.divide_no_nan(numbers - means, deviations)
    return Encoded(found, tf.where(is_missing, 1.0, tf.clip_by_value(standard, -_CLIP, _CLIP)))
