"""Likelihoods, each as one small vector function of the linear predictor."""

from .compiler import inline
from .simd import Vector, absolute, maximum, where
from .vecmath import exp_of_negative


@inline
def bernoulli(eta: Vector, sign: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """For the logit link and sign = 2y - 1: a, b, y - mean and the root of the variance, all exact in both tails.

    The loss is a + log(1 + b). It comes in two parts so that many rows can share one logarithm.
    """
    margin = sign * eta
    root_odds = exp_of_negative(maximum(-300.0, absolute(eta) * -0.5))
    odds = root_odds * root_odds
    likelier = 1.0 / (odds + 1.0)
    residual = sign * where(margin > 0.0, odds * likelier, likelier)
    return maximum(0.0, 0.0 - margin), odds, residual, root_odds * likelier
