"""Families whose parameter is a probability, with a Beta prior. `tau` counts successes, and `nu` failures."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betaln, expit

from fastprob_kernels.statistic import WEIGHT

from ..data.containers import Array
from ..data.grouping import selected_keys
from ..stream import Stream
from .base import ExponentialFamily, is_count, positive
from .comparing import against_spikes, against_strength, maximise_evidence
from .sums import NU, TAU, add_to


class _Beta(ExponentialFamily):
    def prior(self) -> tuple[float, float]:
        parameters = self.parameters
        return parameters["a"], parameters["b"]

    def log_normaliser(self, tau: Any, nu: Any) -> Any:
        return betaln(tau, nu)

    def distribution(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        return stats.beta(tau, nu)

    def mode_of(self, tau: Any, nu: Any) -> Any:
        at_an_end = np.where(tau < 1, np.where(nu < 1, np.nan, 0.0), 1.0)
        return np.where(np.minimum(tau, nu) < 1, at_an_end, (tau - 1) / (tau + nu - 2))[()]

    def mle_of(self, tau: Any, nu: Any) -> Any:
        return tau / (tau + nu)

    _mean = mle_of

    def _var(self, tau: Any, nu: Any) -> Any:
        return tau / (tau + nu) * (nu / (tau + nu)) / (tau + nu + 1)

    def _draw(self, tau: Any, nu: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return rng.beta(tau, nu, shape or None)

    def _strength(self, tau: Any, nu: Any) -> Any:
        return tau + nu

    def _log_hyperprior(self, records: Array, shares: Array) -> float:
        return against_strength(self._strength(*self._updated(records)), shares) + against_spikes(self.prior())

    def _fitted_prior(self, records: Array) -> dict[str, Any]:
        successes, failures = (part.sum() + 0.5 for part in self._data(records))

        def parameters_at(point: Array) -> dict[str, Any]:
            log_odds = np.log(successes / failures) + point[0]
            strength = np.exp(point[1]) * (1 + (successes + failures) / min(successes, failures))
            return {**self.parameters, "a": strength * expit(log_odds), "b": strength * expit(-log_odds)}

        return maximise_evidence(self, records, parameters_at, 2)


class _Tally:
    """A key's single events that the stream has yet to hear of."""

    __slots__ = ("failures", "successes")

    def __init__(self) -> None:
        self.failures = self.successes = 0


class BetaBernoulli(_Beta):
    """The chance of success, from 0s and 1s or, with `trials=`, binomial counts. The prior is Beta(a, b)."""

    support = "0 or 1, or with trials= a whole number of successes from 0 to the trials"
    _extras: ClassVar[tuple[str, ...]] = ("trials",)
    _outcomes = 2

    def __init__(self, a: float = 1.0, b: float = 1.0, **options: Any) -> None:
        super().__init__(**positive(a=a, b=b), **options)
        self._tallies: dict[Any, _Tally] = {}  # by key; only of keys that are known to be sound
        self._key_type: type | None = None

    def in_support(self, x: Any, trials: Any = None) -> Any:  # type: ignore[override]
        return (x == 0) | (x == 1) if trials is None else is_count(x) & is_count(trials) & (x <= trials)

    def statistics(self, x: Any, trials: Any = None) -> tuple[Any, Any, Any]:  # type: ignore[override]
        if trials is None:
            return x, 1 - x, 0.0
        return x, trials - x, -np.log1p(trials) - betaln(x + 1, trials - x + 1)

    def predictive_distribution(self, tau: Any, nu: Any, trials: Any = 1) -> Any:  # type: ignore[override]
        from scipy import stats

        return stats.betabinom(trials, tau, nu)

    def learn_one(self, x: Any, key: Any = None, trials: Any = None, time: Any = None) -> Self:  # type: ignore[override]
        """Add one outcome, or one count of successes in `trials`."""
        if trials is None is time:
            # Neither increment calls anything, so no other thread can run between its look-up and its store.
            try:
                if x == 0:
                    self._tallies[key].failures += 1
                    return self
                if x == 1:
                    self._tallies[key].successes += 1
                    return self
            except KeyError:
                if type(key) is self._key_type:
                    with self._stream:  # type: ignore[union-attr]
                        self._tallies.setdefault(key, _Tally())
                        return self.learn_one(x, key)
            except (TypeError, ValueError):
                pass
        super().learn_one(x, key, time=time, **{} if trials is None else {"trials": trials})
        if self._stream and not self._stream.forgetting and type(key) in (int, str, np.int64, type(None)):
            self._key_type = type(key)
        return self

    def _current(self) -> Stream | None:
        """The stream, once it has been told of the tallies."""
        if (stream := self._stream) is None:
            return None
        with stream:
            tallies, self._tallies = self._tallies, {}
            if len(tallies) <= 16:  # one by one is quicker than a merge
                for key, tally in tallies.items():
                    slot, events = stream.slot(key, create=True), tally.successes + tally.failures
                    add_to(stream.lines[slot], (tally.successes, tally.failures, 0.0), 1.0, 1.0, events)
            else:
                keys, picks = selected_keys(list(tallies))
                records = np.zeros((len(keys), stream.size))
                records[picks, TAU] = [tally.successes for tally in tallies.values()]
                records[picks, NU] = [tally.failures for tally in tallies.values()]
                records[:, WEIGHT] = records[:, TAU] + records[:, NU]
                stream.add(Stream(stream.algebra, stream.width, stream.schema, stream.settings, keys, records))
        return stream

    def __getstate__(self) -> dict[str, Any]:
        self._current()
        return {**vars(self), "_tallies": {}}


class BetaNegativeBinomial(_Beta):
    """The chance of success, from counts of failures before the r-th success. The prior is Beta(a, b)."""

    support = "whole numbers of failures, from 0"

    def __init__(self, a: float = 1.0, b: float = 1.0, r: int = 1, **options: Any) -> None:
        if positive(r=r)["r"] % 1:
            raise ValueError(f"r must be a whole number, not {r!r}.")
        super().__init__(**positive(a=a, b=b), r=int(r), **options)

    def in_support(self, x: Any, **extras: Any) -> Any:
        return is_count(x)

    def statistics(self, x: Any, **extras: Any) -> tuple[Any, Any, Any]:
        r = self.parameters["r"]
        return r, x, -np.log(x + r) - betaln(x + 1, r) if r > 1 else 0.0

    def predictive_distribution(self, tau: Any, nu: Any, **extras: Any) -> Any:
        from scipy import stats

        self._check_extras(extras)
        return stats.betanbinom(self.parameters["r"], tau, nu)
