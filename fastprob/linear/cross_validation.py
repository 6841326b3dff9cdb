"""RidgeCV and LassoCV."""

import numbers
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT, body, record_size
from fastprob_kernels.status import NOT_CONVERGED, OK, RANK, STATUS
from fastprob_kernels.validation import diagonalise, held_out_errors, leave_one_out

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.numeric import Numeric
from ..data.schema import Schema
from ..estimator import LinearModel, Unseen
from ..fit import invert_records
from ..moments import square_positions
from ..parallel import share
from ..passes import reduce_to_factors, solve_cost
from ..rows import Rows, in_pieces
from ..status import warn_of
from ..storage import require
from ..wide import validation
from ..wide.basis import Basis
from ..wide.choice import has_few_rows, has_room_for_gram, is_wide
from ..wide.linear import WideFit, WideRidgeFit, WideSparseFit, elastic_path, restore_parts, ridge_in_basis
from ..wide.sample import Sample, attempt
from .base import GaussianLinearModel
from .elastic import Problem, SparseFit, check_alphas, check_max_iter
from .fit import LeastSquaresFit, solve
from .folds import reduce_folds
from .lasso import SparseModel


class Search(NamedTuple):
    """What cross-validation found. Every array has a leading axis of models."""

    alphas: Array
    errors: Array  # mean squares, by alpha and fold
    best_alpha: Array
    best_score: Array
    records: Array
    solutions: Array
    outcomes: Array


def _mean_of_known(values: Array) -> Array:
    """Over the folds, on the last axis. NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / np.count_nonzero(~np.isnan(values), axis=-1))


def _choose(alphas: Array, scores: Array) -> Array:
    """The place of each model's first best score, to rounding; where there is none, of its strongest penalty."""
    unknown = np.isnan(scores)
    top = np.where(unknown, -np.inf, scores).max(axis=1, keepdims=True)
    best = (scores >= top - 1e-11 * np.abs(top)).argmax(axis=1)
    return np.asarray(np.where(unknown.all(axis=1), alphas.argmax(axis=1), best))


def _require_squares(records: Array, schema: Schema) -> None:
    """Scores that overflowed, or all came to zero, would choose an alpha at random."""
    outputs = np.abs(_output_columns(records, schema)).max(axis=1)
    if np.abs(records[:, MEAN:]).max(initial=0) > 1e150 or ((outputs > 0) & (outputs < 1e-150)).any():
        raise ValueError(
            "X or y has values whose squares overflow or vanish, so errors cannot be scored; rescale them."
        )


def _output_columns(records: Array, schema: Schema) -> Array:
    """Of the factors."""
    return np.triu(records[..., square_positions(schema.width)[:, schema.features :]], -schema.features)


