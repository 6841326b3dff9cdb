"""A learned prior, and the posteriors that follow from it. Groups are given as their factors in its frame."""

import math
from typing import NamedTuple

import numpy as np

from fastprob_kernels.statistic import COUNT, LOG_WEIGHT
from fastprob_kernels.status import EMPTY, NOT_CONVERGED, OK, RANK_DEFICIENT

from ..data.containers import Array
from ..estimator import read_only
from .frame import Frame
from .marginal import LEAST_NOISE, Prior, deviance_parts, pairs, posterior, sweep
from .search import Found, mean_root, search

MOST_SWEEPS = 300  # for least squares, where they are cheap
_FIRM_NOISE = 8  # degrees of freedom; with fewer, the noise's variance is within two standard errors of zero


class LearnedPrior(NamedTuple):
    """The Gaussian that the groups' coefficients are drawn from. Terms are the intercept, if any, then the slopes."""

    mean: Array
    mean_se: Array
    covariance: Array  # may be singular
    noise_std: float

    @property
    def noise_variance(self) -> float:
        return self.noise_std * self.noise_std


def _noise_freedom(factors: Array, prior: Prior, count: float) -> float:
    """The number of residuals that would say as much about the noise as the rows do, with the covariance unknown.

    This is twice the expected information about the noise's log variance, less what a change of covariance can mimic.
    """
    design, (i, k), pair = factors[:, :-1, :-1] @ prior.basis, np.tril_indices(len(prior.mean)), pairs(len(prior.mean))
    axes, reaches, _ = np.linalg.svd(design * prior.spreads)
    shares = 1 / (1 + reaches**2)  # the noise's part of a group's variance, along each of those axes
    whitened = np.sqrt(shares)[..., None] * (axes.swapaxes(1, 2) @ design)
    informations = (whitened.swapaxes(1, 2) @ whitened)[:, i, k]
    products, overlaps = informations.T @ informations, np.einsum("gr,gri,grk->ik", shares, whitened, whitened)[i, k]
    normal = (products[pair[i][:, i], pair[k][:, k]] + products[pair[i][:, k], pair[k][:, i]]) / 2
    return float(count - (1 - shares**2).sum() - overlaps @ np.linalg.lstsq(normal, overlaps, rcond=1e-13)[0])


class Population(NamedTuple):
    frame: Frame
    prior: Prior
    noise: float
    mean_root: Array  # a square root of the covariance of the mean's estimate, for unit noise
    status: int
    sweeps: int

    @staticmethod
    def of(frame: Frame, found: Found) -> "Population":
        prior, at, converged, sweeps = found
        status = RANK_DEFICIENT if frame.terms < frame.features + frame.centred else OK
        doubt = prior.basis @ mean_root(at.information)
        return Population(frame, prior, at.noise, doubt, status if converged else NOT_CONVERGED, sweeps)

    @staticmethod
    def unlearned(frame: Frame, has_rows: bool) -> "Population":
        """For when there are no rows, or no terms."""
        terms, noise, status = frame.terms, *((1.0, RANK_DEFICIENT) if has_rows else (math.nan, EMPTY))
        return Population(
            frame, Prior(np.zeros(terms), np.eye(terms), np.zeros(terms)), noise, np.eye(terms), status, 0
        )

    @staticmethod
    def of_least_squares(frame: Frame, factors: Array, counts: Array) -> "Population":
        terms, count = frame.terms, float(counts.sum())
        if not count or not terms:
            return Population.unlearned(frame, count > 0)
        # The search starts as if the groups' differences were all of y's spread, and their own residuals the noise.
        freedom, squares = np.maximum(counts - terms, 0).sum(), np.square(factors[:, -1, -1]).sum()
        noise = math.sqrt(squares / freedom + LEAST_NOISE**2) if freedom >= 1 else 1.0
        start = Prior(np.zeros(terms), np.eye(terms), np.full(terms, 1 / noise))
        found = search(lambda prior: sweep(factors, prior, count), start, int((counts > 0).sum()), MOST_SWEEPS)
        result = Population.of(frame, found)
        if freedom < _FIRM_NOISE:  # the groups' own residuals are too few, but their differences may help
            freedom = _noise_freedom(factors, found.prior, count)
        unbounded = result.noise < 10 * LEAST_NOISE  # the groups' own terms fit every row
        if unbounded or freedom < 0.5:
            return result._replace(noise=math.nan, status=NOT_CONVERGED)
        return result._replace(status=NOT_CONVERGED) if freedom < _FIRM_NOISE else result

    @property
    def noise_std(self) -> float:
        """In the units of y, for a row of weight 1."""
        return self.noise * self.frame.scale * self.frame.root_weight

    def outcomes(self, groups: int) -> Array:
        return np.tile([self.status, self.frame.terms * (self.status != EMPTY), self.sweeps], (groups, 1))

    def _as_solutions(self, coefficients: Array) -> Array:
        return self.frame.solutions(coefficients) + (math.nan if self.status == EMPTY else 0.0)

    def solutions(self, factors: Array) -> Array:
        """Each group's posterior mean, then the prior's."""
        means = self.prior.place(posterior(factors, self.prior, spread=False))[:, 0]
        return self._as_solutions(np.vstack([means, self.prior.mean]))

    def roots(self, factors: Array) -> Array:
        """Of each posterior's covariance, for unit noise: about the prior's mean, and from that mean's own error."""
        design, roots = factors[:, :-1, :-1], self.prior.place(posterior(factors, self.prior))[:, 1:].swapaxes(1, 2)
        kept = self.mean_root - roots @ ((design @ roots).swapaxes(1, 2) @ (design @ self.mean_root))
        return np.concatenate([roots, kept], axis=2)

    def gaussian_likelihoods(self, factors: Array, records: Array) -> Array:
        """The log density of each group's y, with its coefficients integrated over the prior."""
        log_determinants, squares = deviance_parts(factors, self.prior)
        constant = records[:, COUNT] * (math.log(2 * math.pi) + 2 * math.log(self.noise_std)) - records[:, LOG_WEIGHT]
        return np.asarray(-0.5 * (constant + log_determinants + squares / self.noise**2))

    def described(self) -> LearnedPrior:
        terms, kept = self.frame.to_terms * self.noise, slice(not self.frame.centred, None)
        mean, root = np.roll(self._as_solutions(self.prior.mean[None])[0, 0, :-1], 1), terms[kept] @ self.prior.root
        errors = np.hypot.reduce(terms @ self.mean_root, axis=1) * self.frame.identified
        with np.errstate(over="ignore"):
            covariance = root @ root.T
        return LearnedPrior(read_only(mean[kept]), read_only(errors[kept]), read_only(covariance), self.noise_std)
