"""Overlaps making an item with using the one before."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """`items`, with each made on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
