"""What a reader is asked for, and what it yields."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fmfm_keras import limits
from fmfm_keras.errors import DataError
from fmfm_keras.sources.conventions import Conventions, Findings

BATCH_ROWS = 32_768
BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Request:
    """The columns to read.

    Attributes:
        columns: Those that must be there.
        optional: Those to read if they are there.
        others: Whether to read all the rest too.
        labels: The label columns, wanted or not.
        headerless: The columns of a text file that has no header line.
        conventions: Those of the training data, where a model is the reader.
        requires_matches: Whether a joined table that matches few keys is an error, as it is in training.
    """

    columns: tuple[str, ...]
    optional: tuple[str, ...] = ()
    others: bool = False
    labels: tuple[str, ...] = ()
    headerless: tuple[str, ...] | None = None
    conventions: Conventions = field(default_factory=Conventions)
    requires_matches: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.columns, *self.optional)

    @property
    def folded(self) -> set[str]:
        return set(map(fold, self.names))

    def with_more(self, columns: Sequence[str], conventions: Conventions) -> Request:
        return replace(self, columns=tuple(dict.fromkeys((*self.columns, *columns))), conventions=conventions)

    def all_optional(self) -> Request:
        """For a sparse format, whose rows leave out the keys that they lack."""
        return replace(self, columns=(), optional=self.names)

    def absent_from(self, header: Iterable[str]) -> list[str]:
        held = set(map(fold, header))
        return [name for name in self.columns if fold(name) not in held]

    def match(self, header: Sequence[str], origin: str) -> dict[str, str]:
        """Each column to read, with its name in `header`, in that order. Letter case and spaces may differ."""
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(header):
            positions.setdefault(fold(name), []).append(i)
        found = {}
        for name in self.names:
            alike = positions.get(fold(name), [])
            best = [i for i in alike if header[i] == name] or alike
            if len(best) > 1:
                raise _repeated(name, origin)
            if best:
                found[name] = best[0]
            elif name not in self.optional:
                raise _missing(name, header, origin)
        if self.others:
            taken = set(found.values())
            for i, name in enumerate(name.strip() for name in header):
                if i not in taken and name:
                    if name in found:
                        raise _repeated(name, origin)
                    found[name] = i
        if len(found) > 2 * limits.MAX_FIELDS:  # a field may have a second column, of weights
            raise DataError(
                f"{origin} has {len(found):,} columns, and the limit is {limits.MAX_FIELDS:,} fields. "
                "Name the columns to use in a Schema, or join sparse ones into one MultiValued column."
            )
        return {name: header[i] for name, i in sorted(found.items(), key=lambda item: item[1])}


def fold(name: str) -> str:
    """A column's name without its letter case and spacing."""
    return "_".join(name.casefold().split())


def _missing(name: str, header: Sequence[str], origin: str) -> DataError:
    close = difflib.get_close_matches(name, header, n=1)
    shown = ", ".join(repr(other[:40]) for other in header[:50])
    hint = f' Did you mean "{close[0]}"?' if close else ""
    return DataError(f'{origin} has no column "{name}".{hint} Its columns are {shown}.')


def _repeated(name: str, origin: str) -> DataError:
    return DataError(f'{origin} has more than one column "{name}". Give each its own name.')


@dataclass(frozen=True)
class Origin:
    """The table that a joined column came from: its name, its `Batch.decimal`, and the log's key columns."""

    name: str
    decimal: str | None
    keys: Sequence[str]


@dataclass(frozen=True)
class Batch:
    """Some rows of a source.

    Attributes:
        table: The columns.
        where: Names the place of a row, for errors: `clicks.csv, line 1042`.
        decimal: The decimal mark of numbers written as text: ".", ",", or "either" in a file with semicolons.
            None is a point, unless the values prove a comma.
        sparse: Whether the format leaves out a column that is missing in all these rows.
        conventions: Those of the request.
        findings: What the source has shown so far.
        joined: The columns that a join has added, each with its origin.
        clean: Whether the columns have their raw types already.
    """

    table: pa.RecordBatch
    where: Callable[[int], str]
    decimal: str | None = None
    sparse: bool = False
    conventions: Conventions = field(default_factory=Conventions)
    findings: Findings = field(default_factory=Findings)
    joined: Mapping[str, Origin] = field(default_factory=dict)
    clean: bool = False

    def __len__(self) -> int:
        return self.table.num_rows

    def filter(self, keep: np.ndarray) -> Batch:
        return self.take(np.flatnonzero(keep))

    def take(self, rows: np.ndarray) -> Batch:
        where = self.where
        return replace(self, table=self.table.take(rows), where=lambda row: where(int(rows[row])))

    def with_columns(self, added: Mapping[str, pa.Array]) -> Batch:
        columns = dict(zip(self.table.column_names, self.table.columns))
        return replace(self, table=table_of({**columns, **added}, len(self)))


def table_of(columns: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
    """A table that keeps its number of rows even if it has no columns."""
    return pa.record_batch(dict(columns)) if columns else pa.record_batch({"": pa.nulls(rows)}).select([])


def coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Concatenates small batches that are alike, such as those of many small files. Each has a fixed cost later on."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        is_small = len(batch) <= BATCH_ROWS // 2 and batch.table.get_total_buffer_size() < BATCH_BYTES // 6
        is_full = rows >= BATCH_ROWS or size >= BATCH_BYTES // 2
        if held and (is_full or not is_small or _layout(batch) != _layout(held[0])):
            yield concatenated(held)
            held, rows, size = [], 0, 0
        if is_small:
            held.append(batch)
            rows, size = rows + len(batch), size + batch.table.get_total_buffer_size()
        else:
            yield batch
    if held:
        yield concatenated(held)


def _layout(batch: Batch) -> tuple[object, ...]:
    return batch.table.schema, batch.decimal, batch.sparse, batch.joined, batch.clean


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Their rows as one batch. A column gets a type that fits all its parts, and is null where a batch lacks it."""
    if len(batches) == 1:
        return batches[0]
    starts, places = np.cumsum([0, *map(len, batches)]), [batch.where for batch in batches]

    def where(row: int) -> str:
        part = int(np.searchsorted(starts, row, "right")) - 1
        return places[part](row - int(starts[part]))

    whole = pa.concat_tables([pa.Table.from_batches([batch.table]) for batch in batches], promote_options="permissive")
    columns = {name: whole[name].combine_chunks() for name in whole.column_names}
    return replace(batches[0], table=table_of(columns, int(starts[-1])), where=where)


def numbered(tables: Iterable[pa.RecordBatch], origin: str) -> Iterable[Batch]:
    """Consecutive tables as batches that know their row numbers."""
    first = 0
    for table in tables:
        yield Batch(table, lambda row, first=first: f"{origin}, row {first + row + 1}")  # type: ignore[misc]
        first += table.num_rows
