"""X as dense columns and compressed rows, with the products that the wide solvers need."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dsyrk

from fastprob_kernels import wide
from fastprob_kernels.source import Entries, describe

from ..data.containers import Array
from ..data.entries import gap, to_sparse
from ..data.numeric import Numeric
from ..design import Design
from ..parallel import share
from ..row_products import RowProducts

_BLOCK = 2**18  # values of dense columns that are made float64 at a time
_FEW = 4  # vectors; for more, BLAS is the faster
_MOST_PIECES = 32  # of a pass over the entries


class NeedsGramError(ValueError):
    """The wide solvers cannot take these rows. The user sees this only if there is no room for a Gram matrix."""


def entries_of(compressed: Any) -> Entries:
    starts, terms = compressed.indptr.astype(np.int64, copy=False), compressed.indices.astype(np.int32, copy=False)
    return Entries(starts, terms, compressed.data, 0)


class Matrix:
    """Products are of X - `origin`, with arrays that have a column for each class or output.

    If `centred`, the origin of the dense columns is their first row: that is exact however far from zero they lie, and
    makes a constant column zero. `compressed` has all the terms, with no entries for those at `dense_terms`.
    """

    def __init__(self, dense: Array, dense_terms: Array, compressed: Any, centred: bool) -> None:
        self.dense, self.dense_terms, self.compressed, self.centred = dense, dense_terms, compressed, centred
        self.rows, self.terms = dense.shape if compressed is None else compressed.shape
        self.origin = np.zeros(self.terms)
        self.origin[dense_terms] = dense[0] if centred else 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """What is cached holds addresses."""
        return Matrix, (self.dense, self.dense_terms, self.compressed, self.centred)

    @staticmethod
    def of(X: Numeric, centred: bool) -> "Matrix":
        """One array is used in place."""
        firsts, parts = [], []
        for first, chunks in X.dense_blocks():
            parts.append(chunks[0] if len(chunks) == 1 else np.concatenate(chunks))
            firsts.append(first + np.arange(parts[-1].size // X.shape[0]))
        dense = parts[0] if len(parts) == 1 else np.column_stack(parts or [np.empty((X.shape[0], 0))])
        compressed = None
        if X.entries:
            narrow: Array = X.entries.starts.astype(np.int32 if len(X.entries.terms) < 2**31 else np.int64)
            compressed = to_sparse(X.entries._replace(starts=narrow), X.shape)  # or SciPy would widen the terms
        return Matrix(dense.reshape(X.shape[0], -1), np.concatenate([np.empty(0, int), *firsts]), compressed, centred)

    def take(self, rows: Array | slice) -> "Matrix":
        compressed = None if self.compressed is None else self.compressed[rows]
        return Matrix(self.dense[rows], self.dense_terms, compressed, self.centred)

    def copy(self) -> "Matrix":
        compressed = None if self.compressed is None else self.compressed.copy()
        return Matrix(self.dense.copy(), self.dense_terms, compressed, self.centred)

    def whole(self) -> Any:
        """X itself, as an array or a sparse one."""
        if self.compressed is None:
            return self.dense
        part = sparse.csr_array(self.dense.astype(float))
        return self.compressed + sparse.csr_array(
            (part.data, self.dense_terms[part.indices], part.indptr), self.compressed.shape
        )

    def dense_rows(self, rows: Array | slice) -> Array:
        if self.compressed is None:
            return self.dense[rows]
        values: Array = self.compressed[rows].toarray()
        values[:, self.dense_terms] = self.dense[rows]
        return values

    def scaled_entries(self, scales: Array | None) -> Any:
        return self.compressed if scales is None else self.compressed @ sparse.diags_array(scales)

    @cached_property
    def by_column(self) -> Any:
        return self.compressed.tocsc()

    @cached_property
    def _design(self) -> Design:
        shape = self.rows, self.terms
        return Design(Numeric("X", [gap(*shape)], shape, None, entries_of(self.compressed)), False, checked=True)

    @cached_property
    def _compressed_lines(self) -> tuple[Entries, Entries]:
        return entries_of(self.compressed), entries_of(self.by_column)

    @cached_property
    def _dense_products(self) -> RowProducts:
        products = RowProducts(describe([[self.dense]], False, False)[0], np.arange(self.rows))
        products.frame[0, : len(self.dense_terms)] = self.origin[self.dense_terms]
        return products

    def _multiply(self, transposed: bool, matrix: Array, squared: bool = False) -> Array:
        starts, terms, values, _ = self._compressed_lines[transposed]
        out, costs = np.zeros((len(starts) - 1, matrix.shape[1])), starts[1:] + np.arange(len(starts) - 1)
        whole = terms, values**2 if squared else values, np.ascontiguousarray(matrix)
        share(wide.multiply, (starts[:-1], starts[1:], out), whole, costs * (2.0 + matrix.shape[1] / 4))
        return out

    def _add_dense_times(self, slopes: Array, out: Array) -> Array:
        width, count = len(self.dense_terms), slopes.shape[1]
        if count > _FEW:
            for terms, block in self.dense_blocks():
                out += block @ slopes[terms]
        elif width:
            vectors = np.zeros((count, self._dense_products.frame.size))
            vectors[:, :width] = slopes[self.dense_terms].T
            out += self._dense_products.project(vectors).T
        return out

    def times(self, slopes: Array) -> Array:
        if self.compressed is None:
            out = np.zeros((self.rows, slopes.shape[1]))
        else:
            out = self._design.times(slopes[:, 0])[:, None] if slopes.shape[1] == 1 else self._multiply(False, slopes)
        return self._add_dense_times(slopes, out)

    def bend(self, slopes: Array, level: Array, weights: Array) -> tuple[Array, Array]:
        """factors = weights * (times(slopes) + level), and transposed_times(factors), for one column of slopes."""
        factors = self._add_dense_times(slopes, np.full((self.rows, 1), level))
        if self.compressed is None:
            factors *= weights[:, None]
            return factors, self.transposed_times(factors)
        entries = self._design.entries
        # Each piece has its own sums, so it must dwarf those. An even number of pieces suits two threads.
        count = int(np.clip(len(entries.terms) // max(_BLOCK, 4 * self.terms) & -2, 1, _MOST_PIECES))
        cuts, sums = np.arange(count + 1) * self.rows // count, np.zeros((count, self.terms))
        whole = slopes[:, 0], weights, factors[:, 0], *entries[:3]
        share(wide.add_bent, (cuts[:-1], cuts[1:], sums), whole, 2.0 * len(entries.terms) / count)
        return factors, self._with_dense_sums(factors, sums.sum(axis=0)[:, None])

    def _dense_sums(self, factors: Array, squared: bool) -> Array:
        """If `squared`, the last column's sums are of squares."""
        return self._dense_products.accumulate(factors.T.copy(), squared)[:, : len(self.dense_terms)].T

    def _entry_sums(self, factors: Array, squared: bool) -> Array:
        if self.compressed is None:
            return np.empty((self.terms, factors.shape[1]))
        if factors.shape[1] > 1:
            return self._multiply(True, factors, squared)
        product = self._design.entry_squares if squared else self._design.transposed_times
        return product(np.ascontiguousarray(factors[:, 0]))[:, None]

    def transposed_times(self, factors: Array) -> Array:
        return self._with_dense_sums(factors, self._entry_sums(factors, False))

    def _with_dense_sums(self, factors: Array, sums: Array) -> Array:
        if factors.shape[1] > _FEW:
            for terms, block in self.dense_blocks():
                sums[terms] = block.T @ factors
        elif len(self.dense_terms):
            sums[self.dense_terms] = self._dense_sums(factors, False)
        return sums

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Under each column of weights, the terms' means and their sums of squares about those; or zeros, and all."""
        sums, squares = self._entry_sums(weights, False), self._entry_sums(weights, True)
        for k in range(weights.shape[1] if len(self.dense_terms) else 0):
            sums[self.dense_terms, k], squares[self.dense_terms, k] = self._dense_sums(weights[:, [k, k]], True).T
        require_finite(squares)
        means = sums * (self.centred / weights.sum(axis=0))
        left = squares - means * sums
        return means, np.where(left > 1e-13 * squares, left, 0.0)

    def dense_blocks(self, scales: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """Dense terms, and their values less the origin, times any scales. Each block overwrites the last."""
        step = max(_BLOCK // self.rows, 512)
        space = np.empty(self.rows * min(step, len(self.dense_terms)))
        for at in range(0, len(self.dense_terms), step):
            terms = self.dense_terms[at : at + step]
            block = space[: self.rows * len(terms)].reshape(self.rows, -1)
            np.subtract(self.dense[:, at : at + step], self.origin[terms], out=block)
            yield terms, block if scales is None else np.multiply(block, scales[terms], out=block)

    def _needs_no_shift(self) -> bool:
        """Can BLAS read X in place, and is zero hardly further from its rows than they are from one another?"""
        if self.dense.dtype != float or not self.dense.flags.forc:
            return False
        return bool((self.origin**2).sum() <= 10 * ((self.dense[-1] - self.origin) ** 2).sum())

    def row_products(self, scales: Array | None = None) -> Array:
        """Z Z' for Z = X * scales. If centred, the rows may all have been shifted, so only their contrasts count."""
        if scales is None and self.compressed is None and self._needs_no_shift():
            require_finite(products := self.dense @ self.dense.T)
            return np.asarray(products)
        products = np.zeros((self.rows, self.rows))
        if self.compressed is not None:
            scaled = self.scaled_entries(scales)
            products = (scaled @ scaled.T).toarray()
        for _, block in self.dense_blocks(scales):
            products = dsyrk(1.0, block.T, 1.0, products.T, trans=True, overwrite_c=True).T  # its lower triangle
        require_finite(products)
        return np.where(np.tri(self.rows, dtype=bool), products, products.T)


def require_finite(squares: Array) -> None:
    if not np.isfinite(squares).all():
        raise NeedsGramError("X or y has values so large that their squares overflow; rescale them.")
