"""The two register-tiled loops, written straight in LLVM so that each shape and dtype is unrolled in full."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .host import LANES, TILE
from .simd import (
    BITS,
    F64,
    I32,
    I64,
    VEC,
    Builder,
    Value,
    address,
    emit_prefetch,
    instruction,
    llvm,
    repeat,
    shuffle,
    vector,
)

# What kernels read in place. A dtype's code is its position here.
DTYPES = tuple(np.dtype(name) for name in ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"))


def switch(builder: Builder, selector: Value, cases: Sequence[Any], emit: Callable[[Any], None]) -> None:
    """Run emit(cases[selector])."""
    blocks = [builder.append_basic_block() for _ in cases]
    end = builder.append_basic_block()
    switch = builder.switch(selector, blocks[0])
    for number, (case, block) in enumerate(zip(cases, blocks, strict=True)):
        if number:
            switch.add_case(I64(number), block)
        builder.position_at_end(block)
        emit(case)
        builder.branch(end)
    builder.position_at_end(end)


def _fetch(builder: Builder, locations: Sequence[Value], code: Value, kind: Any) -> list[Value]:
    """The float64 `kind` (scalar or vector) at each location, converted from the dtype with this code."""
    results = [cgutils.alloca_once(builder, kind) for _ in locations]

    def convert(dtype: np.dtype[Any]) -> None:
        element = {"f8": F64, "f4": ir.FloatType()}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))
        stored = ir.VectorType(element, LANES) if kind == VEC else element
        widen = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
        for location, result in zip(locations, results, strict=True):
            builder.store(widen(builder.load(builder.inttoptr(location, stored.as_pointer()), align=1), kind), result)

    with builder.if_else(builder.icmp_signed("==", code, I64(0)), likely=True) as (usual, other):
        with usual:
            convert(DTYPES[0])
        with other:
            switch(builder, builder.sub(code, I64(1)), DTYPES[1:], convert)
    return [builder.load(result) for result in results]


@instruction(types.float64, types.intp, types.intp)
def fetch_one(builder: Builder, location: Value, code: Value) -> Value:
    return _fetch(builder, [location], code, F64)[0]


@instruction(vector, types.intp, types.intp)
def fetch_vector(builder: Builder, location: Value, code: Value) -> Value:
    return _fetch(builder, [location], code, VEC)[0]


def _integer_reader(kind: Any) -> Callable[..., Any]:
    @instruction(types.intp, types.intp, types.intp)
    def integer_at(builder: Builder, base: Value, index: Value) -> Value:
        return builder.sext(builder.load(builder.gep(builder.inttoptr(base, kind.as_pointer()), [index]), align=1), I64)

    return integer_at


int32_at, int64_at = _integer_reader(I32), _integer_reader(I64)


@instruction(types.none, None, types.intp, types.intp)
def number_lanes(builder: Builder, integers: Any, at: Value, first: Value) -> None:
    """integers[at : at + LANES] count up from `first`."""
    firsts = builder.bitcast(repeat(builder, builder.bitcast(first, F64)), BITS)
    target = builder.bitcast(builder.gep(integers.data, [at]), BITS.as_pointer())
    builder.store(builder.add(firsts, ir.Constant(BITS, list(range(LANES)))), target, align=8)


def _interleave(builder: Builder, a: Value, b: Value, step: int) -> tuple[Value, Value]:
    low = [LANES + lane - step if lane & step else lane for lane in range(LANES)]
    high = [LANES + lane if lane & step else lane + step for lane in range(LANES)]
    return shuffle(builder, a, b, low), shuffle(builder, a, b, high)


@instruction(types.none, types.intp, types.intp, types.intp, None, types.intp, vector, vector, None, types.intp)
def transpose_tile(
    builder: Builder,
    base: Value,
    stride: Value,
    code: Value,
    rows: Any,
    at: Value,
    scale: Value,
    shift: Value,
    panel: Any,
    column: Value,
) -> None:
    """Take a vector from each of rows[at : at + LANES], scale and shift it, and store in panel[column:, at:]."""
    numbers = [builder.load(builder.gep(rows.data, [builder.add(at, I64(k))])) for k in range(LANES)]
    tile = _fetch(builder, [builder.add(base, builder.mul(number, stride)) for number in numbers], code, VEC)
    tile = [llvm(builder, "fmuladd", line, scale, shift) for line in tile]
    step = 1
    while step < LANES:
        for k in (k for k in range(LANES) if not k & step):
            tile[k], tile[k + step] = _interleave(builder, tile[k], tile[k + step], step)
        step *= 2
    for k in range(LANES):
        builder.store(tile[k], address(builder, panel, builder.add(column, I64(k)), at), align=8)


def _totals(builder: Builder, sums: list[Value]) -> Value:
    """One short vector of the sums' totals. Adding across several at once shares the shuffles."""
    count, step = len(sums), 1
    while step < LANES:
        pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
        sums = [builder.fadd(*_interleave(builder, a, b, step)) for a, b in pairs]
        step *= 2
    totals = ir.Constant(ir.VectorType(F64, count), None)
    for k in range(count):
        totals = builder.insert_element(totals, builder.extract_element(sums[k // LANES], I64(k % LANES)), I64(k))
    return totals


def _product_loop(builder: Builder, arguments: Sequence[Any], diagonal: bool, summed: bool, columns: int) -> None:
    panel, count, i, j, gram, *runs = arguments
    pairs = [range(a if diagonal else 0, columns) for a in range(columns if diagonal else TILE)]
    targets = [(builder.add(i, I64(a)), row) for a, row in enumerate(pairs)]
    if summed:
        targets.append((builder.sub(builder.extract_value(gram.shape, 0), I64(1)), range(columns)))
    sums = [[cgutils.alloca_once_value(builder, ir.Constant(VEC, None)) for _ in row] for _, row in targets]
    crowded = sum(map(len, sums)) + columns > (16 if TILE == 3 else 32)  # the registers

    def line(first: Value, k: int) -> Value:
        return builder.load(address(builder, panel, builder.add(first, I64(k)), at), align=8)

    def add_sums(values: list[Value]) -> None:
        for value, slot in zip(values, sums[-1], strict=True):
            builder.store(builder.fadd(value, builder.load(slot)), slot)

    with cgutils.for_range_slice(builder, I64(0), count, I64(LANES)) as (at, _):
        for run in runs:
            emit_prefetch(builder, builder.add(run, builder.mul(at, I64(8))))
        right = [line(j, b) for b in range(columns)]
        for a, row in enumerate(pairs):
            left = right[a] if diagonal else line(i, a)
            for b, slot in zip(row, sums[a], strict=True):
                builder.store(llvm(builder, "fmuladd", left, right[b], builder.load(slot)), slot)
        if summed and not crowded:
            add_sums(right)
    if summed and crowded:
        with cgutils.for_range_slice(builder, I64(0), count, I64(LANES)) as (at, _):
            add_sums([line(j, b) for b in range(columns)])
    for (line_number, row), slots in zip(targets, sums, strict=True):
        if gram.shape.type.count == 3:  # one model to a lane
            for column, slot in zip(row, slots, strict=True):
                target = address(builder, gram, line_number, builder.add(j, I64(column)))
                builder.store(builder.fadd(builder.load(target, align=8), builder.load(slot)), target, align=8)
            continue
        totals = _totals(builder, [builder.load(slot) for slot in slots])
        target = address(builder, gram, line_number, builder.add(j, I64(row[0])), totals.type)
        builder.store(builder.fadd(builder.load(target, align=8), totals), target, align=8)


@instruction(types.none, types.intp, types.intp, None, types.intp, types.intp, types.intp, None, *[types.intp] * 3)
def product_tile(builder: Builder, kind: Value, across: Value, *arguments: Any) -> None:
    """With arguments (panel, count, i, j, gram, *runs): gram[a, b] += panel[a, :count] @ panel[b, :count].

    That is for TILE of a from i, and `across` of b from j. `kind` is 0 off the diagonal; 1 on it, where a <= b; and 2
    to add the columns' sums to the last row of `gram` as well. Three runs of memory are prefetched meanwhile,
    in load slots that would otherwise be idle.
    """
    shapes = [(kind > 0, kind == 2, columns) for kind in range(3) for columns in range(1, TILE + 2)]
    shape = builder.add(builder.mul(kind, I64(TILE + 1)), builder.sub(across, I64(1)))
    switch(builder, shape, shapes, lambda shape: _product_loop(builder, arguments, *shape))
