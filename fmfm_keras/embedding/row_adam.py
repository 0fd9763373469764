"""Adam on the rows of a table that a sparse gradient names. Only TensorFlow has such gradients."""

from collections.abc import Callable, Sequence

import keras

from fmfm_keras.core import backend, tensorflow_only
from fmfm_keras.core.tensorflow_only import as_graph, can_fuse, rounded_up
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

_SMALL_TABLE = 1 << 15  # numbers; updating so few costs less than compiling the update
_CHUNK = 1 << 15  # numbers that go through all of Adam's passes together, so that they stay in the cache
_NOWHERE = 2**31 - 1  # XLA drops writes past the end

type AdamStep = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
"""From some rows' gradients, their two moments and the step size, to the new moments and the rows' change."""


class Scratches:
    """For each weight, a number for each of its rows, in which a step finds the ids that are equal.

    They hold nothing from step to step, so they are not saved.
    """

    def __init__(self, weights: Sequence[keras.Variable]) -> None:
        # To scatter into an integer variable, a GPU copies all of it to the host and back. float32 would round.
        dtype = tf.int32 if tensorflow_only.is_on_cpu() else tf.float64
        with tf.init_scope():
            self._variables = [tf.Variable(tf.zeros(weight.shape[:1], dtype), trainable=False) for weight in weights]

    def of(self, index: int) -> tf.Variable:
        return self._variables[index]


def local_copies(weight: keras.Variable | tf.Variable, *others: keras.Variable | tf.Variable) -> list[tf.Variable]:
    """Under a strategy, each device's copy of a weight is updated by itself. These are that device's variables."""
    weight, *rest = (part.value if isinstance(part, keras.Variable) else part for part in (weight, *others))
    found = [weight]
    for variable in rest:
        copies = tf.distribute.get_strategy().experimental_local_results(variable)
        found.append(next((copy for copy in copies if copy.device == weight.device), copies[0]))
    return found


def dense_step(
    weight: tf.Variable, moments: Sequence[tf.Variable], gradient: Tensor, size: Tensor, *betas_and_epsilon: float
) -> None:
    """Adam in place. Plain ops would hold three more copies of the weight. `size` has the correction in it already."""
    numbers = dict(zip(("beta1", "beta2", "epsilon"), betas_and_epsilon), beta1_power=0, beta2_power=0)
    options = {name: tf.constant(number, gradient.dtype) for name, number in numbers.items()}
    first, second = (moment.handle for moment in moments)
    tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=first, v=second, lr=size, grad=gradient, **options)


class RowAdam:
    """Sums the gradients of each row, and takes one step on it.

    Every shape follows from the number of ids, never from how many are distinct. So nothing waits for the host, and
    XLA needs no `tf.unique`, which it would turn into a loop over the ids.
    """

    def __init__(
        self, table: tf.Variable, moments: Sequence[tf.Variable], scratch: tf.Variable, adam: AdamStep
    ) -> None:
        self._table, self._moments, self._scratch, self._adam = table, moments, scratch, adam
        self._row_shape = list(table.shape[1:])
        self._chunk = max(_CHUNK // max(table.shape[1:].num_elements(), 16), 1)

    def __call__(self, gradient: tf.IndexedSlices, step_size: Tensor) -> None:
        ids, values = tf.cast(gradient.indices, backend.index_dtype()), gradient.values
        length, count = self._table.shape[0], tf.size(ids, ids.dtype)
        if self._table.shape.num_elements() < _SMALL_TABLE:
            self._step(tf.range(length, dtype=ids.dtype), tf.math.unsorted_segment_sum(values, ids, length), step_size)
        elif can_fuse("fused update"):
            if ids.shape[0] is None:  # rounded finely enough for most batches to need no padding
                padding = [[0, rounded_up(count, 64, 64) - count]]
                ids = tf.pad(ids, padding, constant_values=_NOWHERE)
                values = tf.pad(values, padding + [[0, 0]] * len(self._row_shape))
            as_graph(self._in_chunks, fused=True)(ids, values, step_size)
        else:
            # Each use of a row computes the same new values, so it does not matter whose write comes last.
            owners = self._owners(ids)
            sums = tf.gather(tf.math.unsorted_segment_sum(values, owners, count), owners)
            stepped = tf.gather(self._table, ids) - self._step_moments(ids, sums, step_size)
            self._table.scatter_update(tf.IndexedSlices(stepped, ids))

    def _owners(self, ids: Tensor) -> Tensor:
        """For each id, the place of the one among its equals that stands for them all."""
        places = tf.cast(tf.range(tf.size(ids, ids.dtype)), self._scratch.dtype)
        self._scratch.scatter_update(tf.IndexedSlices(places, ids))
        return tf.cast(tf.gather(self._scratch, ids), ids.dtype)

    def _in_chunks(self, ids: Tensor, values: Tensor, step_size: Tensor) -> None:
        """Steps on each distinct row once, and in place."""
        owners, is_id = self._owners(ids), ids != _NOWHERE
        is_owner = tf.cast((owners == tf.range(tf.size(ids))) & is_id, tf.int32)
        places = tf.where(is_id, tf.gather(tf.cumsum(is_owner, exclusive=True), owners), _NOWHERE)
        room = tf.minimum(tf.size(ids), self._table.shape[0]) + self._chunk
        rows = tf.tensor_scatter_nd_update(tf.fill([room], _NOWHERE), places[:, None], ids)
        sums = tf.math.unsorted_segment_sum(values, places, room)

        def step_on_chunk(start: Tensor) -> list[Tensor]:
            own = tf.slice(sums, [start] + [0] * len(self._row_shape), [self._chunk, *self._row_shape])
            self._step(tf.slice(rows, [start], [self._chunk]), own, step_size)
            return [start + self._chunk]

        distinct = tf.reduce_sum(is_owner)
        tf.while_loop(lambda start: start < distinct, step_on_chunk, [0])

    def _step(self, distinct_rows: Tensor, sums: Tensor, step_size: Tensor) -> None:
        self._table.scatter_sub(tf.IndexedSlices(self._step_moments(distinct_rows, sums, step_size), distinct_rows))

    def _step_moments(self, rows: Tensor, sums: Tensor, step_size: Tensor) -> Tensor:
        """Returns what to take off the rows."""
        first, second = (tf.gather(moment, rows) for moment in self._moments)
        *moments, change = self._adam(sums, first, second, step_size)
        for variable, values in zip(self._moments, moments):
            variable.scatter_update(tf.IndexedSlices(values, rows))
        return change
