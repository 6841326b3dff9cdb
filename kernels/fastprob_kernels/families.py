"""Likelihoods, each as one small vector function of the linear predictor eta.

A family has a `kind`, a `link` and a `power`: Tweedie's, or Student's degrees of freedom. Two kinds also have a
`shape`, which a fit can estimate: the root of 1 / theta for the negative binomial, and the log of Student's scale.
The root is used since it takes the usual boundary, where theta is infinite, to an ordinary optimum at zero.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiler import inline
from .links import IDENTITY, Mean, log_of
from .simd import Vector, absolute, fma, maximum, minimum, splat, sqrt, where
from .special import gamma_excess
from .vecmath import exp, log, log1p, log_ratio

GAUSSIAN, POISSON, GAMMA, INVERSE_GAUSSIAN, TWEEDIE, NEGATIVE_BINOMIAL, STUDENT, BINOMIAL, MULTINOMIAL = range(9)
LARGEST_THETA = 1e12
_SHARPEST = 100.0  # of a bend. Far up the cloglog, true Newton steps would be too short to reveal a separation


class Row(NamedTuple):
    """What a row of weight 1 brings to a fit, at a dispersion of 1. Derivatives are by eta."""

    loss: Vector  # half the deviance, plus `least_loss`
    score: Vector
    observed: Vector  # information
    expected: Vector
    stand_in: Vector  # a positive curvature, for where the observed one is not
    tilt: Vector  # the derivative of the log of the expected information
    pearson: Vector
    unit: Vector  # a change in eta that matters


@inline
def has_shape(kind: int) -> bool:
    return kind in (NEGATIVE_BINOMIAL, STUDENT)


@inline
def scale_of(kind: int, shape: float) -> float:
    """Theta, or Student's scale."""
    return math.exp(shape) if kind == STUDENT else 1.0 / max(shape * shape, 1.0 / LARGEST_THETA)


@inline
def root_of_odds(eta: Vector) -> Vector:
    """Of the less likely class."""
    return exp(maximum(-300.0, absolute(eta) * -0.5))


