"""The loss of each kind of label."""

import math
from typing import Any

import keras
from keras import ops

from fmfm_keras.core.protocol import register
from fmfm_keras.features import FieldEncoder
from fmfm_keras.tensor import Tensor


@register
class SampledCrossentropy(keras.losses.Loss):
    """Cross-entropy for data that kept only `rate` of its negative rows.

    It scores p / (p + rate·(1 − p)), the chance of a click among the kept rows. So the model learns p, the
    chance among all rows, and its weights hold the correction: there is nothing to apply later, or twice.
    """

    def __init__(self, rate: float = 1.0, name: str = "loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.rate = rate

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        loss = ops.binary_crossentropy(y_true, y_pred)
        if self.rate != 1:
            loss += ops.log(y_pred + self.rate * (1 - y_pred)) - (1 - y_true) * math.log(self.rate)
        return ops.mean(loss, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"rate": self.rate}


@register
class ScaledSquaredError(keras.losses.Loss):
    """Half the squared error in units of `deviation`, so that a number weighs as a click does, whatever its unit."""

    def __init__(self, deviation: float = 1.0, name: str = "loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.deviation = deviation

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return 0.5 * ops.mean(ops.square((y_true - y_pred) / self.deviation), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"deviation": self.deviation}


def losses_for(encoder: FieldEncoder, kept_rate: float) -> dict[str, keras.losses.Loss]:
    """For each label. The first one's corrects for down-sampling, and the rows' weights do so for the others."""
    losses = {}
    for number, label in enumerate(encoder.schema.targets):
        if label.is_probability:
            losses[label.name] = SampledCrossentropy(1.0 if number else kept_rate)
        else:
            losses[label.name] = ScaledSquaredError(encoder.deviation_of(label.name))
    return losses
