"""GLMs and logistic regression: a survey, then a pass for each step of the Newton loop."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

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
from ..glm.base import Fitted
from ..glm.evaluation import State, plan_pass
from ..glm.likelihood import Likelihood
from ..glm.multinomial import new_fit
from ..glm.newton import Answers, Rounds, find_start
from ..glm.penalty import NO_ROWS
from ..glm.totals import HeldResponses, Responses, has_fixed_constants, null_problem, totals_of
from ..limits import require_room
from ..pooling.fit import check_pooling
from ..robust import Bread, wants_robust
from ..rows import Rows
from ..status import warn_of
from ..stream import Stream
from .base import Partitions
from .keyed import keyed, merge_each
from .reading import Model, find_schema, known_groups, open_partitions, read_again, stand_in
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


class _Request(NamedTuple):
    """The unfinished groups of one fit."""

    problem: Problem
    sloped: bool  # or else it is the null model's
    keys: Array | None
    state: State

    def evaluate(self, batch: Batch, rows: Rows) -> Stream:
        """The passes of those that have rows here, under their places in the request."""
        places = np.zeros(1, int) if self.keys is None or batch.keys is None else find(self.keys, batch.keys)
        here, (_, width, padded) = np.flatnonzero(places >= 0), self.state[2].shape
        places, records = places[here], np.zeros((len(here), SUMS + (width + 1) * padded))
        if len(here):
            state, each = (self.state[0][places], self.state[1][places], self.state[2][places]), np.arange(len(here))
            firsts, lasts, sums, totals = plan_pass(rows.select(here), each, self.problem, state)(state)
            owners, factored = np.repeat(each, lasts - firsts), state[0]["by_qr"] & (state[0]["request"] != GRADIENT)
            pieces = np.column_stack(
                [np.where(factored, FACTOR, PRODUCTS)[owners], totals, sums.reshape(len(sums), -1)]
            )
            merge_passes(owners, pieces, records, width)
        return keyed(places, records, merge_passes, width)


def _evaluate(reader: _Reader, requests: list[_Request], X: Any, given: dict[str, Any]) -> list[Stream]:
    batch, responses = reader.responses(X, given)
    rows = Rows(batch, *responses)
    return [
        request.evaluate(batch, rows if request.sloped else rows.of(responses, batch.weights_left(*responses)))
        for request in requests
    ]


def _saturated(
    reader: _Reader, likelihood: Likelihood, keys: Array | None, scales: Array, X: Any, given: dict[str, Any]
) -> list[Stream]:
    batch, responses = reader.responses(X, given)
    held = HeldResponses(batch, Rows(batch, *responses), responses, likelihood)
    return [keyed(batch.keys, held.saturated(scales[known_groups(keys, batch)])[:, None])]


class _Passes(Responses):
    """All the passes after the survey."""

    def __init__(self, partitions: Partitions, reader: _Reader, survey: Survey, likelihood: Likelihood) -> None:
        self.partitions, self.reader, self.likelihood = partitions, reader, likelihood
        self.keys, self.records = survey.factors.everything()
        self.of_y = [stream.everything()[1] for stream in survey.of_y]
        self.offset = len(survey.factors.schema.outputs) > 1
        self._null: Rounds | None = None

    def _begin(self, problem: Problem, priors: Array, records: Array, features: int, shapes: Array | None) -> Rounds:
        rounds = Rounds(problem, priors, features, len(records))
        rounds.begin(np.arange(len(records)), *find_start(records, problem, priors, features, shapes))
        return rounds

    def _iterate(self, *fits: Rounds) -> None:
        """They share each pass, for as long as they last. Every pass takes the curvature, as reading costs more."""
        while active := [(rounds, groups) for rounds in fits if len(groups := rounds.unfinished())]:
            requests = [
                _Request(
                    rounds.problem,
                    rounds is not self._null,
                    None if self.keys is None else self.keys[groups],
                    (rounds.progress[groups], rounds.vectors[groups], rounds.factors[groups]),
                )
                for rounds, groups in active
            ]
            results = self.partitions.reduce(partial(_evaluate, self.reader, requests), merge_each)
            for (rounds, groups), result in zip(active, results, strict=True):
                records, each = result.everything()[1], np.arange(len(groups))
                if len(records) < len(groups):
                    raise ValueError("X lacks keys that it had on an earlier pass; it must give the same rows on each.")
                sums = np.ascontiguousarray(records[:, SUMS:]).reshape(len(groups), -1, rounds.padded)
                rounds.advance(groups, (each, each + 1, sums, np.ascontiguousarray(records[:, FORM + 1 : SUMS])))

    def fit(self, problem: Problem, priors: Array) -> Answers:
        likelihood = self.likelihood
        shapes = np.full(len(self.records), likelihood.shape) if has_shape(likelihood.kind) else None
        rounds = self._begin(problem, priors, self.records, self.reader.schema.features, shapes)
        null = null_problem(likelihood, problem.centred, problem.offset) if problem.precise else None
        if null and not likelihood.estimates_shape:  # otherwise it must wait for the shape
            self._null = self._begin(null, NO_ROWS, self.of_y[0], 0, shapes)
        self._iterate(*filter(None, (rounds, self._null)))
        return rounds.answers()

    def fit_null(self, problem: Problem, shapes: Array) -> Answers:
        self._null = self._null or self._begin(problem, NO_ROWS, self.of_y[0], 0, shapes)
        self._iterate(self._null)
        return self._null.answers()

    def least_losses(self) -> Array:
        return self.of_y[1][:, LEAST]

    def moments(self) -> tuple[Array, Array, Array]:
        records = self.of_y[0]
        return records[:, WEIGHT], records[:, MEAN], records[:, body(1 + self.offset)] ** 2

    def saturated(self, scales: Array) -> Array:
        if has_fixed_constants(self.likelihood):
            return self.of_y[1][:, SATURATED]
        reducer = partial(_saturated, self.reader, self.likelihood, self.keys, scales)
        return self.partitions.reduce(reducer, merge_each)[0].everything()[1][:, 0]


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
        passes = _Passes(partitions, reader, survey, likelihood)
        terms = (schema.features + 1) * classes
        # Every key's Newton state is held at once, and so are a copy to send and two of a pass's sums.
        require_room(terms, len(passes.records), 8 * (2 * VECTORS + 3 * terms) * (terms + LANES))
        problem = model._problem(likelihood, penalty, classes, passes.offset, precise)
        fit = new_fit(passes.keys, passes.fit(problem, penalty.rows), likelihood, penalty, problem.centred)
        if precise:
            fit.totals = totals_of(fit, passes, problem.offset)
        if robust:
            bread = Bread.of(model.cov_type, fit, fit.features, problem, fit.scales)
            fit.robust = sandwich(partitions, reader.outputs, bread, fit)
    warn_of(fit.outcomes[:, STATUS], schema.grouped)
    model._state, model._stream = Fitted(schema, fit, survey.notes), None
    return estimator
