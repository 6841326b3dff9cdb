"""A Newton pass over terms that are mostly zero, from the products of their `Design`."""

import numpy as np

from fastprob_kernels.host import LANES
from fastprob_kernels.newton_etas import weigh_etas
from fastprob_kernels.newton_state import GAIN, GRADIENT, LEVERAGE, ORIGIN, POINT, SCALE, STEP, TOTALS, VECTORS
from fastprob_kernels.squares import unpack_columns
from fastprob_kernels.statistic import MEAN, WEIGHT, body

from ..crossproducts import Group, Products, factored_record, square_of, triangularise
from ..data.containers import Array
from ..data.numeric import numeric
from ..design import Design
from ..design_errors import inverse_of, shift
from ..passes import reduce_to_factors, reduce_to_moments


class DesignPass:
    """One group's. Its terms are in the fit's frame, where the design leaves those with entries about zero."""

    def __init__(self, group: Group, families: bool | None) -> None:
        self.group, self.families = group, families
        self.design = Design(group.columns[0], group.rows.drop, checked=True)

    def __call__(self, progress: Array, vectors: Array, factor: Array, sums: Array, totals: Array) -> None:
        """`progress` is an array of one."""
        design, columns, request = self.design, self.design.terms + 1, progress["request"][0]
        origin, self._scales = vectors[ORIGIN, 1:columns], vectors[SCALE, 1:columns]
        self._shifts, self._centred = design.centre_on(origin), bool(progress["centred"][0])
        pulls, curvatures = self._predict(vectors[POINT, :columns]), self._predict(vectors[STEP, :columns])
        leverages = self._leverages(factor, progress["jeffreys"][0]) if request == LEVERAGE else 0.0
        gradient = self._weigh(progress, vectors[:, columns : len(factor)], leverages, pulls, curvatures, totals)
        sums[0 if request != GRADIENT else -1 :] = 0.0
        sums[-1, 0], sums[-1, columns : len(factor)] = gradient[0], gradient[2:]
        sums[-1, 1:columns] = (design.transposed_times(pulls) - self._shifts * gradient[0]) * self._scales
        if request != GRADIENT:
            # The slopes' corner of `sums`, as a matrix with the same rows
            corner = sums.reshape(-1)[sums.shape[1] + 1 :][: design.terms * sums.shape[1]].reshape(design.terms, -1)
            usable = np.isfinite(curvatures.sum()) and curvatures.any()
            fill = self._factor if progress["by_qr"][0] else self._curvature
            sums[0, :columns] = fill(self.group._replace(weights=curvatures), origin, corner) if usable else np.nan

    def _predict(self, terms: Array) -> Array:
        slopes = terms[1:] * self._scales
        return self.design.times(slopes, terms[0] - slopes @ self._shifts)

    def _leverages(self, factor: Array, terms: int) -> Array:
        """The root of z @ inverse @ z for each row, over the first terms."""
        inverse, scales = np.zeros((self.design.terms + 1,) * 2), np.append(self._centred, self._scales)
        inverse[:terms, :terms] = inverse_of(factor[:terms, :terms])
        inverse *= np.outer(scales, scales)
        return np.asarray(np.sqrt(np.fmax(self.design.quadratic(shift(inverse, self._shifts)), 0.0)))

    def _weigh(
        self, progress: Array, shape: Array, leverages: Array | float, etas: Array, changes: Array, totals: Array
    ) -> Array:
        """Returns the gradient of the stand-in fit: for its intercept, its feature and any shape."""
        width, stand_in, vectors = 2 + shape.shape[1], progress.copy(), np.zeros((VECTORS, 2 * LANES))
        stand_in["columns"], stand_in["jeffreys"], vectors[:, 2:width] = 2, 2, shape
        factor = np.diag([np.inf, 1.0, 1.0][:width])
        rows = self.group.reading([numeric(np.broadcast_to(leverages, len(etas)), "X"), *self.group.columns[1:]])
        pieces = rows.pieces()[0]
        sums, parts = np.empty((len(pieces.starts), width + 1, 2 * LANES)), np.empty((len(pieces.starts), TOTALS))
        pieces.run(weigh_etas, (sums, parts), (etas, changes, stand_in, vectors, factor, self.families), effort=6)
        totals[:GAIN], totals[GAIN:] = parts[:, :GAIN].sum(axis=0), parts[:, GAIN:].max(axis=0)
        return np.asarray(sums[:, width, :width].sum(axis=0))

    def _curvature(self, group: Group, origin: Array, corner: Array) -> Array:
        """Fill the slopes' corner, and return the intercept's row."""
        products = Products(group, self.design, corner, reduce_to_moments)
        offsets = (products.means - origin) + products.lows
        products.finish(offsets, self._scales * np.sqrt(products.weight))
        return np.asarray(np.append(1.0, offsets * self._scales) * (products.weight * self._centred))

    def _factor(self, group: Group, origin: Array, corner: Array) -> Array:
        """The same, for the curvature's factor."""
        record = factored_record(group._replace(columns=group.columns[:1]), reduce_to_moments, reduce_to_factors)
        terms, root = self.design.terms, np.sqrt(record[WEIGHT])
        offsets = ((record[MEAN : MEAN + terms] - origin) + record[MEAN + terms : body(terms)]) * self._scales
        if self._centred:
            unpack_columns(record[body(terms) :], terms, self._scales * root, corner)
            return np.asarray(np.append(1.0, offsets) * root)
        rows = np.vstack([offsets, square_of(record, terms, terms) * self._scales])
        unpack_columns(triangularise(rows[None])[0], terms, np.full(terms, root), corner)
        return np.zeros(terms + 1)
