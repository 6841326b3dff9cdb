"""Least squares and ridge, solved from records of [X, Y]."""

import math
from functools import cached_property

import numpy as np

from fastprob_kernels import refinement
from fastprob_kernels.least_squares import PENDING_QR, factorise_and_solve, residual_products, solve_ridge
from fastprob_kernels.moments import reduce_moments
from fastprob_kernels.source import ROWS, describe
from fastprob_kernels.statistic import LOG_WEIGHT, MEAN, WEIGHT, record_size
from fastprob_kernels.status import STATUS

from ..crossproducts import Group
from ..data.containers import Array
from ..design import Design
from ..fit import Fit, invert_records
from ..forgetting import Fading
from ..parallel import share
from ..passes import reduce_to_factors, reduce_to_moments, refactor_by_qr, solve_cost
from ..rows import IN_ORDER, ZERO, Rows, in_pieces, is_small_and_plain
from ..wide.choice import FEWEST_TERMS

_REFINEMENTS = 4


def solve(records: Array, features: int, width: int, alpha: float, centred: bool) -> tuple[Array, Array, Array]:
    """Solutions and outcomes from factored records, and which are worth refining."""
    count = len(records)
    results = np.empty((count, width - features, features + 2)), np.empty((count, 3), np.int64), np.empty(count, bool)
    share(solve_ridge, (records, *results), (alpha, centred, width), 2 * solve_cost(width))
    return results


def reduce_and_solve(
    rows: Rows, features: int, alpha: float, centred: bool
) -> tuple[Array, Array, Array, Array | None]:
    """Factored records, solutions and outcomes; then the models worth refining, or None if all were plainly ok."""
    width = rows.width
    if not centred or rows.by_design:
        records = reduce_to_factors(rows)
        solutions, outcomes, delicate = solve(records, features, width, alpha, centred)
        return records, solutions, outcomes, np.flatnonzero(delicate)
    records = reduce_to_moments(rows)
    solutions = np.empty((len(records), width - features, features + 2))
    outcomes = np.empty((len(records), 3), np.int64)
    if not share(factorise_and_solve, (records, solutions, outcomes), (alpha, width), solve_cost(width)):
        return records, solutions, outcomes, None
    pending = np.flatnonzero(outcomes[:, STATUS] < 0)
    refactor_by_qr(rows, records, pending[outcomes[pending, STATUS] == PENDING_QR])
    solutions[pending], outcomes[pending], delicate = solve(records.take(pending, 0), features, width, alpha, centred)
    return records, solutions, outcomes, pending[delicate]


def solve_small(X: Array, y: Array, alpha: float) -> "LeastSquaresFit | None":
    """`reduce_and_solve` for one model of a few plain rows, where its bookkeeping would take longer than the fit.

    None means that the arrays are anything else, or that the fit was not plainly ok.
    """
    if not is_small_and_plain(X, y) or X.shape[1] >= FEWEST_TERMS:
        return None
    source, width = describe(((X,), (y,)), False, False)
    records, solutions, outcomes = np.empty((1, record_size(width))), np.empty((1, 1, width + 1)), np.empty((1, 3), int)
    if reduce_moments(ZERO, source[0, ROWS : ROWS + 1], records, None, source, IN_ORDER):
        return None
    if factorise_and_solve(records, solutions, outcomes, alpha, width):
        return None
    return LeastSquaresFit(None, records, solutions, outcomes, alpha, True)


def _residual_sums(fit: "LeastSquaresFit", model: int, group: Group) -> Array:
    """As the kernel's, from a design's products, in plain precision."""
    design, weights = Design(group.columns[0], group.rows.drop, checked=True), group.factors()
    means = fit.records[model, MEAN : MEAN + fit.features] * fit.centred
    shifts = design.centre_on(means)
    sums = np.zeros((fit.solutions.shape[1], 2, fit.features + 1))
    for own, solution, y in zip(sums[:, 0], fit.solutions[model], group.columns[1].columns(), strict=True):
        fitted = design.times(solution[:-2], solution[-2] + solution[:-2] @ design.origin)
        pulls = np.where(weights > 0, (y.to_numpy() - fitted) * weights, 0.0)
        own[-1] = pulls.sum()
        own[:-1] = design.transposed_times(pulls) - shifts * own[-1]
    return sums.reshape(len(sums), -1)


