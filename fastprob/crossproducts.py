"""One group's covariance and its factor, for terms that are mostly zero.

Cholesky takes the columns that it safely can. The few others are factored from their residuals, row by row.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastprob_kernels.factors import reduce_by_qr
from fastprob_kernels.simd import padded
from fastprob_kernels.source import describe
from fastprob_kernels.squares import factor_semidefinite, pack_columns, reframe, unpack_columns
from fastprob_kernels.statistic import MEAN, WEIGHT, body, position, record_size

from .data.containers import Array
from .data.numeric import Numeric, numeric, side_by_side
from .design import Design
from .parallel import run_one, share
from .rows import IN_ORDER, ZERO, Rows

Reducer = Callable[[Rows], Array]
_DOUBTFUL = 1e-5  # a share of a column's variance. With less than this left, Cholesky would lose five digits
_NOTHING = 1e-11  # as little as this is the rounding of the sums


class Group(NamedTuple):
    """One group's rows, checked, and with weights of zero where they are dropped."""

    rows: Rows
    columns: list[Numeric]
    weights: Array | None

    @staticmethod
    def each(rows: Rows) -> Iterator["Group"]:
        rows.check()
        return (Group._of(rows, group) for group in range(len(rows.starts)))

    @staticmethod
    def _of(rows: Rows, group: int) -> "Group":
        count, inputs, members = rows.stops[group] - rows.starts[group], rows.inputs, rows.members(group)
        if len(rows.order) or count < inputs[0].shape[0]:
            inputs = [values.subset(members) for values in inputs]
        weights = inputs[-1].to_numpy().astype(float, copy=False) if rows.weighted else None
        if rows.drop and (null := np.logical_or.reduce([values.nulls() for values in inputs])).any():
            weights = np.where(null, 0.0, 1.0 if weights is None else weights)
        whole = rows.regrouped(ZERO, np.array([count]), IN_ORDER)
        return Group(whole, inputs[: len(inputs) - rows.weighted], weights)

    def reading(self, columns: list[Numeric]) -> Rows:
        return self.rows.of(columns, None if self.weights is None else numeric(self.weights, "sample_weight"))

    def factors(self) -> Array:
        return np.ones(self.columns[0].shape[0]) if self.weights is None else self.weights


def new_square(width: int) -> Array:
    return np.zeros((width, padded(width)))


def triangularise(rows: Array) -> Array:
    """The factor of each of these matrices, as a record's body."""
    (count, height, width), starts = rows.shape, np.arange(len(rows)) * rows.shape[1]
    records, flat = np.zeros((count, record_size(width))), rows.reshape(-1, width)
    reduce_by_qr(starts, starts + height, records, describe([[flat]], False, False)[0], IN_ORDER)
    return np.asarray(records[:, body(width) :] * np.sqrt(height))


def square_of(record: Array, width: int, features: int) -> Array:
    """The factor of a record's first columns."""
    unpack_columns(record[body(width) :], width, np.ones(features), factor := np.zeros((features, features)))
    return factor


class Products:
    """The weighted mean products of a design's columns, in the upper triangle of `matrix`, which must be zero.

    Dense columns are centred. The others are not until `finish`.
    """

    def __init__(self, group: Group, design: Design, matrix: Array, moments: Reducer) -> None:
        dense, width = design.dense_terms, len(design.dense_terms)
        columns = design.dense if width else numeric(np.broadcast_to(0.0, design.rows), "X")
        record = moments(group.reading([columns]))[0]
        self.matrix, self.totals, self.weight = matrix, record[:MEAN], float(record[WEIGHT])
        self.shares = group.factors() / (self.weight or 1.0)
        means, lows = record[MEAN : MEAN + width], record[MEAN + width : MEAN + 2 * width]
        crossed = design.entries_by_columns(means, self.shares)
        self.means, self.lows, self._offsets = crossed[:, -1].copy(), np.zeros(design.terms), crossed[:, -1]
        design.entry_products(self.shares, matrix)
        i, j = np.triu_indices(width)
        crossed[:, :-1] -= np.outer(self.means, lows)
        crossed[dense[i], j] = crossed[dense[j], i] = record[position(width, i, j)]
        for column, term in enumerate(dense):
            matrix[:term, term], matrix[term, term : design.terms] = crossed[:term, column], crossed[term:, column]
        self.means[dense], self.lows[dense] = means, lows
        squares = np.diagonal(matrix)[: design.terms]
        variances = squares - self._offsets**2
        if not np.isfinite(variances).all():
            group.rows.refuse()
        self.spreads = np.sqrt(np.where(variances > _NOTHING * squares, variances, 0.0))
        self.units = 1 / np.where(self.spreads > 0, self.spreads, np.inf)

    def finish(self, offsets: Array, scales: Array) -> None:
        """Make them the products of (column - mean + offset) * scale."""
        arguments = self.matrix, self._offsets.copy(), offsets, scales
        share(reframe, (np.arange(len(scales)),), arguments, 0.5 * len(scales))


