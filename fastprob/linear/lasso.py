"""Lasso and ElasticNet."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastprob_kernels.status import ITERATIONS, STATUS

from ..data.batch import Missing
from ..data.containers import Array
from ..estimator import LinearModel
from ..parameters import Unseen, check_alpha, check_l1_ratio, check_max_iter
from ..status import name_statuses, warn_of
from ..stream import Stream
from ..wide import validation
from ..wide.linear import elastic_path
from ..wide.sample import require_rows
from ..wide.stream import wide_fit
from .base import GaussianLinearModel
from .elastic import Problem, SparseFit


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
            "alpha": check_alpha(self.alpha),
            "l1_ratio": check_l1_ratio(self.l1_ratio),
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
        fit.forgetful, fit.fading = stream.forgetting is not None, stream.fading(keys, records)
        return fit

    def path(self, alphas: Any = 100, eps: float = 1e-3, *, keys: Any = None, time: Any = None) -> PenaltyPath:
        """The fits to the rows seen so far at other penalties, from the strongest down. The model is unchanged.

        `alphas` is a list, or a count of them: these fall geometrically from the least that leaves every slope
        of a key's model zero, to `eps` times that.
        """
        stream = self._state
        problem, stacked = _problem(stream), False
        if (fit := wide_fit(stream)) and keys is time is None and 2 * fit.n_obs[0] <= fit.features:
            sample = require_rows(fit.sample, fit.features)
            grid = validation.grid(sample, alphas, eps, problem.l1_ratio)[None]
            steps = [solved[1:3] for solved in elastic_path(sample, grid[0], problem.l1_ratio, problem.max_iter)]
            solutions, outcomes = (np.stack(part, axis=1) for part in zip(*steps, strict=True))
        else:
            records, stacked = stream.select(keys, time)
            solutions, outcomes = problem.solve(records, grid := problem.grid(records, alphas, eps))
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
