"""A model's priors, as terms in the Newton solve."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..data.containers import Array
from ..priors import Gaussian, Jeffreys, Laplace, parts_of

NO_ROWS = np.empty((1, 0, 0))


class Penalty(NamedTuple):
    """Its energy is alpha / 2 times the slopes' squares, l1 times their sizes, and half of each row's squared miss."""

    alpha: float = 0.0
    l1: float = 0.0
    jeffreys: bool = False
    rows: Array = NO_ROWS  # [intercept, slopes, target], by group or (on an axis of length 1) for all groups
    holds_slopes: bool = False  # it keeps them all finite
    holds_intercept: bool = False

    @staticmethod
    def of(prior: Any, intercept_prior: Any, features: int, centred: bool) -> "Penalty":
        """A list of priors stands for the product of their densities."""
        if prior is intercept_prior is None:
            return Penalty(rows=np.empty((1, 0, features + 2)))
        parts = parts_of(prior)
        kinds = {type(part): part for part in parts}
        if len(kinds) < len(parts) or not set(kinds) <= {Gaussian, Laplace, Jeffreys}:
            raise ValueError(
                "prior must be None, a fastprob.priors.Gaussian, Laplace or Jeffreys, or a list of different ones, not "
                f"{prior!r}. For a GaussianMixture, use BayesianLinearRegression."
            )
        if Jeffreys in kinds and len(kinds) > 1:
            raise ValueError("Jeffreys' prior cannot be combined with another.")
        alpha, rows = 0.0, np.empty((0, features + 2))
        if gaussian := kinds.get(Gaussian):
            if np.ndim(gaussian.mean) == 2:
                raise ValueError("The prior's mean must be a number or a vector, as there is one output.")
            if gaussian.size is None and gaussian.mean == 0:
                alpha = gaussian.precision
            else:
                root = gaussian.root(features)
                rows = np.column_stack([np.zeros(len(root)), root, root @ np.broadcast_to(gaussian.mean, features)])
        l1 = 1 / kinds[Laplace].scale if Laplace in kinds else 0.0
        holds_slopes = bool(alpha or l1) or len(rows) == features
        if intercept_prior is not None:
            if not (isinstance(intercept_prior, Gaussian) and intercept_prior.size is None and centred):
                raise ValueError("intercept_prior needs fit_intercept=True, and a Gaussian of one mean and precision.")
            if root_precision := math.sqrt(intercept_prior.precision):
                rows = np.vstack([rows, root_precision * np.r_[1, np.zeros(features), intercept_prior.mean]])
        return Penalty(alpha, l1, Jeffreys in kinds, rows[None].copy(), holds_slopes, bool(rows[:, 0].any()))

    @property
    def has_rows(self) -> bool:
        return bool(self.rows.shape[1])

    def is_proper(self, centred: bool) -> bool:
        return self.holds_slopes and (self.holds_intercept or not centred)

    def all_rows(self, features: int) -> Array:
        """The Gaussian part, with `alpha` written as rows too."""
        ridge = math.sqrt(self.alpha) * np.eye(features * bool(self.alpha), features + 2, 1)
        rows = self.rows if self.has_rows else np.empty((1, 0, features + 2))
        return np.concatenate([rows, np.broadcast_to(ridge, (len(rows), *ridge.shape))], axis=1)
