"""The coordinates that all groups share. In them the pooled design is orthonormal, so the columns' units are gone."""

import math
from typing import NamedTuple

import numpy as np

from fastprob_kernels.factors import merge_factors
from fastprob_kernels.pooling import reframe
from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT

from ..data.containers import Array
from ..fit import invert_records
from ..moments import square_positions
from ..parallel import share
from ..passes import solve_cost

_MERGED_AT_ONCE = 1024
_SIGNS = np.array([1.0, -1.0])  # of y and of an offset


class Frame(NamedTuple):
    """A direction is a column: its value at the centre, then its slopes."""

    centred: bool
    centre: Array  # of [X, y], or of [X, y, offset]
    axes: Array  # the directions that the rows identify
    nulls: Array  # the others, including an intercept that is not fitted
    scale: float  # the unit of y
    root_weight: float  # the root of the unit of weight
    identified: Array  # for the intercept, then the slopes: 1, or NaN

    @staticmethod
    def of(records: Array, width: int, features: int, centred: bool) -> "Frame":
        """From every group's record."""
        if not len(records):
            raise ValueError('pooling="partial" has no group to learn from: every key in by is null.')
        pooled = _merge_all(records, width)
        means, weight = pooled[0, MEAN : MEAN + width], pooled[0, WEIGHT]
        rows = np.vstack([np.triu(pooled[0, square_positions(width)]), means * (not centred)])
        norms = np.hypot.reduce(rows[:, :features])
        norms[norms == 0] = 1.0

        errors, _, (forms,) = invert_records(pooled, width, features, 0.0, centred, nulls=True)
        forms = forms[forms.any(axis=1)] / norms
        nulls, free = np.hsplit(np.linalg.qr(forms.T, mode="complete")[0], [len(forms)])
        whitened = free @ np.linalg.inv(np.linalg.qr(rows[:, :features] / norms @ free, mode="r"))
        directions = np.eye(features + 1)
        directions[1:, 1:] = np.hstack([whitened, nulls]) / norms[:, None]
        axes, nulls = np.hsplit(np.roll(directions, -(not centred), axis=1), [centred + free.shape[1]])

        scale = float(np.hypot.reduce(rows[:, features:] @ _SIGNS[: width - features])) or 1.0
        root_weight = math.sqrt(weight / pooled[0, COUNT]) if weight else 1.0
        identified = np.roll(np.where(np.isnan(errors[0]), np.nan, 1.0), 1)
        return Frame(centred, means * centred, axes.copy(), nulls, scale, root_weight, identified)

    def of_predictor(self) -> "Frame":
        """For a likelihood that fixes the units of the linear predictor and of the weights."""
        return self._replace(
            centre=self.centre * (np.arange(len(self.centre)) < self.features), scale=1.0, root_weight=1.0
        )

    @property
    def features(self) -> int:
        return len(self.axes) - 1

    @property
    def terms(self) -> int:
        return int(self.axes.shape[1])

    @property
    def origin(self) -> Array:
        """The centre of X."""
        return self.centre[: self.features]

    @property
    def _signs(self) -> Array:
        return _SIGNS[: len(self.centre) - self.features]

    def factors(self, records: Array) -> Array:
        """Each group's triangular factor of [Z, y - offset], in this frame."""
        width, size = len(self.centre), self.terms + 1
        transform, factors = np.zeros((width + 1, size)), np.empty((len(records), size * size))
        transform[: len(self.axes), :-1], transform[len(self.axes) :, -1] = self.axes, self._signs / self.scale
        share(reframe, (records, factors), (self.centre, transform / self.root_weight), 4 * solve_cost(width))
        return factors.reshape(-1, size, size)

    @property
    def to_terms(self) -> Array:
        """Takes a change in the frame's coefficients to the change in the intercept and slopes."""
        axes = self.axes * self.scale
        axes[0] -= self.origin @ axes[1:]
        return axes

    def solutions(self, coefficients: Array) -> Array:
        """The frame's coefficients as a `Fit` holds them, with the predictor taken at the centre."""
        terms = self.to_terms
        solutions = coefficients @ np.vstack([terms[1:], terms[0], self.axes[0] * self.scale]).T
        solutions[:, -2:] += self.centre[self.features :] @ self._signs
        return np.asarray(solutions[:, None])

    def coefficients(self, direction: Array) -> Array:
        """Those that come to this direction, but for its part that no row can see."""
        directions = np.hstack([self.axes, self.nulls])
        sizes = np.hypot.reduce(directions, axis=1)
        return np.linalg.solve(directions / sizes[:, None], direction / sizes)[: self.terms]


def _merge_all(records: Array, width: int) -> Array:
    """The record of all the rows. Merging in stages keeps rounding well below the rank's tolerance."""
    while len(records) > 1:
        targets = np.arange(len(records)) // _MERGED_AT_ONCE
        merged = np.zeros((targets[-1] + 1, records.shape[1]))
        share(merge_factors, (targets, records), (merged, width), 8 * solve_cost(width), _MERGED_AT_ONCE)
        records = merged
    return records
