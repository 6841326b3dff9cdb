"""Products with an X that is too wide for panels. They read one row at a time, in place.

A row is read as x - origin, then a last column for the intercept, then zeros up to a whole vector. Vectors over the
terms have that length, and there is one for each class. `frame` holds the origins, whose last is -1 or, with no
intercept, 0.
"""

from .compiler import Floats2, Floats3, Ints1, Ints2, helper, inline, kernel
from .gram import dot
from .host import LANES
from .simd import load, prefetch, scratch, splat, store
from .source import BASE, CHUNKS, CODE, COLUMN_STEP, COLUMNS, ROW_STEP, SIZE, WIDTH, chunk_of
from .systems import add_row, put
from .tiles import fetch_one, fetch_vector


@helper
def read_row(source: Ints2, row: int, coming: int, frame: Floats2, x: Floats2) -> None:
    """Put the row in x[0], and start fetching the `coming` one."""
    block, column = 1, 0
    while block < len(source):
        at = chunk_of(source, block, row)
        columns, across, code = source[at, COLUMNS], source[at, COLUMN_STEP], source[at, CODE]
        first, ahead = source[at, BASE] + row * source[at, ROW_STEP], (coming - row) * source[at, ROW_STEP]
        whole = columns & -LANES if across == source[at, SIZE] else 0
        for j in range(0, whole, LANES):
            prefetch(first + j * across + ahead)
            store(x, 0, column + j, fetch_vector(first + j * across, code) - load(frame, 0, column + j))
        for j in range(whole, columns):
            put(x, 0, column + j, 0, fetch_one(first + j * across, code) - frame[0, column + j])
        block, column = block + source[block, CHUNKS], column + columns
    for j in range(source[0, WIDTH], frame.shape[1]):
        x[0, j] = -frame[0, j]


@inline
def _square(x: Floats2, length: int) -> None:
    for j in range(0, length, LANES):
        store(x, 1, j, load(x, 0, j) * load(x, 0, j))


@kernel
def project(
    starts: Ints1,
    stops: Ints1,
    vectors: Floats2,
    squared: bool,
    products: Floats2,
    rows: Ints1,
    source: Ints2,
    frame: Floats2,
) -> int:
    """products[k, i] is vectors[k] times rows[i], or times its squares."""
    length = frame.shape[1]
    x = scratch(2, length)
    for span in range(len(starts)):
        for i in range(starts[span], stops[span]):
            read_row(source, rows[i], rows[min(i + 1, len(rows) - 1)], frame, x)
            if squared:
                _square(x, length)
            for k in range(len(vectors)):
                products[k, i] = dot(x, int(squared), vectors, k, length)
    return 0


@kernel
def accumulate(
    starts: Ints1,
    stops: Ints1,
    sums: Floats3,
    weights: Floats2,
    squared: bool,
    rows: Ints1,
    source: Ints2,
    frame: Floats2,
) -> int:
    """Add each span's rows to sums[span, k], with weights[k]. If `squared`, the last sum is of their squares."""
    length = frame.shape[1]
    x = scratch(2, length)
    for span in range(len(starts)):
        own = sums[span]
        for i in range(starts[span], stops[span]):
            read_row(source, rows[i], rows[min(i + 1, len(rows) - 1)], frame, x)
            if squared:
                _square(x, length)
            for k in range(len(weights)):
                add_row(own, k, splat(weights[k, i]), x, int(squared and k == len(weights) - 1), 0, length)
    return 0
