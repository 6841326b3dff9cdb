"""compare, and the Comparison that it returns."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy.special import softmax

from ..conjugate.observations import ObservationStream
from ..data import tidy
from ..data.containers import Array
from ..data.grouping import is_lone, selected_keys
from ..data.keys import find
from ..data.named import one_for_each
from ..data.schema import Schema
from ..pipelines import final_step
from .averaging import arguments_of, ask, keys_of_rows, mix
from .evidence import Evidence, read_evidence, read_logs, schema_of
from .requirements import require_comparable, where

if TYPE_CHECKING:
    import pandas as pd


def compare(
    models: Mapping[Any, Any], prior: Any = None, *, undefined: Literal["raise", "nan"] = "raise"
) -> "Comparison":
    """Weigh models of the same data by their evidence: once, or for each key.

    It refuses models that forget, whose sizes, keys, targets or summaries show that they saw different data, or that
    mix densities with masses. It also refuses a flat or learned prior, unless every model has the same one.

    Parameters
    ----------
    models : a mapping from names to fitted models
        Anything with `log_evidence()`, or a scikit-learn pipeline that ends in such a model.
    prior : a weight for each model, in order or by name, optional
        The weights need not sum to one. By default they are equal.
    undefined : "raise" or "nan"
        What to do about a key for which some evidence is NaN, or whose data every model rules out.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"models must map one or more names to models, not {models!r}.")
    if undefined not in ("raise", "nan"):
        raise ValueError(f'undefined must be "raise" or "nan", not {undefined!r}.')
    models, weights = dict(models), _read_prior(prior, list(models))
    evidence = {name: read_evidence(name, model) for name, model in models.items()}
    require_comparable(evidence)
    if undefined == "raise":
        _require_defined(evidence, models, weights)
    return Comparison(models, weights, evidence)


def _read_prior(prior: Any, names: list[Hashable]) -> Array:
    weights = np.ones(len(names)) if prior is None else one_for_each(prior, names, "prior", "models")
    if weights.shape != (len(names),) or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"prior must be a finite weight of 0 or more for each of the {len(names)} models, not all 0; got {prior!r}."
        )
    return np.asarray(weights / weights.sum())


def _require_defined(evidence: dict[Hashable, Evidence], models: dict[Hashable, Any], prior: Array) -> None:
    keys = next(iter(evidence.values())).keys
    cure = "" if keys is None else ' Pass undefined="nan" to compare the other keys.'
    for name, each in evidence.items():
        if (bad := ~(each.logs < np.inf)).any():
            status = np.broadcast_to(getattr(final_step(models[name]), "status_", "ok"), bad.shape)[bad][0]
            cause = "" if status == "ok" else f', as its status is "{status}"'
            value = "NaN" if np.isnan(each.logs[bad][0]) else "infinite"
            raise ValueError(f"The evidence of {name!r} is {value}{where(keys, bad)}{cause}.{cure}")
    bad = np.asarray(np.isneginf([each.logs for each in evidence.values()])[prior > 0].all(axis=0))
    if bad.any():
        raise ValueError(f"The data{where(keys, bad)} is impossible under every model that the prior allows.{cure}")


