"""Sets of Gaussians solved from records of factors, with a full covariance or one of low rank plus noise."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from fastprob_kernels import gaps
from fastprob_kernels.design import RANK_TOLERANCE
from fastprob_kernels.host import LANES
from fastprob_kernels.statistic import MEAN, WEIGHT, body
from fastprob_kernels.status import EMPTY, OK, RANK, RANK_DEFICIENT
from fastprob_kernels.vecmath import ROUNDING

from ..data.containers import Array
from ..linear.fit import solve
from ..moments import square_positions
from ..parallel import share


class Gaussians(ABC):
    """Every array has a leading axis of models. None of them changes, and an empty model's are finite."""

    def __init__(self, keys: Array | None, records: Array, width: int, components: int) -> None:
        self.keys, self.records, self.width, self.components = keys, records, width, components
        self.empty = ~(records[:, WEIGHT] > 0)

    @property
    @abstractmethod
    def ranks(self) -> Array:
        """Of the covariances."""

    @property
    @abstractmethod
    def roots(self) -> Array:
        """Matrices A, not always square, for which A'A is the covariance."""

    @property
    @abstractmethod
    def metric(self) -> tuple[Array, Array]:
        """The `matrices` and `spreads` of the kernel `distances`."""

    @property
    @abstractmethod
    def log_volumes(self) -> Array:
        """Half the log determinant."""

    @property
    @abstractmethod
    def narrowest(self) -> Array:
        """By column, a lower bound on its standard deviation once the columns before it are known."""

    @abstractmethod
    def deviations(self, models: Array, count: int, rng: np.random.Generator) -> Array:
        """Draws about the mean, by model, draw and column."""

    @abstractmethod
    def fill(self, values: Array, errors: Array, models: Array) -> int:
        """As the kernels in `gaps`."""

    @cached_property
    def means(self) -> Array:
        """Each mean, and its rounding error."""
        return self.records[:, MEAN : body(self.width)].reshape(-1, 2, self.width).copy()

    @cached_property
    def statuses(self) -> Array:
        return np.where(self.empty, EMPTY, np.where(self.ranks < self.width, RANK_DEFICIENT, OK))

    @cached_property
    def log_peaks(self) -> Array:
        """The log density at the mean."""
        with np.errstate(divide="ignore"):
            return np.asarray(-self.log_volumes - self.width / 2 * np.log(2 * np.pi))

    @cached_property
    def covariances(self) -> Array:
        return np.asarray(self.roots.mT @ self.roots)

    @cached_property
    def lower(self) -> Array:
        """The lower-triangular factor of the rows' own covariance."""
        return np.tril(self.records.take(square_positions(self.width), axis=1))

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """The rows' standard deviations along their principal axes, largest first, and those axes.

        Where the spread is only rounding error the axis is arbitrary, and both are zero.
        """
        # Few rows of many columns leave most of a factor as rounding error, which need not be decomposed.
        sizes = np.abs(self.lower)
        used = np.flatnonzero((sizes > 64 * ROUNDING * sizes.max(axis=2, keepdims=True)).any(axis=(0, 1)))
        height = max(used.max(initial=0) + 1, self.components)
        _, spreads, axes = np.linalg.svd(self.lower.mT[:, :height], full_matrices=False)
        rounding = ROUNDING * (np.abs(axes) @ np.abs(self.means[:, 0, :, None]))[..., 0]
        real = spreads > RANK_TOLERANCE * spreads[:, :1] + rounding
        largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=2, keepdims=True), axis=2)
        return spreads * real, axes * (np.sign(largest) * real[..., None])

    @cached_property
    def axes(self) -> Array:
        return np.ascontiguousarray(self.spectrum[1][:, : self.components])

    @cached_property
    def noises(self) -> Array:
        """The root mean square of the spreads along the axes that are left out."""
        lengths = np.hypot.reduce(self.spectrum[0][:, self.components :], axis=1, initial=0)
        return np.asarray(lengths / np.sqrt(max(self.width - self.components, 1)))

    def only(self, models: Array, least: int) -> Array:
        """These positions, with -1 in place of models whose status is worse than `least`."""
        usable = models >= 0
        usable[usable] = self.statuses[models[usable]] >= least
        return np.where(usable, models, -1)

    def marginal(self, columns: Array) -> "FullGaussians":
        return self._derive(self.means[..., columns], self.roots[..., columns])

    def conditional(self, values: Array, columns: Array) -> "FullGaussians":
        """Of these columns, which are NaN in `values`, given the others. There is a row for each model."""
        full = self if isinstance(self, FullGaussians) else self.marginal(np.arange(self.width))
        shifts, roots = np.empty_like(values), np.zeros((len(values), self.width, self.width))
        share(gaps.condition, (values, shifts, roots, full.means, *full.scaled), (), 50.0 + self.width**3 / 4)
        if not np.isfinite(shifts).all():
            raise ValueError("given has values so large that the conditional mean overflows.")
        high, low = self.means[:, 0], self.means[:, 1] + shifts
        means = np.stack([high + low, low - ((high + low) - high)], axis=1)
        return self._derive(means[..., columns], roots[..., columns])

    def _derive(self, means: Array, roots: Array) -> "FullGaussians":
        width, factors = roots.shape[2], np.linalg.qr(roots, mode="r")
        factors *= np.copysign(1.0, np.diagonal(factors, axis1=1, axis2=2))[..., None]
        parts = self.records[:, :MEAN], means.reshape(-1, 2 * width), factors[:, *np.triu_indices(width)]
        return FullGaussians(self.keys, np.ascontiguousarray(np.hstack(parts)), width, width)


