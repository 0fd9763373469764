"""Adam on some rows of a table."""

import tensorflow as tf

from fmfm_keras.layers import fusing
from fmfm_keras.layers.base import Tensor

_SMALL_TABLE = 1 << 15  # numbers; for fewer, compiling takes longer than it saves
_NOWHERE = 2**31 - 1  # XLA drops writes past the end
_CHUNK = 1 << 15  # numbers that go through all of Adam's passes together, so that they stay in the cache
# XLA compiles for each shape, so the number of ids is rounded up: finely for the sums, which are quick to compile,
# so that most batches need no padding, and coarsely for the rest.
_FINE, _COARSE = fusing.sizes_from(64, 64), fusing.sizes_from(4, 4)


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
        self._chunk = max(_CHUNK // max(table.shape[1:].num_elements(), 16), 1)
        self._fused = fusing.fused(self._in_chunks)

    def __call__(self, gradient: tf.IndexedSlices, rate: Tensor, step: Tensor) -> None:
        ids, values, shape = gradient.indices, gradient.values, self._table.shape
        rows, places = tf.unique(ids)
        if shape.rank != 2 or shape.num_elements() < _SMALL_TABLE:
            self._update(rows, tf.math.unsorted_segment_sum(values, places, tf.size(rows)), rate, step)
            return
        count = tf.size(ids)
        chunks = tf.truncatediv(tf.minimum(count, shape[0]) + self._chunk - 1, self._chunk)
        room = self._chunk * fusing.rounded_up(chunks, _COARSE)
        padding = fusing.rounded_up(count, _FINE) - count
        ids, places = tf.pad(ids, [[0, padding]]), tf.pad(places, [[0, padding]], constant_values=_NOWHERE)
        self._fused(*_by_row(ids, places, tf.pad(values, [[0, padding], [0, 0]]), room), rate, step)

    def _in_chunks(self, rows: Tensor, sums: Tensor, rate: Tensor, step: Tensor) -> None:
        size, width = self._chunk, self._table.shape[1]
        count = tf.reduce_sum(tf.cast(rows != _NOWHERE, tf.int32))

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


@fusing.fused
def _by_row(ids: Tensor, places: Tensor, values: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows and their summed gradients, in shapes that do not depend on how many there are."""
    rows = tf.tensor_scatter_nd_update(tf.fill([room], tf.constant(_NOWHERE, ids.dtype)), places[:, None], ids)
    return rows, tf.math.unsorted_segment_sum(values, places, room)
