"""Describing users' memory, whatever its dtype and layout, so that kernels can read it in place.

A source is an integer table: a header, then a line for each block of memory, in column order.
Terms that are mostly zero have a block of zeros, and their `Entries` are written over it.
"""

from collections.abc import Sequence
from ctypes import c_ssize_t
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiler import Ints2, inline
from .tiles import DTYPES, fetch_one, int32_at, int64_at

WIDTH, WEIGHTED, DROP, ROWS, STARTS, TERMS, VALUES, PER_ROW = range(8)  # of the header; see `Entries`
# Of a block. BASE is where row 0 would be; the block holds rows up to END. CHUNKS blocks make up these columns.
BASE, ROW_STEP, COLUMN_STEP, CODE, SIZE, COLUMNS, END, CHUNKS = range(8)
CODES = {dtype: code for code, dtype in enumerate(DTYPES)} | {np.dtype(bool): DTYPES.index(np.dtype("u1"))}
_DATA_FIELD, _INT64 = object.__basicsize__, np.dtype(np.int64)
_integer_at, _line = c_ssize_t.from_address, Struct("8q").pack


NO_TERM, NULL_TERM = -1, -2  # a reference level, and a missing one
NO_STARTS, NO_VALUES = np.empty(0, np.int64), np.empty(0)


class Entries(NamedTuple):
    """Compressed rows, whose terms ascend. Or codes: `terms` is `per_row` whole columns, and every value is one."""

    starts: NDArray[np.int64]
    terms: NDArray[np.int32]
    values: NDArray[np.float64]
    per_row: int

    def addresses(self) -> tuple[int, ...]:
        return self.starts.ctypes.data, self.terms.ctypes.data, self.values.ctypes.data, self.per_row


def describe(
    columns: Sequence[Sequence[NDArray[Any]]], weighted: bool, drop: bool, entries: Entries | None = None
) -> tuple[Ints2, int]:
    """The source and its width, for 1-D or 2-D arrays side by side, each in chunks. The caller keeps them alive."""
    lines, width = [], -weighted
    for chunks in columns:
        end = 0
        for chunk in chunks:
            shape, steps = chunk.shape, chunk.strides
            # This is PyArray_DATA. Asking `chunk.ctypes` would take a seventh of a small fit's time.
            base = _integer_at(id(chunk) + _DATA_FIELD).value - end * steps[0]
            end, count = end + shape[0], shape[1] if len(shape) == 2 else 1
            lines.append(_line(base, steps[0], steps[-1], CODES[chunk.dtype], chunk.itemsize, count, end, len(chunks)))
        width += count
    header = _line(width, weighted, drop, end, *(entries.addresses() if entries else (0, 0, 0, 0)))
    table = bytearray(header + b"".join(lines))
    return np.ndarray((len(lines) + 1, 8), _INT64, table), width


@inline
def chunk_of(source: Ints2, first: int, row: int) -> int:
    last = first + source[first, CHUNKS] - 1
    while first < last:
        middle = (first + last) >> 1
        first, last = (first, middle) if row < source[middle, END] else (middle + 1, last)
    return first


@inline
def entries_of(source: Ints2, row: int) -> tuple[int, int, int]:
    """The row's first entry, the end of them, and the step between them."""
    if source[0, PER_ROW]:
        return row, source[0, PER_ROW] * source[0, ROWS], source[0, ROWS]
    return int64_at(source[0, STARTS], row), int64_at(source[0, STARTS], row + 1), 1


@inline
def entry_at(source: Ints2, at: int) -> tuple[int, float]:
    """Its term and value."""
    return int32_at(source[0, TERMS], at), 1.0 if source[0, PER_ROW] else fetch_one(source[0, VALUES] + 8 * at, 0)


@inline
def is_plain(source: Ints2) -> bool:
    """With no weights and no rows to drop, nothing is screened: a NaN or infinity shows in the caller's sums."""
    return not (source[0, WEIGHTED] or source[0, DROP])
