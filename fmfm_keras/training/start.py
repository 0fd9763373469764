"""Where a run's weights come from: a builder, a warm start, or a model that is trained in place."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras

from fmfm_keras import defaults, models
from fmfm_keras.features import Field, FieldEncoder, Label, Schema, encoder_of, input_layer_of
from fmfm_keras.features.changing import changed_to, with_changes
from fmfm_keras.features.labels import Labels, as_labels
from fmfm_keras.features.record import TrainingRecord
from fmfm_keras.migrations.pair_memory import without_memory
from fmfm_keras.models.wiring import check_wiring, heads_of
from fmfm_keras.training.pretrained import Pretrained, fitting_dims
from fmfm_keras.training.warm_start import carried_over

AUTO = "auto"


@dataclass(frozen=True)
class SchemaOptions:
    """The arguments of `train` that say what the columns mean."""

    label: Labels | None
    schema: Schema | None
    overrides: Sequence[Field]
    ignore: Sequence[str]
    weight: str | None
    memory: bool | None


class Start:
    """What the three ways to start share.

    Attributes:
        model: Whose weights the run begins with, unless a builder makes them.
        schema: None if it is to be inferred.
        is_in_place: Whether `model` itself is trained, on the encoder that it has.
    """

    model: keras.Model | None = None
    schema: Schema | None
    is_in_place = False

    @property
    def encoder(self) -> FieldEncoder | None:
        return encoder_of(self.model) if self.model else None

    @property
    def record(self) -> TrainingRecord | None:
        return input_layer_of(self.model).record if self.model else None

    @property
    def has_trained(self) -> bool:
        """Whether the model has learned from some rows before."""
        return self.record is not None

    @property
    def is_warm(self) -> bool:
        return self.model is not None and not self.is_in_place

    @property
    def is_compiled(self) -> bool:
        """Whether the user has chosen the optimizer and the loss."""
        return self.is_in_place and self.model is not None and bool(self.model.compiled)

    @property
    def drops_a_field(self) -> bool:
        return bool(
            self.encoder and self.schema and any(f not in self.schema.fields for f in self.encoder.schema.fields)
        )

    def built(self, encoder: FieldEncoder, pretrained: Pretrained, kept_rate: float) -> keras.Model:
        """The model to train."""
        raise NotImplementedError

    def rate_factor(self, encoder: FieldEncoder, rows: int) -> float:
        """What the default learning rate is multiplied by."""
        return 1.0

    def penalty_factor(self, learned_share: float) -> float:
        """Likewise for the tables' `l2`, where the model has trained on that share of the rows before."""
        return 1.0


@dataclass(frozen=True)
class NewModel(Start):
    """`builder` names one, or is "auto"."""

    builder: str
    builder_options: Mapping[str, Any] = field(default_factory=dict)
    schema: Schema | None = None

    def __post_init__(self) -> None:
        if self.builder == AUTO:
            if self.builder_options:
                raise TypeError(f'model="auto" chooses the builder, so {list(self.builder_options)} cannot apply.')
            return
        if not isinstance(self.builder, str) or self.builder not in models.BUILDERS:
            raise ValueError(
                f"model must be a keras.Model, {AUTO!r} or one of {', '.join(models.BUILDERS)}; got {self.builder!r}."
            )
        known = models.options_of(self.builder)
        if unknown := [option for option in self.builder_options if option not in known]:
            raise TypeError(
                f"Neither train nor {self.builder} takes {unknown[0]!r}. "
                f"The options of {self.builder} are {', '.join(known)}."
            )

    def built(self, encoder: FieldEncoder, pretrained: Pretrained, kept_rate: float) -> keras.Model:
        builder = models.BUILDERS[self.builder]
        model = builder(encoder, **self.builder_options)
        if "embedding_dim" not in self.builder_options and (dims := fitting_dims(model, pretrained)):
            del model
            model = builder(encoder, dims, **self.builder_options)
        first_head = heads_of(model)[encoder.schema.labels[0]]  # its bias began at the click rate of the kept rows
        first_head.bias.assign(first_head.bias + math.log(kept_rate))
        return model


