"""Two-class logistic regression."""

import math
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from scipy.special import log_expit
from sklearn.base import ClassifierMixin

from fastprob_kernels.prediction import class_probabilities
from fastprob_kernels.statistic import record_size
from fastprob_kernels.status import ITERATIONS, OK, STATUS

from ..data.batch import Missing, Schema
from ..data.containers import Array
from ..data.keys import find
from ..data.labels import coded_labels, require_both_classes, two_classes
from ..estimator import LinearModel, Unseen, check_number, read_only
from ..fit import Fit, invert_records
from ..parallel import share
from ..passes import Rows
from ..status import warn_of
from ..storage import require
from .newton import Answers, Problem, fit_logistic


class LogisticFit(Fit):
    """Its records hold the curvature at the optimum, the penalty's included."""

    def __init__(self, keys: Array | None, answers: Answers, problem: Problem) -> None:
        super().__init__(keys, answers.curvatures, answers.solutions, answers.outcomes, problem.alpha, problem.centred)
        self.answers, self.problem = answers, problem

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        errors, matrices, _ = invert_records(
            self.records, self.features, self.features, 0.0, self.centred, correlations
        )
        return errors * self.answers.identified if len(self.answers.identified) else errors, matrices

    @property
    def noise(self) -> Array:
        return np.ones((len(self.records), 1))

    @property
    def log_likelihood(self) -> Array:
        return self.answers.log_likelihoods

    @property
    def parameters(self) -> Array:
        return self.effective_terms

    @property
    def test_freedom(self) -> None:
        return None

    def details(self) -> dict[str, Array]:
        return {"n_iter": self.outcomes[:, ITERATIONS], "deviance": -2 * self.log_likelihood}


class LogisticRegression(ClassifierMixin, LinearModel):  # type: ignore[misc]
    """Logistic regression for two classes: one model, or one for each key.

    Where the classes are separated there is no finite optimum: `status_` says so, and the fit is Firth's.

    Parameters
    ----------
    C : float
        The inverse strength of the L2 penalty on the slopes, as in scikit-learn. `inf` is maximum likelihood.
    max_iter : int
        The most Newton steps for a model. Firth's fit, where it is needed, gets as many again.
    fit_intercept, missing, unseen
        As for `LinearRegression`. With a penalty and no intercept, an unseen key gets the prior: even odds.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int = 100,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.missing = missing
        self.unseen = unseen

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, by: Any = None) -> Self:
        """Fit one model, or one for each key in `by`. `y` holds any two labels; a weight is a number of trials."""
        alpha = 1 / check_number("C", self.C, lambda C: C > 1e-300, "positive")
        max_iter = check_number(
            "max_iter", self.max_iter, lambda n: 1 <= n < 2**53 and n % 1 == 0, "a positive integer"
        )
        problem = Problem(alpha, bool(self.fit_intercept), int(max_iter))
        batch = self._training_batch(X, {"y": y, "sample_weight": sample_weight, "by": by}, None)
        classes, y = two_classes(batch)
        answers = fit_logistic(Rows(batch, y), problem)
        statuses = answers.outcomes[:, STATUS]
        if batch.schema.grouped or statuses[0] != OK or not problem.centred:
            if not batch.schema.grouped:
                require_both_classes(batch, classes, y)
            warn_of(statuses, batch.schema.grouped)
        self._state = batch.schema, LogisticFit(batch.keys, answers, problem), classes
        return self

    def decision_function(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The log odds of `classes_[1]`. `unseen` overrides the model's setting."""
        return self._predictor(X, by, unseen)[:, 0]

    def predict_proba(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """A column of probabilities for each of `classes_`."""
        log_odds = self.decision_function(X, by, unseen=unseen)
        probabilities = np.empty((len(log_odds), 2))
        share(class_probabilities, (log_odds, probabilities), (), 3.0)
        return probabilities

    def predict_log_proba(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The logarithm of `predict_proba`, accurate in the tails."""
        return np.asarray(log_expit(self._predictor(X, by, unseen) * (-1.0, 1.0)))

    def predict(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The likelier label. If some row has no prediction, the result has a dtype that can hold its NaN."""
        log_odds = self.decision_function(X, by, unseen=unseen)
        labels: Array = self.classes_[(log_odds > 0).view(np.uint8)]
        if (unknown := np.isnan(log_odds)).any():
            labels = labels.astype(float if labels.dtype.kind in "biuf" else object)
            labels[unknown] = np.nan
        return labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> float:
        """The accuracy over all the rows that have a prediction."""
        batch, log_odds, weights = self._scoring(X, y, sample_weight, by)
        labels, codes = coded_labels(batch)
        weights = np.where(codes < 0, 0.0, weights)
        if not weights.any():
            return math.nan
        return float(np.average(find(self.classes_, labels, "y")[codes] == (log_odds[:, 0] > 0), weights=weights))

    def _export(self) -> dict[str, Any] | None:
        if not self.__sklearn_is_fitted__():
            return None
        schema, fit, classes = self._fitted
        return {
            "schema": asdict(schema),
            "keys": fit.keys,
            "classes": classes,
            "problem": fit.problem._asdict(),
            "answers": fit.answers._asdict(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        schema, answers = Schema(**state["schema"]), Answers(**state["answers"])
        count, features = len(state["keys"]) if schema.grouped else 1, schema.features
        require(answers.solutions, float, (count, 1, features + 2))
        require(answers.outcomes, int, (count, 3))
        require(answers.curvatures, float, (count, record_size(features)))
        self._state = schema, LogisticFit(state["keys"], answers, Problem(**state["problem"])), state["classes"]

    @property
    def classes_(self) -> Array:
        """The two labels, sorted. They are shared by all the groups."""
        return self._fitted[2]

    @property
    def n_iter_(self) -> Array:
        """Each model's Newton steps over all its rows."""
        return self._fit.outcomes[:, ITERATIONS]

    @property
    def _fitted(self) -> tuple[Schema, LogisticFit, Array]:
        if "_state" not in self.__dict__:
            raise self._not_fitted()
        return self._state

    @property
    def _schema(self) -> Schema:
        return self._fitted[0]

    @property
    def _fit(self) -> Fit:
        return self._fitted[1]

    def _by_output(self, values: Array) -> Array:
        return read_only(values[:, 0])  # as in scikit-learn, one model keeps its leading axis