@inline
def bernoulli(y: Vector, eta: Vector, root_odds: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """The binomial with its logit link, in brief: a, b, y - mean and the root of the variance, exact in both tails.

    The loss is a + log(1 + b). It comes in two parts so that many rows can share one logarithm.
    """
    odds = root_odds * root_odds
    likelier = 1.0 / (odds + 1.0)
    wrong_side = where(eta > 0.0, 1.0 - y, 0.0 - y)
    residual = where(eta > 0.0, odds, 0.0 - odds) * likelier - wrong_side
    return wrong_side * eta, odds, residual, root_odds * likelier


@inline
def _binomial(y: Vector, mean: Mean) -> Row:
    """In terms of the two hazards, which stay in range far into the tails."""
    up, down, failures = mean.slope / mean.value, mean.slope / mean.other, 1.0 - y
    loss = where(mean.value < 0.5, y, failures) * mean.lost - y * log(mean.value) - failures * log(mean.other)
    loss = where(minimum(mean.value, mean.other) > 0.0, loss, np.inf)
    observed = y * up * (up - maximum(mean.bend, -_SHARPEST)) + failures * down * (down + mean.bend)
    expected = up * where(mean.bend < -_SHARPEST, _SHARPEST, down)
    tilt = fma(mean.bend, 2.0, down - up)
    return Row(loss, y * up - failures * down, observed, expected, expected, tilt, splat(0.0), mean.unit)


@inline
def _student(y: Vector, mean: Mean, dof: float, scale: float) -> Row:
    residual, steepness = (y - mean.value) * (1.0 / scale), mean.slope * (1.0 / scale)
    square = residual * residual
    trust = 1.0 / (square + dof)
    score, stand_in = residual * steepness * trust * (dof + 1.0), steepness * steepness * trust * (dof + 1.0)
    observed = stand_in * (dof - square) * trust - score * mean.bend
    expected = steepness * steepness * ((dof + 1.0) / (dof + 3.0))
    loss = where(square < np.inf, log1p(square * (1.0 / dof)) * (0.5 * (dof + 1.0)), np.inf)
    return Row(loss, score, observed, expected, stand_in, mean.bend * 2.0, square, mean.unit)


@inline
def _variance_family(kind: int, power: float, theta: float, y: Vector, mean: Mean) -> Row:
    mu = mean.value
    residual, inverse = y - mu, 1.0 / mu
    # `precision` is one over the variance, and `rise` the derivative of the variance's log.
    if kind == GAUSSIAN:
        loss, precision, rise = residual * residual * 0.5, splat(1.0), splat(0.0)
    elif kind == INVERSE_GAUSSIAN:
        relative = residual * inverse
        loss, precision, rise = relative * relative * 0.5 / y, inverse * inverse * inverse, inverse * 3.0
    else:
        log_mu = log_of(mean)
        if kind == POISSON:
            loss, precision, rise = mu - y * log_mu, inverse, inverse
        elif kind == GAMMA:
            loss, precision, rise = fma(y, inverse, log_mu), inverse * inverse, inverse * 2.0
        elif kind == NEGATIVE_BINOMIAL:
            crowding = 1.0 / (mu + theta)
            loss = 0.0 - fma(y, log_mu, (y + theta) * log_ratio(y + theta, mu + theta, residual))
            precision, rise = inverse * crowding * theta, inverse + crowding
        else:
            lowered = exp(log_mu * (1.0 - power))
            loss = lowered * fma(mu, 1.0 / (2.0 - power), y * (1.0 / (power - 1.0)))
            # Separated zeros must be able to go far down without an overflow.
            precision, rise = minimum(lowered * inverse, where(y > 0.0, np.inf, 1e300)), inverse * power
    if kind != GAUSSIAN:
        loss = where(mu > 0.0, loss, np.inf)
    pull, turn = mean.slope * precision, mean.bend - mean.slope * rise
    score, expected = residual * pull, mean.slope * pull
    pearson = residual * precision * residual
    return Row(loss, score, expected - score * turn, expected, expected, mean.bend + turn, pearson, mean.unit)


@inline
def row_at(kind: int, power: float, scale: float, y: Vector, mean: Mean) -> Row:
    if kind == BINOMIAL:
        return _binomial(y, mean)
    if kind == STUDENT:
        return _student(y, mean, power, scale)
    return _variance_family(kind, power, scale, y, mean)


@inline
def least_loss(kind: int, power: float, y: Vector) -> Vector:
    """At a mean of y. Leaving it in the loss spares every pass a logarithm."""
    if kind in (GAUSSIAN, INVERSE_GAUSSIAN, STUDENT):
        return splat(0.0)
    log_y = log(maximum(y, 1e-300))
    if kind == GAMMA:
        return log_y + 1.0
    if kind == TWEEDIE:
        return where(y > 0.0, exp(log_y * (2.0 - power)) * (1.0 / ((2.0 - power) * (power - 1.0))), 0.0)
    if kind == BINOMIAL:
        return (y - 1.0) * log(maximum(1.0 - y, 1e-300)) - y * log_y
    return y * ((1.0 if kind == POISSON else 0.0) - log_y)


@inline
def unit_of(kind: int, link: int, spread: float, row: Row, eta: Vector) -> Vector:
    """A change in eta that matters, and that its rounding can resolve. `spread` is that of the noise, roughly."""
    unit = splat(spread) if link == IDENTITY and kind in (GAUSSIAN, STUDENT) else row.unit
    return fma(absolute(eta), 1e-8, unit)


@inline
def shape_terms(kind: int, power: float, shape: float, y: Vector, mean: Vector) -> tuple[Vector, ...]:
    """The part of the loss that only the shape moves; the shape's score and information; and a change that matters."""
    scale = scale_of(kind, shape)
    if kind == STUDENT:
        residual = (y - mean) * (1.0 / scale)
        calm = power / fma(residual, residual, power)
        pull = (1.0 - calm) * (power + 1.0)
        return splat(shape), pull - 1.0, pull * calm * 2.0, splat(1.0)
    with_y, without = gamma_excess(y + scale), gamma_excess(splat(scale))
    excess = (y - mean) / (mean + scale)
    slope = (with_y[1] - without[1]) + (log_ratio(y + scale, mean + scale, y - mean) - excess)
    bend = (with_y[2] - without[2]) + excess * excess / (y + scale)
    information = fma(bend, 2.0 * scale, slope * 3.0) * (-2.0 * scale * scale)
    return without[0] - with_y[0], slope * (-2.0 * scale * scale * shape), information, sqrt(1.0 / mean + 1.0 / scale)
