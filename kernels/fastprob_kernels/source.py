"""Reading users' memory in place, whatever its dtype and layout, into panels.

A panel is a cache-sized run of rows, transposed: panel[j] is column j, so vector lanes run along the rows.
After the last column comes the weight, which is zero for padding and for rows that are left out.

A source is an integer table: a header, then a line for each block of memory, in column order.
Rows are addressed by position: `order[position]` is the row, or the position itself if `order` is empty.
Within one read the rows ascend.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiler import Floats2, Indices, Ints1, Ints2, allocator, helper, inline
from .host import LANES
from .simd import absolute, counting_from, fma, load, padded, prefetch, scratch, splat, store, total, where
from .tiles import DTYPES, fetch_one, fetch_vector, transpose_tile

WIDTH, WEIGHTED, DROP = range(3)  # of the header
# Of a block. BASE is where row 0 would be; the block holds rows up to END. CHUNKS blocks make up these columns.
BASE, ROW_STEP, COLUMN_STEP, CODE, SIZE, COLUMNS, END, CHUNKS = range(8)
CODES = {dtype: code for code, dtype in enumerate(DTYPES)} | {np.dtype(bool): DTYPES.index(np.dtype("u1"))}
SCALE, SHIFT, ORIGIN, ONES, ZEROS = range(5)  # rows of a frame


def describe(columns: Sequence[Sequence[NDArray[Any]]], weighted: bool, drop: bool) -> tuple[Ints2, int]:
    """The source, and its width, for 1-D or 2-D arrays side by side, each given as its chunks. The caller keeps them alive."""
    table = [0, weighted, drop, 0, 0, 0, 0, 0]
    for chunks in columns:
        end = 0
        for chunk in chunks:
            steps, size = chunk.strides, chunk.itemsize
            base, count = chunk.ctypes.data - end * steps[0], chunk.shape[1] if chunk.ndim == 2 else 1
            end += len(chunk)
            table += base, steps[0], steps[-1], CODES[chunk.dtype], size, count, end, len(chunks)
        table[WIDTH] += count
    table[WIDTH] -= weighted
    return np.array(table, np.int64).reshape(-1, 8), table[WIDTH]


class Reader(NamedTuple):
    source: Ints2
    order: Indices
    rows: Ints1  # of the panel being read
    runs: Ints1  # addresses that cover the next panel, a float64 column's length each, for others to prefetch
    frame: Floats2  # columns are read as (value - ORIGIN) * SCALE, where SCALE is a power of two
    panel: Floats2


@inline
def panel_height(width: int) -> int:
    return 256 if width <= 12 else 128


@allocator
def new_reader(source: Ints2, order: Indices) -> Reader:
    width = source[0, WIDTH]
    height, room = panel_height(width), width + 1 + LANES  # a transposed tile may spill over the last column
    frame, panel = scratch(5, room), scratch(room, height)
    for row in range(5):
        for j in range(0, room, LANES):
            store(frame, row, j, row in (SCALE, ONES))
    runs = np.empty(width + 2, np.int64)
    for j in range(width + 2):
        runs[j] = panel.ctypes.data
    return Reader(source, order, np.empty(height, np.int64), runs, frame, panel)


@inline
def set_frame(frame: Floats2, column: int, origin: float, scale: float) -> None:
    frame[ORIGIN, column], frame[SCALE, column], frame[SHIFT, column] = origin, scale, -origin * scale


@inline
def _chunk_of(source: Ints2, first: int, row: int) -> int:
    last = first + source[first, CHUNKS] - 1
    while first < last:
        middle = (first + last) >> 1
        first, last = (first, middle) if row < source[middle, END] else (middle + 1, last)
    return first


@inline
def _copy(reader: Reader, count: int, scales: int, shifts: int) -> None:
    source, rows, frame, panel = reader.source, reader.rows, reader.frame, reader.panel
    block, column, top = 1, 0, rows[count - 1]
    while block < len(source):
        at = _chunk_of(source, block, rows[0])
        base, step, code, size = source[at, BASE], source[at, ROW_STEP], source[at, CODE], source[at, SIZE]
        columns, across, end = source[at, COLUMNS], source[at, COLUMN_STEP], source[at, END]
        # Vector reads overshoot, so they are used only where the overshoot stays inside the block.
        room = (end - 1 - top) * step if step >= 0 else rows[0] * -step
        if step == size and top - rows[0] == count - 1 and rows[0] + padded(count) <= end:
            for j in range(column, column + columns):
                first = base + (j - column) * across + rows[0] * size
                scale, shift = splat(frame[scales, j]), splat(frame[shifts, j])
                for r in range(0, count, LANES):
                    store(panel, j, r, fma(fetch_vector(first + r * size, code), scale, shift))
        elif columns > 1 and across == size and room >= (padded(columns) - columns) * size:
            for j in range(column, column + columns, LANES):
                scale, shift = load(frame, scales, j), load(frame, shifts, j)
                for r in range(0, count, LANES):
                    transpose_tile(base + (j - column) * size, step, code, rows, r, scale, shift, panel, j)
        else:
            for j in range(column, column + columns):
                for r in range(padded(count)):
                    if rows[r] >= end:
                        at = _chunk_of(source, block, rows[r])
                        base, step, code, end = (
                            source[at, BASE],
                            source[at, ROW_STEP],
                            source[at, CODE],
                            source[at, END],
                        )
                    value = fetch_one(base + (j - column) * across + rows[r] * step, code)
                    panel[j, r] = value * frame[scales, j] + frame[shifts, j]
        block, column = block + source[block, CHUNKS], column + columns


@inline
def _look_ahead(reader: Reader, start: int, count: int) -> None:
    """Scattered rows are prefetched now. Consecutive ones are listed in `runs`, to be fetched amid arithmetic."""
    source, order, runs = reader.source, reader.order, reader.runs
    block, column = 1, 0
    while block < len(source):
        at = _chunk_of(source, block, start)
        base, step, across = source[at, BASE], source[at, ROW_STEP], source[at, COLUMN_STEP]
        columns, size = source[at, COLUMNS], source[at, SIZE]
        if order.size and across == size:
            for position in range(start, min(start + count, order.size)):
                first = base + order[position] * step
                for location in range(first & -64, first + columns * size, 64):
                    prefetch(location)
        elif not order.size:
            for j in range(columns):
                runs[column + j] = base + start * step + j * (count * size if across == size else across)
        block, column = block + source[block, CHUNKS], column + columns


@helper
def _fill(reader: Reader, start: int, count: int, framed: bool) -> None:
    order, rows = reader.order, reader.rows
    if order.size:
        for r in range(count):
            rows[r] = order[start + r]
    else:
        for r in range(count):
            rows[r] = start + r
    for r in range(count, padded(count)):
        rows[r] = rows[count - 1]
    _copy(reader, count, SCALE if framed else ONES, SHIFT if framed else ZEROS)
    _look_ahead(reader, start + count, count)
    if not reader.source[0, WEIGHTED]:
        for r in range(0, count, LANES):
            store(reader.panel, reader.source[0, WIDTH], r, where(counting_from(r) < count, 1.0, 0.0))


@helper
def screen(panel: Floats2, width: int, count: int, drop: bool) -> bool:
    """Check every value, and with `drop` give rows that hold a NaN no weight. False means bad input."""
    probe = splat(0.0)
    for r in range(0, count, LANES):
        weight = load(panel, width, r)
        check = where(weight < 0.0, np.nan, 0.0)
        for j in range(width + 1):
            value = load(panel, j, r)
            if drop:
                weight = where(value == value, weight, 0.0)
                check = where(absolute(value) == np.inf, np.nan, check)
            else:
                check = fma(value, 0.0, check)
        probe += check
        store(panel, width, r, where(counting_from(r) < count, weight, 0.0))
    return bool(total(probe) == 0.0)


@inline
def is_plain(source: Ints2) -> bool:
    """With no weights and no rows to drop, nothing is screened: a NaN or infinity shows in the caller's sums."""
    return not (source[0, WEIGHTED] or source[0, DROP])


@inline
def read_raw(reader: Reader, start: int, count: int) -> bool:
    """Fill the panel from `count` positions, ignoring the frame. False means bad input."""
    source = reader.source
    _fill(reader, start, count, False)
    return is_plain(source) or screen(reader.panel, source[0, WIDTH], count, source[0, DROP] != 0)


@helper
def apply_frame(panel: Floats2, width: int, count: int, frame: Floats2) -> None:
    """Put a raw panel in the frame, with zeros in the rows of no weight."""
    for j in range(width):
        scale, shift = splat(frame[SCALE, j]), splat(frame[SHIFT, j])
        for r in range(0, count, LANES):
            store(panel, j, r, where(load(panel, width, r) > 0.0, fma(load(panel, j, r), scale, shift), 0.0))


@inline
def read(reader: Reader, start: int, count: int) -> bool:
    """`read_raw` and `apply_frame`, in one step where that can be done."""
    if is_plain(reader.source) and count % LANES == 0:
        _fill(reader, start, count, True)
        return True
    valid = read_raw(reader, start, count)
    apply_frame(reader.panel, reader.source[0, WIDTH], count, reader.frame)
    return valid
