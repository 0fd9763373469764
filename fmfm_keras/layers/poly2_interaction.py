import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras import defaults, limits
from fmfm_keras.core import backend
from fmfm_keras.core.layout import Features, list_keys
from fmfm_keras.core.protocol import Growth, Role, register
from fmfm_keras.embedding.tables import mark_as_table, read_rows
from fmfm_keras.layers.base import BaseLayer, Config, check_counts
from fmfm_keras.layers.field_pairs import FieldPairs, Pairs, checked_pairs
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.layers.poly2_blocks import Blocks
from fmfm_keras.layers.poly2_table import CrossTable, Side
from fmfm_keras.layers.table_layer import as_ids
from fmfm_keras.tensor import Tensor


@register
class Poly2Interaction(BaseLayer):
    """A weight for each pair of features, in one hashed table (Chang et al. 2010): Σ x_i x_j w[hash(i, j)].

    With h(f, id) = mix(mix(f + 1) + id), the place of a pair is mix(h_i + 3·h_j) mod `hash_size`, where i is of
    the earlier field and mix is MurmurHash3's 32-bit finaliser.

    Args:
        hash_size: The weights in the table.
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.
        l2: In training, adds `l2` times the squares of a row's looked-up weights.
        growth: Set by a warm start. The pairs with a new token get weights of their own, after the table's.
        kernel_initializer: For the table, of shape `(hash_size, 1)`. "zeros" by default.
        kernel_regularizer: For the whole table, which makes every step pass over it. Prefer `l2`.
        kernel_constraint: For the whole table, with the same cost.

    Input: the features of `encoder.inputs()`, or integer ids `(batch, fields)`.
    """

    default_initializer = "zeros"

    def __init__(
        self,
        hash_size: int = defaults.HASH_SIZE,
        pairs: Pairs | None = None,
        reduce: bool = True,
        l2: float = 0.0,
        growth: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.pairs, self.reduce = checked_pairs(self, pairs), reduce
        self.role = Role.CROSSES if reduce else None
        check_counts(self, hash_size=hash_size)
        backend.require_device_memory(4 * hash_size, f"A table of {hash_size:,} weights", "Lower hash_size.")
        self.hash_size, self.l2 = hash_size, l2
        self._table = CrossTable(hash_size, **growth or {})

    def build(self, input_shape: Shape | Mapping[str, Shape]) -> None:
        shapes = input_shape if isinstance(input_shape, Mapping) else {"ids": input_shape}
        self._lists = tuple(number for number in range(limits.MAX_FIELDS) if list_keys(number)[0] in shapes)
        single_shape = shapes.get("ids", (None, 0))
        count = len(self._lists) + (single_shape[1] or 0) if len(single_shape) == 2 else 0
        if count < 2:
            raise ValueError(
                f"Poly2Interaction takes ids of shape (batch, fields) with at least 2 fields, got {input_shape}. "
                'Write Poly2Interaction()(keras.Input((fields,), dtype="int32")).'
            )
        self.field_pairs = FieldPairs(self, self.pairs, count)
        self._blocks = Blocks(self.field_pairs.array, count, self._lists)
        self.kernel = self._add_kernel((self._table.size, 1), autocast=False)
        mark_as_table(self.kernel)
        self.generations = None
        if self._table.has_grown:
            shape = (self._table.features,)
            self.generations = self.add_weight(
                shape, "zeros", "float32", trainable=False, autocast=False, name="generations"
            )
        if backend.IS_TENSORFLOW and self._lists:  # XLA would compile anew for each length of a list
            self.supports_jit = False

    def _terms(self, inputs: Features | Tensor, training: bool) -> list[Tensor]:
        """For each block, a `(columns, batch)` whose rows sum to the pairs' scores."""
        features = inputs if isinstance(inputs, dict) else {"ids": inputs}

        def side(ids: Tensor, values: Tensor | None, fields: Sequence[int]) -> Side:
            values = None if values is None else ops.cast(values, self.variable_dtype)
            return self._table.side(as_ids(ids, self), values, fields, self.generations)

        sides = {f: side(features[list_keys(f)[0]], features[list_keys(f)[1]], [f]) for f in self._lists}
        singles = side(features["ids"], features.get("values"), self._blocks.singles) if self._blocks.singles else None
        terms, penalties = [], []
        for first, second in self._blocks.sides(singles, sides):
            weights, squares = self._table.weights(first, second, functools.partial(read_rows, self.kernel))
            if (products := first.times(second)) is not None:
                weights, squares = weights * products, squares * ops.cast(ops.not_equal(products, 0), squares.dtype)
            terms.append(weights if len(weights.shape) == 2 else ops.sum(weights, axis=0))
            penalties.append(ops.sum(squares))
        if training and self.l2 and self.trainable:
            self.add_loss(self.l2 * sum(penalties) / ops.cast(ops.shape(terms[0])[1], self.variable_dtype))
        return terms

    def call(self, inputs: Features | Tensor, training: bool = False) -> Tensor:
        if not self.reduce:
            return self.field_pairs.output(self.pair_scores(inputs, training), reduce=False)
        total = sum(ops.sum(terms, axis=0) for terms in self._terms(inputs, training))
        return ops.cast(ops.expand_dims(total, 1), self.compute_dtype)

    def pair_scores(self, inputs: Features | Tensor, training: bool = False) -> Tensor:
        features = inputs if isinstance(inputs, dict) else {"ids": inputs}
        lengths = {f: ops.shape(features[list_keys(f)[0]])[1] for f in self._lists}
        by_pair = self._blocks.by_pair(self._terms(inputs, training), lengths)
        return ops.cast(ops.transpose(by_pair), self.compute_dtype)

    def grown_config(self, growth: Growth) -> Config:
        """An added field gets no pairs, since the places that they would hash to are trained already."""
        pairs = {"pairs": list(self.pairs or self.field_pairs)} if growth.added else {}
        return self.get_config() | {"growth": self._table.grown(growth).growth(), **pairs}

    def hand_weights_to(self, copy: Poly2Interaction, growth: Growth) -> None:
        added = copy.kernel.shape[0] - self.kernel.shape[0]
        copy.kernel.assign(np.pad(self.kernel.numpy(), [(0, added), (0, 0)]))
        if copy.generations is not None:
            old = None if self.generations is None else self.generations.numpy()
            copy.generations.assign(self._table.grown_generations(old, growth))

    def compute_output_spec(self, inputs: Features | Tensor, training: bool = False) -> keras.KerasTensor:
        features = inputs if isinstance(inputs, dict) else {"ids": inputs}
        ids = as_ids(features["ids" if self._blocks.singles else list_keys(self._lists[0])[0]], self)
        return keras.KerasTensor((ids.shape[0], 1 if self.reduce else len(self.field_pairs)), self.compute_dtype)

    def flops(self, features: int = 0) -> int:
        return 2 * len(self.field_pairs)

    def get_config(self) -> Config:
        return super().get_config() | {
            "hash_size": self.hash_size,
            "pairs": self.pairs and list(self.pairs),
            "reduce": self.reduce,
            "l2": self.l2,
            "growth": self._table.growth(),
        }
