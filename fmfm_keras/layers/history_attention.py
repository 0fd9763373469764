"""What the layers that pool a history for a target share."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.inputs import Shape, is_list_of_shapes
from fmfm_keras.tensor import Tensor

AGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)  # at which the next group of ages begins
AGE_GROUPS = len(AGES) + 1
MASKED = -1e4  # the score of padding, before a softmax


class HistoryAttention(BaseLayer):
    """Takes the inputs that `TargetAttention` describes. A subclass builds its weights and implements `pooled`."""

    def build(self, input_shape: Shape) -> None:
        ranks = [len(shape) for shape in input_shape] if is_list_of_shapes(input_shape) else []
        if ranks not in ([2, 3], [3, 3], [2, 3, 2], [3, 3, 2]):
            name = type(self).__name__
            raise ValueError(
                f"{name} takes a (batch, dim) target, (batch, length, dim) items and, if there is padding, a "
                f"(batch, length) mask; got {input_shape}. Write {name}()([item_vector, past_vectors, mask])."
            )
        self.target_dim, self.dim = input_shape[0][-1], input_shape[1][-1]
        groups = np.searchsorted(AGES, np.arange(AGES[-1] + 1), "right")
        self._group_of_age = backend.Constant(groups.astype(backend.index_dtype()))

    def call(self, inputs: Sequence[Tensor], mask: Sequence[Tensor | None] | None = None) -> Tensor:
        # The lengths of small vectors are out of the range of half floats.
        target, items = (ops.cast(x, self.variable_dtype) for x in inputs[:2])
        given = inputs[2] if len(inputs) == 3 else mask[1] if mask else None
        is_item = ops.ones_like(items[:, :, 0]) if given is None else ops.cast(ops.not_equal(given, 0), items.dtype)
        if len(target.shape) == 2:
            return ops.cast(ops.squeeze(self.pooled(ops.expand_dims(target, 1), items, is_item), 1), self.compute_dtype)
        return ops.cast(self.pooled(target, items, is_item), self.compute_dtype)

    def pooled(self, targets: Tensor, items: Tensor, is_item: Tensor) -> Tensor:
        """From `(batch, candidates, dim)`, `(batch, length, dim)` and `(batch, length)`, to the first shape."""
        raise NotImplementedError

    def by_age(self, weights: Tensor, is_item: Tensor) -> Tensor:
        """For each item, the entry of `weights` for its group of ages. The latest item has age 0."""
        ages = ops.cast(ops.sum(is_item, axis=1, keepdims=True) - ops.cumsum(is_item, axis=1), "int32")
        return ops.take(ops.take(weights, self._group_of_age.tensor(), axis=0), ops.minimum(ages, AGES[-1]), axis=0)

    def require_one_size(self) -> None:
        if self.target_dim != self.dim:
            raise ValueError(
                f"{type(self).__name__} needs one size for the target and the items, got {self.target_dim} and "
                f"{self.dim}. Use TargetAttention for different sizes."
            )

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (*input_shape[0][:-1], input_shape[1][-1])
