"""Runs kernels on all cores. The threads sleep between calls, where OpenMP's would spin and starve TensorFlow's."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fmfm_keras import limits
from fmfm_keras.runtime import tf

_NUMBERS_PER_THREAD = 60_000  # with fewer, waking a thread takes longer than it saves

_cores = functools.cache(limits.usable_cores)  # it reads files, and every step asks


def thread_count() -> int:
    """As many as TensorFlow was told to use for one op, or else one for each core that the process may use."""
    return (
        tf.config.threading.get_intra_op_parallelism_threads()
        or int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0))
        or _cores()
    )


def threads_for(numbers: int) -> int:
    return max(min(thread_count(), numbers // _NUMBERS_PER_THREAD), 1)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(thread_count() - 1, 1), thread_name_prefix="fmfm_keras")


def on_threads[Result](count: int, work: Callable[[int], Result]) -> list[Result]:
    """`work(0)` to `work(count - 1)` at once. It returns only when all have ended, also after Ctrl-C."""
    others = [_pool().submit(work, number) for number in range(1, count)]
    try:
        return [work(0), *(other.result() for other in others)]
    finally:
        for other in others:
            other.exception()


def on_ranges[Result](length: int, count: int, work: Callable[[int, int], Result]) -> list[Result]:
    """`work(first, last)` for `count` equal parts of `range(length)`."""
    return on_threads(count, lambda number: work(length * number // count, length * (number + 1) // count))
