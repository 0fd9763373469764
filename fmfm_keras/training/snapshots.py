"""Copies of weights that are put aside, to be given back later. A table may be gigabytes, so all work is in place."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from fmfm_keras.kernels import threads
from fmfm_keras.kernels.memory import values_of

_CHUNK_NUMBERS = 1 << 16  # so that what NumPy makes on the way stays in the cache


def snapshots_of(weights: Sequence[keras.Variable]) -> list[np.ndarray]:
    snapshots = []
    for weight in weights:
        with values_of(weight, writes=False) as values:
            snapshots.append(np.empty_like(values))
            _in_chunks(np.copyto, snapshots[-1], values)
    return snapshots


@threads.uninterrupted()
def assign(weights: Sequence[keras.Variable], arrays: Sequence[np.ndarray]) -> None:
    """In place, where `weight.assign` would hold one more copy."""
    for weight, array in zip(weights, arrays):
        with values_of(weight, writes=True) as values:
            _in_chunks(np.copyto, values, array.astype(values.dtype, copy=False))


def mix(out: np.ndarray, present: np.ndarray, earlier: np.ndarray, share: float | np.ndarray) -> None:
    """Writes what lies that share of the way from `present` to `earlier`. `out` may be either of them."""

    def mix_chunk(out: np.ndarray, present: np.ndarray, earlier: np.ndarray, share: np.ndarray) -> None:
        difference = earlier - present
        difference *= share
        np.add(present, difference, out=out)

    if np.issubdtype(out.dtype, np.floating):
        _in_chunks(mix_chunk, out, present, earlier, np.broadcast_to(np.float32(share), out.shape))
    else:
        out[...] = present


@contextlib.contextmanager
def swapped(weights: Sequence[keras.Variable], arrays: Sequence[np.ndarray]) -> Iterator[None]:
    """Inside, the weights have the values of the `arrays`, and the arrays those of the weights."""
    is_swapped = False

    def swap_chunk(one: np.ndarray, other: np.ndarray) -> None:
        one[...], other[...] = other, one.copy()

    @threads.uninterrupted()
    def swap() -> None:
        nonlocal is_swapped
        for weight, array in zip(weights, arrays):
            with values_of(weight, writes=True) as values:
                _in_chunks(swap_chunk, values, array)
        is_swapped = not is_swapped

    try:
        swap()
        yield
    finally:
        if is_swapped:
            swap()


def _in_chunks(change: Callable[..., None], *arrays: np.ndarray) -> None:
    """Calls `change` on the same few rows of each array, on all cores."""
    arrays = tuple(map(np.atleast_1d, arrays))
    rows = max(_CHUNK_NUMBERS // max(arrays[0][:1].size, 1), 1)
    starts = iter(range(0, len(arrays[0]), rows))

    def work() -> None:
        for start in starts:
            change(*(array[start : start + rows] for array in arrays))

    threads.on_threads(threads.threads_for(arrays[0].size // 16), work)
