"""Reading a source into panels.

A panel is a cache-sized run of rows, transposed: panel[j] is column j, so vector lanes run along the rows.
After the last column comes the weight, which is zero for padding and for rows that are left out.

Rows are addressed by position: `order[position]` is the row, or the position itself if `order` is empty.
Within one read the rows ascend.
"""

from typing import NamedTuple

import numpy as np

from .compiler import Floats2, Indices, Ints1, Ints2, allocator, helper, inline
from .host import LANES
from .lapack import WIDE
from .simd import (
    Vector,
    absolute,
    counting_from,
    fma,
    load,
    minimum,
    padded,
    prefetch,
    scratch,
    splat,
    store,
    total,
    where,
)
from .source import (
    BASE,
    CHUNKS,
    CODE,
    COLUMN_STEP,
    COLUMNS,
    DROP,
    END,
    NULL_TERM,
    ROW_STEP,
    SIZE,
    TERMS,
    WEIGHTED,
    WIDTH,
    chunk_of,
    entries_of,
    entry_at,
    is_plain,
)
from .tiles import fetch_one, fetch_vector, number_lanes, transpose_tile

HEIGHT = 128  # rows in a panel
SCALE, SHIFT, ORIGIN, ONES, ZEROS = range(5)  # rows of a frame; ONES, ZEROS are the SCALE, SHIFT of a raw read


class Reader(NamedTuple):
    source: Ints2
    order: Indices
    rows: Ints1  # of the panel being read
    runs: Ints1  # addresses that cover the next panel, a float64 column's length each, for others to prefetch
    frame: Floats2  # columns are read as (value - ORIGIN) * SCALE, where SCALE is a power of two
    panel: Floats2


@allocator
def new_reader(source: Ints2, order: Indices) -> Reader:
    width = source[0, WIDTH]
    room = width + 1 + LANES  # a transposed tile may spill over the last column
    frame, panel = scratch(5, room), scratch(room, HEIGHT)
    for row in range(5):
        for j in range(0, room, LANES):
            store(frame, row, j, row in (SCALE, ONES))
    runs = np.empty(width + source[0, WEIGHTED], np.int64)
    for j in range(len(runs)):
        runs[j] = panel.ctypes.data
    return Reader(source, order, np.empty(HEIGHT, np.int64), runs, frame, panel)


@inline
def set_frame(frame: Floats2, column: int, origin: float, scale: float) -> None:
    at = np.uint64(column)
    frame[ORIGIN, at], frame[SCALE, at], frame[SHIFT, at] = origin, scale, -origin * scale


@helper
def _transpose(
    base: int,
    step: int,
    code: int,
    size: int,
    rows: Ints1,
    count: int,
    left: int,
    right: int,
    eager: bool,
    frame: Floats2,
    panel: Floats2,
) -> None:
    """On its own, so that the hottest loop keeps its addresses in registers."""
    for r in range(0, count, LANES):
        ahead = base + rows[r] * step + left * size + max(6144, LANES * step)
        for j in range(left, right, LANES):
            for line in range(0, LANES * LANES * 8 if eager else 0, 64):
                prefetch(ahead + (j - left) * LANES * size + line)
            transpose_tile(base + j * size, step, code, rows, r, load(frame, 0, j), load(frame, 1, j), panel, j)


