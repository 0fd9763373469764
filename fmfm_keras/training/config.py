"""`Config`: what `train` was asked for, checked before any data is read."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

import keras

from fmfm_keras.core.tensorflow_only import is_on_cpu
from fmfm_keras.core.walk import walk
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.features import Label
from fmfm_keras.features.labels import as_labels
from fmfm_keras.kernels import can_compile
from fmfm_keras.kernels.dense import tables_for_kernels
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.runtime import Strategy, tf
from fmfm_keras.scoring.measures import check_rates
from fmfm_keras.scoring.scored import check_sampled_label
from fmfm_keras.sources import Source
from fmfm_keras.training.pretrained import Pretrained
from fmfm_keras.training.start import SchemaOptions, Start
from fmfm_keras.training.validation import Monitor
from fmfm_keras.workers import WorkerGroup


@dataclass(frozen=True)
class DownSampling:
    """The shares of the negative rows that are kept.

    Attributes:
        by_train: `negative_rate`, the share of the source's negative rows that `train` keeps.
        in_source: The share that the source had kept already.
        in_validation: The same for the rows that validate.
    """

    by_train: float
    in_source: float
    in_validation: float

    @classmethod
    def of(
        cls, negative_rate: float, sampled: float | None, valid_sampled: float | None, has_valid: bool, start: Start
    ) -> DownSampling:
        """Raises if it is unclear whether the data was down-sampled."""
        check_rates(negative_rate=negative_rate, sampled_rate=sampled, valid_sampled_rate=valid_sampled)
        if sampled is None and (record := start.record) and record.sampled_rate != 1:
            raise ValueError(
                f"The model was trained on a file that kept {record.sampled_rate} of its negative rows. Say whether "
                f"this one does too: sampled_rate={record.sampled_rate}, or sampled_rate=1 if it is complete."
            )
        if has_valid and valid_sampled is None and sampled not in (None, 1):
            raise ValueError(
                f"Say whether valid was down-sampled too: valid_sampled_rate={sampled}, or valid_sampled_rate=1 if not."
            )
        return cls(negative_rate, sampled or 1.0, (valid_sampled if has_valid else sampled) or 1.0)

    @property
    def in_training(self) -> float:
        """Of all negative examples, the share that the model trains on."""
        return self.by_train * self.in_source


@dataclass(frozen=True)
class Distribution:
    """The devices and machines of a run.

    Attributes:
        workers: The strategy's workers, among which the data is divided.
        each_has_kernels: On CPUs each worker has a plain model of its own, and they keep those equal. That is
            the faster way.
    """

    strategy: Strategy
    workers: WorkerGroup
    each_has_kernels: bool

    @classmethod
    def of(cls, strategy: Strategy | None, start: Start) -> Distribution:
        strategy = strategy or tf.distribute.get_strategy()
        workers, model, replicas = WorkerGroup.of(strategy), start.model, strategy.num_replicas_in_sync
        if model and start.is_in_place and replicas > 1:
            if not strategy.extended.variable_created_in_scope(model.weights[0].value):
                raise ValueError("Build the model inside `with strategy.scope():`, or pass a builder's name.")
            return cls(strategy, workers, each_has_kernels=False)
        each_has_kernels = (
            1 < workers.count == replicas
            and is_on_cpu()
            and can_compile()
            and not tf.distribute.has_strategy()
            and keras.config.dtype_policy().name == "float32"
            and (model is None or _has_only_tables_for_kernels(model))
        )
        return cls(strategy, workers, each_has_kernels)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """In which the variables of the model and of its optimizer are made."""
        return contextlib.nullcontext() if self.each_has_kernels else self.strategy.scope()


def _has_only_tables_for_kernels(model: keras.Model) -> bool:
    tables = tables_for_kernels(model)
    return bool(tables) and len(tables) == len(walk(model, TableLayer)) and not walk(model, keras.layers.Embedding)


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
        if (self.epochs or 0) < 0 or self.seed < 0:
            raise ValueError(f"epochs and seed must be 0 or more, got {self.epochs} and {self.seed}.")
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
