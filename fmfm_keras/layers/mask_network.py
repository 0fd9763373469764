from typing import Any

import keras
from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.embedding import regularization
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts, linear_unit
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined, stacked
from fmfm_keras.layers.normalizing import standardized
from fmfm_keras.tensor import Tensor


@register
class MaskNetwork(BaseLayer):
    """The serial MaskNet (Wang et al. 2021): blocks whose inputs are multiplied by a mask, then one linear unit.

    For x the embeddings side by side, a block's mask is m = ReLU(xA + a) B + b, and it gives
    h ← ReLU(LayerNorm((m ⊙ h) W)). The first h is the embeddings, each standardised by itself.

    Args:
        depth: The number of blocks.
        units: The width of a block, and of the hidden layer of its mask.
        dropout: After each block.
        kernel_initializer: For each kernel. The biases b start at 1, so that a mask starts open.
        kernel_regularizer: For each kernel.
        kernel_constraint: For each kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim)` or `(batch, 1, dim)`. Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, depth: int = 2, units: int = 128, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, depth=depth, units=units)
        self.depth, self.units, self.dropout = depth, units, dropout
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, equal=True)
        self.scales = self.add_weight((self.depth, self.units), "ones", name="scales")
        self.shifts = self.add_weight((self.depth, self.units), "zeros", name="shifts")
        self.blocks = [
            [
                self._add_dense(self.units, sum(self.dims), activation="relu"),
                self._add_dense(width, self.units, bias_initializer="ones"),
                self._add_dense(self.units, width, use_bias=False),
            ]
            for width in (sum(self.dims), *[self.units] * (self.depth - 1))
        ]
        self.logit = self._add_dense(1, self.units, use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        x = joined(inputs, self.dims)
        h = ops.reshape(standardized(stacked(inputs, self.dims)), (-1, sum(self.dims)))
        for number, (aggregation, projection, hidden) in enumerate(self.blocks):
            h = standardized(hidden(projection(aggregation(x)) * h))
            h = ops.relu(h * self.scales[number] + self.shifts[number])
            if training and self.dropout:
                h = regularization.dropout(h, self.dropout, self.seed_generator)
        return linear_unit(self.logit, h, training)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def get_config(self) -> Config:
        return super().get_config() | {"depth": self.depth, "units": self.units, "dropout": self.dropout}
