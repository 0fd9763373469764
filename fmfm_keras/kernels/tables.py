"""Describes a model's table layers to the kernels, and runs the kernels."""

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType

import keras
import numpy as np

from fmfm_keras.core.layout import FieldSpec
from fmfm_keras.kernels import threads
from fmfm_keras.kernels.descriptions import READ, UPDATE
from fmfm_keras.kernels.gathered import gathered_parts
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import VariableMemory, address_of, shared_buffer
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.tensor import Tensor

_MASKS = 1024  # an item's dropout mask is one of so many windows into a pool of random factors
_FLOAT_BYTES = 4
_ITEM_COST = 12  # finding an item's row takes about as long as so many of its numbers


def table_kernels() -> ModuleType:
    return importlib.import_module("fmfm_keras.kernels.table_kernels")


class TableReader:
    """Gathers the rows of some table layers, into a `(batch, numbers)` tensor for each of their `gathered_parts`.

    Args:
        layers: On the encoder's layout. There may be none.
        masks_seed: Of the dropout masks. None for no dropout.
        also_held: More variables whose memory is held with that of the tables.
    """

    def __init__(
        self, layers: Sequence[TableLayer], masks_seed: int | None = None, also_held: Sequence[keras.Variable] = ()
    ) -> None:
        self.layers, self.tables = layers, [table for layer in layers for table in layer.tables]
        self.memory = VariableMemory([*self.tables, *also_held], writes=bool(also_held))
        # Those of a vocabulary follow one another, and the first of a part is the one in its first column.
        self._owners = [(i, spec) for i, layer in enumerate(layers) for spec in _by_vocabulary(layer)]
        self._layer_of = np.array([i for i, _ in self._owners], int)
        self._parts = [(i, part) for i, layer in enumerate(layers) for part in gathered_parts(layer)]
        self._unpooled = {(i, spec.number) for i, layer in enumerate(layers) for spec in layer.unpooled_lists}
        part_numbers = {(i, spec.number): number for number, (i, part) in enumerate(self._parts) for spec in part}
        self._part_of = np.array([part_numbers[i, spec.number] for i, spec in self._owners], int)
        self.reads = np.zeros(len(self._owners), READ)
        self.reads["last_mask"] = _MASKS - 1
        self._table_of, self._row_bytes = np.zeros((2, len(self.reads)), np.int64)
        pools = [mask_pool(layer, None if masks_seed is None else [masks_seed, i]) for i, layer in enumerate(layers)]
        self.masks, pool_starts = np.concatenate(pools or [np.ones(1, np.float32)]), np.cumsum([0, *map(len, pools)])
        for number, (i, spec) in enumerate(self._owners):
            read, layer = self.reads[number], layers[i]
            width = layer.lookup.widths[spec.vocabulary]
            read["field"], read["size"], read["width"] = spec.number, layer.layout.sizes[spec.vocabulary], width
            is_pooled = layer.pools_lists and (i, spec.number) not in self._unpooled
            read["item_step"], read["masks"] = 0 if is_pooled else width, pool_starts[i]
            self._table_of[number] = next(
                n for n, table in enumerate(self.tables) if table is layer.tables.of_width(width)
            )
            self._row_bytes[number] = _FLOAT_BYTES * width * layer.lookup.offsets[spec.vocabulary]
        self._buffers: list[tuple[np.ndarray, Tensor]] = []
        self._laid_out_for: tuple[int, dict[int, int]] | None = None

    def gather(self, items: Items, seed: int = 0, examples: slice | None = None) -> list[Tensor]:
        """The tensors are written over by the next call. With `examples`, only those rows of them are filled."""
        sizes = (items.batch, {number: items.longest(number) for _, number in self._unpooled})
        if sizes != self._laid_out_for:
            self._lay_out(*sizes)
            self._laid_out_for = sizes
        self.reads["table"] = self.memory.addresses()[self._table_of] + self._row_bytes
        self.reads["output"] = self._outputs
        start, stop, _ = (examples or slice(None)).indices(items.batch)
        count = threads.threads_for(self.work(items) * (stop - start) // items.batch)
        arguments = (self.reads, items.starts, items.ids, items.values, items.singles, self.masks, seed)
        gather = functools.partial(table_kernels().gather, *arguments)
        if max(threads.on_ranges(stop - start, count, lambda first, last: gather(start + first, start + last))) >= 0:
            items.require_in_range()
        return [tensor for _, tensor in self._buffers]

    def costs(self, items: Items) -> np.ndarray:
        """Of each read, in numbers."""
        counts = items.starts[:, -1] - items.starts[:, 0]
        return counts[self.reads["field"]] * (self.reads["width"] + _ITEM_COST)

    def work(self, items: Items) -> int:
        return int(self.costs(items).sum())

    def _lay_out(self, batch: int, longest: dict[int, int]) -> None:
        columns, self._buffers = {}, []
        for i, part in self._parts:
            end = 0
            for spec in part:
                columns[i, spec.number] = end
                count = longest[spec.number] if (i, spec.number) in self._unpooled else 1
                end += count * self.layers[i].lookup.widths[spec.vocabulary]
            self._buffers.append(shared_buffer((batch, end)))
        self.reads["column"] = [columns[i, spec.number] for i, spec in self._owners]
        self.reads["stride"] = np.array([array.shape[1] for array, _ in self._buffers])[self._part_of]
        self._outputs = np.array([array.ctypes.data for array, _ in self._buffers])[self._part_of]


class TableTrainer(TableReader):
    """Also takes `LazyAdam`'s step on the rows that it gathered, in the optimizer's own moments.

    Args:
        moments: The first moment of each of the layers' tables, then the second of each.
    """

    def __init__(self, layers: Sequence[TableLayer], moments: Sequence[keras.Variable], masks_seed: int) -> None:
        super().__init__(layers, masks_seed, moments)
        self._updates: list[np.ndarray] = []  # for each thread
        self._penalty_weights: list[np.ndarray | None] = []  # kept, since the kernel has only their addresses

    def update(
        self, items: Items, gradients: Sequence[Tensor], seed: int, adam: tuple[float, ...], penalty_factor: float
    ) -> float:
        """`gradients` are those of the gathered tensors. Returns the penalty."""
        self._updates = self._updates or self._shared_out(items)
        self.reads["output"] = np.array([address_of(gradient) for gradient in gradients])[self._part_of]
        moments = self.memory.addresses()[len(self.tables) :].reshape(2, len(self.tables))
        first, second = moments[:, self._table_of] + self._row_bytes
        l2 = np.array([layer.l2 for layer in self.layers])[self._layer_of] * penalty_factor
        update = table_kernels().update

        def work(number: int) -> float:
            tasks, penalties = self._updates[number], np.zeros(len(self._updates[number]))
            own = tasks["first_read"]
            tasks["first_moment"], tasks["second_moment"], tasks["l2"] = first[own], second[own], l2[own]
            update(
                tasks,
                self.reads,
                items.starts,
                items.ids,
                items.values,
                items.singles,
                self.masks,
                seed,
                adam,
                penalties,
            )
            return float(penalties.sum())

        return sum(threads.on_threads(len(self._updates), work))

    def _shared_out(self, items: Items) -> list[np.ndarray]:
        """Each thread gets whole vocabularies, the costliest first. One that is over a thread's share is split."""
        count, costs = threads.threads_for(self.work(items)), self.costs(items).astype(float)
        for number, read in enumerate(self.reads):  # a distinct row costs several times what a repeated one does
            own = items.ids[items.starts[read["field"], 0] : items.starts[read["field"], -1]]
            costs[number] += 3 * len(np.unique(own)) * (read["width"] + _ITEM_COST)
        frozen = [layer.frozen_vocabularies for layer in self.layers]
        groups: dict[tuple[int, int], list[int]] = {}
        for number, (i, spec) in enumerate(self._owners):
            if spec.vocabulary not in frozen[i]:
                groups.setdefault((i, spec.vocabulary), []).append(number)
        tasks = []
        for (i, vocabulary), reads in groups.items():
            parts = 1 << int(costs[reads].sum() / costs.sum() * (count - 0.5)).bit_length() if costs.any() else 1
            weights = self.layers[i].penalty.weights_of(vocabulary)
            self._penalty_weights.append(weights)
            address = 0 if weights is None else weights.ctypes.data
            tasks += [
                (costs[reads].sum() / parts, (reads[0], len(reads), 0, 0, address, 0, p, parts)) for p in range(parts)
            ]
        shares: list[list[tuple[int, ...]]] = [[] for _ in range(max(min(count, len(tasks)), 1))]
        loads = np.zeros(len(shares))
        for cost, task in sorted(tasks, reverse=True):
            shares[np.argmin(loads)].append(task)
            loads[np.argmin(loads)] += cost + 1
        return [np.array(share, UPDATE) for share in shares]


def _by_vocabulary(layer: TableLayer) -> list[FieldSpec]:
    fields = [spec for part in gathered_parts(layer) for spec in part]
    order = list(dict.fromkeys(spec.vocabulary for spec in fields))
    ranks = {vocabulary: rank for rank, vocabulary in enumerate(order)}
    return sorted(fields, key=lambda spec: ranks[spec.vocabulary])


def mask_pool(layer: TableLayer, seed: list[int] | None) -> np.ndarray:
    """Factors whose mean is exactly 1. The end repeats the start, so that every place in a window has that mean."""
    pool = np.ones(_MASKS, np.float32)
    if seed is not None and layer.dropout:
        is_kept = np.random.default_rng(seed).permutation(_MASKS) >= min(round(layer.dropout * _MASKS), _MASKS - 1)
        pool = (is_kept / is_kept.mean()).astype(np.float32)
    return np.resize(pool, _MASKS + max(layer.lookup.widths))
