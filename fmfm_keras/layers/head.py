"""What the last layers of a model share."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor


class Head(BaseLayer):
    """Adds a bias to the terms of the logit, and turns their sum into the prediction for one label."""

    initial_bias = 0.0

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("dtype", keras.config.dtype_policy().variable_dtype)
        super().__init__(**kwargs)

    def build(self, input_shape: Shape) -> None:
        if not all(isinstance(shape, list | tuple) and tuple(shape[1:]) == (1,) for shape in input_shape):
            name = type(self).__name__
            raise ValueError(
                f"{name} takes a list of (batch, 1) terms, got {input_shape}. Write {name}()([linear, pairs])."
            )
        self.bias = self.add_weight(name="bias", shape=(1,), initializer=keras.initializers.Constant(self.initial_bias))

    def call(self, terms: Sequence[Tensor]) -> Tensor:
        return self.from_logit(sum(terms, ops.convert_to_tensor(self.bias)))

    def from_logit(self, logit: Tensor) -> Tensor:
        return keras.activations.sigmoid(logit)

    @property
    def units(self) -> tuple[float, float]:
        """An offset and a factor, which turn the logit into the quantity that `explain` splits."""
        return 0.0, 1.0

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return tuple(input_shape[0])

    def flops(self, features: int = 0) -> int:
        return 0  # each term has counted its own addition
