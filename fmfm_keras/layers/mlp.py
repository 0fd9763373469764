from collections.abc import Sequence
from typing import Any

import keras

from fmfm_keras import defaults
from fmfm_keras.layers import forms, noise
from fmfm_keras.layers.base import Embeddings, KernelLayer, Tensor, TermLayer, check_counts, register


@register
class MLP(TermLayer, KernelLayer):
    """The deep term of Wide & Deep and DeepFM: ReLU layers over the embeddings side by side, then one linear unit.

    Args:
        units: The width of each hidden layer.
        dropout: After each hidden layer.
        kernel_initializer: For each `Dense` layer.
        kernel_regularizer: For each `Dense` layer.
        kernel_constraint: For each `Dense` layer.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`. Output: `(batch, 1)`.
    """

    def __init__(self, units: Sequence[int] = defaults.HIDDEN_UNITS, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, **{f"units[{i}]": width for i, width in enumerate(units)})
        self.units, self.dropout = tuple(units), dropout
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        widths = (sum(self.dims), *self.units)
        self.hidden = [self._dense(units, width, activation="relu") for units, width in zip(self.units, widths)]
        self.logit = self._dense(1, widths[-1], use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        x = self._flat(inputs)
        for layer in self.hidden:
            x = layer(x)
            if training and self.dropout:
                x = noise.dropout(x, self.dropout, noise.draw_seeds(1, self.seed_generator))
        return forms.unit(self.logit, x, training)

    def flops(self) -> int:
        return 2 * self.count_params()

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "dropout": self.dropout}
