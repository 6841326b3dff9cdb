"""The normal tail and the gamma function, on vectors."""

import math
from typing import Any

import numpy as np
from scipy.special import erfcx

from .compiler import inline
from .simd import Vector, fma, largest, splat, where
from .vecmath import log

_PIVOT = 5.0  # (x - _PIVOT) / (x + _PIVOT) takes the half line to [-1, 1]
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)  # of 1/x, 1/x^3, ...
_SHIFT = 10  # Stirling's series is good to rounding from here


def _mills_series() -> tuple[tuple[float, float], ...]:
    """The odd and even coefficients of a polynomial for (x + 1) * mills(x), highest first."""

    def target(t: Any) -> Any:
        x = _PIVOT * (1 + t) / (1 - t)
        return (x + 1) * erfcx(x / math.sqrt(2)) * math.sqrt(math.pi / 2)

    series = np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(target, 23))
    return tuple((odd, even) for odd, even in series[::-1].reshape(-1, 2).tolist())


_MILLS = _mills_series()
_EXCESS = tuple((c, -c * (2 * k + 1), c * (2 * k + 1) * (2 * k + 2)) for k, c in enumerate(_STIRLING))[::-1]


@inline
def mills(x: Vector) -> Vector:
    """The normal distribution's upper tail over its density, for finite x >= 0."""
    t = (x - _PIVOT) / (x + _PIVOT)
    square, odd, even = t * t, splat(0.0), splat(0.0)
    for high, low in _MILLS:
        odd, even = fma(odd, square, high), fma(even, square, low)
    return fma(odd, t, even) / (x + 1.0)


@inline
def gamma_excess(x: Vector) -> tuple[Vector, Vector, Vector]:
    """log gamma(x) - (x log x - x) for x > 0, and its two derivatives.

    Likelihoods written with this in place of log gamma lose no digits to large counts.
    """
    small = x < _SHIFT
    z = where(small, x + _SHIFT, x)
    inverse, log_z = 1.0 / z, log(z)
    square, value, slope, bend = inverse * inverse, splat(0.0), splat(0.0), splat(0.0)
    for a, b, c in _EXCESS:
        value, slope, bend = fma(value, square, a), fma(slope, square, b), fma(bend, square, c)
    value = fma(value, inverse, fma(log_z, -0.5, 0.5 * math.log(2 * math.pi)))
    slope, bend = fma(slope, square, inverse * -0.5), fma(bend, inverse, 0.5) * square
    if largest(where(small, 1.0, 0.0)) == 0.0:
        return value, slope, bend

    rising, first, second = x, splat(1.0), splat(0.0)  # x (x + 1) ... (z - 1), and its derivatives
    for k in range(1, _SHIFT):
        rising, first, second = rising * (x + k), fma(first, x + k, rising), fma(second, x + k, first * 2.0)
    first, second, log_x = first / rising, second / rising, log(x)
    return (
        where(small, value + (z * log_z - x * log_x - _SHIFT) - log(rising), value),
        where(small, slope + (log_z - log_x) - first, slope),
        where(small, bend + (inverse - 1.0 / x) + (first * first - second), bend),
    )


@inline
def factorial_excess(x: Vector) -> Vector:
    """log x! - (x log x - x) for x >= 0."""
    positive = where(x > 1e-300, x, 1.0)
    return where(x > 1e-300, gamma_excess(positive)[0] + log(positive), 0.0)
