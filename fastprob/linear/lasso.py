"""Lasso and ElasticNet."""

import math
import numbers
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastprob_kernels.lasso import solve_elastic_net
from fastprob_kernels.statistic import MEAN, WEIGHT
from fastprob_kernels.status import ITERATIONS, STATUS

from ..data.batch import Missing
from ..data.containers import Array
from ..estimator import LinearModel, Unseen, check_number
from ..moments import square_positions
from ..parallel import share
from ..passes import solve_cost
from ..status import name_statuses, warn_of
from ..stream import Stream
from .base import GaussianLinearModel
from .fit import LeastSquaresFit, solve


class Problem(NamedTuple):
    """An elastic net, all but its data and its alpha."""

    features: int
    width: int
    centred: bool
    l1_ratio: float
    max_iter: int

    def cost(self, steps: int) -> float:
        return (self.width - self.features) * (8.0 + steps) * solve_cost(self.width)

    def solve(self, records: Array, alphas: Array) -> tuple[Array, Array]:
        """Solutions and outcomes, by record and then by each of its `alphas`."""

        def follow(records: Array, alphas: Array, solutions: Array, outcomes: Array) -> int:
            results = solutions.reshape(-1, *solutions.shape[2:]), outcomes.reshape(-1, 3)
            return solve_elastic_net(records, alphas, *results, self.l1_ratio, self.centred, self.max_iter)

        solutions = np.empty((*alphas.shape, self.width - self.features, self.features + 2))
        outcomes = np.empty((*alphas.shape, 3), np.int64)
        share(follow, (records, alphas, solutions, outcomes), (), self.cost(alphas.shape[1]))
        if not alphas.all():  # with no penalty to choose among equal fits, the rank matters
            free = np.nonzero(alphas == 0)
            solutions[free], outcomes[free], _ = solve(records[free[0]], self.features, self.width, 0.0, self.centred)
        return solutions, outcomes

    def grid(self, records: Array, alphas: Any, eps: Any) -> Array:
        """Each record's alphas, descending: those given, or that many from the least that leaves every slope zero."""
        if not isinstance(alphas, numbers.Integral):
            return np.tile(np.sort(check_alphas(alphas))[::-1], (len(records), 1))
        check_number("alphas", alphas, lambda count: count >= 1, "a count of at least 1, or a list of penalties")
        check_number("eps", eps, lambda eps: 0 < eps <= 1, "above 0, and at most 1")
        if not self.l1_ratio:
            raise ValueError("With l1_ratio=0 no alpha makes every slope zero, so give a list of alphas.")
        rows = np.triu(records[:, square_positions(self.width)])
        if not self.centred:
            rows = np.concatenate([rows, records[:, None, MEAN : MEAN + self.width]], axis=1)
        products = np.einsum("gij,gik->gjk", rows[..., : self.features], rows[..., self.features :])
        top = np.abs(products).max(axis=(1, 2)) / self.l1_ratio
        return np.outer(np.where(top > 0, top, np.finfo(float).resolution), np.geomspace(1, eps, int(alphas)))


