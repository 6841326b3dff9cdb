"""Every group's posterior under the learned prior, and what estimators show of that prior."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastprob_kernels.statistic import COUNT, LOG_WEIGHT, MEAN
from fastprob_kernels.status import EMPTY, NOT_CONVERGED, OK, RANK_DEFICIENT

from ..data.batch import Batch, Schema
from ..data.containers import Array
from ..estimator import LinearModel, Unseen, read_only
from ..fit import Fit
from .frame import Frame
from .marginal import LEAST_NOISE, Prior, deviance_parts, posterior, sweep
from .search import Found, mean_root, search

Pooling: TypeAlias = Literal["none", "partial"]
MOST_FEATURES = 50  # a sweep's cost grows as the fourth power of them


def check_pooling(pooling: Any) -> str:
    if not isinstance(pooling, str) or pooling not in ("none", "partial"):
        raise ValueError(f'pooling must be "none" or "partial", not {pooling!r}.')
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


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """The Gaussian that the groups' coefficients are drawn from. Terms are the intercept, if any, then the slopes."""

    mean: Array
    mean_se: Array
    covariance: Array  # may be singular
    noise_variance: float


class Learned(NamedTuple):
    """The outcome of a search, in its frame."""

    prior: Prior
    noise: float
    mean_root: Array  # a square root of the covariance of the mean's estimate, for unit noise
    converged: bool
    sweeps: int

    @staticmethod
    def of(found: Found) -> "Learned":
        prior, at, converged, sweeps = found
        return Learned(prior, at.noise, prior.basis @ mean_root(at.information), converged, sweeps)

    @staticmethod
    def nothing(terms: int, noise: float) -> "Learned":
        """For when there are no rows, or no terms."""
        return Learned(Prior(np.full(terms, np.nan), np.eye(terms), np.zeros(terms)), noise, np.eye(terms), True, 0)


class PooledFit(Fit):
    """`data` holds each group's record of [X, y], and `factors` the same in the frame."""

    noise_is_learned = True
    troubled = False  # the groups share one status, which is reported once, when the prior is learned

    def __init__(
        self, keys: Array | None, data: Array, centred: bool, frame: Frame, factors: Array, learned: Learned
    ) -> None:
        self.data, self.frame, self.factors, self.learned = data, frame, factors, learned
        self.count = float(data[:, COUNT].sum())
        solutions = frame.solutions(np.vstack([posterior(factors, learned.prior)[0], learned.prior.mean]))
        heads = np.zeros((len(solutions), MEAN + len(frame.centre)))
        heads[:-1, COUNT], heads[:, MEAN:] = data[:, COUNT], frame.centre
        self._with_population = heads, solutions if self.count else solutions * np.nan

        status = OK if frame.terms == len(frame.centre) - 1 + centred else RANK_DEFICIENT
        status = EMPTY if not self.count else status if learned.converged else NOT_CONVERGED
        outcomes = np.tile([status, frame.terms if self.count else 0, learned.sweeps], (len(data), 1))
        super().__init__(keys, heads[:-1], self._with_population[1][:-1], outcomes, 0.0, centred)

    def with_population(self) -> Fit:
        """For predicting: the groups' models, then one for any other key."""
        fit = copy.copy(self)
        fit.records, fit.solutions = self._with_population
        return fit

    @property
    def _noise(self) -> float:
        return self.learned.noise * self.frame.scale * self.frame.root_weight

    @cached_property
    def prior(self) -> LearnedPrior:
        terms, kept = self.frame.to_terms * self.learned.noise, slice(not self.centred, None)
        root, errors = terms[kept] @ self.learned.prior.root, np.hypot.reduce(terms @ self.learned.mean_root, axis=1)
        mean = np.roll(self._with_population[1][-1, 0, :-1], 1)
        with np.errstate(over="ignore"):
            covariance, noise = read_only(root @ root.T), float(np.square(self._noise))
        return LearnedPrior(read_only(mean[kept]), read_only((errors * self.frame.identified)[kept]), covariance, noise)

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        """The posterior's spread about the prior's mean, and the share of that mean's own error that a group keeps."""
        frame, design = self.frame, self.factors[:, :-1, :-1]
        roots, doubt = posterior(self.factors, self.learned.prior, with_roots=True)[1], self.learned.mean_root
        kept = doubt - roots @ ((design @ roots).swapaxes(1, 2) @ (design @ doubt))
        terms = np.roll(frame.to_terms * frame.identified[:, None], -1, axis=0) / (frame.scale * frame.root_weight)
        sizes = np.hypot.reduce(terms, axis=1)  # divided out, so that no square can overflow
        with np.errstate(invalid="ignore"):
            roots = terms / sizes[:, None] @ np.concatenate([roots, kept], axis=2)
            errors = np.sqrt(np.einsum("gjk,gjk->gj", roots, roots))
            slopes = roots[:, : self.features * correlations] / errors[:, : self.features * correlations, None]
        return errors * sizes * np.roll(frame.identified, -1), slopes @ slopes.swapaxes(1, 2)

    @property
    def noise(self) -> Array:
        return np.full((len(self.records), 1), self._noise)

    @property
    def noise_covariance(self) -> Array:
        return np.full((len(self.records), 1, 1), self.prior.noise_variance)

    @cached_property
    def log_likelihood(self) -> Array:
        """Of each group's y, with its coefficients integrated over the prior."""
        self._require_likelihood()
        log_determinants, squares = deviance_parts(self.factors, self.learned.prior)
        constant = self.data[:, COUNT] * (math.log(2 * math.pi) + 2 * math.log(self._noise)) - self.data[:, LOG_WEIGHT]
        return np.asarray(-0.5 * (constant + log_determinants + squares / self.learned.noise**2))

    @property
    def parameters(self) -> Array:
        """The prior's, shared out by rows, so that the groups' criteria add up to the whole model's."""
        terms = self.frame.terms
        return np.asarray((terms * (terms + 3) / 2 + self.noise_is_learned) * self.n_obs / max(self.count, 1))

    @property
    def bic(self) -> Array:
        return np.asarray(math.log(max(self.count, 1)) * self.parameters - 2 * self.log_likelihood)

    @property
    def test_freedom(self) -> None:
        return None

    def details(self) -> dict[str, Array]:
        return {"residual_std": self.noise}


def pool(keys: Array | None, records: Array, width: int, centred: bool) -> PooledFit:
    """Learn the prior and the noise from each group's record of [X, y]."""
    frame, counts = Frame.of(records, width, centred), records[:, COUNT]
    factors, terms, count = frame.factors(records), frame.terms, float(counts.sum())
    if not count or not terms:
        learned = Learned.nothing(terms, 1.0 if count else math.nan)
    else:
        # The search starts as if the groups' differences were all of y's spread, and their own residuals the noise.
        freedom, squares = np.maximum(counts - terms, 0).sum(), np.square(factors[:, -1, -1]).sum()
        noise = math.sqrt(squares / freedom + LEAST_NOISE**2) if freedom >= 1 else 1.0
        start = Prior(np.zeros(terms), np.eye(terms), np.full(terms, 1 / noise))
        learned = Learned.of(search(lambda prior: sweep(factors, prior, count), start, int((counts > 0).sum())))
        if freedom < 1 and learned.noise < 10 * LEAST_NOISE:  # so few rows that the likelihood has no maximum
            learned = learned._replace(noise=math.nan, converged=False)
    return PooledFit(keys, records, centred, frame, factors, learned)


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
