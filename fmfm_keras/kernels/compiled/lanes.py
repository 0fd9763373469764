"""`Lanes`: eight floats that the processor works on at once.

An embedding is too short for LLVM to vectorise a loop over it, so the kernels take it in lanes. `load` and `store`
are told how many numbers are left, and touch none beyond those.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy import float32

from fmfm_keras.kernels.compiled.compiling import helper, prefetch

LANES = 8

type Lanes = Any

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_INT32 = ir.IntType(32)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _repeated(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, fastmath=fastmath)


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """For two lanes, and for a float32 and lanes."""

    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: _lanes if right == _lanes and left in (_lanes, types.float32) else None

    @lower_builtin(operation, _LanesType, _LanesType)
    @lower_builtin(operation, types.float32, _LanesType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        return getattr(builder, instruction)(left if left.type == _VECTOR else _repeated(builder, left), right)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _reach(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """From an array, a start and the numbers left: their address, how many they are, and which lanes they fill."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start, left = (context.cast(builder, arguments[i], signature.args[i], types.int64) for i in (1, 2))
    count = builder.select(builder.icmp_signed("<", left, left.type(LANES)), left, left.type(LANES))
    if context.enable_boundscheck:
        for index in (start, builder.add(start, builder.sub(count, count.type(1)))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    numbers = ir.VectorType(_INT32, LANES)(list(range(LANES)))
    mask = builder.icmp_signed("<", numbers, _repeated(builder, builder.trunc(count, _INT32)))
    return builder.bitcast(builder.gep(array.data, [start]), _VECTOR.as_pointer()), count, mask


@intrinsic
def load(typing_context: Any, array: Any, start: Any, left: Any) -> Any:
    """`array[start : start + min(left, LANES)]`, then zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, _, mask = _reach(context, builder, signature, arguments)
        return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, address, _INT32(4), mask, _VECTOR(None))

    return _lanes(array, start, left), generate


@intrinsic
def store(typing_context: Any, array: Any, start: Any, left: Any, lanes: Any) -> Any:
    """Writes `array[start : start + min(left, LANES)]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, count, mask = _reach(context, builder, signature, arguments)
        # A masked store takes ten times as long as a plain one on AMD's processors.
        with builder.if_else(builder.icmp_signed("==", count, count.type(LANES))) as (whole, partial):
            with whole:
                builder.store(arguments[3], address, align=4)
            with partial:
                name = f"llvm.masked.store.v{LANES}f32.p0"
                _call(builder, name, ir.VoidType(), arguments[3], address, _INT32(4), mask)
        return context.get_dummy_value()

    return types.void(array, start, left, lanes), generate


@intrinsic
def zeros(typing_context: Any) -> Any:
    return _lanes(), lambda context, builder, signature, arguments: _VECTOR(None)


@intrinsic
def root(typing_context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{LANES}f32", _VECTOR, *arguments)

    return _lanes(lanes), generate


@intrinsic
def total(typing_context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(
            builder,
            f"llvm.vector.reduce.fadd.v{LANES}f32",
            ir.FloatType(),
            ir.FloatType()(0),
            *arguments,
            fastmath=("reassoc",),
        )

    return types.float32(lanes), generate


@helper
def loads_for(width: int) -> int:
    """How many lanes a row takes. Where a kernel passes it on as a constant, LLVM unrolls the loops over a row."""
    return (width + LANES - 1) // LANES


@helper
def prefetch_row(array: np.ndarray, start: int, width: int, loads: int) -> None:
    for k in range(0, loads * LANES, 2 * LANES):  # a cache line
        prefetch(array, start + k)
    prefetch(array, start + width - 1)


@helper
def add_masked_row(
    out: np.ndarray,
    place: int,
    row: np.ndarray,
    start: int,
    factors: np.ndarray,
    first: int,
    scale: float32,
    width: int,
    loads: int,
) -> None:
    """Adds `scale · row[start:][:width] · factors[first:]` to `out[place:]`, and zeros up to the end of the lanes."""
    whole = (loads - 1) * LANES
    for k in range(0, whole, LANES):
        product = scale * load(row, start + k, LANES) * load(factors, first + k, LANES)
        store(out, place + k, LANES, load(out, place + k, LANES) + product)
    product = scale * load(row, start + whole, width - whole) * load(factors, first + whole, LANES)
    left = len(out) - place - whole
    if left >= LANES:
        store(out, place + whole, LANES, load(out, place + whole, LANES) + product)
    else:
        store(out, place + whole, left, load(out, place + whole, left) + product)
