"""`EventLog`: all events, read once, and given back a few users at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import sources
from fmfm_keras.errors import DataError
from fmfm_keras.events.catalogue import Catalogue, CatalogueBuilder
from fmfm_keras.features.timestamps import times_of
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.reader import no_rows_in, read_all
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.keys import keys_of, tokens_in

PART_EVENTS = 500_000  # about so many are in memory at once, and all those of one user

_USER_KEY, _MOMENT, _BATCH, _ROW = _ADDED = ("(user's key)", "(moment)", "(batch)", "(row)")

type Condition = Mapping[str, object]
"""For some columns, the value or the list of values that they must hold."""


@dataclass(frozen=True)
class Part:
    """All events of some users, user after user and each user's in the order of time.

    Attributes:
        batch: Their columns.
        users: A number for each event's user, from 0 on.
        items: The place of each event's item in the catalogue.
        moments: Each event's time as a number.
    """

    batch: Batch
    users: np.ndarray
    items: np.ndarray
    moments: np.ndarray


class EventLog:
    """The events wait on disk once they are many. Each stored batch is in the order of its users' hashes."""

    def __init__(
        self, source: Source, user: str, item: str, time: str, time_format: str | None, where: Condition
    ) -> None:
        self.source, self.user, self.item, self.time, self.time_format = source, user, item, time, time_format
        self._spool, self._shells, catalogue = Spool(), list[Batch](), CatalogueBuilder()
        self.columns: list[str] = []
        for whole in sources.read(source, Request(tuple(dict.fromkeys((user, item, time, *where))), others=True)):
            self.columns += [name for name in whole.table.column_names if name not in self.columns]
            rows = np.flatnonzero(meets(whole, where))
            if len(rows):
                self._add(whole, rows, catalogue)
        if not self._shells:
            raise no_rows_in(source) if not self.columns else _none_meets(source, where)
        self.catalogue: Catalogue = catalogue.finished()

    def _add(self, whole: Batch, rows: np.ndarray, catalogue: CatalogueBuilder) -> None:
        batch = whole.take(rows)
        users, items = (_filled_tokens(Column.of(batch, name)) for name in (self.user, self.item))
        times = Column.of(batch, self.time)
        moments = times_of(times, self.time_format)
        if np.isnan(moments).any():
            raise times.error(int(np.argmax(np.isnan(moments))), "an event needs a time. Fill it in, or drop the row.")
        catalogue.add(items, moments)
        keys, numbers = keys_of(users), np.full(len(batch), len(self._shells), np.int32)
        added = {self.user: users, self.item: items} | dict(
            zip(_ADDED, (keys, moments, numbers, rows.astype(np.int32)))
        )
        self._spool.append(batch.with_columns(added).table.take(np.argsort(keys, kind="stable")))
        self._shells.append(replace(whole, table=None))

    def parts(self, columns: Sequence[str] = ()) -> Iterator[Part]:
        """With the user, the item and those other `columns`."""
        count = math.ceil(sum(self._spool.lengths) / PART_EVENTS)
        bounds = [(2**63 - 1) // count * part for part in range(count)] + [2**63 - 1]
        cuts = [np.searchsorted(table[_USER_KEY].to_numpy(), bounds) for table in self._spool]
        wanted = {self.user, self.item, *columns, *_ADDED}
        for part in range(count):
            pieces = []
            for shell, table, own in zip(self._shells, self._spool, cuts):
                if own[part] < own[part + 1]:
                    piece = table.select([name for name in table.column_names if name in wanted])
                    pieces.append(replace(shell, table=pa.concat_batches([piece[own[part] : own[part + 1]]])))
            if pieces:
                yield self._in_order(read_all(iter(pieces), Request((), others=True)), columns)

    def _in_order(self, batch: Batch, columns: Sequence[str]) -> Part:
        absent = {name: pa.nulls(len(batch)) for name in columns if name not in batch.table.column_names}
        table = batch.with_columns(absent).table
        table = table.take(pc.sort_indices(table, [(_USER_KEY, "ascending"), (_MOMENT, "ascending")]))
        keys, moments, numbers, rows = (table[name].to_numpy() for name in _ADDED)
        items = pc.index_in(table[self.item], self.catalogue.tokens).to_numpy().astype(np.int64)
        shells = self._shells

        def where(row: int) -> str:
            return shells[numbers[row]].where(int(rows[row]))

        users = np.cumsum(np.diff(keys, prepend=keys[0]) != 0)
        return Part(replace(batch, table=table.drop_columns(list(_ADDED)), where=where), users, items, moments)


def meets(batch: Batch, condition: Condition) -> np.ndarray:
    """For each row. Values match as tokens do, so 4 matches "4" and "4.0"."""
    is_met = np.ones(len(batch), bool)
    for name, wanted in condition.items():
        values = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
        written = Batch(pa.record_batch({name: pa.array(list(map(str, values)), pa.string())}), str)
        cells, allowed = (tokens_in(Column.of(side, name)) for side in (batch, written))
        is_met &= np.asarray(pc.is_in(cells.dictionary, allowed.dictionary_decode()), bool)[cells.indices]
    return is_met


def _filled_tokens(column: Column) -> pa.DictionaryArray:
    tokens = tokens_in(column)
    column.refuse(tokens, pc.equal(tokens.dictionary, ""), "is no id. An event needs one: fill it in, or drop the row.")
    return tokens


def _none_meets(source: Source, where: Condition) -> ValueError:
    return DataError(f"No event of {sources.name_of(source)} meets where={dict(where)!r}.")
