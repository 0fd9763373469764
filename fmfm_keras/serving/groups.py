"""The fields of a ranking in two groups, the context's and the candidates', each encoded and looked up once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fmfm_keras.core.layout import Features, FieldLayout, FieldSpec, list_keys
from fmfm_keras.embedding.lookup import Embeddings, Reading
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

type Sides = list[list[int]]
"""The numbers of the fields whose embeddings follow from the context, from the candidate, and from both.

The last are count features, and histories whose item is in the other group. A side with no fields is left out.
"""


def sides_of(layouts: Sequence[FieldLayout], whole: FieldLayout) -> Sides:
    """`layouts` are those of the context's and of the candidates' fields, and `whole` is the model's."""
    sides = [[spec.number for spec in own.fields if spec not in _attended_from_outside(own)] for own in layouts]
    across = [spec.number for spec in whole.fields if not any(spec.number in side for side in sides)]
    return [side for side in (*sides, across) if side]


def _attended_from_outside(layout: FieldLayout) -> list[FieldSpec]:
    return [spec for spec in layout.histories if spec.attended_by not in [other.number for other in layout.fields]]


@dataclass
class FieldGroup:
    """The features of some fields, for `shape`, which is `(requests, rows)`. Either may be 1, and then broadcasts."""

    features: Features
    layout: FieldLayout
    shape: Tensor

    def unflattened(self, x: Tensor) -> Tensor:
        """From `(requests * rows, ...)` to `(requests, rows, ...)`."""
        return tf.ensure_shape(tf.reshape(x, tf.concat([self.shape, tf.shape(x)[1:]], 0)), [None, None, *x.shape[1:]])


class FieldGroups:
    """All fields of one call. Their tensors are `(requests, rows, ...)`, and broadcast to `shape`."""

    def __init__(self, groups: Sequence[FieldGroup], of_each_pair: FieldGroup | None, layout: FieldLayout) -> None:
        self.groups = [*groups, of_each_pair] if of_each_pair else groups
        self._sides = sides_of([group.layout for group in groups], layout)
        self.shape = tf.broadcast_dynamic_shape(groups[0].shape, groups[-1].shape)
        self._by_side: dict[int, list[Tensor]] = {}

    def by_side(self, layer: TableLayer) -> list[Tensor]:
        """For each of the `Sides`, the float32 rows of its fields side by side. Several labels share the result."""
        if id(layer) not in self._by_side:
            if layer.field_weights is None:
                joined = [_side_by_side(group, layer) for group in self.groups]
            else:
                rows = self._by_field(layer)
                joined = [tf.concat([rows[number] for number in side], 2) for side in self._sides]
            self._by_side[id(layer)] = [tf.cast(x, tf.float32) for x in joined]
        return self._by_side[id(layer)]

    def output_of(self, layer: TableLayer, features: Features) -> Embeddings:
        """What the layer gives for `features`, which are those of `features_of_each_row`."""
        rows = {number: self._of_each_row(x) for number, x in self._by_field(layer).items()}
        return layer.output_from_fields(rows, features)

    def features_of_each_row(self) -> Features:
        """As the model takes them, `(requests * rows, ...)`, with the context's repeated."""
        features: Features = {}
        for group in self.groups:
            features |= {key: self._of_each_row(group.unflattened(x)) for key, x in group.features.items()}
        with_singles = [group for group in self.groups if group.layout.singles]
        order = np.argsort([spec.number for group in with_singles for spec in group.layout.singles])
        for key in features.keys() & {"ids", "values"}:
            blocks = []
            for group in with_singles:
                block = group.features.get(key, tf.ones_like(group.features["ids"], tf.float32))
                blocks.append(self._of_each_row(group.unflattened(block)))
            features[key] = tf.gather(tf.concat(blocks, 1), order, axis=1)
        return features

    def _by_field(self, layer: TableLayer) -> dict[int, Tensor]:
        rows: dict[int, Tensor] = {}
        for group in self.groups:
            own = layer.field_rows(group.features, group.layout)
            rows |= {number: group.unflattened(x) for number, x in own.items()}
        for group in self.groups:
            for spec in _attended_from_outside(group.layout):
                if layer.attends:
                    rows[spec.number] = self._attended(layer, spec, group, rows)
                rows[spec.number] = self._broadcast(rows[spec.number])
        return rows

    def _attended(self, layer: TableLayer, spec: FieldSpec, group: FieldGroup, rows: dict[int, Tensor]) -> Tensor:
        assert layer.field_weights is not None and spec.attended_by is not None
        targets, items = self._broadcast(rows[spec.attended_by]), rows[spec.number]
        mask = group.unflattened(group.features[list_keys(spec.number)[1]])
        if group is self.groups[0]:  # the usual case: one history, to which all of a request's candidates attend
            return layer.field_weights.attended(spec, targets, items[:, 0], mask[:, 0])
        flat = layer.field_weights.attended(spec, *map(self._of_each_row, (targets, items, mask)))
        return FieldGroup({}, group.layout, self.shape).unflattened(flat)

    def _broadcast(self, x: Tensor) -> Tensor:
        return tf.ensure_shape(
            tf.broadcast_to(x, tf.concat([self.shape, tf.shape(x)[2:]], 0)), [None, None, *x.shape[2:]]
        )

    def _of_each_row(self, x: Tensor) -> Tensor:
        shape = tf.concat([tf.reduce_prod(self.shape, keepdims=True), tf.shape(x)[2:]], 0)
        return tf.ensure_shape(tf.reshape(self._broadcast(x), shape), [None, *x.shape[2:]])


def _side_by_side(group: FieldGroup, layer: TableLayer) -> Tensor:
    x = layer.lookup.embed(group.features, group.layout, layer.read, Reading(layer.variable_dtype, checks_ids=False))
    width = sum(layer.widths[spec.number] for spec in group.layout.fields)
    return group.unflattened(tf.concat(x, 1) if isinstance(x, list) else tf.reshape(x, (-1, width)))
