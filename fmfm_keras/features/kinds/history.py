from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.features.kinds.base import Field
from fmfm_keras.features.kinds.misreading import is_among, recurs, share_of_text
from fmfm_keras.features.kinds.multi_valued import MultiValued
from fmfm_keras.features.kinds.tokens import TokenField
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor


@dataclass(frozen=True, repr=False)
class History(MultiValued):
    """The items that came before the row's own, oldest first. The row's item attends to them.

    Args:
        name: The column, written as a `MultiValued` one is.
        of: The `Categorical` field of the row's item. The two share one vocabulary and one table.
        max_length: Only so many of the latest items are kept.
        attention: "cosine" for `TargetAttention`, "din" for `DINAttention`, or "transformer" for `HistoryTransformer`.
            "mean" takes none, which is the fastest, and lets the model serve as `retrieval_vectors`.
        separator: Between the items of a string. Served models take the string form.
        padding: The token that fills histories up to one length, such as 0. It does not count towards `max_length`.
    """

    _: KW_ONLY
    of: str
    max_length: int = defaults.HISTORY_LENGTH
    attention: str = "cosine"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("max_length")
        self._check_choice("attention", "cosine", "din", "transformer", "mean")
        inherited = (self.share, self.weights, self.hash_buckets, self.max_size)
        if any(inherited) or self.pooling != "mean" or self.min_count != defaults.MIN_COUNT:
            raise ValueError(
                f"{self!r}: a history takes of, max_length, attention, separator and padding. "
                f'Set the vocabulary\'s options on "{self.of}".'
            )

    @property
    def shares_with(self) -> str:
        return self.of

    @property
    def attended_by(self) -> str | None:
        return None if self.attention == "mean" else self.of

    def to_dict(self) -> dict[str, Any]:
        """Without the default attention, which leaves the digests of earlier format versions as they are."""
        return {name: value for name, value in super().to_dict().items() if (name, value) != ("attention", "cosine")}

    def _are_no_items(
        self, tokens: pa.Array, table: pa.RecordBatch, lookups: Lookups, fields: Mapping[str, Field]
    ) -> bool:
        """A user's history recurs from row to row, and so has an id. Yet it is never the item of a row."""
        owner = fields[self.of]
        items = owner.filled_tokens(table) if isinstance(owner, TokenField) else tokens[:0]
        is_foreign = recurs(items, 0.5) and share_of_text(tokens, ~is_among(tokens, items)) >= 0.5
        return is_foreign or super()._are_no_items(tokens, table, lookups, fields)

    def _is_kept(self, examples: Any, count: Tensor | int) -> Tensor:
        ends = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(examples, tf.int32), examples, count))
        return tf.gather(ends, examples) - tf.range(tf.size(examples)) <= self.max_length
