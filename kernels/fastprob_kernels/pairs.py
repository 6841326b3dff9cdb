"""The share of all pairs of rows, by weight, whose two rows are distinct. A variance over it is unbiased.

For n equal rows it is 1 - 1 / n. It stays as it is when all the rows fade alike, and keeps its digits when one row
outweighs the rest.
"""

from typing import Any

import numpy as np

from .compiler import Floats1, Indices, Ints1, inline, kernel
from .statistic import FADED


@inline
def joined(weight_a: Any, distinct_a: Any, weight_b: Any, distinct_b: Any) -> Any:
    """Of two sets of rows together, which must have some weight. Arrays will do."""
    a, b = weight_a / (weight_a + weight_b), weight_b / (weight_a + weight_b)
    return a * (a * distinct_a + b) + b * (b * distinct_b + a)


@kernel
def distinct_shares(
    starts: Ints1,
    stops: Ints1,
    totals: Floats1,
    order: Indices,
    weights: Floats1,
    repeats: Floats1,
    keeps: Floats1,
    so_far: Floats1,
) -> int:
    """Each group's, of rows whose `weights` are discounted. The last three arguments may be empty.

    The past fades by keeps[position]. so_far[row] is the share among the rows up to that one.
    """
    for group in range(len(starts)):
        weight = distinct = 0.0
        for at in range(starts[group], stops[group]):
            row = np.intp(order[at]) if len(order) else at
            weight *= keeps[at] if len(keeps) else 1.0
            if weights[row] > FADED:
                distinct = joined(weight, distinct, weights[row], 1.0 - 1.0 / repeats[row] if len(repeats) else 0.0)
                weight += weights[row]
            if len(so_far):
                so_far[row] = distinct
        totals[group] = distinct
    return 0
