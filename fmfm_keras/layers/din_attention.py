from typing import Any

import keras
from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.layers.base import Config, check_counts
from fmfm_keras.layers.history_attention import HistoryAttention
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor


@register
class DINAttention(HistoryAttention):
    """DIN's activation unit (Zhou et al. 2018): Σ a_i h_i, where a small MLP gives each item h_i its weight.

    For a target t, a_i = uᵀ PReLU(W [t, h_i, t ⊙ h_i] + b) + c. As in the paper, the weights need not add up to 1.
    The unit's usual fourth input, t − h_i, is left out, since W can form it.

    Args:
        units: The width of the MLP's hidden layer.
        kernel_initializer: For W, of shape `(3, dim, units)`.
        kernel_regularizer: For W.
        kernel_constraint: For W.

    Input and output: as for `TargetAttention`, with one size for the target and the items.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, units: int = 36, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, units=units)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.require_one_size()
        constant = keras.initializers.Constant
        self.kernel = self._add_kernel((3, self.dim, self.units), autocast=False)
        self.bias = self.add_weight((self.units,), "zeros", autocast=False, name="bias")
        self.leak = self.add_weight((self.units,), constant(0.25), autocast=False, name="leak")
        self.score = self.add_weight((self.units, 1), "glorot_uniform", autocast=False, name="score")
        self.score_bias = self.add_weight((1,), constant(0.1), autocast=False, name="score_bias")

    def pooled(self, targets: Tensor, items: Tensor, is_item: Tensor) -> Tensor:
        of_target, of_item, of_product = ops.unstack(ops.convert_to_tensor(self.kernel))
        # Each target makes one matrix for all its items, which spares a product of each with each.
        matrices = of_item + ops.expand_dims(targets, -1) * of_product  # (batch, candidates, dim, units)
        hidden = ops.matmul(ops.expand_dims(items, 1), matrices)
        hidden = hidden + ops.expand_dims(ops.matmul(targets, of_target) + self.bias, 2)
        # PReLU(x) is leak · x + (1 − leak) · ReLU(x), and both factors can go into u.
        leak = ops.expand_dims(self.leak, 1)
        scores = ops.matmul(hidden, leak * self.score) + ops.matmul(ops.relu(hidden), (1 - leak) * self.score)
        return ops.matmul((ops.squeeze(scores, 3) + self.score_bias) * ops.expand_dims(is_item, 1), items)

    def flops(self, features: int = 0) -> int:
        """For a history of so many `features`."""
        return 4 * self.dim * self.units + features * 2 * (self.dim * self.units + 2 * self.units + self.dim)

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units}
