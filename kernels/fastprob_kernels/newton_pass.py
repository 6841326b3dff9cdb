"""One panel's share of a Newton pass: the loss, the gradient and the curvature, while its rows are in cache.

The panel holds the features in the fit's frame, then y, then any offset, then the weights.
"""

import numpy as np

from .compiler import Floats1, Floats2, Ints1, allocator, helper, inline
from .gram import add_gram
from .host import LANES
from .newton_state import (
    GAIN,
    GRADIENT,
    POINT,
    STEP,
    Fit,
)
from .newton_weights import weigh_panel
from .reader import HEIGHT
from .simd import (
    fma,
    load,
    prefetch,
    scratch,
    splat,
    store,
    total,
)
from .systems import clear, entry
from .triangular import absorb


@allocator
def new_work(width: int, classes: int) -> Floats2:
    """The weighted panel, and three more columns for each class."""
    return scratch(width + 3 * classes, HEIGHT)


@inline
def start_pass(width: int, sums: Floats2, totals: Floats1) -> None:
    clear(sums, width + 1, width)
    for at in range(len(totals)):
        totals[at] = 0.0 if at < GAIN else -np.inf


@inline
def predict_panel(fit: Fit, panel: Floats2, count: int, k: int, work: Floats2, runs: Ints1, fetch: bool) -> None:
    """Put class k's eta, less any offset, in work[width + 3 * k], and its change by the step in the next row.

    A pass with no products to hide behind has this `fetch` half of the next panel, and its gradient the other half.
    """
    vectors, features, classes, etas = fit.vectors, fit.progress.columns - 1, fit.progress.classes, fit.width + 3 * k
    for r in range(0, count, 2 * LANES):  # two vectors at a time hide the sums' latency; the second may be scrap
        eta = next_eta = splat(vectors[POINT, k])
        change = next_change = splat(vectors[STEP, k])
        term = k
        for j in range(features):
            if fetch:
                line = np.uint64((r // (2 * LANES) * features + j) * LANES) >> np.uint64(3)
                prefetch(runs[line >> np.uint64(4)] + 64 * np.intp(line & np.uint64(15)))
            x, next_x, term = load(panel, j, r), load(panel, j, r + LANES), term + classes
            point, step = entry(vectors, POINT, term), entry(vectors, STEP, term)
            eta, change = fma(x, point, eta), fma(x, step, change)
            next_eta, next_change = fma(next_x, point, next_eta), fma(next_x, step, next_change)
        store(work, etas, r, eta)
        store(work, etas + 1, r, change)
        store(work, etas, r + LANES, next_eta)
        store(work, etas + 1, r + LANES, next_change)


@helper
def add_panel(
    fit: Fit,
    panel: Floats2,
    count: int,
    weighted: bool,
    runs: Ints1,
    work: Floats2,
    families: bool | None,
    sums: Floats2,
    totals: Floats1,
) -> None:
    progress, width = fit.progress, fit.width
    columns, request, pulls, roots = progress.columns, progress.request, width, width + 1
    if request == GRADIENT:  # two calls, so that each is compiled for its own case
        predict_panel(fit, panel, count, 0, work, runs, True)
    else:
        predict_panel(fit, panel, count, 0, work, runs, False)
    weigh_panel(fit, panel, count, weighted, (runs, 0), work, families, sums, totals)
    for j in range(0, columns - 1, 2):  # two columns share the loads; the second may be y, and is then scrap
        even = odd = next_even = next_odd = splat(0.0)
        if request == GRADIENT:
            ahead = runs[(columns + j) >> 1]
            for r in range(0, count, LANES):
                prefetch(ahead + 8 * r)
                pull = load(work, pulls, r)
                even, odd = odd, fma(load(panel, j, r), pull, even)
                next_even, next_odd = next_odd, fma(load(panel, j + 1, r), pull, next_even)
        else:
            second = j + 2 if j + 2 < columns else width + 2
            for r in range(0, count, LANES):
                x = load(panel, j, r)
                next_x = load(panel, j + 1, r)
                pull = load(work, pulls, r)
                root = load(work, roots, r)
                even, odd = odd, fma(x, pull, even)
                next_even, next_odd = next_odd, fma(next_x, pull, next_even)
                store(work, j + 1, r, x * root)
                store(work, second, r, next_x * root)
        sums[width, j + 1] += total(even + odd)
        if j + 2 < columns:
            sums[width, j + 2] += total(next_even + next_odd)
    if request != GRADIENT:
        if progress.by_qr:
            absorb(sums, work, columns, count, False)
        else:
            add_gram(work, columns, count, sums, runs, False)
