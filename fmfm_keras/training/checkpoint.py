"""The folder of a run that can be resumed.

checkpoint.npz          the settings, the progress and every variable; replaced whole
checkpoint-encoder/     the schema and the vocabularies
checkpoint-best.keras   the model with the best weights so far

The folder may hold the user's own files too, such as a best.keras.
"""

import contextlib
import dataclasses
import json
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.errors import warn
from fmfm_keras.features import FieldEncoder, encoder_of
from fmfm_keras.kernels.memory import can_be_shared, values_of
from fmfm_keras.models.click_model import ClickModel
from fmfm_keras.storing import FORMAT_VERSION, UNFINISHED, check_format, replacing
from fmfm_keras.training.early_stopping import EarlyStopping, Progress
from fmfm_keras.training.snapshots import assign

_ENCODER, _BEST = "checkpoint-encoder", "checkpoint-best.keras"

type Arrays = Mapping[str, np.ndarray]

type State = dict[str, Any]
"""What JSON holds of a checkpoint."""


class Checkpoint:
    """Reads and writes the folder. A checkpoint of an earlier format is read, and left as it is.

    Attributes:
        path: The newest checkpoint file, whether or not there is one yet.
        stored: Its state, if there is one.
        upgraded: For a migration to set. It turns the stored arrays into those of today's variables.
    """

    def __init__(self, folder: Path, writes: bool) -> None:
        self.folder, self._writes = folder, writes
        newest_first = [folder / f"checkpoint-format{version}.npz" for version in range(FORMAT_VERSION, 1, -1)]
        beside_older = newest_first[0]
        self.path = next(filter(Path.exists, newest_first), folder / "checkpoint.npz")
        self.stored: State | None = None
        if self.path.exists():
            with self._opened() as arrays:
                self.stored = json.loads(arrays["state"].item())
        if self.stored:
            check_format(self.stored["format_version"], str(self.path))
        self._target = beside_older if self.stored and self.stored["format_version"] < FORMAT_VERSION else self.path
        self.upgraded: Callable[[Arrays, Sequence[keras.Variable]], Arrays] = lambda arrays, variables: arrays
        self._run: State = {}
        self._twin: keras.Model | None = None
        self._saved_at = time.monotonic()

    @classmethod
    @contextlib.contextmanager
    def locked(cls, path: str | os.PathLike[str], writes: bool) -> Iterator[Checkpoint]:
        """Refuses at once if another run is using the folder. The lock ends with its process, however that ends."""
        folder = Path(path)
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if writes:
                try:
                    stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
                except filelock.Timeout:
                    raise ValueError(
                        f"Another run is using {folder}. Wait for it to end, or choose another checkpoint_dir."
                    ) from None
                for left in folder.glob(f"{UNFINISHED}*"):  # by a run that was killed as it wrote
                    left.unlink()
            yield cls(folder, writes)

    def encoder(self) -> FieldEncoder:
        return FieldEncoder.load(self._part(_ENCODER))

    def model(self) -> keras.Model:
        return keras.saving.load_model(self._part(_BEST), compile=False)

    def describe(self, run: State, model: keras.Model) -> None:
        """`run` is what does not change as it goes on: its identity, its settings and its split."""
        self._run, self._encoder = run, encoder_of(model)
        self._twin = ClickModel.like(model, model.input, model.output)  # which saves no optimizer

    def begin(self) -> None:
        """Write what a first checkpoint relies on. The model must hold the best weights now, if there are any."""
        if self._writes and not self._target.exists():
            self._encoder.save(self.folder / _ENCODER)
            self.save_best()

    def save_best(self) -> None:
        """The model must hold the best weights now."""
        if self._writes and self._twin is not None:
            try:
                self._twin.save(self.folder / _BEST)
            except (NotImplementedError, TypeError) as error:
                self._twin = None
                warn(f"The checkpoint can be resumed, but has no {_BEST}, since Keras cannot save the model: {error}")

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= defaults.CHECKPOINT_SECONDS

    def save(self, progress: Progress, variables: Sequence[keras.Variable], early_stopping: EarlyStopping) -> None:
        if self._writes:
            state = self._run | {"format_version": FORMAT_VERSION, "progress": dataclasses.asdict(progress)}
            with contextlib.ExitStack() as held, replacing(self._target) as partial, partial.open("wb") as file:
                # On a CPU the variables are written from their own memory. Elsewhere NumPy copies one at a time.
                own = [held.enter_context(values_of(v, writes=False)) if can_be_shared(v) else v for v in variables]
                parts = {"variable": own, "average": early_stopping.average, "best": early_stopping.best}
                arrays: dict[str, Any] = {
                    f"{name}{i}": one for name, part in parts.items() for i, one in enumerate(part)
                }
                np.savez(file, state=json.dumps(state), **arrays)
        self._saved_at = time.monotonic()

    def restore(self, variables: Sequence[keras.Variable], early_stopping: EarlyStopping) -> Progress | None:
        if not self.stored:
            return None
        with self._opened() as stored:
            arrays = self.upgraded(stored, variables)
            names = [f"variable{i}" for i in range(len(variables))]
            if f"variable{len(variables)}" in arrays or not all(
                name in arrays and arrays[name].shape == tuple(variable.shape)
                for name, variable in zip(names, variables)
            ):
                raise self.belongs_to_another_run(["the model"])
            for name, variable in zip(names, variables):
                assign([variable], [arrays[name]])
            early_stopping.best = [arrays[key] for key in arrays if key.startswith("best")]
            early_stopping.average = [arrays[key] for key in arrays if key.startswith("average")]
        return Progress(**self.stored["progress"])

    def belongs_to_another_run(self, differences: Sequence[str], advice: str = "") -> ValueError:
        return ValueError(
            f"{self.path} belongs to a run that differs in: {', '.join(sorted(differences))}. Run it as it was to go "
            f"on, or choose another checkpoint_dir. {advice}".strip()
        )

    def _part(self, name: str) -> Path:
        if not (self.folder / name).exists():
            raise ValueError(f"{self.folder / name} is missing, and the checkpoint needs it. Copy the whole folder.")
        return self.folder / name

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Arrays]:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                yield arrays
        except (zipfile.BadZipFile, EOFError) as error:
            raise ValueError(f"{self.path} is damaged ({error}). Delete it to start anew.") from None
