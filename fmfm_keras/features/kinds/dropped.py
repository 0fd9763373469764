import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.features.kinds.base import Field, Learner, Learning, field_from_dict
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.workers import WorkerGroup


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

    @property
    def field_names(self) -> tuple[str, ...]:
        return self._former.field_names

    @property
    def is_valued(self) -> bool:
        return self._former.is_valued

    @property
    def item_separator(self) -> str | None:
        return self._former.item_separator

    @property
    def vector_size(self) -> int:
        return self._former.vector_size

    @property
    def shares_with(self) -> str | None:
        return self._former.shares_with

    @property
    def attended_by(self) -> str | None:
        return self._former.attended_by

    def learner(self, learning: Learning) -> Learner:
        return _RowCounter(() if self.shares_with else self.field_names)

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

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._count = names, 0.0

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        self._count += len(table) if weights is None else weights.sum(dtype=np.float64)

    def pool(self, workers: WorkerGroup) -> None:
        self._count = sum(workers.values(float(self._count)))

    def vocabularies(self) -> dict[str, Vocabulary]:
        return dict.fromkeys(self._names, Vocabulary(np.array([self._count])))
