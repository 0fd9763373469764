"""Which rows hold the same example: those that agree in the fields of a key."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from fmfm_keras.features.kinds.base import Field
from fmfm_keras.sources import Batch
from fmfm_keras.sources.values.keys import MULTIPLIER, keys_of
from fmfm_keras.workers import WorkerGroup

HELD_OUT = {b"rows": b"held out"}  # the metadata of a table whose rows a run has held out to validate on
_LEAST_DISTINCT = 1 / 3  # of the distinct rows, which the ids alone must tell apart


def mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits


def hashes_of_numbers(numbers: np.ndarray) -> np.ndarray:
    return mixed(np.nan_to_num(numbers + np.float32(0), nan=np.inf).view(np.uint32).astype(np.uint64))


def example_hashes(key: Sequence[Field], table: pa.RecordBatch) -> np.ndarray:
    hashes = np.zeros(len(table), np.uint64)
    for column in (column for field in key for column in field.visible_values(table)):
        is_text = pa.types.is_dictionary(column.type)
        hashes = hashes * MULTIPLIER + (
            keys_of(column).view(np.uint64) if is_text else hashes_of_numbers(column.to_numpy())
        )
    return mixed(hashes)


def key_of(fields: Sequence[Field], batches: Iterable[Batch], workers: WorkerGroup) -> tuple[str, ...]:
    """The log's own ids and timestamps, or all its fields where those alone do not tell its first rows apart.

    Numbers, lists and joined columns are left out because they may change while the event stays the same: an item's
    price is looked up anew each day, and an event that is logged again has another latency.
    """
    names = []
    if first := next(iter(batches), None):
        readable = [field for field in fields if field.columns]
        own = [field for field in readable if field.name not in first.joined] or readable
        ids = [field for field in own if field.holds_ids or field.tells_time]
        by_ids, by_all = (len(np.unique(example_hashes(key, first.table))) for key in (ids, own))
        names = [field.name for field in (ids if ids and by_ids >= _LEAST_DISTINCT * by_all else own)]
    return tuple(next(filter(None, workers.values(names)), ()))  # of the first worker that has rows
