"""One panel's share of a Newton pass for many classes, where y is the class's number.

A row's curvature is x x' times diag(p) - p p'. That matrix is the sum of p[a] p[b] (e[a] - e[b])^2 over pairs of
classes, which makes the cheapest products; and the sum of p[k] (e[k] - p)^2, which makes the fewest rows.
"""

import numpy as np

from .compiler import Floats1, Floats2, Ints1, helper, inline
from .gram import add_gram, dot
from .host import LANES
from .newton_pass import predict_panel
from .newton_state import (
    GAIN,
    GRADIENT,
    GUESS,
    HARM,
    LEVERAGE,
    MOVE,
    WRONG,
    Fit,
)
from .newton_weights import add_totals, leverage, raise_total
from .simd import Vector, absolute, fma, load, maximum, prefetch, splat, sqrt, store, total, where
from .systems import clear
from .triangular import absorb
from .vecmath import exp, log1p

# Each class has three rows of `work`. They hold eta and its change, and then these.
_PULL, _SHARE, _PROBABILITY = range(3)


@inline
def _column(fit: Fit, panel: Floats2, j: int, r: int) -> Vector:
    return load(panel, j - 1, r) if j else splat(fit.progress.centred)


@inline
def _weigh(fit: Fit, panel: Floats2, count: int, work: Floats2, totals: Floats1) -> None:
    progress, width = fit.progress, fit.width
    rows = weights = losses = firmness = move = splat(0.0)
    gain = harm = wrong = splat(-np.inf)
    for r in range(0, count, LANES):
        y, weight = load(panel, progress.columns - 1, r), load(panel, progress.columns, r) * (1.0 / progress.mass)
        used, highest, own, own_change = weight > 0.0, splat(-np.inf), splat(0.0), splat(0.0)
        for k in range(progress.classes):
            eta, change = load(work, width + 3 * k, r), load(work, width + 3 * k + 1, r)
            highest, own, own_change = maximum(eta, highest), where(y == k, eta, own), where(y == k, change, own_change)
        others = splat(0.0)  # summed apart from the row's own class, so that 1 - p keeps its digits
        for k in range(progress.classes):
            eta, change = load(work, width + 3 * k, r), where(used, own_change - load(work, width + 3 * k + 1, r), 0.0)
            gain, harm = maximum(change, gain), maximum(0.0 - change, harm)
            move = maximum(fma(absolute(eta - own), -1e-9, absolute(change)), move)
            wrong = maximum(where(y == k, -np.inf, where(used, eta - own, -np.inf)), wrong)
            odds = exp(maximum(-300.0, eta - highest))
            others += where(y == k, 0.0, odds)
            store(work, width + 3 * k + _PROBABILITY, r, odds)
        odds = exp(maximum(-300.0, own - highest))
        inverse = 1.0 / (odds + others)
        for k in range(progress.classes):
            probability = load(work, width + 3 * k + _PROBABILITY, r) * inverse
            pull = where(y == k, others * inverse, 0.0 - probability)
            store(work, width + 3 * k + _PROBABILITY, r, probability)
            store(
                work,
                width + 3 * k + _PULL,
                r,
                weight * (where(y == k, 1.0, 0.0) if progress.request == GUESS else pull),
            )
        rows, firmness = rows + where(used, 1.0, 0.0), fma(weight * odds * inverse, others * inverse, firmness)
        losses = fma(weight, (highest - own) + log1p(maximum(others + (odds - 1.0), 0.0)), losses)
        store(work, width + _SHARE, r, weight)
        weights += weight
    add_totals(totals, rows, weights, total(losses), firmness)
    raise_total(totals, GAIN, gain)
    raise_total(totals, HARM, harm)
    raise_total(totals, WRONG, wrong)
    raise_total(totals, MOVE, move)