@inline
def _copy(reader: Reader, count: int, scales: int) -> None:
    source, rows, frame, panel = reader.source, reader.rows, reader.frame, reader.panel
    block, column, top = 1, 0, rows[count - 1]
    # With few columns, or so many that BLAS takes them, there is no arithmetic of ours to prefetch amid.
    eager = not (9 < source[0, WIDTH] < WIDE or reader.order.size)
    while block < len(source):
        at = chunk_of(source, block, rows[0])
        base, step, code, size = source[at, BASE], source[at, ROW_STEP], source[at, CODE], source[at, SIZE]
        columns, across, end = source[at, COLUMNS], source[at, COLUMN_STEP], source[at, END]
        # Vector reads overshoot, so they are used only where the overshoot stays inside the block.
        room = (end - 1 - top) * step if step >= 0 else rows[0] * -step
        if step == size and top - rows[0] == count - 1 and rows[0] + padded(count) <= end:
            for j in range(column, column + columns):
                first = base + (j - column) * across + rows[0] * size
                scale, shift = splat(frame[scales, j]), splat(frame[scales + 1, j])
                for r in range(0, count, LANES):
                    if eager:
                        prefetch(first + r * size + 2048)
                    store(panel, j, r, fma(fetch_vector(first + r * size, code), scale, shift))
        elif step == 0 and across == 0:
            for j in range(column, column + columns):
                same = splat(fetch_one(base, code) * frame[scales, j] + frame[scales + 1, j])
                for r in range(0, count, LANES):
                    store(panel, j, r, same)
        elif columns > 1 and across == size and room >= (padded(columns) - columns) * size:
            _transpose(
                base - column * size,
                step,
                code,
                size,
                rows,
                count,
                column,
                column + columns,
                eager and step <= 2 * columns * size,
                frame[scales:],
                panel,
            )
        else:
            for j in range(column, column + columns):
                scale, shift, r = frame[scales, j], frame[scales + 1, j], 0
                while r < padded(count):
                    if rows[r] >= end:
                        at = chunk_of(source, block, rows[r])
                        base = source[at, BASE]
                        step = source[at, ROW_STEP]
                        code = source[at, CODE]
                        end = source[at, END]
                    location = base + (j - column) * across + rows[r] * step
                    whole = (
                        r % LANES == 0 and step == source[at, SIZE] and rows[r + LANES - 1] == rows[r] + LANES - 1 < end
                    )
                    if whole and r + LANES <= count:
                        store(panel, j, r, fma(fetch_vector(location, code), scale, shift))
                        r += LANES
                    else:
                        panel[j, r] = fetch_one(location, code) * scale + shift
                        r += 1
        block, column = block + source[block, CHUNKS], column + columns


@helper
def _write_entries(source: Ints2, rows: Ints1, count: int, frame: Floats2, panel: Floats2) -> None:
    for r in range(count):
        at, end, step = entries_of(source, rows[r])
        while at < end:
            term, value = entry_at(source, at)
            if term >= 0:
                panel[term, r] += value * frame[0, term]
            elif term == NULL_TERM:
                panel[0, r] = np.nan
            at += step


