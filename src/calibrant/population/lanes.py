"""Sixty-four numbers that move through the processor's vector registers as one value.

Sums over a tile of objects are the innermost loop of every fit. As plain loops they keep their running totals in
memory and spend longer on set-up than on arithmetic. These few operations let a kernel say what it means, and LLVM
maps them to whatever vectors the processor has. They work inside kernels only, and check no bounds.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.jit import kernel

WIDTH = 64
_CACHE_LINE = 64
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
Lanes: TypeAlias = Any  # for annotations: such a value exists inside kernels only


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn ``emit(context, builder, types, values)`` into a function that kernels can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return emit(context, builder, arguments, cgutils.unpack_tuple(builder, values[0]))

            return result(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    if kind.layout != "C":
        raise TypeError("lanes need a C-contiguous array")
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(
        builder.bitcast(data, ir.VectorType(context.get_data_type(kind.dtype), WIDTH).as_pointer()), [row]
    )


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values, fastmath=["reassoc"])


@_operation(_LANES)
def load(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``load(array, n)``: the n-th run of 64 numbers in a float32 or float64 array of any shape."""
    loaded = builder.load(_address(context, builder, kinds[0], *values), align=4)
    return loaded if loaded.type == _VECTOR else builder.fpext(loaded, _VECTOR)


@_operation(types.none)
def store(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``store(array, n, lanes)``: write the n-th run of 64 numbers in a float64 array."""
    builder.store(values[2], _address(context, builder, kinds[0], *values[:2]), align=8)
    return context.get_dummy_value()


@_operation(_LANES)
def spread(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``spread(x)``: the float ``x`` in every lane."""
    first = builder.insert_element(_VECTOR(ir.Undefined), values[0], ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


@_operation(_LANES)
def multiply_add(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``multiply_add(a, b, c)``: a * b + c."""
    return _call(builder, "fmuladd", _VECTOR, *values)


@_operation(_LANES)
def add(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``add(a, b)``: a + b."""
    return builder.fadd(*values)


@_operation(_LANES)
def divide(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``divide(a, b)``: a / b."""
    return builder.fdiv(*values)


@_operation(_LANES)
def larger(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``larger(a, b)``: the larger in each lane."""
    return builder.select(builder.fcmp_ordered(">", *values), *values)


@_operation(types.float64)
def dot(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``dot(a, b)``: the sum of a * b over the lanes."""
    products = builder.fmul(*values, flags=["contract", "reassoc"])
    return _call(builder, "vector.reduce.fadd", ir.DoubleType(), ir.DoubleType()(-0.0), products)


@_operation(types.float64)
def product(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``product(a)``: the product over the lanes."""
    return _call(builder, "vector.reduce.fmul", ir.DoubleType(), ir.DoubleType()(1.0), *values)


@_operation(_LANES)
def log(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """``log(a)``: minus infinity unless a is positive, and NaN past 1e290. LLVM's own would call C for each lane.

    With a = 2**n * m and m near 1, it is n log 2 + 2 atanh((m - 1) / (m + 1)), whose series needs ten terms.
    """
    scaled = builder.fmul(values[0], _VECTOR(2.0**54))  # so that no number is subnormal
    lowest = int(np.float64(math.sqrt(0.5)).view(np.int64))
    bits = builder.add(builder.bitcast(scaled, _BITS), _BITS((1023 << 52) - lowest))
    near_one = builder.bitcast(builder.add(builder.and_(bits, _BITS(2**52 - 1)), _BITS(lowest)), _VECTOR)
    exponent = builder.bitcast(builder.or_(builder.lshr(bits, _BITS(52)), _BITS((1023 + 52) << 52)), _VECTOR)
    exponent = builder.fsub(exponent, _VECTOR(2.0**52 + 1023 + 54))
    ratio = builder.fdiv(builder.fsub(near_one, _VECTOR(1.0)), builder.fadd(near_one, _VECTOR(1.0)))
    squared, series = builder.fmul(ratio, ratio), _VECTOR(2 / 19)
    for power in range(17, 0, -2):
        series = _call(builder, "fmuladd", _VECTOR, series, squared, _VECTOR(2 / power))
    result = builder.fadd(builder.fmul(exponent, _VECTOR(math.log(2))), builder.fmul(series, ratio))
    result = builder.fadd(result, builder.fsub(scaled, scaled))
    return builder.select(builder.fcmp_ordered("<=", scaled, _VECTOR(0.0)), _VECTOR(-math.inf), result)


@kernel(allocates=False, inline=True)
def times_matrix(vector: Floats, matrix: Floats, out: Floats) -> None:
    """``out = vector @ matrix`` for a ``padded`` matrix. ``vector`` may be longer than the matrix needs."""
    n_runs = matrix.shape[1] // WIDTH
    for run in range(n_runs):
        total = spread(0.0)
        for row in range(len(matrix)):
            total = multiply_add(load(matrix, row * n_runs + run), spread(vector[row]), total)
        store(out, run, total)


def whole_runs(size: int) -> int:
    """The next multiple of the width."""
    return -(-size // WIDTH) * WIDTH


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """Zeros that start on a cache line. Vectors that straddle two lines load at half the speed."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    room = np.zeros(size + _CACHE_LINE, dtype=np.uint8)
    return np.ndarray(shape, dtype, room, -room.__array_interface__["data"][0] % _CACHE_LINE)


def padded(matrix: Floats) -> Floats:
    """A copy whose rows are filled with zeros to whole runs."""
    copy = aligned_zeros(len(matrix), whole_runs(matrix.shape[1]))
    copy[:, : matrix.shape[1]] = matrix
    return copy
