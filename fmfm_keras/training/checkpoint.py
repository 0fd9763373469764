"""One atomic checkpoint of a run."""

import dataclasses
import hashlib
import json
import os
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.features.schema import FORMAT_VERSION, check_format
from fmfm_keras.training.selection import Progress, Selection


class Checkpoint:
    """Saves and restores a run. `settings` are all that decides its outcome; other ones are refused."""

    def __init__(self, folder: str | os.PathLike[str], settings: Mapping[str, Any], writes: bool) -> None:
        self._path = Path(folder, "checkpoint.npz")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._settings = json.loads(json.dumps(settings))
        self._writes = writes
        self._saved_at = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= defaults.CHECKPOINT_SECONDS

    def save(self, progress: Progress, variables: Sequence[Any], selection: Selection) -> None:
        if self._writes:
            state = {
                "format_version": FORMAT_VERSION,
                "settings": self._settings,
                "progress": dataclasses.asdict(progress),
            }
            parts = {"variable": variables, "average": selection.average, "best": selection.best}
            arrays: dict[str, Any] = {
                f"{name}{i}": array for name, part in parts.items() for i, array in enumerate(part)
            }
            partial = self._path.with_suffix(".partial")
            with partial.open("wb") as file:
                np.savez(file, state=json.dumps(state), **arrays)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path)
        self._saved_at = time.monotonic()

    def restore(self, variables: Sequence[Any], selection: Selection) -> Progress | None:
        if not self._path.exists():
            return None
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                state = json.loads(stored["state"].item())
                check_format(state["format_version"], str(self._path))
                self._require_same(state["settings"])
                for i, variable in enumerate(variables):
                    variable.assign(stored[f"variable{i}"])
                for name, arrays in (("average", selection.average), ("best", selection.best)):
                    arrays[:] = [stored[key] for key in stored.files if key.startswith(name)]
        except (zipfile.BadZipFile, EOFError) as error:
            raise ValueError(f"{self._path} is damaged ({error}). Delete it to start anew.") from None
        return Progress(**state["progress"])

    def _require_same(self, stored: Mapping[str, Any]) -> None:
        if changed := [name for name, value in self._settings.items() if stored.get(name) != value]:
            raise ValueError(
                f"{self._path} belongs to a run that differs in: {', '.join(changed)}. "
                "Run it as it was to go on, or choose another checkpoint_dir."
            )


def digest_of_config(value: Any) -> str:
    """Of a layer's, a loss's or an optimizer's settings, without the names that Keras numbers as it goes."""

    def nameless(config: Any) -> Any:
        if isinstance(config, dict):
            return {key: nameless(part) for key, part in config.items() if key not in ("name", "shared_object_id")}
        return [nameless(part) for part in config] if isinstance(config, list | tuple) else config

    config = nameless(keras.saving.serialize_keras_object(value))
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()


def digest_of_weights(model: keras.Model) -> str:
    state = hashlib.sha256()
    for weight in model.weights:
        state.update(np.ascontiguousarray(weight.numpy()).data)
    return state.hexdigest()
