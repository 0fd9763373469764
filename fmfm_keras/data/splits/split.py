"""Which rows train, which validate, and which negative ones are dropped."""

import functools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.data.splits import learned
from fmfm_keras.data.splits.by_time import Timestamps
from fmfm_keras.data.splits.duplicates import Duplicates
from fmfm_keras.features import Schema
from fmfm_keras.features.examples import HELD_OUT
from fmfm_keras.features.record import POSITIONS, SeenRows
from fmfm_keras.sources import Batch, Stored


@dataclass(frozen=True)
class SplitRule:
    """All that decides the split, besides the data and what the model has trained on before.

    Attributes:
        seed: Of the draws for single rows.
        held_share: The share to hold out. It is 0 where there is other validation data, or no row is new.
        negative_rate: The share of the negative rows to train on.
        by_row: Whether each row is drawn by itself. Otherwise all copies of an example go to the same side.
        count_unit: The weight that stands for one row, where a row's count is divided between the two sides.
        avoids_seen: Whether to hold out only examples that the model has not trained on.
        time: The column by which the latest rows are held out. With one, no row is drawn.
        held_from: The first moment of those rows.
        learns_held_out: Whether the run trains on the held-out rows at its end, since the newest rows matter most.
    """

    seed: int
    held_share: float
    negative_rate: float
    by_row: bool
    count_unit: float | None = None
    avoids_seen: bool = True
    time: str | None = None
    held_from: float = 0.0
    learns_held_out: bool = False


@dataclass(frozen=True)
class Split:
    """Divides the rows by a rule, in the same way in every pass and from every format.

    Attributes:
        learned_share: Of the rows, those of examples that the model has trained on before.
    """

    rows: Stored
    schema: Schema
    duplicates: Duplicates
    rule: SplitRule
    seen: SeenRows
    learned_share: float
    digest: int
    timestamps: Timestamps | None

    def training(self) -> Iterator[Batch]:
        if not self.rule.held_share and self.rule.negative_rate == 1:
            return iter(self.rows)
        return self._side(is_held_out=False, is_down_sampled=True)

    def held_out(self, is_down_sampled: bool = False) -> Iterator[Batch]:
        """`is_down_sampled` drops negative rows as the training rows do."""
        return self._side(is_held_out=True, is_down_sampled=is_down_sampled)

    def stored_rule(self) -> dict[str, Any]:
        return asdict(self.rule)

    def with_rule(self, **changes: Any) -> Split:
        return replace(self, rule=replace(self.rule, **changes))

    def seen_after_training(self) -> SeenRows:
        def examples() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for batch, held, _, hashes in self.decisions():
                is_learned = (held < 1) | self.rule.learns_held_out
                yield hashes[is_learned], batch.table[self.schema.labels[0]].to_numpy()[is_learned]

        seen = learned.with_examples(self.seen, examples(), self.duplicates.workers)
        if self.timestamps and (seen.latest or not seen.sources):
            last = max(self.timestamps.last, seen.latest[1] if seen.latest else -np.inf)
            seen = replace(seen, latest=(self.timestamps.name, last))
        return seen if self.digest in seen.sources else replace(seen, sources=(*seen.sources, self.digest))

    def decisions(self) -> Iterator[tuple[Batch, np.ndarray, np.ndarray, np.ndarray]]:
        """Each batch, with the share of each row that is held out, whether it survives sampling, and its hash."""
        rule = self.rule
        for_rows, for_counts = np.random.default_rng([rule.seed, 2]), np.random.default_rng([rule.seed, 3])
        for number, (batch, hashes) in enumerate(zip(self.rows, self.duplicates.hashes(), strict=True)):
            draws = for_rows.random((len(batch), 2))
            drawn = (draws[:, 0] < rule.held_share).astype(np.float64)
            if rule.count_unit is not None:
                counts = np.rint(batch.table[self.schema.weight].to_numpy() / rule.count_unit).astype(np.int64)
                drawn = for_counts.binomial(counts, rule.held_share) / np.maximum(counts, 1)
            held = self.held_shares(number, hashes, drawn) if rule.held_share else np.zeros(len(batch))
            is_negative = batch.table[self.schema.labels[0]].to_numpy() == 0
            yield batch, held, ~is_negative | (draws[:, 1] < rule.negative_rate), hashes

    def held_shares(self, batch_number: int, hashes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """The share of each row that validates. `drawn` is the share if each row is drawn by itself."""
        rule, seen, positions = self.rule, self.seen, learned.positions_of(self.seen, hashes)
        if self.timestamps:
            held = (self.timestamps[batch_number] >= rule.held_from).astype(np.float64)
            if seen.latest:
                return held * (self.timestamps[batch_number] > seen.latest[1])
        else:
            is_drawn = rule.by_row or np.isin(hashes, self._frequent_examples)
            held = np.where(is_drawn, drawn, positions < int(rule.held_share * POSITIONS))
        if rule.avoids_seen:
            is_unsure = (positions >= seen.complete_below) & (self.learned_share >= learned.OVERLAP)
            held[is_unsure | np.isin(positions, seen.positions)] = 0
        return held

    @functools.cached_property
    def _frequent_examples(self) -> np.ndarray:
        return self.duplicates.frequent_examples(self.rule.count_unit)

    def _side(self, is_held_out: bool, is_down_sampled: bool) -> Iterator[Batch]:
        for batch, held, is_kept, _ in self.decisions():
            shares = held if is_held_out else 1 - held
            table = batch.table.replace_schema_metadata(HELD_OUT if is_held_out else None)
            if self.rule.count_unit is not None:
                weights = pa.array((table[self.schema.weight].to_numpy() * shares).astype(np.float32))
                table = table.set_column(table.column_names.index(self.schema.weight), self.schema.weight, weights)
            if len(part := replace(batch, table=table).filter((shares > 0) & (is_kept | (not is_down_sampled)))):
                yield part