@inline
def _look_ahead(reader: Reader, start: int, count: int) -> None:
    """Scattered rows are prefetched now. Consecutive ones are listed in `runs`, to be fetched amid arithmetic."""
    source, order, runs = reader.source, reader.order, reader.runs
    block, column, width = 1, 0, source[0, WIDTH] + source[0, WEIGHTED]
    # 2**leap panels of one column are fetched in one go: on shorter stretches the hardware's prefetcher stays idle.
    leap = 3 if width <= 64 else 2
    last = (1 << leap) - 1
    phase = (np.intp(np.uint32(start) // np.uint32(count)) - 1) & last
    coming, first_run = start + (last - phase) * count, phase * width
    while block < len(source):
        at = chunk_of(source, block, start)
        base, step, across = source[at, BASE], source[at, ROW_STEP], source[at, COLUMN_STEP]
        columns, size = source[at, COLUMNS], source[at, SIZE]
        if order.size and across == size:
            for position in range(start, min(start + count, order.size)):
                first = base + order[np.uint64(position)] * step
                for location in range(first & -64, first + columns * size, 64):
                    prefetch(location)
        elif not order.size:
            skip, run_length = (column << leap) - first_run, count * size
            apart = run_length << leap if across == size else across
            for own in range(max(-skip, 0), min(columns << leap, width - skip)):
                location = base + coming * step + (own >> leap) * apart + (own & last) * run_length
                runs[np.uint64(own + skip)] = location
        block, column = block + source[block, CHUNKS], column + columns


@inline
def _fill(reader: Reader, start: int, count: int, framed: bool) -> None:
    order, rows = reader.order, reader.rows
    if order.size:
        for r in range(count):
            rows[r] = order[np.uint64(start + r)]
    else:
        for r in range(0, count, LANES):
            number_lanes(rows, r, start + r)
    for r in range(count, padded(count)):
        rows[r] = rows[count - 1]
    _copy(reader, count, SCALE if framed else ONES)
    if reader.source[0, TERMS]:
        _write_entries(reader.source, rows, count, reader.frame[SCALE if framed else ONES :], reader.panel)
    _look_ahead(reader, start + count, count)
    if not reader.source[0, WEIGHTED]:
        for r in range(0, count, LANES):
            store(reader.panel, reader.source[0, WIDTH], r, where(counting_from(r) < count, 1.0, 0.0))


@inline
def _screen_rows(panel: Floats2, width: int, r: int, drop: bool) -> Vector:
    """One vector of them. Returns NaN for bad input, and otherwise zero."""
    weight = load(panel, width, r)
    check = where(weight < 0.0, np.nan, 0.0)
    for j in range(width + 1):
        value = load(panel, j, r)
        if drop:
            weight = where(value == value, weight, 0.0)
            check = where(absolute(value) == np.inf, np.nan, check)
        else:
            check = fma(value, 0.0, check)
    for j in range(width + 1):
        store(panel, j, r, where(weight > 0.0, load(panel, j, r), 0.0))
    return check


@helper
def screen(panel: Floats2, width: int, count: int, drop: bool) -> bool:
    """Check every value, and zero the rows of no weight and, with `drop`, those with a NaN. False means bad input."""
    probe = splat(0.0)
    for r in range(0, count, 2 * LANES):  # most rows are sound, which their sum can show
        second = min(r + LANES, (count - 1) & -LANES)
        first_sum, second_sum = load(panel, width, r), load(panel, width, second)
        doubt = where(minimum(first_sum, second_sum) > 0.0, 0.0, np.nan)
        for j in range(width):
            first_sum, second_sum = first_sum + load(panel, j, r), second_sum + load(panel, j, second)
        if total(fma(first_sum + second_sum, 0.0, doubt)) != 0.0:
            for at in range(r, second + 1, LANES):
                probe += _screen_rows(panel, width, at, drop)
    return bool(total(probe) == 0.0)


@helper
def apply_frame(panel: Floats2, width: int, count: int, frame: Floats2) -> None:
    """Put a raw panel in the frame, with zeros in the rows of no weight."""
    for j in range(width):
        scale, shift = splat(frame[SCALE, j]), splat(frame[SHIFT, j])
        for r in range(0, count, LANES):
            store(panel, j, r, where(load(panel, width, r) > 0.0, fma(load(panel, j, r), scale, shift), 0.0))


@inline
def read(reader: Reader, start: int, count: int) -> bool:
    """Fill the panel from `count` positions, in the frame. False means bad input."""
    return read_as(reader, start, count, False)


@inline
def read_as(reader: Reader, start: int, count: int, raw: bool) -> bool:
    source, panel, framed = reader.source, reader.panel, not raw
    width, last = source[0, WIDTH], count & -LANES
    while True:
        _fill(reader, start, count, framed)
        for j in range(width + 1 if last < count else 0):
            store(panel, j, last, where(counting_from(last) < count, load(panel, j, last), 0.0))
        valid = is_plain(source) or screen(panel, width, count, source[0, DROP] != 0)
        if valid or not framed:
            break
        framed = False  # the frame may have made an infinity of a row that does not count
    if not (raw or framed):
        apply_frame(panel, width, count, reader.frame)
    return valid


@inline
def frame_on_row(reader: Reader, position: int) -> None:
    """Make this row the origin. There must be no weights."""
    source, block, column = reader.source, 1, 0
    row = int(np.intp(reader.order[position])) if reader.order.size else position
    while block < len(source):
        place = source[chunk_of(source, block, row)]
        for j in range(place[COLUMNS]):
            value = fetch_one(place[BASE] + row * place[ROW_STEP] + j * place[COLUMN_STEP], place[CODE])
            set_frame(reader.frame, column + j, value, 1.0)
        block, column = block + place[CHUNKS], column + place[COLUMNS]
    at, end, step = entries_of(source, row) if source[0, TERMS] else (0, 0, 1)
    while at < end:
        term, value = entry_at(source, at)
        if term >= 0:
            set_frame(reader.frame, term, value, 1.0)
        at += step
