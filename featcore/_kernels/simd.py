"""A vector type for Numba, so that hot loops are vector instructions whatever the optimiser thinks.

A vector is 64 float32 or 16 float64. LLVM spreads it over the registers that the CPU has
(eight or four with AVX2), which also unrolls each loop. ``+ - * /`` work between two vectors, or
between a vector and a scalar, and a product followed by a sum becomes one instruction.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike

_LANES = {32: 64, 64: 16}  # by bits in an element
SHORT = 16
_INT = ir.IntType(32)


def padded(count: int, dtype: DTypeLike) -> int:
    """Return ``count``, rounded up to whole vectors."""
    step = _LANES[np.dtype(dtype).itemsize * 8]
    return -(-count // step) * step


def staggered(count: int, dtype: DTypeLike) -> int:
    """Return a length for rows that are read side by side.

    It is an odd number of cache lines, or the rows would evict each other.
    """
    return padded(count, dtype) + 64 // np.dtype(dtype).itemsize


def aligned(shape: tuple[int, ...], dtype: DTypeLike, fill: Callable[..., Any] = np.empty) -> np.ndarray:
    """Allocate an array that starts on a cache line, so that no load straddles two."""
    size = np.dtype(dtype).itemsize
    for side in shape:
        size *= side
    raw = fill(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or _LANES[dtype.bitwidth]
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def repeated(builder: Any, value: Any, count: int) -> Any:
    """Build a vector with one value in every lane."""
    blank = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    return _shuffle(builder, builder.insert_element(blank, value, _INT(0)), [0] * count)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Return ``value`` as a vector: a scalar goes into every lane."""
    if isinstance(kind, Vector):
        return value
    return repeated(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def _call(builder: Any, name: str, vector: Vector, value: Any) -> Any:
    """Apply one of LLVM's functions of one argument."""
    kind, name = ir.FunctionType(value.type, [value.type]), f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(Vector(kind.dtype))
    return builder.bitcast(builder.gep(start, [index]), vector.as_pointer())


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """Count how many of the array's elements fill a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def rolled(_: Any) -> Any:
    """Keep the loop around this call as it is. Unrolling one of a few turns only adds branches to mispredict."""
    return types.void(), lambda context, builder, *_: _keep_rolled(builder)


def _keep_rolled(builder: Any) -> None:
    mark = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.sideeffect")
    builder.call(mark, [], attrs=("convergent",))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at ``array[index]``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=1)

    return Vector(array.dtype)(array, types.intp), build


@intrinsic
def load_short(_: Any, array: Any, index: Any) -> Any:
    """Load a vector of `SHORT` lanes, whatever the array's type, for rows that are too short for a whole one."""
    vector = Vector(array.dtype, SHORT)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, array, *args), context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return vector(array, types.intp), build


@intrinsic
def load_float64(_: Any, array: Any, index: Any) -> Any:
    """Load a vector as `load` does, from an array of either type."""
    vector = Vector(types.float64)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        values = builder.load(builder.bitcast(_address(context, builder, array, *args), stored.as_pointer()), align=1)
        return builder.fpext(values, context.get_value_type(vector))

    return vector(array, types.intp), build


@intrinsic
def load_integers(_: Any, array: Any, index: Any) -> Any:
    """Load a vector of float32 from an array of signed integers."""
    vector = Vector(types.float32)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        start = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        values = builder.load(builder.bitcast(start, stored.as_pointer()), align=1)
        return builder.sitofp(values, context.get_value_type(vector))

    return vector(array, types.intp), build


