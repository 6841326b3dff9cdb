"""Records' triangles as whole matrices."""

import numpy as np

from .compiler import Floats1, Floats3, GivenFloats2, kernel
from .statistic import body


@kernel
def unfold(records: GivenFloats2, divisors: Floats1, squares: Floats3) -> int:
    """Each symmetric body over its divisor."""
    width = np.uint64(squares.shape[1])
    for group in range(len(records)):
        at, divisor = np.uint64(body(squares.shape[1])), divisors[group]
        for i in range(width):
            for j in range(i, width):
                squares[group, i, j] = squares[group, j, i] = records[group, at] / divisor
                at += np.uint64(1)
    return 0
