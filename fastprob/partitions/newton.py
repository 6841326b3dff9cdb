"""GLMs and logistic regression: a survey, then a pass for each step of the Newton loop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.factors import merge_factors
from fastprob_kernels.families import has_shape
from fastprob_kernels.host import LANES
from fastprob_kernels.newton_merge import FACTOR, FORM, PRODUCTS, SUMS, merge_passes
from fastprob_kernels.newton_state import GRADIENT, VECTORS, Problem
from fastprob_kernels.statistic import MEAN, WEIGHT, body
from fastprob_kernels.status import STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.keys import find
from ..data.labels import read_known_classes, read_response
from ..data.numeric import Numeric, numeric
from ..data.schema import Schema
from ..glm.answers import Answers
from ..glm.evaluation import State, plan_pass
from ..glm.likelihood import Likelihood
from ..glm.multinomial import new_fit
from ..glm.newton import Rounds, find_start
from ..glm.penalty import NO_ROWS
from ..glm.restarts import Central, Refitter, better_of_two_starts
from ..glm.solvers import problem_of
from ..glm.state import Fitted
from ..glm.totals import HeldResponses, Responses, has_fixed_constants, null_problem, totals_of
from ..limits import require_room
from ..passes import reduce_to_factors
from ..pooling.fit import check_pooling
from ..robust import Bread, wants_robust
from ..rows import Rows
from ..status import warn_of
from ..stream import Stream
from .base import Partitions
from .keyed import keyed, merge_each
from .reading import Model, find_schema, open_partitions, read_again, stand_in
from .sandwich import sandwich
from .streams import require_weight
from .survey import LEAST, SATURATED, Survey, merge_surveys, survey_labels, survey_numbers


class _Reader(NamedTuple):
    """What the survey found, and so how every later pass reads a partition."""

    model: Any
    schema: Schema
    notes: dict[str, Any]

    def responses(self, X: Any, given: dict[str, Any]) -> tuple[Batch, list[Numeric]]:
        batch, classes = read_again(self.model, self.schema, X, given), self.notes.get("classes")
        if classes is None:
            return batch, self.model._read_responses(batch, given, self.notes)[0]
        if len(classes) == 2 and classes.dtype.kind in "biuf" and not batch.drop:  # the usual case needs no hash table
            return batch, [numeric(read_response(batch).to_numpy() == classes[1], "y")]
        return batch, [read_known_classes(batch, None, classes)[1]]

    def outputs(self, X: Any, given: dict[str, Any]) -> tuple[Batch, list[Rows]]:
        batch, responses = self.responses(X, given)
        return batch, [Rows(batch, *responses)]


class _Selection(NamedTuple):
    """Some of the groups, and which of their rows and columns a fit takes."""

    keys: Array | None
    sloped: bool = True  # or else it is a null model, and takes no X
    central: Central | None = None  # if it takes only these rows

    def select(self, groups: Array) -> "_Selection":
        keys = None if self.keys is None else self.keys[groups]
        return _Selection(keys, self.sloped, self.central and self.central.select(groups))

    def within(self, batch: Batch, responses: list[Numeric]) -> tuple[Array, Rows]:
        """The places of those that have rows in this partition, and the rows."""
        places = np.zeros(1, int) if self.keys is None or batch.keys is None else find(self.keys, batch.keys)
        here = np.flatnonzero(places >= 0)
        places, rows = places[here], Rows(batch, *responses).select(here)
        if self.central:
            found, rows = self.central.select(places).among(rows, batch.rows)
            places = places[found]
        return places, rows if self.sloped else rows.of(responses, batch.weights_left(*responses))


class _Run(NamedTuple):
    rounds: Rounds
    selection: _Selection


class _Request(NamedTuple):
    """The unfinished groups of one run."""

    problem: Problem
    selection: _Selection
    state: State

    @staticmethod
    def of(run: _Run, groups: Array) -> "_Request":
        state = run.rounds.progress[groups], run.rounds.vectors[groups], run.rounds.factors[groups]
        return _Request(run.rounds.problem, run.selection.select(groups), state)

    def evaluate(self, batch: Batch, responses: list[Numeric]) -> Stream:
        """The passes of those that have rows here, under their places in the request."""
        (places, rows), (_, width, padded) = self.selection.within(batch, responses), self.state[2].shape
        records = np.zeros((len(places), SUMS + (width + 1) * padded))
        if len(places):
            state, each = (self.state[0][places], self.state[1][places], self.state[2][places]), np.arange(len(places))
            firsts, lasts, sums, totals = plan_pass(rows, each, self.problem, state)(state)
            owners, factored = np.repeat(each, lasts - firsts), state[0]["by_qr"] & (state[0]["request"] != GRADIENT)
            pieces = np.column_stack(
                [np.where(factored, FACTOR, PRODUCTS)[owners], totals, sums.reshape(len(sums), -1)]
            )
            merge_passes(owners, pieces, records, width)
        return keyed(places, records, merge_passes, width)


def _evaluate(reader: _Reader, requests: list[_Request], X: Any, given: dict[str, Any]) -> list[Stream]:
    batch, responses = reader.responses(X, given)
    return [request.evaluate(batch, responses) for request in requests]


def _factors(reader: _Reader, selection: _Selection, X: Any, given: dict[str, Any]) -> list[Stream]:
    places, rows = selection.within(*reader.responses(X, given))
    return [keyed(places, reduce_to_factors(rows), merge_factors, rows.width)]


def _saturated(
    reader: _Reader, likelihood: Likelihood, selection: _Selection, scales: Array, X: Any, given: dict[str, Any]
) -> list[Stream]:
    batch, responses = reader.responses(X, given)
    places, rows = selection.within(batch, responses)
    return [keyed(places, HeldResponses(batch, rows, responses, likelihood).saturated(scales[places])[:, None])]


class _Passes(Responses, Refitter):
    """All the passes after the survey."""

    def __init__(
        self,
        partitions: Partitions,
        reader: _Reader,
        survey: Survey,
        likelihood: Likelihood,
        problem: Problem,
        priors: Array,
    ) -> None:
        self.partitions, self.reader, self.likelihood = partitions, reader, likelihood
        self.problem, self.priors = problem, priors
        self.keys, self.records = survey.factors.everything()
        self.of_y = [stream.everything()[1] for stream in survey.of_y]
        self._all = _Selection(self.keys)
        self._null: _Run | None = None

    def _reduce(self, reducer: Callable[..., list[Stream]], *arguments: Any) -> list[tuple[Any, Array]]:
        """One pass. Each of the reducer's results comes as places in its selection, and their records."""
        results = self.partitions.reduce(partial(reducer, self.reader, *arguments), merge_each)
        return [result.everything() for result in results]

    def _begin(
        self,
        problem: Problem,
        selection: _Selection,
        records: Array,
        shapes: Array | None,
        guesses: Array | None = None,
    ) -> _Run:
        priors, features = (self.priors, self.reader.schema.features) if selection.sloped else (NO_ROWS, 0)
        rounds = Rounds(problem, priors, features, len(records))
        rounds.begin(np.arange(len(records)), *find_start(records, problem, priors, features, shapes, guesses))
        return _Run(rounds, selection)

    def _begin_null(self, problem: Problem, shapes: Array | None) -> _Run:
        return self._begin(problem, _Selection(self.keys, sloped=False), self.of_y[0], shapes)

    def _finish(self, *runs: _Run) -> Answers:
        """Those of the first. The runs share each pass, which always takes the curvature, as reading costs more."""
        while active := [(run, groups) for run in runs if len(groups := run.rounds.unfinished())]:
            results = self._reduce(_evaluate, [_Request.of(*each) for each in active])
            for ((rounds, _), groups), (_, records) in zip(active, results, strict=True):
                if len(records) < len(groups):
                    raise ValueError("X lacks keys that it had on an earlier pass; it must give the same rows on each.")
                each = np.arange(len(groups))
                sums = np.ascontiguousarray(records[:, SUMS:]).reshape(len(groups), -1, rounds.padded)
                rounds.advance(groups, (each, each + 1, sums, np.ascontiguousarray(records[:, FORM + 1 : SUMS])))
        return runs[0].rounds.answers()

    def _first_shapes(self, count: int) -> Array | None:
        return np.full(count, self.likelihood.shape) if has_shape(self.likelihood.kind) else None

    def fit(self) -> Answers:
        problem, shapes = self.problem, self._first_shapes(len(self.records))
        run = self._begin(problem, self._all, self.records, shapes)
        null = null_problem(self.likelihood, problem.centred, problem.offset) if problem.precise else None
        if null and not self.likelihood.estimates_shape:  # otherwise it must wait for the shape
            self._null = self._begin_null(null, shapes)
        return self._finish(*filter(None, (run, self._null)))

    def refit(self, groups: Array, shapes: Array, guesses: Array | None) -> Answers:
        problem = self.problem._replace(warm=guesses is not None)
        return self._finish(self._begin(problem, self._all.select(groups), self.records[groups], shapes, guesses))

    def fit_central(self, groups: Array, central: Central) -> tuple[Array, Answers]:
        selection = self._all.select(groups)._replace(central=central)
        ((found, records),) = self._reduce(_factors, selection)
        run = self._begin(self.problem, selection.select(found), records, self._first_shapes(len(found)))
        return groups[found], self._finish(run)

    def fit_null(self, problem: Problem, shapes: Array) -> Answers:
        return self._finish(self._null or self._begin_null(problem, shapes))

    def least_losses(self) -> Array:
        return self.of_y[1][:, LEAST]

    def moments(self) -> tuple[Array, Array, Array]:
        records = self.of_y[0]
        return records[:, WEIGHT], records[:, MEAN], records[:, body(1 + self.problem.offset)] ** 2

    def saturated(self, scales: Array) -> Array:
        if has_fixed_constants(self.likelihood):
            return self.of_y[1][:, SATURATED]
        return self.saturated_of(np.arange(len(scales)), scales)

    def saturated_of(self, groups: Array, thetas: Array) -> Array:
        return self._reduce(_saturated, self.likelihood, self._all.select(groups), thetas)[0][1][:, 0]


