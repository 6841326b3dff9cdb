"""Cross-products of a panel's columns."""

import numpy as np

from .compiler import Floats2, Ints1, helper, inline
from .host import LANES, TILE
from .simd import fma, load, splat, total
from .tiles import product_tile


@helper
def add_gram(panel: Floats2, width: int, count: int, gram: Floats2, runs: Ints1) -> None:
    """Add the products of the first `width` columns to the upper triangle of `gram`. Padding must be zero."""
    side = (width + TILE - 1) // TILE
    tiles, idle = side * (side + 1) // 2, np.intp(panel.ctypes.data)
    run, due = 0, 0  # the runs are spread evenly over the tiles
    for i in range(0, width, TILE):
        for j in range(i, width, TILE):
            first = second = idle
            due += len(runs)
            if run * tiles < due:
                first, run = runs[run], run + 1
            if run * tiles < due:
                second, run = runs[run], run + 1
            product_tile(panel, count, i, j, min(TILE, width - j), gram, first, second)


@inline
def dot(a: Floats2, i: int, b: Floats2, j: int, count: int) -> float:
    """a[i, :count] @ b[j, :count], over whole vectors."""
    even, odd = splat(0.0), splat(0.0)
    for r in range(0, count, LANES):
        even, odd = odd, fma(load(a, i, r), load(b, j, r), even)
    return float(total(even + odd))
