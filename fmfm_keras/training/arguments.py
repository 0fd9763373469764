"""`Arguments`: what `train` was asked for, checked before any data is read."""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import keras

from fmfm_keras import models
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.features import Field, Label, Schema, encoder_of, holder_of
from fmfm_keras.features.changing import changed_to, with_changes
from fmfm_keras.features.labels import Labels, as_labels
from fmfm_keras.features.record import TrainingRecord
from fmfm_keras.kernels import can_compile
from fmfm_keras.layers._shared.tensorflow_only import is_on_cpu
from fmfm_keras.layers._shared.walking import walk
from fmfm_keras.models.wiring import check_wiring
from fmfm_keras.runtime import Strategy, tf
from fmfm_keras.scoring.measures import check_rates
from fmfm_keras.scoring.scored import check_sampled_label
from fmfm_keras.scoring.scorers import has_separable_tables
from fmfm_keras.sources import Source
from fmfm_keras.sources.batch import fold
from fmfm_keras.team import Team
from fmfm_keras.training.pretrained import Pretrained
from fmfm_keras.training.validation import Monitor

AUTO = "auto"


@dataclass(frozen=True)
class Arguments:
    """`train` describes them. None leaves the choice to the defaults, or to the checkpoint that is resumed.

    Attributes:
        deadline: The reading of `time.monotonic` at which the time budget is spent.
        team: The strategy's workers, among which the data is divided.
    """

    source: Source
    label: Labels | None
    valid: Source | None
    model: str | keras.Model | None
    schema: Schema | None
    overrides: Sequence[Field]
    ignore: Sequence[str]
    weight: str | None
    time: str | bool | None
    memory: bool | None
    deadline: float | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    patience: int | None
    monitor: str
    callbacks: Sequence[keras.callbacks.Callback]
    negative_rate: float
    sampled_rate: float | None
    valid_sampled_rate: float | None
    warm_start: keras.Model | None
    max_absent: int | None
    pretrained: Pretrained
    freeze: bool | Sequence[str]
    strategy: Strategy
    team: Team
    seed: int
    verbose: bool
    builder_options: Mapping[str, Any]

    def __post_init__(self) -> None:
        counts = {"patience": self.patience, "batch_size": self.batch_size}
        check_positive(**{name: count for name, count in counts.items() if count is not None})
        if (self.epochs or 0) < 0 or self.seed < 0:
            raise ValueError(f"epochs and seed must be 0 or more, got {self.epochs} and {self.seed}.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise ValueError(
                f"learning_rate must be above 0, got {self.learning_rate}. To train nothing, pass epochs=0."
            )
        if not set(self.frozen) <= set(self.pretrained) or (self.freeze is True and not self.pretrained):
            raise ValueError(f"freeze takes True or some of the fields in pretrained=, {list(self.pretrained)}.")
        self._check_model()
        self._check_sampling()
        self._check_schema()
        self._check_labels()
        self._check_time()

    def is_out_of_time(self) -> bool:
        return self.deadline is not None and monotonic() >= self.deadline

    @functools.cached_property
    def has_kernels_on_each_worker(self) -> bool:
        """On CPUs each worker has a plain model of its own, and the team keeps those equal. That is the faster way."""
        if self.team.count == 1 or self.strategy.num_replicas_in_sync > self.team.count or not is_on_cpu():
            return False
        if not can_compile():
            return False
        if self.own_model or tf.distribute.has_strategy() or keras.config.dtype_policy().name != "float32":
            return False
        start = self.warm_start
        return start is None or (has_separable_tables(start) and not walk(start, keras.layers.Embedding))

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """In which the variables of the model and of its optimizer are made."""
        return contextlib.nullcontext() if self.has_kernels_on_each_worker else self.strategy.scope()

    @property
    def own_model(self) -> keras.Model | None:
        """The model that is trained in place."""
        return self.model if isinstance(self.model, keras.Model) else None

    @property
    def starting_model(self) -> keras.Model | None:
        """The model whose weights the run starts from, unless a builder makes one."""
        return self.own_model or self.warm_start

    @property
    def builder_name(self) -> str | None:
        return None if self.starting_model else self.model or "fmfm"

    @property
    def earlier_record(self) -> TrainingRecord | None:
        return holder_of(self.starting_model).record if self.starting_model else None

    @property
    def has_trained(self) -> bool:
        """Whether the starting model has learned from some rows before."""
        return self.warm_start is not None or self.earlier_record is not None

    @property
    def known_schema(self) -> Schema | None:
        """The schema that was given or that comes with the model. None if it is to be inferred."""
        if self.starting_model is None:
            return self.schema
        schema = encoder_of(self.starting_model).schema
        if self.warm_start is None:
            return schema
        changed = changed_to(schema, self.schema) if self.schema else with_changes(schema, self.overrides, self.ignore)
        counts = [field.name for field in changed.fields if field.borrowed_columns]
        return with_changes(changed, (), counts) if self.memory is False and counts else changed

    @property
    def drops_a_field(self) -> bool:
        if self.warm_start is None or (schema := self.known_schema) is None:
            return False
        return not all(field in schema.fields for field in encoder_of(self.warm_start).schema.fields)

    @property
    def labels(self) -> tuple[Label, ...]:
        return schema.targets if (schema := self.known_schema) else as_labels(self.label or ())

    @property
    def frozen(self) -> list[str]:
        if isinstance(self.freeze, bool):
            return list(self.pretrained) if self.freeze else []
        return [self.freeze] if isinstance(self.freeze, str) else list(self.freeze)

    @property
    def other_columns(self) -> list[str]:
        """Those that the source must have, besides the schema's. A misspelt name in `ignore` would drop nothing."""
        schema = self.known_schema
        known = {fold(name) for name in ([field.name for field in schema.fields] if schema else self.ignore)}
        return [
            *([self.time_column] if self.time_column else []),
            *(name for name in self.ignore if fold(name) not in known),
        ]

    @property
    def time_column(self) -> str | None:
        """The one that was named."""
        return self.time if isinstance(self.time, str) else None

    @property
    def kept_rate(self) -> float:
        """The share of all negative examples that the model trains on."""
        return self.negative_rate * (self.sampled_rate or 1.0)

    @property
    def valid_kept_rate(self) -> float:
        """The share of all negative examples that the validation rows hold."""
        return (self.sampled_rate if self.valid is None else self.valid_sampled_rate) or 1.0

    def _check_model(self) -> None:
        if self.warm_start is not None and self.model not in (None, AUTO, getattr(self.warm_start, "name", None)):
            raise ValueError("warm_start brings its own architecture. Leave out model=.")
        if self.starting_model is not None:
            check_wiring(self.starting_model)
            if self.builder_options:
                raise TypeError(
                    f"train got {list(self.builder_options)}, but a builder's options do not apply to a built model."
                )
            self._check_own_model()
            return
        name = self.builder_name
        if name == AUTO:
            if self.epochs == 0:
                raise ValueError('model="auto" cannot choose without training. Leave out epochs=0.')
            if self.builder_options:
                raise TypeError(f'model="auto" chooses the builder, so {list(self.builder_options)} cannot apply.')
            return
        if not isinstance(name, str) or name not in models.BUILDERS:
            raise ValueError(
                f"model must be a keras.Model, {AUTO!r} or one of {', '.join(models.BUILDERS)}; got {name!r}."
            )
        known = models.options_of(name)
        if unknown := [option for option in self.builder_options if option not in known]:
            raise TypeError(
                f"Neither train nor {name} takes {unknown[0]!r}. The options of {name} are {', '.join(known)}."
            )

    def _check_own_model(self) -> None:
        model, strategy = self.own_model, self.strategy
        if model is None:
            return
        if self.memory is not None:
            raise ValueError(
                "A model of your own is trained in place, so memory= cannot add or drop a field. Declare fk.Counts."
            )
        if strategy.num_replicas_in_sync > 1 and not strategy.extended.variable_created_in_scope(
            model.weights[0].value
        ):
            raise ValueError("Build the model inside `with strategy.scope():`, or pass a builder's name.")
        if model.compiled and (self.kept_rate != 1 or self.learning_rate is not None):
            raise ValueError(
                "A compiled model keeps its own loss and optimizer, so learning_rate and the correction for "
                "down-sampling cannot apply. Pass it uncompiled."
            )

    def _check_time(self) -> None:
        if self.time is True or not isinstance(self.time, str | bool | None):
            raise ValueError(f'time takes the name of a column, as in time="when", or False; got {self.time!r}.')
        if self.time and self.valid is not None:
            raise ValueError(
                "time= validates on the latest rows of the source, and valid= on others. Pass one of them."
            )
        if self.deadline is not None and self.strategy.num_replicas_in_sync > 1:
            raise ValueError("Workers would not agree on when a time_budget is spent. Limit the epochs instead.")

    def _check_sampling(self) -> None:
        """Raises if it is unclear whether the data was down-sampled."""
        sampled, record = self.sampled_rate, self.earlier_record
        check_rates(negative_rate=self.negative_rate, sampled_rate=sampled, valid_sampled_rate=self.valid_sampled_rate)
        if sampled is None and record and record.sampled_rate != 1:
            raise ValueError(
                f"The model was trained on a file that kept {record.sampled_rate} of its negative rows. Say whether "
                f"this one does too: sampled_rate={record.sampled_rate}, or sampled_rate=1 if it is complete."
            )
        if self.valid is not None and self.valid_sampled_rate is None and sampled not in (None, 1):
            raise ValueError(
                f"Say whether valid was down-sampled too: valid_sampled_rate={sampled}, or valid_sampled_rate=1 if not."
            )

    def _check_schema(self) -> None:
        schema = self.known_schema
        if schema is None and self.label is None:
            raise ValueError('Name the label column, as in fk.train("clicks.csv", label="click"), or pass schema=.')
        if schema is None:
            return
        if self.own_model and self.schema is not None and self.schema != schema:
            raise ValueError("The model brings its own schema, and this one differs. Leave out schema=.")
        may_change_fields = self.warm_start is not None and self.schema is None
        if ((self.overrides or self.ignore) and not may_change_fields) or self.weight not in (None, schema.weight):
            raise ValueError("overrides, ignore and weight are for an inferred schema. Use schema.override(...).")
        by_name = tuple(map(Label.of, schema.labels))
        if self.label is not None and as_labels(self.label) not in (schema.targets, by_name):
            raise ValueError(
                f"The schema's label is {schema.to_dict()['label']!r}, not {self.label!r}. Leave out label=."
            )

    def _check_labels(self) -> None:
        Monitor.of(self.monitor, self.labels)
        check_sampled_label(self.labels, min(self.kept_rate, self.valid_kept_rate))
