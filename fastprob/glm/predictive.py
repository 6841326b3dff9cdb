"""The distribution of a new y: the family's, mixed over a grid on the Laplace posterior of eta."""

import warnings
from typing import Any

import numpy as np
from scipy import stats

from fastprob_kernels.families import BINOMIAL, GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, POISSON, STUDENT
from fastprob_kernels.links import IDENTITY

from ..data.containers import Array
from ..distributions import CountMixture, Mixture, location_scale
from ..status import FitWarning
from .fit import NewtonFit

_REACH, _FEWEST_POINTS, _MOST_POINTS = 7.0, 25, 2**16
_MOST_VALUES = 2**25


def _given_means(fit: NewtonFit, picks: Array, means: Array, weights: Array) -> Any:
    """Frozen distributions, by row and point."""
    likelihood, noise = fit.likelihood, fit.dispersion[picks, None] / weights[:, None]
    if likelihood.kind == GAUSSIAN:
        return stats.norm(means, np.sqrt(noise))
    if likelihood.kind == STUDENT:
        return stats.t(likelihood.power, means, fit.scales[picks, None])
    if likelihood.kind == BINOMIAL:
        return stats.binom(weights[:, None], means)
    means = np.clip(means, 1e-100, 1e100)
    if likelihood.kind == GAMMA:
        return stats.gamma(1 / noise, scale=means * noise)
    if likelihood.kind == INVERSE_GAUSSIAN:
        return stats.invgauss(means * noise, scale=1 / noise)
    if likelihood.kind == NEGATIVE_BINOMIAL:
        theta = np.minimum(fit.scales[picks, None], 1e8 * means)  # past that, scipy's probability rounds to one
        return stats.nbinom(theta, theta / (theta + means))
    if likelihood.kind == POISSON and not likelihood.dispersed:
        return stats.poisson(means)
    raise ValueError("This Tweedie distribution has no closed form; predict_interval gives intervals for its mean.")


def predictive(fit: NewtonFit, picks: Array, etas: Array, spreads: Array, weights: Array) -> Any:
    """Row i belongs to the model picks[i], and its eta has this mean and standard deviation."""
    likelihood = fit.likelihood
    if likelihood.kind == BINOMIAL and (weights % 1).any():
        raise ValueError("sample_weight must hold whole numbers of trials.")
    if likelihood.kind == GAUSSIAN and likelihood.link == IDENTITY:
        freedom = None if fit.test_freedom is None else fit.test_freedom[picks]
        return location_scale(etas, np.hypot(spreads, fit.noise[picks, 0] / np.sqrt(weights)), freedom)

    def at(points: Array) -> Any:
        means = likelihood.nearest_mean(etas[:, None] + spreads[:, None] * points, etas[:, None])
        return _given_means(fit, picks, means, weights)

    # Neighbouring components must overlap, so the grid is finer where eta's doubt outweighs the noise.
    probe = at(np.array([0.0, 1.0, 2.0, -1.0]))
    with np.errstate(all="ignore"):
        middles = np.nan_to_num(probe.median() if likelihood.kind == STUDENT else probe.mean())
        noise = fit.scales[picks, None] if likelihood.kind == STUDENT else np.maximum(probe.std(), 1e-300)
        strides = np.abs(middles - np.roll(middles, -1, axis=1)) / np.maximum(noise, np.roll(noise, -1, axis=1))
    stride = np.nanmax(strides[:, [0, 1, 3]], initial=0.0)
    if _FEWEST_POINTS * len(etas) > _MOST_VALUES:
        raise ValueError(
            f"X has {len(etas):,} rows; predictive takes at most {_MOST_VALUES // _FEWEST_POINTS:,} at a time."
        )
    count = int(np.clip(6 * _REACH * stride, _FEWEST_POINTS, min(_MOST_POINTS, _MOST_VALUES // max(len(etas), 1)))) | 1
    if count < 2 * _REACH * stride:
        warnings.warn(
            "Some row's mean is so much less certain than its noise that the predictive's density is lumpy, though its "
            "quantiles and moments hold. Fewer rows at a time get a finer grid.",
            FitWarning,
            stacklevel=3,
        )
    points = np.linspace(-_REACH, _REACH, count)
    density = np.exp(-(points**2) / 2)
    counts = likelihood.kind in (BINOMIAL, POISSON, NEGATIVE_BINOMIAL)
    return (CountMixture if counts else Mixture)(density / density.sum(), at(points))
