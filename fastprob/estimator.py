"""What all estimators share: their fitted attributes, linear predictors and tables."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastprob_kernels.prediction import NO_MODEL, PRIOR
from fastprob_kernels.status import NAMES, RANK, STATUS

from .data import tidy
from .data.batch import Batch, Missing
from .data.containers import Array
from .data.keys import find
from .data.schema import Schema
from .data.terms import Coding
from .fit import Fit
from .parameters import Unseen, check_fit_intercept, check_level, check_unseen
from .prediction import predict_rows, unseen_key
from .rows import ONE_MODEL
from .status import name_statuses
from .storage import Saveable

if TYPE_CHECKING:
    import pandas as pd


def read_only(values: Array) -> Array:
    """Attributes are views of the model's state, which an edit must not reach."""
    view = values.view()
    view.flags.writeable = False
    return view


class Estimator(Saveable, BaseEstimator):  # type: ignore[misc]
    """scikit-learn's conventions. Subclasses provide `_schema`, which raises `_not_fitted()` before any data."""

    missing: Missing
    unseen: Unseen

    @property
    def _schema(self) -> Schema:
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def _not_fitted(self) -> Exception:
        error: Exception = NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return error

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    @property
    def n_features_in_(self) -> int:
        return len(self._schema.names or ()) or self._schema.features

    @property
    def feature_names_in_(self) -> Array:
        names = self._schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists for a model fitted on a table with text column names.")
        return np.array(names, dtype=object)


