"""The split that a checkpoint of format version 1 or 2 began with, and must go on with."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmfm_keras.data.splits import learned
from fmfm_keras.data.splits.choosing import SplitOptions, split_by
from fmfm_keras.data.splits.duplicates import Duplicates
from fmfm_keras.data.splits.split import Split, SplitRule
from fmfm_keras.features import Schema
from fmfm_keras.features.examples import mixed
from fmfm_keras.features.record import POSITIONS, SeenRows
from fmfm_keras.sources import Stored
from fmfm_keras.sources.values.keys import MULTIPLIER

_NEIGHBOURS = 8


def split_as_then(
    stored_rule: Mapping[str, Any], options: SplitOptions, rows: Stored, schema: Schema, drops_a_field: bool
) -> Split:
    rule = SplitRule(**{name: value for name, value in stored_rule.items() if name != "by_neighbours"})
    rule = replace(rule, learns_held_out=rule.time is not None)
    record = options.record
    seen = record.seen if record and record.seen and not drops_a_field else SeenRows(options.seed)
    old_duplicates = Duplicates(schema, schema.fields[: seen.fields], rows, options.workers)
    today = split_by(rule, options, rows, schema)
    return _OldSplit(**vars(today), old_rule=stored_rule, old_duplicates=old_duplicates, old_seen=seen)


@dataclass(frozen=True, kw_only=True)
class _OldSplit(Split):
    """It holds rows out by hashes of all their fields. What the model has learned is noted as it is today."""

    old_rule: Mapping[str, Any]
    old_duplicates: Duplicates
    old_seen: SeenRows

    def stored_rule(self) -> dict[str, Any]:
        return dict(self.old_rule)

    def held_shares(self, batch_number: int, hashes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        if self.timestamps:
            return (self.timestamps[batch_number] >= self.rule.held_from).astype(np.float64)
        if self.rule.by_row and not self.old_rule["by_neighbours"]:
            return drawn
        hashes = self._old_hashes[batch_number]
        positions = learned.positions_of(self.old_seen, hashes)
        is_held = (positions < self._held_below) & ~(
            self.rule.avoids_seen & np.isin(positions, self.old_seen.positions)
        )
        return (
            is_held.astype(np.float64)
            if self.rule.by_row
            else np.where(np.isin(hashes, self._frequent), drawn, is_held)
        )

    @functools.cached_property
    def _frequent(self) -> np.ndarray:
        return self.old_duplicates.frequent_examples(self.rule.count_unit)

    @functools.cached_property
    def _old_hashes(self) -> list[np.ndarray]:
        return list(
            _with_neighbours(self.old_duplicates) if self.old_rule["by_neighbours"] else self.old_duplicates.hashes()
        )

    @functools.cached_property
    def _held_below(self) -> int:
        bound, seen = int(self.rule.held_share * POSITIONS), self.old_seen
        is_unsure = self.rule.avoids_seen and seen.complete_below < bound
        if is_unsure and learned.learned_share(seen, self._old_hashes, self.old_duplicates.workers) > learned.OVERLAP:
            return seen.complete_below
        return bound


def _with_neighbours(duplicates: Duplicates) -> Iterator[np.ndarray]:
    """For each batch, a hash of each row with the rows before it."""
    before = np.zeros(_NEIGHBOURS, np.uint64)
    for hashes, clicks, _ in duplicates.columns():
        own = np.concatenate([before, hashes + clicks.astype(np.uint64)])
        before, found = own[-_NEIGHBOURS:], np.zeros(len(hashes), np.uint64)
        for start in range(_NEIGHBOURS + 1):
            found = found * MULTIPLIER + own[start : start + len(hashes)]
        yield mixed(found)
