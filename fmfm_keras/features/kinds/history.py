from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.errors import DataError
from fmfm_keras.features.kinds.base import Learner, Learning
from fmfm_keras.features.kinds.multi_valued import MultiValued
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.team import Team
from fmfm_keras.tensor import Tensor

_OTHER_SEPARATORS = "|,;^ "


@dataclass(frozen=True, repr=False)
class History(MultiValued):
    """The items that came before the row's own, oldest first. The row's item attends to them with `TargetAttention`.

    Args:
        name: The column, written as a `MultiValued` one is.
        of: The `Categorical` field of the row's item. The two share one vocabulary and one table.
        max_length: Only so many of the latest items are kept.
        separator: Between the items of a string. Served models take the string form.
    """

    _: KW_ONLY
    of: str
    max_length: int = defaults.HISTORY_LENGTH

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("max_length")
        inherited = (self.share, self.weights, self.hash_buckets, self.max_size)
        if any(inherited) or self.pooling != "mean" or self.min_count != defaults.MIN_COUNT:
            raise ValueError(
                f'{self!r}: a history takes of, max_length and separator. Set the vocabulary\'s options on "{self.of}".'
            )

    @property
    def shares_with(self) -> str:
        return self.of

    @property
    def attended_by(self) -> str:
        return self.of

    def learner(self, learning: Learning) -> Learner:
        return _SeparatorCheck(self, super().learner(learning))

    def _is_kept(self, examples: Any, count: Tensor | int) -> Tensor:
        ends = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(examples, tf.int32), examples, count))
        return tf.gather(ends, examples) - tf.range(tf.size(examples)) <= self.max_length


class _SeparatorCheck(Learner):
    """With the wrong separator each history would be one unknown token, and teach the model nothing."""

    can_pool = True

    def __init__(self, field: History, learner: Learner) -> None:
        self._field, self._learner, self._has_separator = field, learner, False
        self._cells, self._with_mark = 0, dict.fromkeys(_OTHER_SEPARATORS, 0)

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        self._learner.add(table, weights)
        cells = table[self._field.name].dictionary
        self._has_separator = self._has_separator or bool(_count_holding(cells, self._field.separator))
        if not self._has_separator:
            items = table[self._field.of].dictionary
            self._cells += len(cells)
            for mark in self._with_mark:
                self._with_mark[mark] += 0 if _count_holding(items, mark) else _count_holding(cells, mark)

    def pool(self, team: Team) -> None:
        self._has_separator, self._cells = any(team.values(self._has_separator)), team.total(self._cells)
        self._with_mark = {mark: team.total(count) for mark, count in self._with_mark.items()}

    def vocabularies(self) -> dict[str, Vocabulary]:
        for mark, count in self._with_mark.items():
            if not self._has_separator and count > self._cells / 4:
                raise DataError(
                    f'No cell of "{self._field.name}" has the separator {self._field.separator!r}, and many have '
                    f'{mark!r}. Write fk.History("{self._field.name}", of="{self._field.of}", separator={mark!r}).'
                )
        return self._learner.vocabularies()


def _count_holding(cells: pa.Array, mark: str) -> int:
    return pc.match_substring(cells, mark).true_count
