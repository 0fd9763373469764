"""Runs kernels on all cores. The threads sleep between calls, where OpenMP's would spin and starve TensorFlow's."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl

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


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end. Inside, it could leave weights half written, or a lock of the thread pool held."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield  # Python raises it in the main thread only, and cannot put back a handler that is not its own
        return
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)


def on_threads[Result](count: int, work: Callable[[], Result]) -> list[Result]:
    """`work()` on so many threads at once. It returns or raises only when all have ended."""
    if count == 1:
        return [work()]
    with uninterrupted():
        others = [_pool().submit(work) for _ in range(1, count)]
        try:
            return [work(), *(other.result() for other in others)]
        finally:
            for other in others:
                other.exception()


def work_queue() -> np.ndarray:
    """For one call of a kernel on several threads."""
    return np.zeros(1, np.int64)


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Inside, BLAS starts no threads of its own, since each of ours calls it. Calls on several threads may overlap."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_libraries().limit(limits=1))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


serial_blas = _SerialBlas()
