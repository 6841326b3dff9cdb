"""Products with the `Entries` of a design, at a cost in proportion to their number.

A vector over the terms starts with SPARE places, for NULL_TERM and NO_TERM, so that codes need no branch.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, Indices, Ints1, Ints2, helper, inline, kernel
from .host import LANES
from .reader import HEIGHT, Reader, new_reader, read, set_frame
from .simd import fma, load, scratch, splat, store
from .source import WIDTH
from .systems import clear, get, put

Starts: TypeAlias = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Terms: TypeAlias = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
Values: TypeAlias = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]

SPARE = 2
_BLOCK = 1024  # rows that stay in the first cache while each column of codes goes by


@inline
def _slot(terms: Terms, at: Any) -> Any:
    return np.uint64(terms[np.uint64(at)] + SPARE)


@kernel
def add_times(
    firsts: Ints1,
    lasts: Ints1,
    vector: Floats1,
    out: Floats1,
    starts: Starts,
    terms: Terms,
    values: Values,
    per_row: int,
) -> int:
    """out += entries @ vector, for these spans of rows."""
    for span in range(len(firsts)):
        for block in range(firsts[span], lasts[span], _BLOCK):
            stop = min(block + _BLOCK, lasts[span])
            for column in range(per_row):
                for row in range(block, stop):
                    out[np.uint64(row)] += vector[_slot(terms, column * len(out) + row)]
            for row in range(block, block if per_row else stop):
                even = odd = 0.0
                for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    even, odd = odd, even + values[at] * vector[_slot(terms, at)]
                out[row] += even + odd
    return 0


@helper
def _add_transposed(first: int, last: int, sums: Floats1, factors: Values, squared: bool, entries: Any) -> None:
    starts, terms, values, per_row = entries
    for block in range(first, last, _BLOCK):
        stop = min(block + _BLOCK, last)
        for column in range(per_row):
            for row in range(block, stop):
                sums[_slot(terms, column * len(factors) + row)] += factors[np.uint64(row)]
        for row in range(block, block if per_row else stop):
            factor = factors[row]
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + (factor != 0.0)])):
                sums[_slot(terms, at)] += factor * (values[at] * values[at] if squared else values[at])


@kernel
def add_transposed(
    firsts: Ints1,
    lasts: Ints1,
    sums: Floats2,
    factors: Values,
    squared: bool,
    starts: Starts,
    terms: Terms,
    values: Values,
    per_row: int,
) -> int:
    """sums[span] += factors @ entries, or their squares. A row whose factor is zero may hold anything."""
    for span in range(len(firsts)):
        _add_transposed(firsts[span], lasts[span], sums[span], factors, squared, (starts, terms, values, per_row))
    return 0


@helper
def _add_lines(
    first: int, last: int, sums: Floats2, factors: Values, entries: Any, reader: Reader, lines: Floats2
) -> None:
    (starts, terms, values, per_row), width, whole = entries, reader.source[0, WIDTH], len(sums) - 1
    for top in range(first, last, HEIGHT):
        count = min(HEIGHT, last - top)
        read(reader, top, count)
        for r in range(count):
            factor = factors[np.uint64(top + r)]
            for j in range(width):
                put(lines, r, j, 0, factor * get(reader.panel, j, r, 0) if factor else 0.0)
            put(lines, r, width, 0, factor)
        for j in range(0, width + 1, LANES):
            total = splat(0.0)
            for r in range(count):
                total += load(lines, r, j)
            store(sums, whole, j, load(sums, whole, j) + total)
            for column in range(per_row):
                for r in range(count):
                    slot = _slot(terms, column * len(factors) + top + r)
                    store(sums, slot, j, load(sums, slot, j) + load(lines, r, j))
        for r in range(count if len(starts) else 0):
            for at in range(starts[top + r], starts[top + r + (factors[top + r] != 0.0)]):
                slot, value = _slot(terms, at), splat(values[np.uint64(at)])
                for j in range(0, width + 1, LANES):
                    store(sums, slot, j, fma(load(lines, r, j), value, load(sums, slot, j)))


@kernel
def add_crossed(
    firsts: Ints1,
    lasts: Ints1,
    sums: Floats3,
    origin: Floats1,
    factors: Values,
    starts: Starts,
    terms: Terms,
    values: Values,
    per_row: int,
    source: Ints2,
    order: Indices,
) -> int:
    """With a row's line as its factor times [its dense columns - origin, 1], add entries.T @ lines to sums[span].

    Its last row gets the lines' total. Its rows must be whole vectors.
    """
    reader, lines = new_reader(source, order), scratch(HEIGHT, len(origin) + 1)
    clear(lines, HEIGHT, len(origin) + 1)
    for j in range(len(origin)):
        set_frame(reader.frame, j, origin[j], 1.0)
    for span in range(len(firsts)):
        _add_lines(firsts[span], lasts[span], sums[span], factors, (starts, terms, values, per_row), reader, lines)
    return 0


@kernel
def cross_codes(pairs: Ints2, bounds: Ints1, gram: Floats2, weights: Values, terms: Terms) -> int:
    """For each pair of columns of codes, fill their block of `gram`. Column c's terms start at bounds[c]."""
    rows = len(weights)
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        top, left = bounds[a] - 1, bounds[b] - 1  # the table's first row and column take the codes with no term
        height, width = bounds[a + 1] - top, bounds[b + 1] - left
        table = np.zeros(height * width)
        for row in range(rows):
            i, j = max(terms[np.uint64(a * rows + row)] - top, 0), max(terms[np.uint64(b * rows + row)] - left, 0)
            table[np.uint64(i * width + j)] += weights[row]
        for i in range(1, height):
            for j in range(1, width):
                gram[np.uint64(top + i), np.uint64(left + j)] = table[np.uint64(i * width + j)]
    return 0


@kernel
def cross_rows(
    firsts: Ints1, lasts: Ints1, gram: Floats2, weights: Values, starts: Starts, terms: Terms, values: Values
) -> int:
    """Add the products of compressed rows to the upper triangle of `gram`, for these spans of its rows."""
    for span in range(len(firsts)):
        first, last = firsts[span], lasts[span]
        for row in range(len(weights)):
            end = np.uint64(starts[row + (weights[row] != 0.0)])
            for at in range(np.uint64(starts[row]), end):
                if terms[at] >= last:
                    break
                if terms[at] >= first:
                    term, factor = np.uint64(terms[at]), weights[row] * values[at]
                    for other in range(at, end):
                        gram[term, np.uint64(terms[other])] += factor * values[other]
    return 0


@kernel
def add_quadratic(
    firsts: Ints1,
    lasts: Ints1,
    matrix: GivenFloats2,
    out: Floats1,
    starts: Starts,
    terms: Terms,
    values: Values,
    per_row: int,
) -> int:
    """out[row] += x @ matrix @ x, for the entries x of each row in these spans. The matrix is symmetric."""
    for span in range(len(firsts)):
        for row in range(firsts[span], lasts[span]):
            first, end, step = (row, len(terms), len(out)) if per_row else (starts[row], starts[row + 1], 1)
            for at in range(first, end, step):
                term, value = terms[at], 1.0 if per_row else values[at]
                if term < 0:
                    continue
                line = 0.5 * value * matrix[term, term]
                for other in range(at + step, end, step):
                    if terms[other] >= 0:
                        line += (1.0 if per_row else values[other]) * matrix[term, terms[other]]
                out[row] += 2.0 * value * line
    return 0
