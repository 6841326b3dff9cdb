"""Least squares, ridge and the elastic net."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastprob_kernels.families import GAUSSIAN
from fastprob_kernels.links import IDENTITY
from fastprob_kernels.statistic import body
from fastprob_kernels.status import NOT_CONVERGED, OK, RANK, RANK_DEFICIENT, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.schema import Schema
from ..glm.likelihood import Likelihood
from ..glm.observations import Observations
from ..linear.elastic import SparseFit
from ..linear.fit import LeastSquaresFit, reduce_and_solve
from ..soundness import require
from .basis import LEAST_EIGENVALUE, Basis, Contrasts, levels_from_first
from .choice import has_few_rows, has_room_for_gram
from .coordinates import Columns
from .matrix import require_finite
from .newton import Newton
from .sample import Sample, attempt, require_rows


class Solved(NamedTuple):
    """Arrays have the shapes of a `Fit`'s, for one model."""

    records: Array
    solutions: Array
    outcomes: Array
    spreads: Array  # these two are `LeastSquaresFit.residuals`
    products: Array
    effective_terms: Array  # NaN if only the Gram matrix can tell


def _solved(
    sample: Sample, slopes: Array, levels: Array, fitted: Array, outcome: tuple[int, int, int], terms: float = np.nan
) -> Solved:
    y, shares = sample.responses, sample.weights / sample.weights.sum()
    around = y - y[0] - np.einsum("i,ik->k", shares, y - y[0]) if sample.X.centred else y
    require_finite(spreads := np.sqrt(np.einsum("i,ik,ik->k", shares, around, around)))
    residuals = (y - fitted) / np.where(spreads > 0, spreads, 1.0)
    products, head = np.einsum("i,ij,ik->jk", shares, residuals, residuals), sample.head(len(slopes) + len(levels))
    outcomes = np.array([outcome], np.int64)
    return Solved(head, sample.solutions(slopes, levels), outcomes, spreads[None], products[None], np.array([terms]))


def _ridge_by_cholesky(sample: Sample, products: Array, alpha: float) -> Solved | None:
    """None if it would lose too many digits."""
    (X, y, weights), roots = sample, np.sqrt(sample.weights)[:, None]
    contrasts = Contrasts(roots[:, 0], X.centred)
    system = contrasts.of_products(products * roots * roots.T)
    if not len(system):
        return None
    system[np.diag_indices_from(system)] += alpha
    size, (factor, failed) = np.abs(system).sum(axis=0).max(), lapack.dpotrf(system.T, overwrite_a=True)
    if failed or not lapack.dpocon(factor, size)[0] > LEAST_EIGENVALUE / 10:
        return None
    duals = contrasts.spread(lapack.dpotrs(factor, contrasts.of((y - X.centred * y[0]) * roots))[0]) * roots
    terms = X.rows - alpha * (lapack.dtrtri(factor, overwrite_c=True)[0] ** 2).sum()
    slopes, fitted = X.transposed_times(duals), y - alpha * duals / weights[:, None]
    return _solved(sample, slopes, levels_from_first(X, slopes, fitted[0]), fitted, (OK, X.terms + X.centred, 0), terms)


def _unit_scales(sample: Sample) -> Array:
    """What gives each column a length of one; zero for a constant one."""
    norms = sample.X.moments(sample.weights[:, None])[1][:, 0]
    return np.asarray(1 / np.sqrt(np.where(norms > 0, norms, np.inf)))


def ridge_in_basis(sample: Sample, basis: Basis, alpha: float) -> Solved:
    X, rows = sample.X, basis.sample(sample.responses, sample.weights).rows()
    small = LeastSquaresFit(
        None, *reduce_and_solve(rows, basis.coordinates.shape[1], alpha, X.centred)[:3], alpha, X.centred
    )
    rank, solutions = X.terms + X.centred if alpha else small.outcomes[0, RANK], small.solutions[0]
    outcome = OK if rank == X.terms + X.centred else RANK_DEFICIENT, rank, 0
    fitted = basis.coordinates @ solutions[:, :-2].T + solutions[:, -2]
    return _solved(sample, *basis.map_back(solutions), fitted, outcome, small.effective_terms[0])


def _ridge_in_rows(sample: Sample, alpha: float) -> Solved:
    if not alpha:
        return ridge_in_basis(sample, Basis(sample.X, _unit_scales(sample)), 0.0)
    products = sample.X.row_products()
    return _ridge_by_cholesky(sample, products, alpha) or ridge_in_basis(sample, Basis(sample.X, None, products), alpha)


