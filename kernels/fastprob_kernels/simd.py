"""A register-sized float64 vector for Numba, which LLVM lowers to AVX-512, AVX2 or NEON.

Arithmetic and comparisons work as on floats, and a float operand is repeated across the lanes.
Loads and stores are not bounds-checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from .compiler import Floats2, allocator, inline
from .host import LANES

Vector: TypeAlias = Any
Value: TypeAlias = Any  # of LLVM
Builder: TypeAlias = Any

I32, I64, F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()
VEC, BITS = ir.VectorType(F64, LANES), ir.VectorType(I64, LANES)


class _Register(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.layout = ir.VectorType(element, LANES)
        super().__init__(f"fastprob_{element}x{LANES}")


@register_model(_Register)
class _RegisterModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, register: _Register) -> None:
        super().__init__(manager, register, register.layout)


vector, mask = _Register(F64), _Register(ir.IntType(1))


def instruction(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *arguments)` callable from kernels. Arguments are converted to `kinds`; None is an array."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Builder, signature: Any, values: Sequence[Value]) -> Value:
            # This code is vectorised by hand. More unrolling or inlining would slow the short loops, and the compiler.
            attributes = builder.function.attributes
            attributes.update(["optsize"] if "alwaysinline" in attributes else ["optsize", "noinline"])
            arguments = [_convert(context, builder, *each) for each in zip(values, signature.args, kinds, strict=True)]
            return emit(builder, *arguments) or context.get_dummy_value()

        def stub(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} runs in compiled code only")

        class Typing(AbstractTemplate):  # type: ignore[misc]
            key = stub

            def generic(self, given: Any, keywords: Any) -> Any:
                return result(*map(types.unliteral, given))

        infer_global(stub, types.Function(Typing))
        lower_builtin(stub, types.VarArg(types.Any))(lower)
        return stub

    return define


def _convert(context: Any, builder: Builder, value: Value, given: Any, wanted: Any) -> Value:
    if wanted is None:
        return context.make_array(given)(context, builder, value)
    if wanted == vector and given != vector:
        return repeat(builder, context.cast(builder, value, given, types.float64))
    return context.cast(builder, value, given, wanted)


def shuffle(builder: Builder, a: Value, b: Value, picks: Sequence[int]) -> Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), list(picks)))


def repeat(builder: Builder, scalar: Value) -> Value:
    first = builder.insert_element(ir.Constant(VEC, None), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def llvm(builder: Builder, name: str, *args: Value) -> Value:
    kind = ir.FunctionType(VEC, [VEC] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), args)


def address(builder: Builder, matrix: Any, row: Value, column: Value, kind: Any = VEC) -> Value:
    at = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
    if matrix.shape.type.count == 3:  # every entry is a vector
        at = builder.mul(at, I64(LANES))
    return builder.bitcast(builder.gep(matrix.data, [at]), kind.as_pointer())


def _larger(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _across(builder: Builder, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
    half = LANES
    while half := half // 2:
        value = combine(value, shuffle(builder, value, value, [lane ^ half for lane in range(LANES)]))
    return builder.extract_element(value, I32(0))


@instruction(vector, None, types.intp, types.intp)
def load(builder: Builder, matrix: Any, row: Value, column: Value) -> Value:
    return builder.load(address(builder, matrix, row, column), align=8)


@instruction(types.none, None, types.intp, types.intp, vector)
def store(builder: Builder, matrix: Any, row: Value, column: Value, value: Value) -> None:
    builder.store(value, address(builder, matrix, row, column), align=8)


def emit_prefetch(builder: Builder, location: Value) -> None:
    """Start fetching a cache line. Any address will do: a prefetch cannot fault."""
    pointer = builder.inttoptr(location, ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [pointer, I32(0), I32(2), I32(1)])


prefetch = instruction(types.none, types.intp)(emit_prefetch)


@instruction(vector, vector)
def splat(builder: Builder, value: Value) -> Value:
    return value


@instruction(vector, vector)
def counting_from(builder: Builder, first: Value) -> Value:
    return builder.fadd(first, ir.Constant(VEC, [float(lane) for lane in range(LANES)]))


@instruction(vector, vector, vector, vector)
def fma(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    """a * b + c, fused where the processor can."""
    return llvm(builder, "fmuladd", a, b, c)


@instruction(vector, vector, vector, vector)
def exact_fma(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    """a * b + c with a single rounding on every processor."""
    return llvm(builder, "fma", a, b, c)


@instruction(vector, vector)
def absolute(builder: Builder, a: Value) -> Value:
    return llvm(builder, "fabs", a)


@instruction(vector, vector)
def sqrt(builder: Builder, a: Value) -> Value:
    return llvm(builder, "sqrt", a)


@instruction(vector, vector, vector)
def maximum(builder: Builder, a: Value, b: Value) -> Value:
    """The larger of the two, or b if either is NaN."""
    return _larger(builder, a, b)


@instruction(vector, vector, vector)
def minimum(builder: Builder, a: Value, b: Value) -> Value:
    """The smaller of the two, or b if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@instruction(vector, mask, vector, vector)