@intrinsic
def store_halves(_: Any, pairs: Any, vector: Any, shift: Any) -> Any:
    """Round a vector of float32 to 16-bit integers, and put each in half of an int32. ``shift`` is 0 or 16."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        kind = ir.VectorType(_INT, vector.lanes)
        place = builder.bitcast(context.make_array(pairs)(context, builder, args[0]).data, kind.as_pointer())
        whole = builder.shl(
            builder.fptosi(_call(builder, "rint", vector, args[1]), kind), repeated(builder, args[2], kind.count)
        )
        mask = repeated(builder, builder.shl(_INT(0xFFFF), args[2]), kind.count)
        kept = builder.and_(builder.load(place, align=4), builder.not_(mask))
        builder.store(builder.or_(kept, builder.and_(whole, mask)), place, align=4)

    return types.void(pairs, vector, types.int32), build


@intrinsic
def combine_halves(_: Any, table: Any, weights: Any, count: Any) -> Any:
    """Sum so many of a table's vectors, each int32 as two 16-bit integers, times the two halves of its weight.

    The sums wrap around in 32 bits, and come back as float32. On x86, a pair takes one instruction.
    """
    vector = Vector(types.float32)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        rows, factors = (
            context.make_array(kind)(context, builder, at).data
            for kind, at in zip((table, weights), args, strict=False)
        )
        words, halves = ir.VectorType(_INT, vector.lanes), ir.VectorType(ir.IntType(16), 2 * vector.lanes)
        sums = cgutils.alloca_once_value(builder, ir.Constant(words, None))
        with cgutils.for_range(builder, args[2]) as loop:
            _keep_rolled(builder)
            row = builder.load(builder.gep(builder.bitcast(rows, words.as_pointer()), [loop.index]), align=4)
            weight = repeated(builder, builder.load(builder.gep(factors, [loop.index])), vector.lanes)
            wide = (
                builder.sext(builder.bitcast(each, halves), ir.VectorType(_INT, halves.count)) for each in (row, weight)
            )
            products = builder.mul(*wide)
            pairs = builder.add(*(_shuffle(builder, products, list(range(first, halves.count, 2))) for first in (0, 1)))
            builder.store(builder.add(builder.load(sums), pairs), sums)
        return builder.sitofp(builder.load(sums), context.get_value_type(vector))

    return vector(table, weights, types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the vector at ``array[index]`` ahead of its use. Past the array's end, this is harmless."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT, _INT, _INT])
        ask = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, Vector(array.dtype).lanes * array.dtype.bitwidth // 8, 64):
            builder.call(ask, [builder.gep(start, [_INT(line)]), _INT(0), _INT(3), _INT(1)])  # to read, keep, data

    return types.void(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector = _spread(context, builder, args[2], value, Vector(array.dtype))
        builder.store(
            vector, builder.bitcast(_address(context, builder, array, *args[:2]), vector.type.as_pointer()), align=1
        )

    return types.void(array, types.intp, value), build


def _constant(step: int) -> Any:
    @intrinsic
    def make(_: Any, like: Any) -> Any:
        vector = Vector(like.dtype)
        values = [float(step * lane) for lane in range(vector.lanes)]
        return vector(like), lambda context, *_: ir.Constant(context.get_value_type(vector), values)

    return make


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, _, args: _call(builder, "fabs", vector, args[0])


@intrinsic
def where_above(_: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    """Compute ``yes if left > right else no``, lane by lane. ``right`` is a vector; the others may be scalars."""
    kinds = left, right, yes, no

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        a, b, c, d = (_spread(context, builder, *each, right) for each in zip(args, kinds, strict=True))
        return builder.select(builder.fcmp_ordered(">", a, b), c, d)

    return right(*kinds), build


@intrinsic
def lanes_above(_: Any, vector: Any, least: Any) -> Any:
    """Return a bit for each lane, which is set where its value is above ``least``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], _spread(context, builder, args[1], least, vector))
        bits = builder.bitcast(above, ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64)) if vector.lanes < 64 else bits

    return types.uint64(vector, least), build


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """Return the number of the lowest bit that is set."""
    return types.intp(types.uint64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_lanes(_: Any, bits: Any) -> Any:
    return types.intp(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def with_low_bits(_: Any, vector: Any, mask: Any, number: Any) -> Any:
    """Put a number in place of the masked bits of each float32."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.VectorType(_INT, vector.lanes)
        kept, low = (repeated(builder, each, kind.count) for each in (builder.not_(args[1]), args[2]))
        return builder.bitcast(builder.or_(builder.and_(builder.bitcast(args[0], kind), kept), low), args[0].type)

    return vector(vector, types.int32, types.int32), build


@intrinsic
def halves(_: Any, vector: Any) -> Any:
    """Split a vector into two of half as many lanes."""
    half = vector.lanes // 2

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_shuffle(builder, args[0], list(range(at, at + half))) for at in (0, half)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(vector.dtype, half), 2)(vector), build


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _lane_by_lane(instruction: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            sides = zip(args, (left, right), strict=True)
            return instruction(builder, *(_spread(context, builder, *side, vector) for side in sides))

        return vector(left, right), build

    return apply


def _fold(builder: Any, instruction: Callable[..., Any], value: Any) -> Any:
    while half := value.type.count // 2:
        low, high = (_shuffle(builder, value, list(range(at, at + half))) for at in (0, half))
        value = instruction(builder, low, high)
    return value


def _across_lanes(instruction: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.extract_element(_fold(builder, instruction, args[0]), _INT(0))

        return vector.dtype(vector), build

    return apply


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _lane_by_lane(_arithmetic(instruction))

    @overload(symbol, jit_options={"forceinline": True})
    def for_vectors(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's signature
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


zeros = _constant(0)
counting = _constant(1)
maximum = _lane_by_lane(_larger)
largest = _across_lanes(_larger)
total = _across_lanes(_arithmetic("fadd"))
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
