"""`Schema`: the fields, the label and the row weights of a data set."""

import functools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras import limits, sources
from fmfm_keras.features import inference, presets
from fmfm_keras.features.kinds import Categorical, Field, field_from_dict
from fmfm_keras.features.labels import Label, Labels, as_labels, conditions_of
from fmfm_keras.sources import Batch, Conventions, Request, Source
from fmfm_keras.sources.reader import known_fields
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.numbers import numbers
from fmfm_keras.storing import FORMAT_VERSION, check_format, replacing
from fmfm_keras.workers import ALONE, WorkerGroup


class Schema:
    """What the columns of a data set mean. Printing it shows a table.

    Args:
        fields: Such as `Categorical` and `Numeric`, in the model's order.
        label: A binary column's name or a `Label`, or a list of them for a model with several outputs.
        weight: A column of row weights, which reach the counts, the loss and the metrics.
        columns: All the columns' names in order, for CSV files that have no header line.

    Attributes:
        targets: A `Label` for each label.
        labels: Their names.
        label: The same, or the one name if it was not given in a list.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        label: Labels,
        weight: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        self.fields = tuple(fields)
        self.targets = as_labels(label)
        self.labels = tuple(target.name for target in self.targets)
        self.label = self.labels if isinstance(label, list | tuple) else self.labels[0]
        self.weight = weight
        self.columns = tuple(columns) if columns else None
        self.reasons: dict[str, str] = {}  # why inference chose a kind, or dropped a column
        self._check()

    def _check(self) -> None:
        if not self.fields or not all(isinstance(field, Field) for field in self.fields):
            raise ValueError(
                f"A schema needs a list of fields, got {list(self.fields)!r}. "
                'Write Schema([Categorical("user"), Numeric("price")], label="click").'
            )
        if len(self.field_names) > limits.MAX_FIELDS:
            raise ValueError(
                f"The schema has {len(self.field_names):,} fields, and the limit is {limits.MAX_FIELDS:,}. "
                "Join sparse columns into one MultiValued field."
            )
        for names in (self.request().columns, self.field_names, (*self.labels, *self.joints)):
            name, uses = Counter(names).most_common(1)[0]
            if uses > 1:
                raise ValueError(f'"{name}" is used {uses} times in the schema. A column has one role.')
        for label in self.targets:
            if label.entire_space and not {each.name for each in conditions_of(label, self.targets)} <= set(
                self.labels
            ):
                raise ValueError(f'{label!r}: entire_space needs "{label.given}" among the labels too.')
        owners = [field.name for field in self.fields if field.can_be_shared]
        singles = [field.name for field in self.fields if field.name in owners and field.item_separator is None]
        for field in self.fields:
            field.check_in(self.fields, self.labels)
            if not field.columns:
                continue
            if field.attended_by and field.attended_by not in singles:
                raise ValueError(f"{field!r}: of must name a Categorical with a vocabulary of its own: {singles}.")
            if field.shares_with and field.shares_with not in owners:
                raise ValueError(f"{field!r}: share must name a field with a vocabulary of its own: {owners}.")

    @classmethod
    def infer(
        cls,
        source: Source,
        label: Labels,
        *,
        overrides: Sequence[Field] = (),
        ignore: Sequence[str] = (),
        weight: str | None = None,
    ) -> Schema:
        """Choose a kind for each column, from rows spread over the whole source.

        Args:
            source: The data.
            label: The label column, or several.
            overrides: Fields to take as they are; the other columns are still inferred.
            ignore: Columns to leave out.
            weight: A column of row weights.
        """
        return cls.inferred_by(ALONE, source, label, with_known_fields(source, overrides, ignore), ignore, weight)

    @classmethod
    def inferred_by(
        cls,
        workers: WorkerGroup,
        source: Source,
        label: Labels,
        overrides: Sequence[Field],
        ignore: Sequence[str],
        weight: str | None,
    ) -> Schema:
        """`infer`, where each worker has a part of the data."""
        # A history's item is a category, whatever it looks like.
        items = {name for field in overrides for name in (field.attended_by, *field.borrowed_columns)}
        items -= {None, *(field.name for field in overrides)}
        overrides = [*overrides, *(Categorical(name) for name in sorted(map(str, items)))]
        request = cls.inference_request(label, overrides, ignore, weight)
        fields, reasons = inference.infer(source, request, overrides, workers)
        schema = cls([*fields, *(field for field in overrides if not field.columns)], label, weight)
        schema.reasons = reasons
        return schema

    @staticmethod
    def inference_request(
        label: Labels, overrides: Sequence[Field], ignore: Sequence[str], weight: str | None
    ) -> Request:
        """What `infer` reads: every column, among which those that it was told of must be."""
        labels = _label_columns(as_labels(label))
        declared = [column for field in overrides for column in field.columns]
        ignored = [ignore] if isinstance(ignore, str) else ignore
        return Request((*labels, *declared, *ignored, *([weight] if weight else [])), others=True, labels=labels)

    @classmethod
    def criteo(cls) -> Schema:
        """Criteo's Kaggle `train.txt`, with the FmFM paper's preprocessing."""
        fields = presets.criteo()
        return cls(fields, "label", columns=["label", *(field.name for field in fields)])

    @classmethod
    def avazu(cls) -> Schema:
        """Avazu's Kaggle `train.gz`, with the FmFM paper's preprocessing."""
        return cls(presets.avazu(), "click")

    def override(self, *fields: Field, ignore: Sequence[str] = ()) -> Schema:
        """A copy with `fields` in place of those of the same name, or added, and without those in `ignore`."""
        merged = {field.name: field for field in (*self.fields, *fields)}
        if unknown := [name for name in ignore if name not in merged]:
            raise ValueError(f"The schema has no field {unknown[0]!r}. Its fields are {list(merged)}.")
        taken = {column for field in fields for column in field.columns[1:]}.union(ignore)
        kept = [field for name, field in merged.items() if name not in taken]
        return self.with_fields(kept)

    def with_fields(self, fields: Sequence[Field]) -> Schema:
        label = self.targets[0] if isinstance(self.label, str) else self.targets
        return Schema(fields, label, self.weight, self.columns)

    @property
    def field_names(self) -> tuple[str, ...]:
        """The model's fields, in order. A timestamp makes two."""
        return tuple(name for field in self.fields for name in field.field_names)

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        return tuple(column for field in self.fields for column in field.columns)

    @property
    def input_types(self) -> dict[str, str]:
        """The raw type of each of those: "float32" or "string"."""
        return {column: field.raw_type for field in self.fields for column in field.columns}

    @functools.cached_property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one row's raw value in each of those: `(size,)` for a vector, and else none."""
        return {
            column: (field.vector_size,) if field.vector_size else ()
            for field in self.fields
            for column in field.columns
        }

    @property
    def joints(self) -> dict[str, tuple[str, ...]]:
        """For each binary label that is given others, a name for all of them being 1, and those labels."""
        chains = [(*conditions_of(target, self.targets), target) for target in self.targets if target.is_binary]
        names = [tuple(each.name for each in chain if each.name in self.labels) for chain in chains]
        return {"_and_".join(chain): chain for chain in names if len(chain) > 1}

    @property
    def entire_space_chains(self) -> list[tuple[str, ...]]:
        """Those of the `joints` whose last label takes ESMM's loss."""
        asked = [target.name for target in self.targets if target.entire_space]
        return [chain for chain in self.joints.values() if chain[-1] in asked]

    @property
    def output_names(self) -> tuple[str, ...]:
        """Of the predictions, in an export and in a file: one for each label, then the joint probabilities."""
        if isinstance(self.label, str) and self.targets[0].is_binary:
            return ("probability",)
        return (*self.labels, *self.joints)

    @property
    def keras_names(self) -> dict[str, str]:
        """For each label, a name after which Keras can name its loss: the label's own, where that works."""
        return {
            name: name if re.fullmatch(r"[A-Za-z0-9][\w./-]*", name, re.ASCII) else f"label.{number}"
            for number, name in enumerate(self.labels)
        }

    def with_joints[Prediction](self, predictions: Mapping[str, Prediction]) -> dict[str, Prediction]:
        """From the prediction for each label."""
        joints = {name: math.prod(predictions[label] for label in chain) for name, chain in self.joints.items()}  # type: ignore[misc]
        return {**predictions, **joints}  # type: ignore[dict-item]

    @property
    def vocabulary_names(self) -> dict[str, str]:
        """For each of the model's fields, the name of the field that owns its vocabulary."""
        return {name: field.shares_with or name for field in self.fields for name in field.field_names}

    def request(self, labelled: bool = True) -> Request:
        labels = _label_columns(self.targets)
        targets = (*labels, *([self.weight] if self.weight else [])) if labelled else ()
        optional = tuple(name for field in self.fields for name in field.training_columns) if labelled else ()
        return Request((*self.input_columns, *targets), optional, labels=labels, headerless=self.columns)

    def read(
        self,
        source: Source,
        labelled: bool = True,
        extra: Sequence[str] = (),
        conventions: Conventions | None = None,
        requires_matches: bool = False,
    ) -> Iterator[Batch]:
        """The source in raw types: strings and float32. The `extra` columns are left as they are.

        With `requires_matches`, a joined table that matches few keys is an error.
        """
        request = self.request(labelled).with_more(extra, conventions or Conventions())
        negatives: dict[str, float] = {}
        for batch in sources.read(source, replace(request, requires_matches=requires_matches)):
            yield self.cleaned(batch, labelled, negatives)

    def cleaned(self, batch: Batch, labelled: bool, negatives: dict[str, float]) -> Batch:
        """One batch in raw types. `negatives` is kept from batch to batch, for `Label.read`."""
        if batch.clean:
            return batch
        columns = dict(zip(batch.table.column_names, batch.table.columns))
        for field in self.fields:
            columns |= field.read(batch)
        if labelled:
            columns |= {target.name: pa.array(self._label_values(target, batch, negatives)) for target in self.targets}
        if labelled and self.weight:
            columns[self.weight] = _weights(Column.of(batch, self.weight))
        return Batch(pa.record_batch(columns), batch.where, findings=batch.findings, joined=batch.joined, clean=True)

    def _label_values(self, label: Label, batch: Batch, negatives: dict[str, float]) -> np.ndarray:
        if label.given is None:
            return label.read(Column.of(batch, label.name), negatives)
        is_known = self._label_values(conditions_of(label, self.targets)[-1], batch, negatives) == 1
        values = np.full(len(batch), np.nan, np.float32)
        if is_known.any():
            known = replace(batch, table=batch.table.select([label.name])).filter(is_known)
            values[is_known] = label.read(Column.of(known, label.name), negatives)
        return values

    def to_dict(self) -> dict[str, Any]:
        stored = tuple(target.stored() for target in self.targets)
        return {
            "format_version": FORMAT_VERSION,
            "label": stored[0] if isinstance(self.label, str) else stored,
            "weight": self.weight,
            "columns": self.columns,
            "fields": [field.to_dict() for field in self.fields],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Schema:
        check_format(stored.get("format_version"), "The schema")
        fields = [field_from_dict(field) for field in stored["fields"]]
        return cls(fields, stored["label"], stored.get("weight"), stored.get("columns"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema as JSON that can be read and edited."""
        with replacing(path) as partial:
            partial.write_text(json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        return cls.from_dict(json.loads(Path(path).read_bytes()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        rows = [(field.name, repr(field), self.reasons.get(field.name, "")) for field in self.fields]
        rows += [(name, "dropped", why) for name, why in self.reasons.items() if name not in self.input_columns]
        rows += [(each.name, "label" if each == Label.of(each.name) else repr(each), "") for each in self.targets]
        rows += [(self.weight, "row weight", "")] if self.weight else []
        rows.insert(0, ("column", "read as", "because" if self.reasons else ""))
        first, second = (max(len(row[i]) for row in rows) for i in (0, 1))
        return "\n".join(f"{name:{first}}  {kind:{second}}  {why}".rstrip() for name, kind, why in rows)


def with_known_fields(source: Source, overrides: Sequence[Field], ignore: Sequence[str]) -> list[Field]:
    """`overrides`, and what the source knows of its other columns, as the examples of `Events` do."""
    ignored = [ignore] if isinstance(ignore, str) else ignore
    known = {field.name: field for field in known_fields(source) if not {field.name, field.shares_with} & set(ignored)}
    return list((known | {field.name: field for field in overrides}).values()) if known else list(overrides)


def _label_columns(labels: Sequence[Label]) -> tuple[str, ...]:
    """Those of the labels, and of the conditions that are no labels themselves."""
    names = [label.name for label in labels]
    conditions = (each.name for label in labels for each in conditions_of(label, labels))
    return (*names, *dict.fromkeys(name for name in conditions if name not in names))


def _weights(column: Column) -> pa.Array:
    values = numbers(column)
    if (bad := ~(values >= 0)).any():
        raise column.error(int(np.argmax(bad)), "a row's weight must be a number, 0 or more.")
    return pa.array(values)
