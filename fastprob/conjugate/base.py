"""ExponentialFamily: keys, forgetting, merging, saving and evidence, for every conjugate family."""

import inspect
import math
from typing import Any, Self

import numpy as np

from fastprob_kernels.statistic import WEIGHT

from ..data.batch import Missing
from ..data.containers import Array
from ..data.schema import Schema
from ..parameters import check_level
from .comparing import against_spikes, against_strength, chance_of_largest
from .observations import NUMBER, ObservationStream
from .sums import LOG_BASE, NU, TAU


class ExponentialFamily(ObservationStream):
    """The base of the conjugate models. Subclass it for a family of your own.

    A prior is pseudo-observations `(tau, nu)`, rows add their sufficient statistics to them, and the evidence is a
    ratio of normalisers. A subclass passes its parameters to `__init__` by name, and defines `prior`, `statistics`,
    `log_normaliser` and `distribution`, and `in_support` if not every finite number will do. In all of them
    `tau` and `nu` may have a leading axis of keys.

    Queries take `keys=` to select (one key gives no leading axis, and an unseen key gets the prior), and `time=` if
    the model has a half life.

    Parameters
    ----------
    decay : float, optional
        Each of a key's events discounts its past by this factor.
    half_life : number or duration, optional
        A row's weight halves over this much `time`. Either way the prior is never forgotten.
    missing : "raise" or "drop"
    """

    _learned_prior = False  # by `fit_prior`, which flatters the evidence

    def __init__(
        self, *, decay: float | None = None, half_life: Any = None, missing: Missing = "raise", **parameters: Any
    ) -> None:
        if unknown := parameters.keys() - inspect.signature(type(self)).parameters.keys():
            raise TypeError(f"{type(self).__name__} has no parameter {min(unknown)!r}.")
        super().__init__(decay, half_life, missing)
        self.parameters = parameters  # the prior's; `fit_prior` replaces them

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, parameter in inspect.signature(cls).parameters.items():
            own = parameter.kind != parameter.VAR_KEYWORD and name not in ("decay", "half_life", "missing")
            if own and not hasattr(cls, name):
                setattr(cls, name, property(lambda self, name=name: self.parameters[name]))  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._parameters().items())})"

    # What a family defines, with `statistics` and `in_support`.

    def prior(self) -> tuple[Any, Any]:
        """The prior's `tau`, a number or a vector, and `nu`."""
        raise NotImplementedError

    def log_normaliser(self, tau: Any, nu: Any) -> Any:
        """The log of the integral of the unnormalised prior with these pseudo-observations."""
        raise NotImplementedError

    def distribution(self, tau: Any, nu: Any) -> Any:
        """The parameter's distribution, as a frozen one of scipy.stats."""
        raise NotImplementedError

    def predictive_distribution(self, tau: Any, nu: Any, **extras: Any) -> Any:
        """The next observation's distribution. Optional, like the next two."""
        raise NotImplementedError(f"{type(self).__name__} defines no predictive_distribution.")

    def mode_of(self, tau: Any, nu: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no mode_of.")

    def mle_of(self, tau: Any, nu: Any) -> Any:
        """The maximum-likelihood estimate, from the data's own `tau` and `nu`."""
        raise NotImplementedError(f"{type(self).__name__} defines no mle_of.")

    # Freezing a scipy distribution takes most of a millisecond, so the built-in families replace these.

    def _mean(self, tau: Any, nu: Any) -> Any:
        return self.distribution(tau, nu).mean()

    def _var(self, tau: Any, nu: Any) -> Any:
        return self.distribution(tau, nu).var()

    def _draw(self, tau: Any, nu: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return self.distribution(tau, nu).rvs(shape, random_state=rng)

    def _marginal(self, tau: Any, nu: Any) -> Any:
        """The univariate distributions that `prob_best` compares."""
        return self.distribution(tau, nu)

    def _before_and_after(self, keys: Any) -> tuple[Any, Any]:
        """The prior's marginals, and the posterior's."""
        records = self._chosen(keys, None)
        return self._marginal(*self._updated(np.zeros(records.shape[-1]))), self._marginal(*self._updated(records))

    def _interval(self, tau: Any, nu: Any, level: float) -> Any:
        return self._marginal(tau, nu).interval(level)

    def _fitted_prior(self, records: Array) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} cannot learn its prior.")

    def _strength(self, tau: Any, nu: Any) -> Any:
        """How much data these amount to."""
        return nu

    def _log_hyperprior(self, records: Array, shares: Array) -> float:
        """Of this prior, less a constant, for distinct records that these shares of the keys have."""
        return against_strength(self._strength(*self._updated(records)), shares) + against_spikes(self.prior()[0])

    # Records.

    def _parameters(self) -> dict[str, Any]:
        return {**self.parameters, **self._settings(), "missing": self.missing}

    def _shape(self, schema: Schema) -> tuple[int, int]:
        return 0, TAU + np.size(self.prior()[0])

    def _data(self, records: Array) -> tuple[Any, Any]:
        return records[..., TAU:] if np.ndim(self.prior()[0]) else records[..., TAU], records[..., NU]

    def _updated(self, records: Array) -> tuple[Any, Any]:
        (tau, nu), (more_tau, more_nu) = self.prior(), self._data(records)
        return tau + more_tau, nu + more_nu

    def _evidence(self, records: Array) -> Any:
        before, after = self._updated(np.zeros(records.shape[-1])), self._updated(records)
        return self.log_normaliser(*after) - self.log_normaliser(*before) + self._log_base(records)

    def _log_base(self, records: Array) -> Any:
        return records[..., LOG_BASE]

    def fit_prior(self) -> Self:
        """Replace the prior by the one under which all the keys' data is likeliest (empirical Bayes).

        A weak hyperprior keeps it from being stronger than the data can support, as when a few keys look alike.
        """
        records, stacked = self._select(None, None)
        records = records[(records[:, WEIGHT] > 0) & (self._strength(*self._data(records)) > 0)]
        if not stacked or len(records) < 2:
            raise ValueError("fit_prior needs data for at least two keys.")
        self.parameters, self._learned_prior = self._fitted_prior(records), True
        return self

    def merge(self, other: Self) -> Self:
        """A new model of both sets of rows, with keys aligned. The prior counts once."""
        result = super().merge(other)
        result._learned_prior = self._learned_prior or other._learned_prior
        return result

    def _export(self) -> dict[str, Any] | None:
        state = super()._export()
        return state and {**state, "learned_prior": self._learned_prior}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._learned_prior = bool(state["learned_prior"])

    # Queries.

    def mean(self, *, keys: Any = None, time: Any = None) -> Any:
        """The parameter's posterior mean."""
        return self._mean(*self._updated(self._chosen(keys, time)))

    def var(self, *, keys: Any = None, time: Any = None) -> Any:
        """The parameter's posterior variance, entry by entry."""
        return self._var(*self._updated(self._chosen(keys, time)))

    def mode(self, *, keys: Any = None, time: Any = None) -> Any:
        """The parameter's most probable value; NaN where there is no single one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.mode_of(*self._updated(self._chosen(keys, time)))

    def mle(self, *, keys: Any = None, time: Any = None) -> Any:
        """The maximum-likelihood estimate, which ignores the prior; NaN with no data."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.mle_of(*self._data(self._chosen(keys, time)))

    def interval(self, level: float = 0.95, *, keys: Any = None, time: Any = None) -> Any:
        """The lower and upper ends of the equal-tailed posterior interval."""
        check_level(level)
        return self._interval(*self._updated(self._chosen(keys, time)), level)

    def sample(self, size: int | None = None, rng: Any = None, *, keys: Any = None, time: Any = None) -> Any:
        """Posterior draws of the parameter, on a new first axis unless `size` is None."""
        records = self._chosen(keys, time)
        shape = records.shape[:-1] if size is None else (size, *records.shape[:-1])
        return self._draw(*self._updated(records), shape, np.random.default_rng(rng))

    def posterior(self, *, keys: Any = None, time: Any = None) -> Any:
        """The parameter's posterior, as a frozen scipy.stats distribution."""
        return self.distribution(*self._updated(self._chosen(keys, time)))

    def predictive(self, *, keys: Any = None, time: Any = None, **extras: Any) -> Any:
        """The next observation's distribution, as a frozen one of scipy.stats."""
        return self.predictive_distribution(*self._updated(self._chosen(keys, time)), **extras)

    def prob_best(self, *, keys: Any = None, time: Any = None) -> Array:
        """Each key's posterior probability of having the largest parameter, by quadrature."""
        records = self._chosen(keys, time)
        if records.ndim != 2 or not len(records):
            raise ValueError("prob_best compares keys, so it needs a model with keys, or a list of them.")
        return chance_of_largest(self._marginal(*self._updated(records)))


def positive(**parameters: Any) -> dict[str, Any]:
    for name, value in parameters.items():
        if not isinstance(value, NUMBER) or not 0 < value < math.inf:
            raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return {name: float(value) for name, value in parameters.items()}


def is_count(x: Any) -> Any:
    return (x >= 0) & (x == np.floor(x))
