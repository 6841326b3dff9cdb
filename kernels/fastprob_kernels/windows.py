"""Statistics of every trailing window, with no row ever subtracted.

Positions are cut into chunks, and each lane takes one. A window that ends in a chunk is the merge of two parts: the
chunk's rows so far, and a suffix of what came before. Suffixes are built backwards from the chunk's `core`, the record
of the earlier chunks that all its windows hold. Records lie here as [field, lane].
"""

from typing import Any

import numpy as np

from .compiler import (
    Flags1,
    Floats1,
    Floats2,
    Floats3,
    GivenFloats2,
    Indices,
    Ints1,
    Ints2,
    allocator,
    helper,
    inline,
    kernel,
)
from .design import clear_of_rounding
from .factors import checked_cholesky
from .host import LANES
from .reader import HEIGHT, Reader, new_reader, read, screen
from .simd import Vector, absolute, fma, load, scratch, splat, sqrt, store, where
from .source import WIDTH, is_plain
from .statistic import COUNT, FADED, MEAN, WEIGHT, body, position
from .systems import System, clear, entry, get, in_lane, put, set_entry
from .triangular import absorb
from .vecmath import two_sum

# Columns of a plan. The chunk is START to STOP; its core is the chunks from CORE on, which begin at position EDGE.
START, STOP, CORE, EDGE, GROUP_STOP = range(5)
_SAFE_GROWTH = 1024.0


@kernel
def window_starts(starts: Ints1, stops: Ints1, ticks: Ints1, edges: Ints1, length: int, lows: Ints1) -> int:
    """A window holds at most `length` positions and, if there are ticks, only those whose tick is after its edge."""
    for group in range(len(starts)):
        low = starts[group]
        for at in range(starts[group], stops[group]):
            low = max(low, at + 1 - length)
            while len(ticks) and low < at and ticks[low] <= edges[at]:
                low += 1
            lows[at] = low
    return 0


@kernel
def chunk_discounts(
    starts: Ints1, stops: Ints1, fading: Floats1, order: Indices, discounts: Floats1, spans: Floats1
) -> int:
    """Each row's weight at its chunk's end, and each chunk's total of `fading`: the log of what a position keeps."""
    for chunk in range(len(starts)):
        spans[chunk] = 0.0
        for at in range(stops[chunk] - 1, starts[chunk] - 1, -1):
            discounts[np.intp(order[at]) if len(order) else at] = np.exp(spans[chunk])
            spans[chunk] += fading[at]
    return 0


@kernel
def plan_chunks(starts: Ints1, stops: Ints1, lows: Ints1, longest: int, plan: Ints2) -> int:
    """The window at position i begins at lows[i]. Fills the plan as far as it has room, and returns the count."""
    chunks = 0
    for group in range(len(starts)):
        start, core = starts[group], chunks
        while start < stops[group]:
            stop, limit = start + 1, min(start, lows[start] + longest)
            while stop < min(stops[group], start + longest) and lows[stop] <= limit:
                stop += 1
            if chunks < len(plan):
                plan[chunks, START], plan[chunks, STOP], plan[chunks, GROUP_STOP] = start, stop, stops[group]
                while plan[core, START] < lows[stop - 1]:
                    core += 1
                plan[chunks, CORE], plan[chunks, EDGE] = core, plan[core, START]
            chunks, start = chunks + 1, stop
    return chunks


