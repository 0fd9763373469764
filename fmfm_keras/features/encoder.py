"""`FieldEncoder`: raw values to the ids and values that a model takes, and the layer that carries it in a model."""

import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fmfm_keras import defaults, runtime, sources
from fmfm_keras.core import backend
from fmfm_keras.core.layout import Features, FieldLayout, FieldSpec
from fmfm_keras.core.protocol import Role, register
from fmfm_keras.embedding.id_dropout import with_hidden_ids
from fmfm_keras.errors import DataError, UnknownValuesWarning, warn
from fmfm_keras.features import encoder_files
from fmfm_keras.features.checking import FieldCheck
from fmfm_keras.features.coder import Coder
from fmfm_keras.features.examples import key_of
from fmfm_keras.features.fitting import Fitting, Totals
from fmfm_keras.features.kinds import Field, Learning
from fmfm_keras.features.kinds.encoded import Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.record import TrainingRecord
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.token_vocabularies import TokenVocabularies
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.features_by_name import FeaturesByName
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Batch, Conventions, Source
from fmfm_keras.storing import FORMAT_VERSION, check_format
from fmfm_keras.workers import ALONE, WorkerGroup


class FieldEncoder:
    """A schema with its vocabularies. Make one with `fit`.

    Attributes:
        schema: The schema.
        vocabularies: By the name of the field that owns each.
        conventions: How its training data was written, by which it reads later data.
        layout: The sizes and counts that layers take.
    """

    def __init__(
        self, schema: Schema, vocabularies: Mapping[str, Vocabulary], totals: Totals, conventions: Conventions
    ) -> None:
        self.schema, self.vocabularies, self.totals, self.conventions = schema, dict(vocabularies), totals, conventions
        slots = {name: slot for slot, name in enumerate(vocabularies)}
        owners = schema.vocabulary_names
        numbers = {name: number for number, name in enumerate(schema.field_names)}
        self.layout = FieldLayout(
            tuple(
                FieldSpec(
                    name,
                    numbers[name],
                    slots[owners[name]],
                    valued=field.is_valued,
                    listed=field.item_separator is not None,
                    vector_size=field.vector_size,
                    attended_by=numbers[field.attended_by] if field.attended_by else None,
                    attention=field.attention if field.attended_by else Field.attention,
                )
                for field in schema.fields
                for name in field.field_names
            ),
            tuple(len(vocabulary) for vocabulary in vocabularies.values()),
            tuple(self._training_counts(vocabulary) for vocabulary in vocabularies.values()),
            totals.rows,
        )

    def _training_counts(self, vocabulary: Vocabulary) -> np.ndarray:
        """How often training looks each id up: at a mean row weight of 1, and with the ids that it hides."""
        counts = (vocabulary.counts * (self.totals.rows / self.totals.weight)).astype(np.float32)
        counts[0] += defaults.UNKNOWN_RATE * counts.sum()
        return counts

    @classmethod
    def fit(
        cls,
        schema: Schema,
        source: Source,
        *,
        previous: FieldEncoder | None = None,
        max_absent: int = defaults.MAX_ABSENT,
    ) -> FieldEncoder:
        """Learn the vocabularies, bucket edges and counts in one streaming pass.

        Args:
            schema: What the columns mean. `Schema.infer` makes one from the data.
            source: The training data.
            previous: An encoder to extend: its tokens keep their ids, and its bucket edges stay. A number or a
                vector that has never varied gets its buckets or its scale now.
            max_absent: How many tokens of `previous` per field keep their ids although `source` does not contain
                them. Past that, the rarest give their ids to new tokens.
        """
        if not isinstance(schema, Schema):
            raise TypeError('Write FieldEncoder.fit(schema, source); Schema.infer(source, label="click") makes one.')
        if previous is not None and previous.schema.fields != schema.fields:
            raise ValueError("An encoder can be extended only with the same fields. Use previous.schema.")
        conventions = previous.conventions if previous else Conventions()
        check = FieldCheck(schema)
        batches = check.passing(sources.not_empty(schema.read(source, conventions=conventions), source))
        encoder = cls.fit_batches(schema, batches, previous, max_absent, conventions)
        for message in check.unknown_values(encoder.coder, previous.coder if previous else None):
            warn(message, UnknownValuesWarning)
        return encoder

    @classmethod
    def fit_batches(
        cls,
        schema: Schema,
        batches: Iterable[Batch],
        previous: FieldEncoder | None,
        max_absent: int,
        conventions: Conventions,
        workers: WorkerGroup = ALONE,
        counts_labels: bool = True,
    ) -> FieldEncoder:
        """`fit`, for batches that the schema has read with `conventions`. Each of the `workers` has its own."""
        earlier, rest = previous.vocabularies if previous else {}, iter(batches)
        first = list(itertools.islice(rest, 1))
        tokens = TokenVocabularies(list(dict.fromkeys(schema.vocabulary_names.values())), earlier, max_absent, workers)
        key = key_of(schema.fields, first, workers) if any(field.borrowed_columns for field in schema.fields) else ()
        learning = Learning(tokens, earlier, conventions, schema.fields, schema.targets, key, counts_labels)
        fitting = Fitting(schema, learning, workers)
        fitting.count(itertools.chain(first, rest))
        totals = fitting.totals.added_to(previous.totals) if previous else fitting.totals
        return cls(schema, fitting.vocabularies(), totals, fitting.conventions)

    def read(self, source: Source, labelled: bool = True, extra: Sequence[str] = ()) -> Iterator[Batch]:
        """The source in raw types, read as the training data was."""
        return self.schema.read(source, labelled, extra, self.conventions)

    @property
    def click_rates(self) -> dict[str, float]:
        """For each label, its share of positive rows among those that have it, or its mean."""
        return {name: self.totals.mean(number) for number, name in enumerate(self.schema.labels)}

    @functools.cached_property
    def recipe(self) -> defaults.Recipe:
        """The defaults that follow from the data."""
        rarest = min(self.event_rates.values(), key=lambda rate: min(rate, 1 - rate))
        has_only_rates = all(label.kind == "rate" for label in self.schema.targets)
        trials = max(self.totals.mean_weight, 1.0) if has_only_rates else 1.0
        return defaults.Recipe(self.totals.rows, len(self.layout.fields), rarest, trials_per_row=trials)

    @property
    def event_rates(self) -> dict[str, float]:
        """For each label, the click rate of a binary label in all rows that would teach the model as much."""
        rates = {}
        for number, label in enumerate(self.schema.targets):
            rate, share = self.totals.mean(number) if label.is_probability else 0.5, self.totals.known_share(number)
            rates[label.name] = share * min(rate, 1 - rate) if label.has_gaps else rate
        return rates

    def deviation_of(self, label: str) -> float:
        """Of a label that is a number. It is 1 for one that never varied."""
        return self.totals.deviations[self.schema.labels.index(label)] or 1.0

    def vocabulary(self, field: str) -> Vocabulary:
        """The tokens, edges and counts of a field."""
        owners = self.schema.vocabulary_names
        if field not in owners:
            raise ValueError(f"The encoder has no field {field!r}. Its fields are {list(owners)}.")
        return self.vocabularies[owners[field]]

    def inputs(self, by_name: bool = True) -> tuple[Features, Features]:
        """`(inputs, features)`: the first goes to `keras.Model`, the second to `FieldEmbedding`.

        For layers of your own, `features["user"]` holds one field's ids, `(batch,)`, or for a list
        `(batch, longest)`. A list, a scaled number and a vector also have their numbers, as in
        `features["tags.values"]`. `by_name=False` leaves those out, for a model that does not use them.
        """
        inputs = self.layout.inputs()
        features = FieldInputs(self, name="fields")(inputs)
        return inputs, FeaturesByName.of(self.layout)(features) | features if by_name else features

    @functools.cached_property
    def coder(self) -> Coder:
        lookups = Lookups(self.vocabularies, self.schema.vocabulary_names, self.conventions)
        return Coder(self.schema.fields, lookups, self.layout)

    def __call__(self, raw: Raw, columns: Sequence[str] | None = None) -> Features:
        """Encode `[batch]` tensors of raw values, eagerly or in a graph: all fields, or those of `columns`."""
        fields = [field for field in self.schema.fields if columns is None or field.name in columns]
        features, faults = self.coder.from_tensors(raw, fields)
        checks = [
            tf.debugging.Assert(~tf.reduce_any(fault.is_faulty), [fault.message, "Rows:", tf.where(fault.is_faulty)])
            for fault in faults
        ]
        with tf.control_dependencies(checks):
            return {key: tf.identity(tensor) for key, tensor in features.items()}

    @functools.cached_property
    def digest(self) -> str:
        """Equal for two encoders exactly when they give every value the same id."""
        state = hashlib.sha256(json.dumps(self.layout.get_config()).encode())
        for vocabulary in self.vocabularies.values():
            state.update(vocabulary.digest())
        return state.hexdigest()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the encoder by itself. A saved model holds its own."""
        encoder_files.write(Path(folder), self.schema, self.vocabularies, self.totals, self.conventions)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> FieldEncoder:
        return cls(*encoder_files.read(Path(folder)))


def require_known_values(encoder: FieldEncoder, batches: Iterable[Batch], earlier: FieldEncoder | None) -> None:
    """Refuse training data in which a declared field's values are nearly all unknown, or lists have padding.

    `earlier` is the encoder of the trained model that the run goes on from, if there is one.
    """
    check = FieldCheck(encoder.schema)
    for _ in check.passing(batches):
        pass
    if messages := check.unknown_values(encoder.coder, earlier.coder if earlier else None):
        raise DataError("\n".join(messages))


@register
class FieldInputs(BaseLayer):
    """Passes the features on, and carries the encoder into the saved model. `encoder.inputs()` makes it.

    Args:
        encoder: The encoder. A loaded layer gets it from the file's assets.
        unknown_rate: The share of the ids that training turns into "unknown".
        digest: Of the encoder, to recognise it and the weights that belong to it.

    Attributes:
        record: How `train` trained the model, if it did. It is only carried into the file.
    """

    role = Role.FEATURES

    def __init__(
        self,
        encoder: FieldEncoder | None = None,
        unknown_rate: float = defaults.UNKNOWN_RATE,
        digest: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        runtime.note_use()
        self.encoder, self.unknown_rate = encoder, unknown_rate
        self.digest = encoder.digest if encoder else digest
        self.record: TrainingRecord | None = None
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Mapping[str, Sequence[int | None]]) -> None:
        has_lists = any(shape[1] is None for shape in input_shape.values())
        if backend.IS_TENSORFLOW and has_lists:  # XLA would compile anew for each length of a list
            self.supports_jit = False

    def call(self, features: Features, training: bool = False) -> Features:
        if training and self.unknown_rate:
            return with_hidden_ids(features, self.unknown_rate, self.seed_generator)
        return dict(features)

    def compute_output_spec(self, features: Features, training: bool = False) -> Features:
        return {key: keras.KerasTensor(value.shape, value.dtype) for key, value in features.items()}

    def save_assets(self, dir_path: str) -> None:
        if self.encoder is not None:
            self.encoder.save(dir_path)
        if self.record is not None:
            self.record.save(Path(dir_path))

    def load_assets(self, dir_path: str | None) -> None:
        if dir_path and Path(dir_path, encoder_files.INDEX).exists():
            encoder = FieldEncoder.load(dir_path)
            if encoder.digest != self.digest:
                raise ValueError("The vocabularies in this file are not those of the model.")
            self.encoder, self.record = encoder, TrainingRecord.load(Path(dir_path)) or self.record

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        store["digest"] = np.frombuffer(self.digest.encode(), np.uint8)

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        if np.array(store["digest"]).tobytes().decode() != self.digest:
            raise ValueError(
                "These weights were trained with other vocabularies, so their rows mean other tokens. Load the "
                "whole .keras file, or carry rows over by token with fk.train(..., warm_start=model)."
            )

    def get_config(self) -> dict[str, Any]:
        own = {"unknown_rate": self.unknown_rate, "digest": self.digest, "format_version": FORMAT_VERSION}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> FieldInputs:
        options = dict(config)
        check_format(version := options.pop("format_version"), "The model")
        record = TrainingRecord(options.pop("training_seed"), options.pop("sampled_rate")) if version == 1 else None
        layer = cls(**options)
        layer.record = record
        return layer
