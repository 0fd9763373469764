"""Makes the next items on other threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from fmfm_keras.limits import usable_cores

_MOST_THREADS = 4  # each holds a block of the file


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """`items`, with each made on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def mapped_on_threads[T, Result](function: Callable[[T], Result], items: Iterable[T]) -> Iterator[Result]:
    """`map`, on several threads, with only a few items taken ahead."""
    count = min(pa.cpu_count(), usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items, buffersize=count)
