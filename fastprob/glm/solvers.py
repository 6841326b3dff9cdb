"""Choosing a solver for rows in memory, by the model's settings and the rows' shape."""

from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.families import has_shape
from fastprob_kernels.newton_state import Problem

from ..data.batch import Batch
from ..data.numeric import Numeric
from ..limits import require_room
from ..parameters import check_max_iter, check_number
from ..pooling.fit import check_pooling
from ..robust import Bread, wants_robust
from ..rows import Rows
from ..wide import glm as wide
from ..wide.choice import is_wide
from .base import NewtonModel
from .fit import NewtonFit
from .likelihood import Likelihood
from .multinomial import new_fit
from .newton import Task, fit_groups, pose
from .penalty import Penalty
from .pooling import pool_groups
from .restarts import restarted
from .sgd import Diagonal, fit_by_sgd
from .totals import measure


class Posed(NamedTuple):
    """A batch, as a GLM has read it."""

    batch: Batch
    responses: list[Numeric]  # y, and any offset
    cluster: Any
    likelihood: Likelihood
    classes: int = 1
    precise: bool = False  # the fit is to have `totals`


def problem_of(
    model: NewtonModel, likelihood: Likelihood, penalty: Penalty, classes: int, offset: bool, precise: bool
) -> Problem:
    if model.cov_type != "classical" and (penalty.l1 or classes > 1):
        raise ValueError(f"cov_type={model.cov_type!r} is not available with an L1 term, or for over two classes.")
    centred, limit = bool(model.fit_intercept), check_max_iter(model.max_iter)
    return pose(likelihood, penalty, classes=classes, centred=centred, offset=offset, precise=precise, max_iter=limit)


def _by_curvature(model: NewtonModel, posed: Posed) -> NewtonFit:
    batch, responses, cluster, likelihood, classes, precise = posed
    require_room((batch.schema.features + 1) * classes, 1 if batch.keys is None else len(batch.keys))
    penalty, robust = model._terms(batch.schema.features)[1], wants_robust(model.cov_type, cluster)
    problem, rows = (
        problem_of(model, likelihood, penalty, classes, len(responses) > 1, precise),
        Rows(batch, *responses),
    )
    if check_pooling(model.pooling, robust) == "partial":
        fit: NewtonFit = pool_groups(batch, rows, responses, problem, likelihood, penalty)
    else:
        shapes = np.full(len(rows.starts), likelihood.shape) if has_shape(likelihood.kind) else None
        task = Task(rows, problem, penalty.rows, shapes)
        fit = new_fit(batch.keys, fit_groups(task), likelihood, penalty, problem.centred)
        fit = restarted(fit, task, batch, responses) if likelihood.estimates_shape else fit
    if precise:
        fit.totals = measure(fit, batch, rows, responses)
    if robust:
        bread = Bread.of(model.cov_type, fit, fit.features, problem, fit.scales)
        fit.robust = bread.sandwich(fit, batch, [rows], cluster)
    return fit


def _without_curvature(model: NewtonModel, posed: Posed) -> NewtonFit | None:
    """None if the settings, or these rows, need one."""
    batch, responses, cluster, likelihood, classes, _ = posed
    prior, intercept_prior = model._priors()
    if (model.cov_type, model.pooling) != ("classical", "none") or not (cluster is intercept_prior is None):
        return None
    centred, limit = bool(model.fit_intercept), check_max_iter(model.max_iter)
    return wide.fit(batch, responses, likelihood, prior, classes, centred, limit)


def _by_sgd(model: NewtonModel, posed: Posed) -> NewtonFit:
    batch, responses, cluster, likelihood, classes, _ = posed
    if wants_robust(model.cov_type, cluster):
        raise ValueError(f'solver="sgd" gives no standard errors, so cov_type={model.cov_type!r} is not available.')
    if check_pooling(model.pooling) == "partial":
        raise ValueError('solver="sgd" fits one model, so there is nothing to pool.')
    tolerance = check_number("tol", model.tol, lambda tol: 0 < tol < 1, "between 0 and 1")
    centred, epochs, rng = bool(model.fit_intercept), check_max_iter(model.max_iter), np.random.default_rng(model.rng)
    priors = Diagonal.split(*model._priors(), batch.schema.features, centred)
    return fit_by_sgd(batch, responses, likelihood, priors, classes, centred, epochs, tolerance, rng)


def solve(model: NewtonModel, posed: Posed) -> NewtonFit:
    if model.solver not in ("newton", "sgd"):
        raise ValueError(f'solver must be "newton" or "sgd", not {model.solver!r}.')
    if model.solver == "sgd":
        fit: NewtonFit | None = _by_sgd(model, posed)
    else:
        fit = _without_curvature(model, posed) if is_wide(posed.batch, posed.classes) else None
    if fit is None:
        return _by_curvature(model, posed)
    if posed.precise:
        fit.totals = measure(fit, posed.batch, Rows(posed.batch, *posed.responses), posed.responses)
    return fit