class _Skipped:
    """The columns, of unit variance, that Cholesky left with rows of zeros."""

    def __init__(self, design: Design, products: Products) -> None:
        self.design, self.products, self.factor = design, products, products.matrix[:, : design.terms]
        self.empty = np.flatnonzero(np.diagonal(self.factor) == 0)
        self.offsets = design.centre_on(products.means) + products.lows

    def _solve(self, given: Array, trans: str = "N") -> Array:
        self.factor[self.empty, self.empty] = 1.0
        solved = solve_triangular(self.factor, given, trans=trans, check_finite=False)
        self.factor[self.empty, self.empty] = solved[self.empty] = 0.0
        return np.asarray(solved)

    def _residuals(self, columns: Array, mixtures: Array) -> Array:
        """What the other columns leave of each mixture of these, by row."""
        slopes, used = -self._solve(self.factor[:, columns] @ mixtures), self.products.shares > 0
        slopes[columns] = mixtures
        lines = slopes.T * self.products.units
        return np.array([np.where(used, self.design.times(line, -line @ self.offsets), 0.0) for line in lines])

    def doubtful(self) -> Array:
        """Indicators that add up to others do so exactly. That is common, and one look can confirm it for them all."""
        skipped = self.empty[self.products.spreads[self.empty] > 0]
        exact = np.abs(1 - (self.factor[:, skipped] ** 2).sum(axis=0)) < _NOTHING
        exact &= ~np.isin(skipped, self.design.dense_terms)
        if exact.any():
            left = self._residuals(skipped[exact], np.sqrt(np.linspace(1, 2, exact.sum()))[:, None])[0]
            exact &= self.products.shares @ left**2 < _NOTHING**2 * exact.sum()
        return np.asarray(skipped[~exact])

    def complete(self, doubtful: Array, group: Group, factors: Reducer) -> Array:
        """Fill in these columns. Returns the factor's corner from the first of them on, which is not triangular."""
        each, products, (i, j) = np.eye(len(doubtful)), self.products, np.triu_indices(len(doubtful))
        pulls = self._residuals(doubtful, each) * products.shares
        pulls = np.array([self.design.transposed_times(line) - self.offsets * line.sum() for line in pulls])
        self.factor[:, doubtful] += self._solve((pulls * products.units).T, "T")
        record = factors(group.reading([numeric(self._residuals(doubtful, each).T, "X")]))[0]
        self.factor[doubtful[i], doubtful[j]] = record[body(len(doubtful)) :]
        return np.asarray(self.factor[doubtful[0] :, doubtful[0] :] * products.spreads[doubtful[0] :])


def factored_record(group: Group, moments: Reducer, factors: Reducer) -> Array:
    """`moments` and `factors` are the passes for dense columns."""
    design = Design(side_by_side(group.columns), group.rows.drop, checked=True)
    width, record = design.terms, np.empty(record_size(design.terms))
    products = Products(group, design, matrix := new_square(width), moments)
    products.finish(np.zeros(width), products.units)
    run_one(0.01 * width**3, factor_semidefinite, matrix, _DOUBTFUL)
    doubtful = (skipped := _Skipped(design, products)).doubtful()
    corner = skipped.complete(doubtful, group, factors) if len(doubtful) else None
    record[: body(width)] = np.concatenate([products.totals, products.means, products.lows])
    pack_columns(matrix, products.spreads, record[body(width) :])
    if corner is not None:
        record[position(width, doubtful[0], doubtful[0]) :] = triangularise(corner[None])[0]
    return record
