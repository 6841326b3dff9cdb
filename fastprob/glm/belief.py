"""The Laplace posteriors of a stream, whose layout the kernels' `beliefs` describes: from fits, to fits, and merged."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastprob_kernels import moves, online_batches
from fastprob_kernels.beliefs import (
    CENTRED,
    DIAGONAL,
    DISTINCT,
    FLOATING,
    HIGHEST,
    KEPT,
    KIND,
    LINK,
    LOWEST,
    MODE,
    OWED,
    POWER,
    SQUARES,
    STIFFENS,
    TERMS,
    THETA,
    UNCONVERGED,
    lags_start,
    row_start,
)
from fastprob_kernels.families import BINOMIAL, NEGATIVE_BINOMIAL
from fastprob_kernels.links import IDENTITY, LOG
from fastprob_kernels.newton_state import MASS, MEASURES, PEARSON_SUM, SHAPE
from fastprob_kernels.statistic import COUNT, FADED, MEAN, WEIGHT, body, record_size
from fastprob_kernels.status import EMPTY, ITERATIONS, NOT_CONVERGED, OK, RANK, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..data.schema import Schema
from ..forgetting import Fading, distinct_together
from ..parallel import share
from ..passes import solve_cost
from ..prediction import predict_rows
from ..rows import Rows
from ..stream import Algebra, Stream
from .answers import ALL_IDENTIFIED, Answers
from .astray import are_astray, surcharge
from .fit import NewtonFit
from .likelihood import LOGISTIC, Likelihood
from .newton import Task, fit_groups, pose
from .penalty import Penalty
from .stream_fit import StreamFit

# With no `intercept_prior`, eta at the centre of a key's rows has this precision. Where any one y gives a finite eta,
# it is as good as flat, since precisions there are per unit of a dispersion that may have any size.
_LEVEL_PRECISION, _FLAT = 0.01, 1e-30
FORGOTTEN = 1e6 * _FLAT  # a count of rows that even that prior would sway
# A fit with no intercept does not sum its rows' curvatures. This guess, per unit of weight, errs on the safe side.
_LEAST_CURVATURE = 0.01


class Belief:
    """A model's likelihood and proper prior, laid out for its columns."""

    def __init__(
        self, likelihood: Likelihood, penalty: Penalty, features: int, centred: bool, notes: dict[str, Any]
    ) -> None:
        self.likelihood, self.penalty, self.features, self.centred = likelihood, penalty, features, centred
        self.offset, self.terms = bool(notes.get("needs")), features + 1
        self.labels = dict(zip(notes["classes"].tolist(), (0.0, 1.0), strict=True)) if "classes" in notes else {}
        self.size, self._upper = lags_start(self.terms) + 1 + self.terms, np.triu_indices(self.terms)
        self._mode, self._lags = slice(MODE, MODE + self.terms), slice(lags_start(self.terms), None)
        self._precision = slice(self._mode.stop, self._lags.start)
        self._pivots = row_start(self.terms, each := np.arange(self.terms)) + each  # type: ignore[arg-type]
        self.floating = centred and not penalty.holds_intercept  # if so, the user's prior is not proper

        rows, self.model = penalty.all_rows(features)[0], np.zeros((2, self.size))
        if not penalty.holds_intercept:  # this also keeps an unused intercept at zero
            level = _FLAT if likelihood.dispersed and not likelihood.has_zeros else _LEVEL_PRECISION
            rows = np.vstack([math.sqrt(level if centred else 1.0) * np.eye(1, features + 2), rows])
        root = np.asarray(np.linalg.qr(rows[np.argsort(rows[:, 0] == 0, kind="stable")], mode="r"))
        self.model[0, self._mode] = np.linalg.solve(root[:, :-1], root[:, -1]) + 0.0
        self.model[0, self._precision] = (root[:, :-1] / np.diagonal(root)[:, None])[self._upper]
        self.model[0, self._pivots] = np.diagonal(root) ** 2

        self.lowest = -math.inf if likelihood.signed else 0.0 if likelihood.has_zeros else math.ulp(0.0)
        self.highest = 1.0 if likelihood.kind == BINOMIAL else math.inf
        # Offsets hide the level of eta, which under the log link is not needed to tell how the curvature grows.
        stiffens = not self.offset or (likelihood.link == LOG and likelihood.kind != NEGATIVE_BINOMIAL)
        settings = self.model[1]
        settings[[TERMS, KIND, LINK]] = self.terms, likelihood.kind, likelihood.link
        settings[[POWER, THETA]] = likelihood.power, likelihood.theta or 1.0
        settings[[LOWEST, HIGHEST, CENTRED, FLOATING]] = self.lowest, self.highest, centred, self.floating
        settings[DIAGONAL] = np.count_nonzero(root[:, :-1]) == self.terms
        settings[STIFFENS] = centred and stiffens and likelihood.link != IDENTITY

    def _each(self, kernel: Callable[..., int], *arrays: Array) -> None:
        share(kernel, arrays, (self.model,), 8 * solve_cost(self.terms))

    def settle(self, lines: Array) -> Array:
        """Bring faded or empty lines up to date. Returns twice the prior's energy at each mode."""
        self._each(online_batches.settle, lines, energies := np.empty(len(lines)))
        return energies

    def lines_of(self, answers: Answers) -> Array:
        """A separated model carries on from Firth's fit, whose half counts become part of its data."""
        records, features, lines = answers.curvatures, self.features, np.zeros((len(answers.outcomes), self.size))
        roots = records[:, body(features) :]
        pivots = roots[:, self._pivots[1:] - MODE - 2 * self.terms]
        with np.errstate(all="ignore"):
            lines[:, self._pivots[1] : self._lags.start] = roots / pivots[:, self._upper[0][self.terms :] - 1]
            lines[:, self._pivots[1:]] = pivots**2 * records[:, WEIGHT, None]
        level = self.model[0, self._pivots[0]]
        unknown = level + _LEAST_CURVATURE * answers.measures[:, MASS]
        lines[:, self._pivots[0]] = np.maximum(records[:, WEIGHT], level) if self.centred else unknown
        lines[:, self._pivots[0] + 1 : self._pivots[1]] = records[:, MEAN : MEAN + features]
        lines[:, self._mode] = answers.solutions[:, 0, [-2, *range(features)]]
        lines[:, COUNT], lines[:, KEPT] = records[:, COUNT], 1.0
        lines[:, DISTINCT] = 1 - 1 / np.maximum(records[:, COUNT], 1)
        lines[:, UNCONVERGED] = answers.outcomes[:, STATUS] == NOT_CONVERGED
        lines[:, SQUARES] = answers.measures[:, PEARSON_SUM] if self.likelihood.dispersed else 0.0
        lines[answers.outcomes[:, STATUS] == EMPTY] = 0.0
        if not np.isfinite(lines).all():
            raise ValueError("X, y or sample_weight has values so large that the posterior overflows; rescale them.")
        return lines

    def begin_from(self, answers: Answers) -> Array:
        """The lines of fits that began at the prior."""
        lines = self.lines_of(answers)
        lines[:, SQUARES] += self.settle(lines)
        return lines

    def widen(self, lines: Array, narrower: "Belief", places: Array) -> Array:
        """Another belief's lines, whose slopes move to these places. The other slopes keep their prior."""
        terms, (i, j) = np.append(0, places + 1), narrower._upper
        wider = np.tile(self.model[0], (len(lines), 1))
        wider[:, :MODE], wider[:, MODE + terms] = lines[:, :MODE], lines[:, narrower._mode]
        wider[:, self._lags.start + np.append(0, terms + 1)] = lines[:, narrower._lags]
        wider[:, row_start(self.terms, terms[i]) + terms[j]] = lines[:, narrower._precision]  # type: ignore[arg-type]
        wider[~lines.any(axis=1)] = 0.0
        return wider

    def _rows_of(self, lines: Array) -> Array:
        """The posteriors as `Penalty.rows`."""
        rows = np.zeros((len(lines), self.terms, self.terms + 1))
        rows[(slice(None), *self._upper)] = lines[:, self._precision]
        rows[:, np.arange(self.terms), np.arange(self.terms)] = 1.0
        rows *= np.sqrt(lines[:, self._pivots, None])
        rows[..., -1] = np.einsum("gij,gj->gi", rows[..., :-1], lines[:, self._mode])
        return rows if self.centred else np.ascontiguousarray(rows[:, 1:])

    def _solutions(self, lines: Array) -> Array:
        intercepts, slopes = lines[:, MODE], lines[:, MODE + 1 : MODE + self.terms]
        levels = intercepts + np.einsum("gj,gj->g", slopes, lines[:, self._pivots[0] + 1 : self._pivots[1]])
        return np.column_stack([slopes, intercepts, levels])[:, None]

    def _task(self, rows: Rows, penalty: Penalty, max_iter: int) -> Task:
        settings = {"centred": self.centred, "offset": self.offset, "precise": self.likelihood != LOGISTIC}
        shapes = np.full(len(rows.starts), self.likelihood.shape) if self.likelihood.theta else None
        return Task(rows, pose(self.likelihood, penalty, max_iter=max_iter, **settings), penalty.rows, shapes)

    def _continue(self, pasts: Array, rows: Rows, max_iter: int) -> Array:
        """The lines that these rows make of the `pasts`, taken as priors."""
        priors = self._rows_of(pasts)
        task = self._task(rows, Penalty(rows=priors, holds_slopes=True, holds_intercept=self.centred), max_iter)
        answers = fit_groups(task._replace(problem=task.problem._replace(warm=True), guesses=self._solutions(pasts)))
        if len(stuck := np.flatnonzero(answers.outcomes[:, STATUS] == NOT_CONVERGED)):  # the rows are far from the past
            for array, again in zip(answers[:4], fit_groups(task.select(stuck))[:4], strict=True):
                array[stuck] = again
        lines = self.lines_of(answers)
        misses = np.einsum("gij,gj->gi", priors[..., :-1], (lines - pasts)[:, self._mode])
        lines[:, SQUARES] += pasts[:, SQUARES] + (misses**2).sum(axis=1)
        lines[:, UNCONVERGED] += pasts[:, UNCONVERGED]
        add_counts(lines, pasts)
        return np.where(lines[:, KEPT, None] > 0, lines, pasts)

    def _stiffened(self, pasts: list[Array], solve: Callable[..., Array]) -> Array:
        """solve(groups, *their pasts), with each past stiffened by the move that results; see the kernels' `moves`."""
        lines, groups = np.empty_like(pasts[0]), np.arange(len(pasts[0]))
        applied, tangents, last_misses, steps = np.zeros((4, len(pasts), len(groups)))
        owed = np.array([past[:, OWED] for past in pasts])
        for attempt in range(moves.ROUNDS):
            tried, measures = [past[groups] for past in pasts], np.empty((len(pasts), len(groups), 2))
            for past, logs in zip(tried, (owed + applied)[:, groups], strict=True):
                self._each(online_batches.stiffen, past, np.ascontiguousarray(logs))
            lines[groups] = solved = solve(groups, *tried)
            for past, own in zip(pasts, measures, strict=True):
                self._each(online_batches.measure_moves, past[groups], solved, own)
            secants, tangents[:, groups] = measures.transpose(2, 0, 1)
            misses = secants - applied[:, groups]
            unsettled = (np.abs(misses) > moves.SLACK).any(axis=0)
            groups, misses = groups[unsettled], misses[:, unsettled]
            if not len(groups) or attempt == moves.ROUNDS - 1:
                break
            last = (last_misses[:, groups], steps[:, groups]) if attempt else (misses + 1.0, 1.0)
            steps[:, groups], last_misses[:, groups] = moves.next_try(misses, *last) + 1e-300, misses
            applied[:, groups] += steps[:, groups]
        for past, times in zip(pasts, np.exp(owed) * (np.exp(tangents) - np.exp(applied)), strict=True):
            self._each(online_batches.add_data, lines, past, times)
        lines[:, OWED], lines[:, self._lags] = 0.0, 0.0
        for past, scales in zip(pasts, np.exp(owed + tangents), strict=True):
            before = past[:, self._lags.start].copy()
            self._each(online_batches.add_lags, past, lines)
            if not self.model[1, STIFFENS]:
                added = past[:, self._lags.start] - before
                past[:, self._lags.start] += surcharge(added, past[:, self._pivots[0]], past[:, COUNT])
            lines[:, self._lags] += scales[:, None] * past[:, self._lags]
        return lines

    def statuses(self, lines: Array) -> Array:
        doubtful = lines[:, UNCONVERGED] > 0.01
        if self.likelihood.link != IDENTITY:
            # Rows that leave no curvature, such as Gaussian ones below zero under a log link, have no finite mode.
            counts, curvatures = lines[:, COUNT], lines[:, self._pivots[0]]
            doubtful |= (counts > FORGOTTEN) & (curvatures < FORGOTTEN * np.minimum(counts, 1))
            doubtful |= are_astray(lines, self.model, self.terms, self.likelihood)
        return np.where(doubtful, NOT_CONVERGED, OK)

    def is_empty(self, lines: Array) -> Array:
        """Which settled lines have neither rows nor a proper prior to answer from."""
        return np.asarray((lines[:, COUNT] < FORGOTTEN) & self.floating)

    def learn(self, lines: Array, batch: Batch, responses: list[Numeric], max_iter: int) -> None:
        """Add each group's rows to its line, at the exact mode of the two together. A first batch is a plain fit."""
        self.settle(lines)
        rows, fields = Rows(batch, *responses), [self._pivots[0], self._lags.start + 1]
        before = lines[:, fields]
        new, known = np.flatnonzero(lines[:, KEPT] == 0), np.flatnonzero(lines[:, KEPT])
        if len(new):
            lines[new] = self.begin_from(fit_groups(self._task(rows.select(new), self.penalty, max_iter)))
        if len(known):
            lines[known] = self._stiffened(
                [lines[known]], lambda groups, pasts: self._continue(pasts, rows.select(known[groups]), max_iter)
            )
        if not self.centred and self.likelihood.link != IDENTITY:
            lines[:, fields] = before + self._curvatures(lines, batch, responses)

    def _curvatures(self, lines: Array, batch: Batch, responses: list[Numeric]) -> Array:
        """Each group's sums at its mode, as the kernel `sum_curvatures` gives them."""
        groups = batch.grouping.expand(np.arange(len(lines))) if batch.grouping else np.zeros(batch.rows, int)
        etas = predict_rows(batch, self.fit(None, lines.copy(), False), groups if batch.grouping else groups[:0])
        used = batch.present(*responses) & (groups >= 0)
        y, *offsets = (values.to_numpy()[used].astype(float) for values in responses)
        weights, sums = batch.weights.to_numpy()[used] if batch.weights else np.ones(len(y)), np.zeros((len(lines), 2))
        online_batches.sum_curvatures(
            groups[used].astype(int), y, sum(offsets, etas[used, 0]), weights.astype(float), sums, self.model
        )
        return sums

    def merge(self, slots: Array, others: Array, lines: Array, width: int) -> int:
        """As `Algebra.merge`, where `slots` are all the lines, in order."""

        def unite(groups: Array, ours: Array, theirs: Array) -> Array:
            self._each(online_batches.unite, ours, theirs)
            add_counts(ours, theirs)
            return ours

        self.settle(lines)
        self.settle(others)
        both, alone = (lines[:, KEPT] > 0) & (others[:, KEPT] > 0), lines[:, KEPT] == 0
        lines[both], lines[alone] = self._stiffened([lines[both], others[both]], unite), others[alone]
        return 0

    def fit(self, keys: Array | None, lines: Array, forgetful: bool) -> StreamFit:
        fresh_counts = lines[:, COUNT] / np.maximum(lines[:, KEPT], FADED)
        energies, count, features = self.settle(lines), len(lines), self.features
        records, pivots = np.zeros((count, record_size(features))), lines[:, self._pivots]
        records[:, COUNT], records[:, WEIGHT] = 1.0, pivots[:, 0]  # solves take a count of 0 to mean no answer
        records[:, MEAN : MEAN + features] = lines[:, self._pivots[0] + 1 : self._pivots[1]]
        records[:, body(features) :] = lines[:, self._pivots[1] : self._lags.start]
        records[:, body(features) + self._pivots[1:] - self._pivots[1]] = 1.0
        records[:, body(features) :] *= np.sqrt(pivots / pivots[:, :1])[:, self._upper[0][self.terms :]]
        outcomes, measures = np.empty((count, 3), np.int64), np.full((count, MEASURES), np.nan)
        outcomes[:, STATUS] = self.statuses(lines)
        outcomes[:, RANK], outcomes[:, ITERATIONS] = features + self.centred, 1
        measures[:, PEARSON_SUM] = np.maximum(lines[:, SQUARES] - energies, 0)
        measures[:, SHAPE] = self.likelihood.shape
        solutions, empty = self._solutions(lines), self.is_empty(lines)
        solutions[empty], measures[empty], records[empty], outcomes[empty] = np.nan, np.nan, 0.0, (EMPTY, 0, 0)
        answers = Answers(solutions, outcomes, records, measures, ALL_IDENTIFIED)
        return StreamFit(
            keys,
            answers,
            self.likelihood,
            self.penalty,
            self.centred,
            counts=lines[:, COUNT].copy() if forgetful else np.rint(lines[:, COUNT]).astype(np.int64),
            drifts=lines[:, self._lags.start + 1] * self.centred / pivots[:, 0],
            fading=Fading(lines[:, DISTINCT].copy(), fresh_counts) if forgetful else None,
        )


def add_counts(lines: Array, others: Array) -> None:
    """Add the others' rows to the lines' counts, and to their shares of distinct pairs."""
    lines[:, DISTINCT] = distinct_together(lines, others, at=DISTINCT)
    lines[:, COUNT] += others[:, COUNT]


def new_stream(
    schema: Schema, settings: dict[str, Any], keys: Array | None, lines: Array | None, clocks: Array | None
) -> Stream:
    terms = Likelihood(**settings["likelihood"]), Penalty(**settings["penalty"])
    belief = Belief(*terms, schema.features, bool(settings["fit_intercept"]), settings["notes"])
    lines = np.zeros((1 if keys is None else len(keys), belief.size)) if lines is None else lines
    stream = Stream(Algebra(belief.merge, slice(KEPT + 1)), belief.terms, schema, settings, keys, lines, clocks)
    stream.prepared = belief
    return stream


def belief_of(stream: Stream) -> Belief:
    belief: Belief = stream.prepared
    return belief


def fit_of(stream: Stream, keys: Array | None, lines: Array) -> NewtonFit:
    return belief_of(stream).fit(keys, lines, stream.forgetting is not None)
