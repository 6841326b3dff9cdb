"""Reading a few short spans of rows side by side, one to a lane.

A block is a panel whose vectors each hold one row of every span. Rows beyond a span's end have no weight, and may hold
anything else.
"""

from typing import NamedTuple

import numpy as np

from .compiler import Floats2, Floats3, Indices, Ints1, Ints2, allocator, helper, inline
from .host import LANES
from .reader import HEIGHT, Reader, new_reader, read
from .simd import load, scratch, store, where
from .source import WIDTH
from .tiles import transpose_tile

DEPTH = HEIGHT // LANES  # rows in a block


class LaneReader(NamedTuple):
    reader: Reader
    panels: Floats3  # by lane
    lanes: Ints1
    sizes: Floats2
    blocks: Floats3
    vectors: Floats2  # the same memory


@allocator
def new_lane_reader(source: Ints2, order: Indices, longest: int) -> LaneReader:
    reader, columns, count = new_reader(source, order), source[0, WIDTH] + 1, longest // DEPTH + 1
    room, stride = reader.panel.shape
    panels = scratch(LANES * room, HEIGHT).reshape((LANES, room, stride))
    blocks = scratch(count * columns, HEIGHT).reshape((count, columns, stride))
    lanes, vectors = np.empty(LANES, np.int64), blocks.reshape((blocks.size // LANES, LANES))
    for lane in range(LANES):
        lanes[lane] = lane
    return LaneReader(reader, panels, lanes, scratch(1, LANES), blocks, vectors)


@inline
def positions(longest: int, block: int) -> int:
    return min(DEPTH, longest - block * DEPTH) * LANES


@helper
def read_lanes(space: LaneReader, starts: Ints1, stops: Ints1) -> int:
    """Returns the most rows in a span. Bad input that the reader finds shows as a weight of NaN."""
    (source, order, rows, runs, frame, _), panels, lanes, sizes, blocks, vectors = space
    width, longest = source[0, WIDTH], 0
    for lane in range(LANES):
        size = stops[lane] - starts[lane] if lane < len(starts) else 0
        sizes[0, lane], longest = size, max(longest, size)
    for top in range(0, longest, HEIGHT):
        for lane in range(len(starts)):
            count = min(HEIGHT, stops[lane] - starts[lane] - top)
            if count > 0 and not read(
                Reader(source, order, rows, runs, frame, panels[lane]), starts[lane] + top, count
            ):
                panels[lane, width, 0] = np.nan
        for r in range(0, min(HEIGHT, longest - top), LANES):
            block, within = (top + r) // DEPTH, (top + r) % DEPTH
            location, target = np.intp(panels.ctypes.data) + 8 * r, block * blocks.strides[0] // (8 * LANES) + within
            for _ in range(width + 1):
                transpose_tile(location, panels.strides[0], 0, lanes, 0, 1.0, 0.0, vectors, target)
                location, target = location + panels.strides[1], target + blocks.strides[1] // (8 * LANES)
    for row in range(longest):
        panel, r = blocks[row // DEPTH], row % DEPTH * LANES
        store(panel, width, r, where(load(sizes, 0, 0) > row, load(panel, width, r), 0.0))
    return longest
