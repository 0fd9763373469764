"""The weights of a table's `l2`."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from fmfm_keras.layers.base import Tensor
from fmfm_keras.layers.lookup import Group, Lookup


class Penalty:
    """A looked-up row v adds `factor · weight · ‖v‖²`, where its weight is the rows in the data over its count.

    The weights are no Keras weights, so `count_params` is true.
    """

    def __init__(self, l2: float, lookup: Lookup) -> None:
        with tf.init_scope():
            self.l2, self.factor = l2, tf.Variable(l2, trainable=False, dtype=tf.float64)
        rows, counts = lookup.layout.rows, lookup.layout.counts
        self.set_weights(lookup.join([rows / np.maximum(part, 1) for part in counts]) if l2 and counts else {})

    def set_weights(self, arrays: Mapping[int, np.ndarray]) -> None:
        """An array for each table, by its width. With none, every row weighs 1."""
        self.arrays = {width: weights.astype(np.float32) for width, weights in arrays.items()}
        with tf.init_scope():
            self._tensors = {width: tf.constant(np.pad(weights, (1, 0))) for width, weights in self.arrays.items()}

    def at(self, group: Group) -> tuple[Tensor, Tensor]:
        """A vector of weights, and the place in it of each of the group's rows. The first weight is the filling's."""
        weights, places = (self._tensors[group.width], group.places + 1) if self._tensors else ([0.0, 1.0], 1)
        places = places if group.real is None else tf.where(group.real, places, 0)
        return tf.convert_to_tensor(weights), tf.convert_to_tensor(places)
