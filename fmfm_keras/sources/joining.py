"""`join`: a log with the columns of a table of users or items."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError, UnmatchedKeysWarning, warn
from fmfm_keras.sources.batch import BATCH_ROWS, Batch, Origin, Request, fold
from fmfm_keras.sources.reader import Combined, Source, name_of, read, read_all
from fmfm_keras.sources.values.cells import Column, matching
from fmfm_keras.sources.values.keys import keys_of_rows, tokens_in

FEWEST_MATCHES = 0.2  # of the rows with a key; a table that matches fewer is taken for a mistake

_DAY = r"^(\d{4}-\d\d-\d\d([T ]00:00[0:.]*([-+Z ].*)?)?)?$"


def join(log: Source, table: Source, on: str | Sequence[str] | Mapping[str, str], *, prefix: str = "") -> Join:
    """A source with the rows of `log`, each with the columns of its row in `table`.

    The log is streamed, and the table is held in memory. Keys match as tokens do: the number 7 matches "7" and
    "7.0", but not "007". A day or a moment matches in any type. A key that the table lacks gives missing values and a
    warning, and `train` refuses a table that matches few keys. A key that the table has twice is an error.

    Args:
        log: Any source, or another join.
        table: Any source.
        on: The key's column, or several. `{"item": "id"}` matches the log's "item" with the table's "id".
        prefix: Put before the names of the table's columns, where the log has columns of the same names.
    """
    names = [on] if isinstance(on, str) else on
    if not isinstance(names, Sequence | Mapping) or not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f'on takes the name of the key\'s column, as in on="item", or a list or a dict; got {on!r}.')
    return Join(log, table, dict(names) if isinstance(names, Mapping) else dict(zip(names, names)), prefix)


@dataclass(frozen=True, eq=False, repr=False)
class Join(Combined):
    """What `join` returns. `keys` has the table's name for each of the log's key columns."""

    keys: Mapping[str, str]
    prefix: str

    def batches(self, request: Request) -> Iterator[Batch]:
        table = read_all(self.others, self._table_request(request))
        index = _KeyIndex(table, self.keys)
        names = [name for name in table.table.column_names if name not in self.keys.values()]
        added = {self.prefix + name: _dictionary_encoded(table.table[name]) for name in names}
        origins = dict.fromkeys(added, Origin(name_of(self.others), table.decimal, list(self.keys)))
        rows, keyed, unmatched, example = 0, 0, 0, ""
        for batch in read(self.rows, self._log_request(request, list(added))):
            self._refuse_shared_columns(batch, list(added))
            places, has_key = index.rows_for(batch)
            if places.null_count and not unmatched:
                example = _key_at(batch, list(self.keys), places.is_null().index(True).as_py())
            rows, keyed, unmatched = rows + len(batch), keyed + has_key.sum(), unmatched + places.null_count
            batch = batch.with_columns({name: column.take(places) for name, column in added.items()})
            yield replace(batch, joined={**batch.joined, **origins})
        if not unmatched:
            return
        finding = (
            f"{100 * unmatched / rows:.3g}% of the rows of {name_of(self.rows)} ({unmatched:,} of {rows:,}) have a "
            f"key that {name_of(self.others)} lacks, such as {example}."
        )
        if request.requires_matches and rows - unmatched < FEWEST_MATCHES * max(keyed, 1):
            raise DataError(
                f"{finding} The table has {_key_at(table, list(self.keys.values()), 0)}. Write the keys alike in both. "
                "If the table is meant for so few, give it a row of empty cells for each of the other keys."
            )
        warn(f"{finding} Its columns are missing for them.", UnmatchedKeysWarning)

    def _table_request(self, request: Request) -> Request:
        wanted = [name.removeprefix(self.prefix) for name in request.names if name.startswith(self.prefix)]
        optional = tuple(name for name in wanted if name not in self.keys.values())
        conventions = replace(request.conventions, width=None)
        keys = tuple(self.keys.values())
        return replace(request, columns=keys, optional=optional, labels=(), headerless=None, conventions=conventions)

    def _log_request(self, request: Request, added: Sequence[str]) -> Request:
        """The table's columns are asked for too, to find out whether both have one."""
        columns = tuple(dict.fromkeys((*(name for name in request.columns if name not in added), *self.keys)))
        optional = tuple(name for name in dict.fromkeys((*request.optional, *added)) if name not in columns)
        return replace(request, columns=columns, optional=optional)

    def _refuse_shared_columns(self, batch: Batch, added: Sequence[str]) -> None:
        in_log = set(map(fold, batch.table.column_names))
        if shared := [name for name in added if fold(name) in in_log]:
            raise DataError(
                f'Both {name_of(self.rows)} and {name_of(self.others)} have a column "{shared[0]}". Make it part of '
                f'the key, or rename the table\'s columns: fk.join(..., prefix="{next(iter(self.keys))}_").'
            )

    def __repr__(self) -> str:
        return f"<{name_of(self)} on {', '.join(self.keys)}>"


class _KeyIndex:
    """Finds the table's row for a key. An empty key matches nothing."""

    def __init__(self, table: Batch, on: Mapping[str, str]) -> None:
        self._log_names, names = list(on), list(on.values())
        days = [name for name in names if matching(tokens_in(Column.of(table, name)).dictionary, _DAY).all()]
        self._log_days = [name for name in on if on[name] in days]
        keys, is_filled = keys_of_rows(table, names, days)
        rows = np.flatnonzero(is_filled)
        if not len(rows):
            raise DataError(f'{table.where(0)}: the key "{names[0]}" is empty, here and in every other row.')
        self._rows = rows[np.argsort(keys[rows], kind="stable")]
        self._keys = keys[self._rows]
        if (repeats := np.flatnonzero(self._keys[1:] == self._keys[:-1])).size:
            first, second = self._rows[repeats[0] : repeats[0] + 2].tolist()
            raise DataError(
                f"{table.where(second)}: the key {_key_at(table, names, second)} is there already "
                f"({table.where(first)}). A joined table needs one row for each key. Keep one, or join on more columns."
            )

    def rows_for(self, batch: Batch) -> tuple[pa.Array, np.ndarray]:
        """For each row of `batch`, the number of its row in the table or null, and whether it has a key."""
        numbers, is_filled = keys_of_rows(batch, self._log_names, self._log_days)
        keys = pa.array(numbers).dictionary_encode()
        distinct = keys.dictionary.to_numpy()
        places = np.minimum(np.searchsorted(self._keys, distinct), len(self._keys) - 1)
        return pa.array(self._rows[places], mask=self._keys[places] != distinct).take(keys.indices), is_filled


def _dictionary_encoded(column: pa.Array) -> pa.Array:
    """Text with few distinct values as a dictionary, so that no batch has to find them again."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    coded = column.dictionary_encode(null_encoding="encode")
    return coded if len(coded.dictionary) <= BATCH_ROWS // 4 else column


def _key_at(batch: Batch, names: Sequence[str], row: int) -> str:
    return ", ".join(f"{name}={tokens_in(Column.of(batch, name))[row].as_py()!r}" for name in names)
