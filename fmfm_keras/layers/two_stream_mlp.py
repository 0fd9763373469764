from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fmfm_keras import defaults
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding import regularization
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts, linear_unit
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.tensor import Tensor


@register
class TwoStreamMLP(BaseLayer):
    """FinalMLP (Mao et al. 2023): two MLPs, each behind a gate of its own, whose outputs meet in a bilinear form.

    For x the embeddings side by side, stream s gives o_s = MLP_s(2σ(g_s) ⊙ x), with a learned vector g_s. The result
    is w₁·o₁ + w₂·o₂ + Σ o₁ₕᵀ W_h o₂ₕ, where each output is cut into `heads` equal parts.

    Args:
        units: The width of each hidden layer, in both streams.
        dropout: After each hidden layer.
        heads: Of the bilinear form. It must divide the last width.
        kernel_initializer: For each kernel.
        kernel_regularizer: For each kernel.
        kernel_constraint: For each kernel.

    Input: `(batch, width)`, `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`.
    Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(
        self, units: Sequence[int] = defaults.HIDDEN_UNITS, dropout: float = 0.0, heads: int = 2, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_counts(self, heads=heads, **{f"units[{i}]": width for i, width in enumerate(units)})
        if not units or units[-1] % heads:
            raise ValueError(f"TwoStreamMLP: heads must divide the last of the units, got {heads} and {units!r}.")
        self.units, self.dropout, self.heads = tuple(units), dropout, heads
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, may_be_flat=True)
        widths, part = (sum(self.dims), *self.units), self.units[-1] // self.heads
        self.gates = self.add_weight((2, widths[0]), "zeros", name="gates")
        self.kernel = self._add_kernel((self.heads, part, part))
        self.streams = [
            [self._add_dense(units, width, activation="relu") for units, width in zip(self.units, widths)]
            for _ in range(2)
        ]
        self.logit = self._add_dense(1, 2 * widths[-1], use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        embeddings, outputs = joined(inputs, self.dims), []
        for gate, stream in zip(ops.unstack(2 * ops.sigmoid(self.gates)), self.streams):
            x = embeddings * gate
            for layer in stream:
                x = layer(x)
                if training and self.dropout:
                    x = regularization.dropout(x, self.dropout, self.seed_generator)
            outputs.append(x)
        parts = zip(ops.split(outputs[0], self.heads, axis=1), ops.unstack(ops.convert_to_tensor(self.kernel)))
        projected = ops.concatenate([ops.matmul(part, matrix) for part, matrix in parts], axis=1)
        bilinear = ops.sum(projected * outputs[1], axis=1, keepdims=True)
        return bilinear + linear_unit(self.logit, ops.concatenate(outputs, axis=1), training)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units, "dropout": self.dropout, "heads": self.heads}
