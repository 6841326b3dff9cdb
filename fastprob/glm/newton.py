"""Driving the Newton loop over groups of any size."""

from typing import NamedTuple

import numpy as np

from fastprob_kernels import logistic
from fastprob_kernels.host import LANES
from fastprob_kernels.newton_state import BASE, DONE, GRADIENT, MEMORY, POINT, PROGRESS, STEP, TOTALS, VECTORS
from fastprob_kernels.statistic import record_size
from fastprob_kernels.status import OK, RANK_DEFICIENT, STATUS

from ..data.containers import Array
from ..fit import invert_records
from ..linear.fit import reduce_and_solve
from ..parallel import share
from ..passes import Rows, positions_within, solve_cost

_WHOLE_VALUES = 2**16  # a group of up to this many values is iterated in cache, by one thread
_THINNING, _RUN = 8, 8  # a trial fit takes one run of rows in every eight
_TRIAL_ROWS_PER_TERM = 40
_THRIFTY_WIDTH = 12  # from here, a gradient costs clearly less than a curvature
_NO_NULLS, _ALL_IDENTIFIED = np.empty((0, 0, 0)), np.empty((0, 0))


class Problem(NamedTuple):
    alpha: float
    centred: bool
    max_iter: int


class Answers(NamedTuple):
    solutions: Array
    outcomes: Array
    curvatures: Array
    log_likelihoods: Array
    identified: Array  # by group and term: 1, or NaN; with no rows if all are


class _Start(NamedTuple):
    """The least-squares fit of y, which checks the input, finds the rank, and is Newton's first step."""

    records: Array
    bases: Array  # where in `nulls` a rank-deficient group's directions are
    solutions: Array
    outcomes: Array
    nulls: Array
    identified: Array


def _start(rows: Rows, problem: Problem) -> _Start:
    features = rows.width - 1
    alpha = 4.0 * problem.alpha  # the variance of y is at most a quarter
    records, solutions, outcomes, notable = reduce_and_solve(rows, features, alpha, problem.centred)
    bases, nulls, identified = np.zeros(len(records), np.int64), _NO_NULLS, _ALL_IDENTIFIED
    if notable is not None and len(deficient := np.flatnonzero(outcomes[:, STATUS] == RANK_DEFICIENT)):
        errors, _, nulls = invert_records(records[deficient], rows.width, features, alpha, problem.centred, nulls=True)
        bases[deficient], identified = np.arange(len(deficient)), np.ones((len(records), features + 1))
        identified[deficient] = np.where(np.isnan(errors), np.nan, 1.0)
    return _Start(records, bases, solutions, outcomes, nulls, identified)


def _fit_whole(rows: Rows, problem: Problem) -> Answers:
    records, bases, solutions, outcomes, nulls, identified = _start(rows, problem)
    curvatures, log_likelihoods = np.empty((len(records), record_size(rows.width - 1))), np.empty(len(records))
    sliced = records, bases, solutions, outcomes, curvatures, log_likelihoods
    rows.run(logistic.fit_whole, sliced, (nulls, *problem), effort=12)
    return Answers(solutions, outcomes, curvatures, log_likelihoods, identified)


