"""Mixtures of distributions, many at once, which scipy.stats does not offer."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from .data.containers import Array


def average(weights: Array, values: Array) -> Array:
    """Over the last axis. A value of no weight is ignored, even if it is infinite."""
    return np.asarray((weights * np.where(weights == 0, 0.0, values)).sum(axis=-1))


def mixed_std(weights: Array, means: Array, stds: Array) -> Array:
    """The standard deviation of a mixture of the components on the last axis."""
    spreads = np.hypot(stds, means - average(weights, means)[..., None])
    return np.asarray(np.hypot.reduce(np.sqrt(weights) * np.where(weights == 0, 0.0, spreads), axis=-1))


class Mixture:
    """An array of mixtures, with the methods of a frozen continuous scipy.stats distribution.

    `components` is such a distribution, whose last axis runs over the components, as does that of `weights`.
    """

    def __init__(self, weights: Array, components: Any) -> None:
        self.weights, self.components = np.broadcast_to(weights, np.shape(components.cdf(0))), components

    def _average(self, function: Any, x: Any) -> Array:
        return average(self.weights, function(np.asarray(x)[..., None]))

    def pdf(self, x: Any) -> Array:
        return self._average(self.components.pdf, x)

    def cdf(self, x: Any) -> Array:
        return self._average(self.components.cdf, x)

    def sf(self, x: Any) -> Array:
        return self._average(self.components.sf, x)

    def logpdf(self, x: Any) -> Array:
        return self._log_average(self.components.logpdf, x)

    def _log_average(self, function: Any, x: Any) -> Array:
        with np.errstate(divide="ignore"):
            logs = np.log(self.weights)
        return np.asarray(logsumexp(logs + function(np.asarray(x)[..., None]), axis=-1))

    def _invert(self, tail: Any, inverse: Any, sign: int, probability: Any) -> Array:
        """Newton's method on the log of the tail, or bisection, between the components' own quantiles."""
        quantiles = inverse(np.asarray(probability, float)[..., None])
        low, high, x = quantiles.min(axis=-1), quantiles.max(axis=-1), average(self.weights, quantiles)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            for step in range(200):
                mass = tail(x)
                excess = sign * np.log(mass / probability)
                low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
                newton = x - excess * mass / self.pdf(x)
                moving = (np.abs(excess) > 1e-13) & (newton != x) & (high > np.nextafter(low, np.inf))
                if not moving.any():
                    break
                trusted = (low < newton) & (newton < high) & (step < 30)
                x = np.where(moving, np.where(trusted, newton, (low + high) / 2), x)
        return x

    def ppf(self, probability: Any) -> Array:
        return self._invert(self.cdf, self.components.ppf, 1, probability)

    def isf(self, probability: Any) -> Array:
        return self._invert(self.sf, self.components.isf, -1, probability)

    def median(self) -> Array:
        return self.ppf(0.5)

    def interval(self, confidence: Any) -> tuple[Array, Array]:
        """With equal probability on either side."""
        if not np.all((np.asarray(confidence) >= 0) & (np.asarray(confidence) <= 1)):
            raise ValueError(f"confidence must be between 0 and 1, not {confidence!r}.")
        outside = (1 - np.asarray(confidence)) / 2
        return self.ppf(outside), self.isf(outside)

    def mean(self) -> Array:
        return average(self.weights, self.components.mean())

    def std(self) -> Array:
        return mixed_std(self.weights, self.components.mean(), self.components.std())

    def var(self) -> Array:
        return self.std() ** 2

    def rvs(self, size: Any = None, random_state: Any = None) -> Array:
        """As in scipy.stats, `size` is the shape of the result, and must end in that of the distributions."""
        generator = np.random.default_rng(random_state)
        shape = self.weights.shape[:-1] if size is None else np.broadcast_shapes(size)
        picks, parts = pick(self.weights, shape, generator)[..., None], self.components

        def chosen(parameter: Any) -> Array:
            return np.take_along_axis(np.broadcast_to(parameter, (*shape, self.weights.shape[-1])), picks, -1)[..., 0]

        named = {name: chosen(value) for name, value in parts.kwds.items()}
        return np.asarray(parts.dist.rvs(*map(chosen, parts.args), size=shape, random_state=generator, **named))


class CountMixture(Mixture):
    """The same for distributions on the integers, which have masses and no density."""

    def pmf(self, x: Any) -> Array:
        return self._average(self.components.pmf, x)

    def logpmf(self, x: Any) -> Array:
        return self._log_average(self.components.logpmf, x)

    def _invert(self, tail: Any, inverse: Any, sign: int, probability: Any) -> Array:
        """The least count that reaches the probability, by doubling and then bisection."""
        probability, (bottom, top) = np.asarray(probability, float), self.components.support()
        low, top = bottom.min(axis=-1) - 1 + 0 * probability * self.mean(), top.max(axis=-1)
        high = np.where(probability == (sign > 0), top, np.minimum(np.ceil(self.mean()), top)) + 0 * low
        while (short := (sign * (tail(high) - probability) < 0) & (high < top)).any():
            low, high = np.where(short, high, low), np.where(short, np.minimum(2 * high + 1, top), high)
        while (moving := ((middle := np.floor((low + high) / 2)) > low) & (middle < high)).any():
            short = sign * (tail(middle) - probability) < 0
            low, high = np.where(moving & short, middle, low), np.where(moving & ~short, middle, high)
        return np.where((probability >= 0) & (probability <= 1), high, np.nan)


def pick(weights: Array, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """Random places on the last axis of `weights`, whose other axes are the last of `shape`."""
    return np.asarray((generator.random((*shape, 1)) >= np.cumsum(weights, axis=-1)[..., :-1]).sum(axis=-1))


def location_scale(means: Array, scales: Array, freedom: Array | None) -> Any:
    """Frozen t distributions, or normal ones if there are no degrees of freedom."""
    from scipy import stats

    return stats.norm(means, scales) if freedom is None else stats.t(freedom, means, scales)
