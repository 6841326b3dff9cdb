"""Partial pooling for the estimators that are fitted by Newton's method."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fastprob_kernels.families import BINOMIAL, GAUSSIAN, POISSON
from fastprob_kernels.links import CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT
from fastprob_kernels.newton_state import LOSS_SUM, MASS, MEASURES, Problem
from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT, body, record_size
from fastprob_kernels.status import SEPARATED, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..passes import reduce_to_factors
from ..pooling.fit import PooledFit, require_poolable
from ..pooling.frame import Frame
from ..pooling.marginal import Prior, Sweep, posterior
from ..pooling.population import LearnedPrior, Population
from ..pooling.search import search
from ..rows import IN_ORDER, ZERO, Rows
from ..soundness import require
from .answers import Answers
from .fit import NewtonFit
from .likelihood import Likelihood
from .newton import Task, fit_groups
from .penalty import NO_ROWS, Penalty
from .variational import Bound

# Under these links every predictor is allowed, as a Gaussian prior needs, and a group's posterior has one mode.
_LINKS = {GAUSSIAN: (IDENTITY,), BINOMIAL: (LOGIT, PROBIT, CLOGLOG), POISSON: (LOG,)}


class Pool(NamedTuple):
    """What a pooled fit holds besides the groups' answers."""

    prior: LearnedPrior
    solution: Array  # for a key that was not seen
    curvature: Array
    effective_terms: Array
    marginals: Array  # each group's log-likelihood; where the dispersion is known, less its value at the estimate

    @staticmethod
    def restore(saved: dict[str, Any], answers: Answers) -> "Pool":
        pool = Pool(**{**saved, "prior": LearnedPrior(*saved["prior"])})
        require(pool.solution, float, (1, *answers.solutions.shape[1:]))
        require(pool.curvature, float, (1, *answers.curvatures.shape[1:]))
        return pool


class PooledNewtonFit(PooledFit, NewtonFit):
    """Its curvatures are the inverses of the posteriors' covariances, which allow for the error of the prior's mean."""

    def __init__(self, keys: Array | None, answers: Answers, likelihood: Likelihood, centred: bool, pool: Pool) -> None:
        super().__init__(keys, answers, likelihood, Penalty(), centred)
        self.pool, self.prior, self.noise_is_learned = pool, pool.prior, likelihood.dispersed
        self.effective_terms = pool.effective_terms

    def with_population(self) -> "PooledNewtonFit":
        return self._with_population

    @cached_property
    def _with_population(self) -> "PooledNewtonFit":
        answers = self.answers._replace(
            solutions=np.concatenate([self.solutions, self.pool.solution]),
            outcomes=np.concatenate([self.outcomes, self.outcomes[:1]]),
            curvatures=np.concatenate([self.records, self.pool.curvature]),
        )
        return PooledNewtonFit(None, answers, self.likelihood, self.centred, self.pool)

    def of_keys(self, found: Array) -> "PooledNewtonFit":
        """A model for each of these positions, where -1 is the population."""
        answers = self._with_population.answers
        answers = answers._replace(
            solutions=answers.solutions[found], outcomes=answers.outcomes[found], curvatures=answers.curvatures[found]
        )
        return PooledNewtonFit(None, answers, self.likelihood, self.centred, self.pool)

    @property
    def log_likelihood(self) -> Array:
        return np.asarray(self.pool.marginals + (0.0 if self.likelihood.dispersed else super().log_likelihood))

    @cached_property
    def log_evidence(self) -> Array:
        return self.log_likelihood


def _require_support(penalty: Penalty, likelihood: Likelihood) -> None:
    if likelihood.link not in _LINKS.get(likelihood.kind, ()) or likelihood.dispersed != (likelihood.kind == GAUSSIAN):
        raise ValueError(
            'pooling="partial" takes two classes, or the family "gaussian" with the identity link, "binomial" with the '
            'logit, probit or cloglog link, or "poisson" with the log link.'
        )
    if penalty.alpha or penalty.l1 or penalty.jeffreys or penalty.has_rows:
        raise ValueError('pooling="partial" learns the prior, so prior and intercept_prior must be None.')


def _fit_as_one(
    batch: Batch, rows: Rows, responses: list[Numeric], problem: Problem, frame: Frame
) -> tuple[Array, bool]:
    """The frame's coefficients for one model of all the rows, and whether those are separated."""
    rows = rows.of([batch.X, *responses], batch.weights_left(*responses))  # rows with no key are left out too
    one = fit_groups(Task(rows.regrouped(ZERO, np.array([batch.rows]), IN_ORDER), problem, NO_ROWS))
    slopes, mean = one.solutions[0, 0, :-2], one.curvatures[0, MEAN : MEAN + frame.features]
    level = one.solutions[0, 0, -1] + slopes @ (frame.origin - mean)
    return frame.coefficients(np.append(level, slopes)), one.outcomes[0, STATUS] == SEPARATED


