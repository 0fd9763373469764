"""Whether integers are amounts or ids, by how they are spread. In doubt they are ids, which loses less.

`values` are the distinct integers of a sample in rising order, and `counts` their rows.
"""

import numpy as np

from fmfm_keras import defaults

_STRAYS = 3  # so many values at each end may stand for "none"
_FEWEST_VALUES = 12  # with fewer, their spread says nothing


def are_quantities(values: np.ndarray, counts: np.ndarray, may_number_rows: bool) -> bool:
    """For many distinct integers that are too rare to be learned one by one."""
    if np.sum(values < 0) > 2:  # one or two may stand for "none"
        return True
    if len(values) >= 0.99 * counts.sum():  # none repeats: a measurement, unless it numbers the rows
        return not (may_number_rows or np.sum(np.diff(values) != 1) <= 2 * _STRAYS)
    if np.sum(counts[counts > 2]) >= 0.8 * counts.sum():
        return False
    # A quantity crowds in one part of its range. So do ids by rank, but they count up from 1 and end with no tail.
    low, high, nearly_top = np.quantile(values, [0.25, 0.75, 0.99])
    top = values[-1 - _STRAYS]
    are_ranks = values[_FEWEST_VALUES] <= 2 * _FEWEST_VALUES and nearly_top > 0.8 * top
    spikes = counts[1:-1] > 10 * (counts[:-2] + counts[2:])
    return bool(high - low < 0.35 * (top - values[_STRAYS]) and not are_ranks and not spikes.any())


def are_repeating_amounts(values: np.ndarray, counts: np.ndarray) -> bool:
    if not _FEWEST_VALUES <= len(values) <= defaults.MOST_LEVELS or len(values) >= 0.99 * counts.sum():
        return False
    are_round = np.mean(np.diff(values) % 5 == 0) >= 0.9  # as 250 and 1,500 are, or 499 and 1,299
    return bool(are_round or _thin_out(values) or _rise_and_fall(counts))


def _thin_out(values: np.ndarray) -> bool:
    """Amounts lie ever further apart as they grow. So do ids by rank, but there the first ones have no gaps."""
    gaps, middle = np.diff(values), np.median(values)
    lowest, highest = np.median(gaps[: len(gaps) // 4]), np.median(gaps[-len(gaps) // 4 :])
    return bool(1 < lowest < highest / 2 and 2 * values[1] < middle < 0.3 * values[-2])


def _rise_and_fall(counts: np.ndarray) -> bool:
    """Smoothly, as those of an age do. The counts of ids are level or jagged, or only fall."""
    is_smooth = np.sum(np.diff(counts) ** 2) < 0.05 * np.sum(counts**2)
    ends = max(np.median(counts[:_STRAYS]), np.median(counts[-_STRAYS:]))
    return bool(is_smooth and ends < 0.7 * np.quantile(counts, 0.9) and counts[-_STRAYS:].sum() < counts.max())
