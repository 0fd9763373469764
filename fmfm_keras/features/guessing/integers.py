"""Whether integers are amounts or ids, by how they are spread and by what they say of the label."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.features.guessing.profile import Profile

_STRAYS = 3  # so many values at each end may stand for "none"
_FEWEST_VALUES = 12  # with fewer, their spread says nothing
_RANGES = 6  # in which neighbouring values are compared


@dataclass(frozen=True)
class Integers:
    """The distinct integers of a sample in rising order, each with its rows and its clicks."""

    values: np.ndarray
    counts: np.ndarray
    clicks: np.ndarray

    @classmethod
    def of(cls, profile: Profile) -> Integers:
        values = pc.utf8_ltrim(profile.values, "+").cast(pa.float64()).to_numpy()
        order = np.argsort(values)
        return cls(values[order], profile.counts[order], profile.clicks[order])

    @property
    def are_dense(self) -> bool:
        """Whether most values have the next integer beside them."""
        return bool(np.median(np.diff(self.values)) <= 1)

    def are_quantities(self, may_number_rows: bool) -> bool:
        """For many distinct integers that are too rare to be learned one by one."""
        values, counts = self.values, self.counts
        if np.sum(values < 0) > 2:  # one or two may stand for "none"
            return True
        if len(values) >= 0.99 * counts.sum():  # none repeats: a measurement, unless it numbers the rows
            return not (may_number_rows or np.sum(np.diff(values) != 1) <= 2 * _STRAYS)
        if np.sum(counts[counts > 2]) >= 0.8 * counts.sum():
            return False
        # Ids cover their range evenly, and a popular one may lie anywhere. A quantity crowds in one part of it.
        low, high = np.quantile(values, [0.25, 0.75])
        crowded = high - low < 0.35 * (values[-1 - _STRAYS] - values[_STRAYS])
        spikes = counts[1:-1] > 10 * (counts[:-2] + counts[2:])
        return bool(crowded and not spikes.any())

    def are_repeating_amounts(self, named_as_quantity: bool) -> bool:
        if named_as_quantity:
            return len(self.values) > 2
        if len(self.values) < _FEWEST_VALUES or len(self.values) >= 0.99 * self.counts.sum():
            return False
        return self._are_round() or self._thin_out() or self._without_usual()._order_tells_the_label()

    def _without_usual(self) -> Integers:
        """A value that most rows have, such as 0 for "never", says nothing of how the others behave."""
        kept = self.counts < self.counts.sum() / 2
        return Integers(self.values[kept], self.counts[kept], self.clicks[kept])

    def _are_round(self) -> bool:
        """As 250 and 1,500 are, or 499 and 1,299. More of them may be ids that step by 10."""
        return bool(len(self.values) <= defaults.MOST_LEVELS and np.mean(np.diff(self.values) % 5 == 0) >= 0.9)

    def _thin_out(self) -> bool:
        """Amounts lie ever further apart as they grow. So do ids by rank, but there the first ones have no gaps."""
        gaps = np.diff(self.values)
        lowest, highest = np.median(gaps[: len(gaps) // 4]), np.median(gaps[-len(gaps) // 4 :])
        is_crowded_below = (
            np.median(self.values) < 0.3 * self.values[-2] and self.values[1] < np.median(self.values) / 2
        )
        return bool(len(self.values) <= defaults.MOST_LEVELS and 1 < lowest < highest / 2 and is_crowded_below)

    def _order_tells_the_label(self) -> bool:
        """Whether click rates differ far more between ranges of values than within them, as those of ids do not."""
        rate = self.clicks.sum() / self.counts.sum()
        if not 0 < rate < 1:
            return False
        ranges = np.arange(len(self.values)) * _RANGES // len(self.values)
        rows = np.bincount(ranges, self.counts)
        rates = np.bincount(ranges, self.clicks) / rows
        between = rows @ (rates - rate) ** 2 / (_RANGES - 1) / (rate * (1 - rate))
        within = self.counts @ (self.clicks / self.counts - rates[ranges]) ** 2 / (len(ranges) - _RANGES)
        within = max(within / (rate * (1 - rate)), 1)  # 1 is what chance alone gives
        # Ids by rank or by age have a trend too, but each has much of its own besides, which buckets would lose.
        loses_nothing = within < 1.1 or (len(self.values) <= defaults.MOST_LEVELS and not self.are_dense)
        return bool(between > 8 * within and (loses_nothing or between > 50 * within))
