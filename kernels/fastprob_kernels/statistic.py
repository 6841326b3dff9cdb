"""The statistic that rows are reduced to: one flat float64 record for each group.

    count, weight, sum of log weights | mean | the mean's rounding error | body

The body is the weighted covariance (its diagonal, or its upper triangle row by row), or the triangular factor
R with R'R equal to that covariance. Keeping the mean in two parts lets data far from zero merge without loss.
"""

import math

import numpy as np

from .compiler import Floats1, helper, inline
from .systems import System, get, put
from .vecmath import two_sum

COUNT, WEIGHT, LOG_WEIGHT, MEAN = range(4)


@inline
def body(width: int) -> int:
    return MEAN + 2 * width


@inline
def position(width: int, i: int, j: int) -> int:
    """Of the entry (i, j) of a triangular body."""
    return body(width) + i * width - i * (i + 1) // 2 + j


def record_size(width: int, diagonal: bool = False) -> int:
    return body(width) + (width if diagonal else width * (width + 1) // 2)


@inline
def copy_record(source: Floats1, target: Floats1) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@inline
def unpack(record: Floats1, width: int, scale: float, matrix: System, lane: int) -> None:
    """Write the body into the upper triangle."""
    at = body(width)
    for i in range(width):
        for j in range(i, width):
            put(matrix, i, j, lane, record[np.uint64(at)] * scale)
            at += 1


@inline
def pack(matrix: System, lane: int, width: int, scale: float, record: Floats1) -> None:
    at = body(width)
    for i in range(width):
        for j in range(i, width):
            record[np.uint64(at)] = get(matrix, i, j, lane) * scale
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
