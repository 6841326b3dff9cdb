"""Mixtures of distributions, many at once, which scipy.stats does not offer."""

import numbers
from collections.abc import Callable
from types import SimpleNamespace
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


def is_discrete(distribution: Any) -> bool:
    return hasattr(distribution, "pmf")


def as_frozen(distribution: Any) -> Any:
    """One of scipy's random variables, such as `stats.Normal`, under the names that frozen distributions use."""
    if not hasattr(distribution, "icdf"):
        return distribution
    discrete = any(kind.__name__ == "DiscreteDistribution" for kind in type(distribution).__mro__)
    names = {name: name for name in ("cdf", "mean", "support", "pmf" if discrete else "logpdf")}
    names |= {"sf": "ccdf", "ppf": "icdf", "isf": "iccdf", "std": "standard_deviation"}
    return SimpleNamespace(**{old: getattr(distribution, new) for old, new in names.items()})


class Assortment:
    """Distributions of any families, side by side on a last axis, to serve as the components of a `Mixture`."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts

    def __getattr__(self, name: str) -> Callable[..., Array]:
        """Each part's answer. An argument has a last axis of length one."""
        if name not in ("pdf", "logpdf", "pmf", "logpmf", "cdf", "sf", "ppf", "isf", "mean", "std"):
            raise AttributeError(name)
        return lambda *x: side_by_side([getattr(part, name)(*(each[..., 0] for each in x)) for part in self.parts])

    def support(self) -> tuple[Array, ...]:
        return tuple(side_by_side(ends) for ends in zip(*(part.support() for part in self.parts), strict=True))


def side_by_side(arrays: Any) -> Array:
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)


class Mixture:
    """An array of mixtures, with the methods of a frozen continuous scipy.stats distribution.

    `components` is such a distribution, or an `Assortment`. Its last axis runs over them, as does that of `weights`.
    """

    def __init__(self, weights: Array, components: Any) -> None:
        shape = np.broadcast_shapes(np.shape(weights), np.shape(components.cdf(np.zeros(1))))
        self.weights, self.components = np.broadcast_to(weights, shape), components

    def support(self) -> tuple[Array, Array]:
        (bottom, top), absent = self.components.support(), self.weights == 0
        return np.where(absent, np.inf, bottom).min(axis=-1), np.where(absent, -np.inf, top).max(axis=-1)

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

        if isinstance(parts, Assortment):
            return chosen(side_by_side([part.rvs(size=shape, random_state=generator) for part in parts.parts]))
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
        probability, (bottom, top) = np.asarray(probability, float), self.support()
        if np.isinf(bottom).any():
            bottom = inverse(probability[..., None]).min(axis=-1)
        low, mean = bottom - 1 + 0 * probability * self.cdf(0), np.nan_to_num(self.mean(), posinf=0.0, neginf=0.0)
        high = np.where(probability == (sign > 0), top, np.clip(np.ceil(mean), low + 1, top))
        while (short := (sign * (tail(high) - probability) < 0) & (high < top)).any():
            low, high = np.where(short, high, low), np.where(short, np.minimum(high + np.abs(high) + 1, top), high)
        while (moving := ((middle := np.floor((low + high) / 2)) > low) & (middle < high)).any():
            short = sign * (tail(middle) - probability) < 0
            low, high = np.where(moving & short, middle, low), np.where(moving & ~short, middle, high)
        return np.where((probability >= 0) & (probability <= 1) & ~np.isnan(low), high, np.nan)


class VectorMixture:
    """A mixture of multivariate scipy.stats distributions, whose weights are on the last axis."""

    def __init__(self, weights: Array, parts: list[Any]) -> None:
        self.weights, self.parts = weights, parts

    def _log_average(self, method: str, x: Any) -> Array:
        logs = side_by_side([getattr(part, method)(x) for part in self.parts])
        return np.asarray(logsumexp(logs, axis=-1, b=self.weights))

    def logpdf(self, x: Any) -> Array:
        return self._log_average("logpdf", x)

    def pdf(self, x: Any) -> Array:
        return np.asarray(np.exp(self.logpdf(x)))

    def logpmf(self, x: Any) -> Array:
        return self._log_average("logpmf", x)

    def pmf(self, x: Any) -> Array:
        return np.asarray(np.exp(self.logpmf(x)))

    def mean(self) -> Array:
        return average(self.weights[..., None, :], side_by_side([vector_mean(part) for part in self.parts]))


def is_multivariate(source: Any) -> bool:
    """Or a list of such distributions, which is how a model with keys gives them."""
    if isinstance(source, list):
        return bool(source) and all(map(is_multivariate, source))
    return not hasattr(source, "ppf") and (hasattr(source, "logpdf") or hasattr(source, "logpmf"))


def vector_mean(distribution: Any) -> Any:
    """scipy's multivariate distributions each give theirs in a different way."""
    if isinstance(distribution, list):  # one for each key
        return np.array([vector_mean(each) for each in distribution])
    if not hasattr(distribution, "mean"):  # a t
        return distribution.loc * (1.0 if distribution.df > 1 else np.nan)
    return distribution.mean() if callable(distribution.mean) else distribution.mean


def pick(weights: Array, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """Random places on the last axis of `weights`, whose other axes are the last of `shape`."""
    return np.asarray((generator.random((*shape, 1)) >= np.cumsum(weights, axis=-1)[..., :-1]).sum(axis=-1))


def location_scale(means: Array, scales: Array, freedom: Array | None) -> Any:
    """Frozen t distributions, or normal ones if there are no degrees of freedom."""
    from scipy import stats

    return stats.norm(means, scales) if freedom is None else stats.t(freedom, means, scales)


def are_numbers(labels: Any) -> bool:
    return all(isinstance(label, numbers.Real | np.bool_) for label in labels)


def class_chances(source: Any, classes: Any) -> Array:
    """The classes' probabilities, on the last axis: as given, from counts, or from a distribution of their numbers."""
    count = len(classes)
    if hasattr(source, "ppf"):
        if not is_discrete(source):
            raise ValueError("A continuous distribution gives no class probabilities.")
        chances = np.moveaxis(source.pmf(np.array(classes, float).reshape(-1, *(1,) * np.ndim(source.cdf(0)))), 0, -1)
    else:
        chances = np.asarray(vector_mean(source) if is_multivariate(source) else source)
    if chances.shape[-1:] != (count,) or chances.dtype.kind not in "biuf":
        raise ValueError(
            f"Expected {count} class probabilities on the last axis, not {chances.dtype} of shape {chances.shape}."
        )
    if (chances < 0).any() or (np.abs(chances.sum(axis=-1) - 1) > 1e-6).any():
        raise ValueError(f"The probabilities of the {count} classes must be at least 0, and sum to 1.")
    return np.asarray(chances, float)
