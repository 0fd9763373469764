from typing import Any

from fmfm_keras.core.protocol import Role, register
from fmfm_keras.layers.base import Config
from fmfm_keras.layers.head import Head
from fmfm_keras.tensor import Tensor


@register
class PredictedNumber(Head):
    """The head of a regression: mean + scale · (bias + Σ terms). It computes in float32 under mixed precision.

    Args:
        mean: Start from the label's mean.
        scale: Start from half the label's standard deviation. The terms then have the size of a logit's, so the
            same learning rate and penalty suit them.

    Input: a list of `(batch, 1)` terms. Output: `(batch, 1)`.
    """

    role = Role.HEAD

    def __init__(self, mean: float = 0.0, scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mean, self.scale = mean, scale

    def from_logit(self, logit: Tensor) -> Tensor:
        return self.mean + self.scale * logit

    @property
    def units(self) -> tuple[float, float]:
        return self.mean, self.scale

    def get_config(self) -> Config:
        return super().get_config() | {"mean": self.mean, "scale": self.scale}
