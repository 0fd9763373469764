"""Makes the `CountTable` of a field from the training rows, and from the faded table of an earlier run."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.features.counts import parts
from fmfm_keras.features.counts.counting import NO_ENTRIES, Entries, counted
from fmfm_keras.features.counts.lookup import CountLookup, TokenIds
from fmfm_keras.features.counts.table import (
    FIRST_HELD_OUT,
    LAST_PART,
    MOST_TOKENS,
    CountTable,
    combination_keys,
    parts_of_keys,
)
from fmfm_keras.features.examples import HELD_OUT
from fmfm_keras.features.kinds.base import Learner, Learning
from fmfm_keras.features.token_vocabularies import TokenVocabularies
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.values import cells, unicode_forms
from fmfm_keras.workers import ALONE, WorkerGroup

if TYPE_CHECKING:
    from fmfm_keras.features.kinds.counts import Counts

_CHUNK_ROWS = 1 << 20
_SAMPLE_ROWS = 50_000
_FADED_AWAY = 0.01  # rows
_LEAST_DEVIATION = 1e-3  # a feature that varies less in training is left out


class CountLearner(Learner):
    """Keeps the columns that it needs, on disk once they are many, and counts them when it has all."""

    can_pool = True

    def __init__(self, field: Counts, learning: Learning) -> None:
        self._field, self._learning = field, learning
        self._label = next(label for label in learning.labels if field.label in (None, label.name))
        self._vocabulary = learning.earlier.get(field.name)
        self._earlier = self._vocabulary.count_table if self._vocabulary else None
        self._columns = {name: f"column{number}" for number, name in enumerate(field.borrowed_columns)}
        self._rows = Spool()
        self._example_key = learning.example_key
        if self._earlier and set(self._earlier.example_key) <= {own.name for own in learning.fields if own.columns}:
            self._example_key = self._earlier.example_key  # so that a row stays in its fold

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        columns = {key: table[name] for name, key in self._columns.items()} | {
            "label": table[self._label.name],
            "weight": np.ones(len(table), np.float32) if weights is None else weights,
            "fold": parts.folds_of(self._example_key, self._learning.fields, table),
            "moment": parts.moments_in(self._field, table),
            "is_held_out": np.full(len(table), table.schema.metadata == HELD_OUT),
        }
        self._rows.append(pa.record_batch(columns))

    def pool(self, workers: WorkerGroup) -> None:
        own, self._rows = self._rows, Spool()
        for table in workers.pooled(own):
            self._rows.append(table)

    def vocabularies(self) -> dict[str, Vocabulary]:
        weight = sum(float(table["weight"].to_numpy().sum(dtype=np.float64)) for table in self._rows)
        counts = np.array([0.0, weight])
        if self._vocabulary and not self._learning.counts_labels:
            return {self._field.name: replace(self._vocabulary, counts=counts)}
        table = self._empty_table()
        rows = self._as_ids(table, mean_weight=weight / sum(self._rows.lengths))
        vocabulary = Vocabulary(counts, count_table=_without_unused_tokens(self._filled(table, rows)))
        return {self._field.name: self._with_scales(vocabulary)}

    def _sample(self) -> pa.RecordBatch:
        step = math.ceil(sum(self._rows.lengths) / _SAMPLE_ROWS)
        return pa.concat_batches([table.take(np.arange(0, len(table), step)) for table in self._rows])

    def _empty_table(self) -> CountTable:
        """With all that is known before the counting. The earlier tokens keep their ids."""
        powers, last = np.zeros(3), max(self._earlier.block_starts, default=-np.inf) if self._earlier else -np.inf
        for table in self._rows:
            labels, weights = table["label"].to_numpy().astype(np.float64), table["weight"].to_numpy()
            powers += [np.sum(weights * labels**power, where=~np.isnan(labels)) for power in range(3)]
            last = np.fmax.reduce(table["moment"].to_numpy(), initial=last)
        mean, mean_square = powers[1:] / (powers[0] or 1)
        deviation = None if self._label.is_probability else math.sqrt(max(mean_square - mean**2, 0)) or 1.0
        starts = parts.block_starts(self._sample()["moment"].to_numpy(), last) if self._field.time else ()
        return CountTable(self._tokens(), *NO_ENTRIES, self._example_key, starts, float(mean), deviation)

    def _tokens(self) -> pa.Array:
        counter = TokenVocabularies(["tokens"], {}, 0, ALONE)
        counter.declare("tokens", min_count=1, max_size=defaults.MOST_COUNTED_TOKENS)
        for table in self._rows:
            for tokens in map(table.column, self._columns.values()):
                if not self._learning.conventions.takes_text_as_written:
                    tokens = cells.with_values(tokens, unicode_forms.composed(tokens.dictionary))
                counter.add("tokens", tokens, None)
            counter.end_batch()
        found = counter.vocabularies()["tokens"].tokens
        assert found is not None
        if self._earlier is None:
            return found
        new = found.filter(pc.invert(pc.is_in(found, self._earlier.tokens)))
        return pa.concat_arrays([self._earlier.tokens, new])[:MOST_TOKENS]

    def _as_ids(self, table: CountTable, mean_weight: float) -> Spool:
        """The rows that have a label: the ids of their tokens, their part, and their weight at a mean of 1."""
        ids, rows = TokenIds(table.tokens, self._learning.conventions), Spool()
        for own in self._rows:
            timestamps, folds = own["moment"].to_numpy(), own["fold"].to_numpy()
            if self._field.time:
                part = np.where(np.isnan(timestamps), LAST_PART, parts.blocks_of(timestamps, table.block_starts))
            else:
                part = np.where(own["is_held_out"], FIRST_HELD_OUT + folds, folds)
            columns = {key: ids.of_column(own[key]) for key in self._columns.values()}
            columns |= {"part": part, "weight": own["weight"].to_numpy() / mean_weight, "label": own["label"]}
            rows.append(pa.record_batch(columns).filter(~np.isnan(own["label"].to_numpy())))
        return rows

    def _filled(self, table: CountTable, rows: Spool) -> CountTable:
        """A group that needs less than its share of the entries leaves the rest to those after it."""
        faded, faded_sums = self._faded(table)
        faded_groups, _, _ = parts_of_keys(faded >> 6)
        by_group, left, pairs = [NO_ENTRIES], defaults.MOST_COUNT_ENTRIES, self._field.pairs
        for group, pair in enumerate(pairs):
            if set(pair) <= set(self._columns):
                earlier = faded[faded_groups == group], faded_sums[faded_groups == group]
                by_group.append(counted(earlier, self._entries_of(group, rows), left // (len(pairs) - group)))
                left -= len(by_group[-1][0])
        entries, sums = map(np.concatenate, zip(*by_group))
        return replace(table, entries=entries, sums=sums)

    def _faded(self, table: CountTable) -> Entries:
        if (earlier := self._earlier) is None:
            return NO_ENTRIES
        new_parts = parts.parts_after_run(
            earlier.block_starts, table.block_starts, earlier.example_key == table.example_key
        )
        entries, sums = earlier.entries & ~63 | new_parts[earlier.entries & 63], defaults.COUNT_DECAY * earlier.sums
        is_kept = sums[:, 0] > _FADED_AWAY
        return entries[is_kept], sums[is_kept]

    def _entries_of(self, group: int, rows: Spool) -> Iterator[Entries]:
        names = [self._columns[name] for name in self._field.pairs[group]] + ["part", "weight", "label"]
        tables_at_once = max(_CHUNK_ROWS // max(*rows.lengths, 1), 1)
        for start in range(0, len(rows), tables_at_once):
            tables = [rows[number] for number in range(start, min(start + tables_at_once, len(rows)))]
            first, second, part, weights, labels = (np.concatenate([own[name] for own in tables]) for name in names)
            entries = 64 * combination_keys(group, first.astype(np.int64), second) + part
            sums = np.stack([np.ones_like(weights), weights, weights * labels], axis=1)
            is_known = (first > 0) & (second > 0)
            yield (entries, sums) if is_known.all() else (entries[is_known], sums[is_known])

    def _with_scales(self, vocabulary: Vocabulary) -> Vocabulary:
        """From the features of a sample of the training rows. A warm start keeps the scales that the model has."""
        sample, lookup = self._sample(), CountLookup(self._field, vocabulary, self._learning.conventions)
        tokens = pa.record_batch({name: sample[key] for name, key in self._columns.items()})
        features = lookup.without_own_part(tokens, sample["fold"].to_numpy(), sample["moment"].to_numpy())
        means, deviations = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        scales = (deviations > _LEAST_DEVIATION) / np.maximum(deviations, _LEAST_DEVIATION)
        if self._vocabulary:
            has_varied = np.array(self._vocabulary.scales) > 0
            means = np.where(has_varied, self._vocabulary.means, means)
            scales = np.where(has_varied, self._vocabulary.scales, scales)
        return replace(vocabulary, means=tuple(means.tolist()), scales=tuple(scales.tolist()))


def _without_unused_tokens(table: CountTable) -> CountTable:
    """The ids keep their order, and so do the entries."""
    groups, first, second = parts_of_keys(table.entries >> 6)
    is_used = np.zeros(len(table.tokens) + 1, bool)
    is_used[first] = is_used[second] = True
    if is_used[1:].all():
        return table
    new_ids = np.cumsum(is_used)
    entries = 64 * combination_keys(groups, new_ids[first], new_ids[second]) + (table.entries & 63)
    return replace(table, tokens=table.tokens.filter(is_used[1:]), entries=entries)
