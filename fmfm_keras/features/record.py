"""`TrainingRecord`: what a later run needs to know of how a model was trained."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class SeenRows:
    """A sample of the examples that a model has trained on, so that a later run does not validate on them.

    A hash with `seed` gives each distinct example a position from 0 to 2³².

    Attributes:
        positions: The lowest positions among the examples that were trained on, in order.
        complete_below: No example below this position was trained on, but for those in `positions`.
        fields: How many of the schema's fields, from the first, the hash covers. So an added field does not change it.
    """

    seed: int
    positions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32), repr=False)
    complete_below: int = 2**32
    fields: int | None = None


@dataclass(frozen=True)
class TrainingRecord:
    """Written by `train`, and saved with the model. Nothing in it changes what the model computes.

    Attributes:
        seed: Of the run.
        sampled_rate: The share of the negative examples that the training file had kept.
        settings: What the run chose, by name.
        seen: None for a model of format version 1, which held rows out by their numbers.
    """

    seed: int = 0
    sampled_rate: float = 1.0
    settings: dict[str, Any] = field(default_factory=dict)
    seen: SeenRows | None = None

    def save(self, folder: Path) -> None:
        stored = asdict(self)
        if self.seen:
            np.save(folder / "seen.npy", stored["seen"].pop("positions"), allow_pickle=False)
        (folder / "record.json").write_text(json.dumps(stored), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> TrainingRecord | None:
        if not (folder / "record.json").exists():
            return None
        stored = json.loads((folder / "record.json").read_bytes())
        if stored["seen"]:
            stored["seen"] = SeenRows(positions=np.load(folder / "seen.npy", allow_pickle=False), **stored["seen"])
        return cls(**stored)
