"""Newton passes over parts of a group's rows, as records that merge.

A record is its form, the pass's totals, and its sums: the curvature's rows, then the gradient.
"""

from .compiler import Floats2, GivenFloats2, Ints1, kernel
from .newton_state import GAIN, TOTALS
from .simd import scratch
from .statistic import copy_record
from .systems import clear
from .triangular import absorb

FORM, SUMS = 0, 1 + TOTALS
NOTHING, PRODUCTS, FACTOR = range(3)  # the forms: how the curvature is held


@kernel
def merge_passes(targets: Ints1, others: GivenFloats2, records: Floats2, width: int) -> int:
    """Merge others[i] into records[targets[i]], in order."""
    factor, panel = scratch(width, width), scratch(width, width + 1)
    stride = (records.shape[1] - SUMS) // (width + 1)
    for i in range(len(targets)):
        a, b = records[targets[i]], others[i]
        if a[FORM] == NOTHING:
            copy_record(b, a)
            continue
        for k in range(1, SUMS):
            a[k] = a[k] + b[k] if k <= GAIN else max(a[k], b[k])
        for at in range(SUMS + width * stride * (a[FORM] == FACTOR), len(a)):
            a[at] += b[at]
        if a[FORM] == FACTOR:
            clear(factor, width, width)
            clear(panel, width, width + 1)
            for row in range(width):
                for column in range(row, width):
                    at = SUMS + row * stride + column
                    factor[row, column], panel[column, row + 1] = a[at], b[at]
            absorb(factor, panel, width, width + 1, True)
            for row in range(width):
                for column in range(row, width):
                    a[SUMS + row * stride + column] = factor[row, column]
    return 0
