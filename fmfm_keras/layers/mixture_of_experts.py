from collections.abc import Sequence
from typing import Any

from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.tensor import Tensor


@register
class MixtureOfExperts(BaseLayer):
    """The shared part of MMoE (Ma et al. 2018): for each task t, Σ_e softmax(x G_t)_e · ReLU(x W_e + b_e).

    x is the embeddings side by side. Each task mixes the same experts by a gate of its own.

    Args:
        tasks: The number of outputs.
        experts: The number of experts.
        units: The width of an expert.
        kernel_initializer: For the experts and the gates.
        kernel_regularizer: For the experts and the gates.
        kernel_constraint: For the experts and the gates.

    Input: `(batch, width)`, `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`.
    Output: a list with a `(batch, units)` for each task.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, tasks: int = 2, experts: int = 4, units: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, tasks=tasks, experts=experts, units=units)
        self.tasks, self.experts, self.units = tasks, experts, units

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, may_be_flat=True)
        self.all_experts = self._add_dense(self.experts * self.units, sum(self.dims), activation="relu")
        self.all_gates = self._add_dense(self.tasks * self.experts, sum(self.dims), use_bias=False)

    def call(self, inputs: Embeddings) -> list[Tensor]:
        x = joined(inputs, self.dims)
        experts = backend.split(self.all_experts(x), [self.units] * self.experts, axis=1)
        scores = backend.split(self.all_gates(x), [self.experts] * self.tasks, axis=1)
        return [gated_sum(own, experts) for own in scores]

    def compute_output_shape(self, input_shape: Shape) -> list[tuple[int | None, ...]]:
        return [(batch_of(input_shape), self.units)] * self.tasks

    def flops(self, features: int = 0) -> int:
        return 2 * self.count_params() + 2 * self.tasks * self.experts * self.units

    def get_config(self) -> Config:
        return super().get_config() | {"tasks": self.tasks, "experts": self.experts, "units": self.units}


def gated_sum(scores: Tensor, experts: Sequence[Tensor]) -> Tensor:
    """The experts' outputs, weighted by the softmax of a gate's `(batch, experts)` scores."""
    shares = backend.split(ops.softmax(scores), [1] * len(experts), axis=1)
    first, *rest = (share * expert for share, expert in zip(shares, experts))
    return sum(rest, first)
