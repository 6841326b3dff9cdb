"""The statistic that rows are reduced to: one flat float64 record for each group.

    count, weight, sum of log weights | mean | the mean's rounding error | body

The body is the weighted covariance (its diagonal, or its upper triangle row by row), or the triangular factor
R with R'R equal to that covariance. Keeping the mean in two parts lets data far from zero merge without loss.
"""

import functools
import math
from typing import Any

from .compiler import Floats1, Floats2, GivenFloats2, helper, inline
from .simd import store
from .systems import System, entry, gather, scatter, set_entry, stretch
from .vecmath import two_sum

COUNT, WEIGHT, LOG_WEIGHT, MEAN = range(4)
FADED = 1e-290  # whatever forgetting has brought below this is gone; left to turn subnormal, it would stop fading


@inline
def body(width: int) -> int:
    return MEAN + 2 * width


@inline
def position(width: int, i: Any, j: Any) -> Any:
    """Of the entry (i, j) of a triangular body; arrays will do for i and j."""
    return body(width) + i * width - i * (i + 1) // 2 + j


@functools.cache
def record_size(width: int, diagonal: bool = False) -> int:
    return body(width) + (width if diagonal else width * (width + 1) // 2)


@inline
def copy_record(source: Floats1, target: Floats1) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@inline
def unpack(records: GivenFloats2, first: int, width: int, scale: float, matrix: System) -> None:
    """The bodies of the records from `first` on, as a triangular system."""
    at = body(width)
    for i in range(width):
        for j in stretch(matrix, 0, width if matrix.ndim == 2 else i):
            store(matrix, i, j, 0.0)
        for j in range(i, width):
            set_entry(matrix, i, j, gather(matrix, records, first, at) * scale)
            at += 1


@inline
def pack(matrix: System, width: int, scale: float, records: Floats2, first: int) -> None:
    at = body(width)
    for i in range(width):
        for j in range(i, width):
            scatter(matrix, records, first, at, entry(matrix, i, j) * scale)
            at += 1


@helper
def merge_means(a: Floats1, b: Floats1, width: int, gap: Floats1) -> tuple[float, float]:
    """Merge b into a, all but the body, and return their shares of the weight. Both must have some.

    The merged covariance is their covariances in those shares, plus the outer product of `gap`.
    """
    weight = a[WEIGHT] + b[WEIGHT]
    share_a, share_b = a[WEIGHT] / weight, b[WEIGHT] / weight
    a[COUNT], a[WEIGHT], a[LOG_WEIGHT] = a[COUNT] + b[COUNT], weight, a[LOG_WEIGHT] + b[LOG_WEIGHT]
    spread = 2.0 * math.sqrt(share_a * share_b)
    for j in range(width):
        high, low = MEAN + j, MEAN + width + j
        half = (0.5 * b[high] - 0.5 * a[high]) + 0.5 * (b[low] - a[low])  # the whole distance may overflow
        gap[j] = spread * half
        if share_a >= share_b:
            mean, error = two_sum(a[high], 2.0 * share_b * half)
            a[high], a[low] = two_sum(mean, error + a[low])
        else:
            mean, error = two_sum(b[high], -2.0 * share_a * half)
            a[high], a[low] = two_sum(mean, error + b[low])
    return share_a, share_b
