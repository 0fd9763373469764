"""`BaseLayer`: what every layer of the package can say of itself, and Keras's three options for a kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.protocol import Growth, Role, copy_weights
from fmfm_keras.core.subgraphs import StandIn
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor

type Config = dict[str, Any]

type Initializer = str | keras.initializers.Initializer | Config | None
type Regularizer = str | keras.regularizers.Regularizer | Config | None
type Constraint = str | keras.constraints.Constraint | Config | None

type Store = Callable[[np.ndarray], Tensor]
"""Puts an array into an export."""


class BaseLayer(keras.layers.Layer):
    """Its methods are the questions of `cost`, `Prune`, a warm start and `export`, with the safe answers.

    Attributes:
        role: Its part in a shallow model, if it has one. Ask with `role_of`.
        default_initializer: A layer that names one takes `kernel_initializer`, `kernel_regularizer` and
            `kernel_constraint`.
    """

    role: Role | None = None
    default_initializer: ClassVar[str | None] = None

    def __init__(self, **kwargs: Any) -> None:
        names = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
        options = [kwargs.pop(name, None) for name in names if self.default_initializer]
        super().__init__(**kwargs)
        if options:
            initializer, regularizer, constraint = options
            self.kernel_initializer = keras.initializers.get(initializer or self.default_initializer)
            self.kernel_regularizer = keras.regularizers.get(regularizer)
            self.kernel_constraint = keras.constraints.get(constraint)

    def compute_mask(self, inputs: object, previous_mask: object) -> None:
        return None

    def get_config(self) -> Config:
        return super().get_config() | (self._kernel_options() if self.default_initializer else {})

    # Cost

    def flops(self, features: int = 0) -> int:
        """Multiplications and additions for one example, which has so many `features` in the mean."""
        return 2 * self.count_params() if self.weights else 0

    def numbers_per_example(self) -> int:
        """In the largest tensor that it makes from a table. It decides how many examples make a good batch."""
        return 0

    def embedding_dims(self) -> dict[str, int]:
        """Each field's embedding size, if the layer looks embeddings up."""
        return {}

    # Pruning and serving

    def sparsity(self) -> dict[str, float]:
        """The share of its "pairs" or its "mlp" weights that is pruned. Empty for a layer that cannot be pruned."""
        return {}

    def prune(self, sparsity: Mapping[str, float]) -> None:
        """Zero the weakest of its weights, up to these shares."""

    def compacted(self) -> Self | None:
        """A smaller layer with the same output, without what was pruned, if there is one."""
        return None

    def for_serving(self, store: Store) -> StandIn | None:
        """A cheaper way to compute its output in an export, if it has one."""
        compacted = self.compacted()
        return compacted and (compacted.for_serving(store) or compacted)

    # Warm starts

    def grown_config(self, growth: Growth) -> Config:
        """The config of its copy in a warm start."""
        return self.get_config()

    def hand_weights_to(self, copy: Self, growth: Growth) -> None:
        """Give that copy the weights with which it predicts as this layer does."""
        copy_weights(self, copy)

    # For subclasses

    def _add_kernel(
        self, shape: Sequence[int], initializer: Initializer = None, name: str = "kernel", **kwargs: Any
    ) -> keras.Variable:
        size = math.prod(map(int, shape))
        backend.require_device_memory(4 * size, f"A kernel of {size:,} weights", "Use smaller sizes, or fewer pairs.")
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer or self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            **kwargs,
        )

    def _add_dense(self, units: int, width: int, **options: Any) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            units, dtype=self.dtype_policy, trainable=self.trainable, **self._kernel_options(), **options
        )
        layer.build((None, width))
        return layer

    def _kernel_options(self) -> Config:
        """Serialized, also for a sublayer: an initializer repeats its draws, so each needs its own copy."""
        return {
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
        }

    def _copy_with(self, input_shape: Shape, weights: Sequence[np.ndarray], **changes: object) -> Self:
        """A built layer of the same class, with some options changed."""
        copy = type(self).from_config(self.get_config() | changes)
        copy.build(input_shape)
        copy.set_weights([values.reshape(weight.shape) for values, weight in zip(weights, copy.weights, strict=True)])
        return copy


def check_counts(layer: keras.layers.Layer, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{type(layer).__name__}: {name} must be a whole number, 1 or more, got {count!r}.")


def linear_unit(dense: keras.layers.Dense, x: Tensor, training: bool) -> Tensor:
    """`dense(x)`, for one unit with no bias, with a faster gradient."""
    if not training or dense.quantization_mode:
        return dense(x)
    return quadratic_forms.linear_form(x, ops.cast(dense.kernel, x.dtype), training)
