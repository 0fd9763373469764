"""The sources that `Events` makes: its examples, and each user's context."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.events.log import EventLog, Part
from fmfm_keras.events.negatives import NegativeSampler
from fmfm_keras.events.timelines import Timelines
from fmfm_keras.features import Categorical, Field, History, Numeric, Timestamp
from fmfm_keras.sources import Batch
from fmfm_keras.sources.batch import BATCH_ROWS
from fmfm_keras.sources.conditions import Condition, meets
from fmfm_keras.sources.reader import Computed, name_of

HISTORY, LABEL = "history", "label"

_BATCH_ITEMS = 2_000_000  # in all histories of a batch


@dataclass(frozen=True, eq=False, repr=False)
class EventRows(Computed):
    """The events of `log` from `start` to just before `end`, with their `columns`, and `history` earlier items."""

    log: EventLog
    start: float
    end: float
    columns: tuple[str, ...]
    history: int
    history_where: Condition
    separator: str

    @property
    def origin(self) -> object:
        return self.log.source

    @property
    def fields(self) -> list[Field]:
        known: list[Field] = [Categorical(name) for name in (self.log.user, self.log.item) if name in self.columns]
        if self.log.time in self.columns and self.log.is_in_numbers:  # repeated by negatives, it would look like an id
            known.append(Numeric(self.log.time))
        elif self.log.time in self.columns and self.log.time_format:
            known.append(Timestamp(self.log.time, format=self.log.time_format))
        if not self.history or self.log.item not in self.columns:
            return known
        return [*known, History(HISTORY, of=self.log.item, max_length=self.history, separator=self.separator)]

    def all_batches(self) -> Iterator[Batch]:
        for part, events in self._parts():
            yield from self._batches_of(part, events, part.moments[events], BATCH_ROWS)

    def _parts(self) -> Iterator[tuple[Part, np.ndarray]]:
        """Each with its rows that lie in the period."""
        is_met = False
        for part in self.log.parts([*self.columns, *self.history_where]):
            is_met = is_met or bool(meets(part.batch, self.history_where).any())
            yield part, np.flatnonzero((self.start <= part.moments) & (part.moments < self.end))
        if not is_met:
            raise DataError(f"No event of {name_of(self)} meets history_where={dict(self.history_where)!r}.")

    def _batches_of(self, part: Part, events: np.ndarray, moments: np.ndarray, rows: int) -> Iterator[Batch]:
        """Those rows of the part, each with the history from before its one of the `moments`."""
        tokens, separator = self.log.catalogue.tokens, self.separator
        timelines = Timelines(part, meets(part.batch, self.history_where)) if self.history else None
        chosen = replace(part.batch, table=part.batch.table.select(self.columns))
        size = max(min(rows, _BATCH_ITEMS // max(self.history, 1)), 1)
        for first in range(0, len(events), size):
            own = slice(first, first + size)
            batch = chosen.take(events[own])
            if timelines:
                histories = timelines.histories(part.users[events[own]], moments[own], self.history, tokens, separator)
                batch = batch.with_columns({HISTORY: histories})
            yield batch


@dataclass(frozen=True, eq=False, repr=False)
class RowsWithNegatives(EventRows):
    """Each event with the label 1, followed by its negatives, which differ from it in the item alone."""

    negatives: int
    sampling: str
    seed: int

    def all_batches(self) -> Iterator[Batch]:
        catalogue, random, has_negatives = self.log.catalogue, np.random.default_rng(self.seed), False
        for part, events in self._parts():
            sampler, done = NegativeSampler(part, catalogue, self.sampling, random), 0
            for batch in self._batches_of(part, events, part.moments[events], 2 * BATCH_ROWS // (1 + self.negatives)):
                own, done = events[done : done + len(batch)], done + len(batch)
                drawn = sampler.draw(np.repeat(own, self.negatives)).reshape(len(own), -1)
                items = np.column_stack([part.items[own], drawn])
                rows, places = np.nonzero(items >= 0)
                has_negatives |= bool(places.any())
                columns = {
                    self.log.item: catalogue.tokens.take(items[rows, places]),
                    LABEL: (places == 0).astype(np.int8),
                }
                yield batch.take(rows).with_columns(columns)
        if not has_negatives:
            raise DataError(
                f"No negative can be drawn for {self!r}: at each event its user had taken every item that existed. "
                "Leave out negatives=, and train on a label of the log's own."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Contexts(EventRows):
    """A row for each user of the period, as at its end. The time is that of its very last event."""

    def all_batches(self) -> Iterator[Batch]:
        latest = self._latest_time()
        for part, events in self._parts():
            last_of_each = events[np.diff(part.users[events], append=-1) != 0]
            for batch in self._batches_of(part, last_of_each, np.full(len(last_of_each), self.end), BATCH_ROWS):
                yield batch.with_columns({self.log.time: pa.repeat(latest, len(batch))})

    def _latest_time(self) -> pa.Scalar:
        """As the log writes it."""
        found = []
        for part, events in self._parts():
            if len(events):
                last = events[np.argmax(part.moments[events])]
                found.append((part.moments[last], part.batch.table[self.log.time].take([last])[0]))
        return max(found, key=lambda each: each[0])[1]
