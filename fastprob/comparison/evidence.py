"""A model's evidence, with what must be known of it to tell whether it can be set against another's."""

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ..conjugate.base import ExponentialFamily
from ..conjugate.dirichlet import DirichletCategorical
from ..conjugate.fixed import Fixed
from ..conjugate.observations import ObservationStream
from ..data.containers import Array
from ..data.grouping import selected_keys
from ..data.schema import Schema
from ..distributions import is_discrete
from ..pipelines import final_step, transforms
from ..storage import Saveable
from .responses import Summaries, Summary, of_family

Nature: TypeAlias = tuple[bool | None, int | None, dict[str, Hashable]]  # the last three fields of an `Evidence`


class Evidence(NamedTuple):
    """Arrays have an entry for each key, or one. What a model does not tell is None."""

    name: Hashable
    logs: Array
    keys: Array | None
    rows: Array | None
    repeats: Array | None  # the rows' total weight, where a weight multiplies the log-likelihood; NaN if unknown
    trials: Array | None  # of a regression on proportions
    summaries: Summaries
    targets: list[Hashable] | None  # the names of y's columns, or the terms on a formula's left side
    sources: set[Hashable]  # the columns that such terms are worked out from, if they are more than names
    key_columns: list[Hashable] | None
    classes: set[Hashable] | None
    discrete: bool | None
    outputs: int | None
    arbitrary: dict[str, Hashable]  # the parts of the prior that are flat or learned: in words, and exactly


def is_regression(model: Any) -> bool:
    return isinstance(model, Saveable) and hasattr(model, "get_params")


def schema_of(model: Any) -> Schema | None:
    if is_regression(model):
        return cast(Schema, model._schema)
    return model._stream.schema if isinstance(model, ObservationStream) and model._stream else None


def read_logs(name: Hashable, model: Any) -> tuple[Array, Array | None, Array]:
    """The log evidence in the order of the sorted keys, those keys, and their places in the model's own order."""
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
    return logs.reshape(-1)[order], keys, order


def read_evidence(name: Hashable, model: Any) -> Evidence:
    transformed, model = transforms(model), final_step(model)
    logs, keys, order = read_logs(name, model)
    rows = model.count() if callable(getattr(model, "count", None)) else getattr(model, "n_obs_", None)
    sizes: tuple[Any, Any, Any]
    with np.errstate(divide="ignore", invalid="ignore"):  # a key may have no rows
        if is_regression(model):
            from . import regressions  # it imports scikit-learn

            sizes, summaries = (rows, *regressions.totals(model)), regressions.summaries(model)
            nature: Nature = regressions.nature(model, transformed)
        else:
            sizes, summaries, nature = (rows, rows, None), of_family(model), _nature(model)
    rows, repeats, trials = (None if n is None else np.broadcast_to(n, order.shape)[order] for n in sizes)
    summaries = {what: Summary(each.values[order], each.slack[order]) for what, each in summaries.items()}
    classes = set(np.asarray(model.classes_).tolist()) if hasattr(model, "classes_") else None
    return Evidence(
        name,
        logs,
        keys,
        rows,
        repeats,
        trials,
        summaries,
        _targets(model),
        _sources(model),
        _key_columns(model),
        classes,
        *nature,
    )


def _targets(model: Any) -> list[Hashable] | None:
    if (schema := schema_of(model)) is None or isinstance(model, DirichletCategorical):
        return None
    if is_regression(model):
        names = _left_side(schema) or _named(schema, "y") or [*(() if hasattr(model, "classes_") else schema.outputs)]
    else:
        names = [*(schema.names or ())]
    return None if names == list(range(len(names))) else names


def _left_side(schema: Schema) -> list[Hashable]:
    """A column that is named as y may stand in for a side that is only names."""
    if not schema.formula:
        return []
    from ..data.formula import sides  # it imports formulaic

    left = sides(schema.formula)[0]
    if left is None or left.is_bare:
        return _named(schema, "y") or [*(left.columns if left else ())]
    return [_plainly(str(term).replace("`", "")) for term in left.terms]


def _sources(model: Any) -> set[Hashable]:
    if not ((schema := schema_of(model)) and schema.formula):
        return set()
    from ..data.formula import sides

    left = sides(schema.formula)[0]
    return set() if left is None or left.is_bare else set(left.columns)


def _plainly(term: str) -> str:
    """Without the marks that change no value: I(...), Q("...") and np."""
    return re.sub(r"""^I\((.*)\)$|\bQ\(['"](.*?)['"]\)|\bnp\.""", lambda m: _plainly(m[1] or "") or m[2] or "", term)


def _named(schema: Schema, argument: str) -> list[Hashable]:
    names = schema.roles.get(argument, [])
    return [names] if isinstance(names, str) else [*names]


def _key_columns(model: Any) -> list[Hashable] | None:
    schema = schema_of(model)
    return (_named(schema, "by") or None) if schema else None


def _nature(model: Any) -> Nature:
    """As `regressions.nature`, for any other model."""
    if isinstance(model, Fixed):
        return is_discrete(model.distribution), 1, {}
    discrete = getattr(model, "discrete", None)
    if not isinstance(model, ExponentialFamily):
        return discrete, None, {}
    outputs = model._size
    blank = np.zeros(model._shape(Schema(outputs, None, {}, False))[1])
    with suppress(NotImplementedError):
        discrete = is_discrete(model.predictive_distribution(*model._updated(blank)))
    return discrete, outputs, {"a prior learned by fit_prior": None} if model._learned_prior else {}
