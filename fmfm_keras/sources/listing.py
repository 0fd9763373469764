"""From a path, a glob, a folder or a URI to the files behind it."""

import contextlib
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow.fs
from pyarrow.fs import FileInfo, FileSystem, FileType

from fmfm_keras.errors import DataError
from fmfm_keras.sources.files import COMPRESSED, File, Files

_WILDCARD = re.compile(r"[*?\[]")
_COPY_ENDINGS = (*COMPRESSED, ".bak", ".orig", ".tmp", "~")

# These formats keep Parquet files that are no longer part of the table. Each is known by a folder of its own.
_TABLE_FORMATS = {
    "_delta_log": ("Delta", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    ".hoodie": ("Hudi", "a Parquet export of its latest snapshot"),
    "metadata": ("Iceberg", "pyiceberg's table.scan().to_arrow()"),
}


def find(files: Files) -> list[File]:
    """The files in the order of their names, in which part-2 comes before part-10."""
    found = sorted(matches(files), key=lambda file: _in_natural_order(file.info.path))
    originals: dict[str, str] = {}
    for path in dict.fromkeys(file.info.path for file in found):
        name = next((path.removesuffix(ending) for ending in _COPY_ENDINGS if path.endswith(ending)), path)
        other = originals.setdefault(name, path)
        if other == path and path.endswith(".zip"):  # train.zip holds train.csv, which comes before it
            other = originals.get(f"{name}.csv", path)
        if other != path:
            raise DataError(
                f"{path} looks like a copy of {other}, so its rows would be read twice. "
                "Remove one, narrow the pattern, or pass a list that names each file."
            )
    return found


def matches(files: Files) -> list[File]:
    """The files in no order. A file stands there once for each way in which the pattern leads to it."""
    text = os.fspath(files.path)
    filesystem, path = _locate(files, text)
    info = filesystem.get_file_info(path)
    if info.is_file:
        return [File(files, filesystem, info, text, {})]
    parts = path.rstrip("/").split("/")
    patterns = (i for i, part in enumerate(parts) if _WILDCARD.search(part))
    fixed = next((i for i in patterns if not _is_folder(filesystem, "/".join(parts[: i + 1]))), len(parts))
    root = "/".join(parts[:fixed])
    _refuse_tables_above(filesystem, root)
    found = [
        File(files, filesystem, file, file.path, partitions_of(file.path[len(root) :]), matched=True)
        for file in _walk(filesystem, root, parts[fixed:])
    ]
    if not found:
        raise FileNotFoundError(f"No data file at {text} (looked for {path}). Check the path.")
    return found


def partitions_of(path: str) -> dict[str, str]:
    """Hive's `name=value` folders, with the values kept as text."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def _is_folder(filesystem: FileSystem, path: str) -> bool:
    """A folder may have brackets in its name."""
    return bool(filesystem.get_file_info(path).type == FileType.Directory)


def _in_natural_order(path: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path)  # every second one is a number
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path


def _locate(files: Files, text: str) -> tuple[FileSystem, str]:
    if files.filesystem is not None:
        return files.filesystem, text
    if "://" in text:
        # In a URI "?" begins the options, so only "*" and "[]" are wildcards there.
        return FileSystem.from_uri(text)
    return pyarrow.fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/")


def _entries(filesystem: FileSystem, folder: str) -> list[FileInfo]:
    entries = filesystem.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True))
    if isinstance(filesystem, pyarrow.fs.LocalFileSystem) and os.path.isdir(folder):  # Arrow leaves out broken links
        unlisted = set(os.listdir(folder)) - {entry.base_name for entry in entries}
        entries += [FileInfo(f"{folder}/{name}", FileType.NotFound) for name in unlisted]
    return entries


def _walk(filesystem: FileSystem, folder: str, pattern: list[str]) -> Iterator[FileInfo]:
    """The files below `folder` that match; a folder that matches gives all its files."""
    if pattern[:1] == ["**"]:
        yield from _walk(filesystem, folder, pattern[1:])
        if len(pattern) == 1:
            return
    entries = _entries(filesystem, folder)
    _refuse_table(filesystem, folder, [entry.base_name for entry in entries if not entry.is_file])
    for entry in entries:
        name = entry.base_name
        asked_for = bool(pattern) and pattern[0][:1] == name[0]
        if name.startswith((".", "_")) and "=" not in name and not asked_for:
            continue  # Spark's _SUCCESS and .crc files
        if pattern[:1] == ["**"]:
            if not entry.is_file:
                yield from _walk(filesystem, entry.path, pattern)
        elif not pattern or fnmatch.fnmatchcase(name, pattern[0]):
            if entry.type == FileType.Directory:
                yield from _walk(filesystem, entry.path, pattern[1:])
            elif len(pattern) <= 1:  # a broken link too, which reading reports
                yield entry


def _refuse_tables_above(filesystem: FileSystem, path: str) -> None:
    """For a path that leads into a table, such as one of its partitions."""
    while (parent := posixpath.dirname(path)) not in ("", "/", path):
        names = ["_delta_log", ".hoodie", *(["metadata"] if posixpath.basename(path) == "data" else [])]
        with contextlib.suppress(OSError):  # a user may have no right to look above the data
            infos = filesystem.get_file_info([f"{parent}/{name}" for name in names])
            _refuse_table(filesystem, parent, [info.base_name for info in infos if info.type == FileType.Directory])
        path = parent


def _refuse_table(filesystem: FileSystem, folder: str, subfolders: list[str]) -> None:
    for name in _TABLE_FORMATS.keys() & subfolders:
        files = (entry.base_name for entry in _entries(filesystem, f"{folder}/{name}"))
        if name != "metadata" or any(".metadata.json" in file for file in files):
            kind, way_out = _TABLE_FORMATS[name]
            raise DataError(
                f"{folder} is a table in the {kind} format, whose files also hold rows that were deleted or replaced. "
                f"Pass its live rows instead: {way_out}."
            )
