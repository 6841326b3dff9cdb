"""Driving the Newton loop over groups of any size."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels import newton
from fastprob_kernels.families import BINOMIAL, GAUSSIAN
from fastprob_kernels.links import IDENTITY
from fastprob_kernels.logistic_lanes import PENDING
from fastprob_kernels.newton_ends import NULLS, PRIOR, Start
from fastprob_kernels.newton_state import (
    BASE,
    CURVATURE,
    DONE,
    GRADIENT,
    GUESS,
    MEMORY,
    POINT,
    PROGRESS,
    STEP,
    VECTORS,
    Problem,
    count_terms,
)
from fastprob_kernels.posterior import add_prior
from fastprob_kernels.simd import padded
from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT, body
from fastprob_kernels.status import EMPTY, OK, RANK, RANK_DEFICIENT, STATUS

from ..data.containers import Array
from ..fit import invert_records
from ..linear.fit import reduce_and_solve, solve
from ..parallel import share
from ..passes import reduce_to_factors, solve_cost
from ..rows import Rows, positions_within
from . import lanes
from .answers import ALL_IDENTIFIED, Answers, insert, new_answers
from .evaluation import Sums, parts_of, plan_pass
from .likelihood import Likelihood
from .penalty import Penalty

_NO_NULLS = np.empty((0, 0, 0))
_WHOLE_VALUES = 2**16  # a group of up to this many values is iterated in cache, by one thread
_THINNING, _RUN = 8, 32  # a trial fit takes one run of rows in every eight
_TRIAL_ROWS_PER_TERM = 40
_THRIFTY_WIDTH = 12  # from here, a gradient costs clearly less than a curvature
_COSTLY_FACTOR = 1000  # terms that are mostly zero, from which even the first guess's factor is worth reusing


def pose(likelihood: Likelihood, penalty: Penalty, **settings: int | bool) -> Problem:
    """`settings` are the problem's other fields."""
    held = penalty.holds_slopes, penalty.holds_intercept
    return _pose(likelihood, penalty.alpha, penalty.l1, penalty.jeffreys, *held, **settings)


@functools.lru_cache(64)  # it would show in a small fit's time
def _pose(
    likelihood: Likelihood, alpha: float, l1: float, jeffreys: bool, slopes: bool, intercept: bool, **settings: Any
) -> Problem:
    held = {"holds_slopes": slopes, "holds_intercept": intercept}
    return Problem(alpha=alpha, l1=l1, jeffreys=jeffreys, **held, **likelihood.settings(), **settings)


class Task(NamedTuple):
    """Groups of [X, y], or of [X, y, offset], to be fitted. With many classes, y is the class's number."""

    rows: Rows
    problem: Problem
    priors: Array  # as `Penalty.rows`
    shapes: Array | None = None  # by group, for a family that has one: NaN where the fit is to find a start
    guesses: Array | None = None  # solutions to start from, which a `warm` problem needs

    @property
    def features(self) -> int:
        return self.rows.width - 1 - self.problem.offset

    def select(self, groups: Array) -> "Task":
        priors = self.priors if len(self.priors) == 1 else self.priors[groups]
        by_group = (None if values is None else values[groups] for values in (self.shapes, self.guesses))
        return Task(self.rows.select(groups), self.problem, priors, *by_group)


