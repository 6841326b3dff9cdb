"""Products with X, which is read in place."""

import numpy as np

from fastprob_kernels import sgd
from fastprob_kernels.host import LANES

from ...data.batch import Batch
from ...data.containers import Array
from ...parallel import share
from ...rows import Rows

_PIECES = 8  # of a pass; fixed, so that the sums do not depend on the number of threads


class Design:
    """The rows that count, about their mean, as the kernels' `sgd` reads them."""

    def __init__(self, batch: Batch, rows: Array, weights: Array, centred: bool) -> None:
        self._reader, self.rows, self.features = Rows(batch, predicting=True), rows, batch.schema.features
        self.frame = np.zeros((1, (self.features + LANES) & -LANES))
        cuts = np.linspace(0, len(rows), _PIECES + 1).astype(np.int64)
        self._spans, self.place = (cuts[:-1], cuts[1:]), (rows, self._reader.source, self.frame)
        if centred:  # about a row first, so that a constant column is exactly zero
            self.frame[0, : self.features], self.frame[0, self.features] = batch.X.take(rows[:1])[0], -1.0
        shares = weights[None] / weights.sum()
        with np.errstate(all="ignore"):
            if centred:
                self.frame[0, : self.features] += self.accumulate(shares)[0, : self.features]
            self.variances = self.accumulate(shares, squared=True)[0]
        if not np.isfinite(self.variances).all():
            self._reader.refuse()

    def _cost(self, vectors: int) -> float:
        return len(self.rows) * self.frame.size * (0.5 + 0.2 * vectors) / _PIECES

    def project(self, vectors: Array, squared: bool = False) -> Array:
        """The products of each vector over the terms with each row."""
        flat = np.ascontiguousarray(vectors.reshape(-1, self.frame.size))
        products = np.empty((len(flat), len(self.rows)))
        share(sgd.project, self._spans, (flat, squared, products, *self.place), self._cost(len(flat)))
        return products.reshape(*vectors.shape[:-1], -1)

    def accumulate(self, weights: Array, squared: bool = False) -> Array:
        """For each vector of weights, the weighted sum of the rows."""
        sums = np.zeros((_PIECES, len(weights), self.frame.size))
        share(sgd.accumulate, (*self._spans, sums), (weights, squared, *self.place), self._cost(len(weights)))
        return np.asarray(sums.sum(axis=0))
