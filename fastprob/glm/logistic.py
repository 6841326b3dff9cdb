"""Logistic regression, for two classes or many."""

import math
from dataclasses import replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy import ndarray
from scipy.special import log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin

from fastprob_kernels.links import LOGIT
from fastprob_kernels.prediction import class_probabilities
from fastprob_kernels.status import OK, STATUS

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.keys import find
from ..data.labels import (
    check_classes,
    coded_labels,
    read_classes,
    read_known_classes,
    require_both_classes,
    two_classes,
)
from ..data.numeric import Numeric
from ..data.schema import Schema
from ..estimator import read_only
from ..parallel import share
from ..parameters import Unseen, check_l1_ratio, check_number
from ..partitions.kinds import is_partitioned
from ..partitions.newton import fit_by_newton
from ..pooling.fit import Pooling
from ..prediction import predict_rows
from ..priors import Gaussian, Laplace
from ..rows import is_small_and_plain
from ..status import warn_of
from .averaging import average_mean, average_softmax
from .events import EventModel
from .fit import NewtonFit
from .lanes import fit_small
from .likelihood import LOGISTIC, SOFTMAX, Likelihood
from .multinomial import MultinomialFit
from .online import if_streaming
from .penalty import Penalty
from .solvers import Posed, solve
from .state import Fitted

_MOST_CLASSES = 1000
_TWO_CLASSES = "a stream takes two classes only; for more, use fit, or one model for each class"


class _ManyClassesError(ValueError, NotImplementedError):
    """scikit-learn expects the second."""


