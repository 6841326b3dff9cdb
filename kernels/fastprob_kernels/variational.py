"""A group's loss averaged over a Gaussian in its coefficients, and the least-squares problem with the same derivatives.

Rows are [X, y] or [X, y, offset]. Their design, in the frame that all the groups share, is Z = [1, X - centre] @ axes.
A Gaussian is a matrix: its mean, then rows whose outer products add up to its covariance.
"""

import math

import numpy as np

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, Indices, Ints1, Ints2, helper, inline, kernel
from .families import BINOMIAL, POISSON, bernoulli, root_of_odds, row_at
from .host import LANES
from .links import LOG, LOGIT, mean_at
from .reader import HEIGHT, Reader, new_reader, read, set_frame
from .simd import Vector, absolute, fma, load, maximum, scratch, splat, sqrt, store, total, where
from .source import WIDTH
from .systems import clear
from .triangular import absorb
from .vecmath import log1p

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(16)
_MASSES /= math.sqrt(2 * math.pi)


@inline
def _binomial(link: int, y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector]:
    if link == LOGIT:
        loss, excess, residual, deviation = bernoulli(y, eta, root_of_odds(eta))
        return loss + log1p(excess), residual, deviation * deviation
    row = row_at(BINOMIAL, 0.0, 1.0, y, mean_at(link, eta))
    return row.loss, row.score, row.observed


@inline
def _averages(link: int, y: Vector, eta: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
    """Of the loss, the score and the information: Poisson's under the log link, and otherwise the binomial's."""
    if link == LOG:
        row = row_at(POISSON, 1.0, 1.0, y, mean_at(LOG, fma(variance, 0.5, eta)))
        return fma(y * 0.5, variance, row.loss), row.score, row.expected
    spread = sqrt(variance)
    losses = scores = bends = falls = splat(0.0)
    for node in range(len(_NODES)):
        loss, score, bend = _binomial(link, y, fma(spread, _NODES[node], eta))
        mass = _MASSES[node]
        losses, scores, bends = fma(loss, mass, losses), fma(score, mass, scores), fma(bend, mass, bends)
        falls = fma(score, -mass * _NODES[node], falls)
    # The two forms agree as far as the rule is exact. Where it is not, only the first is the derivative of its sum.
    return losses, scores, where(spread > 0.1, falls / spread, bends)


@inline
def _along(work: Floats2, r: int, gaussian: Floats2, row: int) -> Vector:
    value = splat(0.0)
    for k in range(gaussian.shape[1]):
        value = fma(load(work, k, r), gaussian[row, k], value)
    return value


@helper
def _weigh(reader: Reader, count: int, axes: GivenFloats2, gaussian: Floats2, link: int, work: Floats2) -> float:
    """Fill `work` with Z and the working response, each times the root of the information. Returns the loss."""
    panel, width, features, terms = reader.panel, reader.source[0, WIDTH], len(axes) - 1, axes.shape[1]
    losses = splat(0.0)
    for r in range(0, count, LANES):
        weight = load(panel, width, r)
        for k in range(terms):
            z = splat(axes[0, k])
            for j in range(features):
                z = fma(load(panel, j, r), axes[j + 1, k], z)
            store(work, k, r, where(weight > 0.0, z, 0.0))
        eta, variance = _along(work, r, gaussian, 0), splat(0.0)
        for row in range(1, len(gaussian)):
            part = _along(work, r, gaussian, row)
            variance = fma(part, part, variance)
        offset = load(panel, features + 1, r) if width > features + 1 else splat(0.0)
        loss, score, information = _averages(link, load(panel, features, r), eta + offset, variance)
        # The floor keeps the working response of a row that is far in the wrong tail from swamping the others.
        losses, root = fma(weight, loss, losses), sqrt(weight * maximum(information, absolute(score) * 1e-12))
        for k in range(terms):
            store(work, k, r, load(work, k, r) * root)
        store(work, terms, r, where(root > 0.0, fma(root, eta, weight * score / root), 0.0))
    return float(total(losses))


@helper
def _write(factor: Floats2, size: int, flat: Floats1) -> None:
    for i in range(size):
        for j in range(size):
            flat[i * size + j] = factor[i, j]


@kernel
def expand(
    starts: Ints1,
    stops: Ints1,
    gaussians: Floats3,
    expansions: Floats2,
    centre: Floats1,
    axes: GivenFloats2,
    link: int,
    source: Ints2,
    order: Indices,
) -> int:
    """For each span, the flattened factor of its least-squares problem, then its average loss."""
    size = axes.shape[1] + 1
    reader, factor, work = new_reader(source, order), scratch(size, size), scratch(size, HEIGHT)
    for j in range(len(centre)):
        set_frame(reader.frame, j, centre[j], 1.0)
    for span in range(len(starts)):
        clear(factor, size, size)
        expansions[span, -1] = 0.0
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            expansions[span, -1] += _weigh(reader, count, axes, gaussians[span], link, work)
            absorb(factor, work, size, count, False)
        _write(factor, size, expansions[span])
    return 0


@kernel
def merge_expansions(targets: Ints1, others: GivenFloats2, expansions: Floats2, size: int) -> int:
    factor, panel = scratch(size, size), scratch(size, size)
    for other in range(len(targets)):
        target = expansions[targets[other]]
        clear(factor, size, size)
        clear(panel, size, size)
        for i in range(size):
            for j in range(size):
                factor[i, j], panel[j, i] = target[i * size + j], others[other, i * size + j]
        absorb(factor, panel, size, size, False)
        _write(factor, size, target)
        target[-1] += others[other, -1]
    return 0
