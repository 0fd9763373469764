"""`read`: any source, as batches."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras import limits, runtime
from fmfm_keras.errors import DataError
from fmfm_keras.runtime import tf
from fmfm_keras.sources import listing
from fmfm_keras.sources.batch import Batch, Request, coalesced, concatenated, table_of
from fmfm_keras.sources.conventions import Findings
from fmfm_keras.sources.file_reader import read_file
from fmfm_keras.sources.files import File, Files
from fmfm_keras.sources.formats import frames
from fmfm_keras.sources.prefetch import prefetch
from fmfm_keras.sources.row_sample import without_dictionaries
from fmfm_keras.sources.spool import Spool

type Source = Any
"""A path, a glob, `Files`, a frame, an Arrow table, a dict of arrays, a `tf.data.Dataset`, or a list of these."""


class Stored:
    """Batches that were read once from `origin`, and are a source from then on."""

    def __init__(self, batches: Iterable[Batch], origin: Source = None) -> None:
        self.name = name_of(origin)
        self._spool = Spool()
        self._shells: list[Batch] = []
        for batch in batches:
            self._spool.append(batch.table)
            self._shells.append(replace(batch, table=None))
        self.rows = sum(self._spool.lengths)

    def __iter__(self) -> Iterator[Batch]:
        return (replace(shell, table=table) for shell, table in zip(self._shells, self._spool))


@dataclass(frozen=True, eq=False)
class Combined:
    """A source that streams `rows`, and changes them, as by adding columns from `others`."""

    rows: Source
    others: Source

    def batches(self, request: Request) -> Iterator[Batch]:
        raise NotImplementedError


class Computed:
    """A source whose rows are worked out from all those of `origin`.

    Attributes:
        fields: What it knows of its columns, which inference takes as they are.
    """

    @property
    def origin(self) -> Source:
        raise NotImplementedError

    @property
    def fields(self) -> Sequence[Any]:
        raise NotImplementedError

    def all_batches(self) -> Iterator[Batch]:
        """With all its columns."""
        raise NotImplementedError

    def batches(self, request: Request) -> Iterator[Batch]:
        for batch in self.all_batches():
            found = request.match(batch.table.column_names, name_of(self))
            yield replace(batch, table=table_of({name: batch.table[own] for name, own in found.items()}, len(batch)))

    def to_arrow(self) -> pa.Table:
        """All its rows, in memory."""
        return pa.table(read_all(self, Request((), others=True)).table)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {name_of(self)}>"


class Share(list[Source]):
    """One worker's parts of the source `name`.

    Attributes:
        absent_columns: Those that none of its rows had. None until it has been read, and if it has no rows.
    """

    def __init__(self, parts: Iterable[Source], name: str) -> None:
        super().__init__(parts)
        self.name = name
        self.absent_columns: list[str] | None = None


def read(source: Source, request: Request) -> Iterator[Batch]:
    """The rows of `source` in order, in batches that are never empty."""
    runtime.require_tensorflow()
    runtime.refuse_forked_process()
    parts = list(parts_of(source))
    findings = Findings(has_several_files=len(parts) > 1 or isinstance(source, Share))
    batches = (batch for part in parts for batch in _read_part(part, request) if len(batch))
    batches = (batch if batch.clean else _with_findings(batch, request, findings) for batch in batches)
    complete = _with_absent_columns(coalesced(batches), request, source)
    return complete if isinstance(source, Stored | Iterator) else prefetch(complete)


def read_all(source: Source, request: Request) -> Batch:
    """All the rows of a small source, such as a table of items, as one batch."""
    batches, size = [], 0
    for batch in not_empty(read(source, request), source):
        batches.append(replace(batch, table=without_dictionaries(batch.table), sparse=False))
        size += batches[-1].table.get_total_buffer_size()
        limits.require_memory(3 * size, f"Holding {name_of(source)}", "Leave out some of its rows or columns.")
    if len({batch.decimal for batch in batches}) > 1:
        raise DataError(f"The files of {name_of(source)} write numbers in different ways. Save them alike.")
    try:
        return concatenated(batches)
    except pa.ArrowException as error:
        raise DataError(
            f"The parts of {name_of(source)} do not make one table ({error}). Give each column one type, and at "
            "most 2 GB of text. Parquet holds vectors as numbers."
        ) from None


def name_of(source: Source) -> str:
    """What an error calls the source."""
    if isinstance(source, Stored | Share):
        return source.name
    if isinstance(source, Computed):
        return name_of(source.origin)
    if isinstance(source, Combined):
        return name_of(source.rows) + ("" if source.others is None else f" joined with {name_of(source.others)}")
    if isinstance(source, list | tuple) and source:
        return ", ".join(map(name_of, source[:3])) + (" and others" if len(source) > 3 else "")
    if isinstance(source, File):
        return source.name
    if isinstance(source, Files | str | os.PathLike):
        return os.fspath(source.path if isinstance(source, Files) else source)
    return "the source" if source is None or isinstance(source, Iterator) else f"the {type(source).__name__}"


def not_empty(batches: Iterable[Batch], source: Source) -> Iterator[Batch]:
    """The batches of `source`, which must have some."""
    batch = None
    for batch in batches:
        yield batch
    if batch is None:
        raise no_rows_in(source)


def no_rows_in(source: Source) -> DataError:
    return DataError(f"There are no rows in {name_of(source)}.")


def version_of(source: Source) -> list[tuple[str, int, int]]:
    """The names, sizes and times of a source's files, which change when the files do."""
    return [(file.info.path, file.info.size, file.info.mtime_ns) for file in files_of(source)]


