from typing import Any

from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts, linear_unit
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.tensor import Tensor


@register
class CrossNetwork(BaseLayer):
    """DCN's cross layers over the embeddings side by side, x₀, then one linear unit.

    "vector" (Wang et al. 2017): x ← x₀ (w·x) + b + x. "matrix" (Wang et al. 2021): x ← x₀ ⊙ (Wx + b) + x.

    Args:
        depth: The number of cross layers.
        kind: "matrix" or "vector".
        kernel_initializer: For each kernel.
        kernel_regularizer: For each kernel.
        kernel_constraint: For each kernel.

    Input: `(batch, width)`, `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`.
    Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, depth: int = 2, kind: str = "matrix", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, depth=depth)
        if kind not in ("matrix", "vector"):
            raise ValueError(f'CrossNetwork: kind must be "matrix" or "vector", got {kind!r}.')
        self.depth, self.kind = depth, kind

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, may_be_flat=True)
        width = sum(self.dims)
        self.crosses = [
            self._add_dense(width if self.kind == "matrix" else 1, width, use_bias=False) for _ in range(self.depth)
        ]
        self.bias = self.add_weight(name="bias", shape=(self.depth, width), initializer="zeros")
        self.logit = self._add_dense(1, width, use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        first = x = joined(inputs, self.dims)
        for cross, bias in zip(self.crosses, ops.unstack(ops.convert_to_tensor(self.bias))):
            if self.kind == "matrix":
                x = x + first * (cross(x) + bias)
            else:
                x = x + first * linear_unit(cross, x, training) + bias
        return linear_unit(self.logit, x, training)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def flops(self, features: int = 0) -> int:
        return 2 * self.count_params() + self.depth * sum(self.dims)

    def get_config(self) -> Config:
        return super().get_config() | {"depth": self.depth, "kind": self.kind}
