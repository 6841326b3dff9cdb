"""An epoch of stochastic steps, on rows as `by_row` reads them."""

import numpy as np

from .by_row import read_row
from .compiler import Floats1, Floats2, Ints1, Ints2, helper, kernel
from .gram import dot
from .host import LANES
from .simd import fma, load, maximum, minimum, scratch, splat, store, total

RATE, SHRINK, THRESHOLD = range(3)  # rows of `steps`


@helper
def _step(terms: Floats2, k: int, pull: float, x: Floats2, drifts: Floats2, steps: Floats2, sparse: bool) -> None:
    for j in range(0, terms.shape[1], LANES):
        value = fma(load(x, 1, j), -pull, load(terms, k, j) + load(drifts, k, j))
        if sparse:
            threshold = load(steps, THRESHOLD, j)
            value -= minimum(threshold, maximum(0.0 - threshold, value))
        store(terms, k, j, value * load(steps, SHRINK, j))


@helper
def _scale_row(x: Floats2, steps: Floats2) -> float:
    """Put the row times the rates in x[1], and return the product of the two."""
    even, odd = splat(0.0), splat(0.0)
    for j in range(0, steps.shape[1], LANES):
        scaled = load(x, 0, j) * load(steps, RATE, j)
        store(x, 1, j, scaled)
        even, odd = odd, fma(scaled, load(x, 0, j), even)
    return float(total(even + odd))


@kernel
def run_epoch(
    picks: Ints1,
    terms: Floats2,
    drifts: Floats2,
    steps: Floats2,
    sparse: bool,
    etas: Floats2,
    shares: Floats2,
    gains: Floats1,
    rows: Ints1,
    source: Ints2,
    frame: Floats2,
) -> int:
    """Proximal SVRG on the quadratic about the point whose predictors are `etas`, and whose gradient is in `drifts`.

    A row's curvature, over its chance of being picked, is its gain; for many classes, that times diag(p) - pp' for
    p = shares[:, i].
    """
    classes, length = terms.shape
    x, changes = scratch(2, length), np.empty(classes)
    for number in range(len(picks)):
        i = picks[number]
        read_row(source, rows[i], rows[picks[min(number + 1, len(picks) - 1)]], frame, x)
        gain, mean, spread = gains[i], 0.0, 1.0
        for k in range(classes):
            changes[k] = dot(x, 0, terms, k, length) - etas[k, i]
            if classes > 1:
                mean, spread = mean + shares[k, i] * changes[k], spread - shares[k, i] ** 2
        gain /= max(1.0, gain * spread * _scale_row(x, steps))  # no row may overshoot
        for k in range(classes):
            _step(
                terms, k, gain * (changes[k] - mean) * (shares[k, i] if classes > 1 else 1.0), x, drifts, steps, sparse
            )
    return 0
