"""A path with its options, and the ways to open one of its files."""

import codecs
import contextlib
import functools
import io
import itertools
import lzma
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import IO

import pyarrow as pa
import pyarrow.fs

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import BATCH_BYTES, BATCH_ROWS

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
COMPRESSED = (*_CODECS, ".xz", ".zip")

HEAD_BYTES = 64 << 10
_REQUEST_BYTES = 8 << 20  # on an object store each read is a request


@dataclass(frozen=True)
class Files:
    """A path with options for reading it. A bare path does where the defaults do.

    Args:
        path: A file, a folder, a glob or a URI such as `s3://bucket/day=*/*.parquet`.
        format: "csv", "parquet", "orc", "feather", "avro", "jsonl", "tfrecord" or "libffm". By default the name tells.
        delimiter: Of a CSV file. Detected by default. With a longer one, such as "::", quotes are text.
        columns: The names of the columns of a CSV file that has no header line.
        quoted: Whether the cells of a CSV file may be in quotes. False takes every quote as text. By default they
            may, unless the quotes could as well be text.
        encoding: Of a text file.
        decimal: "." or ",", for numbers written as text.
        filesystem: A `pyarrow.fs.FileSystem` that `path` lies in.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    format: str | None = None
    delimiter: str | None = None
    columns: tuple[str, ...] | list[str] | None = None
    quoted: bool | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    filesystem: pyarrow.fs.FileSystem | None = None

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f'There is no encoding {self.encoding!r}. Name one such as "cp1252".') from None
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}.')
        if self.delimiter is not None and not (self.delimiter and self.delimiter.isascii()):
            raise ValueError(f'delimiter must be ASCII text such as "," or "::", got {self.delimiter!r}.')


@dataclass(frozen=True)
class File:
    """One file of a source.

    Attributes:
        name: What errors call it.
        partitions: The keys and values of the `name=value` folders between the given path and the file.
        matched: Whether a folder or a pattern led to it, rather than its own path.
    """

    options: Files
    filesystem: pyarrow.fs.FileSystem
    info: pyarrow.fs.FileInfo
    name: str
    partitions: dict[str, str]
    matched: bool = False

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    @property
    def identity(self) -> tuple[str, str]:
        """Equal for two paths that lead to the same file."""
        return self.filesystem.type_name, os.path.realpath(self.info.path) if self.is_local else self.info.path

    @property
    def compression(self) -> str:
        suffix = os.path.splitext(self.info.path)[1].lower()
        return suffix if suffix in COMPRESSED else ""

    def stamp(self) -> tuple[int | None, int | None]:
        """The size and the time of the last change, as they are now."""
        info = self.filesystem.get_file_info(self.info.path)
        return info.size, info.mtime_ns

    def head(self) -> bytes:
        with self.open(HEAD_BYTES) as stream:
            return stream.read(HEAD_BYTES)

    def open_raw(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.info.path)

    @contextlib.contextmanager
    def open(self, request_bytes: int = _REQUEST_BYTES) -> Iterator[IO[bytes]]:
        """The decompressed bytes. A remote file is fetched `request_bytes` at a time."""
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(self.open_raw())
            if self.compression == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(io.BufferedReader(stream, request_bytes)))
                members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
                if len(members) != 1:
                    raise DataError(f"{self.name} holds {len(members)} files. Unpack it and name the one to read.")
                yield stack.enter_context(archive.open(members[0]))
                return
            if not self.is_local:
                stream = stack.enter_context(pa.BufferedInputStream(stream, request_bytes))
            if self.compression == ".xz":
                stream = stack.enter_context(lzma.open(stream))
            elif self.compression:
                stream = stack.enter_context(pa.CompressedInputStream(stream, _CODECS[self.compression]))
            yield stream

    @contextlib.contextmanager
    def open_text(self, request_bytes: int = _REQUEST_BYTES) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if self.options.encoding.lower() in ("utf-8", "utf8") else self.options.encoding
        with self.open(request_bytes) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text

    def line_blocks(self) -> Iterator[tuple[list[str], Callable[[int], str]]]:
        """Blocks of the lines that are not blank, each with a function that names a line's place."""
        first = 0
        with self.open_text() as text:
            while lines := text.readlines(BATCH_BYTES // 2):
                for block in itertools.batched(itertools.filterfalse(str.isspace, lines), BATCH_ROWS):
                    yield list(block), functools.partial(self._place, first)
                    first += len(block)

    def _place(self, first: int, row: int) -> str:
        with self.open_text() as text:
            return self.place((number for number, line in enumerate(text, 1) if not line.isspace()), first + row)

    def place(self, lines_of_rows: Iterable[int], row: int) -> str:
        """Names the line of a row. If the file has been cut since, the row's number stands in for it."""
        return f"{self.name}, line {next(itertools.islice(lines_of_rows, row, None), row + 1)}"