class FullGaussians(Gaussians):
    @cached_property
    def ranks(self) -> Array:
        """By the test that regressions apply to their features, less the intercept."""
        outcomes = solve(self.records, self.width, self.width, 0.0, True)[1]
        return np.where(self.empty, 0, outcomes[:, RANK] - 1)

    @property
    def roots(self) -> Array:
        return self.lower.mT

    @property
    def metric(self) -> tuple[Array, Array]:
        return self.lower, np.empty((0, 0))

    @property
    def log_volumes(self) -> Array:
        return np.asarray(np.log(self.narrowest).sum(axis=1))

    @property
    def narrowest(self) -> Array:
        return np.diagonal(self.lower, axis1=1, axis2=2)

    @cached_property
    def scaled(self) -> tuple[Array, Array, Array]:
        """The `factors`, `scales` and `floors` of the kernel `fill_gaps`."""
        scales = np.hypot.reduce(self.lower, axis=2, initial=0)
        scales[scales == 0] = 1.0
        factors = np.zeros((len(scales), self.width, self.width + -self.width % LANES))
        factors[..., : self.width] = self.roots / scales[:, None]
        floors = 100 * RANK_TOLERANCE + 4 * ROUNDING * np.abs(self.means[:, 0]) / scales
        return factors, scales, np.where(self.statuses[:, None] == OK, 0.0, floors)

    def deviations(self, models: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.standard_normal((len(models), count, self.width)) @ self.roots[models])

    def fill(self, values: Array, errors: Array, models: Array) -> int:
        cost = self.width * (10.0 + 0.02 * self.width**2)
        return share(gaps.fill_gaps, (values, errors, models), (self.means, *self.scaled), cost)


class LowRankGaussians(Gaussians):
    """Probabilistic PCA: the rows' covariance along the leading axes, and one noise variance along all the others."""

    @cached_property
    def ranks(self) -> Array:
        """Full if the leading axes all have spread, and some is left over for noise."""
        real = self.spectrum[0] > 0
        return np.where(real[:, : self.components].all(axis=1) & (self.noises > 0), self.width, real.sum(axis=1))

    @cached_property
    def loadings(self) -> Array:
        spreads, noises = self.spectrum[0][:, : self.components], self.noises[:, None]
        return np.asarray(self.axes * (np.sqrt(np.fmax(spreads - noises, 0)) * np.sqrt(spreads + noises))[..., None])

    @property
    def roots(self) -> Array:
        return np.concatenate([self.loadings, self.noises[:, None, None] * np.eye(self.width)], axis=1)

    @cached_property
    def metric(self) -> tuple[Array, Array]:
        return self.axes, np.column_stack([self.spectrum[0][:, : self.components], self.noises])

    @property
    def log_volumes(self) -> Array:
        logs = np.log(self.metric[1])
        return np.asarray(logs[:, :-1].sum(axis=1) + (self.width - self.components) * logs[:, -1])

    @property
    def narrowest(self) -> Array:
        return self.noises[:, None]

    def deviations(self, models: Array, count: int, rng: np.random.Generator) -> Array:
        latent = rng.standard_normal((len(models), count, self.components))
        noise = rng.standard_normal((len(models), count, self.width))
        return np.asarray(latent @ self.loadings[models] + noise * self.noises[models, None, None])

    @cached_property
    def _loadings_per_noise(self) -> Array:
        return np.asarray(self.loadings / np.where(self.statuses == OK, self.noises, 1.0)[:, None, None])

    def fill(self, values: Array, errors: Array, models: Array) -> int:
        whole = self.means, self._loadings_per_noise, self.noises
        cost = 100.0 + self.width * (2.0 + self.components) ** 2 / 4
        return share(gaps.fill_gaps_of_low_rank, (values, errors, self.only(models, OK)), whole, cost)
