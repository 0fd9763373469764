"""The C library's allocator, one setting of which makes FmFM's training step on a CPU about 1.3 times as fast."""

import ctypes
import functools
import os
import platform

_TOP_PAD, _MMAP_THRESHOLD = -2, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Have glibc keep up to 64 MB of freed memory in each heap, unless the user has tuned it.

    Otherwise it can hand a step's tensors back to the kernel, and fault them in again page by page in the next.
    One call does not last: TensorFlow's `from_generator` sets the threshold to 128 kB for the whole process.
    """
    if library := _untuned_glibc():
        library.mallopt(_TOP_PAD, 64 << 20)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)  # which would stop adapting once the other is set


@functools.cache
def _untuned_glibc() -> ctypes.CDLL | None:
    settings = ("MALLOC_TOP_PAD", "MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")
    tuned = any(name.startswith(settings) for name in os.environ)
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not tuned else None