@helper
def _merge(
    target: Floats2,
    a: Floats2,
    b: Floats2,
    keep: Vector,
    single: bool,
    width: int,
    by_qr: bool,
    factor: System,
    panel: System,
) -> None:
    """target = a, faded by `keep`, and b. A `single` b is one row: its weight, then its values."""
    weight_a, weight_b = load(a, WEIGHT, 0) * keep, load(b, 0 if single else WEIGHT, 0)
    weight_a = where(weight_a > FADED, weight_a, 0.0)
    weight = weight_a + weight_b
    share_a, share_b = where(weight_b > 0.0, weight_a / weight, 1.0), where(weight_b > 0.0, weight_b / weight, 0.0)
    store(target, COUNT, 0, load(a, COUNT, 0) + load(b, COUNT, 0))
    store(target, WEIGHT, 0, weight)
    from_a, between = share_a > share_b, share_a * share_b
    for j in range(width):
        high_a, low_a = load(a, MEAN + j, 0), load(a, MEAN + width + j, 0)
        high_b = load(b, 1 + j if single else MEAN + j, 0)
        low_b = splat(0.0) if single else load(b, MEAN + width + j, 0)
        gap = (high_b - high_a) + (low_b - low_a)
        step = where(from_a, fma(share_b, gap, low_a), low_b - share_a * gap)
        high, low = two_sum(where(from_a, high_a, high_b), step)
        store(target, MEAN + j, 0, high)
        store(target, MEAN + width + j, 0, low)
        set_entry(panel, j, 0, gap)
    at = body(width)
    if not by_qr:
        for i in range(width):
            scaled = entry(panel, i, 0) * between
            for j in range(i, width):
                value = fma(scaled, entry(panel, j, 0), share_a * load(a, at, 0))
                store(target, at, 0, value if single else fma(share_b, load(b, at, 0), value))
                at += 1
        return
    root_a, root_b = sqrt(share_a), sqrt(share_b)
    for i in range(width):
        set_entry(panel, i, 0, entry(panel, i, 0) * root_a * root_b)
        for j in range(i, width):
            set_entry(factor, i, j, root_a * load(a, at, 0))
            set_entry(panel, j, i + 1, splat(0.0) if single else root_b * load(b, at, 0))
            at += 1
    absorb(factor, panel, width, 1 if single else width + 1, True)
    for i in range(width):
        for j in range(i, width):
            store(target, position(width, i, j), 0, entry(factor, i, j))
    for at in range(MEAN, position(width, width, width)):
        store(target, at, 0, where(absolute(load(target, at, 0)) < FADED, 0.0, load(target, at, 0)))


@helper
def _read_lane(reader: Reader, start: int, stop: int, steps: int, lane: int, rows: System) -> bool:
    """rows[step] = the weight, then the values, at position start + step. From `stop` on they are zeros."""
    source, panel, width = reader.source, reader.panel, reader.source[0, WIDTH]
    for at in range(start, stop, HEIGHT):
        count = min(HEIGHT, stop - at)
        if not read(reader, at, count) or (is_plain(source) and not screen(panel, width, count, False)):
            return False
        for j in range(width + 1):
            for r in range(count):
                put(rows, at - start + r, j, lane, get(panel, j - 1 if j else width, r, 0))
    for step in range(stop - start, steps):
        for j in range(width + 1):
            put(rows, step, j, lane, 0.0)
    return True


