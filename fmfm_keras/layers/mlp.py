from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.core.protocol import Growth, has_known_call, register
from fmfm_keras.embedding import regularization
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts, linear_unit
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.tensor import Tensor


@register
class MLP(BaseLayer):
    """The deep term of Wide & Deep and DeepFM: ReLU layers over the embeddings side by side, then one linear unit.

    Args:
        units: The width of each hidden layer.
        dropout: After each hidden layer.
        kernel_initializer: For each `Dense` layer.
        kernel_regularizer: For each `Dense` layer.
        kernel_constraint: For each `Dense` layer.

    Input: `(batch, width)`, `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`.
    Output: `(batch, 1)`.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, units: Sequence[int] = defaults.HIDDEN_UNITS, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, **{f"units[{i}]": width for i, width in enumerate(units)})
        self.units, self.dropout = tuple(units), dropout
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, may_be_flat=True)
        widths = (sum(self.dims), *self.units)
        self.hidden = [self._add_dense(units, width, activation="relu") for units, width in zip(self.units, widths)]
        self.logit = self._add_dense(1, widths[-1], use_bias=False)

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        x = joined(inputs, self.dims)
        for layer in self.hidden:
            x = layer(x)
            if training and self.dropout:
                x = regularization.dropout(x, self.dropout, self.seed_generator)
        return linear_unit(self.logit, x, training)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def sparsity(self) -> dict[str, float]:
        if not self._is_prunable:
            return {}
        return {
            "mlp": 1 - self._weights_of([int(used.sum()) for used in self._used_units()]) / self._weights_of(self.units)
        }

    def prune(self, sparsity: Mapping[str, float]) -> None:
        """Zeroes whole hidden units, the same share of each layer's."""
        if not self._is_prunable:
            return
        widths, allowed = np.array(self.units), (1 - sparsity["mlp"]) * self._weights_of(self.units) + 1e-6
        choices = (np.maximum(widths * step // widths.max(), 1) for step in range(widths.max(), 0, -1))
        kept = next((units for units in choices if self._weights_of(units) <= allowed), np.ones_like(widths))
        for layer, following, count in zip(self.hidden, [*self.hidden[1:], self.logit], widths - kept):
            into, bias, out = (np.array(weight.numpy()) for weight in (layer.kernel, layer.bias, following.kernel))
            weak = np.argsort(np.linalg.norm(into, axis=0) * np.linalg.norm(out, axis=1), kind="stable")[:count]
            into[:, weak], bias[weak], out[weak] = 0, 0, 0
            for variable, values in ((layer.kernel, into), (layer.bias, bias), (following.kernel, out)):
                variable.assign(values)

    def compacted(self) -> Self | None:
        if not has_known_call(self) or not self._is_prunable:
            return None
        used = self._used_units()
        if all(units.all() for units in used) or not all(units.any() for units in used):
            return None
        weights, inputs = [], np.ones(sum(self.dims), bool)
        for dense, units in zip(self.hidden, used):
            weights += [dense.kernel.numpy()[inputs][:, units], dense.bias.numpy()[units]]
            inputs = units
        weights.append(self.logit.kernel.numpy()[inputs])
        return self._copy_with([(None, dim) for dim in self.dims], weights, units=[int(units.sum()) for units in used])

    def hand_weights_to(self, copy: MLP, growth: Growth) -> None:
        """Each of its inputs may have grown at its end, and more may follow them."""
        if not growth.added:
            return super().hand_weights_to(copy, growth)
        first, *rest = self.get_weights()
        kernel, starts = np.array(copy.get_weights()[0]), np.cumsum([0, *copy.dims])
        kernel[np.concatenate([start + np.arange(dim) for start, dim in zip(starts, self.dims)])] = first
        copy.set_weights([kernel, *rest])

    @property
    def _is_prunable(self) -> bool:
        return bool(self.units) and not self.logit.quantization_mode

    def _used_units(self) -> list[np.ndarray]:
        """For each hidden layer, which of its units the next layer reads."""
        return [dense.kernel.numpy().any(axis=1) for dense in (*self.hidden[1:], self.logit)]

    def _weights_of(self, units: Sequence[int] | np.ndarray) -> int:
        return int(np.dot([sum(self.dims), *units], [*units, 1]))

    def get_config(self) -> Config:
        return super().get_config() | {"units": self.units, "dropout": self.dropout}
