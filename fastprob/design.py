"""X as an operator: the products that solvers need, at a cost in proportion to the values that are not zero."""

from functools import cached_property

import numpy as np

from fastprob_kernels import entries as kernels
from fastprob_kernels.entries import SPARE
from fastprob_kernels.prediction import predict
from fastprob_kernels.simd import padded
from fastprob_kernels.source import NO_STARTS, NO_VALUES, Entries, describe
from fastprob_kernels.statistic import MEAN

from .data.containers import Array
from .data.entries import gap
from .data.numeric import Numeric, check_values
from .parallel import get_num_threads, share
from .rows import IN_ORDER, ONE_MODEL

_NO_ENTRIES = Entries(NO_STARTS, np.empty(0, np.int32), NO_VALUES, 0)
_PIECE_VALUES, _MOST_PIECES = 2**17, 64


class Design:
    """Every product is of X - `origin`, which is zero for the terms that have entries.

    X is checked here. With `drop`, a row that holds a null gets NaN from `times`, and elsewhere needs a factor of zero.
    """

    def __init__(self, X: Numeric, drop: bool, checked: bool = False) -> None:
        if not checked:
            check_values(X, drop)
        self.X, self.drop, self.entries, (self.rows, self.terms) = X, drop, X.entries or _NO_ENTRIES, X.shape
        places, blocks = [np.empty(0, int)], []
        for first, chunks in X.dense_blocks():
            places.append(first + np.arange(chunks[0].shape[1] if chunks[0].ndim == 2 else 1))
            blocks.append(chunks)
        self.dense_terms = np.concatenate(places)
        self.dense = Numeric(X.argument, blocks, (self.rows, len(self.dense_terms)))
        self.origin = np.zeros(self.terms)

    def centre_on(self, means: Array) -> Array:
        """Put the dense terms' origin at their means. Returns how far each term's mean then lies from the origin."""
        self.origin[self.dense_terms] = means[self.dense_terms]
        return np.asarray(means - self.origin)

    def predictors(self, solution: Array, means: Array) -> Array:
        """Of a fit's solution, whose last entry is its predictor at the `means`. The design is centred on them."""
        return self.times(solution[:-2], solution[-1] - solution[:-2] @ self.centre_on(means))

    def _pieces(self, result: int, width: int) -> tuple[Array, Array, float]:
        """Spans of rows, cut by size alone, each with far more work than its `result` has values; and their cost."""
        work = len(self.entries.terms) + self.rows * (width + 1)
        count = min(max(work // max(_PIECE_VALUES, 8 * result), 1), _MOST_PIECES)
        ends = np.arange(count + 1) * self.rows // count
        return ends[:-1], ends[1:], 1.0 * work / count

    def times(self, slopes: Array, level: float = 0.0) -> Array:
        """level + (X - origin) @ slopes"""
        (firsts, lasts, cost), width = self._pieces(0, self.dense.shape[1]), self.dense.shape[1]
        out = np.empty(self.rows) if width else np.full(self.rows, float(level))
        if width:
            record, solution = np.zeros((1, MEAN + width)), np.zeros((1, 1, width + 2))
            record[0, MEAN:], solution[..., :width] = self.origin[self.dense_terms], slopes[self.dense_terms]
            solution[..., -1], source = level, describe(self.dense.blocks, False, self.drop)[0]
            share(predict, (firsts, lasts), (ONE_MODEL, record, solution, True, out[:, None], source, IN_ORDER), cost)
        if self.X.entries:
            share(
                kernels.add_times, (firsts, lasts), (np.concatenate([(np.nan, 0.0), slopes]), out, *self.entries), cost
            )
        return out

    def _entry_sums(self, factors: Array, squared: bool) -> Array:
        firsts, lasts, cost = self._pieces(self.terms, 0)
        sums = np.zeros((len(firsts), SPARE + self.terms))
        if self.X.entries:
            share(kernels.add_transposed, (firsts, lasts, sums), (factors, squared, *self.entries), cost)
        return np.asarray(sums.sum(axis=0)[SPARE:])

    def _crossed(self, origin: Array, factors: Array, entries: Entries) -> Array:
        source, width = describe(self.dense.blocks or [gap(self.rows, 0)], False, False)
        shape = SPARE + self.terms * (entries is not _NO_ENTRIES) + 1, padded(width + 1)
        firsts, lasts, cost = self._pieces(shape[0] * shape[1], width)
        sums = np.zeros((len(firsts), *shape))
        share(kernels.add_crossed, (firsts, lasts, sums), (origin, factors, *entries, source, IN_ORDER), cost)
        return np.asarray(sums.sum(axis=0)[SPARE:, : width + 1])

    def transposed_times(self, factors: Array) -> Array:
        """factors @ (X - origin)"""
        sums = self._entry_sums(factors, False)
        if len(self.dense_terms):
            sums[self.dense_terms] = self._crossed(self.origin[self.dense_terms], factors, _NO_ENTRIES)[0, :-1]
        return sums

    def entry_squares(self, weights: Array) -> Array:
        """weights @ X**2 for the terms that have entries, and zero for the dense ones."""
        return self._entry_sums(weights, True)

    def entries_by_columns(self, means: Array, weights: Array) -> Array:
        """The weighted products of each term's entries with [the dense columns - their means, 1]."""
        return self._crossed(means, weights, self.entries)[:-1]

    @cached_property
    def _bounds(self) -> Array:
        """Of each column of codes' terms."""
        codes = self.entries.terms.reshape(self.entries.per_row, -1)
        return np.maximum.accumulate(np.append(0, codes.max(axis=1) + 1))

    def entry_products(self, weights: Array, gram: Array) -> None:
        """Put the weighted products of the entries in the upper triangle of `gram`, which must be zero.

        Threads share out the result, not the rows, so that it exists only once.
        """
        starts, terms, values, per_row = self.entries
        if per_row:
            if len(pairs := np.column_stack(np.triu_indices(per_row, 1))):
                share(kernels.cross_codes, (pairs,), (self._bounds, gram, weights, terms), 1.5 * self.rows)
            gram[np.diag_indices(self.terms)] = self.entry_squares(weights)
            return
        count = max(get_num_threads(), min(self.terms**2 >> 19, len(terms) // (8 * self.rows)))
        ends = (self.terms * (1 - np.sqrt(1 - np.arange(count + 1) / count))).round().astype(int)  # of equal areas
        cost = len(terms) * (1.0 + len(terms) / self.rows / count)
        share(kernels.cross_rows, (ends[:-1], ends[1:]), (gram, weights, starts, terms, values), cost)

    def quadratic(self, matrix: Array) -> Array:
        """z @ matrix @ z for each row's z = [1, X - origin]. The matrix is symmetric."""
        twice = np.full(self.terms, 2.0)  # the products of entries and dense columns are taken one way round only
        twice[self.dense_terms] = 1.0
        out = self.times(matrix[0, 1:] * 2, matrix[0, 0])
        for term, column in zip(self.dense_terms, self.dense.columns(), strict=True):
            out += (column.to_numpy() - self.origin[term]) * self.times(matrix[1 + term, 1:] * twice)
        if self.X.entries:
            (firsts, lasts, cost), slopes = self._pieces(0, 0), np.ascontiguousarray(matrix[1:, 1:])
            share(kernels.add_quadratic, (firsts, lasts), (slopes, out, *self.entries), 8 * cost)
        return out