def _fold_errors(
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


class _CrossValidated(RegressorMixin, LinearModel):  # type: ignore[misc]
    _result: tuple[Schema, LeastSquaresFit, Search] | None = None

    _wide_fit: type[WideFit]

    score, noise_cov_ = GaussianLinearModel.score, GaussianLinearModel.noise_cov_

    def _search(self, batch: Batch) -> Search:
        raise NotImplementedError

    def _fit_of(self, search: Search, keys: Array | None, centred: bool) -> LeastSquaresFit:
        raise NotImplementedError

    def _suits_wide(self, batch: Batch) -> bool:
        """One Gram matrix serves every alpha, so it is given up later than for a single fit."""
        raise NotImplementedError

    def _search_wide(self, batch: Batch, outputs: Numeric, sample: Sample) -> tuple[WideFit, Search]:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> Self:
        """Choose an alpha and fit all the rows with it: once, or for each key in `by`. Outputs share their alpha."""
        batch = self._training_batch(X, {"y": y, "sample_weight": sample_weight, "by": by}, None)
        centred = bool(self.fit_intercept)
        found: tuple[LeastSquaresFit, Search] | None = None
        if is_wide(batch) and self._suits_wide(batch):
            outputs = batch.read_outputs(first=True)
            found = attempt(batch, [outputs], centred, lambda sample: self._search_wide(batch, outputs, sample))
        if found is None:
            search = self._search(batch)
            found = self._fit_of(search, batch.keys, centred), search
        warn_of(found[0].outcomes[:, STATUS], batch.schema.grouped)
        self._result = batch.schema, *found
        return self

    def predict(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """The fitted mean of each row, from its key's model. `unseen` overrides the model's setting."""
        return self._predictor(X, by, unseen)[:, slice(None) if self._schema.outputs else 0]

    @property
    def _state(self) -> tuple[Schema, LeastSquaresFit, Search]:
        if self._result is None:
            raise self._not_fitted()
        return self._result

    @property
    def _schema(self) -> Schema:
        return self._state[0]

    @property
    def _fit(self) -> LeastSquaresFit:
        return self._state[1]

    @property
    def alpha_(self) -> Any:
        """The chosen penalty. A group with too few rows to score any takes the strongest."""
        return self._by_model(self._state[2].best_alpha)

    @property
    def alphas_(self) -> Array:
        """The penalties that were tried."""
        return np.asarray(self._by_model(self._state[2].alphas))

    @property
    def mse_path_(self) -> Array:
        """Weighted mean squared test errors by alpha and fold; NaN for an empty fold. Leave-one-out is one fold."""
        return np.asarray(self._by_model(self._state[2].errors))

    @property
    def best_score_(self) -> Any:
        """The chosen penalty's mean score over the folds. Higher is better."""
        return self._by_model(self._state[2].best_score)

    def _export(self) -> dict[str, Any] | None:
        if self._result is None:
            return None
        schema, fit, search = self._result
        state = {"schema": asdict(schema), "keys": fit.keys, "centred": fit.centred, **search._asdict()}
        return state | {"wide": fit.export()} if isinstance(fit, WideFit) else state

    def _restore(self, state: dict[str, Any]) -> None:
        schema, search = Schema(**state["schema"]), Search(*(state[name] for name in Search._fields))
        keys = state["keys"] if schema.grouped else None
        count, (_, steps, folds) = 1 if keys is None else len(keys), search.errors.shape
        solution = schema.width - schema.features, schema.features + 2
        shapes = (
            (steps,),
            (steps, folds),
            (),
            (),
            ((body if "wide" in state else record_size)(schema.width),),
            solution,
            (3,),
        )
        for array, shape in zip(search, shapes, strict=True):
            require(array, np.int64 if array is search.outcomes else float, (count, *shape))
        centred = bool(state["centred"])
        if "wide" in state:
            parts = restore_parts(state["wide"], schema, centred)
            self._result = schema, self._wide_fit(*parts, search.best_alpha[0], centred), search
        else:
            self._result = schema, self._fit_of(search, keys, centred), search


class _TunedRidgeFit(LeastSquaresFit):
    """Each model has its own alpha. An unseen key has none, and so no prior to answer from."""

    error_kind = "posterior"

    def __init__(self, search: Search, keys: Array | None, centred: bool) -> None:
        super().__init__(keys, search.records, search.solutions, search.outcomes, 0.0, centred)
        self.alphas = search.best_alpha

    def _invert(self, correlations: bool) -> tuple[Array, Array]:
        features, width = self.features, self.features + self.solutions.shape[1]
        count = len(self.records)
        errors, products = np.empty((count, features + 1)), np.empty((count, features * correlations, features))
        for alpha in np.unique(self.alphas):
            own = self.alphas == alpha
            inverted = invert_records(self.records[own], width, features, alpha, self.centred, correlations)
            errors[own], products[own] = inverted[:2]
        return errors, products

    @cached_property
    def effective_terms(self) -> Array:
        taken = np.nansum((np.sqrt(self.alphas)[:, None] * self.unit_errors[:, :-1]) ** 2, axis=1)
        return np.asarray(self.outcomes[:, RANK] - taken)


def _solve_ridges(records: Array, alphas: Array, schema: Schema, centred: bool) -> tuple[Array, Array]:
    """As `Problem.solve`, for alphas that take few distinct values."""
    solutions = np.empty((*alphas.shape, schema.width - schema.features, schema.features + 2))
    outcomes = np.empty((*alphas.shape, 3), np.int64)
    for step, column in enumerate(alphas.T):
        for alpha in np.unique(column):
            own = np.flatnonzero(column == alpha)
            solved = solve(records.take(own, 0), schema.features, schema.width, alpha, centred)
            solutions[own, step], outcomes[own, step] = solved[:2]
    return solutions, outcomes


def _left_out_errors(rows: Rows, records: Array, alphas: Array, features: int, centred: bool) -> Array:
    """The second pass: ridge's leave-one-out mean squared errors, as `_fold_errors` would give one fold's."""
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


def _r_squared(errors: Array, tests: Array, schema: Schema) -> Array:
    """By model, alpha and fold. As in scikit-learn, a constant output scores 0 or 1, and a single row has no score."""
    variances = (_output_columns(tests, schema) ** 2).sum(axis=2).swapaxes(1, 2)[:, :, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(variances > 0, 1 - errors / variances, 1 - np.sign(errors)).mean(axis=1)
    return np.where(tests[:, None, :, COUNT] > 1, scores, np.nan)


class RidgeCV(_CrossValidated):
    """`Ridge`, with its alpha chosen by cross-validation: one model, or one for each key with an alpha of its own.

    Parameters
    ----------
    alphas : list of float
    scoring : None, "r2" or "neg_mean_squared_error"
        As in scikit-learn, the default is R² for folds, and for leave-one-out minus the weighted sum of
        squared errors over the number of rows.
    cv : None, int, splitter or list of (train, test) rows
        None leaves out one row at a time. A number cuts each key's rows into that many consecutive folds.
    formula, fit_intercept, missing, unseen
        As for `LinearRegression`.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        formula: str | None = None,
        fit_intercept: bool = True,
        scoring: str | None = None,
        cv: Any = None,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.formula, self.missing, self.unseen = formula, missing, unseen

    def _search(self, batch: Batch) -> Search:
        given, outputs = check_alphas(self.alphas), batch.read_outputs(first=True)
        schema, centred = batch.schema, bool(self.fit_intercept)
        if self.scoring not in (None, "r2", "neg_mean_squared_error"):
            raise ValueError(f'scoring must be None, "r2" or "neg_mean_squared_error", not {self.scoring!r}.')
        if self.cv is None and not given.all():
            raise ValueError("alphas must be above 0 for leave-one-out; give cv= to try 0 as well.")

        def fit(records: Array, alphas: Array) -> tuple[Array, Array]:
            return _solve_ridges(records, alphas, schema, centred)

        alphas = np.tile(given, (1 if batch.keys is None else len(batch.keys), 1))
        if self.cv is None:
            records = reduce_to_factors(rows := Rows(batch, outputs))
            errors, tests = _left_out_errors(rows, records, given, schema.features, centred), records[:, None]
        else:
            records, trains, tests = reduce_folds(batch, outputs, self.cv)
            errors = _fold_errors(fit, trains, tests, alphas, schema, centred)[0]
        _require_squares(records, schema)
        squares = errors.mean(axis=1)
        ranking = scores = -_mean_of_known(squares)
        if self.scoring is self.cv is None:
            scores = scores * (records[:, WEIGHT] / np.maximum(records[:, COUNT], 1))[:, None]
        elif self.scoring != "neg_mean_squared_error":
            scores = _mean_of_known(_r_squared(errors, tests, schema))
            ranking = np.where(np.isnan(scores).all(axis=1, keepdims=True), ranking, scores)  # for folds of one row
        best = np.arange(len(alphas)), _choose(alphas, ranking)
        solutions, outcomes = fit(records, alphas[best][:, None])
        return Search(alphas, squares, alphas[best], scores[best], records, solutions[:, 0], outcomes[:, 0])

    def _fit_of(self, search: Search, keys: Array | None, centred: bool) -> LeastSquaresFit:
        return _TunedRidgeFit(search, keys, centred)

    _wide_fit = WideRidgeFit

    def _suits_wide(self, batch: Batch) -> bool:
        return has_few_rows(batch) and bool(check_alphas(self.alphas).all())

    def _search_wide(self, batch: Batch, outputs: Numeric, sample: Sample) -> tuple[WideFit, Search]:
        basis = Basis(sample.X)
        search = self._search(validation.in_basis(batch, outputs, basis))
        solved = ridge_in_basis(sample, basis, alpha := search.best_alpha[0])
        return WideRidgeFit(solved, sample.kept(), alpha, sample.X.centred), Search(*search[:4], *solved[:3])


class LassoCV(_CrossValidated, SparseModel):
    """`Lasso`, with the alpha of least cross-validated squared error: one model, or one for each key.

    Parameters
    ----------
    eps, alphas
        As for `Lasso.path`. Given a count, each key has its own grid.
    cv : None, int, splitter or list of (train, test) rows
        A number, by default 5, cuts each key's rows into that many consecutive folds.
    formula, fit_intercept, max_iter, missing, unseen
        As for `Lasso`.
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        formula: str | None = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        cv: Any = None,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
    ) -> None:
        self.eps, self.alphas, self.fit_intercept, self.max_iter, self.cv = eps, alphas, fit_intercept, max_iter, cv
        self.formula, self.missing, self.unseen = formula, missing, unseen

    def _search(self, batch: Batch) -> Search:
        outputs, schema = batch.read_outputs(first=True), batch.schema
        problem = Problem(schema.features, schema.width, bool(self.fit_intercept), 1.0, check_max_iter(self.max_iter))
        records, trains, tests = reduce_folds(batch, outputs, 5 if self.cv is None else self.cv)
        _require_squares(records, schema)
        alphas = problem.grid(records, self.alphas, self.eps)
        errors, stalled = _fold_errors(problem.solve, trains, tests, alphas, schema, problem.centred)
        scores = -_mean_of_known(squares := errors.mean(axis=1))
        best = np.arange(len(alphas)), _choose(alphas, scores)
        solutions, outcomes = (part[:, 0] for part in problem.solve(records, alphas[best][:, None]))
        outcomes[:, STATUS] = np.minimum(outcomes[:, STATUS], np.where(stalled, NOT_CONVERGED, OK))
        return Search(alphas, squares, alphas[best], scores[best], records, solutions, outcomes)

    def _fit_of(self, search: Search, keys: Array | None, centred: bool) -> LeastSquaresFit:
        return SparseFit(keys, search.records, search.solutions, search.outcomes, 0.0, centred)

    _wide_fit = WideSparseFit

    def _suits_wide(self, batch: Batch) -> bool:
        penalised = isinstance(self.alphas, numbers.Integral) or check_alphas(self.alphas).all()
        return bool(penalised) and (has_few_rows(batch) or not has_room_for_gram(batch.schema.features, sparse=True))

    def _search_wide(self, batch: Batch, outputs: Numeric, sample: Sample) -> tuple[WideFit, Search]:
        alphas, limit = validation.grid(sample, self.alphas, self.eps, 1.0), check_max_iter(self.max_iter)
        pairs = validation.splits(batch, outputs, 5 if self.cv is None else self.cv)
        errors, stalled = validation.lasso_errors(sample, pairs, alphas, limit)
        scores = -_mean_of_known(errors)
        best = _choose(alphas[None], scores[None])
        (solved,) = elastic_path(sample, alphas[best], 1.0, limit)
        if stalled:
            solved.outcomes[:, STATUS] = NOT_CONVERGED
        search = Search(alphas[None], errors[None], alphas[best], scores[best], *solved[:3])
        return WideSparseFit(solved, None, alphas[best[0]], sample.X.centred), search
