"""Cross-products of a panel's columns."""

import numpy as np

from .compiler import Floats2, Ints1, inline
from .host import LANES, TILE
from .lapack import WIDE, add_row_products
from .simd import fma, load, prefetch, splat, total
from .tiles import product_tile


@inline
def _add_by_blas(panel: Floats2, width: int, count: int, gram: Floats2, summed: bool) -> None:
    for j in range(width if summed else 0):
        partial = splat(0.0)
        for r in range(0, count, LANES):
            partial += load(panel, j, r)
        gram[-1, j] += total(partial)
    add_row_products(panel, width, count, gram)


@inline
def add_gram(panel: Floats2, width: int, count: int, gram: Floats2, runs: Ints1, summed: bool) -> None:
    """Add the products of the first `width` columns to the upper triangle of `gram`. Padding must be zero.

    If `summed`, the columns' sums are added to its last row. A 3-D `gram` keeps the lanes apart.
    """
    if gram.ndim == 2:  # noqa: SIM102 (Numba must see this test alone to leave the branch out)
        if width >= WIDE:
            return _add_by_blas(panel, width, count, gram, summed)
    side = max((width + TILE - 2) // TILE, 1)  # a single column left over joins the last tile
    tiles, idle = side * (side + 1) // 2, np.intp(panel.ctypes.data)
    for spare in range(3 * tiles, len(runs)):
        for r in range(0, count, 8):
            prefetch(runs[spare] + 8 * r)
    run, due = 0, 0  # the runs are spread evenly over the tiles
    for i in range(0, side * TILE, TILE):
        for j in range(i, side * TILE, TILE):
            first = second = third = idle
            due += len(runs)
            if run * tiles < due:
                first, run = runs[run], run + 1
                if run * tiles < due:
                    second, run = runs[run], run + 1
                    if run * tiles < due:
                        third, run = runs[run], run + 1
            across = TILE if j < (side - 1) * TILE else width - j
            product_tile(1 + summed if i == j else 0, across, panel, count, i, j, gram, first, second, third)
    return None


@inline
def dot(a: Floats2, i: int, b: Floats2, j: int, count: int) -> float:
    """a[i, :count] @ b[j, :count], over whole vectors."""
    even, odd = splat(0.0), splat(0.0)
    for r in range(0, count, LANES):
        even, odd = odd, fma(load(a, i, r), load(b, j, r), even)
    return float(total(even + odd))
