"""The posterior of a linear model: in the rows' space it is an ordinary one, and elsewhere it is the prior."""

from functools import cached_property
from typing import Any

import numpy as np

from fastprob_kernels.status import RANK

from ..data.batch import Batch
from ..data.containers import Array
from ..data.schema import Schema
from ..fit import Fit
from ..limits import require_room
from ..linear.posterior import Belief, PosteriorFit
from ..passes import reduce_to_factors
from ..priors import Gaussian
from ..rows import ONE_MODEL
from ..soundness import require
from .basis import Basis
from .choice import has_few_rows
from .matrix import Matrix
from .sample import Sample, attempt, read_terms

_ROWS_AT_ONCE = 4096


def _of_small(name: str) -> Any:
    """A rotation of the columns does not change it."""
    return property(lambda fit: getattr(fit.small, name))


class WidePosteriorFit(PosteriorFit):
    """`small` is the fit to the rows' coordinates, once the columns are scaled to make the prior the same for all."""

    test_freedom, noise_scale = _of_small("test_freedom"), _of_small("noise_scale")
    effective_terms, log_likelihood = _of_small("effective_terms"), _of_small("log_likelihood")
    log_evidence = _of_small("log_evidence")

    def __init__(self, sample: Sample, settings: dict[str, Any]) -> None:
        (X, y, weights), prior = sample, settings["prior"]
        means = np.zeros((X.terms, y.shape[1]))
        if prior is None:  # the one precision that is learned is for unit-scaled columns
            centres, norms = (part[:, 0] for part in X.moments(weights[:, None]))
            idle = (centres + X.origin) ** 2 * weights.sum()
            self.precisions = np.where(norms > 0, norms, np.where(idle > 0, idle, 1.0))
        else:
            self.precisions = np.broadcast_to(prior.precision, X.terms)
            means += np.broadcast_to(prior.mean, means.T.shape).T
        self.sample, self.basis = sample, Basis(X, self.precisions**-0.5)
        count = self.basis.coordinates.shape[1]
        schema = Schema(count, None, {}, False, outputs=tuple(range(y.shape[1])))
        self.belief = Belief(settings | {"prior": prior and Gaussian()}, schema, scaled=True)
        rows = self.basis.sample(y - X.times(means) if means.any() else y, weights).rows()
        self.small = small = self.belief.fit(None, reduce_to_factors(rows), False)
        slopes, levels = self.basis.map_back(small.solutions[0])
        outcomes, self.data = small.outcomes.copy(), small.data
        outcomes[:, RANK] += X.terms - count
        Fit.__init__(self, None, sample.head(X.terms), sample.solutions(slopes + means, levels), outcomes, 0, X.centred)

    def export(self) -> dict[str, Any]:
        return {"sample": self.sample.export(), "solutions": self.solutions}

    @property
    def prior_precisions(self) -> Array:
        return np.asarray(self.small.prior_precisions[:, :1] * self.precisions)

    @property
    def error_kind(self) -> str:  # type: ignore[override]
        return "posterior" if self.basis.can_spell_out else "none"

    @property
    def _prior_variance(self) -> float:
        """Of a scaled slope, for unit noise."""
        return float(1 / (self.small.prior_precisions[0, 0] * (self.belief.noise or 1.0)))

    def _leverages_of(self, X: Matrix) -> Array:
        coordinates, outside = self.basis.locate(X)
        batch = read_terms(np.nan_to_num(coordinates), np.ones(X.rows))
        return np.asarray(self.small.leverages(batch, ONE_MODEL) + outside * self._prior_variance)

    def leverages(self, batch: Batch, models: Array) -> Array:
        if not batch.rows:
            return np.empty(0)
        X = Matrix.of(batch.X, False)
        parts = (X.take(slice(at, at + _ROWS_AT_ONCE)) for at in range(0, batch.rows, _ROWS_AT_ONCE))
        return np.concatenate([self._leverages_of(part) for part in parts])

    @cached_property
    def _small_covariance(self) -> Array:
        errors, correlations = self.small._invert(True)
        return np.asarray(correlations[0] * np.outer(errors[0, :-1], errors[0, :-1]))

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        directions, terms = self.basis.directions, self.features
        inside = np.einsum("jk,jk->j", directions @ self._small_covariance, directions)
        errors = np.sqrt(inside + self.basis.terms_outside() * self._prior_variance)
        zero = Matrix(np.zeros((1, terms)), np.arange(terms), None, False)
        level = np.sqrt(self._leverages_of(zero)) if self.centred else np.nan
        products = np.empty((0, terms))
        if correlations:
            require_room(terms)
            shrinkage = self._small_covariance - self._prior_variance * np.eye(directions.shape[1])
            products = directions / errors[:, None] @ shrinkage @ (directions.T / errors)
            np.fill_diagonal(products, 1.0)
        return np.append(errors * self.basis.scales, level)[None], products[None]


def fit(batch: Batch, settings: dict[str, Any]) -> WidePosteriorFit | None:
    """None leaves the batch to the Gram matrix."""
    prior, outputs, terms = settings["prior"], batch.read_outputs(first=True), batch.schema.features
    suits = prior is None or (
        isinstance(prior, Gaussian)
        and np.shape(prior.precision) in ((), (terms,))
        and np.shape(prior.mean) in ((), (terms,), (batch.schema.width - terms, terms))
        and np.all(prior.precision)
    )
    if not (suits and settings["intercept_prior"] is None and has_few_rows(batch)):
        return None
    return attempt(batch, [outputs], settings["fit_intercept"], lambda rows: WidePosteriorFit(rows.copy(), settings))


def restore(state: dict[str, Any], schema: Schema, settings: dict[str, Any]) -> WidePosteriorFit:
    sample = Sample.restore(state["sample"], schema, settings["fit_intercept"], schema.width - schema.features)
    require(state["solutions"], float, (1, schema.width - schema.features, schema.features + 2))
    if not has_few_rows(read_terms(sample.X.whole(), sample.weights)):
        raise ValueError("too many rows for a wide fit")
    fit = WidePosteriorFit(sample, settings)
    fit.solutions = state["solutions"]  # another BLAS may round differently
    return fit
