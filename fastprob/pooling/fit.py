"""Fits under a learned prior, and what estimators show of them."""

import copy
import math
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from fastprob_kernels.statistic import COUNT, MEAN
from fastprob_kernels.status import RANK

from ..data.batch import Batch
from ..data.containers import Array
from ..data.schema import Schema
from ..estimator import LinearModel
from ..fit import Fit
from ..parameters import Unseen
from .frame import Frame
from .population import LearnedPrior, Population

Pooling: TypeAlias = Literal["none", "partial"]
MOST_FEATURES = 50  # a sweep's cost grows as the fourth power of them


def check_pooling(pooling: Any, robust: bool = False) -> str:
    if not isinstance(pooling, str) or pooling not in ("none", "partial"):
        raise ValueError(f'pooling must be "none" or "partial", not {pooling!r}.')
    if robust and pooling == "partial":
        raise ValueError('With pooling="partial" the errors are the posterior\'s, so cov_type must be "classical".')
    return pooling


def require_poolable(schema: Schema) -> None:
    if not schema.grouped:
        raise ValueError('pooling="partial" learns a prior from groups of rows: pass by=, or key= to learn_one.')
    if schema.outputs and len(schema.outputs) > 1:
        raise ValueError(f'pooling="partial" takes one output, but y has {len(schema.outputs)}; fit a model to each.')
    if schema.features > MOST_FEATURES:
        raise ValueError(
            f'pooling="partial" learns a covariance for every pair of terms, and takes at most {MOST_FEATURES} '
            f"features; X has {schema.features}."
        )


class PooledFit(Fit):
    """Its models are the groups' posteriors. They share one status, and each group's likelihood is its marginal one."""

    prior: LearnedPrior
    noise_is_learned: bool
    error_kind = "posterior"
    test_freedom = None

    def with_population(self) -> Fit:
        """For predicting: the groups' models, then one for any other key."""
        raise NotImplementedError

    @property
    def noise(self) -> Array:
        return np.full((len(self.records), 1), self.prior.noise_std)

    @property
    def _count(self) -> int:
        return max(int(self.n_obs.sum()), 1)

    @property
    def parameters(self) -> Array:
        """The prior's, shared out by rows, so that the groups' criteria add up to the whole model's."""
        rank = self.outcomes[:, RANK]
        return np.asarray((rank * (rank + 3) / 2 + self.noise_is_learned) * self.n_obs / self._count)

    @property
    def bic(self) -> Array:
        return np.asarray(math.log(self._count) * self.parameters - 2 * self.log_likelihood)


class PooledLeastSquares(PooledFit):
    """Learns the prior and the noise from `data`, each group's record of [X, y]."""

    noise_is_learned = True
    troubled = False  # the status is reported whenever the prior is learned

    def __init__(self, keys: Array | None, data: Array, width: int, centred: bool) -> None:
        frame = Frame.of(data, width, width - 1, centred)
        self.data, self.factors = data, frame.factors(data)
        self.population = population = Population.of_least_squares(frame, self.factors, data[:, COUNT])
        self.prior, solutions = population.described(), population.solutions(self.factors)
        heads = np.zeros((len(solutions), MEAN + width))
        heads[:-1, COUNT], heads[:, MEAN:] = data[:, COUNT], frame.centre
        self._with_population = heads, solutions
        super().__init__(keys, heads[:-1], solutions[:-1], population.outcomes(len(data)), 0.0, centred)

    def with_population(self) -> Fit:
        fit = copy.copy(self)
        fit.records, fit.solutions = self._with_population
        return fit

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        frame, wanted = self.population.frame, self.features * correlations
        terms = np.roll(frame.to_terms * frame.identified[:, None], -1, axis=0) / (frame.scale * frame.root_weight)
        sizes = np.hypot.reduce(terms, axis=1)  # divided out, so that no square can overflow
        with np.errstate(invalid="ignore"):
            roots = terms / sizes[:, None] @ self.population.roots(self.factors)
            errors = np.sqrt(np.einsum("gjk,gjk->gj", roots, roots))
            slopes = roots[:, :wanted] / errors[:, :wanted, None]
        return errors * sizes * np.roll(frame.identified, -1), slopes @ slopes.swapaxes(1, 2)

    @property
    def noise_covariance(self) -> Array:
        return self.noise[..., None] ** 2

    @cached_property
    def log_likelihood(self) -> Array:
        self._require_likelihood()
        return self.population.gaussian_likelihoods(self.factors, self.data)

    def details(self) -> dict[str, Array]:
        return {"residual_std": self.noise}


class Poolable(LinearModel):
    """An estimator whose `_fit` is a `PooledFit` if its `pooling` is "partial"."""

    pooling: Pooling

    def _models(self, batch: Batch, fitted: tuple[Fit, Array | None], unseen: Unseen | None) -> tuple[Fit, Array]:
        fit, found = fitted
        if isinstance(fit, PooledFit) and found is not None:
            fitted = fit.with_population(), np.where(found < 0, len(fit.records), found)
        return super()._models(batch, fitted, unseen)

    @property
    def prior_(self) -> LearnedPrior:
        """What the groups have in common: `mean`, `mean_se`, `covariance` and `noise_variance`."""
        if not isinstance(fit := self._fit, PooledFit):
            raise AttributeError('prior_ exists for a model fitted with pooling="partial".')
        return fit.prior
