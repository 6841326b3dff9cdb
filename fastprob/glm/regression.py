"""GLM."""

import math
from contextlib import suppress
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin

from fastprob_kernels.families import NEGATIVE_BINOMIAL
from fastprob_kernels.links import CLOGLOG, LOG
from fastprob_kernels.status import STATUS

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.labels import read_response
from ..data.numeric import Numeric, check_values, numeric
from ..parameters import Unseen, check_level
from ..partitions.kinds import is_partitioned
from ..partitions.newton import fit_by_newton
from ..pooling.fit import Pooling
from ..prediction import predict_rows, r_squared
from ..priors import Gaussian
from ..status import warn_of
from .averaging import average_mean
from .events import REAL, EventModel
from .likelihood import MEANS, Likelihood
from .online import if_streaming
from .penalty import Penalty
from .solvers import Posed, solve
from .state import Fitted

_OFFSETS = "offset", "exposure"


def read_offset(batch: Batch, given: dict[str, Any], link: int, y: Numeric | None = None) -> Numeric | None:
    """The offset plus the log of the exposure. With no `y` to fit, an exposure may be zero."""
    offset, exposure = (None if given[name] is None else batch.per_row(given[name], name) for name in _OFFSETS)
    if exposure is None:
        return offset
    if link not in (LOG, CLOGLOG):
        raise ValueError("exposure needs the log or cloglog link; under another, pass offset= on the link's scale.")
    parts = [exposure] if offset is None else [exposure, offset]
    for part in parts:
        check_values(part, batch.drop)
    values = exposure.to_numpy().astype(float)
    if (bad := values < 0 if y is None else values <= 0).any():
        if (counted := bad if y is None else bad & batch.present(y, *parts)).any():
            row, least = counted.argmax(), "at least" if y is None else "above"
            raise ValueError(f"exposure is {values[row]:g} in row {row}, but it must be {least} 0.")
        values[bad] = 1.0
    with np.errstate(divide="ignore"):
        return numeric(np.log(values, out=values) + (0.0 if offset is None else offset.to_numpy()), "exposure")


