"""Adam's step on some numbers that follow one another."""

import numpy as np
from numpy import float32

from fmfm_keras.kernels.compiled.compiling import helper
from fmfm_keras.kernels.compiled.lanes import Lanes, load, root, store
from fmfm_keras.kernels.descriptions import Adam


@helper
def adam_step(
    adam: Adam, weights: np.ndarray, first: np.ndarray, second: np.ndarray, start: int, left: int, gradient: Lanes
) -> None:
    """On the lanes from `start` on, as in `LazyAdam`."""
    squares = load(second, start, left)
    squares = squares + float32(1 - adam.beta_2) * (gradient * gradient - squares)
    store(second, start, left, squares)
    if adam.beta_1 != 0:
        mean = load(first, start, left)
        gradient = mean + float32(1 - adam.beta_1) * (gradient - mean)
        store(first, start, left, gradient)
    change = float32(adam.size) * gradient / (float32(adam.epsilon) + root(squares))
    store(weights, start, left, load(weights, start, left) - change)
