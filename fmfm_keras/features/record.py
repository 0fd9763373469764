"""`TrainingRecord`: what a later run needs to know of how a model was trained."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

POSITIONS = 2**32


@dataclass(frozen=True)
class SeenRows:
    """A sample of the examples that a model has trained on, so that no later run and no gate judges by them.

    A hash with `seed` gives each distinct example a position from 0 to 2³².

    Attributes:
        key: The fields that tell one example from another. None before format version 3, which hashed whole rows.
        positions: The lowest positions among the examples that were trained on, in order.
        labels: For each of those, a bit for each value of the label that it has come with.
        complete_below: No example below this position was trained on, but for those in `positions`.
        sources: A digest of the rows of each run.
        latest: The time column and its last moment, if every run so far has had that column.
        fields: Before format version 3, how many of the schema's fields the hash covered.
    """

    seed: int
    key: tuple[str, ...] | None = None
    positions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32), repr=False)
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8), repr=False)
    complete_below: int = POSITIONS
    sources: tuple[int, ...] = ()
    latest: tuple[str, float] | None = None
    fields: int | None = None


@dataclass(frozen=True)
class TrainingRecord:
    """Written by `train`, and saved with the model. Nothing in it changes what the model computes.

    Attributes:
        seed: Of the run.
        sampled_rate: The share of the negative examples that the training file had kept.
        settings: What the run chose, by name.
        seen: None for a model of format version 1.
    """

    seed: int = 0
    sampled_rate: float = 1.0
    settings: dict[str, Any] = field(default_factory=dict)
    seen: SeenRows | None = None

    def save(self, folder: Path) -> None:
        stored = asdict(self)
        if self.seen:
            for name, file in _ARRAY_FILES.items():
                np.save(folder / file, stored["seen"].pop(name), allow_pickle=False)
        (folder / "record.json").write_text(json.dumps(stored), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> TrainingRecord | None:
        if not (folder / "record.json").exists():
            return None
        stored = json.loads((folder / "record.json").read_bytes())
        if stored["seen"]:
            seen: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in stored["seen"].items()}
            for name, file in _ARRAY_FILES.items():
                if (folder / file).exists():
                    seen[name] = np.load(folder / file, allow_pickle=False)
            stored["seen"] = SeenRows(**seen)
        return cls(**stored)


_ARRAY_FILES = {"positions": "seen.npy", "labels": "seen-labels.npy"}