class WarmStart(Start):
    """Trains a copy of a model, on grown vocabularies and with any fields added or dropped."""

    model: keras.Model

    def __init__(self, model: keras.Model, asked: SchemaOptions) -> None:
        self.model = model if asked.memory is None else without_memory(model)
        old = encoder_of(model).schema
        schema = changed_to(old, asked.schema) if asked.schema else with_changes(old, asked.overrides, asked.ignore)
        counts = [field.name for field in schema.fields if field.borrowed_columns]
        self.schema = with_changes(schema, (), counts) if asked.memory is False and counts else schema

    @property
    def has_trained(self) -> bool:
        return True

    def built(self, encoder: FieldEncoder, pretrained: Pretrained, kept_rate: float) -> keras.Model:
        return carried_over(self.model, encoder)

    def rate_factor(self, encoder: FieldEncoder, rows: int) -> float:
        """It follows how much of the data is new. An added field begins from nothing, and needs the whole rate."""
        has_new_field = encoder_of(self.model).layout.names != encoder.layout.names
        return 1.0 if has_new_field else math.sqrt(rows / encoder.totals.rows)

    def penalty_factor(self, learned_share: float) -> float:
        """The whole penalty would wear away, day by day, what earlier rows taught and today's do not repeat.

        Rows that come again, as in a rolling window, are trained on many times and do need it.
        """
        return max(learned_share, defaults.WARM_PENALTY)


class OwnModel(Start):
    """Trains a model that was built on `encoder.inputs()`."""

    model: keras.Model
    is_in_place = True

    def __init__(self, model: keras.Model, asked: SchemaOptions) -> None:
        self.model, self.schema = model, encoder_of(model).schema
        if asked.memory is not None:
            raise ValueError(
                "A model of your own is trained in place, so memory= cannot add or drop a field. Declare fk.Counts."
            )
        if asked.schema not in (None, self.schema):
            raise ValueError("The model brings its own schema, and this one differs. Leave out schema=.")

    def built(self, encoder: FieldEncoder, pretrained: Pretrained, kept_rate: float) -> keras.Model:
        return self.model


def start_for(
    model: str | keras.Model | None,
    warm_start: keras.Model | None,
    asked: SchemaOptions,
    builder_options: Mapping[str, Any],
) -> Start:
    if warm_start is not None and model not in (None, AUTO, getattr(warm_start, "name", None)):
        raise ValueError("warm_start brings its own architecture. Leave out model=.")
    start: Start
    if (given := model if isinstance(model, keras.Model) else warm_start) is None:
        start = NewModel(model or "fmfm", builder_options, asked.schema)
    else:
        check_wiring(given)
        if builder_options:
            raise TypeError(
                f"train got {list(builder_options)}, but a builder's options do not apply to a built model."
            )
        start = (OwnModel if warm_start is None else WarmStart)(given, asked)
    _check_schema(start.schema, asked, may_change_fields=start.is_warm and asked.schema is None)
    return start


def _check_schema(schema: Schema | None, asked: SchemaOptions, may_change_fields: bool) -> None:
    if schema is None and asked.label is None:
        raise ValueError('Name the label column, as in fk.train("clicks.csv", label="click"), or pass schema=.')
    if schema is None:
        return
    if ((asked.overrides or asked.ignore) and not may_change_fields) or asked.weight not in (None, schema.weight):
        raise ValueError("overrides, ignore and weight are for an inferred schema. Use schema.override(...).")
    by_name = tuple(map(Label.of, schema.labels))
    if asked.label is not None and as_labels(asked.label) not in (schema.targets, by_name):
        raise ValueError(f"The schema's label is {schema.to_dict()['label']!r}, not {asked.label!r}. Leave out label=.")