def check_alphas(alphas: Any) -> Array:
    try:
        values = np.atleast_1d(np.array(alphas, float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"alphas must be a list of finite numbers, each at least 0, not {alphas!r}.")
    return values


def check_max_iter(max_iter: Any) -> int:
    def allowed(count: Any) -> bool:
        return isinstance(count, numbers.Integral) and int(count) >= 1

    return int(min(check_number("max_iter", max_iter, allowed, "a whole number, at least 1"), 2**31))


class SparseFit(LeastSquaresFit):
    """It has no standard errors, and each non-zero term takes one degree of freedom."""

    error_kind = "none"

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        return np.full((len(self.records), self.features + 1), np.nan), np.empty(0)

    @property
    def _terms(self) -> Array:
        """By model and output."""
        counts = np.count_nonzero(self.solutions[..., :-2], axis=2) + self.centred
        return np.where(self.n_obs[:, None] > 0, counts, 0)

    @property
    def effective_terms(self) -> Array:
        return np.asarray(self._terms.mean(axis=1))

    @property
    def _freedom(self) -> Array:
        return np.asarray(self.n_obs[:, None] - self._terms)

    @property
    def _noise_units(self) -> Array:
        return np.asarray(
            self.residuals[0]
            * np.sqrt(self.records[:, WEIGHT, None] / np.where(self._freedom > 1e-9, self._freedom, np.nan))
        )

    @property
    def noise(self) -> Array:
        return np.asarray(self._noise_units * np.sqrt(self._unexplained))

    @property
    def noise_covariance(self) -> Array:
        units = self._noise_units
        return np.asarray(self.residuals[1] * units[:, :, None] * units[:, None, :])

    def details(self) -> dict[str, Array]:
        return {**super().details(), "df_residual": self._freedom, "n_terms": self._terms}


class SparseModel(LinearModel):
    """What an L1 penalty changes about an estimator's attributes."""

    @property
    def coef_se_(self) -> NoReturn:
        raise AttributeError(
            f"{type(self).__name__} has no standard errors or covariance: an L1 penalty chooses the terms, "
            "so the usual formulas do not hold. Ridge and BayesianLinearRegression have them."
        )

    intercept_se_ = coef_cov_ = coef_se_

    @property
    def n_iter_(self) -> Any:
        """Sweeps of coordinate descent, plus one for as many exact solves as there are features."""
        return self._by_model(self._fit.outcomes[:, ITERATIONS])


class PenaltyPath(NamedTuple):
    """Each array has an axis of keys if the model has, then one of alphas, and then the shape of its attribute."""

    alphas: Array
    coef: Array
    intercept: Array
    status: Array


class ElasticNet(GaussianLinearModel, SparseModel):
    """Least squares with L1 and L2 penalties on the slopes: one model, or one for each key.

    Parameters
    ----------
    alpha, l1_ratio : float
        As in scikit-learn: the objective is half the weighted mean of the squared residuals,
        plus `alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) * sum(coef**2) / 2)`.
    max_iter : int
        The limit on `n_iter_`.
    formula, fit_intercept, missing, unseen, decay, half_life
        As for `Ridge`.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        l1_ratio: float = 0.5,
        *,
        formula: str | None = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept, self.max_iter = alpha, l1_ratio, fit_intercept, max_iter
        self.formula = formula
        self.missing, self.unseen, self.decay, self.half_life = missing, unseen, decay, half_life

    def _settings(self) -> dict[str, Any]:
        return {
            "alpha": check_number("alpha", self.alpha, lambda a: 0 <= a < math.inf, "a finite number, at least 0"),
            "l1_ratio": check_number("l1_ratio", self.l1_ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1"),
            "max_iter": check_max_iter(self.max_iter),
            "fit_intercept": bool(self.fit_intercept),
            **super()._settings(),
        }

    def _is_penalised(self) -> bool:
        return bool(self._settings()["alpha"])

    def _solve(self, stream: Stream, keys: Array | None, records: Array) -> SparseFit:
        problem, alpha = _problem(stream), stream.settings["alpha"]
        solutions, outcomes = problem.solve(records, np.full((len(records), 1), alpha))
        fit = SparseFit(keys, records, solutions[:, 0], outcomes[:, 0], alpha, problem.centred)
        fit.forgetful = stream.forgetting is not None
        return fit

    def path(self, alphas: Any = 100, eps: float = 1e-3, *, keys: Any = None, time: Any = None) -> PenaltyPath:
        """The fits to the rows seen so far at other penalties, from the strongest down. The model is unchanged.

        `alphas` is a list, or a count of them: these fall geometrically from the least that leaves every slope
        of a key's model zero, to `eps` times that.
        """
        stream = self._state
        problem, (records, stacked) = _problem(stream), stream.select(keys, time)
        grid = problem.grid(records, alphas, eps)
        solutions, outcomes = problem.solve(records, grid)
        warn_of(outcomes[..., STATUS].min(axis=1), stacked)
        solutions = solutions if stream.schema.outputs else solutions[:, :, 0]
        parts = grid, solutions[..., :-2], solutions[..., -2], name_statuses(outcomes[..., STATUS])
        return PenaltyPath(*(part if stacked else part[0] for part in parts))


class Lasso(ElasticNet):
    """Least squares with an L1 penalty, which makes some slopes exactly zero: `ElasticNet` with `l1_ratio=1`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        formula: str | None = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        others: dict[str, Any] = {"missing": missing, "unseen": unseen, "decay": decay, "half_life": half_life}
        super().__init__(alpha, 1.0, formula=formula, fit_intercept=fit_intercept, max_iter=max_iter, **others)


def _problem(stream: Stream) -> Problem:
    settings = (stream.settings[name] for name in ("fit_intercept", "l1_ratio", "max_iter"))
    return Problem(stream.schema.features, stream.width, *settings)
