"""Gathers a batch's rows from the tables."""

import numpy as np
from numpy import float32, uint64

from fmfm_keras.kernels.compiled.compiling import claimed, floats_at, helper, kernel, scrambled
from fmfm_keras.kernels.compiled.lanes import LANES, add_masked_row, loads_for, prefetch_row
from fmfm_keras.kernels.descriptions import MASKS, Batch, Record

_LOADS_AHEAD = 32


@kernel
def hide_ids(ids: np.ndarray, values: np.ndarray, singles: int, rate: float, seed: int) -> None:
    """Turns a share of the items into "unknown". The first `singles` are in no list, and lose their values too."""
    item, draw = -1, 0
    while True:  # from one hidden item to the next, by the gaps that independent draws would leave
        uniform = (scrambled(draw, seed) + 0.5) / 2.0**32
        item, draw = item + 1 + int(min(np.log(uniform) / np.log1p(-rate), len(ids))), draw + 1
        if item >= len(ids):
            return
        ids[item] = 0
        if item < singles:
            values[item] = 1


@helper
def mask_of(item: int, first_mask: int, seed: int) -> int:
    """Where the item's dropout mask begins."""
    return first_mask + int(np.int64(scrambled(item, seed + first_mask) % uint64(MASKS)))


@helper
def rows_ahead(loads: int) -> int:
    """So many rows are fetched before they are needed."""
    return max(_LOADS_AHEAD // loads, 2)


@kernel
def gather(reads: np.ndarray, batch: Batch, first: int, last: int, tile: int, queue: np.ndarray) -> bool:
    """`gather_tile` for the examples from `first` to `last`."""
    for number in claimed(queue, (last - first + tile - 1) // tile):
        start = first + tile * number
        if not gather_tile(reads, batch, start, min(start + tile, last)):
            return False
    return True


@kernel
def gather_tile(reads: np.ndarray, batch: Batch, first: int, last: int) -> bool:
    """Writes these examples' rows to their outputs, times their values and dropout masks.

    They are few enough for the output to stay in the cache while all fields are gathered.
    Returns whether all ids are in range.
    """
    for read in reads:
        if read.clears:
            floats_at(read.output, last * read.stride)[first * read.stride :] = 0
        if read.width <= LANES:
            is_in_range = _gather_field(read, batch, first, last, 1)
        elif read.width <= 2 * LANES:
            is_in_range = _gather_field(read, batch, first, last, 2)
        else:
            is_in_range = _gather_field(read, batch, first, last, loads_for(read.width))
        if not is_in_range:
            return False
    return True


@helper
def _gather_field(read: Record, batch: Batch, first: int, last: int, loads: int) -> bool:
    starts, ids, values, singles, masks, seed = batch
    own, width, size, stride, step = starts[read.field], read.width, read.size, read.stride, read.item_step
    table, output = floats_at(read.table, size * width), floats_at(read.output, last * stride)
    column, first_mask, last_item, ahead = read.column, read.masks, len(ids) - 1, rows_ahead(loads)

    def add(item: int, place: int, scale: float32) -> bool:
        prefetch_row(table, ids[uint64(min(item + ahead, last_item))] * width, width, loads)
        row = ids[uint64(item)]
        if 0 <= row < size:
            add_masked_row(
                output, place, table, row * width, masks, mask_of(item, first_mask, seed), scale, width, loads
            )
        return 0 <= row < size

    if own[0] < singles and not step:
        first_item = own[0]
        for example in range(first, last):
            if not add(first_item + example, example * stride + column, values[uint64(first_item + example)]):
                return False
        return True
    for example in range(first, last):
        place = example * stride + column
        for item in range(own[uint64(example)], own[uint64(example + 1)]):
            value = values[uint64(item)]
            if (value != 0 or item < singles) and not add(item, place, float32(1) if step else value):
                return False
            place += step
    return True
