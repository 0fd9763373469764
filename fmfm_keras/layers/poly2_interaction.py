import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fmfm_keras import defaults, limits
from fmfm_keras.features.layout import Features, list_keys
from fmfm_keras.layers.base import KernelLayer, Tensor, check_counts, register
from fmfm_keras.layers.lookup import Read
from fmfm_keras.layers.noise import mix
from fmfm_keras.layers.pairs import PairLayer
from fmfm_keras.layers.tables import as_features


@register
class Poly2Interaction(PairLayer, KernelLayer):
    """A weight for each pair of features, in one hashed table (Chang et al. 2010): Σ x_i x_j w[hash(i, j)].

    With h(f, id) = mix(mix(f + 1) + id), the place of a pair is mix(h_i + 3·h_j) mod `hash_size`, where i is of
    the earlier field and mix is MurmurHash3's 32-bit finaliser.

    Args:
        hash_size: The weights in the table.
        pairs: The pairs of field numbers to keep. All by default.
        reduce: False returns `(batch, pairs)` in place of `(batch, 1)`.
        l2: In training, adds `l2` times the squares of a row's looked-up weights.
        kernel_initializer: For the table, of shape `(hash_size, 1)`. "zeros" by default.
        kernel_regularizer: For the whole table, which makes every step pass over it. Prefer `l2`.
        kernel_constraint: For the whole table, with the same cost.

    Input: the features of `encoder.inputs()`, or integer ids `(batch, fields)`.
    """

    default_initializer = "zeros"

    def __init__(
        self,
        hash_size: int = defaults.HASH_SIZE,
        pairs: Sequence[Sequence[int]] | None = None,
        reduce: bool = True,
        l2: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(pairs, reduce, **kwargs | {"autocast": False})
        check_counts(self, hash_size=hash_size)
        limits.require_memory(4 * hash_size, f"A table of {hash_size:,} weights", "Lower hash_size.")
        self.hash_size, self.l2 = hash_size, l2

    def build(self, input_shape: Any) -> None:
        shapes = input_shape if isinstance(input_shape, dict) else {"ids": input_shape}
        self._lists = tuple(sorted(int(found[1]) for key in shapes if (found := re.fullmatch(r"list(\d+)_ids", key))))
        single_shape = shapes.get("ids", (None, 0))
        count = len(self._lists) + (single_shape[1] or 0) if len(single_shape) == 2 else 0
        if count < 2:
            raise ValueError(
                f"Poly2Interaction takes ids of shape (batch, fields) with at least 2 fields, got {input_shape}. "
                'Write Poly2Interaction()(keras.Input((fields,), dtype="int32")).'
            )
        self._singles = np.setdiff1d(np.arange(count), self._lists).astype(np.int32)
        self._set_pairs(count)
        self._pair_numbers = np.full((count, count), -1, np.int32)
        self._pair_numbers[tuple(self._pair_array.T)] = np.arange(len(self._pair_array))
        self.kernel = self._add_kernel((self.hash_size, 1), autocast=False)

    def read(self, width: int, places: Tensor) -> Tensor:
        return tf.gather(self.kernel.value, places)

    def _terms(self, features: Features | Tensor, read: Read, training: bool) -> tuple[Tensor, Tensor]:
        """`(pairs of features, batch)` terms, and the pair of fields that each belongs to."""
        features = as_features(features, self)
        ids, values, fields = [], [], []
        if len(self._singles):
            ids.append(features["ids"])
            values.append(features.get("values", tf.ones_like(ids[0], tf.float32)))
            fields.append(self._singles)
        for number in self._lists:
            ids.append(features[list_keys(number)[0]])
            values.append(features[list_keys(number)[1]])
            fields.append(tf.fill(tf.shape(ids[-1])[1:], number))
        field = tf.concat(fields, 0)
        if self._lists:
            numbers = tf.gather(tf.gather(self._pair_numbers, field), field, axis=1)
            kept = tf.where(numbers >= 0)
            left, right, numbers = kept[:, 0], kept[:, 1], tf.gather_nd(numbers, kept)
        else:
            (left, right), numbers = self._pair_array.T, np.arange(len(self._pair_array))
        # (features, batch), so that picking the two sides moves whole rows
        hashes = tf.transpose(mix(mix(tf.cast(field + 1, tf.uint32)) + tf.cast(tf.concat(ids, 1), tf.uint32)))
        places = mix(tf.gather(hashes, left) + 3 * tf.gather(hashes, right))
        weights = read(1, tf.cast(tf.cast(places, tf.int64) % self.hash_size, tf.int32))[..., 0]
        terms = penalized = weights
        if self._lists or "values" in features:
            value = tf.transpose(tf.cast(tf.concat(values, 1), weights.dtype))
            products = tf.gather(value, left) * tf.gather(value, right)
            terms, penalized = weights * products, tf.where(products != 0, weights, 0)
        if training and self.l2 and self.trainable:
            self.add_loss(self.l2 * tf.reduce_mean(tf.reduce_sum(tf.square(penalized), 0)))
        return terms, numbers

    def pair_scores(self, inputs: Features | Tensor, training: bool = False) -> Tensor:
        terms, numbers = self._terms(inputs, self.read, training)
        scores = tf.math.unsorted_segment_sum(terms, numbers, len(self._pair_array)) if self._lists else terms
        return tf.cast(tf.transpose(scores), self.compute_dtype)

    def _total(self, inputs: Features | Tensor, training: bool) -> Tensor:
        return self.total(inputs, self.read, training)

    def total(self, inputs: Features | Tensor, read: Read, training: bool = False) -> Tensor:
        """The layer's output, with the weights that `read` gives."""
        return tf.cast(tf.reduce_sum(self._terms(inputs, read, training)[0], 0)[:, None], self.compute_dtype)

    def compute_output_spec(self, inputs: Any, training: bool = False) -> keras.KerasTensor:
        batch = keras.tree.flatten(as_features(inputs, self))[0].shape[0]
        return keras.KerasTensor((batch, self._output_width()), self.compute_dtype)

    def flops(self) -> int:
        return 2 * len(self._pair_array)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"hash_size": self.hash_size, "l2": self.l2}
