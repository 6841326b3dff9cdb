"""The parts of a deviance and a log-likelihood that no coefficient moves: those of a model which fits every row."""

import math

import numpy as np

from .compiler import Floats1, Floats2, Indices, Ints1, Ints2, helper, inline, kernel
from .families import BINOMIAL, GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, least_loss
from .host import LANES
from .reader import HEIGHT, new_reader, read
from .simd import fma, load, splat, total, where
from .source import WEIGHTED
from .special import factorial_excess, gamma_excess
from .vecmath import log

_SMALL_COUNTS = np.array([math.lgamma(k + 1) - k * math.log(k or 1) + k for k in range(64)])  # their factorial_excess


@helper
def _least_losses(kind: int, power: float, panel: Floats2, count: int) -> float:
    losses = splat(0.0)
    for r in range(0, count, LANES):
        y, weight = load(panel, 0, r), load(panel, 1, r)
        if kind != BINOMIAL or total(y * (1.0 - y)):
            losses = fma(least_loss(kind, power, y), weight, losses)
    return float(total(losses))


@inline
def _small_counts(panel: Floats2, count: int) -> float:
    """Look up those that can be, and leave zeros in their place."""
    excess = 0.0
    for r in range(count):
        whole = np.intp(min(panel[0, r], len(_SMALL_COUNTS) - 1))
        found = whole == panel[0, r]
        excess += _SMALL_COUNTS[np.uint64(whole)] * (panel[1, r] * found)
        panel[0, r] *= not found
    return excess


@helper
def _count_terms(kind: int, theta: float, panel: Floats2, count: int) -> float:
    terms = splat(0.0)
    if kind == NEGATIVE_BINOMIAL:
        without = gamma_excess(splat(theta))[0]
        for r in range(0, count, LANES):
            terms = fma(gamma_excess(load(panel, 0, r) + theta)[0] - without, load(panel, 1, r), terms)
    looked_up = _small_counts(panel, count)
    for r in range(0, count, LANES):
        if total(load(panel, 0, r)):
            terms -= factorial_excess(load(panel, 0, r)) * load(panel, 1, r)
    return float(total(terms) - looked_up)


@helper
def _binomial_terms(panel: Floats2, count: int) -> float:
    terms = 0.0
    for r in range(0, count, LANES):
        y, trials = load(panel, 0, r), load(panel, 1, r)
        for part in range(3 if total(y * (1.0 - y)) else 0):
            excess = total(factorial_excess(trials * (splat(1.0) if part == 0 else y if part == 1 else 1.0 - y)))
            terms += -excess if part else excess
    return terms


@helper
def _continuous_terms(kind: int, dispersion: float, weighted: bool, panel: Floats2, count: int) -> float:
    terms = of_weight = splat(0.0)
    for r in range(0, count, LANES):
        used = load(panel, 1, r) > 0.0
        if weighted or not r:
            precision = where(used, load(panel, 1, r), 1.0) * (1.0 / dispersion)
            of_weight = 0.0 - gamma_excess(precision)[0] if kind == GAMMA else log(precision * (0.5 / math.pi)) * 0.5
        of_y = splat(0.0) if kind == GAUSSIAN else log(load(panel, 0, r)) * (1.0 if kind == GAMMA else 1.5)
        terms += where(used, of_weight - of_y, 0.0)
    return float(total(terms))


@inline
def _log_likelihood(kind: int, scale: float, weighted: bool, panel: Floats2, count: int) -> float:
    if kind == BINOMIAL:
        return _binomial_terms(panel, count)
    if kind in (GAUSSIAN, GAMMA, INVERSE_GAUSSIAN):
        return _continuous_terms(kind, scale, weighted, panel, count)
    return _count_terms(kind, scale, panel, count)


@kernel
def sum_saturated(
    starts: Ints1, stops: Ints1, sums: Floats1, shapes: Floats1, kind: int, losses: bool, source: Ints2, order: Indices
) -> int:
    """Add to each span's sum, from a source of y alone: the `losses`, or else the log-likelihood.

    A span's shape is, for the losses, the family's power; for the log-likelihood, the dispersion or theta.
    """
    reader = new_reader(source, order)
    for span in range(len(starts)):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            if losses:
                sums[span] += _least_losses(kind, shapes[span], reader.panel, count)
            else:
                sums[span] += _log_likelihood(kind, shapes[span], source[0, WEIGHTED] != 0, reader.panel, count)
    return 0
