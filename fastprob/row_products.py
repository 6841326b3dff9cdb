"""Products with dense columns that are too many for panels, which are read in place."""

import numpy as np

from fastprob_kernels import by_row
from fastprob_kernels.simd import padded
from fastprob_kernels.source import WIDTH

from .data.containers import Array
from .parallel import share

_PIECES = 8  # of a pass; fixed, so that the sums do not depend on the number of threads


class RowProducts:
    """Of these rows of a source, less `frame`. Vectors over the terms are laid out as the kernels' `by_row` says."""

    def __init__(self, source: Array, rows: Array) -> None:
        self.rows, self.frame = rows, np.zeros((1, padded(int(source[0, WIDTH]) + 1)))
        cuts = np.arange(_PIECES + 1) * len(rows) // _PIECES
        self._spans, self.place = (cuts[:-1], cuts[1:]), (rows, source, self.frame)

    def _cost(self, vectors: int) -> float:
        return len(self.rows) * self.frame.size * (0.5 + 0.2 * vectors) / _PIECES

    def project(self, vectors: Array, squared: bool = False) -> Array:
        """The products of each vector over the terms with each row."""
        flat = np.ascontiguousarray(vectors.reshape(-1, self.frame.size))
        products = np.empty((len(flat), len(self.rows)))
        share(by_row.project, self._spans, (flat, squared, products, *self.place), self._cost(len(flat)))
        return products.reshape(*vectors.shape[:-1], -1)

    def accumulate(self, weights: Array, squared: bool = False) -> Array:
        """For each vector of weights, the weighted sum of the rows. If `squared`, the last is of their squares."""
        sums = np.zeros((_PIECES, len(weights), self.frame.size))
        share(by_row.accumulate, (*self._spans, sums), (weights, squared, *self.place), self._cost(len(weights)))
        return np.asarray(sums.sum(axis=0))
