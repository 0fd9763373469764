from typing import Any

import tensorflow as tf
from keras import ops

from fmfm_keras.features.layout import Features, FieldLayout, list_keys
from fmfm_keras.layers.base import Tensor, check_counts, register
from fmfm_keras.layers.lookup import Group, Lookup
from fmfm_keras.layers.tables import TableLayer


class _BagLookup(Lookup):
    """Leaves each item of a list in a place of its own, and keeps the values apart from the rows."""

    def groups(self, features: Features, layout: FieldLayout, dtype: str, check: bool) -> list[Group]:
        groups = super().groups(features, layout, dtype, check)
        for group in groups:
            if group.scale is not None:  # what remains of it is the NaN of an id out of range
                group.scale = group.scale * 0 + 1
        return groups

    def _owners(self, cells: Tensor, column_fields: Tensor, fields: int) -> tuple[Tensor, Any]:
        return cells, tf.size(column_fields)

    def assemble(self, groups: Any, rows: Any, features: Features) -> list[Tensor]:
        vectors, values = [], []
        for group, x in zip(groups, rows):
            if group.owners is None:
                vectors.append(x)
                values.append(features.get("values", tf.ones_like(group.places, tf.float32)))
            else:
                vectors.append(group.pooled(x, features))
                values += [features[list_keys(spec.number)[1]] for spec in group.fields]
        return [tf.concat(vectors, 1), tf.concat(values, 1)]


@register
class BagEmbedding(TableLayer):
    """Several vectors for each feature of a row, with no regard to fields: a list's items are not pooled.

    It takes the arguments and the input of `FieldEmbedding`, with one size for all fields, and:

    Args:
        slots: The vectors that a feature has.

    Output: `[vectors, values]`, of shapes `(batch, features, slots, dim)` and `(batch, features)`, for
    `AttentiveFFMInteraction`. Padding has value 0.
    """

    lookup_type = _BagLookup

    def __init__(self, fields: Any, embedding_dim: int, slots: int = 4, **kwargs: Any) -> None:
        check_counts(self, embedding_dim=embedding_dim, slots=slots)
        super().__init__(fields, embedding_dim, slots, **kwargs)
        self.slots = slots

    def numbers_a_row(self) -> int:
        return len(self.dims) ** 2 * self.dims[0]  # attention makes a vector for each pair

    def _shaped(self, embeddings: list[Tensor]) -> list[Tensor]:
        vectors, values = embeddings
        return [ops.reshape(vectors, (*ops.shape(values), self.slots, self.dims[0])), values]

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        count = None if self.layout.lists else len(self.dims)
        return [(count, self.slots, self.dims[0]), (count,)]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"slots": self.slots}
