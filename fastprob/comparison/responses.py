"""What a model's state shows of the values that it explains. No model keeps them, but most keep a summary."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..conjugate.counts import BetaBernoulli, BetaNegativeBinomial
from ..conjugate.dirichlet import DirichletCategorical
from ..conjugate.normal import NormalInverseGamma, NormalInverseWishart, NormalNormal
from ..conjugate.rates import GammaExponential, GammaPoisson
from ..data.containers import Array
from ..distributions import are_numbers

SLACK = 1e-6  # of a spread or an iterated result; it lets y pass through float32


class Summary(NamedTuple):
    """By key. Two models of the same data agree on it within their slack, whatever their priors. NaN is unknown."""

    values: Array
    slack: Array


Summaries: TypeAlias = dict[str, Summary]  # by a name that fits "saw data with different ..."


def relative(values: Array, slack: float = SLACK) -> Summary:
    return Summary(values, slack * np.abs(values))


def of_moments(means: Array, spreads: Array) -> Summaries:
    """From each key's mean and standard deviation of each column."""
    slack, summaries = SLACK * (spreads + SLACK * np.abs(means)), {}
    for j in range(means.shape[1]):
        column = f" in column {j}" if means.shape[1] > 1 else ""
        summaries[f"means{column}"] = Summary(means[:, j], slack[:, j])
        summaries[f"standard deviations{column}"] = Summary(spreads[:, j], slack[:, j])
    return summaries


def of_family(model: Any) -> Summaries:
    """Nothing is known of other models' statistics, not even a subclass's."""
    kind = type(model)
    if kind in (NormalNormal, NormalInverseGamma, NormalInverseWishart):
        (means, scatters, _), weights = model._data(np.atleast_2d(model._chosen(None, None)))
        return of_moments(means, np.sqrt(np.diagonal(scatters, axis1=1, axis2=2) / weights[:, None]))
    if kind not in (BetaBernoulli, GammaPoisson, BetaNegativeBinomial, GammaExponential, DirichletCategorical):
        return {}
    (tau, nu), weights = model._data(np.atleast_2d(model._chosen(None, None))), model.count()
    if kind is not DirichletCategorical:
        means = (tau if kind in (BetaBernoulli, GammaPoisson) else nu) / weights
        return {"means": relative(means, SLACK if kind is GammaExponential else 1e-11)}
    classes = model._classes
    summaries = {f"counts of {label!r}": relative(tau[:, j], 1e-11) for j, label in enumerate(classes)}
    summaries["counts of the commonest category"] = relative(tau.max(axis=1), 1e-11)  # whatever the labels
    if are_numbers(classes):  # a row of several counts is not one number
        means = np.where(nu == weights, tau @ classes / weights, np.nan)
        summaries["means"] = Summary(means, 1e-11 * (tau @ np.abs(classes)) / weights)
    return summaries
