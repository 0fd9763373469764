import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.features.kinds.base import Field, Learner, Learning, field_from_dict
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf


@dataclass(frozen=True, repr=False)
class Dropped(Field):
    """The place of a field that a warm start has dropped. It reads no column and keeps no token.

    The model's other weights were trained beside that field, so it stays as a constant: "unknown", or an empty list.

    Args:
        name: Of the field.
        was: Its options, as `to_dict` gave them.
    """

    was: dict[str, Any]

    @functools.cached_property
    def _former(self) -> Field:
        return field_from_dict(self.was)

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    # The model's side of it stays as it was.
    field_names = property(operator.attrgetter("_former.field_names"))
    is_valued = property(operator.attrgetter("_former.is_valued"))
    item_separator = property(operator.attrgetter("_former.item_separator"))
    vector_size = property(operator.attrgetter("_former.vector_size"))
    shares_with = property(operator.attrgetter("_former.shares_with"))
    attended_by = property(operator.attrgetter("_former.attended_by"))

    def learner(self, learning: Learning) -> Learner:
        return _RowCounter(() if self.shares_with else self.field_names, learning)

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        if self.item_separator is not None:
            return Encoded(tf.zeros([0], tf.int32), tf.zeros([0]), examples=tf.zeros([0], tf.int32))
        count = tf.shape(next(iter(raw.values())))[0]
        ids = tf.zeros((len(self.field_names), count), tf.int32)
        values = tf.ones_like(ids, tf.float32) if self.is_valued else None
        return Encoded(ids, values, vector=tf.zeros((count, self.vector_size)) if self.vector_size else None)

    def encode_table(self, table: pa.RecordBatch, lookups: Lookups) -> dict[str, EncodedColumn]:
        encoded = self.encode({self.name: tf.zeros(len(table))}, lookups)
        return self._as_columns(encoded, len(table), np.arange(len(table)))

    def __repr__(self) -> str:
        return "dropped"


class _RowCounter(Learner):
    can_pool = True

    def __init__(self, names: tuple[str, ...], learning: Learning) -> None:
        self._counts = {name: np.zeros(1) for name in names}
        learning.id_counts.update(self._counts)

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        for counts in self._counts.values():
            counts += len(table) if weights is None else weights.sum(dtype=np.float64)
