"""How the kernels are compiled and cached, and the few things that Numba lacks."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, types
from numba.extending import intrinsic

# A NaN must still reach the loss, so the flags that assume there is none are left out.
OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiled at its first call. Numba keeps the result beside the package, or else in the user's cache folder."""
    # Numba names the cached files after the function, and by itself notices a change to the function's own file only.
    function.__qualname__ += f"_{_digest_of_sources()}"
    compiled = numba.njit(**OPTIONS)(function)
    with contextlib.suppress(RuntimeError, OSError):  # no folder can be written to
        compiled._cache = _OptionalCache(function)  # where cache=True puts Numba's own
    return compiled


def _digest_of_sources() -> str:
    """Of this folder and the one above it, which hold all that a kernel may call or read."""
    folder = Path(__file__).parent
    sources = sorted(path.read_bytes() for path in (*folder.glob("*.py"), *folder.parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


class _OptionalCache(caching.FunctionCache):
    """Numba's cache, but a file that cannot be read or written costs only the time to compile the kernel."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle may raise anything
            with contextlib.suppress(OSError):
                self.flush()  # so that the kernel can be saved anew
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # saving reads the index too
            super().save_overload(signature, compiled)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that only kernels call."""
    return numba.njit(forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True, **OPTIONS)(function)


@intrinsic
def _float_pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(types.float32)(address), generate


@helper
def floats_at(address: int, count: int) -> np.ndarray:
    """The arrays lie in several places, and a kernel for any number of them takes their addresses."""
    return numba.carray(_float_pointer(address), count)


@helper
def address_in(array: np.ndarray, index: int) -> int:
    """Of a float32 array's number at that index, counted row by row."""
    return int(np.int64(array.ctypes.data)) + 4 * index


@intrinsic
def _fetch_and_increment(typing_context: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", pointer, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


@helper
def claimed(queue: np.ndarray, count: int) -> Iterator[int]:
    """Of so many pieces of work, the numbers of those that this thread gets. `queue[0]` counts those taken."""
    number = _fetch_and_increment(queue)
    while number < count:
        yield number
        number = _fetch_and_increment(queue)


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
def scrambled(number: int, seed: int) -> np.uint64:
    """32 random bits for each number, so that no generator's state is shared between threads."""
    bits = (np.uint64(number) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits >> np.uint64(32)
