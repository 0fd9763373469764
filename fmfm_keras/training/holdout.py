"""Which rows train, which validate, and which negative ones are dropped."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fmfm_keras.features import Schema
from fmfm_keras.features.record import SeenRows
from fmfm_keras.sources import Batch, Stored
from fmfm_keras.training.latest import Moments
from fmfm_keras.training.repeats import Repeats, mixed

_POSITIONS = 2**32
_REMEMBERED_EXAMPLES = 50_000
_OVERLAP = 0.01  # of the rows; with fewer that were trained on before, the data counts as new


@dataclass(frozen=True)
class SplitRule:
    """All that decides the split, besides the data and what the model has trained on before.

    Attributes:
        seed: Of the draws for single rows.
        held_share: The share to hold out, or 0 where there is other validation data.
        negative_rate: The share of the negative rows to train on.
        by_row: Whether each row is drawn by itself. Otherwise all copies of an example go to the same side.
        by_neighbours: Whether such a row is drawn by a hash of it and the rows before it, and not by its number.
        count_unit: The weight that stands for one row, where a row's count is divided between the two sides.
        avoids_seen: Whether to hold out only what the model has not trained on.
        time: The column by which the latest rows are held out. With one, no row is drawn.
        held_from: The first moment of those rows.
    """

    seed: int
    held_share: float
    negative_rate: float
    by_row: bool
    count_unit: float | None = None
    avoids_seen: bool = True
    by_neighbours: bool = False
    time: str | None = None
    held_from: float = 0.0

    @classmethod
    def fitting(
        cls, repeats: Repeats, seed: int, held_share: float, negative_rate: float, was_by_row: bool | None
    ) -> SplitRule:
        """The rule that suits the way in which the rows repeat. `was_by_row` is of the starting model's run, if any."""
        if not held_share:
            return cls(seed, held_share, negative_rate, by_row=True)
        # A model knows what it has trained on only by the rule of its last run, so it is slow to change that.
        single_share = {None: 0.3, True: 0.6, False: 0.1}[was_by_row]
        for count_unit in dict.fromkeys([repeats.count_unit, None]):
            if repeats.are_natural(count_unit, single_share):
                by_neighbours = count_unit is None and repeats.have_distinct_neighbours()
                return cls(seed, held_share, negative_rate, True, count_unit, by_neighbours=by_neighbours)
        return cls(seed, held_share, negative_rate, by_row=False, count_unit=repeats.count_unit)


class Split:
    """Divides the rows by a rule, in the same way in every pass and from every format."""

    def __init__(
        self,
        rows: Stored,
        schema: Schema,
        repeats: Repeats,
        rule: SplitRule,
        seen: SeenRows,
        moments: Moments | None = None,
    ) -> None:
        self.rule, self._moments, self._team = rule, moments, repeats.team
        self._rows, self._schema, self._seen = rows, schema, seen
        self._hashes = repeats.row_hashes if rule.by_neighbours else repeats.hashes
        self._is_by_hash = rule.by_neighbours or not rule.by_row
        self._drawn_by_row = np.zeros(0, np.uint64) if rule.by_row else repeats.frequent_examples(rule.count_unit)
        self._held_below = int(rule.held_share * _POSITIONS)
        if self._is_by_hash and rule.avoids_seen and seen.complete_below < self._held_below and self._overlaps():
            self._held_below = seen.complete_below

    def training(self) -> Iterator[Batch]:
        if not self.rule.held_share and self.rule.negative_rate == 1:
            return iter(self._rows)
        return _filled(self._part(batch, 1 - held, kept) for batch, held, kept, _ in self._decisions())

    def held_out(self) -> Iterator[Batch]:
        return _filled(self._part(batch, held, True) for batch, held, _, _ in self._decisions())

    def latest(self) -> Iterator[Batch]:
        """The rows that were held out by time, down-sampled as the training rows are."""
        return _filled(self._part(batch, held, kept) for batch, held, kept, _ in self._decisions())

    def seen_after_training(self) -> SeenRows:
        positions, complete_below = self._seen.positions, self._seen.complete_below
        for _, held, _, hashes in self._decisions():
            new = self._positions(hashes if self._moments else hashes[held < 1])
            positions, complete_below = _lowest(np.concatenate([positions, new]), complete_below)
        pooled = self._team.joined(positions.astype(np.int64))
        positions, complete_below = _lowest(pooled, min(self._team.values(complete_below)))
        return replace(self._seen, positions=positions.astype(np.uint32), complete_below=complete_below)

    def _positions(self, hashes: np.ndarray) -> np.ndarray:
        salt = mixed(np.array([self._seen.seed % 2**64], np.uint64))
        return (mixed(hashes + salt) >> np.uint64(32)).astype(np.int64)

    def _overlaps(self) -> bool:
        """Whether the model has trained on some of these rows, as it has where a window of days moves on."""
        known = repeated = 0
        for positions in map(self._positions, self._hashes()):
            positions = positions[positions < self._seen.complete_below]
            known, repeated = known + len(positions), repeated + int(np.isin(positions, self._seen.positions).sum())
        return self._team.total(repeated) > _OVERLAP * self._team.total(known)

    def _decisions(self) -> Iterator[tuple[Batch, np.ndarray, np.ndarray, np.ndarray]]:
        """Each batch, with the share of each row that is held out, whether it survives sampling, and its hash."""
        rule = self.rule
        for_rows, for_counts = np.random.default_rng([rule.seed, 2]), np.random.default_rng([rule.seed, 3])
        for number, (batch, hashes) in enumerate(zip(self._rows, self._hashes(), strict=True)):
            draws = for_rows.random((len(batch), 2))
            held = (draws[:, 0] < rule.held_share).astype(np.float64)
            if rule.count_unit is not None:
                counts = np.rint(batch.table[self._schema.weight].to_numpy() / rule.count_unit).astype(np.int64)
                held = for_counts.binomial(counts, rule.held_share) / np.maximum(counts, 1)
            if self._is_by_hash:
                held = np.where(np.isin(hashes, self._drawn_by_row), held, self._is_held_whole(hashes))
            if self._moments:
                held = (self._moments[number] >= rule.held_from).astype(np.float64)
            is_negative = batch.table[self._schema.labels[0]].to_numpy() == 0
            yield batch, held, ~is_negative | (draws[:, 1] < rule.negative_rate), hashes

    def _is_held_whole(self, hashes: np.ndarray) -> np.ndarray:
        positions = self._positions(hashes)
        is_held = positions < self._held_below
        if self.rule.avoids_seen:
            is_held[is_held] = ~np.isin(positions[is_held], self._seen.positions)
        return is_held

    def _part(self, batch: Batch, shares: np.ndarray, is_kept: np.ndarray | bool) -> Batch:
        """So large a share of each row."""
        if self.rule.count_unit is not None:
            name = self._schema.weight
            weights = pa.array((batch.table[name].to_numpy() * shares).astype(np.float32))
            batch = replace(batch, table=batch.table.set_column(batch.table.column_names.index(name), name, weights))
        return batch.filter((shares > 0) & is_kept)


def _lowest(positions: np.ndarray, complete_below: int) -> tuple[np.ndarray, int]:
    """As many distinct positions as a model remembers, and the bound below which those are all."""
    positions = np.unique(positions[positions < complete_below])
    if len(positions) > _REMEMBERED_EXAMPLES:
        return positions[:_REMEMBERED_EXAMPLES], int(positions[_REMEMBERED_EXAMPLES])
    return positions, complete_below


def _filled(batches: Iterator[Batch]) -> Iterator[Batch]:
    return (batch for batch in batches if len(batch))
