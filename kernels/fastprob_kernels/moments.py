"""Weighted means and covariances: one pass over the rows, and the merge of two results."""

import math
from typing import Any

import numpy as np

from .compiler import (
    Floats1,
    Floats2,
    GivenFloats2,
    Indices,
    Ints1,
    Ints2,
    allocator,
    helper,
    inline,
    kernel,
    variant_kernel,
)
from .gram import add_gram, dot
from .host import LANES
from .reader import HEIGHT, ORIGIN, Reader, apply_frame, frame_on_row, new_reader, read, read_as, screen, set_frame
from .simd import fma, load, prefetch, scratch, splat, sqrt, store, total, where
from .source import DROP, WEIGHTED, WIDTH, is_plain
from .statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, body, copy_record, merge_means
from .strips import Strips, multiply_in_strips, new_strips
from .systems import clear, get
from .vecmath import log, split, two_sum


@inline
def tally(panel: Floats2, source: Ints2, count: int, record: Floats1) -> float:
    """Add the panel's rows and weights to the record's totals, and return its weight."""
    if is_plain(source):
        record[COUNT] += count
        record[WEIGHT] += count
        return count
    width, weighted = source[0, WIDTH], source[0, WEIGHTED]
    rows, weights, exponents, product = splat(0.0), splat(0.0), splat(0.0), splat(1.0)
    for r in range(0, count, LANES):
        weight = load(panel, width, r)
        rows += where(weight > 0.0, 1.0, 0.0)
        weights += weight
        if weighted:  # so that the panel's weights share one logarithm
            exponent, fraction = split(where(weight > 0.0, weight, 1.0))
            exponents, product = exponents + exponent, product * fraction
    record[COUNT] += total(rows)
    record[WEIGHT] += total(weights)
    record[LOG_WEIGHT] += total(fma(exponents, math.log(2), log(product))) if weighted else 0.0
    return float(total(weights))


@helper
def weigh(panel: Floats2, width: int, count: int, unit: float) -> None:
    """Multiply each row by the root of its weight, counted in `unit`s. The roots take the weights' place."""
    for r in range(0, count, LANES):
        store(panel, width, r, sqrt(load(panel, width, r) / unit))
    for j in range(width):
        for r in range(0, count, LANES):
            store(panel, j, r, load(panel, j, r) * load(panel, width, r))


@inline
def _accumulate(reader: Reader, start: int, stop: int, framed: bool, gram: Floats2, record: Floats1) -> float:
    """Products about the origin, and the weight they carry. Unless `framed`, the first row is the origin.

    The last row of `gram` gets the sums. If there is only one other, it gets the squares alone.
    """
    panel, width, weighted = reader.panel, reader.source[0, WIDTH], reader.source[0, WEIGHTED] != 0
    record[COUNT] = record[WEIGHT] = record[LOG_WEIGHT] = 0.0
    clear(gram, len(gram), width + 1)
    full = len(gram) > width
    if not framed and is_plain(reader.source):
        frame_on_row(reader, start)
        framed = True
    unit = 0.0  # weights count in units of the first panel's, so that their scale cannot underflow a product
    for at in range(start, stop, HEIGHT):
        count = min(HEIGHT, stop - at)
        if not read_as(reader, at, count, not framed):
            return np.nan
        weight = tally(panel, reader.source, count, record)
        if weight == 0.0:
            continue
        if not framed:
            first, framed = 0, True
            while not panel[width, first] > 0.0:
                first += 1
            for j in range(width):
                set_frame(reader.frame, j, panel[j, first], 1.0)
            apply_frame(panel, width, count, reader.frame)
        unit = unit or (weight if weighted else 1.0)
        if weighted:
            weigh(panel, width, count, unit)
        if full:  # the roots of weights are one more column, whose products are the sums
            add_gram(panel, width + weighted, count, gram, reader.runs, not weighted)
        for j in range(0 if full else width):
            for r in range(0, count, 8):
                prefetch(reader.runs[j] + 8 * r)
            gram[0, j] += dot(panel, j, panel, j, count)
            gram[1, j] += dot(panel, j, panel, width, count)
    for j in range(width if full and weighted else 0):
        gram[width, j] = gram[j, width]
    return float(record[WEIGHT] / unit) if unit else 0.0


@inline
def _accumulate_in_strips(
    reader: Reader, strips: Strips, start: int, stop: int, framed: bool, gram: Floats2, record: Floats1
) -> float:
    if not framed:
        frame_on_row(reader, start)
    multiply_in_strips(strips, reader.source, start, stop, reader.frame, gram)
    record[COUNT], record[WEIGHT], record[LOG_WEIGHT] = stop - start, stop - start, 0.0
    return float(stop - start)


