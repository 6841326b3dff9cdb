"""What cross-validation needs of a wide X."""

import copy
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from fastprob_kernels.status import NOT_CONVERGED, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, numeric
from ..linear.elastic import alpha_grid
from ..linear.folds import even_bounds, read_splits
from ..rows import Rows
from .basis import Basis
from .coordinates import Columns
from .linear import elastic_path
from .sample import Sample


def in_basis(batch: Batch, outputs: Numeric, basis: Basis) -> Batch:
    """The batch with its rows' coordinates for X. Any ridge fit to some of its rows predicts the same."""
    coordinates, small = np.zeros((batch.rows, basis.coordinates.shape[1])), copy.copy(batch)
    coordinates[batch.present(outputs)] = basis.coordinates
    small.X, small.weights = numeric(coordinates, "X"), batch.weights_left(outputs)
    small.schema = replace(batch.schema, features=coordinates.shape[1])
    return small


def grid(sample: Sample, alphas: Any, eps: Any, l1_ratio: float) -> Array:
    def largest_product() -> Array:
        columns = Columns(sample.X, sample.weights)
        pulls = [columns.pull(columns.centre(y)[1]) for y in sample.responses.T]
        return np.array([np.abs(pulls).max() / columns.mass])

    return np.asarray(alpha_grid(1, alphas, eps, l1_ratio, largest_product)[0])


def splits(batch: Batch, outputs: Numeric, cv: Any) -> list[tuple[Array, Array]]:
    """Training and test rows, by their places in the sample."""
    if isinstance(cv, numbers.Integral):
        bounds, every = even_bounds(batch, outputs, Rows(batch, outputs), int(cv))[0], np.arange(batch.rows)
        pairs = [(np.delete(every, test), test) for test in np.split(every, bounds[1:-1])]
    else:
        pairs = read_splits(cv, batch, outputs)
    present = batch.present(outputs)
    places = np.cumsum(present) - 1
    return [(places[train[present[train]]], places[test[present[test]]]) for train, test in pairs]


def lasso_errors(sample: Sample, pairs: list[tuple[Array, Array]], alphas: Array, max_iter: int) -> tuple[Array, bool]:
    """Mean squared test errors by alpha and fold, and whether some fit did not converge."""
    errors, stalled = np.full((len(alphas), len(pairs)), np.nan), False
    for fold, rows in enumerate(pairs):
        if not all(map(len, rows)):
            continue
        train, test = map(sample.take, rows)
        test.X.origin = train.X.origin
        for step, solved in enumerate(elastic_path(train, alphas, 1.0, max_iter)):
            misses = test.responses - test.X.times(solved.solutions[0, :, :-2].T) - solved.solutions[0, :, -1]
            errors[step, fold] = np.average((misses**2).mean(axis=1), weights=test.weights)
            stalled |= solved.outcomes[0, STATUS] == NOT_CONVERGED
    return errors, stalled
