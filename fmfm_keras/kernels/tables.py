"""Describes a model's table layers to the kernels, and runs those that update them."""

from collections.abc import Callable, Sequence

import numpy as np

from fmfm_keras.core.layout import FieldSpec
from fmfm_keras.kernels import compiled, threads
from fmfm_keras.kernels.descriptions import MASKS, READ, UPDATE, Adam, Batch
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import Moments, VariableMemory, with_moments
from fmfm_keras.layers.table_layer import TableLayer

_MASK_MARGIN = 8  # the kernels read a mask in whole lanes
_ITEM_COST = 12  # finding an item's row takes about as long as so many of its numbers


class TableReads:
    """A `READ` for each field of each layer. Its user says where the rows go, with `direct`.

    Args:
        layers: On the encoder's layout. There may be none.
        moments: For training, Adam's first and second moment of each of the layers' tables.
        masks_seed: Of the dropout masks. None for no dropout.

    Attributes:
        owners: For each read, the layer's number and the field.
    """

    def __init__(
        self, layers: Sequence[TableLayer], moments: Sequence[Moments] = (), masks_seed: int | None = None
    ) -> None:
        self.layers, self.tables = layers, [table for layer in layers for table in layer.tables]
        self.memory = VariableMemory(with_moments(self.tables, moments), writes=bool(moments))
        owners = [(i, spec) for i, layer in enumerate(layers) for spec in layer.layout.fields]
        self.owners: list[tuple[int, FieldSpec]] = sorted(owners, key=lambda owner: owner[1].vocabulary)
        pools = [_mask_pool(layer, None if masks_seed is None else [masks_seed, i]) for i, layer in enumerate(layers)]
        self._masks = np.concatenate([*pools, np.ones(_MASK_MARGIN, np.float32)])
        pool_starts = np.cumsum([0, *map(len, pools)])
        self.reads = np.zeros(len(owners), READ)
        self._table_of, self._row_bytes = np.zeros((2, len(owners)), np.int64)
        self._penalty_weights = [layers[i].penalty.weights_of(spec.vocabulary) for i, spec in self.owners]
        table_numbers = {id(table): number for number, table in enumerate(self.tables)}
        frozen, unpooled = [layer.frozen_vocabularies for layer in layers], [layer.unpooled_lists for layer in layers]
        for number, (i, spec) in enumerate(self.owners):
            read, layer, weights = self.reads[number], layers[i], self._penalty_weights[number]
            width = layer.lookup.widths[spec.vocabulary]
            read["field"], read["size"], read["width"] = spec.number, layer.layout.sizes[spec.vocabulary], width
            read["item_step"] = 0 if layer.pools_lists and spec not in unpooled[i] else width
            read["masks"] = pool_starts[i]
            read["is_frozen"] = spec.vocabulary in frozen[i]
            read["penalty_weights"] = 0 if weights is None else weights.ctypes.data
            self._table_of[number] = table_numbers[id(layer.tables.of_width(width))]
            self._row_bytes[number] = 4 * width * layer.lookup.offsets[spec.vocabulary]
        self._updates: np.ndarray | None = None

    def direct(self, outputs: np.ndarray, strides: np.ndarray | int, columns: Sequence[int]) -> None:
        """For each read: the address of its `(batch, stride)` output, and its first column there."""
        self.reads["output"], self.reads["stride"], self.reads["column"] = outputs, strides, columns
        self.reads["clears"] = 0
        self.reads["clears"][np.unique(self.reads["output"], return_index=True)[1]] = 1

    def batch(self, items: Items, seed: int) -> Batch:
        """Also holds the tables' memory, until that is closed."""
        if self.layers and not self.memory.is_open:
            addresses = self.memory.addresses().reshape(-1, len(self.tables))
            for name, own in zip(("table", "first_moment", "second_moment"), addresses):
                self.reads[name] = own[self._table_of] + self._row_bytes
            self.reads["l2"] = [self.layers[i].l2 for i, _ in self.owners]
        return Batch(items.starts, items.ids, items.values, items.singles, self._masks, seed)

    def work(self, batch: Batch) -> int:
        """In numbers."""
        return int(self._costs(batch).sum())

    def _costs(self, batch: Batch) -> np.ndarray:
        counts = batch.starts[:, -1] - batch.starts[:, 0]
        return counts[self.reads["field"]] * (self.reads["width"] + _ITEM_COST)

    def update(
        self, batch: Batch, adam: Adam, penalty_factor: float, first: Callable[[], None] = lambda: None
    ) -> float:
        """Takes `LazyAdam`'s step on the batch's rows, whose gradients are in the outputs. Returns the penalty.

        Each thread calls `first` before it begins.
        """
        if self._updates is None:
            self._updates = self._as_tasks(batch)
            self._threads = threads.threads_for(self.work(batch))
        penalties = np.zeros(len(self._updates))
        arguments = (self._updates, self.reads, batch, adam, float(penalty_factor), penalties, threads.work_queue())

        def work() -> None:
            first()
            compiled().update_rows(*arguments)

        threads.on_threads(self._threads, work)
        return float(penalties.sum())

    def _as_tasks(self, batch: Batch) -> np.ndarray:
        """One for each vocabulary, the costliest first. One that is over a thread's share is split."""
        vocabularies = np.array([spec.vocabulary for _, spec in self.owners], int)
        shares = np.bincount(vocabularies, self._costs(batch)) / max(self.work(batch), 1)
        count, tasks = threads.threads_for(self.work(batch)), []
        for vocabulary in sorted(set(vocabularies), key=lambda own: (-shares[own], -self.layers[0].layout.sizes[own])):
            reads = np.flatnonzero(vocabularies == vocabulary)
            parts = 1 << int(shares[vocabulary] * (count - 0.5)).bit_length()
            tasks += [(reads[0], len(reads) // len(self.layers), len(self.layers), p, parts) for p in range(parts)]
        return np.array(tasks, UPDATE)


def _mask_pool(layer: TableLayer, seed: list[int] | None) -> np.ndarray:
    """Factors whose mean is exactly 1. The end repeats the start, so that every place in a window has that mean."""
    pool = np.ones(MASKS, np.float32)
    if seed is not None and layer.dropout:
        is_kept = np.random.default_rng(seed).permutation(MASKS) >= min(round(layer.dropout * MASKS), MASKS - 1)
        pool = (is_kept / is_kept.mean()).astype(np.float32)
    return np.resize(pool, MASKS + max(layer.lookup.widths))