@inline
def _centre(frame: Floats2, gram: Floats2, width: int, weight: float, record: Floats1) -> tuple[bool, bool]:
    """Turn products about the origin into the record. Returns: is it finite, and was the origin close enough?"""
    inverse, at, probe, close, full = 1.0 / weight, body(width), 0.0 * weight, True, len(gram) > width
    sums = len(gram) - 1
    for i in range(width):
        offset = get(gram, sums, i, 0) * inverse
        record[MEAN + i], record[np.uint64(MEAN + width + i)] = two_sum(get(frame, ORIGIN, i, 0), offset)
        variance = get(gram, i if full else 0, i, 0) * inverse - offset * offset
        probe += 0.0 * variance
        close &= offset * offset <= 32.0 * variance
        record[np.uint64(at)] = max(variance, 0.0)
        for j in range(i + 1, width if full else 0):
            record[np.uint64(at + j - i)] = (get(gram, i, j, 0) - offset * get(gram, sums, j, 0)) * inverse
        at += width - i if full else 1
    return probe == 0.0, close


@inline
def merge_record(a: Floats1, b: Floats1, width: int, gap: Floats1) -> None:
    if b[WEIGHT] == 0.0:
        return
    if a[WEIGHT] == 0.0:
        copy_record(b, a)
        return
    share_a, share_b = merge_means(a, b, width, gap)
    at = body(width)
    diagonal = len(b) == at + width
    for i in range(width):
        for j in range(i, i + 1 if diagonal else width):
            a[at] = share_a * a[at] + share_b * b[at] + gap[i] * gap[j]
            at += 1


@kernel
def merge_moments(targets: Ints1, others: GivenFloats2, records: Floats2, width: int) -> int:
    """Merge others[i] into records[targets[i]], in order."""
    gap = np.empty(width)
    for i in range(len(targets)):
        merge_record(records[targets[i]], others[i], width, gap)
    return 0


@helper
def _reduce(starts: Ints1, stops: Ints1, records: Floats2, reader: Reader, strips: Any, gram: Floats2) -> int:
    width, failed = reader.source[0, WIDTH], 0
    for span in range(len(starts)):
        record, start, stop = records[span], starts[span], stops[span]
        # A long span takes its origin from a trial of its first rows; any span is redone if the origin proves far.
        end = start + 32 if stop - start > 512 else stop
        framed, retried = False, False
        while True:
            if strips is None:
                weight = _accumulate(reader, start, end, framed, gram, record)
            else:
                weight = _accumulate_in_strips(reader, strips, start, end, framed, gram, record)
            finite, close = _centre(reader.frame, gram, width, weight, record)
            if end == stop and (close or retried or not finite):
                break
            framed, retried, end = finite, end == stop, stop
            for j in range(width):
                set_frame(reader.frame, j, record[MEAN + j], 1.0)
        if weight == 0.0:
            for at in range(len(record)):
                record[at] = 0.0
        elif not finite:
            record[COUNT] = np.nan
            failed += 1
    return failed


@allocator
def _strips_if(wanted: bool | None, source: Ints2) -> Strips | None:
    return None if wanted is None else new_strips(source)


@variant_kernel(None, True)
def reduce_moments(starts: Ints1, stops: Ints1, records: Floats2, in_strips: Any, source: Ints2, order: Indices) -> int:
    """The record of each span of positions. Returns how many have a NaN count: bad input, or sums that overflow."""
    width = source[0, WIDTH]
    diagonal = width > 1 and records.shape[1] == body(width) + width
    gram = scratch(2 if diagonal else width + 1, width + 1)
    return _reduce(starts, stops, records, new_reader(source, order), _strips_if(in_strips, source), gram)


@kernel
def reduce_row_by_row(starts: Ints1, stops: Ints1, records: Floats2, source: Ints2, order: Indices) -> int:
    """As `reduce_moments`, slowly, for finite values so large that their sums overflow. Returns 1 on bad input."""
    width = source[0, WIDTH]
    reader = new_reader(source, order)
    panel = reader.panel
    row, gap = np.zeros(records.shape[1]), np.empty(width)
    for span in range(len(starts)):
        records[span] = 0.0
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            if not (read(reader, at, count) and screen(panel, width, count, source[0, DROP] != 0)):
                return 1
            for r in range(count):
                if panel[width, r] > 0.0:
                    row[COUNT], row[WEIGHT], row[LOG_WEIGHT] = 1.0, panel[width, r], math.log(panel[width, r])
                    for j in range(width):
                        row[MEAN + j] = panel[j, r]
                    merge_record(records[span], row, width, gap)
    return 0
