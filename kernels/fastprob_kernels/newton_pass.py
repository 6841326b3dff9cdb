"""One panel's share of a Newton pass: the loss, the gradient and the curvature, while its rows are in cache."""

import math

import numpy as np

from .compiler import Floats1, Floats2, Ints1, allocator, helper, inline
from .families import bernoulli
from .gram import add_gram
from .host import LANES
from .newton_state import GAIN, GRADIENT, HARM, LEVERAGE, LOSS, MOVE, POINT, ROWS, STEP, WRONG, Fit
from .simd import Vector, absolute, fma, largest, load, maximum, prefetch, scratch, splat, sqrt, store, total, where
from .source import HEIGHT
from .systems import clear, entry
from .triangular import absorb
from .vecmath import log1p


@allocator
def new_work(width: int) -> Floats2:
    """The weighted panel, and two more columns."""
    return scratch(width + 2, HEIGHT)


@inline
def start_pass(width: int, sums: Floats2, totals: Floats1) -> None:
    clear(sums, width + 1, width)
    for at in range(len(totals)):
        totals[at] = 0.0 if at <= LOSS else -np.inf


@inline
def _leverage(fit: Fit, panel: Floats2, r: int, root: Vector, work: Floats2) -> Vector:
    """The hat matrix's diagonal, by forward substitution through the fit's factor."""
    factor, squares = fit.factor, splat(0.0)
    for j in range(fit.width):
        value = root * (load(panel, j - 1, r) if j else splat(fit.progress.centred))
        for k in range(j):
            value = fma(load(work, k, r), -factor[k, j], value)
        value *= 1.0 / factor[j, j]
        store(work, j, r, value)
        squares = fma(value, value, squares)
    return squares


@inline
def _predict(vectors: Floats2, panel: Floats2, count: int, width: int, work: Floats2, runs: Ints1, fetch: bool) -> None:
    """Put eta in work[width], and its change by the step in the next row.

    A pass with no products to hide behind has this `fetch` half of the next panel, and its gradient the other half.
    """
    for r in range(0, count, 2 * LANES):  # two vectors at a time hide the sums' latency; the second may be scrap
        eta = next_eta = splat(vectors[POINT, 0])
        change = next_change = splat(vectors[STEP, 0])
        for j in range(width - 1):
            if fetch:
                line = np.uint64((r // (2 * LANES) * (width - 1) + j) * LANES) >> np.uint64(3)
                prefetch(runs[line >> np.uint64(4)] + 64 * np.intp(line & np.uint64(15)))
            x, next_x = load(panel, j, r), load(panel, j, r + LANES)
            point, step = entry(vectors, POINT, j + 1), entry(vectors, STEP, j + 1)
            eta, change = fma(x, point, eta), fma(x, step, change)
            next_eta, next_change = fma(next_x, point, next_eta), fma(next_x, step, next_change)
        store(work, width, r, eta)
        store(work, width + 1, r, change)
        store(work, width, r + LANES, next_eta)
        store(work, width + 1, r + LANES, next_change)


@helper
def add_panel(
    fit: Fit, panel: Floats2, count: int, weighted: bool, runs: Ints1, work: Floats2, sums: Floats2, totals: Floats1
) -> None:
    """The panel holds the features in the fit's frame, then y, then the weights."""
    progress, vectors, _, width = fit
    features, request = width - 1, progress.request
    etas = residuals = width
    changes = roots = width + 1
    if request == GRADIENT:  # two calls, so that each is compiled for its own case
        _predict(vectors, panel, count, width, work, runs, True)
    else:
        _predict(vectors, panel, count, width, work, runs, False)

    unit, root_unit = splat(1.0 / progress.mass), splat(1.0 / math.sqrt(progress.mass))
    rows = losses = product = level = splat(0.0)
    gain = harm = move = wrong = splat(-np.inf)
    for r in range(0, count, LANES):
        weight, sign = load(panel, width, r), fma(load(panel, features, r), 2.0, -1.0)
        eta, used = load(work, etas, r), weight > 0.0
        change = where(used, load(work, changes, r) * sign, 0.0)
        gain, harm = maximum(change, gain), maximum(0.0 - change, harm)
        move = maximum(fma(absolute(eta), -1e-9, absolute(change)), move)  # less what a huge eta cannot resolve
        wrong = maximum(where(used, 0.0 - eta * sign, -np.inf), wrong)
        loss, excess, residual, deviation = bernoulli(eta, sign)
        if weighted:
            loss, root = loss + log1p(excess), deviation * root_unit * sqrt(weight)
        else:  # the product of all the 1 + excess, less one
            product, root = fma(product + 1.0, excess * weight, product), deviation * root_unit * weight
        weight *= unit
        pull = weight * residual
        if request == LEVERAGE:  # Firth's penalty acts as this much more weight, split between the classes
            extra = _leverage(fit, panel, r, root, work) * unit
            pull, root = fma(extra, fma(sign, -0.5, residual), pull), deviation * sqrt(weight + extra)
        rows, losses, level = rows + where(used, 1.0, 0.0), fma(weight, loss, losses), level + pull
        store(work, residuals, r, pull)
        store(work, roots, r, root)
        store(work, 0, r, root if progress.centred else splat(0.0))
    totals[ROWS] += total(rows)
    totals[LOSS] += total(fma(log1p(product), unit, losses))
    totals[GAIN], totals[HARM] = max(totals[GAIN], largest(gain)), max(totals[HARM], largest(harm))
    totals[MOVE], totals[WRONG] = max(totals[MOVE], largest(move)), max(totals[WRONG], largest(wrong))
    sums[width, 0] += total(level) if progress.centred else 0.0

    for j in range(features):
        even, odd = splat(0.0), splat(0.0)
        if request == GRADIENT:
            half = runs[(features + 1 + j) >> 1] + ((features + 1 + j) & 1) * 4 * HEIGHT
            for r in range(0, count, LANES):
                prefetch(half + 4 * r)
                even, odd = odd, fma(load(panel, j, r), load(work, residuals, r), even)
        else:
            for r in range(0, count, LANES):
                x = load(panel, j, r)
                even, odd = odd, fma(x, load(work, residuals, r), even)
                store(work, j + 1, r, x * load(work, roots, r))
        sums[width, j + 1] += total(even + odd)
    if request != GRADIENT:
        if progress.by_qr:
            absorb(sums, work, width, count, False)
        else:
            add_gram(work, width, count, sums, runs, False)
