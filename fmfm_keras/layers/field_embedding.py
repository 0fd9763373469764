from typing import Any

from fmfm_keras import defaults
from fmfm_keras.core.layout import Fields
from fmfm_keras.core.protocol import Role, register
from fmfm_keras.layers.table_layer import Dims, TableLayer


@register
class FieldEmbedding(TableLayer):
    """An embedding for each field of a row. Under `LazyAdam` a step's time does not grow with the table.

    A valued field's embedding is multiplied by its value, and a list's is the sum of its items' products. A
    vector is projected, and a history is pooled by `TargetAttention`.

    Args:
        fields: A `FieldEncoder`, or each field's number of ids, as in `[1000, 50, 7]`.
        embedding_dim: One size, or a list or a dict by name with a size for each field.
        l2: In training, adds `l2 · (rows in the data / the feature's count) · ‖v‖²` for each looked-up row,
            averaged over the batch. In expectation that is `l2 · ‖table‖²`, without touching the whole table.
            Where there are no counts it is unweighted. Start from a few times `1 / rows`.
        dropout: The share of the embeddings' numbers to zero in training. Start from 0.2.
        embeddings_initializer: For the tables.
        embeddings_regularizer: For the whole tables, which makes every step pass over them. Prefer `l2`.
        embeddings_constraint: For the whole tables, with the same cost.
        frozen: The names of fields whose embeddings do not train.
        seed: For the dropout.

    Input: the features of `encoder.inputs()`, or integer ids `(batch, fields)`, each field counting from 0.
    Output: `(batch, fields, dim)`, or for mixed sizes a list of `(batch, dim_f)`.
    """

    role = Role.EMBEDDING

    def __init__(self, fields: Fields, embedding_dim: Dims = defaults.EMBEDDING_DIM, **kwargs: Any) -> None:
        super().__init__(fields, embedding_dim, **kwargs)

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        return [(dim,) for dim in self.dims] if self.lookup.mixed else [(len(self.dims), self.dims[0])]
