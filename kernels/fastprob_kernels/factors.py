"""Records whose body is a triangular factor: by Cholesky where that is safe, and by QR of the rows where not."""

import math
from typing import Any

import numpy as np

from .compiler import Flags1, Floats2, GivenFloats2, Indices, Ints1, Ints2, allocator, helper, inline, kernel
from .host import LANES
from .lanes import LaneReader, new_lane_reader, read_lanes
from .moments import tally, weigh
from .reader import HEIGHT, new_reader, read, set_frame
from .simd import Vector, absolute, largest, load, scratch, splat, sqrt, store, total, where
from .source import WEIGHTED, WIDTH
from .statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, body, copy_record, merge_means, pack, unpack
from .systems import System, clear, entry, gather, get, in_lane, models_in, new_system, put, set_entry, system_kernel
from .triangular import absorb, cholesky, growth

# Cholesky loses the square of the condition number: up to about five digits at this limit.
SAFE_GROWTH = 256.0
FEW_ROWS = 16  # they fit in one block, at any number of lanes
_NORMS, _SPARE = range(2)


@inline
def _column_in_range(records: Floats2, first: int, covariance: System, width: int, j: int) -> Vector:
    """One where the column's squares neither overflowed nor underflowed, and otherwise zero.

    A variance of zero is believed unless the values are tiny, which shows in their mean or their other products.
    """
    variance = entry(covariance, j, j)
    usual = where(variance > 1e-280, where(variance < 1e280, 1.0, 0.0), 0.0)
    if total(usual) == LANES:
        return usual
    size = absolute(gather(covariance, records, first, MEAN + j))
    traces = size + absolute(gather(covariance, records, first, MEAN + width + j))
    for i in range(width):
        traces += absolute(entry(covariance, min(i, j), max(i, j)))
    return where(variance == 0.0, where(size > 1e-120, 1.0, where(traces == 0.0, 1.0, 0.0)), usual)


@inline
def in_range(records: Floats2, first: int, covariance: System, width: int) -> Vector:
    result = splat(1.0)
    for j in range(width):
        result *= _column_in_range(records, first, covariance, width, j)
    return result


@inline
def checked_cholesky(factor: System, work: System, width: int) -> Vector:
    """Factor in place, and return about the condition number."""
    for j in range(width):
        set_entry(work, _NORMS, j, sqrt(entry(factor, j, j)))
    cholesky(factor, width, 0.0)
    return growth(factor, width, work, _NORMS, _SPARE)


@system_kernel
def factorise(records: Floats2, unsafe: Flags1, width: int, layout: System) -> int:
    """Replace each covariance by its factor. Returns how many are marked `unsafe`, and need `reduce_by_qr`."""
    factor, work = new_system(layout, width, width), new_system(layout, 2, width)
    marked = 0
    for first in range(0, len(records), models_in(layout)):
        unpack(records, first, width, 1.0, factor)
        safe = in_range(records, first, factor, width)
        safe = where(checked_cholesky(factor, work, width) < SAFE_GROWTH, safe, 0.0)
        pack(factor, width, 1.0, records, first)
        for lane in range(min(models_in(layout), len(records) - first)):
            unsafe[first + lane] = not in_lane(safe, lane)
            marked += unsafe[first + lane]
    return marked


@kernel
def reduce_by_qr(starts: Ints1, stops: Ints1, records: Floats2, source: Ints2, order: Indices) -> int:
    """Factor each span's rows about the mean that its record already holds. Returns 1 if a deviation overflows."""
    width = source[0, WIDTH]
    reader, factor = new_reader(source, order), scratch(width, width)
    panel = reader.panel
    for span in range(len(starts)):
        record = records[span]
        unit = record[WEIGHT] if source[0, WEIGHTED] else 1.0
        record[COUNT] = record[WEIGHT] = record[LOG_WEIGHT] = 0.0
        for j in range(width):
            set_frame(reader.frame, j, record[MEAN + j], 1.0)
        clear(factor, width, width)
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            tally(panel, source, count, record)
            for j in range(width):
                low = record[MEAN + width + j]
                for r in range(0, count, LANES):
                    store(panel, j, r, where(load(panel, width, r) > 0.0, load(panel, j, r) - low, 0.0))
            if source[0, WEIGHTED]:
                weigh(panel, width, count, unit)
            absorb(factor, panel, width, count, False)
        pack(factor, width, math.sqrt(unit / record[WEIGHT]) if record[WEIGHT] else 0.0, records, span)
        for at in range(len(record)):
            if not math.isfinite(record[at]):
                return 1
    return 0


