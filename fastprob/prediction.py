"""What a fit says of each row of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastprob_kernels.distances import distances
from fastprob_kernels.posterior import CENTRED, leverages
from fastprob_kernels.prediction import predict
from fastprob_kernels.statistic import MEAN, WEIGHT, body

from . import design_errors
from .crossproducts import square_of
from .data.batch import Batch
from .data.containers import Array
from .data.keys import show
from .data.numeric import Numeric, check_values
from .design import Design
from .fit import Fit
from .rows import Rows


def r_squared(batch: Batch, outputs: Numeric, predictions: Array, weights: Array) -> float:
    """Over the rows that have weight, y and a prediction; averaged over the outputs."""
    from sklearn.metrics import r2_score

    check_values(outputs, batch.drop)
    truth = outputs.to_numpy().reshape(predictions.shape).astype(float)
    kept = (weights > 0) & ~np.isnan(truth + predictions).any(axis=1)
    return float(r2_score(truth[kept], predictions[kept], sample_weight=weights[kept])) if kept.any() else np.nan


def model_of_rows(batch: Batch, models: Array) -> Array:
    """A row that has none borrows the first, and its mean is NaN."""
    return np.maximum(models, 0) if len(models) else np.zeros(batch.rows, int)


def for_each_row(batch: Batch, kernel: Callable[..., int], *arguments: Any) -> None:
    if batch.rows:
        rows = Rows(batch, predicting=True)
        if (rows if batch.rows <= rows.piece_rows else rows.pieces()[0]).run(kernel, (), arguments):
            rows.refuse()


def variances_of_means(batch: Batch, models: Array, posteriors: Array, width: int) -> Array:
    """Of each row's fitted mean, per unit of noise."""
    if batch.X.entries and not len(models) and 8 * batch.rows > width > 64:  # enough rows to pay for an inverse
        variances = design_errors.leverages(Design(batch.X, batch.drop), posteriors[0], width, posteriors[0, CENTRED])
        if variances is not None:
            return variances
    variances, features = np.empty(batch.rows), batch.X.shape[1]
    if not len(models) and batch.rows > 64 and np.diagonal(factor := square_of(posteriors[0], width, features)).all():
        weight, means = posteriors[0, WEIGHT], posteriors[:, MEAN : body(width)].reshape(1, 2, width).copy()
        whole = means, factor.T[None].copy(), np.empty((1, 0)), 1 / weight, posteriors[:, CENTRED] / weight
        pieces = Rows(batch, predicting=True).pieces()[0]
        if not pieces.run(distances, (np.zeros(len(pieces.starts), int),), (*whole, variances[:, None])):
            return variances
    for_each_row(batch, leverages, models, posteriors, width, variances)
    return variances


def predict_rows(batch: Batch, fit: Fit, models: Array) -> Array:
    """The linear predictor, by row and output."""
    if batch.X.entries and not len(models):
        design, means = Design(batch.X, batch.drop), fit.records[0, MEAN : MEAN + fit.features] * fit.centred
        return np.column_stack([design.predictors(solution, means) for solution in fit.solutions[0]])
    answers = np.empty((batch.rows, fit.solutions.shape[1]))
    for_each_row(batch, predict, models, fit.records, fit.solutions, fit.centred, answers)
    return answers


def unseen_key(keys: Array, argument: str = "by") -> ValueError:
    others = f" (and {len(keys) - 1:,} more)" if len(keys) > 1 else ""
    return ValueError(
        f"{argument} holds the key {show(keys[0])}{others}, which was not seen in fitting. "
        'Fit on rows of that key too, or pass unseen="nan" to predict NaN for it.'
    )
