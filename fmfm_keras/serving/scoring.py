"""Raw tensors to probabilities, in the form that was asked for."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from fmfm_keras.features import encoder_of
from fmfm_keras.layers.base import Tensor
from fmfm_keras.models.structure import quadratic_structure, structure_of
from fmfm_keras.serving.frozen import frozen
from fmfm_keras.serving.quadratic import Cache, FieldGroup, FoldedContext
from fmfm_keras.serving.tables import Tables
from fmfm_keras.training.wiring import probabilities_of

Raw = Mapping[str, Tensor]


class Scoring:
    """Scores rows, and ranks candidates for the `context` columns. Each gives a tensor for each label."""

    def __init__(self, model: keras.Model, context: Sequence[str], cache: str | None, quantize: str | None) -> None:
        self._model, self._encoder, tables = model, encoder_of(model), Tables(quantize)
        others = [column for column in self._encoder.schema.input_columns if column not in context]
        self._columns = [columns for columns in (context, others) if columns]
        self._layouts = [self._encoder.coder.layout_of(columns) for columns in self._columns]
        numbers = [[spec.number for spec in layout.fields] for layout in self._layouts]
        self._structure = quadratic_structure(model, "The cache") if cache else structure_of(model)
        self._twin = None if cache else frozen(model, tables)
        self._form: Cache | FoldedContext | None = None
        if self._structure and cache:
            self._form = Cache(self._structure, tables, cache, numbers)
        elif self._structure and self._structure.is_quadratic and context:
            self._form = FoldedContext(self._structure, tables, *numbers)

    def rows(self, raw: Raw) -> list[Tensor]:
        """`[batch]` columns to `[batch]` probabilities."""
        if self._twin is None:
            return [self._by_form({name: tensor[:, None] for name, tensor in raw.items()})[:, 0]]
        return probabilities_of(self._model, self._twin(self._encoder(raw), training=False))

    def rank(self, raw: Raw) -> list[Tensor]:
        """`[requests]` context columns and `[requests, N]` others to `[requests, N]` probabilities."""
        context, others = self._columns
        if self._form:
            return [self._by_form(raw)]
        shape = tf.shape(raw[others[0]])
        repeated = {name: tf.broadcast_to(raw[name][:, None], shape) for name in context}
        rows = self.rows({name: tf.reshape(tensor, [-1]) for name, tensor in {**raw, **repeated}.items()})
        return [tf.reshape(probabilities, shape) for probabilities in rows]

    def _by_form(self, raw: Raw) -> Tensor:
        assert self._form and self._structure
        groups = []
        for columns, layout in zip(self._columns, self._layouts):
            first = raw[columns[0]]
            shape = tf.shape(first if first.shape.rank == 2 else first[:, None])
            flat = {name: raw[name] if first.shape.rank == 1 else tf.reshape(raw[name], [-1]) for name in columns}
            groups.append(FieldGroup(self._encoder(flat, columns), layout, shape))
        return tf.sigmoid(self._form(*groups) + tf.cast(self._structure.head.bias, tf.float32))
