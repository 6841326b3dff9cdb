"""What the estimators that are fitted by Newton's method share."""

from typing import Any

import numpy as np

from fastprob_kernels.status import ITERATIONS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.grouping import is_lone, selected_keys
from ..data.schema import Schema
from ..fit import draw
from ..parameters import Unseen
from ..pooling.fit import Poolable
from ..prediction import model_of_rows, predict_rows, unseen_key, variances_of_means
from ..priors import is_flat
from .fit import NewtonFit
from .likelihood import Likelihood
from .multinomial import MultinomialFit
from .penalty import Penalty
from .pooling import PooledNewtonFit
from .state import Fitted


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

    def _terms(self, features: int) -> tuple[Likelihood, Penalty]:
        raise NotImplementedError

    def _is_penalised(self) -> bool:
        prior = self._priors()[0]
        return prior is not None and not is_flat(prior) and self.pooling == "none"

    def _laplace(self, batch: Batch, unseen: Unseen | None, time: Any = None) -> tuple[NewtonFit, Array, Array, Array]:
        """The fit, and each row's model, eta and eta's posterior standard deviation. There is one class."""
        fit, models = self._models(batch, self._fit_for(batch.keys, time), unseen)
        assert isinstance(fit, NewtonFit)
        etas, fit = predict_rows(batch, fit, models)[:, 0], fit.in_full
        variances = variances_of_means(batch, models, fit.posteriors, fit.features + 1)
        variances[np.isnan(etas)] = np.nan
        picks = model_of_rows(batch, models)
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
        return self._fitted.export() if self.__sklearn_is_fitted__() else None

    def _restore(self, state: dict[str, Any]) -> None:
        self._state = Fitted.restore(state)
