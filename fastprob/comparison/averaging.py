"""Asking each model for its predictive, and mixing the answers."""

import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..conjugate.dirichlet import DirichletCategorical
from ..conjugate.observations import ObservationStream
from ..data.batch import Batch
from ..data.containers import Array
from ..data.grouping import selected_keys
from ..distributions import (
    Assortment,
    CountMixture,
    Mixture,
    VectorMixture,
    are_numbers,
    average,
    class_chances,
    is_discrete,
    side_by_side,
)
from ..pipelines import as_final_step_sees, final_step
from .evidence import is_regression


def arguments_of(name: Hashable, model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """One model's share of the arguments. X goes through the earlier steps of a pipeline."""
    own = {what: value.get(name) if isinstance(value, Mapping) else value for what, value in given.items()}
    own = {what: value for what, value in own.items() if value is not None}
    if "X" not in own and is_regression(final_step(model)):
        raise ValueError(f"{name!r} is a regression, so its predictive needs X.")
    return own | ({"X": as_final_step_sees(model, own["X"])} if "X" in own else {})


def keys_of_rows(models: dict[Hashable, Any], arguments: dict[Hashable, dict[str, Any]], by: Any) -> Array:
    """A regression knows which column holds them. A row whose key is missing borrows one, and is predicted as NaN."""
    for name, model in models.items():
        if is_regression(model):
            grouping = Batch(model, arguments[name]["X"], {"by": by}, model._schema, False).grouping
            assert grouping
            return np.asarray(grouping.keys[np.maximum(grouping.expand(np.arange(len(grouping.keys))), 0)])
    keys, picks = selected_keys(by, "by")
    return np.asarray(keys[picks])


def ask(name: Hashable, model: Any, arguments: dict[str, Any], by: Any, keys: Any) -> Any:
    """A distribution, or class probabilities. `keys` are those of the rows, if there are rows."""
    options = dict(arguments)
    rows = [options.pop("X")] if "X" in options else []
    if isinstance(model, ObservationStream) or not rows:
        rows, options = [], options | ({} if keys is None else {"keys": keys})
    elif by is not None:
        options["by"] = by
    if (method := getattr(model, "predict_proba", getattr(model, "predictive", None))) is None:
        raise ValueError(f"{name!r} has no predictive() or predict_proba() to average.")
    known = inspect.signature(method).parameters
    if all(each.kind != each.VAR_KEYWORD for each in known.values()) and (unknown := options.keys() - known.keys()):
        raise ValueError(
            f"{name!r} takes no {min(unknown)}; give it as a mapping from the names of the models that do."
        )
    return method(*rows, **({"integrate": True} if "integrate" in known else {}) | options)


def _classes_of(model: Any) -> list[Any] | None:
    if isinstance(model, DirichletCategorical):
        return model._classes
    return np.asarray(model.classes_).tolist() if hasattr(model, "classes_") else None


def mix(weights: Array, models: dict[Hashable, Any], parts: list[Any], trials: Any, by_rows: bool) -> Any:
    """`weights` has the models on its last axis, after any axis of keys or rows.

    Rows are a predictive's first axis, before its outputs. Keys are its last, as arguments broadcast against them.
    """
    if any(isinstance(part, list) for part in parts):
        raise ValueError("A multivariate predictive is for one key at a time; pass that key as keys=.")
    labelled = [(name, classes) for name, model in models.items() if (classes := _classes_of(model)) is not None]
    for name, classes in labelled:
        if classes != labelled[0][1]:
            raise ValueError(
                f"{labelled[0][0]!r} and {name!r} have different classes, or another order of them: "
                f"{labelled[0][1]} and {classes}."
            )
    if labelled:
        from scipy import stats

        name, classes = labelled[0]
        if not are_numbers(classes) and any(hasattr(part, "ppf") for part in parts):
            raise ValueError(
                f"{name!r} has the classes {classes}, and another model predicts numbers. Nothing says which is which; "
                "fit them all on the same numbers."
            )
        if any(isinstance(part, np.ndarray) for part in parts):
            return average(weights[..., None, :], side_by_side([class_chances(part, classes) for part in parts]))
        parts = [stats.multinomial(trials, class_chances(p, classes)) if hasattr(p, "ppf") else p for p in parts]
    if not all(hasattr(part, "ppf") for part in parts):
        return VectorMixture(weights, parts)
    shapes = [np.shape(part.cdf(0)) for part in parts]
    if len(set(shapes) - {()}) > 1:
        raise ValueError(f"The models' predictives must be for the same rows, but have the shapes {shapes}.")
    outputs = max(map(len, shapes)) - weights.ndim + 1 if by_rows and weights.ndim > 1 else 0
    weights = weights.reshape(*weights.shape[:-1], *(1,) * max(outputs, 0), len(parts))
    return (CountMixture if is_discrete(parts[0]) else Mixture)(weights, Assortment(parts))
