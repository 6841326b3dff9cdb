"""Gaussian-noise posteriors: the prior as pseudo-rows, its precision by evidence, and what follows from them."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from fastprob_kernels.posterior import add_prior
from fastprob_kernels.statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, body
from fastprob_kernels.status import OK, RANK, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.schema import Schema
from ..fit import Fit, draw, invert_records
from ..forgetting import refuse_if_forgetful
from ..limits import require_room
from ..moments import square_positions
from ..parallel import share
from ..parameters import check_number
from ..passes import solve_cost
from ..prediction import variances_of_means
from ..priors import Gaussian, GaussianMixture, InverseGamma
from .evidence import Evidence
from .fit import LeastSquaresFit, solve


class Belief:
    """A model's priors, laid out for its columns. Precisions are in the data's units: multiplied by a known noise."""

    def __init__(self, settings: dict[str, Any], schema: Schema, scaled: bool = False) -> None:
        """A learned prior takes `scaled` columns as they are."""
        require_room(schema.width)
        prior, level, noise, self.noise = (
            settings[name] for name in ("prior", "intercept_prior", "noise_prior", "noise_variance")
        )
        self.features, self.width, self.centred = schema.features, schema.width, settings["fit_intercept"]
        self.outputs, self.learned, self.scaled = self.width - self.features, prior is None, scaled
        for name, value, kinds in (
            ("prior", prior, (Gaussian, GaussianMixture)),
            ("intercept_prior", level, (Gaussian,)),
            ("noise_prior", noise, (InverseGamma,)),
        ):
            if value is not None and not isinstance(value, kinds):
                names = " or ".join(kind.__name__ for kind in kinds)
                raise ValueError(f"{name} must be None or a fastprob.priors.{names}, not {value!r}.")
        if self.noise is not None:
            self.noise = check_number("noise_variance", self.noise, lambda v: 0 < v < np.inf, "a positive number")
            if noise is not None:
                raise ValueError("Give noise_variance or noise_prior, not both.")
        if level is not None and (
            not self.centred or np.ndim(level.precision) or np.size(level.mean) not in (1, self.outputs)
        ):
            raise ValueError(
                "intercept_prior needs fit_intercept=True, one precision, and one mean or a mean for each output."
            )
        self.shape: float = noise.shape if noise else 0.0
        self.scale: float = noise.scale if noise else 0.0

        root = np.eye(self.features) if prior is None else prior.root(self.features) * np.sqrt(self.noise or 1.0)
        self.rows = np.zeros((self.features, self.width))
        self.rows[: len(root), : self.features] = root
        if prior is not None:
            if np.ndim(prior.mean) == 2 and len(prior.mean) != self.outputs:
                raise ValueError(f"The prior's mean has {len(prior.mean)} rows, but there are {self.outputs} outputs.")
            self.rows[: len(root), self.features :] = (
                root @ np.broadcast_to(prior.mean, (self.outputs, self.features)).T
            )
        self.anchor = np.zeros(body(self.width) * self.centred)
        if level is not None:
            self.anchor[WEIGHT] = level.precision * (self.noise or 1.0)
            self.anchor[MEAN + self.features : MEAN + self.width] = level.mean
        self.level_precision = self.anchor[WEIGHT] if self.centred else 0.0
        self.holds_slopes = len(root) == self.features and not self.learned
        self.flat = self.features - len(root) + (self.centred and not self.level_precision)
        self.proper = not self.flat and not self.learned
        self.root = root

    @cached_property
    def log_determinant(self) -> float:
        """Of the precision, over the directions that are not flat."""
        slopes = 2 * np.log(np.abs(np.diagonal(np.linalg.qr(self.root.T, mode="r")))).sum()
        return float(slopes + np.log(self.level_precision or 1.0))

    def _add(self, records: Array, scales: Array) -> Array:
        posteriors = np.empty_like(records)
        share(
            add_prior, (records, posteriors, scales), (self.rows, self.anchor, self.width), 8 * solve_cost(self.width)
        )
        return posteriors

    def update(self, records: Array) -> tuple[Array, Array]:
        """Posterior records and, if the prior is learned, the roots of each slope's precision."""
        scales = self._learn(records) if self.learned else np.empty((len(records), 0))
        posteriors = self._add(records, scales)
        if not self.proper:  # then a model with no rows has no posterior
            empty = records[:, WEIGHT] == 0
            posteriors[empty, COUNT] = posteriors[empty, WEIGHT] = 0.0
        return posteriors, scales

    def fit(self, keys: Array | None, records: Array, forgetful: bool) -> "PosteriorFit":
        return PosteriorFit(self, keys, records, forgetful)

    def draw(self, records: Array, count: int, generator: np.random.Generator) -> Array:
        """Slopes and intercepts from the posteriors, by draw, model and output."""
        posteriors, shape = self.update(records)[0], (count, len(records), self.outputs)
        draws = generator.standard_normal((*shape, self.features + 1))
        if self.noise:
            draws *= self.noise**0.5
        else:
            half = self.freedom(records)[:, None] / 2
            gammas = np.maximum(generator.standard_gamma(np.nan_to_num(half), shape), 1e-300) + 0 * half
            draws *= (np.sqrt(self.scale + self.squares(posteriors) / 2) / np.sqrt(gammas))[..., None]
        draw(posteriors, draws.reshape(count, shape[1] * shape[2], self.features + 1), self.outputs)
        if not self.holds_slopes and not self.learned:  # a flat direction that the data leave free has no draws
            draws[:, np.isnan(self.fit(None, records, False).unit_errors[:, :-1]).any(axis=1)] = np.nan
        return draws

    def factors(self, posteriors: Array) -> Array:
        return np.triu(posteriors[:, square_positions(self.width)]) * np.sqrt(posteriors[:, WEIGHT, None, None])

    def squares(self, posteriors: Array) -> Array:
        """Each output's sum of squared residuals, the prior's pseudo-rows included."""
        block = np.triu(posteriors[:, square_positions(self.width)[self.features :, self.features :]])
        return np.asarray((block**2).sum(axis=1) * posteriors[:, WEIGHT, None])

    def freedom(self, records: Array, lost: Any = 0) -> Array:
        """The degrees of freedom of the t distributions, where the noise is integrated out."""
        freedom = 2 * self.shape + records[:, COUNT] - self.flat + lost
        return np.where(freedom > 1e-9, freedom, np.nan)

    def require_noise(self, records: Array) -> None:
        """A model that answers for any key must have something to say about that key's noise."""
        if self.proper and not (self.noise or self.shape) and (records[:, COUNT] < 1).any():
            raise ValueError("With less than one row, the noise is unknown: give noise_variance= or noise_prior=.")

    def _learn(self, records: Array) -> Array:
        """Maximise the evidence over one precision for the unit-scaled columns, so that units cannot matter."""
        factors = self.factors(self._add(records, np.zeros((len(records), self.features))))
        norms = np.hypot.reduce(factors, axis=1)
        idle = np.abs(records[:, MEAN : MEAN + self.width]) * np.sqrt(records[:, WEIGHT, None])  # for constant columns
        norms = np.where(norms > 0, norms, np.where(idle > 0, idle, 1.0))
        if self.scaled:
            norms[:, : self.features] = 1.0
        spreads, freedom = norms[:, self.features :], np.nan_to_num(self.freedom(records))
        evidence = Evidence(factors / norms[:, None, :], spreads, freedom, self.noise, self.scale)
        return np.asarray(np.exp(evidence.best_log_precision() / 2)[:, None] * norms[:, : self.features])


