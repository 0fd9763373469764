"""Numbered version folders that appear whole or not at all."""

import contextlib
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from fmfm_keras.storing import UNFINISHED, flush_to_disk

_ABANDONED_SECONDS = 24 * 3600


def check_base_folder(folder: Path) -> None:
    """Raises for the folder of one version. A server would take it for the newest one, and find no model in it."""
    folder = folder.resolve()
    holds_versions = any(folder.glob("[0-9]*/saved_model.pb"))
    if (folder / "saved_model.pb").exists() or (folder.name.isdecimal() and not holds_versions):
        raise ValueError(
            f"{folder} is the folder of one version, and export numbers the versions itself. Pass the folder above the "
            f"versions, such as {folder.parent}, whose name is no number."
        )


def publish(folder: Path, write: Callable[[Path], None]) -> Path:
    """Have `write` fill a new folder, then rename that to the next free number. A server loads only those."""
    folder.mkdir(parents=True, exist_ok=True)
    for other in folder.glob(f"{UNFINISHED}*"):  # left by a process that was killed
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(other)
    staging = folder / f"{UNFINISHED}{uuid.uuid4().hex}"
    staging.mkdir()
    try:
        write(staging)
        for path in filter(Path.is_file, staging.rglob("*")):
            flush_to_disk(path)
        while True:
            numbers = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]
            version = folder / str(max(numbers, default=0) + 1)
            try:
                return staging.rename(version)
            except OSError:
                if not version.exists():  # else another export took the number first
                    raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
