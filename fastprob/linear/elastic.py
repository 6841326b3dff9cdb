"""The elastic net, solved from records."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.lasso import solve_elastic_net
from fastprob_kernels.statistic import MEAN

from ..data.containers import Array
from ..moments import square_positions
from ..parallel import share
from ..parameters import check_number
from ..passes import solve_cost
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
        def largest_products() -> Array:
            rows = np.triu(records[:, square_positions(self.width)])
            if not self.centred:
                rows = np.concatenate([rows, records[:, None, MEAN : MEAN + self.width]], axis=1)
            products = np.einsum("gij,gik->gjk", rows[..., : self.features], rows[..., self.features :])
            return np.asarray(np.abs(products).max(axis=(1, 2)))

        return alpha_grid(len(records), alphas, eps, self.l1_ratio, largest_products)


def alpha_grid(models: int, alphas: Any, eps: Any, l1_ratio: float, largest_products: Callable[[], Array]) -> Array:
    """Each model's alphas, descending: those given, or that many from the least that leaves every slope zero.

    That is set by the largest mean product of a column with y.
    """
    if not isinstance(alphas, numbers.Integral):
        return np.tile(np.sort(check_alphas(alphas))[::-1], (models, 1))
    check_number("alphas", alphas, lambda count: count >= 1, "a count of at least 1, or a list of penalties")
    check_number("eps", eps, lambda eps: 0 < eps <= 1, "above 0, and at most 1")
    if not l1_ratio:
        raise ValueError("With l1_ratio=0 no alpha makes every slope zero, so give a list of alphas.")
    top = largest_products() / l1_ratio
    return np.outer(np.where(top > 0, top, np.finfo(float).resolution), np.geomspace(1, eps, int(alphas)))


def check_alphas(alphas: Any) -> Array:
    try:
        values = np.atleast_1d(np.array(alphas, float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"alphas must be a list of finite numbers, each at least 0, not {alphas!r}.")
    return values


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
        return self._after(self._terms.T)[0].T

    @property
    def _noise_units(self) -> Array:
        return np.asarray(self.residuals[0] * np.sqrt(self._after(self._terms.T)[1].T))

    @property
    def noise(self) -> Array:
        return np.asarray(self._noise_units * np.sqrt(self._unexplained))

    @property
    def noise_covariance(self) -> Array:
        units = self._noise_units
        return np.asarray(self.residuals[1] * units[:, :, None] * units[:, None, :])

    def details(self) -> dict[str, Array]:
        return {**super().details(), "df_residual": self._freedom, "n_terms": self._terms}
