"""What `Categorical` and `MultiValued` share: a vocabulary of tokens, or a hash in its place."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.features.kinds.base import Field, Learner, Learning
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.token_table import hashed_ids
from fmfm_keras.sources import cells, unicode_forms
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.tensor import Tensor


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
