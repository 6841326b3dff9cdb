"""Newton passes over parts of a group's rows, as records that merge.

A record is its form, the pass's totals, and its sums: the curvature's rows, then the gradient.
"""

from typing import Any

from .compiler import Floats1, Floats2, GivenFloats2, Ints1, helper, kernel
from .newton_state import GAIN, TOTALS
from .simd import scratch
from .statistic import copy_record
from .systems import add_row, clear
from .triangular import absorb

FORM, SUMS = 0, 1 + TOTALS
NOTHING, PRODUCTS, FACTOR = range(3)  # the forms: how the curvature is held


@helper
def add_pass(whole: tuple[Floats2, Floats1], part: Any, form: int, work: Floats2) -> None:
    """Each is sums and totals. With the form NOTHING, only the gradient is added."""
    (sums, totals), (more_sums, more_totals), width = whole, part, len(work)
    for k in range(TOTALS):
        totals[k] = totals[k] + more_totals[k] if k < GAIN else max(totals[k], more_totals[k])
    add_row(sums, width, 1.0, more_sums, width, 0, width)
    for row in range(width if form == PRODUCTS else 0):
        add_row(sums, row, 1.0, more_sums, row, row, width)
    if form == FACTOR:
        clear(work, width, width + 1)
        for row in range(width):
            for column in range(row, width):
                work[column, row + 1] = more_sums[row, column]
        absorb(sums, work, width, width + 1, True)


@kernel
def merge_passes(targets: Ints1, others: GivenFloats2, records: Floats2, width: int) -> int:
    """Merge others[i] into records[targets[i]], in order."""
    work, shape = scratch(width, width + 1), (width + 1, (records.shape[1] - SUMS) // (width + 1))
    for i in range(len(targets)):
        a, b = records[targets[i]], others[i]
        if a[FORM] == NOTHING:
            copy_record(b, a)
        else:
            add_pass((a[SUMS:].reshape(shape), a[1:SUMS]), (b[SUMS:].reshape(shape), b[1:SUMS]), int(a[FORM]), work)
    return 0
