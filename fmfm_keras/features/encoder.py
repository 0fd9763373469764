"""`FieldEncoder`: raw values to the ids and values that a model takes."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras import defaults
from fmfm_keras.features.coder import Coder
from fmfm_keras.features.fields import MultiValued, Numeric
from fmfm_keras.features.fitting import Fitting, Totals, owners_of
from fmfm_keras.features.layout import Features, FieldLayout, FieldSpec
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Source


class FieldEncoder:
    """A schema with its vocabularies. Make one with `fit`.

    Attributes:
        schema: The schema.
        vocabularies: By the name of the field that owns each.
        layout: The sizes and counts that layers take.
    """

    def __init__(self, schema: Schema, vocabularies: Mapping[str, Vocabulary], totals: Totals) -> None:
        self.schema, self.vocabularies, self.totals = schema, dict(vocabularies), totals
        slots = {name: slot for slot, name in enumerate(vocabularies)}
        scaled = {field.name for field in schema.fields if isinstance(field, Numeric) and field.encoding == "scaled"}
        listed = {field.name for field in schema.fields if isinstance(field, MultiValued)}
        self.layout = FieldLayout(
            tuple(
                FieldSpec(name, number, slots[owner], name in scaled, name in listed)
                for number, (name, owner) in enumerate(owners_of(schema).items())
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
        previous: "FieldEncoder | None" = None,
        max_absent: int = defaults.MAX_ABSENT,
    ) -> "FieldEncoder":
        """Learn the vocabularies, bucket edges and counts in one streaming pass.

        Args:
            schema: What the columns mean. `Schema.infer` makes one from the data.
            source: The training data.
            previous: An encoder to extend: its tokens keep their ids, and its bucket edges stay.
            max_absent: Of the tokens of `previous` that `source` lacks, so many a field are sure to stay.
                Past that the rarest give their ids to new tokens.
        """
        if not isinstance(schema, Schema):
            raise TypeError('Write FieldEncoder.fit(schema, source); Schema.infer(source, label="click") makes one.')
        if previous is not None and previous.schema.fields != schema.fields:
            raise ValueError("An encoder can be extended only with the same fields. Use previous.schema.")
        fitting = Fitting(schema, previous.vocabularies if previous else {})
        totals = fitting.count(schema.read(source))
        if previous is not None:
            old, decay = previous.totals, defaults.COUNT_DECAY
            weight = totals.weight + decay * old.weight
            clicks = tuple(count * weight / totals.weight for count in totals.clicks)
            totals = Totals(totals.rows + decay * old.rows, weight, clicks)
        return cls(schema, fitting.vocabularies(max_absent), totals)

    @property
    def click_rates(self) -> dict[str, float]:
        """The share of positive rows, for each label."""
        return {name: clicks / self.totals.weight for name, clicks in zip(self.schema.labels, self.totals.clicks)}

    @property
    def recipe(self) -> defaults.Recipe:
        """The defaults that follow from the data."""
        rarest = min(self.click_rates.values(), key=lambda rate: min(rate, 1 - rate))
        return defaults.Recipe(self.totals.rows, len(self.layout.fields), rarest)

    def vocabulary(self, field: str) -> Vocabulary:
        """The tokens, edges and counts of a field."""
        owners = owners_of(self.schema)
        if field not in owners:
            raise ValueError(f"The encoder has no field {field!r}. Its fields are {list(owners)}.")
        return self.vocabularies[owners[field]]

    def inputs(self) -> tuple[Features, Features]:
        """`(inputs, features)`: the first goes to `keras.Model`, the second to `FieldEmbedding`."""
        from fmfm_keras.features.holder import FieldInputs  # which holds an encoder

        inputs = self.layout.inputs()
        return inputs, FieldInputs(self, name="fields")(inputs)

    @functools.cached_property
    def coder(self) -> Coder:
        with tf.init_scope():
            return Coder(self.schema, list(self.vocabularies.values()), self.layout)

    def __call__(self, raw: Mapping[str, Any], columns: Sequence[str] | None = None) -> Features:
        """Encode `[batch]` tensors of raw values, eagerly or in a graph: all fields, or those of `columns`."""
        return self.coder.from_tensors(raw, self.schema.input_columns if columns is None else columns)

    @functools.cached_property
    def digest(self) -> str:
        """Equal for two encoders exactly when they give every value the same id."""
        state = hashlib.sha256(json.dumps(self.layout.get_config()).encode())
        for vocabulary in self.vocabularies.values():
            state.update(vocabulary.digest())
        return state.hexdigest()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the encoder by itself. A saved model holds its own."""
        path = Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        scalars, tables = zip(*(vocabulary.to_arrow() for vocabulary in self.vocabularies.values()))
        with pa.ipc.new_file(str(path / "vocabularies.arrow"), tables[0].schema) as writer:
            for table in tables:
                writer.write_batch(table)
        stored = {
            "schema": self.schema.to_dict(),
            "totals": asdict(self.totals),
            "vocabularies": dict(zip(self.vocabularies, scalars)),
        }
        (path / "encoder.json").write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "FieldEncoder":
        stored = json.loads(Path(folder, "encoder.json").read_bytes())
        schema = Schema.from_dict(stored["schema"])
        reader = pa.ipc.open_file(Path(folder, "vocabularies.arrow").read_bytes())
        vocabularies = {}
        for i, (name, scalars) in enumerate(stored["vocabularies"].items()):
            table = reader.get_batch(i)
            table.validate(full=True)
            vocabularies[name] = Vocabulary.from_arrow(scalars, table)
        totals = stored["totals"]
        return cls(schema, vocabularies, Totals(totals["rows"], totals["weight"], tuple(totals["clicks"])))
