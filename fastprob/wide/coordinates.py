"""L1 penalties on the columns: coordinate descent on a working set, until all meet their optimality conditions."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastprob_kernels.simd import padded
from fastprob_kernels.wide import RIDGES, sweep

from ..data.containers import Array
from ..data.numeric import numeric
from ..linear.elastic import Problem
from ..passes import reduce_to_factors
from ..rows import Rows
from .matrix import Matrix, entries_of, require_finite
from .sample import read_terms

ACCURACY = 1e-11  # of the optimality conditions, for unit columns and a unit y
_FIRST_SIZE = 100
_MEMORY = 6  # sweeps that an extrapolation combines
_MOST_EXACT = 3_000  # columns


class Descent(NamedTuple):
    slopes: Array
    level: float
    fitted: Array
    iterations: int  # the work done, in sweeps over all the columns
    converged: bool


class Columns:
    """Minimises sum(weights * residuals**2) / 2 + l1 * sum(abs(slopes)) + sum(ridge * slopes**2) / 2."""

    def __init__(self, X: Matrix, weights: Array) -> None:
        self.X, self.weights, self.roots, self.mass = X, weights, np.sqrt(weights), float(weights.sum())
        self.means, self.norms = (part[:, 0] for part in X.moments(weights[:, None]))

    def centre(self, values: Array) -> tuple[float, Array]:
        if not self.X.centred:
            return 0.0, values
        shifted = values - values[0]
        mean = float(np.einsum("i,i", shifted, self.weights)) / self.mass
        return values[0] + mean, shifted - mean

    def pull(self, residuals: Array) -> Array:
        return self.X.transposed_times((self.weights * residuals)[:, None])[:, 0]

    def length(self, values: Array) -> float:
        require_finite(square := np.einsum("i,i,i", values, values, self.weights))
        return math.sqrt(square)

    def excess(self, pull: Array, slopes: Array, l1: float, ridge: Array | float) -> Array:
        """How far each column is from its optimality condition; negative for a zero that has room to spare."""
        excess = np.where(slopes, np.abs(pull - ridge * slopes - l1 * np.sign(slopes)), np.abs(pull) - l1)
        return np.where(self.norms > 0, excess / np.sqrt(self.norms + ridge), -np.inf)

    def solve(
        self, y: Array, slopes: Array, l1: float, ridge: Array | float, max_iter: int, tolerance: float | None = None
    ) -> Descent:
        """From these slopes. The tolerance is on `excess`."""
        (mean, y), slopes, work, size = self.centre(y), slopes * (self.norms > 0), 0.0, _FIRST_SIZE
        tolerance, ridges = tolerance or ACCURACY * self.length(y), np.broadcast_to(ridge, len(slopes))
        fitted = self.X.times(slopes[:, None])[:, 0] if slopes.any() else np.zeros(len(y))
        level, residuals = self.centre(y - fitted)
        while True:
            excess = self.excess(self.pull(residuals), slopes, l1, ridge)
            if (worst := excess.max()) <= tolerance or work >= max_iter:
                return Descent(
                    slopes, mean + level, mean + (y - residuals), min(math.ceil(work), max_iter), worst <= tolerance
                )
            # The set is the non-zero terms, and those that most want to be. While many do, it is solved roughly.
            held = slopes != 0
            support, wanted = int(held.sum()), int(((excess > tolerance) & ~held).sum())
            size = min(max(size, support + min(support, 2 * wanted + support // 4)), len(slopes))
            excess[held] = np.inf
            working = _WorkingSet(self, np.sort(np.argpartition(-excess, size - 1)[:size]), l1, ridges)
            goal = worst * (0.1 if wanted > support // 8 else 1e-3 if wanted else 0.0)
            budget = (max_iter - work) * len(slopes) / size
            slopes[working.terms], sweeps = working.descend(y, slopes, residuals, max(goal, tolerance / 4), budget)
            level, residuals = self.centre(y - working.times(slopes[working.terms]))
            work += 1 + sweeps * size / len(slopes)


class _WorkingSet:
    """A copy of some columns, as the kernel `sweep` takes them."""

    def __init__(self, columns: Columns, terms: Array, l1: float, ridges: Array) -> None:
        X, self.columns, self.l1 = columns.X, columns, l1
        is_dense = np.isin(terms, X.dense_terms, kind="table") if X.compressed is not None else terms >= 0
        dense, self.terms = terms[is_dense], np.append(terms[is_dense], terms[~is_dense])
        self.values = X.dense.take(np.searchsorted(X.dense_terms, dense), axis=1) - X.origin[dense]
        self.dense = np.zeros((len(dense), padded(X.rows)))
        self.dense[:, : X.rows] = (self.values - columns.means[dense]).T * columns.roots
        self.compressed = sparse.csc_array((X.rows, 0)) if is_dense.all() else X.by_column[:, terms[~is_dense]]
        self.facts = np.array([part[self.terms] for part in (columns.means, columns.norms, ridges)])

    def times(self, slopes: Array) -> Array:
        count = len(self.dense)
        return np.asarray(np.einsum("ij,j->i", self.values, slopes[:count]) + self.compressed @ slopes[count:])

    def _objective(self, slopes: Array, residuals: Array) -> float:
        squares = np.einsum("i,i", residuals, residuals) + np.einsum("j,j,j", slopes, slopes, self.facts[RIDGES])
        return float(squares / 2 + self.l1 * np.abs(slopes).sum())

    def _extrapolate(self, slopes: Array, residuals: Array) -> tuple[Array, Array]:
        """Anderson's mix of the sweeps, if that is better than the last."""
        moves = np.diff(slopes[1:], axis=0)
        products = np.einsum("aj,bj->ab", moves, moves)
        mix = np.linalg.solve(products + (1e-14 * products.trace() + 1e-300) * np.eye(len(moves)), np.ones(len(moves)))
        mixed = [part[-1] + np.einsum("a,aj->j", mix / mix.sum(), part[2:] - part[-1]) for part in (slopes, residuals)]
        better = self._objective(*mixed) < self._objective(slopes[-1], residuals[-1]) * (1 + 1e-15)
        return (mixed[0], mixed[1]) if better else (slopes[-1], residuals[-1])

    def descend(self, y: Array, start: Array, residual: Array, goal: float, budget: float) -> tuple[Array, int]:
        """Its slopes, and the sweeps taken. Where descent crawls, an exact solve takes over."""
        columns, size, (starts, rows, values, _) = self.columns, len(self.terms), entries_of(self.compressed)
        slopes, residuals = np.empty((_MEMORY + 2, size)), np.zeros((_MEMORY + 2, self.dense.shape[1]))
        slopes[0], residuals[0, : len(y)], sweeps = start[self.terms], residual * columns.roots, 0
        compressed = starts, rows, values * columns.roots[rows], columns.roots, columns.mass
        # The sweeps that cost as much as an exact solve, which needs the same ridge on every column
        solvable = size <= _MOST_EXACT and not np.ptp(self.facts[RIDGES])
        patience = size**2 * (len(y) + size) / (4 * self.dense.size + 32 * len(values) + 1e5) if solvable else math.inf
        while True:
            longest = sweep(slopes, residuals, self.facts, self.l1, self.dense, *compressed)
            sweeps += _MEMORY + 1
            if longest <= goal or sweeps >= budget:
                return slopes[-1], sweeps
            if sweeps > patience + 100:
                return self._solve_exactly(y), sweeps
            slopes[0], residuals[0] = self._extrapolate(slopes, residuals)

    def _solve_exactly(self, y: Array) -> Array:
        columns, size = self.columns, len(self.terms)
        X = sparse.hstack([sparse.csc_array(self.values), self.compressed]) if self.compressed.shape[1] else self.values
        records = reduce_to_factors(Rows(read_terms(X, columns.weights), numeric(y, "y")))
        strength = self.l1 + self.facts[RIDGES, 0]
        problem = Problem(size, size + 1, columns.X.centred, self.l1 / strength, 1000)
        return np.asarray(problem.solve(records, np.full((1, 1), strength / columns.mass))[0][0, 0, 0, :-2])
