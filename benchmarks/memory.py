"""The peak memory of a call."""

import threading
from collections.abc import Callable

import psutil

from benchmarks.tools import seconds


def measured(call: Callable[[], object]) -> tuple[float, float, float]:
    """Its seconds, the process's peak resident MB, and how far that lies above the start."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        spent = seconds(call)
    finally:
        done.set()
        watcher.join()
    return spent, max(sizes) / 1e6, (max(sizes) - sizes[0]) / 1e6
