"""What a regression's fit shows of its data, and which parts of its prior are flat or learned."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastprob_kernels import families, links
from fastprob_kernels.newton_state import MASS
from fastprob_kernels.statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT
from fastprob_kernels.status import OK, STATUS

from ..data.containers import Array
from ..glm.likelihood import Likelihood
from ..linear.posterior import PosteriorFit
from ..moments import square_positions
from ..pooling.fit import PooledFit
from ..wide.bayesian import WidePosteriorFit
from .responses import SLACK, Summaries, Summary, of_moments, relative

_COUNTS = {
    families.BINOMIAL: "binomial",
    families.MULTINOMIAL: "multinomial",
    families.POISSON: "Poisson",
    families.NEGATIVE_BINOMIAL: "negative binomial",
}
_FAMILIES = _COUNTS | {
    families.GAUSSIAN: "Gaussian",
    families.GAMMA: "gamma",
    families.INVERSE_GAUSSIAN: "inverse Gaussian",
    families.TWEEDIE: "Tweedie",
    families.STUDENT: "Student's t",
}


def totals(model: Any) -> tuple[Array, Array | None]:
    """The number of observations with weights as repeats, and that of a binomial's trials. NaN is unknown."""
    fit = model._fit
    if isinstance(fit, PosteriorFit) or fit.likelihood.kind not in (*_COUNTS, families.STUDENT):
        return fit.n_obs, None  # a weight is a precision
    weights = fit.answers.measures[:, MASS]
    if fit.likelihood.kind != families.BINOMIAL or hasattr(model, "classes_"):
        return weights, None
    # Trials are repeats only if every y is 0 or 1, which is when a perfect fit would have a log-likelihood of zero.
    proportions = (np.abs(_saturated(fit)) > 1e-9 * (1 + fit.deviance)).any()
    return (fit.n_obs, weights) if proportions else (weights, None)


def _saturated(fit: Any) -> Array:
    """The log-likelihood of a perfect fit, for a family with no dispersion."""
    return np.asarray(fit.totals.log_likelihood + fit.deviance / 2)


def summaries(model: Any) -> Summaries:
    """Weights that are precisions may differ between models of the same y, so only equal ones give a summary."""
    fit = model._fit
    if isinstance(fit, PosteriorFit):
        return _of_gaussian(fit)
    if fit.totals is None:  # a classifier keeps nothing of y but its classes
        return {}
    likelihood, weights, found = fit.likelihood, fit.answers.measures[:, MASS], {}
    kind, null, n = likelihood.kind, fit.totals.null_deviance, fit.n_obs
    if kind in (families.BINOMIAL, families.POISSON):
        found["log-likelihoods of a perfect fit"] = Summary(_saturated(fit), SLACK * (np.sqrt(weights) + fit.deviance))
    if (kind, likelihood.link) == (families.POISSON, links.LOG) and fit.centred and not isinstance(fit, PooledFit):
        found["means"] = relative(_total_count(fit.in_full) / weights, 1e-3)  # a large fit's curvature has four digits
    if model._notes["needs"] or likelihood.estimates_shape:  # the null deviance depends on an offset or a shape
        return found
    if kind == families.GAUSSIAN:
        log_weights = 2 * fit.totals.log_likelihood + n * (1 + np.log(2 * np.pi * fit.deviance / n))
        null = np.where(_are_equal(n, weights, log_weights), null / weights, np.nan)
        if fit.centred:
            return found | {"standard deviations": relative(np.sqrt(null))}
    elif likelihood.dispersed:  # nothing shows whether the weights were equal
        return found
    setting = _FAMILIES[kind] + (f", theta {likelihood.theta}" if likelihood.theta else "")
    setting += "" if fit.centred else f", {links.NAMES[likelihood.link]} link with no intercept"
    return found | {f"null deviances ({setting})": Summary(null, SLACK * (null + weights * (kind in _COUNTS)))}


