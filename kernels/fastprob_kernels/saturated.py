"""The part of a log-likelihood that no coefficient moves: that of a model which fits every row exactly."""

import math

from .compiler import Floats1, Floats2, Indices, Ints1, Ints2, helper, kernel
from .families import BINOMIAL, GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL
from .host import LANES
from .simd import fma, load, maximum, splat, total, where
from .source import HEIGHT, new_reader, read
from .special import factorial_excess, gamma_excess
from .vecmath import log

SATURATED, ENTROPY = range(2)


@helper
def _add_panel(kind: int, scale: float, panel: Floats2, count: int, sums: Floats1) -> None:
    terms = entropy = splat(0.0)
    for r in range(0, count, LANES):
        used = load(panel, 1, r) > 0.0
        y, weight = where(used, load(panel, 0, r), 1.0), where(used, load(panel, 1, r), 1.0)
        if kind == BINOMIAL:
            if total(y * (1.0 - y)) == 0.0:
                continue
            failures = 1.0 - y
            term = factorial_excess(weight) - factorial_excess(weight * y) - factorial_excess(weight * failures)
            entropy -= weight * fma(y, log(maximum(y, 1e-300)), failures * log(maximum(failures, 1e-300)))
        elif kind == GAMMA:
            term = 0.0 - gamma_excess(weight * (1.0 / scale))[0] - log(y)
        elif kind in (GAUSSIAN, INVERSE_GAUSSIAN):
            term = log(weight * (1.0 / (2 * math.pi * scale))) * 0.5
            if kind == INVERSE_GAUSSIAN:
                term -= log(y) * 1.5
        else:
            term = 0.0 - factorial_excess(y)
            if kind == NEGATIVE_BINOMIAL:
                term += gamma_excess(y + scale)[0] - gamma_excess(splat(scale))[0]
            term *= weight
        terms += where(used, term, 0.0)
    sums[SATURATED] += total(terms)
    sums[ENTROPY] += total(entropy)


@kernel
def sum_saturated(
    starts: Ints1, stops: Ints1, scales: Floats1, sums: Floats2, kind: int, source: Ints2, order: Indices
) -> int:
    """Add to each span's `sums`, from a source of y alone. Its scale is the dispersion, or theta."""
    reader = new_reader(source, order)
    for span in range(len(starts)):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            _add_panel(kind, scales[span], reader.panel, count, sums[span])
    return 0
