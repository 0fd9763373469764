"""Gathers a batch's rows from the tables."""

import numpy as np
from numpy import float32, uint64

from fmfm_keras.kernels.compiled.compiling import claimed, floats_at, helper, kernel, prefetch_row, scrambled
from fmfm_keras.kernels.compiled.lanes import LANES, load, store
from fmfm_keras.kernels.descriptions import Batch, Record

AHEAD = 12  # rows that are fetched before they are needed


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
def mask_of(item: int, read: Record, seed: int) -> int:
    """Where the item's dropout mask begins."""
    return read.masks + np.int64(scrambled(item, seed + read.masks) & uint64(read.last_mask))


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
    starts, ids, values, singles, masks, seed = batch
    last_item = len(ids) - 1
    for read in reads:
        own, width, size, stride, step = starts[read.field], read.width, read.size, read.stride, read.item_step
        table, output = floats_at(read.table, size * width), floats_at(read.output, last * stride)
        is_single = own[0] < singles
        if read.clears:
            output[first * stride :] = 0
        for example in range(first, last):
            place = example * stride + read.column
            for item in range(own[uint64(example)], own[uint64(example + 1)]):
                prefetch_row(table, ids[uint64(min(item + AHEAD, last_item))], width)
                row, value = ids[uint64(item)], values[uint64(item)]
                if value != 0 or is_single:
                    if not 0 <= row < size:
                        return False
                    mask, scale = mask_of(item, read, seed), float32(1) if step else value
                    if width == 1:
                        output[uint64(place)] += scale * table[uint64(row)] * masks[uint64(mask)]
                    else:
                        for k in range(0, width, LANES):
                            left = width - k
                            kept = load(table, row * width + k, left) * load(masks, mask + k, LANES)
                            store(output, place + k, left, load(output, place + k, left) + scale * kept)
                place += step
    return True