def where(builder: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    return builder.select(condition, then, otherwise)


@instruction(types.float64, vector)
def total(builder: Builder, a: Value) -> Value:
    return _across(builder, a, builder.fadd)


@instruction(types.float64, vector)
def largest(builder: Builder, a: Value) -> Value:
    return _across(builder, a, lambda x, y: _larger(builder, x, y))


@instruction(vector, vector, types.intp)
def shift_bits(builder: Builder, a: Value, places: Value) -> Value:
    """Shift each lane's bit pattern by a constant: left if positive, right if negative."""
    count = builder.bitcast(repeat(builder, builder.bitcast(places, F64)), BITS)
    bits = builder.bitcast(a, BITS)
    left = builder.icmp_signed(">", places, I64(0))
    return builder.bitcast(builder.select(left, builder.shl(bits, count), builder.lshr(bits, builder.neg(count))), VEC)


@instruction(vector, vector, vector)
def or_bits(builder: Builder, a: Value, b: Value) -> Value:
    return builder.bitcast(builder.or_(builder.bitcast(a, BITS), builder.bitcast(b, BITS)), VEC)


def _define_operator(symbol: Any, result: Any, emit: Callable[[Builder, Value, Value], Value]) -> None:
    def typer(a: Any, b: Any) -> Any:
        return result if vector in (a, b) else None

    def lower(context: Any, builder: Builder, signature: Any, values: Sequence[Value]) -> Value:
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(_convert(context, builder, value, given, vector) for value, given in operands))

    type_callable(symbol)(lambda context: typer)
    for pair in ((_Register, types.Any), (types.Number, _Register)):
        lower_builtin(symbol, *pair)(lower)


for _symbols, _emit in (
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub, operator.isub), ir.IRBuilder.fsub),
    ((operator.mul, operator.imul), ir.IRBuilder.fmul),
    ((operator.truediv,), ir.IRBuilder.fdiv),
):
    for _symbol in _symbols:
        _define_operator(_symbol, vector, _emit)
_define_operator(operator.lt, mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define_operator(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_operator(operator.eq, mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))


@inline
def padded(count: int) -> int:
    """The count rounded up to whole vectors."""
    return (count + LANES - 1) & -LANES


@inline
def column_at(width: int, at: int) -> tuple[int, bool]:
    """Which column is at this place among a row's vectors, and is it there for the first time?

    A row that is read in place must not be overshot, so its last vector ends with it, and may overlap the one before.
    """
    last = padded(width) - LANES
    column = at if at < last else at - (padded(width) - width)
    return column, at < last or column >= last


@allocator
def scratch(rows: int, columns: int) -> Floats2:
    """An uninitialised matrix whose rows are whole, aligned vectors."""
    # An odd number of vectors to a row spreads a column over all the cache's sets.
    width = padded(columns) | LANES
    raw = np.empty(rows * width + LANES)
    skip = -(np.intp(raw.ctypes.data) >> 3) & (LANES - 1)
    return raw[skip : skip + rows * width].reshape((rows, width))