class GLM(RegressorMixin, EventModel):  # type: ignore[misc]
    """A generalised linear model, with R's conventions: one model, or one for each key.

    Parameters
    ----------
    family : "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", or a member of `fastprob.families`
        A binomial y is a proportion, whose weight is its number of trials.
    link : "identity", "log", "logit", "probit", "cloglog", "inverse" or "inverse_squared", optional
        By default R's, except that gamma's is log.
    prior : priors.Gaussian, priors.Laplace, a list of both, or priors.Jeffreys, optional
        For the slopes; the fit is the posterior's mode. Where a dispersion is estimated, the prior is per unit of it.
    cov_type : "classical", "HC0", "HC1", "HC2", "HC3" or "cluster"
    intercept_prior : priors.Gaussian, optional
        The default is flat or, in a stream, very nearly so.
    max_iter : int
        The most Newton steps, or epochs, for a model. Firth's fit, where it is needed, gets as many again.
    pooling : "none" or "partial"
        "partial" learns the prior from the groups, as `prior_`, for the Gaussian, binomial and Poisson families.
    solver : "newton" or "sgd"
        "sgd" fits one model with memory in proportion to the features, and gives no standard errors.
    tol : float
        For "sgd": it stops when its steps are this small, relative to the coefficients.
    rng : a seed or numpy.random.Generator
        For "sgd": the order in which it visits the rows.
    formula, fit_intercept, missing, unseen, decay, half_life
        As for `LinearRegression`. To forget, as to stream, the model needs a Gaussian `prior` of full rank.
    """

    def __init__(
        self,
        family: Any = "gaussian",
        link: str | None = None,
        prior: Any = None,
        cov_type: str = "classical",
        *,
        intercept_prior: Gaussian | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        max_iter: int = 100,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        pooling: Pooling = "none",
        solver: str = "newton",
        tol: float = 1e-6,
        rng: Any = 0,
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        self.family = family
        self.link = link
        self.prior = prior
        self.cov_type = cov_type
        self.intercept_prior = intercept_prior
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.missing = missing
        self.unseen = unseen
        self.pooling = pooling
        self.solver = solver
        self.tol = tol
        self.rng = rng
        self.decay = decay
        self.half_life = half_life

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):  # `fit` will say why
            tags.target_tags.positive_only = not Likelihood.of(self.family, self.link).signed
        return tags

    def _priors(self) -> tuple[Any, Any]:
        return self.prior, self.intercept_prior

    def _terms(self, features: int) -> tuple[Likelihood, Penalty]:
        likelihood = Likelihood.of(self.family, self.link)
        penalty = Penalty.of(self.prior, self.intercept_prior, features, bool(self.fit_intercept))
        if penalty.jeffreys and (likelihood.dispersed or likelihood.estimates_shape):
            raise ValueError("Jeffreys' prior needs a known dispersion: binomial, Poisson, or a given theta.")
        return likelihood, penalty

    def _read_responses(
        self, batch: Batch, given: dict[str, Any], notes: dict[str, Any] | None
    ) -> tuple[list[Numeric], dict[str, Any]]:
        likelihood = Likelihood.of(self.family, self.link)
        needs = [name for name in _OFFSETS if given[name] is not None]
        if notes and needs != notes["needs"]:
            before, now = (" and ".join(names) or "no offset or exposure" for names in (notes["needs"], needs))
            raise ValueError(f"This model has learned from rows with {before}, but these have {now}.")
        responses = [read_response(batch)]
        if shift := read_offset(batch, given, likelihood.link, responses[0]):
            responses.append(shift)
        likelihood.check_range(batch, *responses)
        return responses, {"needs": needs}

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        by: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        cluster: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit one model, or one for each key in `by`. `offset` is added to eta, and so is the log of `exposure`."""
        likelihood = Likelihood.of(self.family, self.link)
        given = dict(y=y, sample_weight=sample_weight, by=by, offset=offset, exposure=exposure, cluster=cluster)  # noqa: C408
        if is_partitioned(X):
            return fit_by_newton(self, X, given, time, likelihood)
        if self._forgets(time, cluster):
            return self._fit_stream(X, given | {"time": time})
        batch = self._training_batch(X, given, None)
        responses, notes = self._read_responses(batch, given, None)
        fit = solve(self, Posed(batch, responses, given["cluster"], likelihood, precise=True))
        warn_of(fit.outcomes[:, STATUS], batch.schema.grouped and self.pooling == "none")
        self._state, self._stream = Fitted(batch.schema, fit, notes), None
        return self

    @if_streaming
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        by: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        time: Any = None,
    ) -> Self:
        """Update the Laplace posterior with these rows, and keys if there are new ones. This approximates `fit`."""
        given = dict(y=y, sample_weight=sample_weight, by=by, offset=offset, exposure=exposure, time=time)  # noqa: C408
        return self._learn(X, given)

    def _event_offset(self, offset: Any, exposure: Any) -> float | None:
        """None leaves anything doubtful to the batch path."""
        if self._stream is None:
            return None
        needs = self._stream.settings["notes"]["needs"]
        if offset is exposure is None:
            return None if needs else 0.0
        given = {name: value for name, value in zip(_OFFSETS, (offset, exposure), strict=True) if value is not None}
        if list(given) != needs or not all(isinstance(value, REAL) for value in given.values()):
            return None
        shift = float(offset or 0) + (0.0 if exposure is None else math.log(exposure) if exposure > 0 else math.nan)
        return shift if math.isfinite(shift) else None

    def learn_one(
        self,
        x: Any,
        y: Any = None,
        key: Any = None,
        *,
        sample_weight: float | None = None,
        offset: float | None = None,
        exposure: float | None = None,
        time: Any = None,
    ) -> Self:
        """Learn one row, at a cost of the square of the features. `x` is a sequence, or maps names to values."""
        if isinstance(y, REAL) and self._learn_one(
            x, y, key, time, sample_weight, self._event_offset(offset, exposure)
        ):
            return self
        return self._learn_row(x, y, key, sample_weight, {"offset": offset, "exposure": exposure, "time": time})

    def predict_one(
        self, x: Any, key: Any = None, *, offset: float | None = None, exposure: float | None = None, time: Any = None
    ) -> float:
        """The mean of one row's y, at the mode. A model that can learn from a stream answers before any data."""
        if (shift := self._event_offset(offset, exposure)) is not None:
            eta, likelihood = self._eta_of(x, key, time) + shift, self._likelihood
            return float(MEANS[likelihood.link](eta) if abs(eta) < 700 else likelihood.mean(eta))  # type: ignore[arg-type]
        model, X, by = self._for_row(x, key)
        return float(model.predict(X, by, offset=offset, exposure=exposure, time=time)[0])

    def _offsets(self, batch: Batch, given: dict[str, Any]) -> Array | float:
        for name in self._notes.get("needs", ()):
            if given[name] is None:
                neutral = int(name == "exposure")
                raise ValueError(
                    f"This model was fitted with an {name}, so it needs one: pass {name}=, if only {neutral}."
                )
        if (offset := read_offset(batch, given, self._likelihood.link)) is None:
            return 0.0
        if offset.argument == "offset":
            check_values(offset, batch.drop)
        return offset.to_numpy()

    def _read(
        self, X: Any, by: Any, unseen: Unseen | None, offset: Any, exposure: Any, **others: Any
    ) -> tuple[Batch, Array | float]:
        given = {"by": by, "offset": offset, "exposure": exposure, **others}
        batch = Batch(self, X, given, self._schema, False, unseen=unseen)
        return batch, self._offsets(batch, given)

    def predict_link(
        self,
        X: Any,
        by: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        time: Any = None,
        unseen: Unseen | None = None,
    ) -> Array:
        """The linear predictor, eta. `unseen` overrides the model's setting."""
        batch, offsets = self._read(X, by, unseen, offset, exposure)
        return predict_rows(batch, *self._models(batch, self._fit_for(batch.keys, time), unseen))[:, 0] + offsets

    def predict(
        self,
        X: Any,
        by: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        integrate: bool = False,
        time: Any = None,
        unseen: Unseen | None = None,
    ) -> Array:
        """The mean of y: at the mode or, with `integrate`, averaged over the Laplace posterior."""
        if not integrate:
            etas = self.predict_link(X, by, offset=offset, exposure=exposure, time=time, unseen=unseen)
            return self._likelihood.mean(etas)
        batch, offsets = self._read(X, by, unseen, offset, exposure)
        fit, _, etas, spreads = self._laplace(batch, unseen, time)
        return fit.likelihood.allowed(average_mean(fit.likelihood.link, etas + offsets, spreads))

    def predict_interval(
        self,
        X: Any,
        by: Any = None,
        *,
        level: float = 0.95,
        offset: Any = None,
        exposure: Any = None,
        time: Any = None,
        unseen: Unseen | None = None,
    ) -> tuple[Array, Array]:
        """The ends of an interval for each row's mean. For a new y, use `predictive(X).interval(level)`."""
        check_level(level)
        batch, offsets = self._read(X, by, unseen, offset, exposure)
        fit, picks, etas, spreads = self._laplace(batch, unseen, time)
        freedom, tail = fit.test_freedom, 0.5 + level / 2
        reach = spreads * (special.ndtri(tail) if freedom is None else special.stdtrit(freedom, tail)[picks])
        return fit.likelihood.mean_interval(etas + offsets, reach)

    def predictive(
        self,
        X: Any,
        by: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        time: Any = None,
        unseen: Unseen | None = None,
    ) -> Any:
        """Each row's distribution of a new y, over the Laplace posterior, with the methods of a frozen scipy.stats one.

        A binomial y is here the count of successes in `sample_weight` trials. Elsewhere that divides a dispersion.
        """
        from .predictive import predictive

        batch, offsets = self._read(X, by, unseen, offset, exposure, sample_weight=sample_weight)
        if (bad := ~((weights := batch.checked_weights()) > 0)).any():
            raise ValueError(f"sample_weight must be positive and finite, but is not in row {bad.argmax()}.")
        fit, picks, etas, spreads = self._laplace(batch, unseen, time)
        return predictive(fit, picks, etas + offsets, spreads, weights)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        by: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> float:
        """R² over all the rows that have a prediction."""
        given = {"y": y, "sample_weight": sample_weight, "by": by, "offset": offset, "exposure": exposure}
        batch, etas, weights = self._scoring(X, given)
        means = self._likelihood.mean(etas[:, 0] + self._offsets(batch, given))
        return r_squared(batch, read_response(batch), means[:, None], weights)

    @property
    def null_deviance_(self) -> Any:
        """That of the model with no slopes. It keeps any offset, theta or Student's scale."""
        assert self._fit.totals
        return self._by_model(self._fit.totals.null_deviance)

    @property
    def dispersion_(self) -> Any:
        """Pearson's statistic over the residual degrees of freedom; 1 for counts; Student's scale, squared."""
        return self._by_model(self._fit.dispersion)

    @property
    def theta_(self) -> Any:
        """The negative binomial's. It is infinite where the counts vary no more than Poisson's would."""
        if self._fit.likelihood.kind != NEGATIVE_BINOMIAL:
            raise AttributeError("theta_ exists for the negative binomial family.")
        return self._by_model(self._fit.theta)