@helper
def _solve(
    window: Floats2,
    coming: Floats2,
    features: int,
    width: int,
    centred: bool,
    fades: bool,
    factor: System,
    work: System,
    answers: System,
) -> Vector:
    """answers[output] = slopes, their errors, intercept, its error, and the forecast of `coming`. One where safe.

    If the window `fades`, the errors are for one degree of freedom, and the caller divides them.
    """
    at, safe = body(width), splat(1.0)
    for i in range(width):
        for j in range(i, width):
            value = load(window, at, 0)
            set_entry(
                factor, i, j, value if centred else fma(load(window, MEAN + i, 0), load(window, MEAN + j, 0), value)
            )
            at += 1
        safe = where(entry(factor, i, i) > 1e-280, where(entry(factor, i, i) < 1e280, safe, 0.0), 0.0)
    safe = where(checked_cholesky(factor, work, width) < _SAFE_GROWTH, safe, 0.0)
    for j in range(features):
        safe = clear_of_rounding(entry(factor, j, j), load(window, MEAN + j, 0), safe)
    freedom = splat(1.0) if fades else load(window, WEIGHT, 0) - (features + centred)
    per_freedom = where(freedom > 1e-9, 1.0 / freedom, np.nan)

    # The inverse overwrites the factor's lower triangle, a column at a time, and gives each term's variance.
    for j in range(features):
        inverse = 1.0 / entry(factor, j, j)
        set_entry(factor, j, j, inverse)
        for i in range(j):
            known = entry(factor, i, i) * entry(factor, i, j)
            for k in range(i + 1, j):
                known = fma(entry(factor, k, i), entry(factor, k, j), known)
            set_entry(factor, j, i, known * inverse * -1.0)
    at_origin = splat(1.0)
    for j in range(features):
        part = splat(0.0)
        for i in range(j + 1):
            part = fma(entry(factor, j, i), load(window, MEAN + i, 0), part)
        at_origin = fma(part, part, at_origin)
    for y in range(features, width):
        output, noise = y - features, splat(0.0)
        for i in range(features, y + 1):
            noise = fma(entry(factor, i, y), entry(factor, i, y), noise)
        noise *= per_freedom
        intercept = forecast = (load(window, MEAN + y, 0) + load(window, MEAN + width + y, 0)) * centred
        for i in range(features):
            slope = variance = splat(0.0)
            for j in range(i, features):
                part = entry(factor, j, i)
                slope, variance = fma(part, entry(factor, j, y), slope), fma(part, part, variance)
            high, low = load(window, MEAN + i, 0) * centred, load(window, MEAN + width + i, 0) * centred
            intercept, forecast = intercept - slope * high, fma(slope, (load(coming, 1 + i, 0) - high) - low, forecast)
            set_entry(answers, output, i, slope)
            set_entry(answers, output, features + i, sqrt(variance * noise))
        set_entry(answers, output, 2 * features, intercept)
        set_entry(answers, output, 2 * features + 1, sqrt(at_origin * noise) if centred else splat(np.nan))
        set_entry(answers, output, 2 * features + 2, where(load(coming, 0, 0) > 0.0, forecast, np.nan))
    return safe


@inline
def _reach(plan: Ints2, lows: Ints1, first: int, stop: int) -> tuple[int, int]:
    """The longest suffix, and the longest chunk, among these chunks."""
    back = ahead = 0
    for chunk in range(first, stop):
        back = max(back, plan[chunk, EDGE] - lows[plan[chunk, START]])
        ahead = max(ahead, plan[chunk, STOP] - plan[chunk, START])
    return back, ahead


