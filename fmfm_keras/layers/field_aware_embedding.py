from typing import Any

import numpy as np
from keras import ops

from fmfm_keras import defaults
from fmfm_keras.core.layout import FieldLayout, Fields
from fmfm_keras.core.protocol import Growth, Role, register
from fmfm_keras.layers.base import check_counts
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.tensor import Tensor


@register
class FieldAwareEmbedding(TableLayer):
    """FFM's embeddings: each feature has a vector for every other field.

    It takes the arguments and the input of `FieldEmbedding`, with one size for all fields. Start from 4.

    Output: `(batch, n, n - 1, dim)`, for `FFMInteraction`.
    """

    role = Role.EMBEDDING

    def __init__(self, fields: Fields, embedding_dim: int = defaults.FFM_DIM, **kwargs: Any) -> None:
        check_counts(self, embedding_dim=embedding_dim)
        others = len(FieldLayout.of(fields).fields) - 1
        if not others:
            raise ValueError("FieldAwareEmbedding needs at least 2 fields, as in FieldAwareEmbedding([1000, 50], 4).")
        super().__init__(fields, embedding_dim, others, **kwargs)

    def _shaped(self, embeddings: Tensor) -> Tensor:
        return ops.reshape(embeddings, (-1, embeddings.shape[1], len(self.dims) - 1, self.dims[0]))

    def _grown_rows(self, copy: TableLayer, growth: Growth) -> list[np.ndarray]:
        """Of the two vectors in each added pair, the earlier field's is zeros. The other is random, so both learn."""
        grown = [np.array(rows) for rows in copy.tables.get_rows()]
        for rows, old, ids in zip(grown, self.tables.get_rows(), growth.old_ids):
            rows[:] = np.pad(old[ids], [(0, 0), (0, rows.shape[1] - old.shape[1])])
        for spec in growth.added:
            if spec.vocabulary >= len(growth.old_ids):
                grown[spec.vocabulary][:, spec.number * self.dims[0] :] = 0
        return grown

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        return [(len(self.dims), len(self.dims) - 1, self.dims[0])]
