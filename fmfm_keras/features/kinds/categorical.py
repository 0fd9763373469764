from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.kinds.drift import NEARLY_ALL, missing_drift, token_drift
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.kinds.tokens import TokenField
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Batch
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.sources.values import cells
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.tensor import Tensor


@dataclass(frozen=True, repr=False)
class Categorical(TokenField):
    """One category a row, read as text: `007` is not `7`, and "" is the category "missing".

    Args:
        name: The column.
        min_count: Tokens seen fewer times become the field's "unknown".
        max_size: Keep only so many tokens, the most frequent.
        hash_buckets: Hash the tokens into so many rows, in place of a vocabulary.
        share: The name of a field whose vocabulary and embeddings this one uses.
    """

    holds_ids: ClassVar[bool] = True

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        return {self.name: cells.categories(Column.of(batch, self.name))}

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        return Encoded(self.token_ids(raw[self.name], lookups))

    @classmethod
    def encode_together(cls, fields: Sequence[Self], raw: Raw, lookups: Lookups) -> list[tuple[list[str], Encoded]]:
        names = [field.name for field in fields if not field._is_hashed(lookups)]
        hashed = [field for field in fields if field._is_hashed(lookups)]
        encoded = super().encode_together(hashed, raw, lookups)
        if names:
            ids = lookups.tokens.ids(tf.stack([raw[name] for name in names]), lookups.slots(names)[:, None])
            encoded.insert(0, (names, Encoded(ids)))
        return encoded

    @classmethod
    def encode_tables_together(
        cls, fields: Sequence[Self], table: pa.RecordBatch, lookups: Lookups
    ) -> dict[str, EncodedColumn]:
        names = [field.name for field in fields if not field._is_hashed(lookups)]
        hashed = [field for field in fields if field._is_hashed(lookups)]
        encoded = super().encode_tables_together(hashed, table, lookups)
        if names:
            distinct = [table[name].dictionary for name in names]
            sizes = [len(tokens) for tokens in distinct]
            ids = lookups.tokens.ids(to_tensor(pa.concat_arrays(distinct)), np.repeat(lookups.slots(names), sizes))
            for name, own in zip(names, np.split(np.asarray(ids), np.cumsum(sizes))):
                encoded[name] = EncodedColumn(own.take(table[name].indices))
        return encoded

    def from_example_integers(self, text: Tensor, lookups: Lookups) -> Tensor | None:
        """TF Serving sends JSON's true and false as 1 and 0."""
        tokens = lookups.vocabulary(self.name).tokens
        if tokens is None:
            return None
        has = np.asarray(pc.is_in(pa.array(["true", "false", "1", "0"]), tokens), bool)
        if not has[:2].any() or has[2:].any():
            return None
        return tf.where(text == "1", "true", tf.where(text == "0", "false", text))

    def sample_values(self, lookups: Lookups, random: np.random.Generator, count: int) -> dict[str, pa.Array]:
        tokens = self.sample_tokens(lookups, random, count)
        return {self.name: pa.array([token if random.random() < 0.9 else "" for token in tokens])}

    def drift(self, table: pa.RecordBatch, encoded: Mapping[str, EncodedColumn], lookups: Lookups) -> str | None:
        text, vocabulary = table[self.name], lookups.vocabulary(self.name)
        is_missing = np.asarray(pc.equal(text, ""), bool)
        is_unknown = encoded[self.name].ids == 0
        if (is_missing | is_unknown).mean() < NEARLY_ALL:
            return None
        missing_id = encoded[self.name].ids[np.argmax(is_missing)]
        missing_in_training = vocabulary.counts[missing_id] if missing_id else 0
        if message := missing_drift(self.name, is_missing, missing_in_training, vocabulary):
            return message
        return token_drift(self.name, text.filter(~is_missing).dictionary_decode(), is_unknown[~is_missing], vocabulary)

    def _is_hashed(self, lookups: Lookups) -> bool:
        return lookups.vocabulary(self.name).tokens is None
