"""The part of a `CountTable` that a row is counted in: its fold, or its block of time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.features.counts.table import FIRST_BLOCK, FIRST_HELD_OUT, FOLDS, LAST_PART
from fmfm_keras.features.examples import example_hashes
from fmfm_keras.features.kinds.base import Field
from fmfm_keras.features.timestamps import times_of
from fmfm_keras.sources import Batch
from fmfm_keras.sources.values.cells import Column

if TYPE_CHECKING:
    from fmfm_keras.features.kinds.counts import Counts

_BLOCKS = 32


def folds_of(example_key: Sequence[str], fields: Sequence[Field], table: pa.RecordBatch) -> np.ndarray:
    """The same for every copy of an example, in every run."""
    hashes = example_hashes([field for field in fields if field.name in example_key], table)
    return (hashes % np.uint64(FOLDS)).astype(np.int8)


def moments_in(field: Counts, table: pa.RecordBatch) -> np.ndarray:
    """NaN where a row has no time, and in all rows for a field that has none."""
    if field.time is None:
        return np.full(len(table), np.nan)
    if field.time not in table.column_names:
        raise DataError(
            f'The field "{field.name}" gives a row the counts of earlier rows, so the data to train or validate on '
            f'needs the column "{field.time}". Rows that are only scored do not.'
        )
    return times_of(Column.of(Batch(table, lambda row: "The training data"), field.time), field.time_format)


def blocks_of(timestamps: np.ndarray, starts: Sequence[float]) -> np.ndarray:
    """The first part that each row does not see, besides its fold. A row with no time sees no block."""
    blocks_seen = np.where(np.isnan(timestamps), 0, np.searchsorted(starts, timestamps, "right"))
    return (FIRST_BLOCK + blocks_seen).astype(np.int8)


def block_starts(sample: np.ndarray, last: float) -> tuple[float, ...]:
    """For blocks with equal shares of the sampled timestamps. The final one begins after `last`, and stays empty."""
    sample = sample[~np.isnan(sample)]
    starts = np.quantile(sample, np.arange(_BLOCKS) / _BLOCKS, method="lower") if len(sample) else []
    return tuple(np.unique([*starts, np.nextafter(last, np.inf)]).tolist())


def parts_after_run(old_starts: Sequence[float], new_starts: Sequence[float], keeps_folds: bool) -> np.ndarray:
    """For each part of an earlier table, the part that it becomes. No row may see it that could be in it."""
    parts = np.arange(LAST_PART + 1)
    if not keeps_folds:
        parts[:FOLDS] = LAST_PART
    parts[FIRST_HELD_OUT : FIRST_HELD_OUT + FOLDS] = parts[:FOLDS]
    parts[FIRST_BLOCK : FIRST_BLOCK + len(old_starts)] = FIRST_BLOCK + np.searchsorted(new_starts, old_starts)
    return parts
