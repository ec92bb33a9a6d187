"""Vectors of float32 for Numba. Each operation is one IEEE rounding in each lane.

Nothing here carries a fast-math flag, so LLVM may neither reorder nor fuse.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from chainer_acvae.engines.kernels.compiled import intrinsic

FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
Lanes: TypeAlias = Any  # a `Vector`'s value, which exists only in compiled code
Intrinsic: TypeAlias = tuple[Signature, Callable] | None  # its types, and what writes its code


class Vector(types.Type):
    """LLVM spreads a wide one over several registers."""

    def __init__(self, lanes: int) -> None:
        self.lanes, self.llvm = lanes, ir.VectorType(FLOAT, lanes)
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffled(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: list[int]
) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def _vector_among(*operands: types.Type) -> Vector | None:
    return next((kind for kind in operands if isinstance(kind, Vector)), None)


def _lanewise(build: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Code in which a plain number is rounded to float32 and fills every lane."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        vector = signature.return_type

        def widened(kind: types.Type, value: ir.Value) -> ir.Value:
            if kind == vector:
                return value
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(vector.llvm(ir.Undefined), number, INT32(0))
            return shuffled(builder, first, first, [0] * vector.lanes)

        return build(builder, *map(widened, signature.args, values))

    return code


def _typed(build: Callable[..., ir.Value], *operands: types.Type) -> Intrinsic:
    vector = _vector_among(*operands)
    return (vector(*operands), _lanewise(build)) if vector else None


def _of_llvm(name: str) -> Callable[..., ir.Value]:
    return lambda b, *xs: call(b, f"llvm.{name}.v{xs[0].type.count}f32", xs[0].type, *xs)


for _symbol, _build in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
):
    type_callable(_symbol)(lambda context: lambda a, b: _vector_among(a, b))
    for _operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(_symbol, *_operands)(_lanewise(_build))


@intrinsic
def fma(typing: object, a: types.Type, b: types.Type, c: types.Type) -> Intrinsic:
    return _typed(_of_llvm("fma"), a, b, c)


@intrinsic
def sqrt(typing: object, x: types.Type) -> Intrinsic:
    return _typed(_of_llvm("sqrt"), x)


@intrinsic
def magnitude(typing: object, x: types.Type) -> Intrinsic:
    return _typed(_of_llvm("fabs"), x)


@intrinsic
def spread(typing: object, number: types.Type, like: types.Type) -> Intrinsic:
    return _typed(lambda builder, number, like: number, number, like)


def _choice(comparison: str) -> Callable:
    def build(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, *choices: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(comparison, a, b), *choices)

    return intrinsic(lambda typing, a, b, then, otherwise: _typed(build, a, b, then, otherwise))


if_less, if_equal = _choice("<"), _choice("==")


@intrinsic
def nonzero_bits(typing: object, x: Vector) -> Intrinsic:
    """A bit for each lane, from the lowest."""

    def code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        lanes = builder.fcmp_unordered("!=", values[0], x.llvm(None))
        return builder.zext(builder.bitcast(lanes, ir.IntType(x.lanes)), ir.IntType(64))

    return types.int64(x), code


def _on_bits(change: Callable[..., ir.Value]) -> Callable:
    def build(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        whole = ir.VectorType(INT32, x.type.count)
        bits = change(builder, builder.bitcast(x, whole), lambda n: whole([n] * whole.count))
        return builder.bitcast(bits, x.type)

    return intrinsic(lambda typing, x: _typed(build, x))


# The lowest nine bits, moved up to be the sign and the exponent.
low_bits_as_exponent = _on_bits(lambda b, bits, each: b.shl(bits, each(23)))
# Of a positive number: 2²³ + its biased exponent, and its significand in [1, 2).
exponent_field = _on_bits(lambda b, bits, each: b.or_(b.lshr(bits, each(23)), each(0x4B000000)))
significand = _on_bits(lambda b, bits, each: b.or_(b.and_(bits, each(0x7FFFFF)), each(0x3F800000)))
