"""BayesianLinearRegression."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from fastprob_kernels.events import predict_event
from fastprob_kernels.statistic import WEIGHT

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.events import FLOAT64, as_row, one_row, one_value, plain_row
from ..data.grouping import is_lone, selected_keys
from ..data.schema import Schema
from ..distributions import Mixture, average, location_scale, mixed_std
from ..fit import Fit
from ..parameters import Unseen
from ..prediction import model_of_rows, predict_rows, unseen_key
from ..priors import Gaussian, GaussianMixture, InverseGamma, is_flat
from ..stream import Stream
from ..wide import bayesian as wide
from ..wide.stream import wide_fit
from .base import GaussianLinearModel
from .mixture import MixedBelief, MixtureFit
from .posterior import Belief, PosteriorFit

if TYPE_CHECKING:
    import pandas as pd


class BayesianLinearRegression(GaussianLinearModel):
    """Linear regression with a Gaussian prior, or a mixture of them, and its exact posterior: one model, or one a key.

    With a proper prior (a `prior` of full rank, and an `intercept_prior` or no intercept) it answers before any data,
    and for keys that it has not seen.

    Parameters
    ----------
    prior : priors.Gaussian or priors.GaussianMixture, optional
        For the slopes. By default each model learns one precision for its unit-scaled columns, by maximum evidence.
    noise_variance : float, optional
        By default the noise is integrated out, and the priors' precisions are per unit of noise variance.
    noise_prior : priors.InverseGamma, optional
        For noise that is integrated out. The default has density 1 / variance.
    intercept_prior : priors.Gaussian, optional
        The default is flat.
    formula, fit_intercept, missing, unseen, decay, half_life
        As for `LinearRegression`. Data is forgotten, but never the prior.
    """

    _wide = wide

    def __init__(
        self,
        prior: Gaussian | GaussianMixture | None = None,
        noise_variance: float | None = None,
        *,
        noise_prior: InverseGamma | None = None,
        intercept_prior: Gaussian | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        self.prior = prior
        self.noise_variance = noise_variance
        self.noise_prior = noise_prior
        self.intercept_prior = intercept_prior
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.unseen = unseen
        self.decay = decay
        self.half_life = half_life

    def _settings(self) -> dict[str, Any]:
        names = "prior", "noise_variance", "noise_prior", "intercept_prior", "decay", "half_life"
        return {"fit_intercept": bool(self.fit_intercept)} | {name: getattr(self, name) for name in names}

    def _is_penalised(self) -> bool:
        return not is_flat(self.prior)

    def _check_stream(self, stream: Stream) -> None:
        if self._sees_a_part and stream.schema.levels:  # the prior may be for levels that are yet to come
            return
        if self._stream is None or stream.schema is not self._stream.schema:
            _belief(stream)

    def _solve(self, stream: Stream, keys: Array | None, records: Array) -> PosteriorFit:
        return _belief(stream).fit(keys, records, stream.forgetting is not None)

    def _given_priors(self) -> tuple[Gaussian, ...]:
        if isinstance(self.prior, GaussianMixture):
            return self.prior.components
        return (self.prior,) if isinstance(self.prior, Gaussian) else ()

    def _stream_or_prior(self, schema: Schema | None) -> Stream:
        if self._stream:
            return self._stream
        if schema is None or not self._given_priors():
            raise self._not_fitted()
        for prior in self._given_priors():
            if np.ndim(prior.mean) == 2:
                schema.outputs = tuple(range(len(prior.mean)))
        if not _belief(stream := self._empty_stream(schema)).proper:
            raise self._not_fitted()
        return stream

    def _fit_for(self, keys: Array | None, time: Any) -> tuple[Fit, Array | None]:
        stream = self._state
        if keys is not None and _belief(stream).proper:
            return self._solve(stream, keys, stream.take(keys, time)[1]), np.arange(len(keys))
        return super()._fit_for(keys, time)

    def _locate(self, X: Any, time: Any, unseen: Unseen | None, **given: Any) -> tuple[Batch, Any, Array, slice | int]:
        """The rows, a fit, each row's model in it, and the index that gives outputs the shape that the user expects."""
        if self._stream is None and not self._given_priors():
            raise self._not_fitted()
        batch = Batch(self, X, given, self._stream.schema if self._stream else None, False, unseen=unseen)
        stream, keys = self._stream_or_prior(batch.schema), batch.keys
        if stream is self._stream:
            fitted = self._fit_for(keys, time)
        else:
            fitted = self._solve(stream, None, np.zeros((1, stream.size))), None
        return batch, *self._models(batch, fitted, unseen), slice(None) if stream.schema.outputs else 0

    def predict(
        self,
        X: Any,
        by: Any = None,
        return_std: bool = False,
        *,
        sample_weight: Any = None,
        time: Any = None,
        unseen: Unseen | None = None,
    ) -> Any:
        """The predictive mean and, if asked, its standard deviation, which includes the noise as in `predictive`."""
        if not return_std:
            batch, fit, models, outputs = self._locate(X, time, unseen, by=by)
            return predict_rows(batch, fit, models)[:, outputs]
        batch, fit, models, outputs = self._locate(X, time, unseen, by=by, sample_weight=sample_weight)
        picks = model_of_rows(batch, models)
        if isinstance(fit, MixtureFit):
            weights = fit.weights[picks, None]
            centres, spreads = _stack([_spread(batch, part, models, part.noise[picks]) for part in fit.parts])
            means, stds = average(weights, centres), mixed_std(weights, centres, spreads)
        else:
            means, stds = _spread(batch, fit, models, fit.noise[picks])
        return means[:, outputs], stds[:, outputs]

    def predictive(
        self, X: Any, by: Any = None, *, sample_weight: Any = None, time: Any = None, unseen: Unseen | None = None
    ) -> Any:
        """Each row's predictive, as a frozen scipy.stats distribution: normal for known noise, and otherwise t.

        Under a mixture prior it is a mixture of those, with the same methods. `sample_weight` divides the noise's
        variance; if the model learned it from a column, it is found by that name.
        """
        batch, fit, models, outputs = self._locate(X, time, unseen, by=by, sample_weight=sample_weight)
        picks, mixed = model_of_rows(batch, models), isinstance(fit, MixtureFit)
        parts = fit.parts if mixed else [fit]
        means, scales = _stack([_spread(batch, part, models, part.noise_scale[picks]) for part in parts])
        shaped = slice(None), outputs, slice(None) if mixed else 0
        freedom = None if fit.test_freedom is None else fit.test_freedom[picks, None, None][shaped]
        components = location_scale(means[shaped], scales[shaped], freedom)
        return Mixture(fit.weights[picks, None][shaped], components) if mixed else components

    def predict_one(self, x: Any, key: Any = None, *, time: Any = None) -> Any:
        """The predictive mean of one row.

        With a given prior of full rank, one output and no forgetting, its cost is the square of the features.
        """
        stream: Any = self._stream
        if type(x) is ndarray and x.dtype is FLOAT64 and x.ndim == 1 and time is None:
            try:
                slot = stream.express[key]
                mean = stream.predict_kernel(stream.lines, slot, x, stream.width, stream.size)
                if mean == mean:
                    return mean
            except (AttributeError, KeyError, TypeError):  # no stream, a new key or no kernel
                pass
        return self._predict_event(x, key, time)

    def _predict_event(self, x: Any, key: Any, time: Any) -> Any:
        if self._stream and (row := plain_row(x, self._stream.schema)) is not None:
            return self.predict_one(row, key, time=time)
        stream = self._stream
        if (
            stream
            and not wide_fit(stream)
            and (belief := _belief(stream)).holds_slopes
            and belief.outputs == 1
            and not isinstance(belief, MixedBelief)
            and (row := as_row(x, stream.schema)) is not None
        ):
            kernel = predict_event()
            with stream:
                slot = stream.slot(key)
                if slot >= 0 and not stream.forgetting and time is None:
                    # The posterior is noted beside the record, and `learn_one` keeps both up to date.
                    stream.reserve(0, 2 * stream.size)
                    stream.predict_kernel, line = kernel, stream.lines[slot : slot + 1]
                    if not line[0, stream.size + WEIGHT]:
                        line[:, stream.size :] = belief.update(line[:, : stream.size].copy())[0]
                    return kernel(stream.lines, slot, row, stream.width, stream.size)
                if slot >= 0 or belief.proper:
                    records = stream.select(key, time)[0] if slot >= 0 else np.zeros((1, stream.size))
                    return kernel(belief.update(records)[0], 0, row, stream.width, 0)
        means = self.predict(one_row(x, stream.schema if stream else None), one_value(key), time=time)
        return means[0] if means.ndim > 1 else float(means[0])

    def sample_coef(
        self,
        size: int | None = None,
        rng: Any = None,
        *,
        keys: Any = None,
        time: Any = None,
        return_intercept: bool = False,
    ) -> Any:
        """Posterior draws of `coef_`, on a new first axis unless `size` is None, and of `intercept_` if asked.

        Before any data, the prior's mean or precision must have an entry for each feature.
        """
        features = None if self._stream else max((prior.size or 0 for prior in self._given_priors()), default=0)
        stream = self._stream_or_prior(Schema(features, None, {}, keys is not None) if features else None)
        belief, (records, stacked) = _belief(stream), stream.select(keys, time)
        if not belief.proper and keys is not None and self.unseen == "raise":
            asked = selected_keys([keys] if is_lone(keys) else keys)[0] if not records[:, WEIGHT].all() else None
            if asked is not None and not (seen := stream.take(asked)[0]).all():
                raise unseen_key(asked[~seen], "keys")
        belief.require_noise(records)
        draws = belief.draw(records, 1 if size is None else size, np.random.default_rng(rng))[
            0 if size is None else slice(None),
            slice(None) if stacked else 0,
            slice(None) if stream.schema.outputs else 0,
        ]
        return (draws[..., :-1], draws[..., -1]) if return_intercept else draws[..., :-1]

    def log_evidence(self) -> Any:
        """The log density of y given X, with every constant. A flat direction of the prior has density one."""
        return self._by_model(self._fit.log_evidence)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each term of each model: its posterior mean and standard deviation, and a credible interval."""
        table, fit = super().summary(level), self._fit
        if isinstance(fit, MixtureFit):
            marginals, terms = fit.marginals, np.arange(-fit.centred, fit.features)
            low, high = marginals.interval(level)
            tails = 2 * np.minimum(marginals.cdf(0), marginals.sf(0))
            for name, values in (("p_value", tails), ("ci_low", low), ("ci_high", high)):
                table[name] = values[..., terms].ravel()
        return table

    @property
    def posterior_weights_(self) -> Array:
        """The posterior probability of each component of a mixture prior."""
        if not isinstance(fit := self._fit, MixtureFit):
            raise AttributeError("posterior_weights_ exists for a model whose prior is a GaussianMixture.")
        return np.asarray(self._by_model(fit.weights))

    @property
    def coef_map_(self) -> Array:
        """The slopes at the posterior's highest mode. They differ from `coef_` only under a mixture prior."""
        return np.asarray(self._by_output(self._fit.modes[..., :-1]))

    @property
    def intercept_map_(self) -> Any:
        return self._by_output(self._fit.modes[..., -1])

    @property
    def prior_precision_(self) -> Array:
        """The diagonal of the slopes' prior precision, given or learned: per unit of noise, if that is unknown."""
        if isinstance(self._fit, MixtureFit):
            raise AttributeError("A mixture prior has no one precision: see its components, and posterior_weights_.")
        return np.asarray(self._by_model(self._fit.prior_precisions))


def _belief(stream: Stream) -> Belief:
    if not stream.prepared:
        kind = MixedBelief if isinstance(stream.settings["prior"], GaussianMixture) else Belief
        stream.prepared = kind(stream.settings, stream.schema)
    belief: Belief = stream.prepared
    return belief


def _spread(batch: Batch, fit: PosteriorFit, models: Array, noise: Array) -> tuple[Array, Array]:
    """The means by row and output, and the rows' `noise` widened by the coefficients' uncertainty."""
    means, variances = predict_rows(batch, fit, models), fit.leverages(batch, models)
    fit.belief.require_noise(fit.data.records)
    with np.errstate(divide="ignore"):  # a row of no weight may hold any y
        widening = np.sqrt(1 / batch.checked_weights() + variances)
    return means, np.where(np.isnan(means), np.nan, widening[:, None]) * noise


def _stack(parts: list[tuple[Array, Array]]) -> list[Array]:
    return [np.stack(arrays, axis=-1) for arrays in zip(*parts, strict=True)]
