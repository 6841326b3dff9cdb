"""What the estimators that are fitted by Newton's method share."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.families import MULTINOMIAL, has_shape
from fastprob_kernels.newton_state import MEASURES, Problem
from fastprob_kernels.statistic import body
from fastprob_kernels.status import ITERATIONS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.grouping import is_lone, selected_keys
from ..data.numeric import Numeric
from ..data.schema import Schema
from ..estimator import Unseen, check_number, predict_rows, unseen_key, variances_of_means
from ..fit import Robust, draw
from ..limits import require_room
from ..pooling.fit import Poolable, check_pooling
from ..priors import is_flat
from ..robust import Bread, wants_robust
from ..rows import Rows
from ..storage import require
from ..wide import glm as wide
from ..wide.choice import is_wide
from .fit import NewtonFit, Totals
from .likelihood import Likelihood
from .multinomial import MultinomialFit, new_fit
from .newton import Answers, Task, fit_groups, pose, sizes
from .penalty import Penalty
from .pooling import Pool, PooledNewtonFit, pool_groups
from .restarts import restarted
from .sgd import Diagonal, SgdFit, fit_by_sgd
from .totals import measure


class Fitted(NamedTuple):
    schema: Schema
    fit: NewtonFit
    notes: dict[str, Any]  # whatever else the estimator keeps, which is saved too


def _measured(fit: NewtonFit, batch: Batch, responses: list[Numeric]) -> NewtonFit:
    problem = pose(fit.likelihood, fit.penalty, offset=len(responses) > 1)
    fit.totals = measure(fit, batch, Rows(batch, *responses), responses, problem)
    return fit


class NewtonModel(Poolable):
    max_iter: int
    cov_type: str
    solver: str
    tol: float
    rng: Any

    _state: Fitted

    def _priors(self) -> tuple[Any, Any]:
        """As `GLM`'s `prior` and `intercept_prior`."""
        raise NotImplementedError

    def _is_penalised(self) -> bool:
        prior = self._priors()[0]
        return prior is not None and not is_flat(prior) and self.pooling == "none"

    @property
    def _max_iter(self) -> int:
        return int(
            check_number("max_iter", self.max_iter, lambda n: 1 <= n < 2**53 and n % 1 == 0, "a positive integer")
        )

    def _uses_newton(self, batch: Batch, classes: int = 1) -> bool:
        if self.solver not in ("newton", "sgd"):
            raise ValueError(f'solver must be "newton" or "sgd", not {self.solver!r}.')
        if self.solver == "newton":
            require_room((batch.schema.features + 1) * classes, 1 if batch.keys is None else len(batch.keys))
        return self.solver == "newton"

    def _solve_wide(
        self,
        batch: Batch,
        responses: list[Numeric],
        cluster: Any,
        likelihood: Likelihood,
        classes: int = 1,
        precise: bool = False,
    ) -> NewtonFit | None:
        """As `_solve`, with no curvature matrix, if that is the better way."""
        if not is_wide(batch, classes) or (self.solver, self.cov_type, self.pooling) != ("newton", "classical", "none"):
            return None
        prior, intercept_prior = self._priors()
        if cluster is not None or intercept_prior is not None:
            return None
        fit = wide.fit(batch, responses, likelihood, prior, classes, bool(self.fit_intercept), self._max_iter)
        return _measured(fit, batch, responses) if fit and precise else fit

    def _ascend(
        self,
        batch: Batch,
        responses: list[Numeric],
        cluster: Any,
        likelihood: Likelihood,
        classes: int = 1,
        precise: bool = False,
    ) -> NewtonFit:
        """As `_solve`, by stochastic gradients."""
        if wants_robust(self.cov_type, cluster):
            raise ValueError(f'solver="sgd" gives no standard errors, so cov_type={self.cov_type!r} is not available.')
        if check_pooling(self.pooling, False) == "partial":
            raise ValueError('solver="sgd" fits one model, so there is nothing to pool.')
        tolerance = check_number("tol", self.tol, lambda tol: 0 < tol < 1, "between 0 and 1")
        centred, rng = bool(self.fit_intercept), np.random.default_rng(self.rng)
        priors = Diagonal.split(*self._priors(), batch.schema.features, centred)
        fit = fit_by_sgd(batch, responses, likelihood, priors, classes, centred, self._max_iter, tolerance, rng)
        return _measured(fit, batch, responses) if precise else fit

    def _problem(self, likelihood: Likelihood, penalty: Penalty, classes: int, offset: bool, precise: bool) -> Problem:
        if self.cov_type != "classical" and (penalty.l1 or classes > 1):
            raise ValueError(f"cov_type={self.cov_type!r} is not available with an L1 term, or for over two classes.")
        centred, limit = bool(self.fit_intercept), self._max_iter
        return pose(
            likelihood, penalty, classes=classes, centred=centred, offset=offset, precise=precise, max_iter=limit
        )

    def _solve(
        self,
        batch: Batch,
        responses: list[Numeric],
        cluster: Any,
        likelihood: Likelihood,
        penalty: Penalty,
        classes: int = 1,
        precise: bool = False,
    ) -> NewtonFit:
        """`responses` are y and any offset. A `precise` fit has `totals`."""
        robust, centred = wants_robust(self.cov_type, cluster), bool(self.fit_intercept)
        problem, rows = (
            self._problem(likelihood, penalty, classes, len(responses) > 1, precise),
            Rows(batch, *responses),
        )
        shapes = np.full(len(rows.starts), likelihood.shape) if has_shape(likelihood.kind) else None
        if check_pooling(self.pooling, robust) == "partial":
            fit: NewtonFit = pool_groups(batch, rows, responses, problem, likelihood, penalty)
        else:
            task = Task(rows, problem, penalty.rows, shapes)
            fit = new_fit(batch.keys, fit_groups(task), likelihood, penalty, centred)
            fit = restarted(fit, task, batch, responses) if likelihood.estimates_shape else fit
        if precise:
            fit.totals = measure(fit, batch, rows, responses, problem)
        if robust:
            bread = Bread.of(self.cov_type, fit, fit.features, problem, fit.scales)
            fit.robust = bread.sandwich(fit, batch, [rows], cluster)
        return fit

    def _laplace(self, batch: Batch, unseen: Unseen | None, time: Any = None) -> tuple[NewtonFit, Array, Array, Array]:
        """The fit, and each row's model, eta and eta's posterior standard deviation. There is one class."""
        fit, models = self._models(batch, self._fit_for(batch.keys, time), unseen)
        assert isinstance(fit, NewtonFit)
        etas, fit = predict_rows(batch, fit, models)[:, 0], fit.in_full
        variances = variances_of_means(batch, models, fit.posteriors, fit.features + 1)
        variances[np.isnan(etas)] = np.nan
        picks = np.maximum(models, 0) if len(models) else np.zeros(batch.rows, int)
        return fit, picks, etas, np.sqrt(variances) * fit.noise[picks, 0]

    def _to_sample(self, keys: Any, time: Any) -> tuple[NewtonFit, Array | None]:
        """A fit, and which of its models these keys ask for, if not all."""
        if keys is None:
            fit, found = self._fit_for(None, time)
        elif not self._schema.grouped:
            raise ValueError("keys was given, but this model was fitted without keys.")
        else:
            distinct, picks = selected_keys([keys] if is_lone(keys) else keys)
            fit, found = self._fit_for(distinct, time)
            assert found is not None
            if (found < 0).any() and isinstance(fit, PooledNewtonFit):
                fit, found = fit.of_keys(found), np.arange(len(found))
            elif (found < 0).any() and self.unseen == "raise":
                raise unseen_key(distinct[found < 0], "keys")
            found = found[picks]
        assert isinstance(fit, NewtonFit)
        return fit.in_full, found

    def sample_coef(
        self,
        size: int | None = None,
        rng: Any = None,
        *,
        keys: Any = None,
        time: Any = None,
        return_intercept: bool = False,
    ) -> Any:
        """Draws of `coef_` from the Laplace posterior, on a new first axis unless `size` is None.

        With `return_intercept`, draws of `intercept_` come too. A term that is not identified is NaN.
        """
        (fit, found), generator = self._to_sample(keys, time), np.random.default_rng(rng)
        fit.require_smooth("Laplace posterior")
        shape = 1 if size is None else size, len(fit.records)
        if isinstance(fit, MultinomialFit):
            normals = generator.standard_normal((*shape, fit.roots.shape[3]))
            draws = fit.solutions[..., :-1] + np.einsum("gkjt,ngt->ngkj", fit.roots, normals, optimize=True)
        else:
            draws = generator.standard_normal((*shape, fit.features + 1)) * fit.noise
            if (freedom := fit.test_freedom) is not None:  # the dispersion is uncertain too
                freedom = np.maximum(np.nan_to_num(freedom), 1e-3)
                draws *= np.sqrt(freedom / np.maximum(generator.chisquare(freedom, shape), 1e-300))[..., None]
            draw(fit.posteriors, draws, 1)
            draws = (draws * fit.identified)[:, :, None]
        if found is not None:
            draws = np.where(found[:, None, None] < 0, np.nan, draws[:, found])
        if keys is None:
            models = np.shape(self.intercept_) if self.__sklearn_is_fitted__() else ()
        else:
            models = draws.shape[1 + is_lone(keys) : 2 + (draws.shape[2] > 1)]
        draws = draws.reshape(shape[0], *models, fit.features + 1)[0 if size is None else ...]
        return (draws[..., :-1], draws[..., -1]) if return_intercept else draws[..., :-1]

    def log_evidence(self) -> Any:
        """Laplace's approximation to the log probability of y. A flat direction of the prior has density one."""
        return self._by_model(self._fit.log_evidence)

    @property
    def deviance_(self) -> Any:
        """Twice the log-likelihood that a perfect fit would gain, at a dispersion of 1."""
        return self._by_model(self._fit.deviance)

    @property
    def n_iter_(self) -> Array:
        """Each model's Newton steps, or epochs, over all its rows."""
        return self._fit.outcomes[:, ITERATIONS]

    @property
    def _fitted(self) -> Fitted:
        if "_state" not in self.__dict__:
            raise self._not_fitted()
        return self._state

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema

    @property
    def _fit(self) -> NewtonFit:
        return self._fitted.fit

    def _export(self) -> dict[str, Any] | None:
        if not self.__sklearn_is_fitted__():
            return None
        schema, fit, notes = self._fitted
        parts = {name: getattr(fit, name) for name in ("likelihood", "penalty", "answers", "totals", "robust")}
        saved = {name: part and part._asdict() for name, part in parts.items()}
        saved["pool"] = fit.pool._asdict() if isinstance(fit, PooledNewtonFit) else None
        if isinstance(fit, wide.WideNewtonFit):
            saved["wide"] = fit.export()
        saved["solver"] = "sgd" if isinstance(fit, SgdFit) else "newton"
        return {"schema": asdict(schema), "keys": fit.keys, "centred": fit.centred, **saved, "notes": notes}

    def _restore(self, state: dict[str, Any]) -> None:
        schema, answers = Schema(**state["schema"]), Answers(**state["answers"])
        likelihood, penalty = Likelihood(**state["likelihood"]), Penalty(**state["penalty"])
        count, classes = len(state["keys"]) if schema.grouped else 1, len(schema.outputs) or 1
        if (classes > 1) != (likelihood.kind == MULTINOMIAL):
            raise ValueError("a number of classes that does not suit the family")
        by_sgd, (solution, curvature) = state["solver"] == "sgd", sizes(schema.features, classes)
        require(answers.solutions, float, (count, *solution))
        require(answers.curvatures, float, (count, body(schema.features)) if by_sgd else (count, *curvature))
        require(answers.outcomes, int, (count, 3))
        require(answers.measures, float, (count, MEASURES))
        fit = (SgdFit if by_sgd else new_fit)(state["keys"], answers, likelihood, penalty, bool(state["centred"]))
        if "wide" in state:
            fit = wide.restore(state["wide"], schema, fit)
        if pool := state["pool"]:
            fit = PooledNewtonFit(fit.keys, answers, likelihood, fit.centred, Pool.restore(pool, answers))
        fit.totals, fit.robust = (
            state["totals"] and Totals(**state["totals"]),
            state["robust"] and Robust(**state["robust"]),
        )
        self._state = Fitted(schema, fit, state["notes"])
