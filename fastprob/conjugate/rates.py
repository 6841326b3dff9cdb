"""Families whose parameter is a rate, with a Gamma prior. `tau` counts events, and `nu` is the exposure."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from ..data.containers import Array
from .base import ExponentialFamily, is_count, positive
from .comparing import maximise_evidence

_LOG_FACTORIALS = gammaln(np.arange(1.0, 1025))


def _log_factorial(counts: Any) -> Any:
    """Most counts are small, and a table is ten times as quick."""
    small = np.ndim(counts) and counts.max(initial=0) < len(_LOG_FACTORIALS)
    return _LOG_FACTORIALS.take(counts.astype(int)) if small else gammaln(counts + 1)


class _Gamma(ExponentialFamily):
    def __init__(self, shape: float = 1.0, rate: float = 1.0, **options: Any) -> None:
        super().__init__(**positive(shape=shape, rate=rate), **options)

    def prior(self) -> tuple[float, float]:
        parameters = self.parameters
        return parameters["shape"], parameters["rate"]

    def log_normaliser(self, tau: Any, nu: Any) -> Any:
        return gammaln(tau) - tau * np.log(nu)

    def distribution(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        return stats.gamma(tau, scale=1 / nu)

    def mode_of(self, tau: Any, nu: Any) -> Any:
        return np.maximum(tau - 1, 0) / nu

    def mle_of(self, tau: Any, nu: Any) -> Any:
        return tau / nu

    _mean = mle_of

    def _var(self, tau: Any, nu: Any) -> Any:
        return tau / nu / nu

    def _draw(self, tau: Any, nu: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return rng.standard_gamma(tau, shape or None) / nu

    def _fitted_prior(self, records: Array) -> dict[str, Any]:
        events, exposure = (part.sum() for part in self._data(records))
        if not exposure:
            raise ValueError("fit_prior needs some waiting time.")
        pooled = (events + 0.5) / exposure
        return maximise_evidence(
            self, records, lambda z: {"shape": np.exp(z[0]), "rate": np.exp(z[0] - z[1]) / pooled}, 2
        )


class GammaPoisson(_Gamma):
    """A rate of events, from counts over an `exposure=` (by default 1). The prior is Gamma(shape, rate)."""

    support = "whole counts from 0, and an exposure that is positive, or zero with no events"
    _extras: ClassVar[tuple[str, ...]] = ("exposure",)

    def in_support(self, x: Any, exposure: Any = 1.0) -> Any:  # type: ignore[override]
        return is_count(x) & ((exposure > 0) | ((exposure == 0) & (x == 0)))

    def statistics(self, x: Any, exposure: Any = None) -> tuple[Any, Any, Any]:  # type: ignore[override]
        if exposure is None:
            return x, 1.0, -_log_factorial(x)
        return x, exposure, xlogy(x, exposure) - _log_factorial(x)

    def predictive_distribution(self, tau: Any, nu: Any, exposure: Any = 1.0) -> Any:  # type: ignore[override]
        from scipy import stats

        return stats.nbinom(tau, nu / (nu + exposure))


class GammaExponential(_Gamma):
    """A rate of events, from the waiting times between them. The prior is Gamma(shape, rate)."""

    support = "waiting times of 0 or more"

    def in_support(self, x: Any, **extras: Any) -> Any:
        return x >= 0

    def statistics(self, x: Any, **extras: Any) -> tuple[Any, Any, Any]:
        return 1.0, x, 0.0

    def _strength(self, tau: Any, nu: Any) -> Any:
        return tau

    def predictive_distribution(self, tau: Any, nu: Any, **extras: Any) -> Any:
        from scipy import stats

        self._check_extras(extras)
        return stats.lomax(tau, scale=nu)
