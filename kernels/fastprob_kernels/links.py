"""Links, each as a small vector function from the linear predictor eta to the mean."""

import math
from typing import NamedTuple

from .compiler import inline
from .simd import Vector, absolute, maximum, splat, sqrt, where
from .special import mills
from .vecmath import exp, expm1, log

NAMES = ("identity", "log", "inverse", "inverse_squared", "logit", "probit", "cloglog")
IDENTITY, LOG, INVERSE, INVERSE_SQUARED, LOGIT, PROBIT, CLOGLOG = range(7)  # from LOGIT, the mean is a probability
_DEEPEST = 600.0  # a tail's probability stops at about exp(-_DEEPEST), so that its reciprocal is finite


class Mean(NamedTuple):
    value: Vector
    other: Vector  # one less the value, exact in a tail
    slope: Vector
    bend: Vector  # the slope's derivative, over the slope
    unit: Vector  # a change in eta that matters
    lost: Vector  # how far the log of the smaller probability is too high
    eta: Vector
    link: int


@inline
def bounded_exp(eta: Vector) -> Vector:
    return exp(maximum(-_DEEPEST, eta))


@inline
def under_log(eta: Vector, mean: Vector) -> Mean:
    return Mean(mean, 1.0 - mean, mean, splat(1.0), splat(1.0), maximum(-_DEEPEST - eta, 0.0), eta, LOG)


@inline
def mean_at(link: int, eta: Vector) -> Mean:
    zero, one, size = splat(0.0), splat(1.0), absolute(eta)
    if link == LOG:
        return under_log(eta, bounded_exp(eta))
    if link == IDENTITY:
        return Mean(eta, 1.0 - eta, one, zero, size, zero, eta, link)
    if link == INVERSE:
        mean = 1.0 / eta
        return Mean(mean, 1.0 - mean, mean * mean * -1.0, mean * -2.0, size, zero, eta, link)
    if link == INVERSE_SQUARED:
        square = 1.0 / eta
        mean = sqrt(square)
        return Mean(mean, 1.0 - mean, mean * square * -0.5, square * -1.5, size, zero, eta, link)

    depth = size if link == LOGIT else eta * eta * 0.5 if link == PROBIT else 0.0 - eta
    height = exp(maximum(-_DEEPEST, 0.0 - depth))
    lost = maximum(depth - _DEEPEST, 0.0)
    if link == CLOGLOG:  # the height is the hazard
        other = exp(maximum(-_DEEPEST, 0.0 - height))
        lost = maximum(height - _DEEPEST, lost)
        return Mean(0.0 - expm1(0.0 - height), other, height * other, 1.0 - height, one, lost, eta, link)
    if link == LOGIT:
        tail = height / (height + 1.0)
        slope, bend = tail * (1.0 - tail), where(eta > 0.0, -1.0, 1.0) * (1.0 - tail * 2.0)
    else:
        slope, bend = height * (1.0 / math.sqrt(2 * math.pi)), 0.0 - eta
        tail = slope * mills(size)
    return Mean(
        where(eta > 0.0, 1.0 - tail, tail), where(eta > 0.0, tail, 1.0 - tail), slope, bend, one, lost, eta, link
    )


@inline
def log_of(mean: Mean) -> Vector:
    return mean.eta if mean.link == LOG else log(mean.value)


@inline
def starting_eta(link: int, mean: Vector) -> Vector:
    """The link itself, though for probit only roughly."""
    if link == IDENTITY:
        return mean
    if link in (INVERSE, INVERSE_SQUARED):
        return 1.0 / (mean if link == INVERSE else mean * mean)
    inner = mean if link == LOG else 0.0 - log(1.0 - mean) if link == CLOGLOG else mean / (1.0 - mean)
    eta = log(maximum(inner, 1e-300))
    return eta / sqrt(absolute(eta) * 0.35 + 2.3) if link == PROBIT else eta
