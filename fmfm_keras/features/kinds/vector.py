from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from fmfm_keras import limits
from fmfm_keras.features.kinds.base import Field, Learner, Learning
from fmfm_keras.features.kinds.drift import FEWEST_VALUES, missing_drift
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Batch
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.vectors import vectors
from fmfm_keras.workers import WorkerGroup

_MISSING, _PRESENT = 1, 2  # its ids, after "unknown"
_CLIP = 5.0  # standard deviations
_USUAL_SPREAD = (0.25, 3.0)  # of the standardised numbers, which is 1 in training


@dataclass(frozen=True, repr=False)
class Vector(Field):
    """A fixed number of floats, such as a text or image embedding, as one field.

    Each coordinate is standardised, so the scale does not matter. A learned matrix then turns the vector into the
    field's embedding. An empty cell or all NaN is "missing", which has an embedding of its own, and a single NaN
    counts as that coordinate's mean.

    Args:
        name: The column: of lists, or of lists written into cells.
        size: The numbers in each vector.
    """

    size: int

    raw_type: ClassVar[str] = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.size, int) and 1 <= self.size <= limits.MAX_LIST_LENGTH):
            raise ValueError(f"{self!r}: size must be a whole number from 1 to {limits.MAX_LIST_LENGTH:,}.")

    @property
    def vector_size(self) -> int:
        return self.size

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        return {self.name: _column_of(vectors(Column.of(batch, self.name), self.size))}

    def learner(self, learning: Learning) -> Learner:
        return _ScaleLearner(self, learning.earlier.get(self.name))

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        """The vector comes out with a length of about 1, so that it weighs as much as one id does."""
        vocabulary, numbers = lookups.vocabulary(self.name), raw[self.name]
        is_number = ~tf.math.is_nan(numbers)
        standard = tf.math.multiply_no_nan(numbers - tf.constant(vocabulary.means), tf.constant(vocabulary.scales))
        vector = tf.where(is_number, tf.clip_by_value(standard, -_CLIP, _CLIP), 0.0) * self.size**-0.5
        return Encoded(tf.where(tf.reduce_any(is_number, 1), _PRESENT, _MISSING), vector=vector)

    def visible_values(self, table: pa.RecordBatch) -> list[pa.Array]:
        """A hash of the vector, as a whole number that a float32 holds."""
        bits = np.nan_to_num(_matrix_of(table[self.name])).view(np.uint32)
        factors = np.random.default_rng(0).integers(1 << 31, size=self.size, dtype=np.uint32) * 2 + 1
        return [pa.array((np.einsum("ij,j->i", bits ^ bits >> 15, factors) >> 8).astype(np.float32))]

    def sample_values(self, lookups: Lookups, random: np.random.Generator, count: int) -> dict[str, pa.Array]:
        vocabulary = lookups.vocabulary(self.name)
        scales = np.array(vocabulary.scales)
        values = vocabulary.means + random.normal(size=(count, self.size)) / np.where(scales > 0, scales, 1)
        values[random.random(count) < 0.1] = np.nan
        return {self.name: _column_of(values.astype(np.float32))}

    def drift(self, table: pa.RecordBatch, encoded: Mapping[str, EncodedColumn], lookups: Lookups) -> str | None:
        vocabulary, own = lookups.vocabulary(self.name), encoded[self.name]
        if message := missing_drift(self.name, own.ids == _MISSING, vocabulary.counts[_MISSING], vocabulary):
            return message
        assert own.vector is not None
        present, varying = own.vector[own.ids == _PRESENT], np.count_nonzero(vocabulary.scales)
        if len(present) < FEWEST_VALUES or not varying or not np.ptp(present, axis=0).any():  # one user, in a ranking
            return None
        spread = np.sqrt(np.square(present).sum(axis=1).mean() * self.size / varying)
        if _USUAL_SPREAD[0] < spread < _USUAL_SPREAD[1]:
            return None
        return f'The vectors of "{self.name}" lie {spread:.2g} times as far from their mean as they did in training.'


class _ScaleLearner(Learner):
    """Finds the mean and the deviation of each coordinate. A warm start keeps those of the ones that had varied."""

    can_pool = True

    def __init__(self, field: Vector, earlier: Vocabulary | None) -> None:
        self._name, self._earlier, self._counts = field.name, earlier, np.zeros(_PRESENT + 1)
        self._seen, self._means, self._squares = np.zeros((3, field.size))

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        rows = _matrix_of(table[self._name])
        is_number = ~np.isnan(rows)
        self._counts += np.bincount(np.where(is_number.any(axis=1), _PRESENT, _MISSING), weights, _PRESENT + 1)
        seen = is_number.sum(axis=0)
        means = np.sum(rows, axis=0, dtype=np.float64, where=is_number) / np.maximum(seen, 1)
        self._merge(seen, means, np.sum(np.square(rows - means), axis=0, where=is_number))

    def pool(self, workers: WorkerGroup) -> None:
        by_worker = workers.joined(np.array([[self._seen, self._means, self._squares]]))
        self._counts = workers.summed(self._counts)
        self._seen, self._means, self._squares = np.zeros_like(by_worker[0])
        for moments in by_worker:
            self._merge(*moments)

    def _merge(self, seen: np.ndarray, means: np.ndarray, squares: np.ndarray) -> None:
        """The moments of more rows, with those so far (Chan, Golub and LeVeque 1979)."""
        share = seen / np.maximum(self._seen + seen, 1)
        self._squares += squares + (means - self._means) ** 2 * self._seen * share
        self._means += (means - self._means) * share
        self._seen += seen

    def vocabularies(self) -> dict[str, Vocabulary]:
        deviations = np.sqrt(self._squares / np.maximum(self._seen, 1))
        is_varying = deviations > 1e-6 * np.abs(self._means) + 1e-30
        means, scales = self._means, is_varying / np.where(is_varying, deviations, 1)
        if self._earlier:
            had_varied = np.array(self._earlier.scales) > 0
            means = np.where(had_varied, self._earlier.means, means)
            scales = np.where(had_varied, self._earlier.scales, scales)
        return {self._name: Vocabulary(self._counts, means=tuple(means.tolist()), scales=tuple(scales.tolist()))}


def _column_of(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def _matrix_of(column: pa.Array) -> np.ndarray:
    return column.flatten().to_numpy().reshape(-1, column.type.list_size)