@inline
def _slide(job: Any, results: Any, reader: Reader, space: Any, first: int) -> bool:
    """All the windows of the chunks from `first` on, one chunk to a lane. False on bad input."""
    plan, cores, lows, keeps, expanding, by_qr, centred, least = job
    targets, records, answers, counts, unsafe = results
    rows, suffixes, states, factor, panel, work, solved = space
    width, size, lanes, order = reader.source[0, WIDTH], suffixes.shape[1], min(LANES, len(plan) - first), reader.order
    prefix, window, picked, keep = states[0], states[1], states[2], states[3]
    features, fades = (answers.shape[2] - 3) // 2, len(keeps) > 0
    back, ahead = _reach(plan, lows, first, first + lanes)
    for lane in range(LANES):
        chunk = first + min(lane, lanes - 1)
        if not _read_lane(reader, lows[plan[chunk, START]], plan[chunk, EDGE], back, lane, rows):
            return False
        for field in range(size):
            put(suffixes, back, field, lane, cores[chunk, field] if cores.shape[1] else 0.0)
    for step in range(back - 1, -1, -1):
        _merge(suffixes[step], suffixes[step + 1], rows[step], splat(1.0), True, width, by_qr, factor, panel)
    for lane in range(LANES):
        chunk = first + min(lane, lanes - 1)
        if not _read_lane(
            reader, plan[chunk, START], min(plan[chunk, STOP] + 1, plan[chunk, GROUP_STOP]), ahead + 1, lane, rows
        ):
            return False

    # An expanding window needs no suffix: the prefix starts from the core, and is the window itself.
    for field in range(size):
        store(prefix, field, 0, entry(suffixes, 0, field) if expanding else splat(0.0))
    store(keep, 0, 0, 1.0)
    for step in range(ahead):
        gone, aligned = 0, True
        for lane in range(0 if expanding and not fades else lanes):
            start, at = plan[first + lane, START], min(plan[first + lane, START] + step, plan[first + lane, STOP] - 1)
            keep[0, lane], keep[1, lane] = keeps[at] if fades else 1.0, lows[at] - lows[start]
            gone, aligned = lows[at] - lows[start], aligned and keep[1, lane] == keep[1, 0]
        _merge(prefix, prefix, rows[step], load(keep, 0, 0), True, width, by_qr, factor, panel)
        if not expanding:
            for lane in range(0 if aligned else lanes):
                for field in range(size):
                    picked[field, lane] = get(suffixes, int(keep[1, lane]), field, lane)
            _merge(
                window, suffixes[gone] if aligned else picked, prefix, splat(1.0), False, width, by_qr, factor, panel
            )
        result, safe = prefix if expanding else window, splat(1.0)
        if not len(records):
            safe = _solve(result, rows[step + 1], features, width, centred, fades, factor, work, solved)
        for lane in range(lanes):
            at = plan[first + lane, START] + step
            if at >= plan[first + lane, STOP]:
                continue
            row = np.uint64(order[at]) if len(order) else np.uint64(at)
            if len(records):
                for field in range(size if targets[row] >= 0 else 0):
                    records[targets[row], field] = get(result, field, lane, 0)
                continue
            enough = get(result, COUNT, lane, 0) >= least
            counts[row], unsafe[row] = get(result, WEIGHT, lane, 0), enough and not in_lane(safe, lane)
            for output in range(answers.shape[1]):
                for k in range(answers.shape[2] - 1):
                    answers[row, output, k] = get(solved, output, k, lane) if enough else np.nan
                if at + 1 < plan[first + lane, GROUP_STOP]:
                    coming = np.uint64(order[at + 1]) if len(order) else np.uint64(at + 1)
                    answers[coming, output, -1] = get(solved, output, answers.shape[2] - 1, lane) if enough else np.nan
    return True


@helper
def _slide_all(job: Any, results: Any, reader: Reader, space: Any) -> bool:
    for first in range(0, len(job[0]), LANES):  # noqa: SIM110 (Numba has no generators)
        if not _slide(job, results, reader, space, first):
            return False
    return True


@allocator
def _lanes(rows: int, columns: int) -> Floats3:
    space = scratch(rows * columns, LANES)
    clear(space, len(space), LANES)
    return space.reshape((rows, columns, LANES))


@kernel
def slide(
    plan: Ints2,
    cores: GivenFloats2,
    lows: Ints1,
    keeps: Floats1,
    expanding: bool,
    by_qr: bool,
    centred: bool,
    least: int,
    targets: Ints1,
    records: Floats2,
    answers: Floats3,
    counts: Floats1,
    unsafe: Flags1,
    source: Ints2,
    order: Indices,
) -> int:
    """The window of each position in the plan's chunks. The past fades by keeps[position], if those are given.

    If `records` has rows, a row's window goes to records[targets[row]], unless that is negative. Otherwise it is
    solved into `answers` (see `_solve`), or marked `unsafe` if that needs QR. Returns 1 on bad input.
    """
    width, (back, ahead) = source[0, WIDTH], _reach(plan, lows, 0, len(plan))
    size = position(width, width, width)
    space = (
        _lanes(max(back, ahead) + 1, width + 1),
        _lanes(back + 1, size),
        _lanes(4, size),
        _lanes(width, width),
        _lanes(width, width + 1),
        _lanes(2, width),
        _lanes(answers.shape[1] + 1, answers.shape[2] + 1),
    )
    job = (plan, cores, lows, keeps, expanding, by_qr, centred, least)
    results = (targets, records, answers, counts, unsafe)
    return 0 if _slide_all(job, results, new_reader(source, order), space) else 1
