from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts, linear_unit
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, stacked
from fmfm_keras.tensor import Tensor


@register
class CompressedInteraction(BaseLayer):
    """xDeepFM's compressed interaction network (Lian et al. 2018), then one linear unit.

    From the fields' embeddings X⁰, layer k makes the vectors Xᵏ_h = Σ_ij Wᵏ_ijh Xᵏ⁻¹_i ⊙ X⁰_j, with no activation, as
    the paper found best. The unit reads the sum of each vector of each layer.

    Args:
        units: The number of vectors in each layer.
        kernel_initializer: For each W, of shape `(vectors before, fields, vectors)`, and for the unit.
        kernel_regularizer: For those.
        kernel_constraint: For those.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`. Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, units: Sequence[int] = (16, 16), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, layers=len(units), **{f"units[{i}]": width for i, width in enumerate(units)})
        self.units = tuple(units)

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, fewest=2, equal=True)
        fields = len(self.dims)
        self.kernels = [
            self._add_kernel((before, fields, units), self._own_initializer(), name=f"kernel{number}")
            for number, (before, units) in enumerate(zip((fields, *self.units), self.units))
        ]
        self.logit = self._add_dense(1, sum(self.units), use_bias=False)

    def _own_initializer(self) -> keras.initializers.Initializer:
        return keras.initializers.get(self._kernel_options()["kernel_initializer"])

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        first = x = ops.swapaxes(stacked(inputs, self.dims), 1, 2)  # (batch, dim, fields)
        sums = []
        for kernel in self.kernels[:-1]:
            before, fields, units = kernel.shape
            # W meets X⁰ first, so that no tensor holds a product for each pair of fields.
            matrices = ops.matmul(
                ops.reshape(first, (-1, fields)), ops.reshape(ops.swapaxes(kernel, 0, 1), (fields, -1))
            )
            x = ops.sum(ops.reshape(matrices, (-1, before, units)) * ops.reshape(x, (-1, before, 1)), axis=1)
            x = ops.reshape(x, (-1, self.dims[0], units))
            sums.append(ops.sum(x, axis=1))
        # Of the last layer only the sums are needed, and those follow from the dot products.
        before, fields, units = self.kernels[-1].shape
        dots = ops.reshape(ops.einsum("bdi,bdj->bij", x, first), (-1, before * fields))
        sums.append(ops.matmul(dots, ops.reshape(self.kernels[-1], (-1, units))))
        return linear_unit(self.logit, ops.concatenate(sums, axis=1), training)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def flops(self, features: int = 0) -> int:
        *others, (before, fields, units) = (kernel.shape for kernel in self.kernels)
        inner = sum(2 * self.dims[0] * shape[0] * shape[2] * (fields + 1) for shape in others)
        return inner + 2 * before * fields * (self.dims[0] + units) + 2 * sum(self.units)

    def numbers_per_example(self) -> int:
        return max((self.dims[0] * kernel.shape[0] * kernel.shape[2] for kernel in self.kernels[:-1]), default=0)

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units}