class LinearModel(Estimator):
    """Subclasses provide `_fit` too."""

    fit_intercept: bool
    formula: str | None

    def set_params(self, **parameters: Any) -> Self:
        if stream := getattr(self, "_stream", None):
            stream.learn_kernel = None  # so that the next event checks the settings
        super().set_params(**parameters)
        return self

    def _is_penalised(self) -> bool:
        """Does a penalty or prior hold all the slopes? Then each level of a categorical column has a term."""
        return True

    def _coding(self, unseen: Unseen | None) -> Coding:
        partial = getattr(self, "_sees_a_part", False)
        return Coding(self.formula, self._is_penalised(), bool(self.fit_intercept), unseen or self.unseen, partial)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self, "solver", None) != "sgd"
        return tags

    @property
    def _fit(self) -> Fit:
        raise NotImplementedError

    def _fit_for(self, keys: Array | None, time: Any) -> tuple[Fit, Array | None]:
        """A fit that covers these keys, and their positions in it, with -1 for unseen ones."""
        fit = self._fit
        return fit, None if keys is None or fit.keys is None else find(fit.keys, keys)

    def _by_output(self, values: Array) -> Any:
        """Values by model and output, as the user sees them."""
        return self._by_model(values if self._schema.outputs else values[:, 0])

    def _by_model(self, values: Array) -> Any:
        return read_only(values) if self._schema.grouped else read_only(values)[0]

    def _training_batch(self, X: Any, given: dict[str, Any], schema: Schema | None, empty: bool = False) -> Batch:
        check_fit_intercept(self.fit_intercept)
        check_unseen(self.unseen)
        if schema and self.formula != (schema.formula and schema.formula["text"]):
            raise ValueError("formula has changed since this model began to learn; start again to change it.")
        batch = Batch(self, X, given, schema, True)
        if not batch.rows and schema is None and not empty:
            raise ValueError(f"X has no rows (shape={batch.X.shape}).")
        self._require_y(batch)
        return batch

    def _require_y(self, batch: Batch) -> None:
        if batch.y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _predictor(self, X: Any, by: Any, unseen: Unseen | None, time: Any = None) -> Array:
        batch = Batch(self, X, {"by": by}, self._schema, False, unseen=unseen)
        return predict_rows(batch, *self._models(batch, self._fit_for(batch.keys, time), unseen))

    def _models(self, batch: Batch, fitted: tuple[Fit, Array | None], unseen: Unseen | None) -> tuple[Fit, Array]:
        """The fit, and which of its models each row uses."""
        check_unseen(unseen := unseen or self.unseen)
        fit, found = fitted
        if batch.grouping is None or found is None:
            return fit, ONE_MODEL
        proper = fit.shrinks_to_zero and not fit.centred
        if (new := found < 0).any() and unseen == "raise" and not proper:
            raise unseen_key(batch.grouping.keys[new])
        return fit, batch.grouping.expand(np.where(new, PRIOR if proper else NO_MODEL, found))

    def _scoring(self, X: Any, given: dict[str, Any]) -> tuple[Batch, Array, Array]:
        """The batch, its predictors, and weights that are zero for rows with no prediction."""
        batch = Batch(self, X, given, self._schema, False)
        self._require_y(batch)
        predictors = predict_rows(batch, *self._models(batch, self._fit_for(batch.keys, None), None))
        batch.drop = self.missing == "drop"  # an unseen level may have set it, for X alone
        weights = np.nan_to_num(batch.checked_weights())
        return batch, predictors, np.where(np.isnan(predictors[:, 0]), 0.0, weights)

    @property
    def keys_(self) -> Array:
        """The keys, sorted. Every other attribute of a grouped model has a leading axis in this order."""
        if (keys := self._fit.keys) is None:
            raise AttributeError("keys_ exists for a model fitted with by=.")
        return keys.copy()

    @property
    def terms_(self) -> Array:
        """The name of each slope in `coef_`, such as "price" or "region[north]"."""
        return np.array(self._schema.terms(), dtype=object)

    @property
    def coef_(self) -> Array:
        """The slopes."""
        return np.asarray(self._by_output(self._fit.solutions[..., :-2]))

    @property
    def intercept_(self) -> Any:
        """Zero if `fit_intercept` is False."""
        return self._by_output(self._fit.solutions[..., -2])

    @property
    def coef_se_(self) -> Array:
        """Standard errors, of the kind that `summary` names; NaN for a term that is not identified."""
        return np.asarray(self._by_output(self._fit.errors[..., :-1]))

    @property
    def intercept_se_(self) -> Any:
        """As `coef_se_`."""
        return self._by_output(self._fit.errors[..., -1])

    @property
    def coef_cov_(self) -> Array:
        """The covariance of the slopes."""
        return np.asarray(self._by_output(self._fit.covariances))

    @property
    def status_(self) -> Any:
        """One of "ok", "rank_deficient", "separated", "not_converged" and "empty"."""
        return self._by_model(name_statuses(self._fit.outcomes[:, STATUS]))

    @property
    def rank_(self) -> Any:
        """The number of directions that the data or the penalty determine, the intercept included."""
        return self._by_model(self._fit.outcomes[:, RANK])

    @property
    def n_obs_(self) -> Any:
        """The number of rows used: those of positive weight that were not dropped."""
        return self._by_model(self._fit.n_obs)

    @property
    def log_likelihood_(self) -> Any:
        """At the fit, with every constant."""
        return self._by_model(self._fit.log_likelihood)

    @property
    def aic_(self) -> Any:
        """Akaike's criterion. As in R, an estimated noise variance counts as a parameter."""
        return self._by_model(self._fit.aic)

    @property
    def bic_(self) -> Any:
        """The Bayesian information criterion, for the parameters of `aic_`."""
        return self._by_model(self._fit.bic)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each term of each model: its estimate, standard error, test and interval."""
        check_level(level)
        fit, schema = self._fit, self._schema
        terms = [-1] * fit.centred + list(range(schema.features))
        names = ["intercept"] * fit.centred + schema.terms()
        estimates, missing = fit.solutions[..., :-1][..., terms], fit.error_kind == "none"
        errors = np.full_like(estimates, np.nan) if missing else fit.test_errors[..., terms]
        columns = tidy.wald_tests(estimates, errors, fit.robust.freedom if fit.robust else fit.test_freedom, level)
        columns["std_error"] = errors if missing else fit.errors[..., terms]
        columns["status"] = tidy.Words(NAMES, fit.outcomes[:, STATUS])
        return tidy.table(
            schema, fit.keys, names, columns | {"cov_type": tidy.Words((fit.error_kind,), np.zeros(1, int))}
        )

    def diagnostics(self) -> "pd.DataFrame":
        """A row for each model: its status, size and measures of fit."""
        fit = self._fit
        common = {
            "status": tidy.Words(NAMES, fit.outcomes[:, STATUS]),
            "n_obs": fit.n_obs,
            "rank": fit.outcomes[:, RANK],
        }
        criteria = {} if fit.forgetful else {"log_likelihood": fit.log_likelihood, "aic": fit.aic, "bic": fit.bic}
        return tidy.table(self._schema, fit.keys, None, {**common, **fit.details(), **criteria})
