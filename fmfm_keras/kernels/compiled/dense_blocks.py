"""The gradient and the step of a shallow model's weights that are no tables."""

import numpy as np
from numpy import float32, uint64

from fmfm_keras.kernels.compiled import blas
from fmfm_keras.kernels.compiled.adam import adam_step
from fmfm_keras.kernels.compiled.compiling import address_in, claimed, floats_at, helper, kernel
from fmfm_keras.kernels.compiled.lanes import LANES, load, total, zeros
from fmfm_keras.kernels.descriptions import Adam, Record, Shallow


@kernel
def lay_out(model: Shallow, blocks: np.ndarray) -> None:
    """Copies the weights from the model's variables to `model.dense`."""
    for block in blocks:
        _lay_out(model, block)


@helper
def _lay_out(model: Shallow, block: Record) -> None:
    dense, weights, places = model.dense, floats_at(block.weights, block.count), model.places[block.first_place :]
    for i in range(uint64(block.count)):
        dense[places[i]] = weights[i]
    if block.is_mirrored:
        width, matrix = model.width, dense[1 + model.width :]
        top, left = divmod(block.start - 1 - width, width)
        for row in range(top, width):
            for column in range(left, min(left + block.width, row)):
                matrix[uint64(column * width + row)] = matrix[uint64(row * width + column)]


@kernel
def update_blocks(
    model: Shallow, blocks: np.ndarray, first: int, last: int, adam: Adam, penalties: np.ndarray, queue: np.ndarray
) -> None:
    """Writes the gradient of the examples from `first` to `last`, if there are any. Then steps, unless its size is 0.

    Several workers do the two apart, and add up their gradients between. `penalties` gets each block's.
    """
    for number in claimed(queue, len(blocks)):
        block = blocks[number]
        if first < last:
            out = (address_in(model.gradient, block.start), block.stride)
            left = (block.left + 4 * first * block.left_stride, block.left_stride)
            right = (block.right + 4 * first * block.right_stride, block.right_stride)
            blas.transposed_product(model.blas, out, left, right, (block.height, block.width, last - first))
        if adam.size != 0:
            penalties[number] = _step(model, block, adam)
            _lay_out(model, block)


@helper
def _step(model: Shallow, block: Record, adam: Adam) -> float:
    """Returns the weights' penalty."""
    count, laid_out, places = block.count, model.gradient, model.places[block.first_place :]
    weights = floats_at(block.weights, count)
    first, second = floats_at(block.first_moment, count), floats_at(block.second_moment, count)
    gradient, squares = np.empty(count, float32), zeros()
    for i in range(uint64(count)):
        gradient[i] = laid_out[places[i]]
    for k in range(0, count, LANES):
        own = load(weights, k, count - k)
        squares = squares + own * own
        adam_step(
            adam, weights, first, second, k, count - k, load(gradient, k, count - k) + float32(2 * block.l2) * own
        )
    return block.l2 * total(squares)
