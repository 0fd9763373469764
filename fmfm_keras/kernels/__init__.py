"""Compiled code for TensorFlow on a CPU: the tables' gather and update, and the whole step of FM, FFM and FmFM.

Importing Numba takes time, so all that needs it is in `compiled/`, which is imported at its first use.
"""

import importlib
from types import ModuleType


def can_compile() -> bool:
    """False under NUMBA_DISABLE_JIT=1. The kernels work on addresses, so they cannot run as Python."""
    return not importlib.import_module("numba").config.DISABLE_JIT


def compiled() -> ModuleType:
    return importlib.import_module("fmfm_keras.kernels.compiled")
