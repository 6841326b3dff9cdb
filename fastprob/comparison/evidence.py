"""A model's evidence, with what must be known of it to tell whether it can be set against another's."""

from collections.abc import Hashable
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..conjugate.base import ExponentialFamily
from ..conjugate.dirichlet import DirichletCategorical
from ..conjugate.fixed import Fixed
from ..data.containers import Array
from ..data.grouping import selected_keys
from ..data.keys import comparable, find, show
from ..data.schema import Schema
from ..distributions import is_discrete
from ..storage import Saveable


class Evidence(NamedTuple):
    """Arrays have an entry for each key, or one. What a model of the user's own does not tell is None."""

    logs: Array
    keys: Array | None
    rows: Array | None
    repeats: Array | None  # the rows' total weight, where a weight multiplies the log-likelihood; NaN if unknown
    trials: Array | None  # of a regression on proportions
    targets: tuple[Hashable, ...] | None
    discrete: bool | None
    outputs: int | None
    arbitrary: dict[str, Hashable]  # the parts of the prior that are flat or learned: in words, and exactly


def final_step(model: Any) -> Any:
    """The model itself, or the one that ends a scikit-learn pipeline."""
    return final_step(model.steps[-1][1]) if hasattr(model, "named_steps") else model


def _transforms(model: Any) -> bool:
    return hasattr(model, "named_steps") and (len(model.steps) > 1 or _transforms(model.steps[-1][1]))


def is_regression(model: Any) -> bool:
    return isinstance(model, Saveable) and hasattr(model, "get_params")


def classes_of(model: Any) -> list[Any] | None:
    if isinstance(model, DirichletCategorical):
        return list(model._codes or range(len(model.prior()[0])))
    return np.asarray(model.classes_).tolist() if hasattr(model, "classes_") else None


def read_evidence(name: Hashable, model: Any) -> Evidence:
    transformed, model = _transforms(model), final_step(model)
    if not callable(getattr(model, "log_evidence", None)):
        raise ValueError(
            f"{name!r} is a {type(model).__name__}, which has no log_evidence(). Use a conjugate family, Fixed, "
            "BayesianLinearRegression, GLM or LogisticRegression."
        )
    try:
        logs = np.array(model.log_evidence(), float)
    except ValueError as error:
        raise ValueError(f"{name!r} has no evidence. {error}") from error
    keys, order = None, np.zeros(1, int)
    if hasattr(model, "keys_"):
        keys, places = selected_keys(model.keys_, "keys_")
        order = np.argsort(places)
    if logs.shape != (() if keys is None else keys.shape):
        raise ValueError(
            f"The log_evidence() of {name!r} has shape {logs.shape}; it must be a number, or one for each of keys_."
        )
    rows = model.count() if callable(getattr(model, "count", None)) else getattr(model, "n_obs_", None)
    repeats, trials = rows, None
    if is_regression(model):
        from .regressions import totals  # it imports scikit-learn

        repeats, trials = totals(model)
    rows, repeats, trials = (
        None if n is None else np.broadcast_to(n, order.shape)[order] for n in (rows, repeats, trials)
    )
    return Evidence(logs.reshape(-1)[order], keys, rows, repeats, trials, _targets(model), *_nature(model, transformed))


def _targets(model: Any) -> tuple[Hashable, ...] | None:
    """The names of the columns that a model explains, if it kept them."""
    if is_regression(model):
        column = model._schema.roles.get("y")
        names = (column,) if isinstance(column, str) else model._schema.outputs
    elif isinstance(model, ExponentialFamily | Fixed) and not isinstance(model, DirichletCategorical) and model._stream:
        names = model._stream.schema.names or ()
    else:
        return None
    return None if names == tuple(range(len(names))) else names


def _nature(model: Any, transformed: bool) -> tuple[bool | None, int | None, dict[str, Hashable]]:
    if is_regression(model):
        from .regressions import nature  # it imports scikit-learn

        return nature(model, transformed)
    if isinstance(model, Fixed):
        return is_discrete(model.distribution), 1, {}
    discrete = getattr(model, "discrete", None)
    if not isinstance(model, ExponentialFamily):
        return discrete, None, {}
    outputs = getattr(model, "_size", 1)
    blank = np.zeros(model._shape(Schema(outputs, None, {}, False))[1])
    with suppress(NotImplementedError):
        discrete = is_discrete(model.predictive_distribution(*model._updated(blank)))
    return discrete, outputs, {"a prior learned by fit_prior": None} if model._learned_prior else {}