def find_start(
    data: Rows | Array,
    problem: Problem,
    priors: Array,
    features: int,
    shapes: Array | None = None,
    guesses: Array | None = None,
) -> tuple[Start, Array, Array]:
    """The least-squares fit of y, which checks the input and finds the rank. Also the nulls, and what is identified.

    `data` is the rows, or their factored records.
    """
    alpha = problem.alpha * (4.0 if problem.kind == BINOMIAL else 1.0)  # the variance of y is at most a quarter
    width, centred = features + 1 + problem.offset, problem.centred
    count = len(data.starts if isinstance(data, Rows) else data)
    if not (priors.shape[1] or problem.l1 or not features):
        records, lines, outcomes, notable = (
            reduce_and_solve(data, features, alpha, centred)
            if isinstance(data, Rows)
            else (data, *solve(data, features, width, alpha, centred))
        )
        held, full_rank = records, notable is None
    else:
        held = records = reduce_to_factors(data) if isinstance(data, Rows) else data
        lines, outcomes = np.zeros((count, width - features, features + 2)), np.zeros((count, 3), np.int64)
        lines[..., -1] = records[:, MEAN + features : MEAN + width] * centred
        outcomes[:, STATUS], outcomes[:, RANK] = OK, features + centred
        if not (full_rank := problem.holds_slopes):
            held = _with_prior(problem, priors[0], features, records)
            outcomes = solve(held, features, width, 0.0, centred)[1]
        outcomes[records[:, COUNT] == 0] = EMPTY, 0, 0
    places, nulls, identified = np.zeros((count, 2), np.int64), _NO_NULLS, ALL_IDENTIFIED
    if len(priors) > 1:
        places[:, PRIOR] = np.arange(count)
    if not full_rank and len(deficient := np.flatnonzero(outcomes[:, STATUS] == RANK_DEFICIENT)):
        errors, _, nulls = invert_records(held[deficient], width, features, alpha, centred, nulls=True)
        places[deficient, NULLS], identified = np.arange(len(deficient)), np.ones((count, features + 1))
        identified[deficient] = np.where(np.isnan(errors), np.nan, 1.0)
    shapes = np.empty(count) if shapes is None else shapes
    return Start(records, lines if guesses is None else guesses, outcomes, places, shapes), nulls, identified


def _start(task: Task) -> tuple[Start, Array, Array]:
    return find_start(task.rows, task.problem, task.priors, task.features, task.shapes, task.guesses)


def _with_prior(problem: Problem, given: Array, features: int, records: Array) -> Array:
    """Records whose rank is that of the data together with a prior that is flat in some directions."""
    width = features + 1 + problem.offset
    slopes, level = given[given[:, 0] == 0, 1:-1], given[:, 0] @ given[:, 0]
    triangle, anchor = np.zeros((features, width)), np.zeros(body(width) * problem.centred)
    triangle[: len(slopes), :features], anchor[WEIGHT : WEIGHT + 1] = slopes, level
    held = np.empty_like(records)
    share(add_prior, (records, held, np.empty((len(records), 0))), (triangle, anchor, width), 8 * solve_cost(width))
    return held


def _fit_whole(task: Task) -> Answers:
    start, nulls, identified = _start(task)
    solutions, curvatures, measures = results = new_answers(task.features, task.problem.classes, len(start.records))
    effort = (12 if task.problem.natural else 30) * task.problem.classes**2
    task.rows.run(
        newton.fit_whole, (*start, *results), (nulls, task.priors, task.problem, parts_of(task.problem)), effort
    )
    return Answers(solutions, start.outcomes, curvatures, measures, identified)


class Rounds:
    """Newton fits of many groups, all advanced together, a pass at a time. Whoever has the rows makes the passes."""

    def __init__(self, problem: Problem, priors: Array, features: int, count: int) -> None:
        self.problem, self.priors, self.features, width = problem, priors, features, count_terms(problem, features)
        self.padded = padded(max(width + 1, MEMORY))
        self.progress = np.zeros(count, PROGRESS)
        self.vectors, self.factors = np.zeros((count, VECTORS, self.padded)), np.zeros((count, width, self.padded))
        self.identified, self.nulls = np.ones((count, features + 1)), _NO_NULLS

    def begin(self, groups: Array, start: Start, nulls: Array, identified: Array) -> None:
        """From what `find_start` gives for these groups. No others may be unfinished."""
        newton.begin_all(groups, *start, self.problem, self.progress, self.vectors, self.factors)
        self.nulls = nulls
        if len(identified):
            self.identified[groups] = identified

    def unfinished(self) -> Array:
        return np.flatnonzero(self.progress["request"] != DONE)

    def advance(self, groups: Array, passes: Sums) -> None:
        (firsts, lasts, sums, totals), state = passes, (self.progress, self.vectors, self.factors)
        whole = sums, totals, self.nulls, self.priors, *state, parts_of(self.problem).lasso
        share(newton.advance_all, (groups, firsts, lasts), whole, 8 * solve_cost(self.factors.shape[1]))

    def answers(self) -> Answers:
        solutions, curvatures, measures = new_answers(self.features, self.problem.classes, len(self.progress))
        results = solutions, np.empty((len(solutions), 3), np.int64), curvatures, measures
        newton.finish_all(self.progress, self.vectors, self.factors, *results)
        return Answers(*results, self.identified)


