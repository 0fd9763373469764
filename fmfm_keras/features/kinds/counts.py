from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from fmfm_keras.features.counts.learning import CountLearner
from fmfm_keras.features.counts.lookup import CountLookup
from fmfm_keras.features.counts.table import MOST_GROUPS
from fmfm_keras.features.kinds.base import Field, Learner, Learning
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf
from fmfm_keras.sources.batch import fold


@dataclass(frozen=True, repr=False)
class Counts(Field):
    """Count features (target encoding) as one field: how often the row's ids, and pairs of them, were seen and clicked.

    Each id or pair gives two numbers: the smoothed log odds of its clicks, and the log of its count. A learned matrix
    turns them into the field's embedding. A training row is given the counts without its own tenth of the examples,
    so it never sees its own label or that of a copy.

    Example:
        fk.train("clicks.csv", "click", overrides=[fk.Counts("counts", of=["user", ("user", "item")])])

    Args:
        name: Of the field. It has no column of its own.
        of: The `Categorical` fields, and the pairs of them, to count.
        label: The label to count, by default the first. A rate counts as a share of a click, and a number by its mean.
        time: A column of timestamps or numbers. A training row is then given only the counts of earlier rows.
            `train` fills it in from its own `time=`.
        time_format: As in `Timestamp`, if that column is no field and is not ISO 8601.
        dropped: The fields in `of` that a warm start has dropped.
    """

    of: Sequence[str | Sequence[str]]
    _: KW_ONLY
    label: str | None = None
    time: str | None = field(default=None, compare=False)
    time_format: str | None = field(default=None, compare=False)
    dropped: Sequence[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        groups = list(self.of) if _is_collection(self.of) else [self.of]
        object.__setattr__(self, "of", tuple(tuple(group) if _is_collection(group) else group for group in groups))
        object.__setattr__(self, "dropped", tuple(self.dropped))
        if not 0 < len(self.of) <= MOST_GROUPS or not all(map(_is_name_or_pair, self.of)):
            raise ValueError(
                f"{self!r}: of takes from 1 to {MOST_GROUPS:,} names or pairs of names, "
                'as in of=["user", ("user", "item")].'
            )
        if not isinstance(self.time, str | None):
            raise ValueError(f'{self!r}: time takes the name of a column, as in time="when".')

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """A single field stands as a pair with itself."""
        return [(group, group) if isinstance(group, str) else (group[0], group[1]) for group in self.of]

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    @property
    def borrowed_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for pair in self.pairs for name in pair if name not in self.dropped))

    @property
    def training_columns(self) -> tuple[str, ...]:
        return (self.time,) if self.time else ()

    @property
    def vector_size(self) -> int:
        return 2 * len(self.of)

    def without_columns(self, names: Sequence[str]) -> Self:
        return replace(self, dropped=(*self.dropped, *(name for name in self.borrowed_columns if name in names)))

    def by_time(self, column: str, form: str | None) -> Self:
        if self.time and fold(self.time) != fold(column):  # its earlier counts would be put in the wrong order
            raise ValueError(
                f'{self!r} orders its counts by "{self.time}", so time= cannot name "{column}". '
                f'Pass time="{self.time}", or drop the counts in a warm start with memory=False.'
            )
        return self if self.time else replace(self, time=column, time_format=form)

    def check_in(self, fields: Sequence[Field], labels: Sequence[str]) -> None:
        with_ids = [other.name for other in fields if other.holds_ids]
        if not self.borrowed_columns or not set(self.borrowed_columns) <= set(with_ids):
            raise ValueError(f"{self!r}: of must name Categorical fields of the schema, which are {with_ids}.")
        if self.label not in (None, *labels):
            raise ValueError(f"{self!r}: label must be one of {list(labels)}.")

    def learner(self, learning: Learning) -> Learner:
        return CountLearner(self, learning)

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        vector = self._lookup(lookups).for_scoring(raw)
        return Encoded(tf.ones_like(raw[self.borrowed_columns[0]], tf.int32), vector=vector)

    def encode_table(self, table: pa.RecordBatch, lookups: Lookups) -> dict[str, EncodedColumn]:
        vector = self._lookup(lookups).for_scoring_table(table)
        return {self.name: EncodedColumn(np.ones(len(table), np.int32), vector=vector)}

    def encode_for_training(
        self, table: pa.RecordBatch, lookups: Lookups, fields: Sequence[Field]
    ) -> dict[str, EncodedColumn]:
        vector = self._lookup(lookups).for_training(table, fields)
        return {self.name: EncodedColumn(np.ones(len(table), np.int32), vector=vector)}

    def lookup_tables(self, lookups: Lookups) -> list[object]:
        return self._lookup(lookups).tables

    def _lookup(self, lookups: Lookups) -> CountLookup:
        return lookups.made_once(
            self.name, lambda: CountLookup(self, lookups.vocabulary(self.name), lookups.conventions)
        )


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _is_name_or_pair(group: object) -> bool:
    if isinstance(group, tuple):
        return len(group) == 2 and all(isinstance(name, str) for name in group)
    return isinstance(group, str)
