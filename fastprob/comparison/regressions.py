"""Which parts of a regression's prior are flat or learned, and so leave an arbitrary factor in its evidence."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastprob_kernels import families, links
from fastprob_kernels.newton_state import MASS

from ..data.containers import Array
from ..glm.likelihood import Likelihood
from ..linear.posterior import PosteriorFit
from ..pooling.fit import PooledFit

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
    weights = np.full(len(fit.n_obs), np.nan) if isinstance(fit, PooledFit) else fit.answers.measures[:, MASS]
    if fit.likelihood.kind != families.BINOMIAL or hasattr(model, "classes_"):
        return weights, None
    # Trials are repeats only if every y is 0 or 1, which is when a perfect fit would have a log-likelihood of zero.
    proportions = (np.abs(fit.log_likelihood + fit.deviance / 2) > 1e-9 * (1 + fit.deviance)).any()
    return (fit.n_obs, weights) if proportions else (weights, None)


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
