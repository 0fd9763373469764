from typing import Any

from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, listed
from fmfm_keras.tensor import Tensor


@register
class ThreeFieldInteraction(BaseLayer):
    """A factored term for every three fields: Σ over f < g < h and r of u_f[r] u_g[r] u_h[r], with u_f = v_f P_f.

    A full K×K×K tensor for each triple would be too large. This is such a tensor of rank `rank`, with factors
    that a field shares among its triples. A running sum over the fields makes its cost linear in them.

    Args:
        rank: The size of u.
        kernel_initializer: For the P's, one below another in a `(sum of dims, rank)` kernel.
        kernel_regularizer: For the kernel.
        kernel_constraint: For the kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`. Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, rank: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, rank=rank)
        self.rank = rank

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, fewest=3)
        self.kernel = self._add_kernel((sum(self.dims), self.rank))

    def call(self, inputs: Embeddings) -> Tensor:
        projections = backend.split(ops.convert_to_tensor(self.kernel), self.dims)
        factors = [ops.matmul(x, projection) for x, projection in zip(listed(inputs, self.dims), projections)]
        singles, pairs, triples = factors[0] + factors[1], factors[0] * factors[1], 0
        for u in factors[2:]:  # the sums over one, two and three of the fields so far
            singles, pairs, triples = singles + u, pairs + singles * u, triples + pairs * u
        return ops.sum(triples, axis=1, keepdims=True)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def flops(self, features: int = 0) -> int:
        return (2 * sum(self.dims) + 5 * len(self.dims)) * self.rank

    def get_config(self) -> Config:
        return super().get_config() | {"rank": self.rank}
