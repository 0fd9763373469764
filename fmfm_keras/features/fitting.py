"""One streaming pass over the data, which learns every vocabulary."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.errors import DataError
from fmfm_keras.features import ops
from fmfm_keras.features.buckets import Histogram
from fmfm_keras.features.counting import TokenCounter
from fmfm_keras.features.fields import Categorical, MultiValued, Numeric, Timestamp, TokenField
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Batch, cells
from fmfm_keras.sources.tensors import to_tensor

_TIME_SIZES = (1 + 7, 1 + 24)


@dataclass(frozen=True)
class Totals:
    """Sums over the rows that an encoder was fitted on. `clicks` has one for each label."""

    rows: float
    weight: float
    clicks: tuple[float, ...]


def owners_of(schema: Schema) -> dict[str, str]:
    """For each of the model's fields, the name of its vocabulary."""
    shares = {field.name: field.share for field in schema.fields if isinstance(field, TokenField)}
    return {name: shares.get(name) or name for name in schema.field_names}


class Fitting:
    """Takes batches of raw values, then gives the vocabularies. `earlier` ones keep their ids."""

    def __init__(self, schema: Schema, earlier: Mapping[str, Vocabulary]) -> None:
        self.schema, self.earlier = schema, earlier
        self._owners = owners_of(schema)
        self._slots = {name: slot for slot, name in enumerate(dict.fromkeys(self._owners.values()))}
        self._counter = TokenCounter()
        self._histograms = {field.name: Histogram(field) for field in schema.fields if isinstance(field, Numeric)}
        self._direct: dict[str, np.ndarray] = {}  # counts by id, where ids need no vocabulary
        self._occurrences = dict.fromkeys(self._slots, 0.0)
        for field in schema.fields:
            if isinstance(field, Timestamp):
                self._direct |= {name: np.zeros(size) for name, size in zip(field.field_names, _TIME_SIZES)}
            elif isinstance(field, TokenField) and field.hash_buckets:
                self._direct[field.name] = np.zeros(1 + field.hash_buckets)
        for name, vocabulary in earlier.items():
            if vocabulary.tokens is not None:
                self._counter.carry_over(self._slots[name], vocabulary.tokens, self._faded(name)[1:])

    def _faded(self, name: str) -> np.ndarray:
        return defaults.COUNT_DECAY * self.earlier[name].counts

    def count(self, batches: Iterable[Batch]) -> Totals:
        rows, weight, clicks = 0, 0.0, np.zeros(len(self.schema.labels))
        for batch in batches:
            table = batch.table
            weights = table[self.schema.weight].to_numpy() if self.schema.weight else np.ones(len(batch))
            self._count_batch(table, weights)
            rows += len(batch)
            weight += weights.sum(dtype=np.float64)
            clicks += [weights[table[name].to_numpy() > 0].sum(dtype=np.float64) for name in self.schema.labels]
        if not weight:
            raise DataError("Every row has weight 0." if rows else "The source has no rows.")
        return Totals(rows, float(weight), tuple(clicks.tolist()))

    def _count_batch(self, table: pa.RecordBatch, row_weights: np.ndarray) -> None:
        columns = []
        for field in self.schema.fields:
            column, weights = table[field.name], row_weights
            if isinstance(field, Numeric):
                self._histograms[field.name].add(column.to_numpy(), weights)
            elif isinstance(field, Timestamp):
                for name, ids in zip(field.field_names, ops.time_ids(to_tensor(column.dictionary), field.name)):
                    np.add.at(self._direct[name], ids.numpy()[column.indices], weights)
            elif isinstance(field, Categorical | MultiValued):
                if isinstance(field, MultiValued):
                    column, weights = _items(column, field.separator, weights)
                owner = self._owners[field.name]
                self._occurrences[owner] += weights.sum(dtype=np.float64)
                if owner in self._direct:
                    ids = ops.hashed_ids(to_tensor(column.dictionary), len(self._direct[owner]) - 1)
                    np.add.at(self._direct[owner], ids.numpy()[column.indices], weights)
                else:
                    plain = not self.schema.weight and isinstance(field, Categorical)
                    columns.append((self._slots[owner], column, None if plain else weights))
        if columns:
            self._counter.add(columns)

    def vocabularies(self, max_absent: int) -> dict[str, Vocabulary]:
        found = {name: Vocabulary(counts) for name, counts in self._direct.items()}
        found |= {name: part.vocabulary(self.earlier.get(name)) for name, part in self._histograms.items()}
        if self.earlier:
            found = {name: replace(part, counts=part.counts + self._faded(name)) for name, part in found.items()}
        fields = [f for f in self.schema.fields if isinstance(f, TokenField) and not f.share and not f.hash_buckets]
        kept: dict[str, list[pa.RecordBatch]] = {field.name: [] for field in fields}
        thresholds = np.zeros(len(self._slots))
        thresholds[[self._slots[field.name] for field in fields]] = [field.min_count for field in fields]
        for part in self._counter.totals():
            frequent = part["seen"].to_numpy() >= thresholds[part["slot"]]
            part = part.filter(frequent | (part["old_id"].to_numpy() > 0))
            for field in fields:
                kept[field.name].append(part.filter(pc.equal(part["slot"], self._slots[field.name])))
                if field.max_size and not self.earlier:
                    kept[field.name] = [_by_count(kept[field.name])[: field.max_size]]
        for field in fields:
            found[field.name] = self._token_vocabulary(field, kept.pop(field.name), max_absent)
        return {name: found[name] for name in self._slots}

    def _token_vocabulary(self, field: TokenField, parts: list[pa.RecordBatch], max_absent: int) -> Vocabulary:
        total = self._occurrences[field.name] + (self._faded(field.name).sum() if self.earlier else 0)
        if not parts:
            return Vocabulary(np.array([total]), pa.array([], pa.string()))
        table = _by_count(parts)
        if self.earlier:
            table = table.take(_stable_order(table, field.max_size, max_absent))
        counts = table["count"].to_numpy()
        return Vocabulary(np.concatenate([[max(total - counts.sum(), 0)], counts]), table["token"])


def _items(lists: pa.DictionaryArray, separator: str, weights: np.ndarray) -> tuple[pa.DictionaryArray, np.ndarray]:
    """The items of delimited strings, each with the weight of its row."""
    split = cells.split(lists, separator)
    items = split.flatten()
    tokens = cells.canonical(pc.ascii_trim_whitespace(items.dictionary))
    filled = np.asarray(pc.not_equal(tokens, ""), bool)[items.indices]
    return cells.with_values(items, tokens), weights[pc.list_parent_indices(split)] * filled


def _by_count(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(parts).sort_by([("count", "descending"), ("token", "ascending")])


def _stable_order(table: pa.RecordBatch, max_size: int | None, max_absent: int) -> np.ndarray:
    """The rows of `table` in the order of their ids. An old token keeps its id, or gives it to a new token."""
    old_ids, absent = table["old_id"].to_numpy(), table["seen"].to_numpy() == 0
    old = np.flatnonzero(old_ids)
    wanted = ~absent | (np.cumsum(absent) <= max_absent)
    if max_size:
        wanted &= np.cumsum(wanted) <= max_size
    order = np.empty(len(old), np.int64)
    order[old_ids[old] - 1] = old
    new = np.flatnonzero(wanted & (old_ids == 0))
    freed = old_ids[old[~wanted[old]]][::-1][: len(new)] - 1  # the rarest go first
    order[freed] = new[: len(freed)]
    return np.concatenate([order, new[len(freed) :]])
