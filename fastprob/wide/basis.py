"""The rows' space. Under a penalty that favours no direction the slopes lie in it, so a fit needs only coordinates."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg

from ..data.containers import Array
from ..forgetting import UndefinedError
from .matrix import Matrix
from .sample import Sample

LEAST_EIGENVALUE = 1e-7  # of the largest; the rows' products have lost too many digits of any less
_NULL = 1e-12  # a direction this much shorter than the columns is rounding error
_MOST_DENSE_VALUES = 2**28
_BURST = 64  # vectors over the terms that are held at once


class Contrasts:
    """Orthonormal combinations of the rows that an intercept cannot change: all but one of a reflection's.

    With no intercept they are the rows themselves.
    """

    def __init__(self, roots: Array, centred: bool) -> None:
        self._skipped, mirror = int(centred), roots / np.linalg.norm(roots)
        mirror[0] += 1.0
        self._mirror = mirror * (centred / np.sqrt(mirror[0]))

    def _reflect(self, values: Array) -> Array:
        return np.asarray(values - np.outer(self._mirror, self._mirror @ values))

    def of(self, values: Array) -> Array:
        return self._reflect(values)[self._skipped :]

    def of_products(self, products: Array) -> Array:
        return self.of(self.of(products).T)

    def spread(self, values: Array) -> Array:
        """Back to the rows."""
        return self._reflect(np.pad(values, ((self._skipped, 0), (0, 0))))


class Basis:
    """Orthonormal directions that span the rows of Z = X * scales or, with an intercept, their differences.

    `coordinates` has a row for each of X's, and a column for each direction, or one of zeros if there is none. The
    directions are held as combinations of the rows; or, if that would cost digits, spelled out by QR.
    """

    def __init__(self, X: Matrix, scales: Array | None = None, products: Array | None = None) -> None:
        self.X, self.scales = X, np.ones(X.terms) if scales is None else scales
        contrasts = Contrasts(np.ones(X.rows), X.centred)
        values, vectors = np.linalg.eigh(
            contrasts.of_products(X.row_products(scales) if products is None else products)
        )
        vectors, clear = contrasts.spread(vectors), values > LEAST_EIGENVALUE * values.max(initial=0.0)
        self._combinations: Array | None = None
        if clear.all() or self._are_null(vectors[:, ~clear]):
            roots = np.sqrt(values[clear])
            self.coordinates, self._combinations = vectors[:, clear] * roots, vectors[:, clear] / roots
        else:
            self.coordinates, self._directions = self._by_qr(contrasts)
        self.rank = self.coordinates.shape[1]
        if not self.rank:
            self.coordinates, self._combinations = np.zeros((2, X.rows, 1))
        self.coordinates = np.ascontiguousarray(self.coordinates)

    def _norms(self) -> Array:
        return np.asarray(np.sqrt(self.X.moments(np.ones((self.X.rows, 1)))[1]))

    def _are_null(self, combinations: Array) -> bool:
        """As for repeated rows. Each column is judged on its own scale, as a large one can hide all the others."""
        slack = 1e3 * _NULL * self._norms()
        pieces = np.array_split(combinations, combinations.shape[1] // _BURST + 1, 1)
        return all((np.abs(self.X.transposed_times(piece)) <= slack).all() for piece in pieces)

    def _by_qr(self, contrasts: Contrasts) -> tuple[Array, Array]:
        """With the largest columns first, and pivoting, each column keeps its own digits."""
        X, norms = self.X, self._norms()[:, 0] * self.scales
        if X.compressed is not None and X.rows * X.terms > _MOST_DENSE_VALUES:
            raise ValueError(
                "The rows of this sparse X are too nearly dependent, or its columns too unlike in scale, to solve "
                "without a dense copy. Rescale the columns, or use Ridge."
            )
        order = np.argsort(-norms, kind="stable")
        columns = contrasts.of(((X.dense_rows(slice(None)) - X.origin) * self.scales).take(order, axis=1))
        directions, triangle, pivots = linalg.qr(columns.T, overwrite_a=True, mode="economic", pivoting=True)
        tails = np.sqrt(np.cumsum(norms[order][::-1] ** 2)[::-1][: len(triangle)])
        kept = np.abs(np.diagonal(triangle)) > _NULL * tails
        return contrasts.spread(triangle[kept].T[np.argsort(pivots)]), directions[np.ix_(np.argsort(order), kept)]

    def expand(self, vectors: Array) -> Array:
        """From coordinates to Z's terms."""
        if self._combinations is None:
            return np.asarray(self._directions @ vectors)
        return np.asarray(self.X.transposed_times(self._combinations @ vectors) * self.scales[:, None])

    def sample(self, responses: Array, weights: Array) -> Sample:
        """The coordinates, in place of X."""
        return Sample(
            Matrix(self.coordinates, np.arange(self.coordinates.shape[1]), None, self.X.centred), responses, weights
        )

    @property
    def can_spell_out(self) -> bool:
        return self.X.compressed is None or self.X.terms * self.rank <= _MOST_DENSE_VALUES

    @cached_property
    def directions(self) -> Array:
        """A row for each term."""
        if not self.can_spell_out:
            raise UndefinedError(
                f"The uncertainty of this model needs a dense matrix of its {self.X.terms:,} terms by {self.rank:,} "
                f"rows, and the limit is {_MOST_DENSE_VALUES:,} values. Fit it to fewer columns."
            )
        return self.expand(np.eye(self.coordinates.shape[1]))

    def _outside(self, squares: Array, inside: Array, vectors: Callable[[Array], Array]) -> Array:
        """What the directions leave of some vectors' squared lengths. Where that cancels, it is found from them."""
        left = squares - np.einsum("ik,ik->i", inside, inside)
        doubtful = np.flatnonzero(left < 1e-6 * squares)
        for at in range(0, len(doubtful), _BURST):
            chosen = doubtful[at : at + _BURST]
            left[chosen] = ((vectors(chosen) - inside[chosen] @ self.directions.T) ** 2).sum(axis=1)
        return np.asarray(left)

    def terms_outside(self) -> Array:
        """The squared distance of each term's unit vector from the rows' space."""
        terms = np.arange(self.X.terms)
        return self._outside(np.ones(len(terms)), self.directions, lambda chosen: chosen[:, None] == terms)

    def locate(self, new: Matrix) -> tuple[Array, Array]:
        """Other rows' coordinates, and their squared distances from the rows' space. This sets their origin."""
        first, scales = self.X.centred * self.X.dense_rows(slice(1))[0], self.scales
        new.origin[new.dense_terms] = first[new.dense_terms]
        rest = (first - new.origin) * scales
        inside, squares = np.tile(-rest @ self.directions, (new.rows, 1)), np.full(new.rows, rest @ rest)
        if new.compressed is not None:
            scaled = new.scaled_entries(scales)
            inside += scaled @ self.directions
            squares += scaled.power(2).sum(axis=1) - 2 * (scaled @ rest)
        for terms, block in new.dense_blocks(scales):
            inside += block @ self.directions[terms]
            squares += np.einsum("ij,ij->i", block, block)
        outside = self._outside(squares, inside, lambda chosen: (new.dense_rows(chosen) - first) * scales)
        return inside + self.X.centred * self.coordinates[0], outside

    def map_back(self, solutions: Array) -> tuple[Array, Array]:
        """X's slopes, and its predictors at the origin, from one model's solutions on the coordinates."""
        slopes = self.expand(solutions[:, :-2].T) * self.scales[:, None]
        return slopes, levels_from_first(self.X, slopes, solutions[:, :-2] @ self.coordinates[0] + solutions[:, -2])


def levels_from_first(X: Matrix, slopes: Array, first: Array) -> Array:
    """The predictors at the origin, from those of the first row."""
    return np.asarray(X.centred * (first - (0.0 if X.compressed is None else (X.compressed[:1] @ slopes)[0])))