class _Rounds:
    """Newton fits of large groups, all advanced together, a pass at a time."""

    def __init__(self, rows: Rows, problem: Problem, trial: bool = False) -> None:
        self.rows, count, width = rows, len(rows.starts), rows.width
        self.padded = -(-max(width, MEMORY) // LANES) * LANES
        self.progress = np.zeros(count, PROGRESS)
        self.vectors, self.factors = np.zeros((count, VECTORS, self.padded)), np.zeros((count, width, self.padded))
        self.identified = np.ones((count, width))

        warm = self._start_from_trial(problem)
        self.progress["trial"] = trial
        self._iterate(warm, _NO_NULLS)
        cold = np.flatnonzero(self.progress["status"] != OK)
        if len(cold):
            start = _start(rows.select(cold), problem)
            logistic.begin_all(cold, *start[:4], *problem, trial, self.progress, self.vectors, self.factors)
            if len(start.identified):
                self.identified[cold] = start.identified
            self._iterate(cold, start.nulls)

    def _start_from_trial(self, problem: Problem) -> Array:
        """Fit a sample of each long group, and resume from there where that was ok. Returns those groups.

        A sample of full rank that is not separated proves the same of all the rows.
        """
        rows = self.rows
        runs = (rows.stops - rows.starts) // (_THINNING * _RUN)
        long = np.flatnonzero(runs * _RUN >= max(_TRIAL_ROWS_PER_TERM * rows.width, 1024))
        if not len(long):
            return long
        runs = runs[long]
        number = positions_within(runs)
        jitter = (number * 0.6180339887498949 % 1 * _THINNING).astype(int)  # so that no period in the data is matched
        heads = np.repeat(rows.starts[long], runs) + (number * _THINNING + jitter) * _RUN
        positions = (heads.astype(np.uint32)[:, None] + np.arange(_RUN, dtype=np.uint32)).ravel()
        stops = np.cumsum(runs) * _RUN
        sample = rows.regrouped(stops - runs * _RUN, stops, rows.order[positions] if len(rows.order) else positions)
        trial = _Rounds(sample, problem._replace(alpha=problem.alpha / _THINNING), trial=True)

        good = trial.progress["status"] == OK
        progress, vectors, warm = trial.progress[good], trial.vectors[good], long[good]
        progress["mass"] *= _THINNING
        progress["objective"] = progress["drift"] = progress["decrement"] = np.inf
        progress["passes"] = progress["pairs"] = progress["may_separate"] = 0
        progress["borrowed"] = progress["cut"] = True
        progress["request"] = GRADIENT
        vectors[:, BASE], vectors[:, STEP] = vectors[:, POINT], 0.0
        self.progress[warm], self.vectors[warm], self.factors[warm] = progress, vectors, trial.factors[good]
        return np.asarray(warm)

    def _iterate(self, groups: Array, nulls: Array) -> None:
        width, state = self.rows.width, (self.progress, self.vectors, self.factors)
        self.progress["thrifty"] = width >= _THRIFTY_WIDTH
        planned = 0
        while len(groups := groups[self.progress["request"][groups] != DONE]):
            if len(groups) != planned:
                pieces, counts = self.rows.select(groups).pieces()
                owners, lasts, planned = np.repeat(groups, counts), np.cumsum(counts), len(groups)
                sums, totals = np.empty((len(owners), width + 1, self.padded)), np.empty((len(owners), TOTALS))
            pieces.run(logistic.evaluate_pieces, (owners, sums, totals), state, effort=2)
            share(
                logistic.advance_all,
                (groups, lasts - counts, lasts),
                (sums, totals, nulls, *state),
                8 * solve_cost(width),
            )

    def answers(self) -> Answers:
        count, features = len(self.progress), self.rows.width - 1
        results = (
            np.empty((count, 1, features + 2)),
            np.empty((count, 3), np.int64),
            np.empty((count, record_size(features))),
            np.empty(count),
        )
        logistic.finish_all(self.progress, self.vectors, self.factors, *results)
        return Answers(*results, self.identified)


def fit_logistic(rows: Rows, problem: Problem) -> Answers:
    """Fit every group of [X, y], where y is 0 or 1."""
    most = _WHOLE_VALUES // rows.width
    if rows.longest <= most:
        return _fit_whole(rows, problem)
    large = rows.stops - rows.starts > most
    in_rounds = _Rounds(rows.select(large), problem).answers()
    if large.all():
        return in_rounds
    whole = _fit_whole(rows.select(~large), problem)
    combined = [np.ones((len(large), *part.shape[1:]), part.dtype) for part in in_rounds]
    for array, from_large, from_small in zip(combined, in_rounds, whole, strict=True):
        array[large] = from_large
        if len(from_small):
            array[~large] = from_small
    return Answers(*combined)
