"""Cross-products of an X whose rows are contiguous, with no transposing.

A block holds a few rows less their origin. The lower triangle of its products is cut into
strips, three vectors wide, and a tile of a strip stays in registers while the rows go by.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .compiler import Floats2, Ints2, allocator, helper, inline
from .host import LANES
from .reader import SHIFT
from .simd import (
    F64,
    I64,
    VEC,
    Builder,
    Value,
    address,
    emit_prefetch,
    instruction,
    llvm,
    load,
    repeat,
    scratch,
    splat,
    store,
)
from .source import BASE, CHUNKS, CODE, COLUMN_STEP, COLUMNS, ROW_STEP, SIZE, TERMS, WIDTH, is_plain
from .systems import add_row, clear, clear_row, get, put
from .tiles import fetch_one, fetch_vector, switch

_DEPTH = 48  # rows in a block; the next holds their sums
_WIDEST = 448  # columns; beyond, BLAS is the faster
# The vectors in each line of a tile: below the diagonal; on it; and for one or two lines left over at the bottom.
_SHAPES = [3] * LANES, [1] * LANES + [2] * LANES, [1] * LANES, [9], [5, 5]
_BELOW, _TWO_STEPS, _ONE_STEP, _ONE_LINE, _TWO_LINES = range(5)
_OVERSHOOT = 9 * LANES  # the most that a tile goes past the last column


def suits_strips(source: Ints2) -> bool:
    """The shapes are chosen for 16 registers of four lanes. Wider vectors would waste more along the diagonal."""
    header, X, *others = source.tolist()
    if LANES != 4 or not is_plain(source) or header[TERMS] or any(block[CHUNKS] > 1 for block in (X, *others)):
        return False
    in_rows = X[COLUMN_STEP] == X[SIZE] and 0 < X[ROW_STEP] <= 2 * X[COLUMNS] * X[SIZE]
    return bool(in_rows and X[COLUMNS] >= max(LANES, header[WIDTH] - LANES) and header[WIDTH] <= _WIDEST)


def _tile_loop(builder: Builder, arguments: Sequence[Any], shape: list[int]) -> None:
    block, count, i, j, products, ahead, pace = arguments
    columns = [builder.add(j, I64(b * LANES)) for b in range(max(shape))]
    sums = [[cgutils.alloca_once_value(builder, ir.Constant(VEC, None)) for _ in range(vectors)] for vectors in shape]
    with cgutils.for_range(builder, count) as row:
        emit_prefetch(builder, builder.add(ahead, builder.mul(row.index, pace)))
        right = [builder.load(address(builder, block, row.index, column), align=8) for column in columns]
        for a, slots in enumerate(sums):
            left = repeat(builder, builder.load(address(builder, block, row.index, builder.add(i, I64(a)), F64)))
            for value, slot in zip(right, slots, strict=False):
                builder.store(llvm(builder, "fmuladd", left, value, builder.load(slot)), slot)
    for a, slots in enumerate(sums):
        for column, slot in zip(columns, slots, strict=False):
            target = address(builder, products, builder.add(i, I64(a)), column)
            builder.store(builder.fadd(builder.load(target, align=8), builder.load(slot)), target, align=8)


@instruction(types.none, types.intp, None, *[types.intp] * 3, None, types.intp, types.intp)
def _add_tile(builder: Builder, shape: Value, *arguments: Any) -> None:
    """With arguments (block, count, i, j, products, ahead, pace): add the tile whose corner is products[i, j].

    Meanwhile it prefetches from `ahead`, `pace` bytes to a row.
    """
    switch(builder, shape, _SHAPES, lambda shape: _tile_loop(builder, arguments, shape))


@helper
def _multiply(block: Floats2, count: int, width: int, products: Floats2, ahead: int, pace: int) -> int:
    """Returns the number of tiles."""
    left_over = width % LANES if width % LANES <= 2 and width > 2 * LANES else 0
    tiles, bottom = 0, width - left_over
    for j in range(0, bottom, 3 * LANES):
        i = j
        while i < bottom:
            shape = _BELOW if i > j else _TWO_STEPS if bottom - i > LANES else _ONE_STEP
            _add_tile(shape, block, count, i, j, products, ahead + tiles * count * pace, pace)
            i, tiles = i + (LANES if i > j else 2 * LANES), tiles + 1
    shape, vectors = (_ONE_LINE, 9) if left_over == 1 else (_TWO_LINES, 5)
    for j in range(0, width if left_over else 0, vectors * LANES):
        _add_tile(shape, block, count, bottom, j, products, ahead + tiles * count * pace, pace)
        tiles += 1
    return tiles


class Strips(NamedTuple):
    block: Floats2
    products: Floats2
    pace: int  # which spreads the prefetching of the next block over all the tiles


@allocator
def new_strips(source: Ints2) -> Strips:
    width = source[0, WIDTH]
    block, products = scratch(_DEPTH + _OVERSHOOT // LANES, width), scratch(width + 2 * LANES, width + _OVERSHOOT)
    clear(block, len(block), block.shape[1])
    clear(products, len(products), products.shape[1])
    tiles = _multiply(block, 0, width, products, 0, 0)
    return Strips(block, products, -(-source[1, ROW_STEP] // tiles))


@inline
def _copy_rows(
    first: int, step: int, code: int, size: int, count: int, columns: int, frame: Floats2, block: Floats2
) -> None:
    """Two vectors at a time. The last ends with the row, and so may overlap the one before."""
    for j in range(0, columns, 2 * LANES):
        a, b = min(j, columns - LANES), min(j + LANES, columns - LANES)
        shift_a, shift_b, sum_a, sum_b = load(frame, SHIFT, a), load(frame, SHIFT, b), splat(0.0), splat(0.0)
        for r in range(count):
            at_a = fetch_vector(first + r * step + a * size, code) + shift_a
            at_b = fetch_vector(first + r * step + b * size, code) + shift_b
            store(block, r, a, at_a)
            store(block, r, b, at_b)
            sum_a, sum_b = sum_a + at_a, sum_b + at_b
        store(block, _DEPTH, a, sum_a)
        store(block, _DEPTH, b, sum_b)


@helper
def _fill(source: Ints2, start: int, count: int, frame: Floats2, block: Floats2) -> None:
    step, code, left = source[1, ROW_STEP], source[1, CODE], source[1, COLUMNS]
    if code:  # two calls, so that the usual dtype has a loop of its own
        _copy_rows(source[1, BASE] + start * step, step, code, source[1, SIZE], count, left, frame, block)
    else:
        _copy_rows(source[1, BASE] + start * step, step, 0, 8, count, left, frame, block)
    for other in range(2, len(source)):
        step, code = source[other, ROW_STEP], source[other, CODE]
        for j in range(source[other, COLUMNS]):
            first = source[other, BASE] + start * step + j * source[other, COLUMN_STEP]
            shift, partial = get(frame, SHIFT, left, 0), 0.0
            for r in range(count):
                value = fetch_one(first + r * step, code) + shift
                put(block, r, left, 0, value)
                partial += value
            put(block, _DEPTH, left, 0, partial)
            left += 1


@helper
def multiply_in_strips(strips: Strips, source: Ints2, start: int, stop: int, frame: Floats2, gram: Floats2) -> None:
    """The upper triangle of `gram` gets these rows' products about the frame's origin, and its last row their sums."""
    (block, products, pace), width, step = strips, source[0, WIDTH], source[1, ROW_STEP]
    clear(products, width, width)
    clear_row(gram, width, width)
    for at in range(start, stop, _DEPTH):
        count = min(_DEPTH, stop - at)
        _fill(source, at, count, frame, block)
        add_row(gram, width, 1.0, block, _DEPTH, 0, width)
        _multiply(block, count, width, products, source[1, BASE] + at * step + max(_DEPTH * step, 8192), pace)
    for i in range(width):
        for j in range(i, width):
            put(gram, i, j, 0, get(products, j, i, 0))
