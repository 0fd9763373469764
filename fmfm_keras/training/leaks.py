"""Names a column that gives the label away by itself, as one does that is filled in only after a click."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import warn
from fmfm_keras.features import Schema
from fmfm_keras.scoring.measures import auc
from fmfm_keras.sources import Batch, Stored
from fmfm_keras.sources.sampling import without_dictionaries

_ROWS_OF_EACH_CLASS = 4_000
_FEWEST_OF_EACH_CLASS = 25  # in each half of the sample
_NUMBER_BINS = 64
_GIVEAWAY_AUC = 0.99
_SEED = 740_129_563  # not a common one: data that was drawn with the same seed would be sampled by its first column


def warn_of_leaks(schema: Schema, rows: Stored, hashes: Callable[[], Iterator[np.ndarray]] | None) -> None:
    """Rates from one half of a sample score the other. With `hashes`, the copies of an example stay in one half."""
    fields = [field for field in schema.fields if field.columns and not field.vector_size]
    if len(schema.fields) < 2 or not rows.rows:  # there is nothing else to learn from
        return
    for label in (target.name for target in schema.targets if target.is_binary):
        table, is_first_half = _balanced_sample(rows, label, hashes and hashes())
        clicks = table[label].to_numpy() > 0
        if np.bincount(2 * clicks + is_first_half, minlength=4).min() < _FEWEST_OF_EACH_CLASS:
            continue
        for field in fields:
            if sign := _sign_of_leak(table[field.name].combine_chunks(), clicks, is_first_half):
                warn(
                    f'The column "{field.name}" alone gives the label "{label}" away: {sign}. If it is known only '
                    f'after the click, the model will fail on live traffic. Leave it out with ignore=["{field.name}"].'
                )


def _balanced_sample(rows: Stored, label: str, hashes: Iterator[np.ndarray] | None) -> tuple[pa.Table, np.ndarray]:
    counts = sum(np.bincount(_classes(batch, label), minlength=3) for batch in rows)
    chances = _ROWS_OF_EACH_CLASS / np.maximum(counts, 1) * [1, 1, 0]
    random, tables, halves = np.random.default_rng(_SEED), [], []
    for batch in rows:
        taken = np.flatnonzero(random.random(len(batch)) < chances[_classes(batch, label)])
        tables.append(without_dictionaries(batch.table.take(taken)))
        halves.append(random.random(len(taken)) < 0.5 if hashes is None else next(hashes)[taken] >> np.uint64(63) > 0)
    return pa.Table.from_batches(tables), np.concatenate(halves)


def _classes(batch: Batch, label: str) -> np.ndarray:
    """0, 1, or 2 for a missing label."""
    return np.nan_to_num(batch.table[label].to_numpy(), nan=2).astype(int)


def _sign_of_leak(column: pa.Array, clicks: np.ndarray, is_first_half: np.ndarray) -> str | None:
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        is_filled = ~np.isnan(values) & (values != 0)
        edges = np.quantile(values[is_filled], np.linspace(0, 1, _NUMBER_BINS)) if is_filled.any() else []
        codes = np.where(is_filled, 2 + np.searchsorted(edges, values), np.isnan(values))
    else:
        is_filled = np.asarray(pc.not_equal(column, ""), bool)
        codes = 1 + column.dictionary_encode().indices.to_numpy()
        codes = np.where(np.bincount(codes, is_first_half)[codes] > 1, codes, 0)  # the rare values as one
    seen, clicked = (np.bincount(codes, part) for part in (is_first_half, is_first_half & clicks))
    scores, other = ((clicked + 0.5) / (seen + 1))[codes], ~is_first_half
    alone = auc(clicks[other], scores[other], np.ones(other.sum()))
    if alone >= _GIVEAWAY_AUC:
        return f"its AUC is {alone:.3f}"
    if np.sum(~clicks) < 500:
        return None
    if not is_filled[~clicks].any() and is_filled[clicks].mean() >= 0.1:
        return "it has a value only where the label is 1"
    defaults = pc.unique(column.filter(~clicks))  # such as "none" or -1
    if len(defaults) == 1 and np.mean(pc.is_in(column.filter(clicks), defaults).to_numpy(zero_copy_only=False)) <= 0.9:
        return f"it differs from {defaults[0].as_py()!r} only where the label is 1"
    return None