class LogisticRegression(ClassifierMixin, EventModel):  # type: ignore[misc]
    """Logistic regression, which is multinomial for more than two classes: one model, or one for each key.

    Where the classes are separated there is no finite optimum: `status_` says so, and the fit is Firth's.

    Parameters
    ----------
    C : float
        The inverse strength of the penalty on the slopes, as in scikit-learn. `inf` is maximum likelihood.
    l1_ratio : float
        The share of the penalty that is L1, which gives exact zeros and no standard errors. The rest is L2.
    pooling : "none" or "partial"
        For two classes, "partial" learns a prior from the groups, `prior_`, which replaces the penalty.
    intercept_prior, max_iter, solver, tol, rng, decay, half_life
        As for `GLM`. An `intercept_prior`, a stream and forgetting are for two classes.
    cov_type, formula, fit_intercept, missing, unseen
        As for `LinearRegression`. With a penalty and no intercept, an unseen key gets the prior: even odds.
    """

    def __init__(
        self,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        *,
        cov_type: str = "classical",
        intercept_prior: Gaussian | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        max_iter: int = 100,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        pooling: Pooling = "none",
        solver: str = "newton",
        tol: float = 1e-6,
        rng: Any = 0,
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.cov_type = cov_type
        self.intercept_prior = intercept_prior
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.missing = missing
        self.unseen = unseen
        self.pooling = pooling
        self.solver = solver
        self.tol = tol
        self.rng = rng
        self.decay = decay
        self.half_life = half_life

    def _penalty(self) -> Penalty:
        strength = 1 / check_number("C", self.C, lambda C: C > 1e-300, "positive")
        ratio = check_l1_ratio(self.l1_ratio)
        if self.pooling == "partial":
            return Penalty()
        return Penalty(strength * (1 - ratio), strength * ratio, holds_slopes=strength > 0)

    def _priors(self) -> tuple[Any, Any]:
        penalty = self._penalty()
        return [Gaussian(0.0, penalty.alpha), *([Laplace(1 / penalty.l1)] if penalty.l1 else ())], self.intercept_prior

    def _terms(self, features: int) -> tuple[Likelihood, Penalty]:
        if self.intercept_prior is None:
            return LOGISTIC, self._penalty()
        level = Penalty.of(None, self.intercept_prior, features, bool(self.fit_intercept))
        return LOGISTIC, self._penalty()._replace(rows=level.rows, holds_intercept=level.holds_intercept)

    def _among(self, schema: Schema, classes: Array) -> tuple[Schema, Likelihood, int]:
        """The schema, likelihood and number of outputs for these classes."""
        if len(classes) == 2:
            return schema, LOGISTIC, 1
        check_classes(classes)
        if len(classes) > _MOST_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes; the limit is {_MOST_CLASSES:,}.")
        if self.intercept_prior is not None:
            raise ValueError(f"intercept_prior is for two classes, but y has {len(classes)}.")
        return replace(schema, outputs=tuple(classes)), SOFTMAX, len(classes)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, *, cluster: Any = None, time: Any = None
    ) -> Self:
        """Fit one model, or one for each key in `by`. `y` holds any labels; a weight is a number of trials."""
        if type(X) is type(y) is ndarray and sample_weight is by is cluster is time is None and self._fit_plain(X, y):
            return self
        given = {"y": y, "sample_weight": sample_weight, "by": by}
        if is_partitioned(X):
            return fit_by_newton(self, X, given | {"cluster": cluster}, time)
        if self._forgets(time, cluster):
            return self._fit_stream(X, given | {"time": time})
        batch = self._training_batch(X, given := given if cluster is None else {**given, "cluster": cluster}, None)
        classes, y = read_classes(batch)
        schema, likelihood, outputs = self._among(batch.schema, classes)
        if self.solver == "sgd":  # which would climb for ever
            require_both_classes(batch, classes, y)
        fit = solve(self, Posed(batch, [y], given.get("cluster"), likelihood, outputs))
        if schema.grouped or fit.outcomes[0, STATUS] != OK or not fit.centred:
            if not schema.grouped:
                require_both_classes(batch, classes, y)
            warn_of(fit.outcomes[:, STATUS], schema.grouped and self.pooling == "none")
        self._state, self._stream = Fitted(schema, fit, {"classes": classes}), None
        return self

    def _fit_plain(self, X: Array, y: Array) -> bool:
        """A short cut for small, bare arrays. False means that it does not apply, or gave no ok fit."""
        penalty = self._penalty()
        if _SETTINGS(self) != _USUAL_SETTINGS or not is_small_and_plain(X, y) or not (labels := two_classes(y)):
            return False
        if (answers := fit_small(X, labels[1], penalty.alpha)) is None:
            return False
        schema, fit = Schema(X.shape[1], None, {}, False), NewtonFit(None, answers, LOGISTIC, penalty, True)
        self._state, self._stream = Fitted(schema, fit, {"classes": labels[0]}), None
        return True

    def _obstacle(self) -> str | None:
        return _TWO_CLASSES if self.__sklearn_is_fitted__() and self._schema.outputs else super()._obstacle()

    @property
    def _guesses(self) -> bool:
        can_stream = self._stream is not None or not self._obstacle()
        return self.unseen != "nan" and self.intercept_prior is None and can_stream

    def _read_responses(
        self, batch: Batch, given: dict[str, Any], notes: dict[str, Any] | None
    ) -> tuple[list[Numeric], dict[str, Any]]:
        classes, y = read_known_classes(batch, given.get("classes"), notes["classes"] if notes else None)
        if len(classes) > 2:
            raise _ManyClassesError(f"There are {len(classes):,} classes, but {_TWO_CLASSES}.")
        return [y], {"classes": classes}

    @if_streaming
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, by: Any = None, *, time: Any = None
    ) -> Self:
        """Update the Laplace posterior with these rows, and keys if there are new ones. This approximates `fit`.

        The first call needs `classes`, unless it holds both, or they are 0 and 1.
        """
        return self._learn(X, {"y": y, "sample_weight": sample_weight, "by": by, "time": time}, classes=classes)

    def learn_one(
        self,
        x: Any,
        y: Any = None,
        key: Any = None,
        *,
        sample_weight: float | None = None,
        classes: Any = None,
        time: Any = None,
    ) -> Self:
        """Learn one row, at a cost of the square of the features. `x` is a sequence, or maps names to values."""
        try:
            labels = self._stream.prepared.labels  # type: ignore[union-attr]
            code = labels[y] if classes is None or set(classes) == labels.keys() else None
        except (AttributeError, KeyError, TypeError):  # no stream, or not a plain label
            code = None
        if code is not None and self._learn_one(x, code, key, time, sample_weight, 0.0):
            return self
        return self._learn_row(x, y, key, sample_weight, {"time": time}, classes=classes)

    def predict_proba_one(self, x: Any, key: Any = None, *, time: Any = None) -> dict[Any, float]:
        """One row's probability of each label, at the mode.

        A model that can learn from a stream answers for a new key, and (for the labels False and True) before any data:
        from a proper prior, or else with even odds, or NaN if `unseen` is "nan".
        """
        if self._stream is None:
            model, X, by = self._for_row(x, key)
            labels = model._notes["classes"].tolist() if model is self else (False, True)
            if len(labels) > 2:
                return dict(zip(labels, model.predict_proba(X, by, time=time)[0].tolist(), strict=True))
            eta = model._eta_of_batch(X, by, time)
        else:
            labels, eta = self._stream.prepared.labels, self._eta_of(x, key, time)
        (first, second), odds = labels, math.exp(-abs(eta))
        high, low = 1 / (1 + odds), odds / (1 + odds)
        return {first: low, second: high} if eta > 0 else {first: high, second: low}

    def predict_one(self, x: Any, key: Any = None, *, time: Any = None) -> Any:
        """The likeliest label of `predict_proba_one`, or NaN for a row that is dropped."""
        chances = self.predict_proba_one(x, key, time=time)
        likeliest = max(chances, key=chances.__getitem__)
        return math.nan if math.isnan(chances[likeliest]) else likeliest

    def decision_function(self, X: Any, by: Any = None, *, time: Any = None, unseen: Unseen | None = None) -> Array:
        """The log odds of `classes_[1]` or, for more than two, a score for each. `unseen` overrides the setting."""
        scores = self._predictor(X, by, unseen, time)
        return scores if self._schema.outputs else scores[:, 0]

    def predict_proba(
        self, X: Any, by: Any = None, *, integrate: bool = False, time: Any = None, unseen: Unseen | None = None
    ) -> Array:
        """A column of probabilities for each of `classes_`: at the mode or, if asked, averaged over the posterior."""
        if integrate:
            return self._averaged(Batch(self, X, {"by": by}, self._schema, False, unseen=unseen), unseen, time)
        scores = self.decision_function(X, by, time=time, unseen=unseen)
        if scores.ndim == 2:
            return np.asarray(softmax(scores, axis=1))
        probabilities = np.empty((len(scores), 2))
        share(class_probabilities, (scores, probabilities), (), 3.0)
        return probabilities

    def _averaged(self, batch: Batch, unseen: Unseen | None, time: Any) -> Array:
        if not self._schema.outputs:
            _, _, etas, spreads = self._laplace(batch, unseen, time)
            return np.column_stack([average_mean(LOGIT, sign * etas, spreads) for sign in (-1, 1)])
        fit, models = self._models(batch, self._fit_for(batch.keys, time), unseen)
        self._fit.require_smooth("Laplace posterior")
        fit = self._fit.in_full if fit is self._fit else fit
        assert isinstance(fit, MultinomialFit)
        return average_softmax(batch, fit, models, predict_rows(batch, fit, models))

    def predict_log_proba(self, X: Any, by: Any = None, *, time: Any = None, unseen: Unseen | None = None) -> Array:
        """The logarithm of `predict_proba`, accurate in the tails."""
        scores = self._predictor(X, by, unseen, time)
        return np.asarray(log_softmax(scores, axis=1) if self._schema.outputs else log_expit(scores * (-1.0, 1.0)))

    def predict(self, X: Any, by: Any = None, *, time: Any = None, unseen: Unseen | None = None) -> Array:
        """The likeliest label. If some row has no prediction, the result has a dtype that can hold its NaN."""
        scores = self._predictor(X, by, unseen, time)
        labels: Array = self.classes_[_likeliest(scores)]
        if (unknown := np.isnan(scores[:, 0])).any():
            labels = labels.astype(float if labels.dtype.kind in "biuf" else object)
            labels[unknown] = np.nan
        return labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> float:
        """The accuracy over all the rows that have a prediction."""
        batch, scores, weights = self._scoring(X, {"y": y, "sample_weight": sample_weight, "by": by})
        labels, codes = coded_labels(batch)
        weights = np.where(codes < 0, 0.0, weights)
        if not weights.any():
            return math.nan
        return float(np.average(find(self.classes_, labels, "y")[codes] == _likeliest(scores), weights=weights))

    @property
    def classes_(self) -> Array:
        """The labels, sorted. They are shared by all the groups."""
        return read_only(self._notes["classes"])

    def _by_output(self, values: Array) -> Any:
        # As in scikit-learn, one model of two classes keeps a leading axis.
        return self._by_model(values) if self._schema.outputs else read_only(values[:, 0])


_SETTINGS = attrgetter(*(name for name in LogisticRegression._get_param_names() if name not in ("C", "tol", "rng")))
_USUAL_SETTINGS = _SETTINGS(LogisticRegression())


def _likeliest(scores: Array) -> Array:
    return np.asarray(scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).view(np.uint8))