@helper
def _centre_lanes(space: LaneReader, longest: int, records: Floats2, first: int, factor: System) -> None:
    """Put the rows about their records' means, each times the root of its share of the weight."""
    panel, width = space.blocks[0], len(factor)
    unit = 1.0 / gather(factor, records, first, WEIGHT)
    for r in range(0, longest * LANES, LANES):
        store(panel, width, r, sqrt(load(panel, width, r) * unit))
    for j in range(width):
        high, low = gather(factor, records, first, MEAN + j), gather(factor, records, first, MEAN + width + j)
        for r in range(0, longest * LANES, LANES):
            root = load(panel, width, r)
            store(panel, j, r, where(root > 0.0, (load(panel, j, r) - high - low) * root, 0.0))


@kernel
def reduce_by_qr_in_lanes(starts: Ints1, stops: Ints1, records: Floats2, source: Ints2, order: Indices) -> int:
    """As `reduce_by_qr`, for whole groups of at most FEW_ROWS."""
    width, space = source[0, WIDTH], new_lane_reader(source, order, FEW_ROWS)
    factor = scratch(width * width, LANES).reshape((width, width, LANES))
    rows, failed = space.blocks[0].reshape((width + 1, space.blocks.shape[2] // LANES, LANES)), False
    for first in range(0, len(starts), LANES):
        longest = read_lanes(space, starts[first : first + LANES], stops[first : first + LANES])
        _centre_lanes(space, longest, records, first, factor)
        clear(factor, width, width)
        absorb(factor, rows, width, longest, False)
        for lane in range(min(LANES, len(starts) - first)):
            at = body(width)
            for i in range(width):
                for j in range(i, width):
                    records[first + lane, at], at = get(factor, i, j, lane), at + 1
                    failed |= not math.isfinite(get(factor, i, j, lane))
    return int(failed)


@helper
def _merge(others: GivenFloats2, source: int, records: Floats2, target: int, width: int, space: Any) -> None:
    """A system's worth of consecutive records. Spare lanes repeat the last."""
    (factor, panel, shares, gap), share_a, share_b = space, 1.0, 0.0
    clear(panel, width, width + 1)
    for lane in range(models_in(factor)):
        if source + lane < len(others):
            a, b, share_a, share_b = records[target + lane], others[source + lane], 1.0, 0.0
            if a[WEIGHT] == 0.0:
                copy_record(b, a)
            elif b[WEIGHT] > 0.0:
                share_a, share_b = merge_means(a, b, width, gap)
        put(shares, 0, 0, lane, math.sqrt(share_a))
        put(shares, 1, 0, lane, math.sqrt(share_b))
        for row in range(width if share_b else 0):
            put(panel, row, 0, lane, gap[row])
    unpack(records, target, width, entry(shares, 0, 0), factor)
    at = body(width)
    for row in range(width):
        for column in range(row, width):
            set_entry(panel, column, row + 1, gather(factor, others, source, at) * entry(shares, 1, 0))
            at += 1
    if largest(entry(shares, 1, 0)) > 0.0:
        absorb(factor, panel, width, width + 1, True)
        pack(factor, width, 1.0, records, target)


@allocator
def _new_merging_space(layout: System, width: int) -> Any:
    return (
        new_system(layout, width, width),
        new_system(layout, width, width + 1),
        new_system(layout, 2, 1),
        np.empty(width),
    )


@kernel
def merge_factors(targets: Ints1, others: GivenFloats2, records: Floats2, width: int) -> int:
    """Merge others[i] into records[targets[i]], in order."""
    space = _new_merging_space(records, width)
    for i in range(len(targets)):
        _merge(others, i, records, targets[i], width, space)
    return 0


@system_kernel
def merge_factor_pairs(others: GivenFloats2, records: Floats2, width: int, layout: System) -> int:
    """Merge others[i] into records[i]."""
    space = _new_merging_space(layout, width)
    for first in range(0, len(records), models_in(layout)):
        _merge(others, first, records, first, width, space)
    return 0