class PosteriorFit(Fit):
    """Its `records` are the posteriors; `data` is the same solutions beside the records of the rows alone."""

    error_kind = "posterior"

    def __init__(self, belief: Belief, keys: Array | None, records: Array, forgetful: bool) -> None:
        posteriors, self.scales = belief.update(records)
        solutions, outcomes, _ = solve(posteriors, belief.features, belief.width, 0.0, belief.centred)
        self._hold(belief, keys, records, posteriors, solutions, outcomes, forgetful)

    def _hold(
        self,
        belief: Belief,
        keys: Array | None,
        records: Array,
        posteriors: Array,
        solutions: Array,
        outcomes: Array,
        forgetful: bool,
    ) -> None:
        super().__init__(keys, posteriors, solutions, outcomes, 0.0, belief.centred)
        self.belief, self.data = belief, LeastSquaresFit(keys, records, solutions, outcomes, 0.0, belief.centred)
        self.forgetful = self.data.forgetful = forgetful

    @property
    def n_obs(self) -> Array:
        return self.data.n_obs

    @cached_property
    def modes(self) -> Array:
        """The slopes and the intercept where the posterior is highest."""
        return self.solutions[..., :-1]

    @property
    def prior_precisions(self) -> Array:
        """The diagonal, for the slopes."""
        belief, roots = self.belief, self.scales
        if not belief.learned:
            roots = np.tile(np.hypot.reduce(belief.rows[:, : belief.features]), (len(roots), 1))
        return np.asarray(roots**2 / (belief.noise or 1.0))

    def leverages(self, batch: Batch, models: Array) -> Array:
        """The variance of each row's mean, for unit noise."""
        return variances_of_means(batch, models, self.records, self.belief.width)

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        return invert_records(self.records, self.belief.width, self.features, 0.0, self.centred, correlations)[:2]

    @cached_property
    def test_freedom(self) -> Array | None:
        lost = self.features + self.centred - self.outcomes[:, RANK]
        return None if self.belief.noise else self.belief.freedom(self.data.records, np.where(self.n_obs > 0, lost, 0))

    @cached_property
    def noise_scale(self) -> Array:
        """Of the noise's t or normal distribution, by model and output."""
        if self.test_freedom is None:
            return np.full(self.solutions.shape[:2], np.sqrt(self.belief.noise))
        spreads, products = LeastSquaresFit(
            None, self.records, self.solutions, self.outcomes, 0.0, self.centred
        ).residuals
        squares = np.diagonal(products, axis1=1, axis2=2) * self.records[:, WEIGHT, None]
        return np.asarray(
            np.hypot(spreads * np.sqrt(squares), np.sqrt(2 * self.belief.scale)) / np.sqrt(self.test_freedom[:, None])
        )

    @property
    def noise(self) -> Array:
        if (freedom := self.test_freedom) is None:
            return self.noise_scale
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.noise_scale * np.sqrt(freedom / np.maximum(freedom - 2, 0))[:, None])

    @property
    def noise_covariance(self) -> Array:
        return np.where(np.eye(self.belief.outputs, dtype=bool), self.noise[:, None] ** 2, 0.0)

    @property
    def test_errors(self) -> Array:
        return np.asarray(self.noise_scale[:, :, None] * self.unit_errors[:, None, :])

    @cached_property
    def effective_terms(self) -> Array:
        errors, correlations = map(np.nan_to_num, self._invert(True))
        roots = (
            self.belief.rows[:, : self.features]
            * errors[:, None, :-1]
            * (self.scales[:, :, None] if self.belief.learned else 1.0)
        )
        taken = ((roots @ correlations) * roots).sum(axis=(1, 2)) + self.belief.level_precision * errors[:, -1] ** 2
        return np.asarray(self.outcomes[:, RANK] - taken)

    @cached_property
    def log_likelihood(self) -> Array:
        """At the posterior mean, with the known noise or else each output's likeliest."""
        self._require_likelihood()
        (spreads, products), records = self.data.residuals, self.data.records
        units = np.where(spreads > 0, spreads, 1.0)  # a prior can leave even a constant y some residuals
        squares = units**2 * np.diagonal(products, axis1=1, axis2=2) * records[:, WEIGHT, None]
        count = records[:, COUNT, None]
        if self.centred:  # an intercept prior leaves the residuals a mean
            gaps = records[:, MEAN : MEAN + self.belief.width] - self.records[:, MEAN : MEAN + self.belief.width]
            level = self.records[:, MEAN + self.features : MEAN + self.belief.width] - self.solutions[..., -1]
            means = (
                gaps[:, self.features :]
                + level
                - np.einsum("gkj,gj->gk", self.solutions[..., :-2], gaps[:, : self.features])
            )
            squares = squares + records[:, WEIGHT, None] * means**2
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = self.belief.noise or squares / count
            return np.asarray(
                (records[:, LOG_WEIGHT, None] - count * np.log(2 * np.pi * noise) - squares / noise).sum(axis=1) / 2
            )

    @property
    def parameters(self) -> Array:
        return np.asarray(self.belief.outputs * (self.effective_terms + (self.belief.noise is None)))

    @cached_property
    def log_evidence(self) -> Array:
        """Flat directions have density one. NaN if the data leave one of them free."""
        refuse_if_forgetful(self.forgetful, "The evidence")
        belief, records = self.belief, self.data.records
        rows, squares = records[:, COUNT, None] - belief.flat, belief.squares(self.records)
        pivots = self.records[:, np.diagonal(square_positions(belief.width))[: self.features]]
        with np.errstate(divide="ignore", invalid="ignore"):
            held = 2 * np.log(pivots).sum(axis=1) + (self.features + self.centred) * np.log(self.records[:, WEIGHT])
            volume = belief.log_determinant + 2 * np.log(self.scales).sum(axis=1) - held + records[:, LOG_WEIGHT]
            if belief.noise:
                misfit = -(rows * np.log(belief.noise) + squares / belief.noise) / 2
            else:
                shape = belief.freedom(records)[:, None] / 2
                misfit = gammaln(shape) - shape * np.log(belief.scale + squares / 2)
                misfit += belief.shape * np.log(belief.scale) - gammaln(belief.shape) if belief.shape else 0.0
            total = (misfit + (volume[:, None] - rows * np.log(2 * np.pi)) / 2).sum(axis=1)
        return np.where(self.outcomes[:, STATUS] == OK, total, np.nan)

    def details(self) -> dict[str, Array]:
        return (
            {"noise_std": self.noise}
            if self.forgetful
            else {"noise_std": self.noise, "log_evidence": self.log_evidence}
        )
