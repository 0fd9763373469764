"""What `Categorical` and `MultiValued` share: a vocabulary of tokens, or a hash in its place."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.features.kinds.base import Field, Learner, Learning
from fmfm_keras.features.kinds.misreading import FEWEST_ROWS, have_nothing_in_common, share_of_text
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.token_table import hashed_ids
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.sources.values import cells, unicode_forms
from fmfm_keras.tensor import Tensor

_ALL_BUT_A_FEW = 0.99  # a sparse column of real ids has more than a few that recur


@dataclass(frozen=True, repr=False)
class TokenField(Field):
    """A field whose features are tokens. `Categorical` describes the options."""

    _: KW_ONLY
    min_count: int = defaults.MIN_COUNT
    max_size: int | None = None
    hash_buckets: int | None = None
    share: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("min_count", "max_size", "hash_buckets"):
            self._check_count(option)
        if self.hash_buckets and self.max_size:
            raise ValueError(f"{self!r}: a hashed field has no vocabulary to cap. Leave out max_size.")
        if self.share and (self.hash_buckets or self.max_size or self.min_count != defaults.MIN_COUNT):
            raise ValueError(f'{self!r}: the vocabulary is that of "{self.share}", so set its options there.')

    @property
    def shares_with(self) -> str | None:
        return self.share

    @property
    def can_be_shared(self) -> bool:
        return not self.shares_with

    def tokens_in(self, table: pa.RecordBatch, weights: np.ndarray | None) -> tuple[pa.Array, np.ndarray | None]:
        """The dictionary-encoded tokens of a table, each with the weight of its example."""
        return table[self.name], weights

    def learner(self, learning: Learning) -> Learner:
        return _TokenLearner(self, learning)

    def token_ids(self, tokens: Tensor, lookups: Lookups) -> Tensor:
        vocabulary = lookups.vocabulary(self.name)
        if vocabulary.tokens is None:
            return hashed_ids(tokens, len(vocabulary) - 1, lookups.conventions)
        return lookups.tokens.ids(tokens, lookups.slots([self.name]))

    def filled_tokens(self, table: pa.RecordBatch) -> pa.Array:
        """The tokens of a table that are not empty, as plain strings in their composed Unicode form."""
        tokens = self.tokens_in(table, None)[0]
        tokens = unicode_forms.composed(tokens.dictionary).take(tokens.indices)
        return tokens.filter(pc.not_equal(tokens, ""))

    def is_unknown(self, tokens: pa.Array, lookups: Lookups) -> np.ndarray:
        return np.asarray(self.token_ids(to_tensor(tokens), lookups)) == 0

    def filled_rows(self, table: pa.RecordBatch) -> int:
        return int(pc.not_equal(table[self.name], "").true_count)

    def unknown_values(self, table: pa.RecordBatch, lookups: Lookups, fields: Mapping[str, Field]) -> str | None:
        if self.filled_rows(table) < FEWEST_ROWS or not len(tokens := self.filled_tokens(table)):
            return None
        is_unknown, owner = self.is_unknown(tokens, lookups), fields[self.shares_with or self.name]
        if (share := share_of_text(tokens, is_unknown)) >= _ALL_BUT_A_FEW:
            return (
                f'{share:.0%} of the values of "{self.name}" are unknown, such as '
                f"{tokens.filter(is_unknown)[0].as_py()[:40]!r}: they are too rare for min_count or max_size, so the "
                f"model cannot learn from them. Check that {self!r} fits the column, or leave the column out. To keep "
                f'rare values, give "{owner.name}" min_count=1 or hash_buckets=.'
            )
        if owner is self or not isinstance(owner, TokenField) or owner.filled_rows(table) < FEWEST_ROWS:
            return None
        if not have_nothing_in_common(tokens, theirs := owner.filled_tokens(table)):
            return None
        return (
            f'The values of "{self.name}" are unknown to "{owner.name}", whose vocabulary it shares: it has '
            f'{tokens[0].as_py()[:40]!r}, and "{owner.name}" has {theirs[0].as_py()[:40]!r}. Write the ids alike in '
            f'both, or give "{self.name}" a vocabulary of its own, as a MultiValued or a Categorical without share=.'
        )

    def sample_tokens(self, lookups: Lookups, random: np.random.Generator, count: int) -> list[str]:
        """Frequent and rare tokens of the vocabulary, and some that it lacks."""
        known = lookups.vocabulary(self.name).tokens
        tokens = [f"new{number}" for number in random.integers(1000, size=count)]
        if known is None or not len(known):
            return tokens
        places = (len(known) ** random.random(count) - random.random(count)).astype(int)
        return [new if random.random() < 0.1 else old for new, old in zip(tokens, known.take(places).to_pylist())]


class _TokenLearner(Learner):
    can_pool = True

    def __init__(self, field: TokenField, learning: Learning) -> None:
        self._field, self._learning, self._owner = field, learning, field.shares_with or field.name
        if field.hash_buckets:
            learning.id_counts[field.name] = np.zeros(1 + field.hash_buckets)
        elif not field.shares_with:
            learning.tokens.declare(field.name, field.min_count, field.max_size)

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        tokens, weights = self._field.tokens_in(table, weights)
        conventions = self._learning.conventions
        if (counts := self._learning.id_counts.get(self._owner)) is not None:
            ids = hashed_ids(to_tensor(tokens.dictionary), len(counts) - 1, conventions)
            np.add.at(counts, np.asarray(ids)[tokens.indices], 1.0 if weights is None else weights)
            return
        if not conventions.takes_text_as_written:
            tokens = cells.with_values(tokens, unicode_forms.composed(tokens.dictionary))
        self._learning.tokens.add(self._owner, tokens, weights)
