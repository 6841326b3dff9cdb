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


class Frame(NamedTuple):
    centre: Array  # of [X, y]
    axes: Array  # a column for each identified direction: its value at the centre, then its slopes
    scale: float  # the unit of y
    root_weight: float  # the root of the unit of weight
    identified: Array  # for the intercept, then the slopes: 1, or NaN

    @staticmethod
    def of(records: Array, width: int, centred: bool, known_noise: bool = False) -> "Frame":
        """From every group's record of [X, y]. If the noise is known, y and the weights keep their units."""
        pooled, features = _merge_all(records, width), width - 1
        means, weight = pooled[0, MEAN : MEAN + width], pooled[0, WEIGHT]
        rows = np.vstack([np.triu(pooled[0, square_positions(width)]), means * (not centred)])
        norms = np.hypot.reduce(rows)
        norms[norms == 0] = 1.0

        errors, _, (nulls,) = invert_records(pooled, width, features, 0.0, centred, nulls=True)
        nulls = nulls[nulls.any(axis=1)] / norms[:-1]
        free = np.linalg.qr(nulls.T, mode="complete")[0][:, len(nulls) :]
        slopes = free @ np.linalg.inv(np.linalg.qr(rows[:, :-1] / norms[:-1] @ free, mode="r")) / norms[:-1, None]
        axes = np.zeros((width, 1 + slopes.shape[1]))
        axes[0, 0], axes[1:, 1:] = 1.0, slopes

        identified = np.roll(np.where(np.isnan(errors[0]), np.nan, 1.0), 1)
        scale, unit = (1.0, 1.0) if known_noise or not weight else (norms[-1], weight / pooled[0, COUNT])
        return Frame(means * centred, axes if centred else axes[:, 1:], float(scale), math.sqrt(unit), identified)

    @property
    def terms(self) -> int:
        return int(self.axes.shape[1])

    def factors(self, records: Array) -> Array:
        """Each group's triangular factor of [Z, y], in this frame."""
        width, size = len(self.centre), self.terms + 1
        transform, factors = np.zeros((width + 1, size)), np.empty((len(records), size * size))
        transform[:-1, :-1], transform[-1, -1] = self.axes, 1 / self.scale
        share(reframe, (records, factors), (self.centre, transform / self.root_weight), 4 * solve_cost(width))
        return factors.reshape(-1, size, size)

    @property
    def to_terms(self) -> Array:
        """Takes a change in the frame's coefficients to the change in the intercept and slopes."""
        axes = self.axes * self.scale
        axes[0] -= self.centre[:-1] @ axes[1:]
        return axes

    def solutions(self, coefficients: Array) -> Array:
        """The frame's coefficients as a `Fit` holds them, with the predictor taken at the centre."""
        terms = self.to_terms
        solutions = coefficients @ np.vstack([terms[1:], terms[0], self.axes[0] * self.scale]).T
        solutions[:, -2:] += self.centre[-1]
        return np.asarray(solutions[:, None])


def _merge_all(records: Array, width: int) -> Array:
    """The record of all the rows. Merging in stages keeps rounding well below the rank's tolerance."""
    while len(records) > 1:
        targets = np.arange(len(records)) // _MERGED_AT_ONCE
        merged = np.zeros((targets[-1] + 1, records.shape[1]))
        share(merge_factors, (targets, records), (merged, width), 8 * solve_cost(width), _MERGED_AT_ONCE)
        records = merged
    return records