class _HeldRounds(Rounds):
    """Finished fits of large groups whose rows are in memory."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.problem, task.priors, task.features, len(task.rows.starts))
        self.task = task
        self._start_from_trial()
        self._iterate()
        if len(cold := np.flatnonzero(self.progress["status"] != OK)):
            self.begin(cold, *_start(task.select(cold)))
            self._iterate()

    def _start_from_trial(self) -> None:
        """Fit a sample of each long group, and resume from there where that was ok.

        A sample of full rank that is not separated proves the same of all the rows.
        """
        rows, problem = self.task.rows, self.task.problem
        runs = (rows.stops - rows.starts) // (_THINNING * _RUN)
        long = np.flatnonzero(runs * _RUN >= max(_TRIAL_ROWS_PER_TERM * self.factors.shape[1], 1024))
        least_squares = problem.kind == GAUSSIAN and problem.link == IDENTITY
        if not len(long) or least_squares or problem.warm or rows.width == 1:  # these start at the answer, or near it
            return
        if rows.by_design:  # the factor costs more than the rows
            return
        runs = runs[long]
        number = positions_within(runs)
        jitter = (number * 0.6180339887498949 % 1 * _THINNING).astype(int)  # so that no period in the data is matched
        heads = np.repeat(rows.starts[long], runs) + (number * _THINNING + jitter) * _RUN
        positions = (heads.astype(np.uint32)[:, None] + np.arange(_RUN, dtype=np.uint32)).ravel()
        stops = np.cumsum(runs) * _RUN
        sample = rows.regrouped(stops - runs * _RUN, stops, rows.order[positions] if len(rows.order) else positions)
        thinned = problem._replace(share=problem.share / _THINNING)
        trial = _HeldRounds(self.task.select(long)._replace(rows=sample, problem=thinned))

        good = trial.progress["status"] == OK
        progress, vectors, warm = trial.progress[good], trial.vectors[good], long[good]
        progress["mass"] *= _THINNING
        progress["objective"] = progress["drift"] = progress["decrement"] = np.inf
        progress["passes"] = progress["pairs"] = progress["may_separate"] = 0
        progress["borrowed"] = progress["cut"] = True
        progress["trial"], progress["firth"] = problem.share < 1, (firth := problem.jeffreys and problem.share == 1)
        progress["request"] = CURVATURE if firth else GRADIENT
        vectors[:, BASE], vectors[:, STEP] = vectors[:, POINT], 0.0
        self.progress[warm], self.vectors[warm], self.factors[warm] = progress, vectors, trial.factors[good]

    def _iterate(self) -> None:
        state, planned = (self.progress, self.vectors, self.factors), 0
        self.progress["thrifty"] = self.factors.shape[1] >= _THRIFTY_WIDTH
        self.progress["prior"] = np.arange(len(self.progress)) if len(self.priors) > 1 else 0
        while len(groups := self.unfinished()):
            if len(groups) != planned:
                evaluate, planned = plan_pass(self.task.rows, groups, self.problem, state), len(groups)
            guessed = self.progress["request"] == GUESS
            self.advance(groups, evaluate(state))
            if self.task.rows.by_design and self.problem.classes == 1 and self.features > _COSTLY_FACTOR:
                guessed &= (self.progress["request"] == CURVATURE) & (self.progress["objective"] < np.inf)
                self.progress["request"][guessed], self.progress["borrowed"][guessed] = GRADIENT, True


def _fit_by_size(task: Task) -> Answers:
    rows = task.rows
    most = 0 if rows.by_design else _WHOLE_VALUES // (rows.width * task.problem.classes)
    if rows.longest <= most:
        return _fit_whole(task)
    large = rows.stops - rows.starts > most
    in_rounds = _HeldRounds(task.select(large)).answers()
    if large.all():
        return in_rounds
    results = (np.empty((len(large), *part.shape[1:]), part.dtype) for part in in_rounds[:-1])
    answers = Answers._make([*results, ALL_IDENTIFIED])
    return insert(insert(answers, large, in_rounds), ~large, _fit_whole(task.select(~large)))


def fit_groups(task: Task) -> Answers:
    """The mode of each group's posterior. Raises for bad input."""
    if not lanes.suits(task.rows, task.problem, task.priors):
        return _fit_by_size(task)
    answers = lanes.fit(task.rows, task.problem.alpha)
    if not len(pending := (answers.outcomes[:, STATUS] == PENDING).nonzero()[0]):
        return answers
    return insert(answers, pending, _fit_by_size(task.select(pending)))
