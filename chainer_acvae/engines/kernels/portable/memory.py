"""Raw pointers to float32 for Numba, and vectors to and from them."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

from chainer_acvae.engines.kernels.compiled import inlined, intrinsic
from chainer_acvae.engines.kernels.portable.vectors import (
    FLOAT,
    INT32,
    Intrinsic,
    Vector,
    call,
    shuffled,
)

_features = vars(numba.config)["CPU_FEATURES"]
if _features is None:
    _features = llvmlite.binding.get_host_cpu_features().flatten()
REGISTER = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4  # floats in one
LINE = 16  # floats in a cache line
WIDE = 4 * REGISTER  # four long chains of arithmetic at once hide each other's latency

Pointer: TypeAlias = Any  # a value of one of these types, which exists only in compiled code
Floats, Integers = types.CPointer(types.float32), types.CPointer(types.uint64)

type_callable(operator.add)(lambda context: lambda a, b: a if a in (Floats, Integers) else None)
lower_builtin(operator.add, types.CPointer, types.Integer)(lambda c, b, s, a: b.gep(a[0], [a[1]]))


def at_address(kind: types.Type) -> Callable:
    """What turns an address into a pointer of this kind."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return intrinsic(lambda typing, address: (kind(address), code))


pointer, integers, doubles = map(at_address, (Floats, Integers, types.CPointer(types.float64)))


@intrinsic
def lowest_bit(typing: object, word: types.Type) -> Intrinsic:
    return types.int64(word), lambda c, b, s, a: b.cttz(a[0], cgutils.true_bit)


@intrinsic(prefer_literal=True)
def scratch(typing: object, count: types.Literal) -> Intrinsic:
    """Room on the stack, at the start of a cache line."""

    def code(context: BaseContext, builder: ir.IRBuilder, *_: object) -> ir.Value:
        room = cgutils.alloca_once(builder, FLOAT, count.literal_value)
        room.align = 4 * LINE
        return room

    return Floats(count), code


@intrinsic(prefer_literal=True)
def zeros(typing: object, lanes: types.Literal) -> Intrinsic:
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda *_: vector.llvm(None)


def _load(builder: ir.IRBuilder, place: ir.Value, vector: Vector) -> ir.Value:
    return builder.load(builder.bitcast(place, vector.llvm.as_pointer()), align=4)


def _store(builder: ir.IRBuilder, place: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=4)


@intrinsic
def load(typing: object, place: types.Type, like: Vector) -> Intrinsic:
    """A vector as wide as `like`."""
    return like(place, like), lambda c, b, s, a: _load(b, a[0], like)


@intrinsic
def store(typing: object, place: types.Type, value: Vector) -> Intrinsic:
    return types.void(place, value), lambda c, b, s, a: _store(b, *a)


def _first(
    builder: ir.IRBuilder, place: ir.Value, count: ir.Value, vector: Vector
) -> tuple[ir.Value, ...]:
    """The place, alignment and mask that LLVM's masked moves take."""
    lanes = ir.VectorType(INT32, vector.lanes)
    limit = builder.insert_element(lanes(None), builder.trunc(count, INT32), INT32(0))
    limits = shuffled(builder, limit, limit, [0] * vector.lanes)
    mask = builder.icmp_signed("<", lanes(list(range(vector.lanes))), limits)
    return builder.bitcast(place, vector.llvm.as_pointer()), INT32(4), mask


@intrinsic
def load_first(typing: object, place: types.Type, count: types.Type, like: Vector) -> Intrinsic:
    """`count` floats and then zeros. No memory past them is touched."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        name = f"llvm.masked.load.v{like.lanes}f32.p0"
        masked = _first(builder, values[0], values[1], like)
        return call(builder, name, like.llvm, *masked, like.llvm(None))

    return like(place, types.int64, like), code


@intrinsic
def store_first(typing: object, place: types.Type, count: types.Type, value: Vector) -> Intrinsic:
    """A whole vector is stored without a mask, which is slow on AMD's processors with AVX2."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> None:
        start, wanted, lanes = values
        name = f"llvm.masked.store.v{value.lanes}f32.p0"
        is_whole = builder.icmp_signed(">=", wanted, wanted.type(value.lanes))
        with builder.if_else(is_whole) as (whole, part):
            with whole:
                _store(builder, start, lanes)
            with part:
                call(builder, name, ir.VoidType(), lanes, *_first(builder, start, wanted, value))

    return types.void(place, types.int64, value), code


@intrinsic
def fenced(typing: object, place: types.Type) -> Intrinsic:
    """The same pointer. LLVM moves no load across this, or it would run out of registers."""
    kind = ir.FunctionType(FLOAT.as_pointer(), [FLOAT.as_pointer()])
    return place(place), lambda c, b, s, a: b.asm(kind, "", "=r,0,~{memory}", a, True)


@intrinsic
def prefetch(typing: object, place: types.Type, like: Vector) -> Intrinsic:
    """Asks for a vector in the second-level cache. No address can make this fault."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> None:
        for j in range(0, like.lanes, LINE):
            line = builder.bitcast(builder.gep(values[0], [INT32(j)]), cgutils.voidptr_t)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT32(0), INT32(2), INT32(1))

    return types.void(place, like), code


@intrinsic
def transpose(
    typing: object,
    source: types.Type,
    source_step: types.Type,
    target: types.Type,
    target_step: types.Type,
) -> Intrinsic:
    """A square of REGISTER rows, by swapping ever smaller blocks across the diagonal."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> None:
        def row(start: ir.Value, step: ir.Value, number: int) -> ir.Value:
            return builder.gep(start, [builder.mul(step, step.type(number))])

        lanes, size = range(REGISTER), REGISTER
        rows = [_load(builder, row(values[0], values[1], i), Vector(REGISTER)) for i in lanes]
        while size := size // 2:
            upper = [j + REGISTER - size if j & size else j for j in lanes]
            for i in (i for i in lanes if not i & size):
                pair = rows[i], rows[i + size]
                rows[i] = shuffled(builder, *pair, upper)
                rows[i + size] = shuffled(builder, *pair, [j + size for j in upper])
        for i in lanes:
            _store(builder, row(values[2], values[3], i), rows[i])

    return types.void(source, types.int64, target, types.int64), code


@inlined
def along(width: int, visit: Callable, arguments: tuple) -> None:
    """Calls `visit(j, like, arguments)` on vectors that cover `width` floats in whole lines."""
    j = 0
    while width - j > WIDE - LINE:
        visit(j, zeros(WIDE), arguments)
        j += WIDE
    while j < width:
        visit(j, zeros(LINE), arguments)
        j += LINE