def _refuse_what_needs_the_rows(model: Any, given: dict[str, Any], time: Any) -> None:
    for refused, cure in (
        (model.solver != "newton" and f"solver={model.solver!r}", 'use solver="newton"'),
        (check_pooling(model.pooling, False) != "none" and "Pooling a GLM", 'use pooling="none"'),
        (model._forgets(time, given.get("cluster")) and "A GLM that forgets", "call partial_fit on each batch in turn"),
    ):
        if refused:
            raise ValueError(f"{refused} needs its rows in memory, but X is read in batches; collect it, or {cure}.")


def _schema_of(model: Any, schema: Schema | None, X: Any, given: dict[str, Any]) -> Schema:
    batch: Batch = model._training_batch(X, given, schema)
    return batch.schema


def fit_by_newton(
    estimator: Model, X: Any, given: dict[str, Any], time: Any, likelihood: Likelihood | None = None
) -> Model:
    """As the model's `fit`. With no `likelihood`, y holds classes."""
    model: Any = estimator
    _refuse_what_needs_the_rows(model, given, time)
    robust, blank, precise = wants_robust(model.cov_type, given.get("cluster")), stand_in(model), likelihood is not None
    with open_partitions(X, given) as partitions:
        partitions.require_passes(f"a {type(model).__name__}")
        schema = find_schema(partitions, blank, partial(_schema_of, blank))
        reducer = (
            partial(survey_numbers, blank, schema, likelihood) if likelihood else partial(survey_labels, blank, schema)
        )
        survey = partitions.reduce(reducer, partial(merge_surveys, blank))
        require_weight(survey.factors, model.missing == "drop")

        reader, classes = _Reader(blank, replace(survey.factors.schema, outputs=()), survey.notes), 1
        schema, penalty = reader.schema, model._terms(reader.schema.features)[1]
        if likelihood is None:
            schema, likelihood, classes = model._among(schema, survey.notes["classes"])
        terms, offset = (schema.features + 1) * classes, len(survey.factors.schema.outputs) > 1
        problem = problem_of(model, likelihood, penalty, classes, offset, precise)
        passes = _Passes(partitions, reader, survey, likelihood, problem, penalty.rows)
        # Every key's Newton state is held at once, and so are a copy to send and two of a pass's sums.
        require_room(terms, len(passes.records), 8 * (2 * VECTORS + 3 * terms) * (terms + LANES))
        fit = new_fit(passes.keys, passes.fit(), likelihood, penalty, problem.centred)
        if likelihood.estimates_shape:
            fit = better_of_two_starts(fit, passes)
        if precise:
            fit.totals = totals_of(fit, passes, problem.offset)
        if robust:
            bread = Bread.of(model.cov_type, fit, fit.features, problem, fit.scales)
            fit.robust = sandwich(partitions, reader.outputs, bread, fit)
    warn_of(fit.outcomes[:, STATUS], schema.grouped)
    model._state, model._stream = Fitted(schema, fit, survey.notes), None
    return estimator
