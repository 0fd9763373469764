"""`Config`: what `train` was asked for, checked before any data is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

import keras

from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.features import Label
from fmfm_keras.features.labels import as_labels
from fmfm_keras.scoring.scored import check_sampled_label
from fmfm_keras.sources import Source
from fmfm_keras.training.distribution import Distribution
from fmfm_keras.training.down_sampling import DownSampling
from fmfm_keras.training.pretrained import Pretrained
from fmfm_keras.training.start import SchemaOptions, Start
from fmfm_keras.training.validation import Monitor


@dataclass(frozen=True)
class Config:
    """`train` describes the options. None leaves the choice to the defaults, or to the checkpoint that is resumed.

    Attributes:
        frozen: The fields whose pretrained vectors do not train.
        deadline: The reading of `time.monotonic` at which the time budget is spent.
    """

    start: Start
    source: Source
    valid: Source | None
    time: str | bool | None
    columns: SchemaOptions
    max_absent: int | None
    pretrained: Pretrained
    frozen: Sequence[str]
    sampling: DownSampling
    distribution: Distribution
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    patience: int | None
    monitor: str
    deadline: float | None
    callbacks: Sequence[keras.callbacks.Callback]
    seed: int
    verbose: bool

    def __post_init__(self) -> None:
        counts = {"patience": self.patience, "batch_size": self.batch_size}
        check_positive(**{name: count for name, count in counts.items() if count is not None})
        for name, count in {"epochs": self.epochs, "seed": self.seed, "max_absent": self.max_absent}.items():
            if count is not None and (count < 0 or count % 1):
                raise ValueError(f"{name} must be 0 or more, and a whole number; got {count!r}.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise ValueError(
                f"learning_rate must be above 0, got {self.learning_rate}. To train nothing, pass epochs=0."
            )
        if self.start.is_compiled and (self.sampling.in_training != 1 or self.learning_rate is not None):
            raise ValueError(
                "A compiled model keeps its own loss and optimizer, so learning_rate and the correction for "
                "down-sampling cannot apply. Pass it uncompiled."
            )
        Monitor.of(self.monitor, self.labels)
        check_sampled_label(self.labels, min(self.sampling.in_training, self.sampling.in_validation))
        self._check_time()

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.start.schema.targets if self.start.schema else as_labels(self.columns.label or ())

    @property
    def time_column(self) -> str | None:
        return self.time if isinstance(self.time, str) else None

    def is_out_of_time(self) -> bool:
        return self.deadline is not None and monotonic() >= self.deadline

    def _check_time(self) -> None:
        if self.time is True or not isinstance(self.time, str | bool | None):
            raise ValueError(f'time takes the name of a column, as in time="when", or False; got {self.time!r}.')
        if self.time and self.valid is not None:
            raise ValueError(
                "time= validates on the latest rows of the source, and valid= on others. Pass one of them."
            )
        if self.deadline is not None and self.distribution.strategy.num_replicas_in_sync > 1:
            raise ValueError("Workers would not agree on when a time_budget is spent. Limit the epochs instead.")
