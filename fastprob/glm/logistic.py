"""Logistic regression, for two classes or many."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin

from fastprob_kernels.links import LOGIT
from fastprob_kernels.prediction import class_probabilities
from fastprob_kernels.status import OK, STATUS

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.keys import find
from ..data.labels import coded_labels, read_classes, require_both_classes
from ..estimator import Unseen, check_number, predict_rows, read_only
from ..parallel import share
from ..pooling.fit import Pooling
from ..status import warn_of
from .averaging import average_mean, average_softmax
from .base import Fitted, NewtonModel
from .likelihood import LOGISTIC, SOFTMAX
from .multinomial import MultinomialFit
from .penalty import Penalty

_MOST_TERMS = 20_000  # their curvature takes 3 GB


class LogisticRegression(ClassifierMixin, NewtonModel):  # type: ignore[misc]
    """Logistic regression, which is multinomial for more than two classes: one model, or one for each key.

    Where the classes are separated there is no finite optimum: `status_` says so, and the fit is Firth's.

    Parameters
    ----------
    C : float
        The inverse strength of the penalty on the slopes, as in scikit-learn. `inf` is maximum likelihood.
    l1_ratio : float
        The share of the penalty that is L1, which gives exact zeros and no standard errors. The rest is L2.
    max_iter : int
        The most Newton steps for a model. Firth's fit, where it is needed, gets as many again.
    pooling : "none" or "partial"
        For two classes, "partial" learns a prior from the groups, `prior_`, which replaces the penalty.
    cov_type, fit_intercept, missing, unseen
        As for `LinearRegression`. With a penalty and no intercept, an unseen key gets the prior: even odds.
    """

    def __init__(
        self,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        *,
        cov_type: str = "classical",
        fit_intercept: bool = True,
        max_iter: int = 100,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        pooling: Pooling = "none",
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.cov_type = cov_type
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.missing = missing
        self.unseen = unseen
        self.pooling = pooling

    def _penalty(self) -> Penalty:
        strength = 1 / check_number("C", self.C, lambda C: C > 1e-300, "positive")
        ratio = check_number("l1_ratio", self.l1_ratio, lambda ratio: 0 <= ratio <= 1, "between 0 and 1")
        if self.pooling == "partial":
            return Penalty()
        return Penalty(strength * (1 - ratio), strength * ratio, holds_slopes=strength > 0)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, by: Any = None, *, cluster: Any = None) -> Self:
        """Fit one model, or one for each key in `by`. `y` holds any labels; a weight is a number of trials."""
        penalty, given = self._penalty(), {"y": y, "sample_weight": sample_weight, "by": by}
        batch = self._training_batch(X, given := given if cluster is None else {**given, "cluster": cluster}, None)
        (classes, y), schema = read_classes(batch), batch.schema
        if len(classes) == 2:
            fit = self._solve(batch, [y], given.get("cluster"), LOGISTIC, penalty)
        elif (terms := len(classes) * (schema.features + 1)) > _MOST_TERMS or len(classes) > 1000:
            raise ValueError(
                f"y has {len(classes):,} classes, making {terms:,} terms; the limits are 1,000 and {_MOST_TERMS:,}."
            )
        else:
            fit = self._solve(batch, [y], given.get("cluster"), SOFTMAX, penalty, len(classes))
            schema = replace(schema, outputs=tuple(classes))
        if schema.grouped or fit.outcomes[0, STATUS] != OK or not fit.centred:
            if not schema.grouped:
                require_both_classes(batch, classes, y)
            warn_of(fit.outcomes[:, STATUS], schema.grouped and self.pooling == "none")
        self._state = Fitted(schema, fit, {"classes": classes})
        return self

    def decision_function(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The log odds of `classes_[1]` or, for more than two, a score for each. `unseen` overrides the setting."""
        scores = self._predictor(X, by, unseen)
        return scores if self._schema.outputs else scores[:, 0]

    def predict_proba(self, X: Any, by: Any = None, *, integrate: bool = False, unseen: Unseen | None = None) -> Array:
        """A column of probabilities for each of `classes_`: at the mode or, if asked, averaged over the posterior."""
        if integrate:
            return self._averaged(Batch(self, X, {"by": by}, self._schema, False), unseen)
        scores = self.decision_function(X, by, unseen=unseen)
        if scores.ndim == 2:
            return np.asarray(softmax(scores, axis=1))
        probabilities = np.empty((len(scores), 2))
        share(class_probabilities, (scores, probabilities), (), 3.0)
        return probabilities

    def _averaged(self, batch: Batch, unseen: Unseen | None) -> Array:
        if not self._schema.outputs:
            _, _, etas, spreads = self._laplace(batch, unseen)
            return np.column_stack([average_mean(LOGIT, sign * etas, spreads) for sign in (-1, 1)])
        fit, models = self._models(batch, self._fit_for(batch.keys, None), unseen)
        assert isinstance(fit, MultinomialFit)
        fit.require_smooth("Laplace posterior")
        return average_softmax(batch, fit, models, predict_rows(batch, fit, models))

    def predict_log_proba(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The logarithm of `predict_proba`, accurate in the tails."""
        scores = self._predictor(X, by, unseen)
        return np.asarray(log_softmax(scores, axis=1) if self._schema.outputs else log_expit(scores * (-1.0, 1.0)))

    def predict(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The likeliest label. If some row has no prediction, the result has a dtype that can hold its NaN."""
        scores = self._predictor(X, by, unseen)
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
        classes: Array = self._fitted.notes["classes"]
        return classes

    def _by_output(self, values: Array) -> Any:
        # As in scikit-learn, one model of two classes keeps a leading axis.
        return self._by_model(values) if self._schema.outputs else read_only(values[:, 0])


def _likeliest(scores: Array) -> Array:
    return np.asarray(scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).view(np.uint8))
