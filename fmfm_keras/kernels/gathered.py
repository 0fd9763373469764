"""The tensors that the kernels fill with a table layer's rows, and the layer's output from those."""

import functools
from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.core.layout import Features, FieldSpec
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.kernels import compiled, threads
from fmfm_keras.kernels.descriptions import Adam
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import address_of, shared_buffer
from fmfm_keras.kernels.tables import TableReads
from fmfm_keras.layers.field_weights import FieldRows
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.tensor import Tensor

_TILE = 128  # examples


class GatheredRows:
    """Gathers the rows of some table layers, into a `(batch, numbers)` tensor for each of their `gathered_parts`."""

    def __init__(self, reads: TableReads) -> None:
        self.reads, layers = reads, reads.layers
        self._parts = [(i, part) for i, layer in enumerate(layers) for part in gathered_parts(layer)]
        self._unpooled = {(i, spec.number) for i, layer in enumerate(layers) for spec in layer.unpooled_lists}
        part_numbers = {(i, spec.number): number for number, (i, part) in enumerate(self._parts) for spec in part}
        self._part_of = np.array([part_numbers[i, spec.number] for i, spec in reads.owners], int)
        self._buffers: list[tuple[np.ndarray, Tensor]] = []
        self._laid_out_for: tuple[int, dict[int, int]] | None = None

    def gather(self, items: Items, seed: int = 0, examples: slice | None = None) -> list[Tensor]:
        """The tensors are written over by the next call. With `examples`, only those rows of them are filled."""
        sizes = (items.batch, {number: items.longest(number) for _, number in self._unpooled})
        if sizes != self._laid_out_for:
            self._lay_out(*sizes)
            self._laid_out_for = sizes
        self.reads.reads["output"], self._batch = self._outputs, self.reads.batch(items, seed)
        start, stop, _ = (examples or slice(None)).indices(items.batch)
        count = threads.threads_for(self.reads.work(self._batch) * (stop - start) // items.batch)
        arguments = (self.reads.reads, self._batch, start, stop, _TILE, threads.work_queue())
        if not all(threads.on_threads(count, functools.partial(compiled().gather, *arguments))):
            items.require_in_range()
        return [tensor for _, tensor in self._buffers]

    def update(self, gradients: Sequence[Tensor], adam: Adam, penalty_factor: float) -> float:
        """Steps on the rows of the last `gather`, by the gradients of its tensors. Returns the penalty."""
        self.reads.reads["output"] = np.array([address_of(gradient) for gradient in gradients])[self._part_of]
        return self.reads.update(self._batch, adam, penalty_factor)

    def _lay_out(self, batch: int, longest: dict[int, int]) -> None:
        columns, self._buffers = {}, []
        for i, part in self._parts:
            end = 0
            for spec in part:
                columns[i, spec.number] = end
                count = longest[spec.number] if (i, spec.number) in self._unpooled else 1
                end += count * self.reads.layers[i].lookup.widths[spec.vocabulary]
            self._buffers.append(shared_buffer((batch, end)))
        self._outputs = np.array([array.ctypes.data for array, _ in self._buffers])[self._part_of]
        strides = np.array([array.shape[1] for array, _ in self._buffers])[self._part_of]
        self.reads.direct(self._outputs, strides, [columns[i, spec.number] for i, spec in self.reads.owners])


def gathered_parts(layer: TableLayer) -> list[list[FieldSpec]]:
    """The fields in each tensor: those with one row each, then each unpooled list."""
    unpooled = layer.unpooled_lists
    pooled = [spec for spec in layer.layout.fields if spec not in unpooled]
    return [part for part in (pooled, *([spec] for spec in unpooled)) if part]


def gathered_widths(layer: TableLayer) -> list[int | None]:
    """The numbers that an example has in each of those, unless that depends on its list."""
    widths, unpooled = layer.widths, layer.unpooled_lists
    return [
        None if part[0] in unpooled else sum(widths[spec.number] for spec in part) for part in gathered_parts(layer)
    ]


def output_from_gathered(layer: TableLayer, parts: Sequence[Tensor], features: Features) -> Embeddings:
    widths = layer.widths
    if layer.field_weights is None and layer.pools_lists:
        if layer.lookup.mixed:
            return backend.split(parts[0], widths, axis=1)
        return layer.output_from_rows(ops.reshape(parts[0], (-1, len(widths), widths[0])))
    rows: FieldRows = {}
    for fields, width, part in zip(gathered_parts(layer), gathered_widths(layer), parts):
        numbers = [spec.number for spec in fields]
        if width is None:
            rows[numbers[0]] = ops.reshape(part, (ops.shape(part)[0], -1, widths[numbers[0]]))
        else:
            rows |= zip(numbers, backend.split(part, [widths[number] for number in numbers], axis=1))
    return layer.output_from_fields(layer.with_field_weights(rows, features), features)
