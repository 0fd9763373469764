"""What all stored files share: their format version, and a write that is whole or not there."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

UNFINISHED = ".unfinished-"
"""How the name of a file or folder begins until it is whole."""

FORMAT_VERSION = 3
"""Of all that the package stores: schemas, encoders, models and checkpoints."""


def check_format(version: object, what: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{what} has format version {version}, and this fmfm_keras reads the versions up to {FORMAT_VERSION}. "
            "Upgrade fmfm_keras if the file is newer."
        )


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Raises now, and not after the work, if `replacing` could not write this file."""
    target = Path(path).expanduser()
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is remote, where a file cannot appear atomically. Write it locally, then copy it.")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Name a file.")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise FileNotFoundError(f"There is no folder {target.parent} to write {target.name} to. Create it first.")
    return target


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once the block has ended without an error."""
    target = Path(os.path.realpath(path))  # a link stays a link
    partial = target.with_name(f"{UNFINISHED}{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield partial
        flush_to_disk(partial)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
