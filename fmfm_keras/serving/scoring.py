"""Raw tensors to predictions, in the form that was asked for."""

import functools
import operator
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from fmfm_keras.core.layout import Features
from fmfm_keras.core.subgraphs import replaceable_layers, run_in_parts
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.embedding.tables import read_from_copies
from fmfm_keras.features import Field, encoder_of, input_layer_of
from fmfm_keras.features.kinds.encoded import Raw
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.structure import Structure, are_quadratic, quadratic_structures, reads_features, structures_of
from fmfm_keras.models.wiring import predictions_of
from fmfm_keras.runtime import tf
from fmfm_keras.serving.cache import Cache
from fmfm_keras.serving.folding import FoldedContext
from fmfm_keras.serving.groups import FieldGroup, FieldGroups, sides_of
from fmfm_keras.serving.tables import quantized_tables, stored
from fmfm_keras.tensor import Tensor


class Scoring:
    """Scores rows, and ranks candidates for the `context` columns. Each gives a tensor for each of the outputs.

    A row with a malformed value scores NaN. An error would fail every request that the server has batched with it.
    `fixed` has one row of the columns that no request holds.
    """

    def __init__(
        self,
        model: keras.Model,
        context: Sequence[str],
        cache: str | None,
        quantize: str | None,
        fixed: Raw | None = None,
    ) -> None:
        self._fixed = fixed or {}
        context = [*context, *self._fixed] if context else context
        self._model, self.encoder, self._context = model, encoder_of(model), context
        self._quantized = quantized_tables(model, quantize)
        fields = self.encoder.schema.fields
        self._borrowing = [field for field in fields if context and field.borrowed_columns]
        in_context = [
            field for field in fields if context and set(field.columns) <= set(context) and field not in self._borrowing
        ]
        of_candidates = [field for field in fields if field not in (*in_context, *self._borrowing)]
        self._groups = [group for group in (in_context, of_candidates) if group]
        layouts = [self.encoder.coder.layout_of(group) for group in self._groups]
        sides, self._is_cached = sides_of(layouts, self.encoder.layout), bool(cache)
        layers = [layer for layer in replaceable_layers(model) if isinstance(layer, BaseLayer) and not cache]
        self._tables = [layer for layer in layers if isinstance(layer, TableLayer) and self._reads_encoder(layer)]
        self._stand_ins = {layer: stand_in for layer in layers if (stand_in := layer.for_serving(stored))}
        self._forms: list[tuple[Structure, Cache | FoldedContext]] = []
        if cache:
            self._forms = [
                (each, Cache(each, quantize, cache, sides)) for each in quadratic_structures(model, "The cache")
            ]
        elif context and (structures := structures_of(model)) and are_quadratic(structures):
            context_first = sides[0][0] in [spec.number for spec in layouts[0].fields]
            self._forms = [(each, FoldedContext(each, sides, context_first)) for each in structures.values()]

    @property
    def is_folded(self) -> bool:
        """Whether a ranking takes only one number for each pair of a context and a candidate."""
        return bool(self._forms) and not self.encoder.layout.histories and not self._borrowing

    def rows(self, raw: Raw) -> list[Tensor]:
        """`[batch]` columns to `[batch]` predictions."""
        raw = self._with_fixed(raw, next(iter(raw)))
        if self._is_cached:
            grids = self._rank({name: x if name in self._context else x[:, None] for name, x in raw.items()})
            return [grid[:, 0] for grid in grids]
        features, faults = self.encoder.coder.from_tensors(raw, self.encoder.schema.fields)
        with read_from_copies(self._quantized):
            predictions = self._predictions(features)
        return self._outputs(predictions, [fault.is_faulty for fault in faults])

    def rank(self, raw: Raw) -> list[Tensor]:
        """`[requests]` context columns and `[requests, N]` or `[1, N]` others to `[requests, N]` predictions."""
        return self._rank(self._with_fixed(raw, self._context[0]))

    def _with_fixed(self, raw: Raw, like: str) -> Raw:
        """As many rows of each as that column has."""
        return dict(raw) | {name: tf.repeat(x, tf.shape(raw[like])[:1], axis=0) for name, x in self._fixed.items()}

    def _rank(self, raw: Raw) -> list[Tensor]:
        raw = {name: x[:, None] if name in self._context else x for name, x in raw.items()}
        encoded, faulty = zip(*(self._encoded(raw, fields) for fields in self._groups))
        groups = FieldGroups(encoded, self._of_each_pair(raw, encoded), self.encoder.layout)
        with read_from_copies(self._quantized):
            predictions = [self._by_form(*form, groups) for form in self._forms] or self._by_model(groups)
        return self._outputs(predictions, [is_faulty for own in faulty for is_faulty in own])

    def _of_each_pair(self, raw: Raw, groups: Sequence[FieldGroup]) -> FieldGroup | None:
        """The fields that may read columns of both the context and the candidate."""
        if not self._borrowing:
            return None
        shape = tf.broadcast_dynamic_shape(groups[0].shape, groups[-1].shape)
        columns = {name for field in self._borrowing for name in field.borrowed_columns}
        flat = {name: tf.reshape(tf.broadcast_to(raw[name], shape), [-1]) for name in columns}
        features, _ = self.encoder.coder.from_tensors(flat, self._borrowing)
        return FieldGroup(features, self.encoder.coder.layout_of(self._borrowing), shape)

    def _encoded(self, raw: Raw, fields: Sequence[Field]) -> tuple[FieldGroup, list[Tensor]]:
        columns, shapes = [name for field in fields for name in field.columns], self.encoder.schema.input_shapes
        shape = tf.shape(raw[columns[0]])[:2]
        flat = {name: tf.reshape(raw[name], [-1, *shapes[name]]) for name in columns}
        features, faults = self.encoder.coder.from_tensors(flat, fields)
        group = FieldGroup(features, self.encoder.coder.layout_of(fields), shape)
        return group, [tf.reshape(fault.is_faulty, shape) for fault in faults]

    def _by_form(self, structure: Structure, form: Cache | FoldedContext, groups: FieldGroups) -> Tensor:
        logits = tf.broadcast_to(form(groups), groups.shape) + tf.cast(structure.head.bias, tf.float32)
        return structure.head.from_logit(logits)

    def _by_model(self, groups: FieldGroups) -> list[Tensor]:
        """A history is looked up once for all candidates."""
        features = groups.features_of_each_row()
        tables = [layer for layer in self._tables if layer.layout.histories and layer.pools_lists]
        known = {layer: groups.output_of(layer, features) for layer in tables}
        return [tf.reshape(own, groups.shape) for own in self._predictions(features, known)]

    def _predictions(self, features: Features, known: Mapping[TableLayer, Embeddings] | None = None) -> list[Tensor]:
        """The ids come straight from the encoder, and need no check."""
        known = known or {}
        embeddings = {
            layer: known[layer] if layer in known else layer.embed(features, checks_ids=False) for layer in self._tables
        }
        return predictions_of(self._model, run_in_parts(self._model, features, embeddings, self._stand_ins))

    def _reads_encoder(self, layer: TableLayer) -> bool:
        return layer.layout == self.encoder.layout and reads_features(layer, input_layer_of(self._model))

    def _outputs(self, predictions: Sequence[Tensor], faulty: Sequence[Tensor]) -> list[Tensor]:
        schema = self.encoder.schema
        return [without_faulty(x, faulty) for x in schema.with_joints(dict(zip(schema.labels, predictions))).values()]


def without_faulty(scores: Tensor, faulty: Sequence[Tensor]) -> Tensor:
    return tf.where(functools.reduce(operator.or_, faulty), np.nan, scores) if faulty else scores
