"""Matrix products from SciPy's BLAS. A matrix is its address and its stride, and lies row by row.

BLAS reads matrices column by column, and so sees each one transposed. Its routines' addresses change from process to
process, so a kernel gets them as an argument and can be cached.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic
from numpy import float32, int32, uint8

from fmfm_keras.kernels.compiled.compiling import helper

ROUTINES = tuple(get_cython_function_address("scipy.linalg.cython_blas", name) for name in ("sgemm", "strmm"))

type Routines = tuple[int, int]
type Matrix = tuple[int, int]

_AS_IT_IS, _TRANSPOSED, _LEFT, _UPPER, _NOT_UNIT = (uint8(ord(letter)) for letter in "NTLUN")


@intrinsic
def _call(typing_context: Any, routine: Any, arguments: Any) -> Any:
    """As Fortran takes its arguments: an int64 is an address, and any other is passed by reference."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            builder.inttoptr(value, cgutils.voidptr_t)
            if kind == types.int64
            else builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)
            for kind, value in zip(signature.args[1], cgutils.unpack_tuple(builder, values[1]))
        ]
        function = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(builder.inttoptr(values[0], function.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(routine, arguments), generate


@helper
def product(blas: Routines, out: Matrix, left: Matrix, right: Matrix, shape: tuple[int, int, int], adds: bool) -> None:
    """out = left · right, or += if it `adds`. `shape` is the height of `out`, its width, and the width of `left`."""
    sizes, one, kept = (int32(shape[1]), int32(shape[0]), int32(shape[2])), float32(1), float32(adds)
    _call(blas[0], (_AS_IT_IS, _AS_IT_IS, *sizes, one, *_passed(right), *_passed(left), kept, *_passed(out)))


@helper
def transposed_product(blas: Routines, out: Matrix, left: Matrix, right: Matrix, shape: tuple[int, int, int]) -> None:
    """out = leftᵀ · right. `shape` is the height of `out`, its width, and the height of the other two."""
    sizes, one, zero = (int32(shape[1]), int32(shape[0]), int32(shape[2])), float32(1), float32(0)
    _call(blas[0], (_AS_IT_IS, _TRANSPOSED, *sizes, one, *_passed(right), *_passed(left), zero, *_passed(out)))


@helper
def times_twice_the_triangle(blas: Routines, out: Matrix, lower: Matrix, height: int, width: int) -> None:
    """out = out · 2 · lower, which is half the work of a full product. What lies above the diagonal is not read."""
    sizes, two = (int32(width), int32(height)), float32(2)
    _call(blas[1], (_LEFT, _UPPER, _AS_IT_IS, _NOT_UNIT, *sizes, two, *_passed(lower), *_passed(out)))


@helper
def _passed(matrix: Matrix) -> tuple[int, int32]:
    return matrix[0], int32(matrix[1])