def _total_count(fit: Any) -> Array:
    """At the mode, it is the total of the fitted means, which is the intercept's curvature, plus its prior's pull."""
    rows, intercepts = fit.penalty.all_rows(fit.features)[0], fit.solutions[:, 0, -2]
    precision, target = rows[:, 0] @ rows[:, 0], rows[:, 0] @ rows[:, -1]
    total = fit.records[:, WEIGHT] - precision + (precision * intercepts - target)
    accurate = (fit.outcomes[:, STATUS] == OK) & (total > precision / 10 + 0.5)  # a strong prior's pull cancels
    return np.where(accurate & (not fit.penalty.jeffreys), total, np.nan)


def _are_equal(count: Array, total: Array, log_total: Array) -> Array:
    """Weights are, if their geometric mean is their mean."""
    return np.asarray(np.abs(log_total / count - np.log(total / count)) < 1e-12)


def _of_gaussian(fit: PosteriorFit) -> Summaries:
    records, features, width = fit.data.records, fit.belief.features, fit.belief.width
    if isinstance(fit, WidePosteriorFit):  # its records are of y less the prior's mean
        means, spreads = fit.sample.responses.mean(axis=0)[None], fit.sample.responses.std(axis=0)[None]
    else:
        means = records[:, MEAN + features : MEAN + width]
        spreads = np.hypot.reduce(np.triu(records[:, square_positions(width)[:, features:]], -features), axis=1)
    equal = _are_equal(records[:, COUNT], records[:, WEIGHT], records[:, LOG_WEIGHT])
    return of_moments(np.where(equal[:, None], means, np.nan), np.where(equal[:, None], spreads, np.nan))


def nature(model: Any, transformed: bool) -> tuple[bool, int, dict[str, Hashable]]:
    """Whether the evidence is a mass, the number of columns in y, and the arbitrary parts of the prior."""
    fit = model._fit
    if isinstance(fit, PosteriorFit):
        belief, likelihood = fit.belief, Likelihood(families.GAUSSIAN, links.IDENTITY)
        outputs, root, held = belief.outputs, belief.root, belief.level_precision
        has = {
            "a flat prior on the log of its dispersion": not (belief.noise or belief.shape),
            "a prior precision learned from the data": belief.learned,
        }
    else:
        likelihood, penalty, outputs = fit.likelihood, fit.in_full.penalty, 1
        rows, held = penalty.all_rows(fit.features)[0], penalty.holds_intercept
        root = rows[rows[:, 0] == 0, 1:-1]
        has = {
            "a flat prior on the log of its dispersion": likelihood.dispersed or likelihood.kind == families.STUDENT,
            "a theta learned from the data": likelihood.kind == families.NEGATIVE_BINOMIAL and not likelihood.theta,
            "Jeffreys' prior": penalty.jeffreys,
            "a prior learned by pooling": isinstance(fit, PooledFit),
        }
    has["a flat intercept"] = fit.centred and not held
    parts: dict[str, Hashable] = {part: None for part, present in has.items() if present}
    if len(root) < root.shape[1]:
        parts |= (
            {"flat slopes on columns that a pipeline has transformed": object()}
            if transformed
            else _flat_slopes(root, tuple(model.terms_) if model._schema.expands else model._schema.names)
        )
    setting = f"{_FAMILIES[likelihood.kind]} family, {links.NAMES[likelihood.link]} link"
    return likelihood.kind in _COUNTS, outputs, {f"{part} ({setting})": detail for part, detail in parts.items()}


def _flat_slopes(root: Array, names: tuple[Hashable, ...] | None) -> dict[str, Hashable]:
    """The projection on the flat directions, by name. Nothing shows that two arrays hold the same columns."""
    if names is None:
        return {"flat slopes on columns without names": object()}
    basis = np.linalg.qr(root.T)[0]
    projection = np.round(np.eye(len(names)) - basis @ basis.T, 9)
    entries = frozenset((names[i], names[j], projection[i, j]) for i, j in np.argwhere(projection))
    flat = sorted(repr(names[j]) for j in np.flatnonzero(projection.any(axis=0)))
    return {f"flat slopes on {', '.join(flat)}": entries}
