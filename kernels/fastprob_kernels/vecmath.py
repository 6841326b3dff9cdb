"""Elementary functions and error-free arithmetic on vectors."""

import math

import numpy as np

from .compiler import inline
from .simd import Vector, exact_fma, fma, maximum, or_bits, shift_bits, splat, where

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_INTEGERS = 2.0**52  # from here, a float's low bits count in ones
_EXP_EVEN = tuple(1 / math.factorial(k) for k in range(12, -1, -2))
_EXP_ODD = tuple(1 / math.factorial(k) for k in range(13, 0, -2))
_ATANH = tuple(2 / k for k in range(21, 1, -2))


@inline
def _horner7(x: Vector, c: tuple[float, ...]) -> Vector:
    return fma(fma(fma(fma(fma(fma(c[0], x, c[1]), x, c[2]), x, c[3]), x, c[4]), x, c[5]), x, c[6])


@inline
def exp_of_negative(x: Vector) -> Vector:
    """exp(x) for x <= 0. Below -708, where it would lose precision, it stays at exp(-708)."""
    x = maximum(-708.0, x)
    biased = fma(x, 1 / math.log(2), _INTEGERS + 1023)
    k = biased - (_INTEGERS + 1023)
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    return fma(_horner7(r * r, _EXP_ODD), r, _horner7(r * r, _EXP_EVEN)) * shift_bits(biased, 52)


@inline
def _log_from_ratio(k: Vector, s: Vector) -> Vector:
    """log(2**k * (1 + s) / (1 - s)) for |s| <= 0.172."""
    z = s * s
    series = fma(fma(fma(_horner7(z, _ATANH), z, _ATANH[7]), z, _ATANH[8]), z, _ATANH[9])
    return fma(k, _LN2_HIGH, fma(s, fma(series, z, 2.0), k * _LN2_LOW))


@inline
def log(x: Vector) -> Vector:
    """log(x) for finite x > 0."""
    subnormal = x < 2.0**-1022
    x = where(subnormal, x * 2.0**64, x)
    k = or_bits(shift_bits(x, -52), _INTEGERS) - where(subnormal, _INTEGERS + 1087, _INTEGERS + 1023)
    m = or_bits(shift_bits(shift_bits(x, 12), -12), 1.0)
    high = m > math.sqrt(2)
    m = where(high, m * 0.5, m)
    return _log_from_ratio(where(high, k + 1.0, k), (m - 1.0) / (m + 1.0))


@inline
def log1p_of_fraction(x: Vector) -> Vector:
    """log(1 + x) for 0 <= x <= 1."""
    k = where(x > math.sqrt(2) - 1, 1.0, 0.0)
    return _log_from_ratio(k, (x - k) / (x + 2.0 + k))


@inline
def power_of_two_below(x: float) -> float:
    return float(np.int64(np.float64(x).view(np.int64) & (0x7FF << 52)).view(np.float64))


@inline
def two_sum(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The rounded sum and its rounding error. Floats will do as well as vectors."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@inline
def add_product(high: Vector, low: Vector, a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """(high + low) + a * b in twice the precision."""
    product = a * b
    high, error = two_sum(high, product)
    return high, low + (error + exact_fma(a, b, splat(0.0) - product))