def files_of(source: Source) -> Iterator[File]:
    for part in parts_of(source):
        if isinstance(part, Combined):
            yield from files_of([part.rows, part.others])
        elif isinstance(part, Computed):
            yield from files_of(part.origin)
        elif isinstance(part, File):
            yield part


def known_fields(source: Source) -> list[Any]:
    """Those of the `Computed` sources whose rows it has."""
    parts = list(given_parts(source))
    within = [field for part in parts if isinstance(part, Combined) for field in known_fields(part.rows)]
    return within + [field for part in parts if isinstance(part, Computed) for field in part.fields]


def given_parts(source: Source) -> Iterator[Source]:
    """The members of a list of sources, with each path as `Files`."""
    if isinstance(source, list | tuple):
        for item in source:
            if isinstance(item, dict) and any(np.isscalar(value) for value in item.values()):
                raise DataError(
                    'A list of rows is no source. Pass pandas.DataFrame(rows), or {"user": ["u1", "u2"], ...}.'
                )
            yield from given_parts(item)
    else:
        yield Files(source) if isinstance(source, str | os.PathLike) else source


def parts_of(source: Source) -> Iterator[Source]:
    """The files and tables of a source. A file is read twice only if its own path is given twice."""
    matched: dict[tuple[str, str], bool] = {}
    expanded = (listing.find(part) if isinstance(part, Files) else [part] for part in given_parts(source))
    for part in itertools.chain.from_iterable(expanded):
        if isinstance(part, File):
            if part.identity in matched and (part.matched or matched[part.identity]):
                continue
            matched[part.identity] = part.matched
        yield part


def _with_findings(batch: Batch, request: Request, findings: Findings) -> Batch:
    """Gives all batches of a source the same `findings`, to which each adds what its own reader has found."""
    own = batch.findings
    findings.has_several_files |= own.has_several_files
    findings.width = findings.width or own.width
    if own.width not in (None, findings.width):
        raise DataError(
            f"{batch.where(0)}: this file has {own.width} columns and an earlier one has "
            f"{findings.width}. Name the columns of each: fk.Files(path, columns=[...])."
        )
    return replace(batch, conventions=request.conventions, findings=findings)


def _with_absent_columns(batches: Iterable[Batch], request: Request, source: Source) -> Iterator[Batch]:
    """A batch of a sparse format may lack a column, which is then missing. Not all batches may lack it."""
    never_seen: set[str] | None = None
    for batch in batches:
        absent = request.absent_from(batch.table.column_names) if batch.sparse else []
        never_seen = set(absent) if never_seen is None else never_seen.intersection(absent)
        yield batch.with_columns(dict.fromkeys(absent, pa.nulls(len(batch)))) if absent else batch
    if isinstance(source, Share):
        source.absent_columns = None if never_seen is None else sorted(never_seen)
    elif never_seen:
        raise column_in_no_row(min(never_seen), source)


def column_in_no_row(name: str, source: Source) -> DataError:
    return DataError(
        f'There is no column "{name}" in {name_of(source)}: not one of its rows has that key. Check '
        "its name, or if it is missing in all of them, say so in one, as with null in JSON."
    )


def _read_part(part: Source, request: Request) -> Iterable[Batch]:
    if isinstance(part, Stored | Iterator):
        return (_selected(batch, request) for batch in part)
    if isinstance(part, File):
        return read_file(part, request)
    if isinstance(part, Combined | Computed):
        return part.batches(request)
    if isinstance(part, tf.data.Dataset):
        return frames.read_dataset(part, request)
    if isinstance(part, Mapping) or hasattr(part, "columns"):
        return frames.read(part, request)
    raise TypeError(
        f"A {type(part).__name__} is no source. Pass a path, a glob, a DataFrame, an Arrow table, "
        "a dict of arrays or a tf.data.Dataset of raw columns."
    )


def _selected(batch: Batch, request: Request) -> Batch:
    if not isinstance(batch, Batch):
        raise TypeError("An iterator is no source, since it can be read only once. Pass list(...) of it.")
    if request.others:
        return batch
    header = batch.table.column_names
    request = request.all_optional() if batch.sparse else request
    origin = f"{batch.where(0)}: this part of the source" if request.absent_from(header) else "The source"
    columns = {name: batch.table[stored] for name, stored in request.match(header, origin).items()}
    return replace(batch, table=table_of(columns, len(batch)))