class Comparison:
    """What `compare` returns. The results map each model's name to a number, or to an array in the order of `keys_`.

    Attributes
    ----------
    probabilities : dict
        The posterior probabilities.
    log_bayes_factors : dict
        Against the model of the highest evidence, which has 0.
    log_evidences : dict
    prior : dict
        The prior probabilities, which are the same for every key.
    models : dict
    """

    def __init__(self, models: dict[Hashable, Any], prior: Array, evidence: dict[Hashable, Evidence]) -> None:
        self.models, self._prior, self._keys = models, prior, next(iter(evidence.values())).keys
        self._names = np.fromiter(models, object, len(models))
        self._logs = np.column_stack([each.logs for each in evidence.values()])
        with np.errstate(divide="ignore", invalid="ignore"):
            self._factors = self._logs - self._logs.max(axis=1, keepdims=True)
            self._weights = softmax(self._factors + np.log(prior), axis=1)
        self.prior = dict(zip(models, prior.tolist(), strict=True))
        self.probabilities, self.log_bayes_factors, self.log_evidences = map(
            self._by_name, (self._weights, self._factors, self._logs)
        )

    def _by_name(self, values: Array) -> dict[Hashable, Any]:
        return dict(zip(self.models, values[0].tolist() if self._keys is None else values.T.copy(), strict=True))

    def __repr__(self) -> str:
        if self._keys is not None:
            return f"Comparison({list(self.models)}, for {len(self._keys):,} keys)"
        return f"Comparison({', '.join(f'{name!r}: {value:.4g}' for name, value in self.probabilities.items())})"

    @property
    def keys_(self) -> Array:
        """The keys, sorted."""
        if self._keys is None:
            raise AttributeError("keys_ exists for a comparison of models that have keys.")
        return self._keys.copy()

    @property
    def best(self) -> Any:
        """The name of the most probable model; None for a key whose probabilities are NaN."""
        names = self._names[self._weights.argmax(axis=1)]
        names[np.isnan(self._weights).any(axis=1)] = None
        return names[0] if self._keys is None else names

    def log_bayes_factor(self, model: Hashable, against: Hashable) -> Any:
        """How strongly the data favours one named model over another, whatever the prior."""
        for name in (model, against):
            if name not in self.models:
                raise ValueError(f"No model is named {name!r}; the names are {list(self.models)}.")
        with np.errstate(invalid="ignore"):
            return self.log_evidences[model] - self.log_evidences[against]

    def summary(self) -> "pd.DataFrame":
        """A row for each key and model: `prior`, `log_evidence`, `log_bayes_factor` and `probability`."""
        columns = {"model": self._names[None], "prior": self._prior[None], "log_evidence": self._logs}
        columns |= {"log_bayes_factor": self._factors, "probability": self._weights}
        schema = schema_of(final_step(self.models[self._names[0]]))
        layout = Schema(0, None, {}, self._keys is not None, schema.key_names if schema else ())
        columns = {name: values[:, None] for name, values in columns.items()}
        return tidy.table(layout, self._keys, list(map(str, self._names)), columns).drop(columns="term")

    def predictive(self, X: Any = None, by: Any = None, *, keys: Any = None, **options: Any) -> Any:
        """The models' predictives, averaged by their probabilities. An unseen key averages by the prior.

        The result has the methods of a frozen scipy.stats distribution. If any model is a classifier, it is an array
        of class probabilities instead, averaged over that model's posterior too.

        Parameters
        ----------
        X : rows, for regressions
            Each model takes its own columns from a table. Or map each model's name to its own X.
        by : each row's key, or the name of their column
        keys : one key or many, for models that take no X
        **options
            Passed to every model, such as `exposure` or `trials`. A mapping by name goes only to those it names.
        """
        given, models = {"X": X, **options}, {name: final_step(model) for name, model in self.models.items()}
        self._check_call(given, by, keys)
        arguments = {name: arguments_of(name, model, given) for name, model in self.models.items()}
        if self._keys is not None and (X is not None or by is not None):
            keys = keys_of_rows(models, arguments, by)
        if keys is None and self._keys is not None:
            keys = self._keys
        parts = [ask(name, model, arguments[name], by, keys) for name, model in models.items()]
        trials = options.get("trials", 1)
        trials = max(trials.values()) if isinstance(trials, Mapping) else trials
        return mix(self._weights_of(keys), models, parts, trials, X is not None)

    def _check_call(self, given: dict[str, Any], by: Any, keys: Any) -> None:
        for (name, model), logs in zip(self.models.items(), self._logs.T, strict=True):
            now = read_logs(name, final_step(model))[0]
            if now.shape != logs.shape or not np.allclose(now, logs, rtol=1e-13, atol=0, equal_nan=True):
                raise ValueError(f"{name!r} has changed since it was compared; call compare again.")
        for what, value in given.items():
            if isinstance(value, Mapping) and (unknown := [name for name in value if name not in self.models]):
                raise ValueError(f"{what} names {unknown[0]!r}, but the models are {list(self.models)}.")
        if given["X"] is not None and all(isinstance(model, ObservationStream) for model in self.models.values()):
            raise ValueError("None of these models takes X; select with keys=, and pass other arguments by name.")
        if self._keys is None and not (by is None is keys):
            raise ValueError("by or keys was given, but these models have no keys.")
        if keys is not None and not (by is None is given["X"]):
            raise ValueError("keys is for models that take no X; give the keys of rows as by.")

    def _weights_of(self, keys: Any) -> Array:
        if self._keys is None:
            return np.asarray(self._weights[0])
        distinct, picks = selected_keys([keys] if is_lone(keys) else keys)
        weights = np.vstack([self._weights, self._prior])[find(self._keys, distinct)[picks]]
        return np.asarray(weights[0] if is_lone(keys) else weights)
