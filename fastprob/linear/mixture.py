"""A mixture of Gaussian priors, whose posterior is the evidence-weighted mixture of its components' posteriors."""

import itertools
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from fastprob_kernels.modes import highest_modes
from fastprob_kernels.statistic import MEAN
from fastprob_kernels.status import RANK, RANK_DEFICIENT, STATUS

from ..data.containers import Array
from ..data.schema import Schema
from ..distributions import Mixture, average, location_scale, mixed_std, pick
from ..fit import invert_records
from ..parallel import share
from ..passes import solve_cost
from ..status import FitWarning
from .posterior import Belief, PosteriorFit


class MixedBelief(Belief):
    """What it inherits describes its first component, and holds for them all, bar the slopes' prior itself."""

    def __init__(self, settings: dict[str, Any], schema: Schema) -> None:
        each = [settings | {"prior": component} for component in settings["prior"].components]
        super().__init__(each[0], schema)
        self.components = [Belief(own, schema) for own in each]
        self.log_weights = np.log(settings["prior"].weights) - logsumexp(np.log(settings["prior"].weights))
        first, *others = (np.linalg.qr(component.root.T)[0] for component in self.components)
        for number, basis in enumerate(others, 1):
            if basis.shape != first.shape or not np.allclose(basis @ basis.T, first @ first.T, rtol=0, atol=1e-9):
                raise ValueError(
                    f"Components 0 and {number} of the prior are flat in different directions, so their evidence "
                    "cannot be compared. Give those directions a small precision instead of none."
                )

    def fit(self, keys: Array | None, records: Array, forgetful: bool) -> "MixtureFit":
        return MixtureFit(self, keys, records, forgetful)

    def draw(self, records: Array, count: int, generator: np.random.Generator) -> Array:
        weights = self.fit(None, records, False).weights
        picks = pick(weights, (count, len(records)), generator)
        draws = np.empty((count, len(records), self.outputs, self.features + 1))
        for number, component in enumerate(self.components):
            draws[picks == number] = component.draw(records, count, generator)[picks == number]
        return draws


