import math
from typing import Any

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth, register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, listed, stacked
from fmfm_keras.tensor import Tensor

_REDUCTION = 3  # fields for each hidden unit, as in the paper


@register
class SqueezedBilinear(BaseLayer):
    """FiBiNET's features (Huang et al. 2019): (v_g W_g) ⊙ v_f for each pair, without and with a weight for each field.

    The weights are those of a squeeze-and-excitation block, a = 2σ(ReLU(zA + a₀) B + b), for z each embedding's mean.
    The paper has a ReLU in place of the sigmoid, under which a field can drop out for good.
    The second set of features has a_f v_f in place of v_f, and matrices of its own. Pass the result to an `MLP`.

    Args:
        units: The width of that block. A third of the fields by default.
        kernel_initializer: For the block. The W's start as the identity.
        kernel_regularizer: For each kernel.
        kernel_constraint: For each kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`.
    Output: `(batch, pairs · 2 · dim)`, for the pairs (f, g) in the order (0, 1), (0, 2), (1, 2), (0, 3), ...
    """

    default_initializer = "glorot_uniform"

    def __init__(self, units: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, units=1 if units is None else units)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, fewest=2, equal=True)
        fields, dim = len(self.dims), self.dims[0]

        def identities(shape: tuple[int, ...], dtype: str) -> np.ndarray:
            return np.tile(np.eye(dim, dtype=dtype), (fields - 1, 1, 2))

        self.kernel = self._add_kernel((fields - 1, dim, 2 * dim), identities)  # both W's of each field but the first
        self.squeeze = self._add_dense(self.units or max(fields // _REDUCTION, 1), fields, activation="relu")
        self.excite = self._add_dense(fields, self.squeeze.units, activation="sigmoid")

    def call(self, inputs: Embeddings) -> Tensor:
        x, dim = stacked(inputs, self.dims), self.dims[0]
        weights = ops.expand_dims(2 * self.excite(self.squeeze(ops.mean(x, axis=2))), 2)
        both = ops.concatenate([x, weights * x], axis=2)
        scales = ops.concatenate([ops.ones_like(x), weights * ops.ones_like(x)], axis=2)
        owners, matrices = listed(inputs, self.dims)[1:], ops.unstack(ops.convert_to_tensor(self.kernel))
        own_scales, features = ops.unstack(scales, len(self.dims), axis=1)[1:], []
        for g in reversed(range(1, len(self.dims))):  # each field is split off the rest, as a slice's gradient is wide
            both, _ = backend.split(both, [g, 1], axis=1)
            projected = ops.matmul(owners[g - 1], matrices[g - 1]) * own_scales[g - 1]
            features.append(ops.reshape(both * ops.expand_dims(projected, 1), (-1, g * 2 * dim)))
        return ops.concatenate(features[::-1], axis=1)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        dims = field_dims(self, input_shape)
        return (batch_of(input_shape), math.comb(len(dims), 2) * 2 * dims[0])

    def numbers_per_example(self) -> int:
        return math.comb(len(self.dims), 2) * 2 * self.dims[0]

    def flops(self, features: int = 0) -> int:
        return 2 * self.count_params() + self.numbers_per_example()

    def grown_config(self, growth: Growth) -> Config:
        return self.get_config() | {"units": self.squeeze.units}

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units}
