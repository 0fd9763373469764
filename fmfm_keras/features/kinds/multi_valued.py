import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import limits
from fmfm_keras.features.kinds.base import Field
from fmfm_keras.features.kinds.drift import NEARLY_ALL, unknown_drift
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Fault, Raw
from fmfm_keras.features.kinds.misreading import FEWEST_LISTS, padding_token, share_of_text
from fmfm_keras.features.kinds.text_ops import is_in_brackets, without_brackets
from fmfm_keras.features.kinds.tokens import TokenField
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Batch
from fmfm_keras.sources.tensors import to_numbers, to_tensor
from fmfm_keras.sources.values import cells, lists
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.numbers import numbers
from fmfm_keras.tensor import Tensor


@dataclass(frozen=True, repr=False)
class MultiValued(TokenField):
    """Any number of categories a row, from a delimited string, a column of lists, or a list written into a cell.

    It takes the options of `Categorical` too.

    Args:
        name: The column.
        separator: Between the items of a string. Served models take the string form.
        weights: A second column, with a number for each item.
        pooling: "mean" divides by the sum of the weights' sizes, "sqrtn" by their Euclidean norm,
            "sum" by nothing.
        padding: The token that fills lists up to one length, such as 0. It is no item. "" says that there is none,
            for lists that only look padded.
    """

    _: KW_ONLY
    separator: str = "|"
    weights: str | None = None
    pooling: str = "mean"
    padding: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("pooling", "mean", "sum", "sqrtn")
        if not self.separator:
            raise ValueError(f'{self!r}: the separator must not be empty. Write separator="|".')
        if not isinstance(self.padding, str | int | None):
            raise ValueError(f'{self!r}: padding takes a token, as in padding=0 or padding="[PAD]".')

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name, self.weights) if self.weights else (self.name,)

    @property
    def item_separator(self) -> str:
        return self.separator

    @property
    def _non_items(self) -> list[str]:
        """The tokens that stand for no item. A request may spell 0 as 0.0."""
        padding = "" if self.padding is None else str(self.padding).strip().removesuffix(".0")
        return ["", padding, f"{padding}.0"] if padding else [""]

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        tokens = lists.lists(Column.of(batch, self.name), self.separator)
        if not self.weights:
            return {self.name: tokens}
        return {self.name: tokens, self.weights: self._read_weights(Column.of(batch, self.weights), tokens)}

    def read_request(self, raw: Raw, lookups: Lookups) -> Raw:
        if lookups.conventions.takes_text_as_written:
            return super().read_request(raw, lookups)
        return {name: without_brackets(raw[name], self.separator) for name in self.columns}

    def _read_weights(self, column: Column, tokens: pa.DictionaryArray) -> pa.DictionaryArray:
        if not column.is_list or column.text_rows is not None:
            column = dataclasses.replace(column, array=lists.split(lists.lists(column, self.separator), self.separator))
        expected, given = cells.list_lengths(lists.split(tokens, self.separator)), column.lengths()
        if (unequal := (expected != given).nonzero()[0]).size:
            row = unequal[0]
            raise column.error(row, f'{given[row]} weights for the {expected[row]} items of "{self.name}".')
        values = pa.array(numbers(column.items()), from_pandas=True)
        if values.null_count:
            raise column.items().error(pc.index(values.is_null(), True).as_py(), "a weight is missing.")
        distinct = values.dictionary_encode()
        return lists.joined(column, cells.with_values(distinct, distinct.dictionary.cast(pa.string())), self.separator)

    def tokens_in(self, table: pa.RecordBatch, weights: np.ndarray | None) -> tuple[pa.Array, np.ndarray | None]:
        tokens, examples, _ = self._items_in(table)
        return tokens, None if weights is None else weights[examples]

    def _items_in(self, table: pa.RecordBatch) -> tuple[pa.DictionaryArray, np.ndarray, np.ndarray]:
        """The items that count, the example of each, and which of all the items they are."""
        tokens, examples = self._split_cells(table)
        filled = ~np.asarray(pc.is_in(tokens.dictionary, pa.array(self._non_items)), bool)[tokens.indices]
        if (is_kept := self._is_kept(examples[filled], len(table))) is not None:
            filled[filled] = np.asarray(is_kept)
        return tokens.filter(filled), examples[filled], filled

    def _split_cells(self, table: pa.RecordBatch) -> tuple[pa.DictionaryArray, np.ndarray]:
        """All that stands between the separators, and the example of each."""
        split = lists.split(table[self.name], self.separator)
        items = split.flatten()
        tokens = cells.canonical(pc.ascii_trim_whitespace(items.dictionary))
        return cells.with_values(items, tokens), pc.list_parent_indices(split).to_numpy()

    def _is_kept(self, examples: Any, count: Tensor | int) -> Tensor | None:
        """For a kind that keeps only some items, whether each one stays. It takes tensors or arrays."""
        return None

    def encode_table(self, table: pa.RecordBatch, lookups: Lookups) -> dict[str, EncodedColumn]:
        """Arrow splits the lists, so that each distinct item is looked up once. Reading has refused faulty ones."""
        if type(self).encode is not MultiValued.encode:
            return super().encode_table(table, lookups)
        tokens, examples, filled = self._items_in(table)
        ids = np.asarray(self.token_ids(to_tensor(tokens.dictionary), lookups)).take(tokens.indices)
        values = np.ones(len(ids), np.float32)
        if self.weights:
            weights = lists.split(table[self.weights], self.separator).flatten()
            values = np.asarray(to_numbers(to_tensor(weights.dictionary))).take(weights.indices)[filled]
        pooled = np.asarray(self._pooled(values, examples, len(table)))
        offsets = np.cumsum(np.bincount(examples + 1, minlength=len(table) + 1), dtype=np.int32)
        return {self.name: EncodedColumn(*(pa.ListArray.from_arrays(offsets, part) for part in (ids, pooled)))}

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        count = tf.size(raw[self.name])
        examples, tokens, lengths = _split(raw[self.name], self.separator)
        is_faulty = lengths > limits.MAX_LIST_LENGTH
        faults = [Fault(is_faulty, f"Column <{self.name}> has a list of over {limits.MAX_LIST_LENGTH:,} items.")]
        if not lookups.conventions.takes_text_as_written:
            message = f"Column <{self.name}> has a list in brackets that cannot be read. Join its items instead."
            faults.append(Fault(is_in_brackets(raw[self.name]), message))
        if self.weights:
            owners, weights, weight_counts = _split(raw[self.weights], self.separator)
            values = to_numbers(weights)
            unusable = tf.math.unsorted_segment_sum(tf.cast(~tf.math.is_finite(values), tf.int32), owners, count)
            misfit = (weight_counts != lengths) | (unusable > 0)
            faults.append(Fault(misfit, f"Column <{self.weights}> needs a number for each item of <{self.name}>."))
            is_faulty |= misfit
            # With the faulty examples left out of both, the items and the weights line up.
            values, is_valid = _where(~tf.gather(is_faulty, owners), values)[0], ~tf.gather(is_faulty, examples)
            examples, tokens = _where(is_valid, examples, tokens)
            examples, tokens, values = _where(self._is_item(tokens), examples, tokens, values)
        else:
            examples, tokens = _where(self._is_item(tokens) & ~tf.gather(is_faulty, examples), examples, tokens)
            values = tf.ones_like(examples, tf.float32)
        if (is_kept := self._is_kept(examples, count)) is not None:
            examples, tokens, values = _where(is_kept, examples, tokens, values)
        return Encoded(self.token_ids(tokens, lookups), self._pooled(values, examples, count), examples, faults)

    def _is_item(self, tokens: Tensor) -> Tensor:
        return tf.reduce_all(tf.strings.strip(tokens)[:, None] != tf.constant(self._non_items), 1)

    def _pooled(self, values: Any, examples: Any, count: Tensor | int) -> Tensor:
        """For tensors or arrays."""
        if self.pooling == "sum":
            return values
        if self.pooling == "mean":
            totals = tf.math.unsorted_segment_sum(tf.abs(values), examples, count)
        else:
            totals = tf.sqrt(tf.math.unsorted_segment_sum(tf.square(values), examples, count))
        return tf.math.divide_no_nan(values, tf.gather(totals, examples))

    def sample_values(self, lookups: Lookups, random: np.random.Generator, count: int) -> dict[str, pa.Array]:
        rows = [self.sample_tokens(lookups, random, length) for length in random.integers(5, size=count)]
        rows = [[token for token in tokens if token and self.separator not in token] for tokens in rows]
        found = {self.name: pa.array([self.separator.join(tokens) for tokens in rows])}
        if self.weights:
            weights = (random.choice(["1", "2", "0.5", "0.125"], len(tokens)) for tokens in rows)
            found[self.weights] = pa.array([self.separator.join(row) for row in weights])
        return found

    def drift(self, table: pa.RecordBatch, encoded: Mapping[str, EncodedColumn], lookups: Lookups) -> str | None:
        padding = self._padding_in(table)
        if padding is not None and self.is_unknown(pa.array([padding]), lookups)[0]:
            return f'The lists of "{self.name}" are padded with {padding!r}, which the model takes for an item.'
        is_unknown = pc.list_flatten(encoded[self.name].ids).to_numpy() == 0
        tokens = self.tokens_in(table, None)[0].dictionary_decode()
        return unknown_drift(self.name, tokens, is_unknown, lookups.vocabulary(self.name))

    def unknown_values(self, table: pa.RecordBatch, lookups: Lookups, fields: Mapping[str, Field]) -> str | None:
        tokens, rows = self.filled_tokens(table), self.filled_rows(table)
        is_unsplit = len(tokens) >= FEWEST_LISTS and len(self._split_cells(table)[0]) < 1.1 * rows
        if is_unsplit and self._are_no_items(tokens, table, lookups, fields):
            longest = tokens[int(np.argmax(pc.binary_length(tokens)))].as_py()
            return (
                f'Hardly any cell of "{self.name}" has the separator {self.separator!r}, and read as one item each, '
                f"most are unknown, such as {longest[:40]!r}. Give the field the separator= that the cells have, or "
                "declare it Categorical if each is one item."
            )
        return super().unknown_values(table, lookups, fields)

    def _are_no_items(
        self, tokens: pa.Array, table: pa.RecordBatch, lookups: Lookups, fields: Mapping[str, Field]
    ) -> bool:
        """For `tokens` that are whole cells."""
        return share_of_text(tokens, self.is_unknown(tokens, lookups)) >= NEARLY_ALL

    def undeclared_padding(self, table: pa.RecordBatch) -> str | None:
        if (padding := self._padding_in(table)) is None:
            return None
        return (
            f'The lists of "{self.name}" are padded with {padding!r}, which would count as an item. Remove it, or '
            f'declare {dataclasses.replace(self, padding=padding)!r}. If it is a real item, write padding="".'
        )

    def _padding_in(self, table: pa.RecordBatch) -> str | None:
        if self.padding is not None or self.weights:  # weights say for themselves what counts
            return None
        tokens, examples = self._split_cells(table)
        token = padding_token(tokens.dictionary_decode(), examples)
        return token or None

    def to_dict(self) -> dict[str, Any]:
        """Without padding, it is what a checkpoint of any release knows the field by."""
        return {name: value for name, value in super().to_dict().items() if (name, value) != ("padding", None)}


def _split(text: Tensor, separator: str) -> tuple[Tensor, Tensor, Tensor]:
    """The example of each item, the items, and each example's number of items."""
    text = tf.strings.strip(text)
    places, items, _ = tf.raw_ops.StringSplitV2(input=text, sep=separator)
    examples = tf.cast(places[:, 0], tf.int32)
    examples, items = _where(tf.gather(text != "", examples), examples, items)  # "" has no items, not an empty one
    return examples, items, tf.math.unsorted_segment_sum(tf.ones_like(examples), examples, tf.size(text))


def _where(is_kept: Tensor, *vectors: Tensor) -> list[Tensor]:
    places = tf.where(is_kept)[:, 0]
    return [tf.gather(vector, places) for vector in vectors]
