"""The fit of many classes, whose terms sum to zero over the classes."""

from functools import cached_property

import numpy as np

from fastprob_kernels.families import MULTINOMIAL
from fastprob_kernels.statistic import MEAN, WEIGHT, body
from fastprob_kernels.status import EMPTY, RANK, STATUS

from ..data.containers import Array
from .answers import Answers
from .fit import NewtonFit
from .likelihood import Likelihood
from .penalty import Penalty


class MultinomialFit(NewtonFit):
    """A record's body is the curvature's factor over the columns [1, x - mean], each with a term for every class."""

    @property
    def classes(self) -> int:
        return int(self.solutions.shape[1])

    @property
    def _factors(self) -> Array:
        terms = (self.features + 1) * self.classes
        factors = np.zeros((len(self.records), terms, terms))
        factors[(slice(None), *np.triu_indices(terms))] = self.records[:, body(self.features) :]
        factors *= np.sqrt(self.records[:, WEIGHT, None, None])
        factors[~(np.diagonal(factors, axis1=1, axis2=2) > 0).all(axis=1)] = np.diag(np.full(terms, np.nan))
        return factors

    @cached_property
    def centred_roots(self) -> Array:
        """By model, class and column of [1, x - mean]: a vector, whose products with the others are covariances."""
        roots = np.linalg.inv(self._factors).reshape(len(self.records), self.features + 1, self.classes, -1)
        roots[:, 0] *= self.centred
        return np.asarray((roots - roots.mean(axis=2, keepdims=True)).swapaxes(1, 2))

    @cached_property
    def roots(self) -> Array:
        """The same for the slopes, then the intercept."""
        level, slopes = self.centred_roots[:, :, 0], self.centred_roots[:, :, 1:]
        intercept = level - np.einsum("gj,gkjt->gkt", self.records[:, MEAN : MEAN + self.features], slopes)
        marks = np.broadcast_to(np.nan if self.penalty.l1 else self.identified, (len(level), self.features + 1))
        return np.asarray(np.concatenate([slopes, intercept[:, :, None]], axis=2) * marks[:, None, :, None])

    @cached_property
    def errors(self) -> Array:
        errors: Array = np.hypot.reduce(self.roots, axis=3)
        errors[..., -1] *= 1.0 if self.centred else np.nan
        return errors

    @cached_property
    def covariances(self) -> Array:
        return np.asarray(self.roots[:, :, :-1] @ self.roots[:, :, :-1].swapaxes(2, 3))

    @cached_property
    def effective_terms(self) -> Array:
        if self.penalty.l1:
            return super().effective_terms
        taken = np.nansum((np.sqrt(self.alpha) * self.errors[..., :-1]) ** 2, axis=(1, 2)) if self.alpha else 0.0
        return np.where(self.outcomes[:, STATUS] == EMPTY, 0.0, self.outcomes[:, RANK] * (self.classes - 1.0) - taken)

    @property
    def _log_determinant(self) -> Array:
        """Over an orthonormal basis of the terms that sum to zero."""
        basis = np.linalg.qr(np.eye(self.classes, self.classes - 1) - 1 / self.classes)[0]
        reduced = self._factors @ np.kron(np.eye(self.features + 1)[:, 1 - self.centred :], basis)
        return np.asarray(
            2 * np.log(np.abs(np.diagonal(np.linalg.qr(reduced, mode="r"), axis1=1, axis2=2))).sum(axis=1)
        )

    def prior_terms(self) -> tuple[Array, Array, Array]:
        held, ones = self.features * bool(self.alpha), np.full(len(self.records), self.classes - 1)
        energy = self.alpha * (self.solutions[..., :-2] ** 2).sum(axis=(1, 2))
        return energy, ones * held * np.log(self.alpha or 1.0), ones * (self.features + self.centred - held)


def new_fit(keys: Array | None, answers: Answers, likelihood: Likelihood, penalty: Penalty, centred: bool) -> NewtonFit:
    return (MultinomialFit if likelihood.kind == MULTINOMIAL else NewtonFit)(
        keys, answers, likelihood, penalty, centred
    )