class MixtureFit(PosteriorFit):
    """Its solutions are the posterior mean. Arrays of the components have them on the last axis.

    The components' records differ only in their factors, so the first's serve for the means and the weight.
    """

    belief: MixedBelief

    def __init__(self, belief: MixedBelief, keys: Array | None, records: Array, forgetful: bool) -> None:
        self.belief, self.parts = belief, [component.fit(keys, records, forgetful) for component in belief.components]
        self.weights = self._weigh()
        solutions = average(self.weights[:, None, None], self._each(lambda part: part.solutions))
        outcomes = self._each(lambda part: part.outcomes).min(axis=-1)
        self._hold(belief, keys, records, self.parts[0].records, solutions, outcomes, forgetful)

    def _each(self, value: Callable[[PosteriorFit], Array]) -> Array:
        return np.stack([value(part) for part in self.parts], axis=-1)

    def _factors(self) -> Array:
        """By model and component. Flat directions that the data leave free are held by the same rows in each."""
        belief, first = self.belief, self.parts[0]
        factors = np.stack([belief.factors(part.records) for part in self.parts], axis=1)
        if len(free := np.flatnonzero(first.outcomes[:, STATUS] == RANK_DEFICIENT)):
            rows = np.zeros((len(free), len(self.parts), belief.features, belief.width))
            nulls = invert_records(first.records[free], belief.width, belief.features, 0.0, belief.centred, nulls=True)
            rows[..., : belief.features] = nulls[2][:, None]
            factors[free] = np.linalg.qr(np.concatenate([factors[free], rows], axis=2), mode="r")
        return factors

    def _misfits(self, factors: Array) -> Array:
        """The root of each component's least penalised squares, by output. The squares themselves may overflow."""
        features = self.belief.features
        roots = np.hypot(np.hypot.reduce(factors[..., features:, features:], axis=2), np.sqrt(2 * self.belief.scale))
        return np.asarray(np.maximum(roots, 1e-300))

    def _log_heights(self, misfits: Array, freedom: Any) -> Array:
        """Prior times likelihood at each component's centre, less what they all share."""
        belief = self.belief
        costs = (misfits / belief.noise**0.5) ** 2 / 2 if belief.noise else freedom[:, None, None] * np.log(misfits)
        priors = belief.outputs * np.array([component.log_determinant for component in belief.components]) / 2
        return np.asarray(belief.log_weights + priors - costs.sum(axis=2))

    def _weigh(self) -> Array:
        """Ratios of evidence exist where the evidence does not: with forgetting, too few rows, or a lack of rank."""
        factors, freedom = self._factors(), self.test_freedom
        logs = self._log_heights(self._misfits(factors), None if freedom is None else np.nan_to_num(freedom))
        pivots = np.abs(np.diagonal(factors, axis1=2, axis2=3)[..., : self.belief.features])
        with np.errstate(divide="ignore", invalid="ignore"):  # an empty model has no weights
            logs -= self.belief.outputs * np.log(pivots).sum(axis=2)
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @cached_property
    def test_freedom(self) -> Array | None:
        return self.parts[0].test_freedom

    @cached_property
    def modes(self) -> Array:
        """Of the slopes and intercepts jointly, with unknown noise integrated out."""
        belief, features, count, factors = self.belief, self.features, len(self.parts), self._factors()
        misfits, freedom, rows = self._misfits(factors), self.test_freedom, factors[:, :, :features]
        powers = np.zeros(len(rows)) if freedom is None else (freedom + self.outcomes[:, RANK]) / 2
        noises = np.full_like(misfits, belief.noise**0.5) if belief.noise else misfits
        sizes = np.maximum(noises, np.abs(rows[..., features:]).max(axis=2)).max(axis=1)  # the outputs' units
        rows[..., features:] /= sizes[:, None, None]
        # A mode may lie where components overlap, far from any centre, so the climbs start from blends too.
        blends = sorted({*itertools.combinations_with_replacement(range(count), 2), tuple(range(count))})
        starts = np.array([np.bincount(blend, minlength=count) / len(blend) for blend in blends])
        inputs = (
            rows.reshape(len(rows), count * features, belief.width),
            self._log_heights(misfits, 2 * powers),
            np.maximum((noises / sizes[:, None]) ** 2, 1e-300),
            powers,
        )
        arrays = *map(np.ascontiguousarray, inputs), (slopes := np.empty((len(rows), belief.outputs, features)))
        if unsettled := share(highest_modes, arrays, (starts,), 50 * starts.size * solve_cost(belief.width)):
            message = f"The posterior of {unsettled:,} model(s) is so flat on top that its mode is only approximate."
            warnings.warn(message, FitWarning, stacklevel=4)
        slopes *= sizes[..., None]
        shifts = np.einsum("gkj,gj->gk", slopes - self.solutions[..., :-2], self.records[:, MEAN : MEAN + features])
        return np.concatenate([slopes, (self.solutions[..., -2] - shifts)[..., None]], axis=2)

    @cached_property
    def errors(self) -> Array:
        means, errors = self._each(lambda part: part.solutions[..., :-1]), self._each(lambda part: part.errors)
        return mixed_std(self.weights[:, None, None], means, errors)

    @property
    def test_errors(self) -> Array:
        return self.errors

    @property
    def marginals(self) -> Mixture:
        """Of each slope and the intercept."""
        means, scales = self._each(lambda part: part.solutions[..., :-1]), self._each(lambda part: part.test_errors)
        scales[scales == 0] = 1e-150  # a perfect fit leaves a point mass, which scipy does not take
        freedom = None if self.test_freedom is None else self.test_freedom[:, None, None, None]
        return Mixture(self.weights[:, None, None], location_scale(means, scales, freedom))

    @cached_property
    def covariances(self) -> Array:
        def about_the_mean(part: PosteriorFit) -> Array:
            gaps = part.solutions[..., :-2] - self.solutions[..., :-2]
            return np.asarray(part.covariances + gaps[..., None] * gaps[..., None, :])

        return average(self.weights[:, None, None, None], self._each(about_the_mean))

    @property
    def noise(self) -> Array:
        noises = self._each(lambda part: part.noise)
        return mixed_std(self.weights[:, None], np.zeros_like(noises), noises)

    @cached_property
    def effective_terms(self) -> Array:
        return average(self.weights, self._each(lambda part: part.effective_terms))

    @cached_property
    def log_evidence(self) -> Array:
        return np.asarray(logsumexp(self.belief.log_weights + self._each(lambda part: part.log_evidence), axis=1))