def refine(fit: "LeastSquaresFit", rows: Rows, models: Array) -> None:
    """Win back the digits that ill-conditioning or a near-perfect fit cost, while the rows are at hand."""

    def reduce(pieces: Rows, groups: Array | slice) -> Array:
        sums = np.empty((len(pieces.starts), fit.solutions.shape[1], 2 * fit.features + 2))
        pieces.run(
            refinement.residual_sums, (models[groups], sums), (fit.records, fit.solutions, fit.centred), effort=4
        )
        return sums

    for _ in range(_REFINEMENTS):
        if not len(models):
            return
        if rows.by_design:
            sums = np.array(
                [_residual_sums(fit, *each) for each in zip(models, Group.each(rows.select(models)), strict=True)]
            )
        else:
            sums = in_pieces(rows.select(models), reduce, refinement.merge_residual_sums)
        solutions, moving = fit.solutions[models], np.empty(len(models), bool)
        settings = fit.alpha, fit.centred, rows.width
        share(refinement.correct, (fit.records[models], solutions, sums, moving), settings, solve_cost(rows.width))
        fit.solutions[models], models = solutions, models[moving]


def _least_correlation_eigenvalue(products: Array) -> Array:
    spreads = np.sqrt(np.diagonal(products, axis1=1, axis2=2))
    return np.asarray(np.linalg.eigvalsh(np.nan_to_num(products / spreads[:, :, None] / spreads[:, None, :]))[:, 0])


class LeastSquaresFit(Fit):
    fading: Fading | None = None

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        width = self.features + self.solutions.shape[1]
        return invert_records(self.records, width, self.features, self.alpha, self.centred, correlations)[:2]

    @cached_property
    def residuals(self) -> tuple[Array, Array]:
        """Each output's spread, and the residuals' mean products in those units."""
        count, outputs, _ = self.solutions.shape
        spreads, products = np.empty((count, outputs)), np.empty((count, outputs, outputs))
        cost = 2.0 * outputs * (self.features + outputs) ** 2
        share(residual_products, (self.records, self.solutions, spreads, products), (self.centred,), cost)
        return spreads, products

    @property
    def _unexplained(self) -> Array:
        return np.diagonal(self.residuals[1], axis1=1, axis2=2)

    def _after(self, terms: Array) -> tuple[Array, Array]:
        """The degrees of freedom that these terms leave, and what turns the mean squared residual into the noise's."""
        counted = freedom = self.n_obs - terms
        if self.fading:
            left, freedom = self.fading.residual(terms)
            counted = self.n_obs * left
        return freedom, self.records[:, WEIGHT] / np.where(freedom > 1e-9, counted, np.nan)

    @property
    def test_freedom(self) -> Array:
        return self._after(self.effective_terms)[0]

    def _per_freedom(self) -> Array:
        return self._after(self.effective_terms)[1]

    @property
    def noise(self) -> Array:
        return np.asarray(self.residuals[0] * np.sqrt(self._unexplained * self._per_freedom()[:, None]))

    @property
    def noise_covariance(self) -> Array:
        spreads, products = self.residuals
        return np.asarray(products * self._per_freedom()[:, None, None] * spreads[:, :, None] * spreads[:, None, :])

    @cached_property
    def log_likelihood(self) -> Array:
        """Of all the outputs together, at the maximum-likelihood noise covariance."""
        self._require_likelihood()
        (spreads, products), count = self.residuals, self.n_obs
        outputs = spreads.shape[1]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_det = np.log(products[:, 0, 0]) if outputs == 1 else np.linalg.slogdet(products)[1]
            independent = outputs == 1 or _least_correlation_eigenvalue(products) > 1e-13
            log_det += 2 * np.log(spreads).sum(axis=1) + outputs * np.log(self.records[:, WEIGHT] / count)
            result = 0.5 * (
                outputs * self.records[:, LOG_WEIGHT] - count * (outputs * np.log(2 * np.pi * math.e) + log_det)
            )
        # With too few rows left over, or collinear outputs, there is no maximum: what was computed is rounding error.
        return np.where((self.test_freedom > outputs - 1 + 1e-9) & independent, result, np.nan)

    @property
    def parameters(self) -> Array:
        outputs = self.solutions.shape[1]
        return np.asarray(outputs * self.effective_terms + outputs * (outputs + 1) / 2)

    def details(self) -> dict[str, Array]:
        r_squared = np.where(self.residuals[0] > 0, 1 - self._unexplained, np.nan)
        return {"df_residual": self.test_freedom, "residual_std": self.noise, "r_squared": r_squared}
