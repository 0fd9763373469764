"""The distribution of a numeric column in bounded memory, and the buckets that follow from it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.features.kinds.base import Learner
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.workers import WorkerGroup

_MOST_VALUES = 1 << 15
_MISSING, FIRST_BUCKET = 1, 2


class BucketLearner(Learner):
    """Exact counts of a column's values, which are rounded up more coarsely as they become too many."""

    can_pool = True

    def __init__(self, name: str, encoding: str, buckets: int, min_count: int, earlier: Vocabulary | None) -> None:
        self._name, self._earlier = name, earlier
        self.encoding, self.buckets, self.min_count = encoding, buckets, min_count
        self._ranks = np.zeros(0, np.int64)  # floats as integers of the same order
        self._counts: np.ndarray = np.zeros(0)
        self._dropped_bits = 0
        self._missing = 0.0

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        values, weights = table[self._name].to_numpy(), np.ones(len(table)) if weights is None else weights
        missing = np.isnan(values)
        self._missing += weights[missing].sum(dtype=np.float64)
        used = ~missing & (weights > 0)
        values, inverse = np.unique(values[used] + np.float32(0), return_inverse=True)  # -0 is 0
        if self.encoding == "log_squared":
            values = _upper_end(_log_squared(values))
        bits = values.view(np.int32).astype(np.int64)
        ranks = np.concatenate([self._ranks, np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)])
        counts = np.concatenate([self._counts, np.bincount(inverse, weights[used], len(values))])
        self._keep(ranks, counts)

    def pool(self, workers: WorkerGroup) -> None:
        self._missing = sum(workers.values(float(self._missing)))
        self._dropped_bits = max(workers.values(self._dropped_bits))
        self._keep(workers.joined(self._ranks), workers.joined(self._counts.astype(np.float64)))

    def _keep(self, ranks: np.ndarray, counts: np.ndarray) -> None:
        while True:
            self._ranks, inverse = np.unique(-(-ranks >> self._dropped_bits << self._dropped_bits), return_inverse=True)
            if len(self._ranks) <= _MOST_VALUES:
                break
            self._dropped_bits += 1
        self._counts = np.bincount(inverse, counts, len(self._ranks))

    def vocabularies(self) -> dict[str, Vocabulary]:
        """The buckets with this column's counts. Those of an earlier vocabulary stay, if its values had varied."""
        sizes = np.minimum(np.abs(self._ranks), 0x7F7FFFFF).astype(np.int32).view(np.float32)
        values = np.where(self._ranks < 0, -sizes, sizes)
        buckets = self._buckets(values) if self._earlier is None else self._extended(self._earlier, values)
        ids = np.array(buckets.intervals)[np.searchsorted(np.array(buckets.edges, np.float32), values)]
        counts = np.bincount(ids, self._counts, len(buckets)).astype(np.float64)
        counts[buckets.missing] += self._missing
        return {self._name: replace(buckets, counts=counts, usual_range=self._usual_range(values))}

    def _extended(self, earlier: Vocabulary, values: np.ndarray) -> Vocabulary:
        if self._has_varied(earlier):
            return earlier
        today = self._buckets(values)
        return replace(today if self._has_varied(today) else earlier, missing=today.missing or earlier.missing)

    def _has_varied(self, buckets: Vocabulary) -> bool:
        return bool(buckets.deviation if self.encoding == "scaled" else buckets.edges)

    def _usual_range(self, values: np.ndarray) -> tuple[float, ...]:
        """Zeros are left out, since they stay zeros in any unit."""
        values, below = values[values != 0], np.cumsum(self._counts[values != 0])
        if not len(values):
            return ()
        low, high = np.searchsorted(below, [0.05 * below[-1], 0.95 * below[-1]])
        return float(values[max(low - 1, 0)]), float(values[high])  # a value stands for all down to the one before

    def _buckets(self, values: np.ndarray) -> Vocabulary:
        counts = self._counts
        edges, mean, deviation = values[:0], 0.0, 1.0
        if self.encoding == "scaled":
            mean, deviation = _mean_and_deviation(values, counts)
            intervals = np.array([FIRST_BUCKET])
        elif self.encoding == "log_squared":
            uppers = values[counts >= self.min_count] if len(values) > 1 else values[:0]
            edges = np.union1d(uppers, _upper_end(_log_squared(uppers) - 1))
            kept = np.append(np.isin(edges, uppers), False)
            intervals = np.where(kept, FIRST_BUCKET - 1 + np.cumsum(kept), 0)
        else:
            is_quantile = self.encoding == "quantile"
            edges = _quantile_edges(values, counts, self.buckets) if is_quantile else _level_edges(values, counts)
            # With no edge every number is "unknown", from which a warm start's new buckets begin as new tokens do.
            intervals = FIRST_BUCKET + np.arange(len(edges) + 1) if len(edges) else np.array([0])
        return Vocabulary(
            np.zeros(max(intervals.max() + 1, FIRST_BUCKET)),
            edges=tuple(edges.tolist()),
            intervals=tuple(intervals.tolist()),
            missing=_MISSING if self._missing >= self.min_count else 0,
            mean=mean,
            deviation=deviation,
        )


def _mean_and_deviation(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    exact = values.astype(np.float64)
    if len(exact) < 2:
        return float(exact.sum()), 0.0
    mean = float(np.average(exact, weights=counts))
    return mean, float(np.average((exact - mean) ** 2, weights=counts)) ** 0.5


def _quantile_edges(values: np.ndarray, counts: np.ndarray, buckets: int) -> np.ndarray:
    """Each bucket takes its share of the rows that are left, so one very common value uses up only one."""
    if len(values) <= buckets:
        return values[:-1]
    total, ends, taken = np.cumsum(counts), [], 0.0
    for left in range(buckets, 1, -1):
        end = int(np.searchsorted(total, taken + (total[-1] - taken) / left))
        if end >= len(values) - 1:
            ends.append(len(values) - 2)
            break
        ends.append(end)
        taken = total[end]
    return values[np.unique(ends)]


def _level_edges(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A bucket ends at each frequent value, or once rare ones have filled it. Edges lie halfway between two values."""
    if len(values) < 2:
        return values[:0]
    enough: float = defaults.LEVEL_ROWS * min(counts.min(), 1)  # row weights may be far below 1
    while len(ends := _ends_of_full_buckets(counts, enough)) >= defaults.MOST_LEVELS:
        enough *= 1.5
    halfway = (values[ends] / 2 + values[ends + 1] / 2).astype(np.float32)
    return np.where(halfway < values[ends + 1], halfway, values[ends])


def _ends_of_full_buckets(counts: np.ndarray, enough: float) -> np.ndarray:
    """The last value of each bucket but the last. Values that are left over join the bucket before them."""
    ends, held = [], 0.0
    for place, count in enumerate(counts.tolist()):
        held += count
        if held >= enough:
            ends.append(place)
            held = 0.0
    return np.array(ends[:-1], int)


def _log_squared(values: np.ndarray) -> np.ndarray:
    exact = values.astype(np.float64)
    return np.ceil(np.where(exact > 2, np.log(np.maximum(exact, 2)) ** 2 + 1, exact))


def _upper_end(buckets: np.ndarray) -> np.ndarray:
    """The largest float32 in each log-squared bucket."""
    exact = np.where(buckets > 1, np.exp(np.sqrt(np.maximum(buckets - 1, 0))), buckets)
    rounded = np.minimum(exact, np.finfo(np.float32).max).astype(np.float32)
    return np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded) + np.float32(0)
