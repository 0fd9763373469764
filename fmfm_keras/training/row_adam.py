"""Adam on some rows of a table."""

import tensorflow as tf

from fmfm_keras.layers import fusing
from fmfm_keras.layers.base import Tensor

_SMALL_TABLE = 1 << 15  # numbers; passing over so few costs less than compiling
_CHUNK = 1 << 15  # numbers that go through all of Adam's passes together, so that they stay in the cache
_NOWHERE = 2**31 - 1  # XLA drops writes past the end
# XLA compiles for each shape, so sizes are rounded up. The sums are quick to compile, so the ids are rounded finely
# enough for most batches to need no padding.
_ID_COUNTS, _CHUNK_COUNTS = fusing.sizes_from(64, 64), fusing.sizes_from(4, 1)


class RowAdam:
    """Sums the gradients of each row, and takes one step on it: for a large table in place, through XLA."""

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
        self._length, *self._row_shape = table.shape
        self._chunk = max(_CHUNK // max(table.shape[1:].num_elements(), 16), 1)
        self._fused = fusing.fused(self._in_chunks)

    def __call__(self, gradient: tf.IndexedSlices, rate: Tensor, step: Tensor) -> None:
        ids, values, length = gradient.indices, gradient.values, self._length
        if self._table.shape.num_elements() < _SMALL_TABLE:
            sums, uses = (
                tf.math.unsorted_segment_sum(part, ids, length) for part in (values, tf.ones_like(ids, tf.int32))
            )
            used = tf.reshape(tf.cast(uses > 0, sums.dtype), [length] + [1] * len(self._row_shape))
            self._update(tf.range(length), sums, rate, step, used)
            return
        count, distinct, places = tf.size(ids), length, tf.cast(ids, tf.int32)
        if (ids.shape[0] or 0) < length:  # else each row can keep its own place
            rows, places = tf.unique(ids)
            # Where XLA compiles a whole step with lists, Unique also takes in what lies past the last id.
            distinct, places = tf.minimum(tf.size(rows), length), places[:count]
        chunks = tf.truncatediv(distinct + self._chunk - 1, self._chunk)  # XLA cannot bound //
        padding = [[0, fusing.rounded_up(count, _ID_COUNTS) - count]]
        rows, sums = _by_row(
            tf.pad(ids, padding),
            tf.pad(places, padding, constant_values=_NOWHERE),
            tf.pad(values, padding + [[0, 0]] * len(self._row_shape)),
            self._chunk * fusing.rounded_up(chunks, _CHUNK_COUNTS),
        )
        self._fused(rows, sums, chunks * self._chunk, rate, step)

    def _in_chunks(self, rows: Tensor, sums: Tensor, count: Tensor, rate: Tensor, step: Tensor) -> None:
        def chunk(start: Tensor) -> list[Tensor]:
            own = tf.slice(sums, [start] + [0] * len(self._row_shape), [self._chunk, *self._row_shape])
            self._update(tf.slice(rows, [start], [self._chunk]), own, rate, step)
            return [start + self._chunk]

        tf.while_loop(lambda start: start < count, chunk, [0])

    def _update(self, rows: Tensor, sums: Tensor, rate: Tensor, step: Tensor, used: Tensor = 1.0) -> None:
        """`used` is 0 for the rows that are to stay as they are."""
        first, second = tf.gather(self._momentum, rows), tf.gather(self._velocity, rows)
        first += used * (1 - self._beta_1) * (sums - first)
        second += used * (1 - self._beta_2) * (tf.square(sums) - second)
        size = used * rate * tf.sqrt(1 - self._beta_2**step) / (1 - self._beta_1**step)
        self._momentum.scatter_update(tf.IndexedSlices(first, rows))
        self._velocity.scatter_update(tf.IndexedSlices(second, rows))
        floor = self._epsilon + (1 - used)  # an epsilon of 0 must not make an unused row 0 / 0
        self._table.scatter_sub(tf.IndexedSlices(size * first / (tf.sqrt(second) + floor), rows))


@fusing.fused
def _by_row(ids: Tensor, places: Tensor, values: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows and their summed gradients, with room for `room` of them."""
    rows = tf.tensor_scatter_nd_update(tf.fill([room], tf.constant(_NOWHERE, ids.dtype)), places[:, None], ids)
    return rows, tf.math.unsorted_segment_sum(values, places, room)
