"""`read`: any source, as batches."""

import lzma
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.errors import DataError
from fmfm_keras.sources import delimited, frames, json_lines, libffm, parquet, partitions, tensors, tfrecord
from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.files import File, Files
from fmfm_keras.sources.spool import Spool

T = TypeVar("T")

Source = Any
"""A path, a glob, `Files`, a frame, an Arrow table, a dict of arrays, a `tf.data.Dataset`, or a list of these."""

_READERS: dict[str, Callable[[File, Request], Iterable[Batch]]] = {
    "csv": delimited.read,
    "parquet": parquet.read,
    "jsonl": json_lines.read,
    "tfrecord": tfrecord.read,
    "libffm": libffm.read,
}
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfr"), "tfrecord"),
    **dict.fromkeys((".ffm", ".libffm"), "libffm"),
}


class Stored:
    """Batches that were read once, and are a source from then on."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._spool = Spool()
        self._shells: list[Batch] = []
        for batch in batches:
            self._spool.append(batch.table)
            self._shells.append(replace(batch, table=None))
        self.rows = sum(self._spool.lengths)

    def __iter__(self) -> Iterator[Batch]:
        return (replace(shell, table=self._spool[i]) for i, shell in enumerate(self._shells))


def read(source: Source, request: Request) -> Iterator[Batch]:
    """The rows of `source` in order, in batches that are never empty."""
    batches = _complete(batch for part in _parts(source) for batch in _read_part(part, request) if len(batch))
    return batches if isinstance(source, Stored | Iterator) else ahead(batches)


def _complete(batches: Iterator[Batch]) -> Iterator[Batch]:
    """One file of a sparse format may lack a column, but not all of them."""
    absent = None
    for batch in batches:
        absent = batch.absent if absent is None else absent & batch.absent
        yield replace(batch, absent=frozenset())
    if absent:
        raise DataError(
            f'The source has no column "{min(absent)}": not one of its rows has that key. Check its name, or if it is '
            "missing in all of them, say so in one, as with null in JSON."
        )


def ahead(items: Iterator[T]) -> Iterator[T]:
    """`items`, with each made on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def version_of(source: Source) -> list[tuple[str, int, int]]:
    """The names, sizes and times of a source's files, which change when the files do."""
    files = (part.info for part in _parts(source) if isinstance(part, File))
    return [(info.path, info.size, info.mtime_ns) for info in files]


def _parts(source: Source) -> Iterator[Any]:
    if isinstance(source, list | tuple):
        for item in source:
            if isinstance(item, dict) and any(np.isscalar(value) for value in item.values()):
                raise DataError(
                    'A list of rows is no source. Pass pandas.DataFrame(rows), or {"user": ["u1", "u2"], ...}.'
                )
            yield from _parts(item)
    elif isinstance(source, str | os.PathLike):
        yield from Files(source).find()
    elif isinstance(source, Files):
        yield from source.find()
    else:
        yield source


def _read_part(part: Any, request: Request) -> Iterable[Batch]:
    if isinstance(part, Stored | Iterator):
        return (_select(batch, request) for batch in part)
    batches: Iterable[Batch]
    if isinstance(part, File):
        batches = _read_file(part, request)
    elif isinstance(part, tf.data.Dataset):
        batches = tensors.read(part, request)
    elif frames.accepts(part):
        batches = frames.read(part, request)
    else:
        raise _no_source(part)
    marks: dict[str, str] = {}
    return (replace(batch, marks=marks) for batch in batches)


def _no_source(value: Any) -> TypeError:
    return TypeError(
        f"A {type(value).__name__} is no source. Pass a path, a glob, a DataFrame, an Arrow table, "
        "a dict of arrays or a tf.data.Dataset of raw columns."
    )


def _select(batch: Batch, request: Request) -> Batch:
    if not isinstance(batch, Batch):
        raise _no_source(batch)
    if request.others:
        return batch
    header, arrays = batch.table.column_names, batch.table.columns
    if absent := request.absent_from(header):
        if not batch.sparse:
            request.match(header, f"{batch.where(0)}: this part of the source")
        header, arrays = header + absent, arrays + [pa.nulls(len(batch))] * len(absent)
    columns = {name: arrays[i] for name, i in request.match(header, "The source").items()}
    return replace(batch, table=pa.record_batch(columns))


def _read_file(file: File, request: Request) -> Iterator[Batch]:
    try:
        yield from partitions.read(_READERS[_format(file)], file, request)
    except UnicodeError as error:
        raise DataError(
            f"{file.name} is not {file.options.encoding} text ({error}). Save it as UTF-8, or name its "
            'encoding: fk.Files(path, encoding="cp1252").'
        ) from None
    except PermissionError:
        raise
    except (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"{file.name} is truncated or corrupt: {error}. Write or copy it again.") from None


def _format(file: File) -> str:
    name = file.options.format or _FORMATS.get(file.suffix)
    if name is None:  # Hive's files have no ending, and libffm's often end in .txt
        with file.open() as stream:
            head = stream.read(256)
        if head.startswith(b"PAR1"):
            return "parquet"
        if ".tfrecord" in file.info.base_name:  # train.tfrecord-00000-of-00010
            return "tfrecord"
        return "libffm" if libffm.FIRST_LINE.match(head) else "csv"
    if name not in _READERS:
        raise ValueError(f"format must be one of {', '.join(_READERS)}, got {name!r}.")
    return name
