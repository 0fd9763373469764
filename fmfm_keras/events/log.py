"""`EventLog`: all events, read once, and given back a few users at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import sources
from fmfm_keras.errors import DataError
from fmfm_keras.events.catalogue import Catalogue, CatalogueBuilder
from fmfm_keras.features.timestamps import numeric_times, seconds_in
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.batch import fold
from fmfm_keras.sources.conditions import Condition, meets
from fmfm_keras.sources.reader import no_rows_in, read_all
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.values import cells
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.keys import equal_key_ranges, keys_of, tokens_in

PART_EVENTS = 500_000  # about so many are in memory at once, and all those of one user

_USER_KEY, _MOMENT, _BATCH, _ROW = _ADDED = ("(user's key)", "(moment)", "(batch)", "(row)")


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
        self._types: dict[str, set[pa.DataType]] = {}  # of each column, under its first spelling
        self.is_in_numbers: bool | None = None  # or else in timestamps
        for whole in sources.read(source, Request(tuple(dict.fromkeys((user, item, time, *where))), others=True)):
            whole = self._spelled_as_before(whole)
            rows = np.flatnonzero(meets(whole, where))
            if len(rows):
                self._add(whole, rows, catalogue)
        if not self._shells:
            raise no_rows_in(source) if not self.columns else _none_meets(source, where)
        self.catalogue: Catalogue = catalogue.finished()

    @property
    def columns(self) -> list[str]:
        return list(self._types)

    def _spelled_as_before(self, batch: Batch) -> Batch:
        known = {fold(name): name for name in self._types}
        names = [name if name in self._types else known.get(fold(name), name) for name in batch.table.column_names]
        for name, column in zip(names, batch.table.columns):
            kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            self._types.setdefault(name, set()).update({kind} - {pa.null()})
        return replace(batch, table=batch.table.rename_columns(names))

    def _moments_in(self, times: Column) -> np.ndarray:
        moments = numeric_times(cells.as_text(times)) if self.time_format is None else None
        are_numbers = moments is not None
        if moments is None:
            moments = seconds_in(times, self.time_format)
        if np.isnan(moments).any():
            raise times.error(int(np.argmax(np.isnan(moments))), "an event needs a time. Fill it in, or drop the row.")
        if self.is_in_numbers not in (None, are_numbers):
            raise times.error(0, "some times are numbers and others are timestamps. Write them all alike.")
        self.is_in_numbers = are_numbers
        return moments

    def _add(self, whole: Batch, rows: np.ndarray, catalogue: CatalogueBuilder) -> None:
        batch = whole.take(rows)
        users, items = (_filled_tokens(Column.of(batch, name)) for name in (self.user, self.item))
        moments = self._moments_in(Column.of(batch, self.time))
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
        bounds = equal_key_ranges(count)
        cuts = [np.searchsorted(table[_USER_KEY].to_numpy(), bounds) for table in self._spool]
        wanted = {self.user, self.item, *columns, *_ADDED}
        for part in range(count):
            pieces = []
            for shell, table, own in zip(self._shells, self._spool, cuts):
                if own[part] < own[part + 1]:
                    piece = table.select([name for name in table.column_names if name in wanted])
                    pieces.append(replace(shell, table=pa.concat_batches([piece[own[part] : own[part + 1]]])))
            if pieces:
                yield self._in_order(read_all(map(self._like_the_rest, pieces), Request((), others=True)), columns)

    def _like_the_rest(self, piece: Batch) -> Batch:
        """Files may differ. A column of several types becomes text, and only a decimal comma needs its mark."""
        mixed = [name for name in piece.table.column_names if len(self._types.get(name, ())) > 1]
        piece = piece.with_columns({name: cells.as_text(Column.of(piece, name)) for name in mixed})
        has_only_events = set(piece.table.column_names) <= {self.user, self.item, self.time, *_ADDED}
        return replace(piece, decimal=None) if has_only_events or piece.decimal == "." else piece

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


def _filled_tokens(column: Column) -> pa.DictionaryArray:
    tokens = tokens_in(column)
    column.refuse(tokens, pc.equal(tokens.dictionary, ""), "is no id. An event needs one: fill it in, or drop the row.")
    return tokens


def _none_meets(source: Source, where: Condition) -> ValueError:
    return DataError(f"No event of {sources.name_of(source)} meets where={dict(where)!r}.")
