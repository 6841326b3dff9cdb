"""Elementary functions and error-free arithmetic on vectors."""

import math

import numpy as np

from .compiler import inline
from .simd import Vector, absolute, exact_fma, fma, maximum, minimum, or_bits, shift_bits, splat, where

ROUNDING = 2.0**-52  # of a value, relative to its size
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_INTEGERS = 2.0**52  # from here, a float's low bits count in ones
_EXP_EVEN = tuple(1 / math.factorial(k) for k in range(12, -1, -2))
_EXP_ODD = tuple(1 / math.factorial(k) for k in range(13, 0, -2))
_EXPM1_EVEN = tuple(1 / math.factorial(k) for k in range(14, 0, -2))
_ATANH = tuple(2 / k for k in range(21, 1, -2))


@inline
def _polynomial(x: Vector, c: tuple[float, ...]) -> Vector:
    """With the first seven coefficients, highest power first, by Estrin's scheme for its short chain."""
    square = x * x
    low, high = fma(fma(c[3], x, c[4]), square, fma(c[5], x, c[6])), fma(c[0], square, fma(c[1], x, c[2]))
    return fma(high, square * square, low)


@inline
def exp(x: Vector) -> Vector:
    """Below -708, where it would lose precision, it stays at exp(-708); above 709 it stays at exp(709)."""
    x = minimum(709.0, maximum(-708.0, x))
    biased = fma(x, 1 / math.log(2), _INTEGERS + 1023)
    k = biased - (_INTEGERS + 1023)
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    return fma(_polynomial(r * r, _EXP_ODD), r, _polynomial(r * r, _EXP_EVEN)) * shift_bits(biased, 52)


@inline
def expm1(x: Vector) -> Vector:
    series = fma(_polynomial(x * x, _EXPM1_EVEN), x, _polynomial(x * x, _EXP_ODD)) * x
    return where(absolute(x) < 0.4, series, exp(x) - 1.0)


@inline
def split(x: Vector) -> tuple[Vector, Vector]:
    """A whole k, and m in [1, 2), such that a finite x > 0 is m * 2**k."""
    subnormal = x < 2.0**-1022
    x = where(subnormal, x * 2.0**64, x)
    k = or_bits(shift_bits(x, -52), _INTEGERS) - where(subnormal, _INTEGERS + 1087, _INTEGERS + 1023)
    return k, or_bits(shift_bits(shift_bits(x, 12), -12), 1.0)


@inline
def log(x: Vector) -> Vector:
    """log(x) for finite x > 0."""
    k, m = split(x)
    high = m > math.sqrt(2)
    k, m = where(high, k + 1.0, k), where(high, m * 0.5, m)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    series = fma(fma(fma(_polynomial(z, _ATANH), z, _ATANH[7]), z, _ATANH[8]), z, _ATANH[9])
    return fma(k, _LN2_HIGH, fma(s, fma(series, z, 2.0), k * _LN2_LOW))


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x) for finite x >= 0."""
    rounded = x + 1.0
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@inline
def log_ratio(a: Vector, b: Vector, difference: Vector) -> Vector:
    """log(a / b) for positive a and b, accurate near zero if their difference is."""
    ratio, excess = a / b, difference / b
    return log(ratio) + where(absolute(excess) < 0.5, (excess - (ratio - 1.0)) * (2.0 - ratio), 0.0)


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
