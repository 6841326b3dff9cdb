"""A family with its link: what it allows of y, and how the kernels are to treat it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastprob_kernels import links
from fastprob_kernels.families import (
    BINOMIAL,
    GAMMA,
    GAUSSIAN,
    INVERSE_GAUSSIAN,
    MULTINOMIAL,
    NEGATIVE_BINOMIAL,
    POISSON,
    STUDENT,
    TWEEDIE,
)
from fastprob_kernels.links import CLOGLOG, IDENTITY, INVERSE, INVERSE_SQUARED, LOG, LOGIT, PROBIT

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, check_values
from ..families import NegativeBinomial, StudentT, Tweedie

_NAMED = {  # kind, power, default link
    "gaussian": (GAUSSIAN, 0.0, IDENTITY),
    "binomial": (BINOMIAL, 0.0, LOGIT),
    "poisson": (POISSON, 1.0, LOG),
    "gamma": (GAMMA, 2.0, LOG),
    "inverse_gaussian": (INVERSE_GAUSSIAN, 3.0, INVERSE_SQUARED),
}
_POWERS = {0.0: GAUSSIAN, 1.0: POISSON, 2.0: GAMMA, 3.0: INVERSE_GAUSSIAN}
_NATURAL_LINKS = {
    GAUSSIAN: IDENTITY,
    BINOMIAL: LOGIT,
    MULTINOMIAL: LOGIT,
    POISSON: LOG,
    GAMMA: INVERSE,
    INVERSE_GAUSSIAN: INVERSE_SQUARED,
}
MEANS: dict[int, Callable[[Array], Any]] = {
    IDENTITY: np.asarray,
    LOG: np.exp,
    INVERSE: np.reciprocal,
    INVERSE_SQUARED: lambda eta: 1 / np.sqrt(eta),
    LOGIT: special.expit,
    PROBIT: special.ndtr,
    CLOGLOG: lambda eta: -np.expm1(-np.exp(eta)),
}


class Likelihood(NamedTuple):
    kind: int
    link: int
    power: float = 0.0  # or Student's degrees of freedom
    theta: float | None = None
    dispersed: bool = False  # the dispersion is estimated from Pearson's statistic

    @staticmethod
    def of(family: Any, link: Any) -> "Likelihood":
        theta = None
        if isinstance(family, str) and family in _NAMED:
            kind, power, default = _NAMED[family]
        elif isinstance(family, Tweedie):
            kind, power, default = _POWERS.get(family.power, TWEEDIE), family.power, LOG if family.power else IDENTITY
        elif isinstance(family, NegativeBinomial):
            kind, power, default, theta = NEGATIVE_BINOMIAL, 1.0, LOG, family.theta
        elif isinstance(family, StudentT):
            kind, power, default = STUDENT, family.dof, IDENTITY
        else:
            raise ValueError(
                f"family must be one of {', '.join(map(repr, _NAMED))}, or an instance of fastprob.families.Tweedie, "
                f"NegativeBinomial or StudentT, not {family!r}."
            )
        if link is not None and not (isinstance(link, str) and link in links.NAMES):
            raise ValueError(f"link must be None or one of {', '.join(map(repr, links.NAMES))}, not {link!r}.")
        dispersed = isinstance(family, Tweedie) or kind in (GAUSSIAN, GAMMA, INVERSE_GAUSSIAN)
        return Likelihood(kind, default if link is None else links.NAMES.index(link), power, theta, dispersed)

    @property
    def estimates_shape(self) -> bool:
        return self.kind == STUDENT or (self.kind == NEGATIVE_BINOMIAL and self.theta is None)

    @property
    def shape(self) -> float:
        """As the kernels hold it, or NaN if it is to be estimated."""
        return self.theta**-0.5 if self.theta else math.nan

    @property
    def signed(self) -> bool:
        return self.kind in (GAUSSIAN, STUDENT)

    @property
    def has_zeros(self) -> bool:
        """Is a y of zero the lower end of the range, and in it?"""
        return not self.signed and self.power < 2

    def settings(self) -> dict[str, Any]:
        """Its fields of the kernels' `Problem`."""
        return {
            "kind": self.kind,
            "link": self.link,
            "power": self.power,
            "bottom": 0.0 if self.has_zeros and self.link in (LOG, LOGIT, PROBIT, CLOGLOG) else math.nan,
            "top": 1.0 if self.kind == BINOMIAL and self.link >= LOGIT else math.nan,
            "natural": _NATURAL_LINKS.get(self.kind) == self.link,
            "free_shape": self.estimates_shape,
        }

    def mean(self, eta: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.allowed(MEANS[self.link](eta))

    @property
    def _highest(self) -> float:
        return 1.0 if self.kind == BINOMIAL else math.inf

    def allowed(self, mean: Array) -> Array:
        """NaN in place of means that the family cannot have."""
        if self.signed or self.link >= LOGIT or (self.link == LOG and self.kind != BINOMIAL):
            return mean
        return np.where((mean < 0) | (mean > self._highest), np.nan, mean)

    def nearest_mean(self, eta: Array, centre: Array) -> Array:
        """For eta near a `centre`. Past the end of the link's or the family's range, the mean stays at that end."""
        if self.link in (INVERSE, INVERSE_SQUARED):
            eta = np.where(eta * centre < 0, 0.0 * centre, eta)
        with np.errstate(all="ignore"):
            mean: Array = MEANS[self.link](eta)
        return mean if self.signed else np.clip(mean, 0.0, self._highest) + 0.0 * np.minimum(self.mean(centre), 1)

    def mean_interval(self, eta: Array, reach: Array) -> tuple[Array, Array]:
        ends = self.nearest_mean(eta - reach, eta), self.nearest_mean(eta + reach, eta)
        return np.minimum(*ends), np.maximum(*ends)

    def outside(self, y: Any) -> Any:
        """Which values are numbers outside the family's range."""
        if self.signed:
            return np.zeros(np.shape(y), bool)
        return (y < 0 if self.has_zeros else y <= 0) | (y > self._highest)

    def check_range(self, batch: Batch, y: Numeric, *others: Numeric) -> None:
        """Rows that are left out may hold any finite y."""
        chunks = [] if self.signed else [chunk for chunk in y.blocks[0] if len(chunk)]
        if not any(self.outside(end.reduce(chunk)) for chunk in chunks for end in (np.fmin, np.fmax)):
            return
        check_values(y, batch.drop)
        values = y.to_numpy()
        if (bad := self.outside(values) & batch.present(y, *others)).any():
            allowed = "at least 0" if self.has_zeros else "above 0"
            if self.kind == BINOMIAL:
                allowed = "a proportion in [0, 1]; for counts, divide by the trials and pass those as sample_weight"
            row = bad.argmax()
            raise ValueError(f"y is {float(values[row]):g} in row {row}, but for this family it must be {allowed}.")


LOGISTIC, SOFTMAX = Likelihood(BINOMIAL, LOGIT), Likelihood(MULTINOMIAL, LOGIT)
