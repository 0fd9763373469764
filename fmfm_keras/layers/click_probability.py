from typing import Any

from fmfm_keras.core.protocol import Role, register
from fmfm_keras.layers.base import Config
from fmfm_keras.layers.head import Head


@register
class ClickProbability(Head):
    """The sigmoid of a bias plus the terms of the logit. It computes in float32 under mixed precision.

    Keep it last in the model: cross-entropy uses the logit only while the sigmoid is the last op.

    Args:
        initial_bias: Start from the logit of the click rate.

    Input: a list of `(batch, 1)` terms. Output: `(batch, 1)`.
    """

    role = Role.HEAD

    def __init__(self, initial_bias: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial_bias = initial_bias

    def get_config(self) -> Config:
        return super().get_config() | {"initial_bias": self.initial_bias}
