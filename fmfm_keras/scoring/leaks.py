"""Names a column that gives the label away by itself, as one does that is filled in only after a click."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import warn
from fmfm_keras.features import Field, Schema
from fmfm_keras.features.labels import Label
from fmfm_keras.scoring.measures import auc
from fmfm_keras.sources import Batch, Stored
from fmfm_keras.sources.row_sample import without_dictionaries
from fmfm_keras.sources.values import cells

_ROWS_OF_EACH_CLASS = 4_000
_FEWEST_ROWS = 25  # of each class, in each half of the sample
_NUMBER_BINS = 64
_GIVEAWAY = 0.99  # an AUC or a rank correlation
_SEED = 740_129_563  # not a common one: data that was drawn with the same seed would be sampled by its first column


def warn_of_leaks(schema: Schema, rows: Stored, hashes: Callable[[], Iterator[np.ndarray]] | None) -> None:
    """Means from one half of a sample score the other. With `hashes`, the copies of an example stay in one half."""
    fields = [field for field in schema.fields if field.columns and not field.vector_size]
    if len(schema.fields) < 2 or not rows.rows:  # there is nothing else to learn from
        return
    for label in schema.targets:
        sample = _Sample.of(rows, label, hashes and hashes())
        for field in fields:
            if sign := next(_signs_of_leak(field, sample, schema.weight), None):
                warn(
                    f'The column "{field.name}" alone gives the label "{label.name}" away: {sign}. If it is known only '
                    f'after the click, the model will fail on live traffic. Leave it out with ignore=["{field.name}"].'
                )


@dataclass(frozen=True)
class _Sample:
    """Rows in two halves. Rows whose label is 0 and the others, the clicks, are about equally many."""

    label: Label
    table: pa.Table
    is_first_half: np.ndarray

    @classmethod
    def of(cls, rows: Stored, label: Label, hashes: Iterator[np.ndarray] | None) -> _Sample:
        counts = sum(np.bincount(_classes(batch, label), minlength=3) for batch in rows)
        chances = _ROWS_OF_EACH_CLASS / np.maximum(counts, 1) * [1, 1, 0]
        random, tables, halves = np.random.default_rng(_SEED), [], []
        for batch in rows:
            taken = np.flatnonzero(random.random(len(batch)) < chances[_classes(batch, label)])
            tables.append(without_dictionaries(batch.table.take(taken)))
            if hashes is None:
                halves.append(random.random(len(taken)) < 0.5)
            else:
                halves.append(next(hashes)[taken] >> np.uint64(63) > 0)
        return cls(label, pa.Table.from_batches(tables), np.concatenate(halves))

    @property
    def clicks(self) -> np.ndarray:
        return self.table[self.label.name].to_numpy() != 0

    @property
    def has_both_classes(self) -> bool:
        return bool(np.bincount(2 * self.clicks + self.is_first_half, minlength=4).min() >= _FEWEST_ROWS)

    def predicted(self, targets: np.ndarray, column: pa.Array) -> np.ndarray:
        """For each row of the second half, the mean of the `targets`, from 0 to 1, of like rows in the first."""
        if pa.types.is_floating(column.type):
            values, is_filled = column.to_numpy(), _is_filled(column)
            edges = np.quantile(values[is_filled], np.linspace(0, 1, _NUMBER_BINS)) if is_filled.any() else []
            codes = np.where(is_filled, 2 + np.searchsorted(edges, values), np.isnan(values))
        else:
            codes = 1 + column.dictionary_encode().indices.to_numpy()
            codes = np.where(np.bincount(codes, self.is_first_half)[codes] > 1, codes, 0)  # the rare values as one
        seen, sums = (np.bincount(codes, part) for part in (self.is_first_half, self.is_first_half * targets))
        return ((sums + 0.05) / (seen + 0.1))[codes[~self.is_first_half]]


def _classes(batch: Batch, label: Label) -> np.ndarray:
    """0, 1 for any other value, or 2 for a missing label."""
    values = batch.table[label.name].to_numpy()
    return np.where(np.isnan(values), 2, values != 0)


def _signs_of_leak(field: Field, sample: _Sample, weight: str | None) -> Iterator[str]:
    column = sample.table[field.name].combine_chunks()
    if sample.has_both_classes:
        yield from _tells_the_clicks(column, sample)
        if field.item_separator and field.shares_with:
            items = sample.table[field.shares_with].combine_chunks()
            yield from _holds_own_item(pc.split_pattern(column, field.item_separator), items, sample.clicks)
    if not sample.label.is_binary and len(column) >= 4 * _FEWEST_ROWS:
        yield from _tells_the_size(column, sample, "its")
        if (numbers := _as_numbers(column)) is not None:
            yield from _tells_the_size(pa.array(numbers), sample, "its")
            if weight:  # as the clicks behind a rate
                per_weight = numbers / np.maximum(sample.table[weight].to_numpy(), 1e-9)
                yield from _tells_the_size(pa.array(per_weight), sample, f'divided by "{weight}", its')


def _tells_the_clicks(column: pa.Array, sample: _Sample) -> Iterator[str]:
    clicks, tested = sample.clicks, sample.clicks[~sample.is_first_half]
    where = "where the label is 1" if sample.label.is_binary else "where the label is not 0"
    if (alone := auc(tested, sample.predicted(clicks, column), np.ones(len(tested)))) >= _GIVEAWAY:
        yield f"its AUC is {alone:.3f}" if sample.label.is_binary else f"it tells {where}, with an AUC of {alone:.3f}"
    if np.sum(~clicks) < 500:
        return
    is_filled = _is_filled(column)
    if not is_filled[~clicks].any() and is_filled[clicks].mean() >= 0.1:
        yield f"it has a value only {where}"
    defaults = pc.unique(column.filter(~clicks))  # such as "none" or -1
    if len(defaults) == 1 and np.mean(pc.is_in(column.filter(clicks), defaults).to_numpy(zero_copy_only=False)) <= 0.9:
        yield f"it differs from {defaults[0].as_py()!r} only {where}"


def _holds_own_item(histories: pa.ListArray, items: pa.Array, clicks: np.ndarray) -> Iterator[str]:
    """Users do come back to an item, but not for nearly every click, and not only to click."""
    rows = pc.list_parent_indices(histories).to_numpy()
    earlier = cells.canonical(pc.ascii_trim_whitespace(histories.flatten()))
    is_own = np.asarray(pc.equal(earlier, items.take(rows)), bool) & _is_filled(earlier)
    is_last = np.diff(rows, append=-1) != 0
    for verb, places in (("ends in", is_own & is_last), ("holds", is_own)):
        has_own = np.bincount(rows[places], minlength=len(clicks)) > 0
        of_clicks, of_others = has_own[clicks].mean(), has_own[~clicks].mean()
        if of_clicks >= max(0.1, 20 * of_others) or (of_clicks >= 0.98 and of_others <= 0.7):
            yield f"it {verb} the row's own item in {of_clicks:.0%} of the clicks and {of_others:.0%} of the other rows"


def _tells_the_size(column: pa.Array, sample: _Sample, subject: str) -> Iterator[str]:
    """By ranks, so that the label is found in any unit and on any scale."""
    labels = sample.table[sample.label.name].to_numpy()
    ranks = np.searchsorted(np.sort(labels), labels) / len(labels)
    tested, predicted = ranks[~sample.is_first_half], sample.predicted(ranks, column)
    if len(tested) < _FEWEST_ROWS or not np.ptp(tested) or not np.ptp(predicted):
        return
    if (correlation := np.corrcoef(tested, predicted)[0, 1]) >= _GIVEAWAY:
        yield f"{subject} rank correlation with the label is {correlation:.3f}"


def _as_numbers(column: pa.Array) -> np.ndarray | None:
    """Also for integers that were taken for categories. None for other text."""
    try:
        numbers = column if pa.types.is_floating(column.type) else pc.if_else(_is_filled(column), column, "nan")
        return numbers.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _is_filled(column: pa.Array) -> np.ndarray:
    if pa.types.is_floating(column.type):
        return np.isfinite(column.to_numpy()) & (column.to_numpy() != 0)
    return np.asarray(pc.not_equal(column, ""), bool)
