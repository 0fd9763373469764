"""Adam on some rows of a table."""

import tensorflow as tf

from fmfm_keras.layers import fusing
from fmfm_keras.layers.base import Tensor

_SMALL_TABLE = 1 << 15  # numbers; for fewer, compiling takes longer than it saves
_CHUNK = 1 << 16  # numbers that go through all of Adam's passes together, so that they stay in the cache
# XLA compiles for each shape, so shapes are rounded up: the distinct rows to a power of two, and the ids, whose
# number varies only with lists, to 64 sizes an octave, among which most batches' own size is.
_ROW_COUNTS, _ID_COUNTS = fusing.sizes_from(64, 1), fusing.sizes_from(64, 64)


class RowAdam:
    """Sums the gradients of each row, and takes one step on it. XLA does so in place."""

    def __init__(
        self,
        table: tf.Variable,
        momentum: tf.Variable,
        velocity: tf.Variable,
        beta_1: float,
        beta_2: float,
        epsilon: float,
    ) -> None:
        self._table, self._momentum, self._velocity = table, momentum, velocity
        self._beta_1, self._beta_2, self._epsilon = beta_1, beta_2, epsilon
        self._fused = fusing.fused(self._in_chunks)

    def __call__(self, gradient: tf.IndexedSlices, rate: Tensor, step: Tensor) -> None:
        shape = self._table.shape
        rows, places = tf.unique(gradient.indices)
        if shape.rank != 2 or shape.num_elements() < _SMALL_TABLE:
            self._update(rows, tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows)), rate, step)
            return
        room = fusing.rounded_up(tf.size(rows), _ROW_COUNTS)
        rows = tf.pad(rows, [[0, room - tf.size(rows)]], constant_values=shape[0])  # XLA drops writes past the end
        padding = [0, fusing.rounded_up(tf.size(places), _ID_COUNTS) - tf.size(places)]
        sums = fusing.segment_sums(tf.pad(gradient.values, [padding, [0, 0]]), tf.pad(places, [padding]), room)
        self._fused(rows, sums, rate, step)

    def _in_chunks(self, rows: Tensor, sums: Tensor, rate: Tensor, step: Tensor) -> None:
        length, width = self._table.shape
        size = tf.minimum(1 << max(_CHUNK // width, 1).bit_length() - 1, tf.size(rows))
        count = tf.reduce_sum(tf.cast(rows < length, tf.int32))

        def chunk(start: Tensor) -> list[Tensor]:
            self._update(tf.slice(rows, [start], [size]), tf.slice(sums, [start, 0], [size, width]), rate, step)
            return [start + size]

        tf.while_loop(lambda start: start < count, chunk, [0])

    def _update(self, rows: Tensor, sums: Tensor, rate: Tensor, step: Tensor) -> None:
        first, second = tf.gather(self._momentum, rows), tf.gather(self._velocity, rows)
        first += (1 - self._beta_1) * (sums - first)
        second += (1 - self._beta_2) * (tf.square(sums) - second)
        size = rate * tf.sqrt(1 - self._beta_2**step) / (1 - self._beta_1**step)
        self._momentum.scatter_update(tf.IndexedSlices(first, rows))
        self._velocity.scatter_update(tf.IndexedSlices(second, rows))
        self._table.scatter_sub(tf.IndexedSlices(size * first / (tf.sqrt(second) + self._epsilon), rows))