def _learn(bound: Bound, mean: Array, separated: bool, groups: int) -> Population:
    """Where all the rows together are separated the mean has no optimum, and stays at Firth's."""
    terms = len(mean)

    def holding_mean(prior: Prior) -> Sweep:
        at = bound.sweep(prior)
        return at._replace(score=np.zeros(terms), hessian=block_diag(2 * at.information, at.hessian[terms:, terms:]))

    start = Prior(mean, np.eye(terms), np.full(terms, terms**-0.5))
    found = search(holding_mean if separated else bound.sweep, start, groups, bound.problem.max_iter)
    population = Population.of(bound.frame, found)
    return population._replace(status=min(population.status, SEPARATED)) if separated else population


def _as_curvatures(population: Population, factors: Array, solutions: Array) -> Array:
    """Records like those of `fit_groups`. Each solution's predictor is moved from the centre to its record's mean."""
    frame, features = population.frame, population.frame.features
    nulls = np.broadcast_to(frame.nulls, (len(factors), *frame.nulls.shape))  # held at any finite strength
    roots = np.concatenate([frame.axes @ population.roots(factors) / frame.root_weight, nulls], axis=2)
    # Reversed, so that the covariance's root is upper triangular, and with it the curvature's.
    reversed_root = np.asarray(np.linalg.qr(roots[:, ::-1].swapaxes(1, 2), mode="r"))
    factor = np.linalg.inv(reversed_root.swapaxes(1, 2)[:, ::-1, ::-1])
    factor *= np.sign(np.diagonal(factor, axis1=1, axis2=2))[..., None]
    records, (i, j) = np.zeros((len(factors), record_size(features))), np.triu_indices(features)
    records[:, WEIGHT], factor = factor[:, 0, 0] ** 2, factor / factor[:, :1, :1]
    means = frame.origin + factor[:, 0, 1:]
    gaps = means - frame.origin
    records[:, MEAN : body(features)] = np.hstack([means, factor[:, 0, 1:] - gaps])
    records[:, body(features) :] = factor[:, i + 1, j + 1]
    solutions[:, 0, -1] += np.einsum("gj,gj->g", solutions[:, 0, :-2], gaps)
    return records


def pool_groups(
    batch: Batch, rows: Rows, responses: list[Numeric], problem: Problem, likelihood: Likelihood, penalty: Penalty
) -> PooledNewtonFit:
    """`responses` are y and any offset."""
    require_poolable(batch.schema)
    _require_support(penalty, likelihood)
    records = reduce_to_factors(rows)
    frame, counts = Frame.of(records, rows.width, batch.schema.features, problem.centred), records[:, COUNT]
    if likelihood.dispersed:
        factors = frame.factors(records)
        population = Population.of_least_squares(frame, factors, counts)
        means = population.prior.place(posterior(factors, population.prior, spread=False))[:, 0]
        residuals = factors[..., -1] - np.einsum("gij,gj->gi", factors[..., :-1], means)
        losses = np.square(residuals * frame.scale * frame.root_weight).sum(axis=1) / 2
        marginals = population.gaussian_likelihoods(factors, records)
    else:
        bound = Bound(rows, problem, frame := frame.of_predictor())
        if counts.any() and frame.terms:
            population = _learn(bound, *_fit_as_one(batch, rows, responses, problem, frame), int((counts > 0).sum()))
        else:
            population = Population.unlearned(frame, bool(counts.any()))
        marginals, losses = bound.by_group(population.prior)
        factors = bound.factors

    solutions = population.solutions(factors)
    curvatures = _as_curvatures(population, np.concatenate([factors, np.zeros_like(factors[:1])]), solutions)
    curvatures[:-1, COUNT], measures = counts, np.full((len(counts), MEASURES), np.nan)
    measures[:, LOSS_SUM], measures[:, MASS] = losses, records[:, WEIGHT]
    identified = np.roll(frame.identified, -1)[None]
    answers = Answers(solutions[:-1], population.outcomes(len(counts)), curvatures[:-1], measures, identified)
    roots = population.prior.place(posterior(factors, population.prior))[:, 1:].swapaxes(1, 2)
    effective = np.square(factors[:, :-1, :-1] @ roots).sum(axis=(1, 2))
    pool = Pool(population.described(), solutions[-1:], curvatures[-1:], effective, marginals)
    return PooledNewtonFit(batch.keys, answers, likelihood, problem.centred, pool)
