"""How the kernels are compiled, and the two things that Numba lacks.

Numba compiles a cached kernel anew only when the kernel's own file changes. So a kernel reads no constant from another
file, and after a change to this one, its cache in `__pycache__` must be deleted.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_LINE = 16  # floats in a cache line

# A NaN must still reach the loss, so the flags that assume there is none are left out.
OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiled at its first call. Numba keeps the result beside the package, or else in the user's cache folder."""
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    except RuntimeError:  # neither can be written to
        return numba.njit(**OPTIONS)(function)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that only kernels call."""
    return numba.njit(inline="always", **OPTIONS)(function)


@intrinsic
def _float_pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(types.float32)(address), generate


@helper
def floats_at(address: int, count: int) -> np.ndarray:
    """The arrays lie in several places, and a kernel for any number of them takes their addresses."""
    return numba.carray(_float_pointer(address), count)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Asks the processor for `array[index]` ahead of its use. It reads nothing, so any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, int32 = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, [pointer, int32(0), int32(2), int32(1)])  # to read, into the second cache, as data
        return context.get_dummy_value()

    return types.void(array, index), generate


@helper
def prefetch_row(array: np.ndarray, row: int, width: int) -> None:
    for place in range(0, width, _LINE):
        prefetch(array, row * width + place)
    prefetch(array, row * width + width - 1)


@helper
def scrambled(number: int, seed: int) -> np.uint64:
    """32 random bits for each number, so that no generator's state is shared between threads."""
    bits = (np.uint64(number) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits >> np.uint64(32)
