"""Errors on rows that a fit has not seen, and the choice of a penalty by them."""

from collections.abc import Callable

import numpy as np

from fastprob_kernels.statistic import COUNT, MEAN
from fastprob_kernels.status import NOT_CONVERGED, STATUS
from fastprob_kernels.validation import diagonalise, held_out_errors, leave_one_out

from ..data.containers import Array
from ..data.schema import Schema
from ..moments import square_positions
from ..parallel import share
from ..passes import solve_cost
from ..rows import Rows, in_pieces


def mean_of_known(values: Array) -> Array:
    """Over the folds, on the last axis. NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / np.count_nonzero(~np.isnan(values), axis=-1))


def choose(alphas: Array, scores: Array) -> Array:
    """The place of each model's first best score, to rounding; where there is none, of its strongest penalty."""
    unknown = np.isnan(scores)
    top = np.where(unknown, -np.inf, scores).max(axis=1, keepdims=True)
    best = (scores >= top - 1e-11 * np.abs(top)).argmax(axis=1)
    return np.asarray(np.where(unknown.all(axis=1), alphas.argmax(axis=1), best))


def require_squares(records: Array, schema: Schema) -> None:
    """Scores that overflowed, or all came to zero, would choose an alpha at random."""
    outputs = np.abs(_output_columns(records, schema)).max(axis=1)
    if np.abs(records[:, MEAN:]).max(initial=0) > 1e150 or ((outputs > 0) & (outputs < 1e-150)).any():
        raise ValueError(
            "X or y has values whose squares overflow or vanish, so errors cannot be scored; rescale them."
        )


def _output_columns(records: Array, schema: Schema) -> Array:
    """Of the factors."""
    return np.triu(records[..., square_positions(schema.width)[:, schema.features :]], -schema.features)


def fold_errors(
    fit: Callable[[Array, Array], tuple[Array, Array]],
    trains: Array,
    tests: Array,
    alphas: Array,
    schema: Schema,
    centred: bool,
) -> tuple[Array, Array]:
    """Mean squared errors by model, output, alpha and fold, and which models had a fit that did not converge.

    fit(records, their alphas) gives solutions and outcomes. It sees a slice at a time, as they may be very many.
    """

    def score(trains: Array, tests: Array, alphas: Array, errors: Array, stalled: Array) -> int:
        solutions, outcomes = fit(trains, alphas)
        stalled[:] = (outcomes[..., STATUS] == NOT_CONVERGED).any(axis=1)
        solutions = solutions.reshape(len(trains), errors.shape[1], schema.features + 2)
        return held_out_errors(trains, tests, solutions, errors, centred, schema.width)

    (count, folds, size), steps, outputs = tests.shape, alphas.shape[1], schema.width - schema.features
    errors, stalled = np.empty((count * folds, steps * outputs)), np.empty(count * folds, bool)
    arrays = trains.reshape(-1, size), tests.reshape(-1, size), alphas.repeat(folds, axis=0), errors, stalled
    share(score, arrays, (), steps * outputs * solve_cost(schema.width))
    by_model = errors.reshape(count, folds, steps, outputs).transpose(0, 3, 2, 1)
    return by_model, np.asarray(stalled.reshape(count, folds).any(axis=1))


def left_out_errors(rows: Rows, records: Array, alphas: Array, features: int, centred: bool) -> Array:
    """The second pass: ridge's leave-one-out mean squared errors, as `fold_errors` would give one fold's."""
    outputs, spectra = rows.width - features, np.empty((len(records), features, rows.width + 1))
    share(diagonalise, (records, spectra), (alphas.min(), centred, rows.width), 20 * solve_cost(rows.width))

    def reduce(pieces: Rows, groups: Array | slice) -> Array:
        errors = np.empty((len(pieces.starts), len(alphas) * outputs))
        whole = records, spectra, alphas - alphas.min(), centred
        pieces.run(leave_one_out, (np.arange(len(records))[groups], errors), whole, effort=3 + len(alphas) // 4)
        return errors

    def merge(groups: Array, others: Array, errors: Array) -> int:
        np.add.at(errors, groups, others)
        return 0

    return in_pieces(rows, reduce, merge).reshape(len(records), len(alphas), outputs, 1).transpose(0, 2, 1, 3)


def r_squared_of_folds(errors: Array, tests: Array, schema: Schema) -> Array:
    """By model, alpha and fold. As in scikit-learn, a constant output scores 0 or 1, and a single row has no score."""
    variances = (_output_columns(tests, schema) ** 2).sum(axis=2).swapaxes(1, 2)[:, :, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(variances > 0, 1 - errors / variances, 1 - np.sign(errors)).mean(axis=1)
    return np.where(tests[:, None, :, COUNT] > 1, scores, np.nan)
