"""From a path, a glob, a folder or a URI to the files behind it."""

import contextlib
import fnmatch
import io
import lzma
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs

from fmfm_keras.errors import DataError

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_CODECS, ".xz", ".zip")
_WILDCARD = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Files:
    """A path with options for reading it. A bare path does where the defaults do.

    Args:
        path: A file, a folder, a glob or a URI such as `s3://bucket/day=*/*.parquet`.
        format: "csv", "parquet", "jsonl", "tfrecord" or "libffm". By default the name tells.
        delimiter: Of a CSV file. Detected by default.
        columns: The names of the columns of a CSV file that has no header line.
        encoding: Of a text file.
        decimal: "." or ",", for numbers written as text.
        filesystem: A `pyarrow.fs.FileSystem` that `path` lies in.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    format: str | None = None
    delimiter: str | None = None
    columns: tuple[str, ...] | list[str] | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    filesystem: Any = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}.')

    def find(self) -> "list[File]":
        """The files, in the order of their names."""
        text = os.fspath(self.path)
        filesystem, path = self._locate(text)
        info = filesystem.get_file_info(path)
        if info.is_file:
            return [File(self, filesystem, info, text, {})]
        parts = path.rstrip("/").split("/")
        fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        if info.type == pyarrow.fs.FileType.Directory:
            fixed = len(parts)
        root = "/".join(parts[:fixed])
        found = sorted(_walk(filesystem, root, parts[fixed:]), key=lambda file: file.path)
        if not found:
            raise FileNotFoundError(f"No data file at {text} (looked for {path}). Check the path.")
        return [File(self, filesystem, file, file.path, partitions_of(file.path[len(root) :])) for file in found]

    def _locate(self, text: str) -> tuple[Any, str]:
        if self.filesystem is not None:
            return self.filesystem, text
        if "://" in text:
            # In a URI "?" begins the options, so only "*" and "[]" are wildcards there.
            return pyarrow.fs.FileSystem.from_uri(text)
        return pyarrow.fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/")


def _walk(filesystem: Any, folder: str, pattern: list[str]) -> Iterator[Any]:
    """The files below `folder` that match; a folder that matches gives all its files."""
    if pattern[:1] == ["**"]:
        yield from _walk(filesystem, folder, pattern[1:])
        if len(pattern) == 1:
            return
    for entry in filesystem.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True)):
        if entry.base_name.startswith((".", "_")) and "=" not in entry.base_name:
            continue  # Spark's _SUCCESS and .crc files
        if pattern[:1] == ["**"]:
            if not entry.is_file:
                yield from _walk(filesystem, entry.path, pattern)
        elif not pattern or fnmatch.fnmatchcase(entry.base_name, pattern[0]):
            if not entry.is_file:
                yield from _walk(filesystem, entry.path, pattern[1:])
            elif len(pattern) <= 1:
                yield entry


def partitions_of(path: str) -> dict[str, str]:
    """Hive's `name=value` folders, with the values kept as text."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(name): "" if value == _HIVE_NULL else unquote(value) for name, value in pairs}


@dataclass(frozen=True)
class File:
    """One file of a source."""

    options: Files
    filesystem: Any
    info: Any
    name: str
    partitions: dict[str, str]

    @property
    def compression(self) -> str:
        suffix = os.path.splitext(self.info.path)[1].lower()
        return suffix if suffix in _COMPRESSED else ""

    @property
    def suffix(self) -> str:
        """The ending of the name, before that of any compression."""
        return os.path.splitext(self.info.path.lower().removesuffix(self.compression))[1]

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes."""
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(self.filesystem.open_input_file(self.info.path))
            if self.compression == ".xz":
                stream = stack.enter_context(lzma.open(stream))
            elif self.compression == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
                if len(members) != 1:
                    raise DataError(f"{self.name} holds {len(members)} files. Unpack it and name the one to read.")
                stream = stack.enter_context(archive.open(members[0]))
            elif self.compression:
                stream = stack.enter_context(pa.CompressedInputStream(stream, _CODECS[self.compression]))
            yield stream

    @contextlib.contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if self.options.encoding.lower() in ("utf-8", "utf8") else self.options.encoding
        with self.open() as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text
