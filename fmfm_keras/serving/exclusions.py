"""The pairs of a context and a candidate that `recommend` leaves out."""

from collections.abc import Callable

import numpy as np

from fmfm_keras import sources
from fmfm_keras.errors import DataError, UnmatchedKeysWarning, warn
from fmfm_keras.events import Events
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.values.keys import keys_of_rows

type ExcludedPairs = Callable[[slice], tuple[np.ndarray, np.ndarray]]
"""For a block of contexts: each excluded pair's row within the block, and its candidate's row."""


class Exclusions:
    """Holds 12 bytes for each pair. Keys match as tokens do, and an empty one matches nothing."""

    def __init__(self, source: Source, on: tuple[str, str] | None, contexts: Batch, items: Batch) -> None:
        if on is None and isinstance(source, Events):
            on = source.user, source.item
        if on is None and (on := _key_columns(source, contexts, items)) is None:
            source, on = [], (contexts.table.column_names[0], items.table.column_names[0])
        self._context_column, item_column = on
        for name, side, role in zip(on, (contexts, items), ("contexts", "candidates"), strict=True):
            if name not in side.table.column_names:
                raise DataError(f'exclude_on names "{name}" for the {role}, which have {side.table.column_names}.')
        item_keys = keys_of_rows(items, [item_column])[0]
        item_order = np.argsort(item_keys).astype(np.int32)
        item_keys = item_keys[item_order]
        keys, candidates, pairs = [np.zeros(0, np.uint64)], [item_order[:0]], 0
        for batch in sources.read(source, Request(tuple(on), conventions=items.conventions)):
            pairs += len(batch)
            batch = batch.filter(keys_of_rows(batch, on)[1])
            rows, places = _spans(*_ranges(item_keys, keys_of_rows(batch, [item_column])[0]))
            keys.append(keys_of_rows(batch, [self._context_column])[0][rows])
            candidates.append(item_order[places])
        order = np.argsort(all_keys := np.concatenate(keys))
        self._keys, self._candidates = all_keys[order], np.concatenate(candidates)[order]
        self._name, self._has_pairs, self._has_excluded = sources.name_of(source), pairs > 0, False

    def pairs_of(self, contexts: Batch) -> ExcludedPairs:
        starts, ends = _ranges(self._keys, keys_of_rows(contexts, [self._context_column])[0])
        self._has_excluded |= bool((ends > starts).any())

        def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
            rows, places = _spans(starts[block], ends[block])
            return rows, self._candidates[places]

        return of_block

    def warn_if_unused(self) -> None:
        if self._has_pairs and not self._has_excluded:
            warn(
                f"No row of {self._name} names both a context and a candidate, so nothing was excluded. Check that "
                "it writes their ids as they do.",
                UnmatchedKeysWarning,
            )


def _key_columns(source: Source, contexts: Batch, items: Batch) -> tuple[str, str] | None:
    """None for a source with no rows."""
    sides = [side.table.column_names for side in (contexts, items)]
    first = next(sources.read(source, Request((), tuple(dict.fromkeys(sides[0] + sides[1])), others=True)), None)
    if first is None:
        return None
    shared = [[name for name in side if name in first.table.column_names] for side in sides]
    if len(shared[0]) != 1 or len(shared[1]) != 1 or shared[0] == shared[1]:
        raise DataError(
            f"exclude needs one column of the contexts and one of the candidates, and has {shared[0]} and {shared[1]}. "
            'Name the two, as in exclude_on=("user", "item").'
        )
    on = shared[0][0], shared[1][0]
    unused = [name for name in first.table.column_names if name not in on]
    for name, side, role in zip(on, (contexts, items), ("contexts", "candidates")):
        if unused and len(np.unique(keys_of_rows(side, [name])[0])) < len(side):
            raise DataError(
                f'exclude shares only "{name}" with the {role}, of which several have the same "{name}", and it has '
                f"{unused} too. Give the id's column the name that the {role} have for it, or write "
                f"exclude_on={on} if that is meant."
            )
    return on


def _ranges(in_order: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.searchsorted(in_order, keys, "left"), np.searchsorted(in_order, keys, "right")


def _spans(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every place in the spans from `starts` to `ends`, each after the number of its span."""
    lengths = ends - starts
    numbers = np.repeat(np.arange(len(starts)), lengths)
    return numbers, np.arange(len(numbers)) + (ends - np.cumsum(lengths))[numbers]
