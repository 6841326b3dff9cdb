"""One way to write small linear algebra for two layouts.

A narrow system is a 3-D array [row, column, lane]: LANES models are solved at once, one to a lane.
A wide system is a 2-D array: one model, with vectors running along its rows.
Either way `entry` is one number for each model, and `load` and `store` cover the columns of `stretch`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types

from .compiler import allocator, inline, version
from .host import LANES
from .simd import (
    F64,
    I32,
    I64,
    Builder,
    Value,
    Vector,
    address,
    counting_from,
    fma,
    instruction,
    load,
    repeat,
    scratch,
    splat,
    store,
    total,
    vector,
)

System: TypeAlias = Any
WIDEST_IN_LANES = 24


def system_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel ending in `(width, layout)`. Callers stop at the width, which decides the layout."""
    narrow, wide = np.empty((2, 2, 2)), np.empty((2, 2))
    in_lanes, along_rows = version(function, "_3d", narrow), version(function, "_2d", wide)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return in_lanes()(*args, narrow) if args[-1] <= WIDEST_IN_LANES else along_rows()(*args, wide)

    return call


@allocator
def new_system(layout: System, rows: int, columns: int) -> System:
    if layout.ndim == 2:
        return scratch(rows, columns)
    return scratch(rows * columns, LANES).reshape((rows, columns, LANES))


@inline
def models_in(a: System) -> int:
    return 1 if a.ndim == 2 else LANES


@inline
def stretch(a: System, start: int, stop: int) -> range:
    """Where to load to cover these columns. A wide system covers a few more on each side."""
    return range(start & -LANES, stop, LANES) if a.ndim == 2 else range(start, stop, 1)


@inline
def column_numbers(a: System, at: int) -> Vector:
    return counting_from(at) if a.ndim == 2 else splat(at)


@instruction(vector, None, types.intp, types.intp)
def entry(builder: Builder, a: Any, row: Value, column: Value) -> Value:
    if a.shape.type.count == 3:
        return builder.load(address(builder, a, row, column), align=8)
    return repeat(builder, builder.load(address(builder, a, row, column, F64)))


@instruction(types.none, None, types.intp, types.intp, vector)
def set_entry(builder: Builder, a: Any, row: Value, column: Value, value: Value) -> None:
    if a.shape.type.count == 2:
        value = builder.extract_element(value, I32(0))
    builder.store(value, address(builder, a, row, column, value.type), align=8)


@instruction(types.float64, None, types.intp, types.intp, types.intp)
def get(builder: Builder, a: Any, row: Value, column: Value, lane: Value) -> Value:
    return builder.load(builder.gep(address(builder, a, row, column, F64), [lane]))


@instruction(types.none, None, types.intp, types.intp, types.intp, types.float64)
def put(builder: Builder, a: Any, row: Value, column: Value, lane: Value, value: Value) -> None:
    builder.store(value, builder.gep(address(builder, a, row, column, F64), [lane]))


def _fields(builder: Builder, layout: Any, table: Any, first: Value, column: Value) -> list[Value]:
    last = builder.sub(builder.extract_value(table.shape, 0), I64(1))
    rows = [builder.add(first, I64(lane)) for lane in range(LANES if layout.shape.type.count == 3 else 1)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    return [address(builder, table, row, column, F64) for row in rows]


@instruction(vector, None, None, types.intp, types.intp)
def gather(builder: Builder, *place: Any) -> Value:
    """With (layout, table, first, column): that column of each model's row. Spare lanes repeat the last row."""
    values = [builder.load(field) for field in _fields(builder, *place)]
    result = repeat(builder, values[0])
    for lane, value in enumerate(values[1:], 1):
        result = builder.insert_element(result, value, I32(lane))
    return result


@instruction(types.none, None, None, types.intp, types.intp, vector)
def scatter(builder: Builder, layout: Any, table: Any, first: Value, column: Value, value: Value) -> None:
    """The reverse of `gather`."""
    for lane, field in enumerate(_fields(builder, layout, table, first, column)):
        builder.store(builder.extract_element(value, I32(lane)), field)


@instruction(types.float64, vector, types.intp)
def in_lane(builder: Builder, value: Value, lane: Value) -> Value:
    return builder.extract_element(value, lane)


@inline
def row_total(a: System, partial: Vector) -> Vector:
    """Finish a sum that was taken over `stretch`."""
    return splat(total(partial)) if a.ndim == 2 else partial


@inline
def row_dot(a: System, i: int, b: System, j: int, stop: int) -> Vector:
    even, odd = splat(0.0), splat(0.0)
    for at in stretch(a, 0, stop):
        even, odd = odd, fma(load(a, i, at), load(b, j, at), even)
    return row_total(a, even + odd)


@inline
def add_row(target: System, i: int, factor: Vector, source: System, j: int, start: int, stop: int) -> None:
    """target[i] += factor * source[j]"""
    for at in stretch(target, start, stop):
        store(target, i, at, fma(factor, load(source, j, at), load(target, i, at)))


@inline
def copy_row(target: System, i: int, factor: Vector, source: System, j: int, stop: int) -> None:
    """target[i] = factor * source[j]"""
    for at in stretch(target, 0, stop):
        store(target, i, at, factor * load(source, j, at))


@inline
def clear_row(a: System, i: int, stop: int) -> None:
    for at in stretch(a, 0, stop):
        store(a, i, at, 0.0)


@inline
def clear(a: System, rows: int, columns: int) -> None:
    for i in range(rows):
        clear_row(a, i, columns)