def where(keys: Array | None, marked: Array) -> str:
    """Which groups a message is about."""
    if keys is None:
        return ""
    others = f" (and {marked.sum() - 1:,} more)" if marked.sum() > 1 else ""
    return f" for the key {show(keys[marked.argmax()])}{others}"


def require_comparable(evidence: dict[Hashable, Evidence], models: dict[Hashable, Any]) -> None:
    def pairs(values: dict[Hashable, Any]) -> list[tuple[Any, Any, Any, Any]]:
        known = [(name, value) for name, value in values.items() if value is not None]
        return [(*known[0], *other) for other in known[1:]]

    def field(name: str) -> list[tuple[Any, Any, Any, Any]]:
        return pairs({model: getattr(each, name) for model, each in evidence.items()})

    for first, ours, second, theirs in pairs(evidence):
        _require_same_keys(first, ours.keys, second, theirs.keys)
    for (first, ours), (second, theirs) in combinations(evidence.items(), 2):
        _require_same_size(f"{first!r} and {second!r}", ours, theirs)
    for first, ours, second, theirs in field("discrete"):
        if ours != theirs:
            mass, density = (first, second) if ours else (second, first)
            raise ValueError(
                f"The evidence of {mass!r} is a probability mass, and that of {density!r} is a density, which depends "
                "on the data's units. They cannot be compared."
            )
    for first, ours, second, theirs in field("outputs"):
        if ours != theirs:
            raise ValueError(f"{first!r} and {second!r} explain different numbers of columns: {ours} and {theirs}.")
    for first, ours, second, theirs in field("targets"):
        if ours != theirs:
            raise ValueError(f"{first!r} and {second!r} explain different columns: {list(ours)} and {list(theirs)}.")
    seen = {name: getattr(final_step(model), "classes_", None) for name, model in models.items()}
    for first, ours, second, theirs in pairs(seen):
        if set(ours) != set(theirs):
            raise ValueError(f"{first!r} and {second!r} saw different classes: {ours} and {theirs}.")
    for first, ours, second, theirs in field("arbitrary"):
        _require_shared(first, ours, second, theirs)
        _require_shared(second, theirs, first, ours)


def _require_same_size(names: str, ours: Evidence, theirs: Evidence) -> None:
    def require(what: str, one: Any, other: Any, concerned: Any) -> None:
        if (unequal := concerned & ~np.isclose(one, other, rtol=1e-11, atol=0)).any():
            raise ValueError(
                f"{names} saw different {what}{where(ours.keys, unequal)}: {one[unequal][0]:.12g} and "
                f"{other[unequal][0]:.12g}. Evidence compares models of the same data."
            )

    if ours.repeats is None or theirs.repeats is None:
        return
    unknown = np.isnan(ours.repeats + theirs.repeats)
    weighted = ~unknown & ((ours.repeats != ours.rows) | (theirs.repeats != theirs.rows))
    require("numbers of rows", ours.rows, theirs.rows, ~weighted)
    require("total weights", ours.repeats, theirs.repeats, weighted)
    if ours.trials is not None and theirs.trials is not None:
        require("numbers of trials", ours.trials, theirs.trials, ~np.isnan(ours.trials + theirs.trials))


def _require_same_keys(first: Hashable, ours: Array | None, second: Hashable, theirs: Array | None) -> None:
    if ours is None or theirs is None:
        if ours is not theirs:
            keyed, plain = (second, first) if ours is None else (first, second)
            raise ValueError(f"{keyed!r} has keys and {plain!r} has none; give them the same by=.")
        return
    if np.array_equal(*comparable(ours, theirs, repr(second))):
        return
    for name, keys, other, known in ((first, ours, second, theirs), (second, theirs, first, ours)):
        if (absent := find(known, keys) < 0).any():
            raise ValueError(f"{name!r} saw rows{where(keys, absent)}, and {other!r} saw none; their keys must match.")


def _require_shared(first: Hashable, ours: dict[str, Hashable], second: Hashable, theirs: dict[str, Hashable]) -> None:
    if alone := [term for term, detail in ours.items() if (term, detail) not in theirs.items()]:
        instead = " and ".join(term for term in theirs if term not in ours)
        raise ValueError(
            f"{first!r} has {' and '.join(alone)}, which {second!r} does not share{instead and f'; it has {instead}'}. "
            "A flat or learned prior leaves an arbitrary factor in the evidence, which cancels only if every model has "
            "it. State proper priors instead."
        )
