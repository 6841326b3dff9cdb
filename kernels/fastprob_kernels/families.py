"""Likelihoods, each as one small vector function of the linear predictor."""

from .compiler import inline
from .simd import Vector, absolute, maximum, where
from .vecmath import exp_of_negative, log1p_of_fraction


@inline
def bernoulli(eta: Vector, sign: Vector) -> tuple[Vector, Vector, Vector]:
    """The loss, y - mean, and the root of the variance, for the logit link and sign = 2y - 1. Exact in both tails."""
    margin = sign * eta
    root_odds = exp_of_negative(maximum(-300.0, absolute(eta) * -0.5))
    odds = root_odds * root_odds
    likelier = 1.0 / (odds + 1.0)
    loss = log1p_of_fraction(odds) + maximum(0.0, 0.0 - margin)
    return loss, sign * where(margin > 0.0, odds * likelier, likelier), root_odds * likelier
