"""Runs the encoding ops over all fields, with fields of one kind together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.features import ops
from fmfm_keras.features.fields import Categorical, Field, MultiValued, Numeric, Timestamp
from fmfm_keras.features.layout import Features, FieldLayout, list_keys
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources.tensors import to_tensor


class Coder:
    """Encodes tensors for a server, in few ops, and Arrow tables for training, each distinct value once."""

    def __init__(self, schema: Schema, vocabularies: Sequence[Vocabulary], layout: FieldLayout) -> None:
        self.schema, self.layout = schema, layout
        self.tokens = ops.TokenTable(vocabularies)
        self._specs = {spec.name: spec for spec in layout.fields}
        self._vocabularies = {spec.name: vocabularies[spec.vocabulary] for spec in layout.fields}

    def layout_of(self, columns: Sequence[str]) -> FieldLayout:
        """The layout of the fields that `columns` make."""
        names = [name for field in self.schema.fields if field.name in columns for name in field.field_names]
        return self.layout.select([self._specs[name].number for name in names])

    def from_tensors(self, raw: Mapping[str, Any], columns: Sequence[str]) -> Features:
        fields = [field for field in self.schema.fields if field.name in columns]
        looked_up, numeric, others = self._by_kind(fields)
        blocks, names, features = [], [*looked_up, *numeric], {}
        if looked_up:
            blocks.append(self.tokens.ids(tf.stack([raw[name] for name in looked_up]), self._slots(looked_up)[:, None]))
        if numeric:
            blocks.append(self._number_ids(tf.stack([raw[name] for name in numeric]), numeric))
        for field in others:
            if isinstance(field, MultiValued):
                rows, *items = self._items(field, raw[field.name], raw[field.weights] if field.weights else None)
                for key, flat in zip(list_keys(self._specs[field.name].number), items):
                    count = tf.size(raw[field.name])
                    features[key] = tf.RaggedTensor.from_value_rowids(flat, rows, count, validate=False).to_tensor()
            else:
                blocks.append(tf.stack(self._other_ids(field, raw[field.name])))
                names += field.field_names
        singles = self.layout_of(columns).singles
        if singles:
            ids = tf.concat(blocks, 0)  # (fields, batch)
            order = [names.index(spec.name) for spec in singles]
            features["ids"] = tf.transpose(ids if order == sorted(order) else tf.gather(ids, order))
        if any(spec.valued for spec in singles):
            ones = tf.ones(tf.shape(features["ids"])[:1])
            values = [self._values(spec.name, raw[spec.name]) if spec.valued else ones for spec in singles]
            features["values"] = tf.stack(values, 1)
        return features

    def from_arrow(self, table: pa.RecordBatch) -> dict[str, np.ndarray | pa.ListArray]:
        """The features of a table of raw values. Lists are not padded yet."""
        looked_up, numeric, others = self._by_kind(self.schema.fields)
        ids: dict[str, np.ndarray] = {}
        features: dict[str, np.ndarray | pa.ListArray] = {}
        if looked_up:
            distinct = [table[name].dictionary for name in looked_up]
            sizes = [len(tokens) for tokens in distinct]
            found = self.tokens.ids(to_tensor(pa.concat_arrays(distinct)), np.repeat(self._slots(looked_up), sizes))
            for name, part in zip(looked_up, np.split(found.numpy(), np.cumsum(sizes))):
                ids[name] = part.take(table[name].indices)
        if numeric:
            numbers = tf.constant(np.stack([table[name].to_numpy() for name in numeric]))
            ids |= zip(numeric, self._number_ids(numbers, numeric).numpy())
        for field in others:
            column = table[field.name]
            if isinstance(field, MultiValued):
                features |= self._lists_from_arrow(field, table)
            else:
                for name, part in zip(field.field_names, self._other_ids(field, to_tensor(column.dictionary))):
                    ids[name] = part.numpy().take(column.indices)
        singles = self.layout.singles
        if singles:
            features["ids"] = np.stack([ids[spec.name] for spec in singles]).T.copy()
        if any(spec.valued for spec in singles):
            features["values"] = values = np.ones((len(table), len(singles)), np.float32)
            for i, spec in enumerate(singles):
                if spec.valued:
                    values[:, i] = self._values(spec.name, tf.constant(table[spec.name].to_numpy()))
        return features

    def _lists_from_arrow(self, field: MultiValued, table: pa.RecordBatch) -> dict[str, pa.ListArray]:
        column = table[field.name]
        text, weights, codes = column.dictionary, None, column.indices
        if field.weights:  # the distinct pairs of a list and its weights
            other = table[field.weights]
            pairs = codes.to_numpy().astype(np.int64) << 32 | other.indices.to_numpy()
            pairs, codes = np.unique(pairs, return_inverse=True)
            text, weights = text.take(pairs >> 32), to_tensor(other.dictionary.take(pairs & 0xFFFFFFFF))
        rows, *items = (part.numpy() for part in self._items(field, to_tensor(text), weights))
        offsets = np.searchsorted(rows, np.arange(len(text) + 1)).astype(np.int32)
        keys = list_keys(self._specs[field.name].number)
        return {key: pa.ListArray.from_arrays(offsets, flat).take(codes) for key, flat in zip(keys, items)}

    def _by_kind(self, fields: Sequence[Field]) -> tuple[list[str], list[str], list[Field]]:
        """The names of the categories with a vocabulary and of the numbers, and the other fields."""
        looked_up = [f.name for f in fields if isinstance(f, Categorical) and not self._is_hashed(f.name)]
        numeric = [f.name for f in fields if isinstance(f, Numeric)]
        grouped = {*looked_up, *numeric}
        return looked_up, numeric, [field for field in fields if field.name not in grouped]

    def _is_hashed(self, name: str) -> bool:
        return self._vocabularies[name].tokens is None

    def _slots(self, names: Sequence[str]) -> np.ndarray:
        return np.array([self._specs[name].vocabulary for name in names])

    def _number_ids(self, numbers: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
        return ops.number_ids(numbers, [self._vocabularies[name] for name in names])

    def _values(self, name: str, numbers: tf.Tensor) -> tf.Tensor:
        return ops.scaled_values(numbers, self._vocabularies[name])

    def _token_ids(self, name: str, tokens: tf.Tensor) -> tf.Tensor:
        if self._is_hashed(name):
            return ops.hashed_ids(tokens, len(self._vocabularies[name]) - 1)
        return self.tokens.ids(tokens, self._slots([name]))

    def _other_ids(self, field: Field, text: tf.Tensor) -> Sequence[tf.Tensor]:
        return ops.time_ids(text, field.name) if isinstance(field, Timestamp) else [self._token_ids(field.name, text)]

    def _items(self, field: MultiValued, text: tf.Tensor, weights: tf.Tensor | None) -> list[tf.Tensor]:
        rows, tokens, values = ops.list_items(field, text, weights)
        return [rows, self._token_ids(field.name, tokens), values]