def _ridge_by_iteration(sample: Sample, alpha: float) -> Solved:
    (X, responses, weights), ridge = sample, np.full(sample.X.terms, alpha)
    shifts = responses[0] * X.centred
    points, steps, converged = zip(
        *(
            Newton(X, Observations(Likelihood(GAUSSIAN, IDENTITY), y, weights), ridge).solve(1, 5)
            for y in (responses - shifts).T
        ),
        strict=True,
    )
    slopes, levels, fitted = (np.hstack([point[part] for point in points]) for part in range(3))
    outcome = OK if all(converged) else NOT_CONVERGED, X.terms + X.centred, max(steps)
    return _solved(sample, slopes, levels + shifts, fitted + shifts, outcome)


def ridge(sample: Sample, alpha: float) -> Solved:
    iterative = alpha and sample.X.compressed is not None
    return _ridge_by_iteration(sample, alpha) if iterative else _ridge_in_rows(sample, alpha)


def elastic_path(sample: Sample, alphas: Array, l1_ratio: float, max_iter: int) -> Iterator[Solved]:
    """Each fit starts from the one before."""
    X, columns = sample.X, Columns(sample.X, sample.weights)
    slopes = np.zeros((X.terms, sample.responses.shape[1]))
    for strength in alphas * columns.mass:
        l1, l2 = strength * l1_ratio, strength * (1 - l1_ratio)
        if not l1:
            yield ridge(sample, l2)
            continue
        ends = [columns.solve(*pair, l1, l2, max_iter) for pair in zip(sample.responses.T, slopes.T, strict=True)]
        slopes, levels, fitted, iterations, converged = (np.array(part).T for part in zip(*ends, strict=True))
        outcome = OK if converged.all() else NOT_CONVERGED, X.terms + X.centred, iterations.max()
        yield _solved(sample, slopes, levels, fitted, outcome)


class WideFit(LeastSquaresFit):
    """Its record has no body. What needs one comes from the `sample`, if that was kept."""

    def __init__(self, solved: Solved, sample: Sample | None, alpha: float, centred: bool) -> None:
        super().__init__(None, *solved[:3], alpha, centred)
        self.solved, self.sample, self.residuals = solved, sample, (solved.spreads, solved.products)

    def export(self) -> dict[str, Any]:
        return {**self.solved._asdict(), "sample": self.sample and self.sample.export()}


class WideRidgeFit(WideFit):
    @cached_property
    def _in_full(self) -> LeastSquaresFit:
        rows, settings = require_rows(self.sample, self.features).rows(), (self.alpha, self.centred)
        return LeastSquaresFit(None, *reduce_and_solve(rows, self.features, *settings)[:3], *settings)

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        return self._in_full._invert(correlations)

    @property
    def error_kind(self) -> str:
        return super().error_kind if self.sample else "none"

    @cached_property
    def effective_terms(self) -> Array:
        known = self.solved.effective_terms
        return super().effective_terms if self.sample and np.isnan(known[0]) else known


class WideSparseFit(WideFit, SparseFit):
    pass


def _fit_of(solved: Solved, sample: Sample | None, settings: dict[str, Any]) -> WideFit:
    kind = WideSparseFit if "l1_ratio" in settings else WideRidgeFit
    return kind(solved, sample, settings["alpha"], settings["fit_intercept"])


def fit(batch: Batch, settings: dict[str, Any]) -> WideFit | None:
    """For the settings of `LinearRegression`, `Ridge` or `ElasticNet`. None leaves the batch to the Gram matrix."""
    alpha, has_room = settings["alpha"], has_room_for_gram(batch.schema.features, bool(batch.X.entries))
    if settings.get("pooling") == "partial":
        return None
    if not alpha and (not has_few_rows(batch) or (batch.X.entries and has_room)):  # only the rows' space could solve it
        return None

    def solve(sample: Sample) -> WideFit | None:
        if "l1_ratio" in settings:
            (solved,) = elastic_path(sample, np.array([alpha]), settings["l1_ratio"], settings["max_iter"])
        elif (solved := ridge(sample, alpha)).outcomes[0, STATUS] == NOT_CONVERGED and has_room:
            return None
        return _fit_of(solved, sample.kept(), settings)

    return attempt(batch, [batch.read_outputs(first=True)], settings["fit_intercept"], solve)


def restore_parts(state: dict[str, Any], schema: Schema, centred: bool) -> tuple[Solved, Sample | None]:
    solved, outputs = Solved(*(state[name] for name in Solved._fields)), schema.width - schema.features
    shapes = (body(schema.width),), (outputs, schema.features + 2), (3,), (outputs,), (outputs, outputs), ()
    for array, shape in zip(solved, shapes, strict=True):
        require(array, int if array is solved.outcomes else float, (1, *shape))
    return solved, state["sample"] and Sample.restore(state["sample"], schema, centred, outputs)


def restore(state: dict[str, Any], schema: Schema, settings: dict[str, Any]) -> WideFit:
    return _fit_of(*restore_parts(state, schema, settings["fit_intercept"]), settings)
