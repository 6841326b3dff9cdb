"""A Newton fit, its measures, and its Laplace posterior."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastprob_kernels.families import LARGEST_THETA, NEGATIVE_BINOMIAL, STUDENT
from fastprob_kernels.links import LOG
from fastprob_kernels.newton_state import LOSS_SUM, MASS, PEARSON_SUM, SHAPE
from fastprob_kernels.posterior import CENTRED
from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT, body, position, record_size
from fastprob_kernels.status import EMPTY, ITERATIONS, OK, RANK, STATUS

from ..data.containers import Array
from ..fit import Fit, invert_records
from .answers import Answers
from .likelihood import Likelihood
from .penalty import Penalty

_ROUNDING = 1e-14  # of a linear predictor, relative to its size


class Totals(NamedTuple):
    """What takes a further look at y, by model."""

    deviance: Array
    null_deviance: Array
    log_likelihood: Array


class NewtonFit(Fit):
    """Its records hold the expected information at the mode, the prior's included, for a dispersion of 1."""

    totals: Totals | None = None

    def __init__(
        self, keys: Array | None, answers: Answers, likelihood: Likelihood, penalty: Penalty, centred: bool
    ) -> None:
        super().__init__(keys, answers.curvatures, answers.solutions, answers.outcomes, penalty.alpha, centred)
        self.answers, self.likelihood, self.penalty = answers, likelihood, penalty

    @property
    def in_full(self) -> "NewtonFit":
        """The fit with its curvature, which a wide one works out only when asked."""
        return self

    @property
    def identified(self) -> Array | float:
        return self.answers.identified if len(self.answers.identified) else 1.0

    @property
    def shrinks_to_zero(self) -> bool:
        return bool(self.alpha or self.penalty.l1) and not self.penalty.has_rows

    def require_smooth(self, what: str) -> None:
        if self.penalty.l1:
            raise ValueError(f"A fit with an L1 term has no {what}.")

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        errors, matrices, _ = invert_records(
            self.records, self.features, self.features, 0.0, self.centred, correlations
        )
        return errors * self.identified * (np.nan if self.penalty.l1 else 1.0), matrices

    @property
    def error_kind(self) -> str:
        informed = self.penalty.has_rows and not self.robust
        return "none" if self.penalty.l1 else "posterior" if informed else super().error_kind

    @cached_property
    def effective_terms(self) -> Array:
        if self.penalty.l1:
            chosen = np.count_nonzero(self.solutions[..., :-2], axis=(1, 2)) + self.centred * max(
                self.solutions.shape[1] - 1, 1
            )
            return np.where(self.outcomes[:, STATUS] == EMPTY, 0.0, chosen)
        if not self.penalty.has_rows:
            return super().effective_terms
        errors, correlations, _ = invert_records(self.records, self.features, self.features, 0.0, self.centred, True)
        rows = self.penalty.all_rows(self.features)
        about_mean = rows[..., 1:-1] - rows[..., :1] * self.records[:, None, MEAN : MEAN + self.features]
        scaled = about_mean * errors[:, None, :-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            level = (rows[..., 0] ** 2).sum(axis=1) / self.records[:, WEIGHT]
        return np.asarray(self.outcomes[:, RANK] - level - ((scaled @ correlations) * scaled).sum(axis=(1, 2)))

    @cached_property
    def residual_freedom(self) -> Array:
        return np.asarray(self.n_obs - self.effective_terms)

    @property
    def test_freedom(self) -> Array | None:
        return self.residual_freedom if self.likelihood.dispersed else None

    @property
    def noise(self) -> Array:
        if not self.likelihood.dispersed:
            return np.ones((len(self.records), 1))
        freedom = np.where(self.residual_freedom > 1e-9, self.residual_freedom, np.nan)
        return np.asarray(np.sqrt(self.answers.measures[:, PEARSON_SUM] / freedom)[:, None])

    @property
    def test_errors(self) -> Array:
        """Where the residuals are only rounding error, a term that is no more than that has no test."""
        if not self.likelihood.dispersed or self.error_kind == "none":
            return self.errors
        with np.errstate(divide="ignore", invalid="ignore"):
            effects = np.abs(self.solutions[:, 0, :-1]) / self.in_full.unit_errors  # in the Pearson residuals' units
        level = np.abs(self.solutions[:, 0, -1]) + (self.likelihood.link == LOG)  # a log makes y's rounding absolute
        rounding = _ROUNDING * np.fmax(np.fmax.reduce(effects, axis=1), level * np.sqrt(self.records[:, WEIGHT]))
        exact = np.sqrt(self.answers.measures[:, PEARSON_SUM]) <= rounding
        return np.where((exact[:, None] & (effects <= rounding[:, None]))[:, None], np.nan, self.errors)

    @property
    def scales(self) -> Array:
        """Theta, Student's scale, or ones."""
        shapes = self.answers.measures[:, SHAPE]
        if self.likelihood.kind == NEGATIVE_BINOMIAL:
            return np.asarray(1 / np.maximum(shapes**2, 1 / LARGEST_THETA))
        return np.asarray(np.exp(shapes)) if self.likelihood.kind == STUDENT else np.ones(len(shapes))

    @property
    def theta(self) -> Array:
        if self.likelihood.theta:
            return np.full(len(self.records), self.likelihood.theta)
        return np.where(self.scales >= LARGEST_THETA / 2, np.inf, self.scales)

    @property
    def dispersion(self) -> Array:
        return np.asarray((self.scales if self.likelihood.kind == STUDENT else self.noise[:, 0]) ** 2)

    @property
    def deviance(self) -> Array:
        return self.totals.deviance if self.totals else 2 * self.answers.measures[:, LOSS_SUM]

    @property
    def log_likelihood(self) -> Array:
        self._require_likelihood()
        return self.totals.log_likelihood if self.totals else -self.deviance / 2

    @property
    def parameters(self) -> Array:
        return np.asarray(self.effective_terms + (self.likelihood.dispersed or self.likelihood.estimates_shape))

    def details(self) -> dict[str, Array]:
        details = {"n_iter": self.outcomes[:, ITERATIONS], "deviance": self.deviance}
        if self.totals:
            null = self.totals.null_deviance
            details |= {"null_deviance": null, "r_squared": 1 - self.deviance / np.where(null > 0, null, np.nan)}
            details |= {"df_residual": self.residual_freedom, "dispersion": self.dispersion}
        return details | ({"theta": self.theta} if self.likelihood.kind == NEGATIVE_BINOMIAL else {})

    @cached_property
    def posteriors(self) -> Array:
        """As those of a linear model, whose output is eta. An empty model's are zeros."""
        self.require_smooth("Laplace posterior")
        count, features, width = len(self.records), self.features, self.features + 1
        (i, j), each = np.triu_indices(features), np.arange(features)
        posteriors, factors = np.zeros((count, record_size(width))), np.zeros((count, features, features))
        posteriors[:, COUNT], posteriors[:, WEIGHT], posteriors[:, CENTRED] = 1, self.records[:, WEIGHT], self.centred
        posteriors[:, MEAN + each], lows = self.records[:, MEAN + each], self.records[:, MEAN + features + each]
        posteriors[:, MEAN + width + each] = lows
        posteriors[:, position(width, i, j)] = factors[:, i, j] = self.records[:, body(features) :]
        slopes = self.solutions[:, 0, :-2]
        posteriors[:, position(width, each, features)] = np.einsum("gij,gj->gi", factors, slopes)
        posteriors[:, MEAN + features] = self.solutions[:, 0, -1] + (slopes * lows).sum(axis=1)
        posteriors[self.outcomes[:, STATUS] == EMPTY] = 0.0
        return posteriors

    @property
    def _log_determinant(self) -> Array:
        """Of the curvature."""
        each = np.arange(self.features)
        pivots = self.records[:, position(self.features, each, each)]
        return np.asarray(
            2 * np.log(pivots).sum(axis=1) + (self.features + self.centred) * np.log(self.records[:, WEIGHT])
        )

    def prior_terms(self) -> tuple[Array, Array, Array]:
        """Twice the prior's energy at the mode, its precision's log determinant, and its number of flat directions."""
        rows = self.penalty.all_rows(self.features)
        terms = self.solutions[:, 0, [-2, *range(self.features)]]
        misses = (rows[..., :-1] @ terms[:, :, None])[..., 0] - rows[..., -1]
        pivots = np.diagonal(np.linalg.qr(rows[..., :-1].swapaxes(1, 2), mode="r"), axis1=1, axis2=2)
        flat = np.full(len(terms), self.features + self.centred - rows.shape[1])
        return (misses**2).sum(axis=1), 2 * np.log(np.abs(pivots)).sum(axis=1), flat

    @cached_property
    def log_evidence(self) -> Array:
        """Laplace's approximation. Flat directions have density one, and so has the log of a dispersion."""
        self.require_smooth("Laplace posterior")
        (energy, volume, flat), n, likelihood = self.prior_terms(), self.n_obs, self.likelihood
        with np.errstate(divide="ignore", invalid="ignore"):
            volume = volume + flat * np.log(2 * np.pi) - (0.0 if self.penalty.jeffreys else self._log_determinant)
            if likelihood.dispersed:  # the log-likelihood is at a dispersion of deviance / n
                spare = n - flat
                dispersion = (self.deviance + energy) / spare
                volume += (
                    flat * np.log(dispersion) - n * np.log(dispersion * n / self.deviance) + np.log(4 * np.pi / spare)
                )
                energy = spare - n
            elif likelihood.kind == STUDENT:
                volume += np.log(4 * np.pi * (1 + 3 / likelihood.power) / self.answers.measures[:, MASS])
        return np.where(self.outcomes[:, STATUS] == OK, self.log_likelihood + (volume - energy) / 2, np.nan)
