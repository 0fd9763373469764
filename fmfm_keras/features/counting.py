"""Exact counts of tokens, in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from fmfm_keras.features.token_table import keys
from fmfm_keras.sources.spool import Spool
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.sources.values.keys import equal_key_ranges
from fmfm_keras.workers import WorkerGroup

# So many distinct tokens, or so many bytes of them, are counted in memory. More go to disk in sorted runs.
RUN_TOKENS = 1_000_000
RUN_BYTES = 64 << 20

_SUMMED = ("count", "seen", "old_id")


class TokenCounter:
    """Counts the tokens of several vocabularies, which are told apart by their slot.

    A token has a `count` (the sum of its rows' weights), a `seen` that thresholds apply to (the same, but
    a light row counts as one), and the `old_id` that it had in an earlier vocabulary, or 0.
    """

    def __init__(self) -> None:
        self._held: list[pa.RecordBatch] = []
        self._fresh = 0.0  # what was added since the last merge, as a share of a run
        self._runs = Spool()

    def add(self, columns: Sequence[tuple[int, pa.DictionaryArray, np.ndarray | None]]) -> None:
        """Count columns of tokens, each given with its slot and its rows' weights."""
        counts, seen = [], []
        for _, text, weights in columns:
            codes, size = text.indices.to_numpy(), len(text.dictionary)
            counts.append(np.bincount(codes, weights, size).astype(np.float64))
            seen.append(counts[-1] if weights is None else np.bincount(codes, np.maximum(weights, weights > 0), size))
        slots = np.repeat([slot for slot, _, _ in columns], [len(part) for part in counts])
        tokens = pa.concat_arrays([text.dictionary for _, text, _ in columns])
        count = np.concatenate(counts)
        used = count > 0
        self._hold(slots[used], tokens.filter(used), count[used], np.concatenate(seen)[used], 0)

    def carry_over(self, slot: int, tokens: pa.Array, counts: np.ndarray) -> None:
        """Begin with the tokens of an earlier vocabulary."""
        self._hold(np.full(len(tokens), slot), tokens, counts, 0.0, np.arange(1, len(tokens) + 1))

    def _hold(self, slots: np.ndarray, tokens: pa.Array, *summed: np.ndarray | float) -> None:
        if not len(tokens):
            return
        columns = {"key": np.asarray(keys(to_tensor(tokens), slots)), "slot": slots.astype(np.int32), "token": tokens}
        for name, values in zip(_SUMMED, summed):
            columns[name] = np.broadcast_to(values, len(tokens)).astype(np.int32 if name == "old_id" else np.float64)
        self._held.append(pa.record_batch(columns))
        self._fresh += _share_of_a_run(self._held[-1])
        if self._fresh >= 0.5:
            self._held, self._fresh = [_merge(self._held)], 0.0
            if _share_of_a_run(self._held[0]) >= 1:
                self._runs.append(self._held.pop())

    def pooled(self, workers: WorkerGroup) -> TokenCounter:
        """With the counts of the other workers."""
        if workers.count == 1:
            return self
        counter = TokenCounter()
        for part in workers.pooled(self.totals()):
            counter._hold(part["slot"].to_numpy(), part["token"], *(part[name].to_numpy() for name in _SUMMED))
        return counter

    def totals(self) -> Iterator[pa.RecordBatch]:
        """Each distinct token once, in tables of about a run's size."""
        if self._held:
            self._runs.append(_merge(self._held))
            self._held = []
        runs = range(len(self._runs))
        bounds = equal_key_ranges(len(runs))
        cuts = [np.searchsorted(self._runs[run]["key"].to_numpy(), bounds) for run in runs]
        for part in runs:
            yield _merge([self._runs.copy(run, *cuts[run][part : part + 2]) for run in runs])


def _share_of_a_run(table: pa.RecordBatch) -> float:
    return max(len(table) / RUN_TOKENS, table["token"].nbytes / RUN_BYTES)


def _merge(tables: list[pa.RecordBatch]) -> pa.RecordBatch:
    """One row for each key, in the keys' order."""
    table = pa.concat_batches(tables)
    unsorted = table["key"].to_numpy()
    order = np.argsort(unsorted)
    starts = np.flatnonzero(np.diff(unsorted[order], prepend=-1))
    merged = table.drop_columns(list(_SUMMED)).take(order[starts])
    for name in _SUMMED:
        values = table[name].to_numpy()
        merged = merged.append_column(name, pa.array(np.add.reduceat(values[order], starts, dtype=values.dtype)))
    return merged
