"""The items of padded lists, packed one after another, so that the padding costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from fmfm_keras.core.tensorflow_only import rounded_up
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor


@dataclass(frozen=True)
class PackedLists:
    """Which cells of some lists, laid side by side as `(batch, columns)`, hold items.

    Attributes:
        cells: The place of each item among all the cells.
        owners: For each item, the place of its list among the `(batch, lists)`.
        is_item: False for the filling that brings the items up to a count that XLA has compiled for.
    """

    cells: Tensor
    owners: Tensor
    is_item: Tensor | None
    batch: Tensor
    lists: int

    @classmethod
    def of(cls, values: Tensor, column_lists: Tensor, lists: int, filled: bool) -> PackedLists:
        """`column_lists` is the list that each column of `values` belongs to."""
        cells, is_item = tf.cast(tf.where(tf.reshape(values != 0, [-1]))[:, 0], tf.int32), None
        if filled:
            count = tf.size(cells)
            numbers = tf.range(rounded_up(count, 1024, 4) * tf.minimum(count, 1))
            cells, is_item = tf.gather(cells, tf.minimum(numbers, count - 1)), numbers < count
        columns = tf.size(column_lists)
        owners = tf.truncatediv(cells, columns)  # XLA cannot bound the result of //
        if lists > 1:
            owners = owners * lists + tf.gather(column_lists, cells - owners * columns)
        return cls(cells, owners, is_item, tf.shape(values)[0], lists)

    def take(self, padded: Tensor) -> Tensor:
        return tf.gather(tf.reshape(padded, [-1]), self.cells)

    def take_values(self, padded: Tensor) -> Tensor:
        """The same, with 0 for the filling."""
        return self.take(padded) if self.is_item is None else self.take(padded) * tf.cast(self.is_item, padded.dtype)

    def pooled(self, rows: Tensor) -> Tensor:
        """The sum of each list's rows, as `(batch, lists, width)`."""
        sums = tf.math.unsorted_segment_sum(rows, self.owners, self.batch * self.lists)
        return tf.reshape(sums, (self.batch, self.lists, rows.shape[1]))


def column_lists(lists: Sequence[Tensor]) -> Tensor:
    """For `lists` laid side by side, the number of the one that each column belongs to."""
    ends = tf.cumsum(tf.stack([tf.shape(ids) for ids in lists])[:, 1])
    return tf.reduce_sum(tf.cast(tf.range(ends[-1])[:, None] >= ends, tf.int32), axis=1)  # ONNX has no searchsorted
