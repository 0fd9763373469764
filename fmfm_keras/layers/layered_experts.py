from typing import Any

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers.base import BaseLayer, Config, check_counts
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.layers.mixture_of_experts import gated_sum
from fmfm_keras.tensor import Tensor


@register
class LayeredExperts(BaseLayer):
    """PLE's progressive layered extraction (Tang et al. 2020): experts that all tasks share, and some for each alone.

    There is a stream for each task, and a shared one. At each level a stream has its own experts, ReLU(x W + b).
    A task's gate mixes its experts with the shared ones, and the shared stream's gate mixes all. At first each x is
    the embeddings side by side.

    Args:
        tasks: The number of outputs.
        experts: In each stream, at each level.
        units: The width of an expert.
        depth: The number of levels.
        kernel_initializer: For the experts and the gates.
        kernel_regularizer: For the experts and the gates.
        kernel_constraint: For the experts and the gates.

    Input: `(batch, width)`, `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`.
    Output: a list with a `(batch, units)` for each task.
    """

    default_initializer = "glorot_uniform"

    def __init__(self, tasks: int = 2, experts: int = 2, units: int = 64, depth: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(self, tasks=tasks, experts=experts, units=units, depth=depth)
        self.tasks, self.experts, self.units, self.depth = tasks, experts, units, depth

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape, may_be_flat=True)
        widths, streams = (sum(self.dims), *[self.units] * (self.depth - 1)), self.tasks + 1
        self.all_experts = [
            [self._add_dense(self.experts * self.units, width, activation="relu") for _ in range(streams)]
            for width in widths
        ]
        choices = [2 * self.experts] * self.tasks + [streams * self.experts]
        self.gates = [  # nothing reads the shared stream after the last level
            [self._add_dense(count, width, use_bias=False) for count in choices[: self.tasks + (level < self.depth)]]
            for level, width in enumerate(widths, 1)
        ]

    def call(self, inputs: Embeddings) -> list[Tensor]:
        streams = [joined(inputs, self.dims)] * (self.tasks + 1)
        for experts, gates in zip(self.all_experts, self.gates):
            outputs = [backend.split(own(x), [self.units] * self.experts, axis=1) for own, x in zip(experts, streams)]
            choices = [[*own, *outputs[-1]] for own in outputs[:-1]] + [[each for own in outputs for each in own]]
            streams = [gated_sum(gate(x), own) for gate, x, own in zip(gates, streams, choices)]
        return streams

    def compute_output_shape(self, input_shape: Shape) -> list[tuple[int | None, ...]]:
        return [(batch_of(input_shape), self.units)] * self.tasks

    def flops(self, features: int = 0) -> int:
        return 2 * self.count_params() + 2 * self.units * sum(gate.units for level in self.gates for gate in level)

    def get_config(self) -> Config:
        options = ("tasks", "experts", "units", "depth")
        return super().get_config() | {name: getattr(self, name) for name in options}
