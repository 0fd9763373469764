from typing import Any

from keras import ops

from fmfm_keras.core.layout import Features, Fields, list_keys
from fmfm_keras.core.protocol import register
from fmfm_keras.layers.base import Config, check_counts
from fmfm_keras.layers.field_weights import FieldRows
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.tensor import Tensor


@register
class BagEmbedding(TableLayer):
    """Several vectors for each feature of a row, with no regard to fields: a list's items are not pooled.

    It takes the arguments and the input of `FieldEmbedding`, with one size for all fields, and:

    Args:
        slots: The vectors that a feature has.

    Output: `[vectors, values]`, of shapes `(batch, features, slots, dim)` and `(batch, features)`, for
    `AttentiveFFMInteraction`. Padding has value 0.
    """

    pools_lists = False
    attends = False

    def __init__(self, fields: Fields, embedding_dim: int, slots: int = 4, **kwargs: Any) -> None:
        check_counts(self, embedding_dim=embedding_dim, slots=slots)
        super().__init__(fields, embedding_dim, slots, **kwargs)
        self.slots = slots

    def numbers_per_example(self) -> int:
        return len(self.dims) ** 2 * self.dims[0]  # attention makes a vector for each pair

    def output_from_fields(self, rows: FieldRows, features: Features) -> list[Tensor]:
        parts = [ops.expand_dims(rows[spec.number], 1) for spec in self.layout.singles]
        parts += [rows[spec.number] for spec in self.layout.lists]
        values = [features[list_keys(spec.number)[1]] for spec in self.layout.lists]
        if self.layout.singles:
            values.insert(0, features.get("values", ops.ones_like(features["ids"], "float32")))
        joined = ops.concatenate([ops.cast(part, self.compute_dtype) for part in values], axis=1)
        vectors = ops.reshape(ops.concatenate(parts, axis=1), (*ops.shape(joined), self.slots, self.dims[0]))
        return [ops.cast(vectors, self.compute_dtype), joined]

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        count = None if self.layout.lists else len(self.dims)
        return [(count, self.slots, self.dims[0]), (count,)]

    def get_config(self) -> Config:
        return super().get_config() | {"slots": self.slots}
