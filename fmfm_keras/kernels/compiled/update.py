"""Updates the rows that were gathered."""

import numpy as np
from numpy import float32, uint64

from fmfm_keras.kernels.compiled.adam import adam_step
from fmfm_keras.kernels.compiled.compiling import claimed, floats_at, helper, kernel, prefetch
from fmfm_keras.kernels.compiled.gather import mask_of, rows_ahead
from fmfm_keras.kernels.compiled.lanes import LANES, add_masked_row, load, loads_for, prefetch_row, store, total, zeros
from fmfm_keras.kernels.descriptions import Adam, Batch, Record


@kernel
def update_rows(
    updates: np.ndarray,
    reads: np.ndarray,
    batch: Batch,
    adam: Adam,
    penalty_factor: float,
    penalties: np.ndarray,
    queue: np.ndarray,
) -> None:
    """Sums the gradient of each row that `gather` read, adds that of the penalty, and takes Adam's step on it.

    `penalties` gets each update's share of the penalty.
    """
    examples = batch.starts.shape[1] - 1
    for number in claimed(queue, len(updates)):
        task = updates[number]
        rows, uses, numbers = _distinct_rows(task, reads[task.first_read : task.first_read + task.fields], batch)
        penalties[number] = 0
        for layer in range(task.layers):
            own = reads[task.first_read + layer * task.fields :][: task.fields]
            width, l2 = own[0].width, float32(own[0].l2 * penalty_factor / examples)
            if own[0].is_frozen:
                continue
            if width <= LANES:
                penalties[number] += _update(own, batch, numbers, rows, uses, l2, adam, 1)
            elif width <= 2 * LANES:
                penalties[number] += _update(own, batch, numbers, rows, uses, l2, adam, 2)
            else:
                penalties[number] += _update(own, batch, numbers, rows, uses, l2, adam, loads_for(width))


@helper
def _update(
    reads: np.ndarray,
    batch: Batch,
    numbers: np.ndarray,
    rows: np.ndarray,
    uses: np.ndarray,
    l2: float32,
    adam: Adam,
    loads: int,
) -> float:
    sums, done = np.zeros(len(rows) * loads * LANES, float32), 0  # each row fills its last lanes
    for read in reads:
        _add_gradients(read, batch, numbers[done:], sums, loads)
        done += batch.starts[read.field, -1] - batch.starts[read.field, 0]
    return _step_on_rows(reads[0], rows, uses, sums, l2, adam, loads)


@helper
def _distinct_rows(task: Record, reads: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The task's distinct ids, how often each is used, and for each item of the reads its place among them, or -1."""
    starts, ids, values, singles, _, _ = batch
    items, size = 0, reads[0].size
    for read in reads:
        items += starts[read.field, -1] - starts[read.field, 0]
    most_rows = min(items, size)
    rows, uses, numbers = np.empty(most_rows + 1, np.int32), np.zeros(most_rows, float32), np.empty(items, np.int32)
    # A hash table from an id to its place among the distinct ones, at most a quarter full.
    slot_bits = max(int(np.log2(most_rows + 1)) + 3, 4)
    slots, last_slot = np.full(1 << slot_bits, -1, np.int32), uint64((1 << slot_bits) - 1)
    count, done = 0, 0
    for read in reads:
        first, last = starts[read.field, 0], starts[read.field, -1]
        for item in range(uint64(first), uint64(last)):
            row, number = ids[item], -1
            bits = uint64(row) * uint64(0x9E3779B97F4A7C15)
            is_own = (bits >> uint64(24)) & uint64(task.parts - 1) == uint64(task.part)
            if is_own and (values[item] != 0 or first < singles) and 0 <= row < size:
                slot = bits >> uint64(64 - slot_bits)
                rows[uint64(count)] = row  # an empty slot stands for this place, so that no branch asks for one
                while True:
                    number = count if slots[slot] < 0 else slots[slot]
                    if rows[uint64(number)] == row:
                        break
                    slot = (slot + uint64(1)) & last_slot
                slots[slot] = number
                count += number == count
                uses[uint64(number)] += 1
            numbers[uint64(done)] = number
            done += 1
    return rows[:count], uses, numbers


@helper
def _add_gradients(read: Record, batch: Batch, numbers: np.ndarray, sums: np.ndarray, loads: int) -> None:
    starts, _, values, singles, masks, seed = batch
    own, width, stride, step, column = starts[read.field], read.width, read.stride, read.item_step, read.column
    examples, first_item, first_mask, ahead = len(own) - 1, own[0], read.masks, rows_ahead(loads) * stride
    gradient = floats_at(read.output, examples * stride)

    def add(item: int, place: int, scale: float32) -> None:
        prefetch_row(gradient, place + ahead, width, loads)
        number, mask = numbers[uint64(item - first_item)], mask_of(item, first_mask, seed)
        if number >= 0:
            add_masked_row(sums, number * loads * LANES, gradient, place, masks, mask, scale, width, loads)

    if first_item < singles and not step:
        for example in range(examples):
            add(first_item + example, example * stride + column, values[uint64(first_item + example)])
        return
    for example in range(examples):
        place = example * stride + column
        for item in range(own[uint64(example)], own[uint64(example + 1)]):
            add(item, place, float32(1) if step else values[uint64(item)])
            place += step


@helper
def _step_on_rows(
    read: Record, rows: np.ndarray, uses: np.ndarray, sums: np.ndarray, l2: float32, adam: Adam, loads: int
) -> float:
    """Returns the rows' penalty. As in `LazyAdam`, a row with no gradient stays as it is."""
    width, length, has_weights = read.width, read.size * read.width, read.penalty_weights != 0
    table, weights = floats_at(read.table, length), floats_at(read.penalty_weights, read.size)
    first, second = floats_at(read.first_moment, length), floats_at(read.second_moment, length)
    penalty, ahead = zeros(), rows_ahead(2 * loads)
    for number in range(len(rows)):
        coming = rows[uint64(min(number + ahead, len(rows) - 1))]
        prefetch_row(table, coming * width, width, loads)
        prefetch_row(second, coming * width, width, loads)
        if adam.beta_1 != 0:
            prefetch_row(first, coming * width, width, loads)
        prefetch(weights, coming)
        row, own = rows[uint64(number)], number * loads * LANES
        pull = l2 * uses[uint64(number)] * (weights[uint64(row)] if has_weights else float32(1))
        squares = zeros()
        for k in range(0, loads * LANES, LANES):
            numbers = load(table, row * width + k, width - k)
            gradient = load(sums, own + k, LANES) + float32(2) * pull * numbers
            store(sums, own + k, LANES, gradient)
            penalty, squares = penalty + pull * numbers * numbers, squares + gradient * gradient
        if total(squares) != 0:
            for k in range(0, loads * LANES, LANES):
                adam_step(adam, table, first, second, row * width + k, width - k, load(sums, own + k, LANES))
    return total(penalty)
