"""LinearRegression and Ridge."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, clone

from fastprob_kernels.factors import merge_factors
from fastprob_kernels.status import STATUS

from ..data.batch import Missing, Schema
from ..data.containers import Array
from ..data.numeric import check_values
from ..estimator import LinearModel, Unseen, check_number
from ..fit import Fit
from ..passes import Rows, reduce_to_factors
from ..status import warn_of
from ..stream import Stream, check_mergeable, start_or_add
from .fit import LeastSquaresFit, reduce_and_solve, refine, solve


class _LeastSquares(RegressorMixin, LinearModel):  # type: ignore[misc]
    _stream: Stream | None = None
    _settings: tuple[float, bool]  # the penalty and fit_intercept as they were at the last fit

    def _penalty(self) -> float:
        return 0.0

    def _check_settings(self) -> None:
        """What is kept of the rows is accurate enough for the penalty that they were fitted under, not for any."""
        if self._stream and self._settings != (self._penalty(), bool(self.fit_intercept)):
            raise ValueError("alpha or fit_intercept has changed since this model was fitted; call fit to start again.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, by: Any = None) -> Self:
        """Fit one model, or one for each key in `by`. `y` may have many columns; weights are precisions."""
        settings = self._penalty(), bool(self.fit_intercept)
        batch = self._training_batch(X, y, sample_weight, by, None)
        rows = Rows(batch, batch.read_outputs(first=True))
        records, solutions, outcomes, delicate = reduce_and_solve(rows, batch.schema.features, *settings)
        fit = LeastSquaresFit(batch.keys, records, solutions, outcomes, *settings)
        if delicate is not None:
            refine(fit, rows, delicate)
            warn_of(outcomes[:, STATUS], batch.schema.grouped)
        self._settings, self._stream = settings, Stream(batch.schema, batch.keys, records, fit)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> Self:
        """Add rows, and keys if there are new ones. The result is the fit to all the rows so far."""
        settings, stream = (self._penalty(), bool(self.fit_intercept)), self._stream
        self._check_settings()
        batch = self._training_batch(X, y, sample_weight, by, stream.schema if stream else None)
        outputs = batch.read_outputs(first=stream is None)
        if batch.rows:
            rows = Rows(batch, outputs)
            addition = Stream(batch.schema, batch.keys, reduce_to_factors(rows))
            self._settings = settings
            start_or_add(self, addition, merge_factors, rows.width)
            touched = self._fit if batch.keys is None else self._fit_for(batch.keys, afresh=True)[0]
            warn_of(touched.outcomes[:, STATUS], batch.schema.grouped)
        return self

    def merge(self, other: Self) -> Self:
        """A new model of both sets of rows. Keys are aligned, and the penalty counts once."""
        check_mergeable(self, other, self._get_param_names())
        self._check_settings()
        other._check_settings()
        result: Self = clone(self)
        result._settings = self._penalty(), bool(self.fit_intercept)
        for stream in filter(None, (self._stream, other._stream)):
            width = stream.schema.width
            start_or_add(result, stream.copy(), merge_factors, width)
        return result

    def predict(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The fitted mean of each row, from its key's model. `unseen` overrides the model's setting."""
        predictions = self._predictor(X, by, unseen)
        return predictions if self._schema.outputs else predictions[:, 0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> float:
        """R² over all the rows that have a prediction, averaged over the outputs."""
        from sklearn.metrics import r2_score

        batch, predictions, weights = self._scoring(X, y, sample_weight, by)
        outputs = batch.read_outputs(first=False)
        check_values(outputs, batch.drop)
        truth = outputs.to_numpy().reshape(predictions.shape).astype(float)
        kept = (weights > 0) & ~np.isnan(truth).any(axis=1)
        return float(r2_score(truth[kept], predictions[kept], sample_weight=weights[kept])) if kept.any() else math.nan

    @property
    def noise_cov_(self) -> Any:
        """The noise variance of a row of weight 1; for many outputs, their covariance matrix."""
        covariance = self._fit.noise_covariance
        return self._by_model(covariance if self._schema.outputs else covariance[:, 0, 0])

    @property
    def _state(self) -> Stream:
        if self._stream is None:
            raise self._not_fitted()
        return self._stream

    @property
    def _schema(self) -> Schema:
        return self._state.schema

    @property
    def _fit(self) -> LeastSquaresFit:
        return self._state.derive(self._solve)

    def _solve(self, keys: Array | None, records: Array) -> LeastSquaresFit:
        schema, settings = self._schema, self._settings
        solutions, outcomes, _ = solve(records, schema.features, schema.width, *settings)
        return LeastSquaresFit(keys, records, solutions, outcomes, *settings)

    def _fit_for(self, keys: Array, afresh: bool = False) -> tuple[Fit, Array]:
        if self._state.derived is not None and not afresh:
            return super()._fit_for(keys)
        seen, records = self._state.take(keys)  # solving a few keys must not cost a solve of them all
        return self._solve(keys[seen], records), np.where(seen, np.cumsum(seen) - 1, -1)


class LinearRegression(_LeastSquares):
    """Ordinary and weighted least squares: one model, or one for each key.

    Parameters
    ----------
    fit_intercept : bool
    missing : "raise" or "drop"
        "drop" leaves out rows that hold a NaN or null, and predicts NaN for them.
    unseen : "raise" or "nan"
        What to predict for a key that has no model.
    """

    def __init__(self, *, fit_intercept: bool = True, missing: Missing = "raise", unseen: Unseen = "raise") -> None:
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.unseen = unseen


class Ridge(_LeastSquares):
    """Least squares plus `alpha` times the squared norm of the slopes: one model, or one for each key.

    Parameters
    ----------
    alpha : float
        As in scikit-learn. The intercept is not penalised, and weights are not normalised.
    fit_intercept, missing, unseen
        As for `LinearRegression`. With no intercept the prior is proper, and an unseen key predicts 0.
    """

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, missing: Missing = "raise", unseen: Unseen = "raise"
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.unseen = unseen

    def _penalty(self) -> float:
        return check_number("alpha", self.alpha, lambda alpha: 0 <= alpha < math.inf, "a finite number, at least 0")
