"""Compiled passes over the tables, for TensorFlow on a CPU. They know tables only, apart from FFM's pair term.

Importing Numba takes time, so the modules that do (`compiling`, `table_kernels`, `ffm_kernel`) are imported late.
"""

import importlib


def can_compile() -> bool:
    """False under NUMBA_DISABLE_JIT=1. The kernels work on addresses, so they cannot run as Python."""
    return not importlib.import_module("numba").config.DISABLE_JIT
