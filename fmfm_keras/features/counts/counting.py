"""Counts the combinations of one group of columns at a time, in bounded memory."""

from collections.abc import Iterable

import numpy as np

type Entries = tuple[np.ndarray, np.ndarray]
"""The `entries` and `sums` of a `CountTable`."""

NO_ENTRIES: Entries = np.zeros(0, np.int64), np.zeros((0, 3), np.float32)


def counted(earlier: Entries, chunks: Iterable[Entries], most_entries: int) -> Entries:
    """`earlier` with the rows of all `chunks`, in which an entry may stand many times."""
    table = _most_frequent(_summed(earlier), most_entries)
    for entries, sums in chunks:
        table = _most_frequent(
            _summed((np.concatenate([table[0], entries]), np.concatenate([table[1], sums]))), most_entries
        )
    return table


def _summed(rows: Entries) -> Entries:
    entries, sums = rows
    distinct, places = np.unique(entries, return_inverse=True)
    return distinct, np.stack(
        [np.bincount(places, column, len(distinct)) for column in sums.T], axis=1, dtype=np.float32
    )


def _most_frequent(table: Entries, most_entries: int) -> Entries:
    """Without the combinations that have the fewest rows. Labels and weights have no say, or a row's own would."""
    entries, sums = table
    if len(entries) <= most_entries:
        return table
    combinations = np.cumsum(np.diff(entries >> 6, prepend=-1) > 0) - 1
    rows = np.bincount(combinations, sums[:, 0])[combinations]
    is_kept = rows > np.partition(rows, -most_entries - 1)[-most_entries - 1]
    return entries[is_kept], sums[is_kept]
