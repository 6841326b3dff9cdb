"""RidgeCV and LassoCV."""

import numbers
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastprob_kernels.statistic import COUNT, WEIGHT, body, record_size
from fastprob_kernels.status import NOT_CONVERGED, OK, RANK, STATUS

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.numeric import Numeric
from ..data.schema import Schema
from ..estimator import LinearModel
from ..fit import invert_records
from ..parameters import Unseen, check_max_iter
from ..passes import reduce_to_factors
from ..rows import Rows
from ..soundness import require
from ..status import warn_of
from ..wide import validation
from ..wide.basis import Basis
from ..wide.choice import has_few_rows, has_room_for_gram, is_wide
from ..wide.linear import WideFit, WideRidgeFit, WideSparseFit, elastic_path, restore_parts, ridge_in_basis
from ..wide.sample import Sample, attempt
from .base import GaussianLinearModel
from .elastic import Problem, SparseFit, check_alphas
from .fit import LeastSquaresFit, solve
from .folds import reduce_folds
from .held_out import choose, fold_errors, left_out_errors, mean_of_known, r_squared_of_folds, require_squares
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
        record = (body if "wide" in state else record_size)(schema.width)
        shapes = (steps,), (steps, folds), (), (), (record,), solution, (3,)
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
    """Solutions and outcomes, for an alpha to each record. They take few distinct values."""
    solutions = np.empty((len(records), schema.width - schema.features, schema.features + 2))
    outcomes = np.empty((len(records), 3), np.int64)
    for alpha in np.unique(alphas):
        own = np.flatnonzero(alphas == alpha)
        solutions[own], outcomes[own], _ = solve(records.take(own, 0), schema.features, schema.width, alpha, centred)
    return solutions, outcomes


def _ridge_fold_errors(trains: Array, tests: Array, alphas: Array, schema: Schema, centred: bool) -> Array:
    """One alpha at a time, as none helps the next, and a task that Ctrl-C leaves behind is then one solve."""

    def fit(alpha: float, records: Array, _: Array) -> tuple[Array, Array]:
        solutions, outcomes = solve(records, schema.features, schema.width, alpha, centred)[:2]
        return solutions, outcomes[:, None]

    one_step = np.empty((len(tests), 1))
    each = [fold_errors(partial(fit, alpha), trains, tests, one_step, schema, centred)[0] for alpha in alphas]
    return np.concatenate(each, axis=2)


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

        alphas = np.tile(given, (1 if batch.keys is None else len(batch.keys), 1))
        if self.cv is None:
            records = reduce_to_factors(rows := Rows(batch, outputs))
            errors, tests = left_out_errors(rows, records, given, schema.features, centred), records[:, None]
        else:
            records, trains, tests = reduce_folds(batch, outputs, self.cv)
            errors = _ridge_fold_errors(trains, tests, given, schema, centred)
        require_squares(records, schema)
        squares = errors.mean(axis=1)
        ranking = scores = -mean_of_known(squares)
        if self.scoring is self.cv is None:  # scikit-learn divides by the number of rows, not by their weight
            scores = scores * (records[:, WEIGHT] / np.maximum(records[:, COUNT], 1))[:, None]
        elif self.scoring != "neg_mean_squared_error":
            scores = mean_of_known(r_squared_of_folds(errors, tests, schema))
            ranking = np.where(np.isnan(scores).all(axis=1, keepdims=True), ranking, scores)  # for folds of one row
        best = np.arange(len(alphas)), choose(alphas, ranking)
        solutions, outcomes = _solve_ridges(records, alphas[best], schema, centred)
        return Search(alphas, squares, alphas[best], scores[best], records, solutions, outcomes)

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
        require_squares(records, schema)
        alphas = problem.grid(records, self.alphas, self.eps)
        errors, stalled = fold_errors(problem.solve, trains, tests, alphas, schema, problem.centred)
        scores = -mean_of_known(squares := errors.mean(axis=1))
        best = np.arange(len(alphas)), choose(alphas, scores)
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
        scores = -mean_of_known(errors)
        best = choose(alphas[None], scores[None])
        (solved,) = elastic_path(sample, alphas[best], 1.0, limit)
        if stalled:
            solved.outcomes[:, STATUS] = NOT_CONVERGED
        search = Search(alphas[None], errors[None], alphas[best], scores[best], *solved[:3])
        return WideSparseFit(solved, None, alphas[best[0]], sample.X.centred), search
