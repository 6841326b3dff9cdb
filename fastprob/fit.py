"""A solved set of linear predictors, and the inference that is worked out from it on demand."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastprob_kernels.posterior import draw_coefficients
from fastprob_kernels.statistic import COUNT
from fastprob_kernels.status import RANK
from fastprob_kernels.uncertainty import invert

from .data.containers import Array
from .forgetting import refuse_if_forgetful
from .parallel import share
from .passes import solve_cost


def invert_records(
    records: Array,
    width: int,
    features: int,
    alpha: float,
    centred: bool,
    correlations: bool = False,
    nulls: bool = False,
) -> tuple[Array, Array, Array]:
    """Standard errors for unit noise, then the two optional outputs of the kernel `invert`."""
    count = len(records)
    results = (
        np.empty((count, features + 1)),
        *(np.empty((count, features * wanted, features)) for wanted in (correlations, nulls)),
    )
    share(invert, (records, *results), (alpha, centred, width), 2 * solve_cost(width))
    return results[0], results[1], results[2]


def draw(posteriors: Array, draws: Array, outputs: int) -> None:
    """As the kernel `draw_coefficients`."""
    cost = len(draws) * outputs * draws.shape[2] * (2.0 + 0.1 * draws.shape[2])
    share(draw_coefficients, (np.arange(len(posteriors)),), (posteriors, draws, outputs), cost)


class Robust(NamedTuple):
    """What stands in for the classical errors, by model and output."""

    kind: str
    errors: Array
    correlations: Array
    freedom: Array | None


class Fit(ABC):
    """Every array has a leading axis of models, then (where it applies) one of outputs. None of them changes.

    `solutions` holds the slopes, the intercept, and the predictor at the mean that `records` holds.
    """

    forgetful = False
    robust: Robust | None = None
    troubled = True  # may some status be other than ok?

    def __init__(
        self, keys: Array | None, records: Array, solutions: Array, outcomes: Array, alpha: float, centred: bool
    ) -> None:
        self.keys, self.records, self.solutions, self.outcomes = keys, records, solutions, outcomes
        self.alpha, self.centred = alpha, centred

    @property
    def features(self) -> int:
        return int(self.solutions.shape[2] - 2)

    @property
    def shrinks_to_zero(self) -> bool:
        """Does a penalty hold all the slopes, at zero if there are no rows?"""
        return self.alpha > 0

    @property
    def n_obs(self) -> Array:
        return self.records[:, COUNT].astype(float if self.forgetful else np.int64)

    def _require_likelihood(self) -> None:
        refuse_if_forgetful(self.forgetful, "The likelihood, and so AIC and BIC,")

    @abstractmethod
    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        """Standard errors for unit noise, the intercept's last, and the slopes' correlations if wanted."""

    @property
    @abstractmethod
    def noise(self) -> Array:
        """The noise's standard deviation, by model and output."""

    @property
    @abstractmethod
    def log_likelihood(self) -> Array: ...

    @property
    @abstractmethod
    def parameters(self) -> Array:
        """The number that AIC and BIC charge for."""

    @property
    @abstractmethod
    def test_freedom(self) -> Array | None:
        """The degrees of freedom of t statistics, or None for z statistics."""

    @abstractmethod
    def details(self) -> dict[str, Array]:
        """The columns of `diagnostics` that are particular to the model, by model or by model and output."""

    @cached_property
    def unit_errors(self) -> Array:
        return self._invert(False)[0]

    @cached_property
    def errors(self) -> Array:
        if self.robust:
            return self.robust.errors
        return np.asarray(self.noise[:, :, None] * self.unit_errors[:, None, :])

    @property
    def error_kind(self) -> str:
        """What `summary` calls the errors."""
        return self.robust.kind if self.robust else "posterior" if self.alpha else "classical"

    @property
    def test_errors(self) -> Array:
        """The scale of each term's t distribution."""
        return self.errors

    @cached_property
    def covariances(self) -> Array:
        errors = self.errors[..., :-1]
        correlations = self.robust.correlations if self.robust else self._invert(True)[1][:, None]
        return np.asarray(correlations * errors[..., None] * errors[..., None, :])

    @cached_property
    def effective_terms(self) -> Array:
        """The trace of the hat matrix: the rank, less what the penalty takes."""
        rank = self.outcomes[:, RANK].astype(float)
        return rank - np.nansum((np.sqrt(self.alpha) * self.unit_errors[:, :-1]) ** 2, axis=1) if self.alpha else rank

    @property
    def aic(self) -> Array:
        return np.asarray(2 * self.parameters - 2 * self.log_likelihood)

    @property
    def bic(self) -> Array:
        return np.asarray(np.log(np.maximum(self.n_obs, 1)) * self.parameters - 2 * self.log_likelihood)
