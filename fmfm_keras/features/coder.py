"""Has each kind of field encode its own, and joins the results into the features that a model takes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fmfm_keras.core.layout import Features, FieldLayout, list_keys, vector_key
from fmfm_keras.features.kinds import Field
from fmfm_keras.features.kinds.encoded import EncodedColumn, Fault, Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor


class Coder:
    """Encodes tensors for a server, in few ops, and Arrow tables for training, each distinct value once."""

    def __init__(self, fields: Sequence[Field], lookups: Lookups, layout: FieldLayout) -> None:
        self.fields, self.lookups, self.layout = fields, lookups, layout
        self._specs = {spec.name: spec for spec in layout.fields}

    @property
    def lookup_tables(self) -> list[object]:
        return [self.lookups.tokens.table, *(own for field in self.fields for own in field.lookup_tables(self.lookups))]

    def layout_of(self, fields: Sequence[Field]) -> FieldLayout:
        """The layout of some of the schema's fields."""
        names = [name for field in fields for name in field.field_names]
        return self.layout.select([self._specs[name].number for name in names])

    def from_tensors(self, raw: Raw, fields: Sequence[Field]) -> tuple[Features, list[Fault]]:
        """The features of some of the schema's fields, and what may be wrong with their raw values."""
        features: Features = {}
        faults: list[Fault] = []
        names, ids, values = [], [], []  # of the fields that are no lists, in blocks of shape (fields, batch)
        raw = {name: column for field in fields for name, column in field.read_request(raw, self.lookups).items()}
        for kind, group in _by_kind(fields):
            for own, encoded in kind.encode_together(group, raw, self.lookups):
                faults += encoded.faults
                if encoded.vector is not None:
                    features[vector_key(self._specs[own[0]].number)] = encoded.vector
                if encoded.examples is None:
                    names += own
                    ids.append(_as_block(encoded.ids))
                    values.append(None if encoded.values is None else _as_block(encoded.values))
                    continue
                count = tf.shape(next(iter(raw.values())))[0]
                for key, items in zip(list_keys(self._specs[own[0]].number), (encoded.ids, encoded.values)):
                    ragged = tf.RaggedTensor.from_value_rowids(items, encoded.examples, count, validate=False)
                    features[key] = ragged.to_tensor()
        order = [names.index(spec.name) for spec in self.layout_of(fields).singles]
        if order:
            features["ids"] = _side_by_side(ids, order)
        if any(block is not None for block in values):
            filled = [tf.ones_like(own, tf.float32) if block is None else block for own, block in zip(ids, values)]
            features["values"] = _side_by_side(filled, order)
        return features, faults

    def columns_from_arrow(self, table: pa.RecordBatch, fields: Sequence[Field]) -> dict[str, EncodedColumn]:
        """The ids and values of a table of raw values, by the names of the model's fields."""
        encoded: dict[str, EncodedColumn] = {}
        for kind, group in _by_kind(fields):
            encoded |= kind.encode_tables_together(group, table, self.lookups)
        return encoded

    def from_arrow(self, table: pa.RecordBatch, for_training: bool) -> dict[str, np.ndarray | pa.ListArray]:
        """The features of a table of raw values. Lists are not padded yet."""
        encoded: dict[str, EncodedColumn] = {}
        for field in self.fields if for_training else ():
            encoded |= field.encode_for_training(table, self.lookups, self.fields) or {}
        encoded |= self.columns_from_arrow(table, [field for field in self.fields if field.name not in encoded])
        features: dict[str, np.ndarray | pa.ListArray] = {}
        for spec in self.layout.lists:
            features |= zip(list_keys(spec.number), (encoded[spec.name].ids, encoded[spec.name].values))
        features |= {vector_key(spec.number): encoded[spec.name].vector for spec in self.layout.vectors}
        singles = self.layout.singles
        if singles:
            features["ids"] = np.stack([encoded[spec.name].ids for spec in singles], dtype=np.int32).T.copy()
        if any(spec.valued for spec in singles):
            features["values"] = values = np.ones((len(table), len(singles)), np.float32)
            for i, spec in enumerate(singles):
                if spec.valued:
                    values[:, i] = encoded[spec.name].values
        return features


def _by_kind(fields: Sequence[Field]) -> list[tuple[type[Field], list[Field]]]:
    """The fields in groups, each with the class that encodes it.

    A subclass may encode in another way than its parent, so it does not inherit the parent's joint encoding.
    """
    groups: dict[type[Field], list[Field]] = {}
    for field in fields:
        groups.setdefault(type(field) if "encode_together" in vars(type(field)) else Field, []).append(field)
    return list(groups.items())


def _as_block(tensor: Tensor) -> Tensor:
    return tensor[None] if len(tensor.shape) == 1 else tensor


def _side_by_side(blocks: list[Tensor], order: list[int]) -> Tensor:
    joined = tf.concat(blocks, 0)
    return tf.transpose(joined if order == sorted(order) else tf.gather(joined, order))