@helper
def _fill_rows_of_class(fit: Fit, panel: Floats2, count: int, k: int, terms: int, work: Floats2) -> None:
    classes, width = fit.progress.classes, fit.width
    for r in range(0, count, LANES):
        root = sqrt(load(work, width + _SHARE, r) * load(work, width + 3 * k + _PROBABILITY, r))
        rest = splat(0.0)
        for a in range(classes):
            rest += load(work, width + 3 * a + _PROBABILITY, r) if a != k else splat(0.0)
        for a in range(classes):
            size = root * (rest if a == k else 0.0 - load(work, width + 3 * a + _PROBABILITY, r))
            for j in range(terms // classes):
                store(work, j * classes + a, r, size * _column(fit, panel, j, r))


@inline
def _add_firths_counts(fit: Fit, panel: Floats2, count: int, work: Floats2) -> None:
    """Jeffreys' prior acts as half of each leverage, added to the row's count of that class."""
    classes, width, extras = fit.progress.classes, fit.width, fit.width + 3 + _SHARE
    for r in range(0, count, LANES):
        store(work, extras, r, 0.0)
    for k in range(classes):
        _fill_rows_of_class(fit, panel, count, k, fit.progress.jeffreys, work)
        for r in range(0, count, LANES):
            extra = leverage(fit, work, r) * (0.5 / fit.progress.mass)
            store(work, extras, r, load(work, extras, r) + extra)
            store(work, width + 3 * k + _PULL, r, load(work, width + 3 * k + _PULL, r) + extra)
    for r in range(0, count, LANES):
        extra = load(work, extras, r)
        store(work, width + _SHARE, r, load(work, width + _SHARE, r) + extra)
        for at in range(width, width + 3 * classes, 3):
            store(work, at + _PULL, r, load(work, at + _PULL, r) - extra * load(work, at + _PROBABILITY, r))


@inline
def _add_pairs(fit: Fit, panel: Floats2, count: int, runs: Ints1, work: Floats2, gram: Floats2, sums: Floats2) -> None:
    columns, classes, width = fit.progress.columns, fit.progress.classes, fit.width
    for a in range(classes):
        for b in range(a + 1, classes):
            for r in range(0, count, LANES):
                both = load(work, width + 3 * a + _PROBABILITY, r) * load(work, width + 3 * b + _PROBABILITY, r)
                root = sqrt(both * load(work, width + _SHARE, r))
                for j in range(columns):
                    store(work, j, r, root * _column(fit, panel, j, r))
            clear(gram, columns, columns)
            add_gram(work, columns, count, gram, runs, False)
            for i in range(columns):
                of_a, of_b = sums[i * classes + a], sums[i * classes + b]
                for j in range(i, columns):
                    value, at_a, at_b = gram[i, j], np.uint64(j * classes + a), np.uint64(j * classes + b)
                    of_a[at_a] += value
                    of_b[at_b] += value
                    of_a[at_b] -= value
                    of_b[at_a] -= value if j > i else 0.0


@helper
def add_class_panel(
    fit: Fit, panel: Floats2, count: int, runs: Ints1, work: Floats2, gram: Floats2, sums: Floats2, totals: Floats1
) -> None:
    """As `add_panel`. For a GUESS, the intercepts' gradient is each class's share of the weight."""
    progress, width, classes = fit.progress, fit.width, fit.progress.classes
    for k in range(classes):
        predict_panel(fit, panel, count, k, work, runs, False)
    _weigh(fit, panel, count, work, totals)
    if progress.request == LEVERAGE:
        _add_firths_counts(fit, panel, count, work)
    for k in range(classes):
        level = splat(0.0)
        for r in range(0, count, LANES):
            level += load(work, width + 3 * k + _PULL, r)
        sums[width, k] += total(level) * progress.centred
    for j in range(progress.columns - 1):
        for r in range(0, count, 8):
            prefetch(runs[j] + 8 * r)
        for k in range(classes):
            sums[width, (j + 1) * classes + k] += dot(panel, j, work, width + 3 * k + _PULL, count)
    if progress.request in (GUESS, GRADIENT):
        return
    if not progress.by_qr:
        _add_pairs(fit, panel, count, runs, work, gram, sums)
        return
    for k in range(classes):
        _fill_rows_of_class(fit, panel, count, k, width, work)
        absorb(sums, work, width, count, False)
