"""The families of `GLM` that have a parameter. The others are given by name."""

import numbers
from dataclasses import dataclass

from .priors import keep_positive

__all__ = ["NegativeBinomial", "StudentT", "Tweedie"]


@dataclass(frozen=True)
class Tweedie:
    """Variance proportional to mean ** power. Between 1 and 2 it is positive with exact zeros, like claim totals."""

    power: float

    def __post_init__(self) -> None:
        if not isinstance(self.power, numbers.Real) or not (self.power == 0 or 1 <= self.power < float("inf")):
            raise ValueError(f"power must be 0, or a number from 1 up, not {self.power!r}.")
        object.__setattr__(self, "power", float(self.power))


@dataclass(frozen=True)
class NegativeBinomial:
    """Counts of variance mean + mean ** 2 / theta. With no theta, each model estimates its own."""

    theta: float | None = None

    def __post_init__(self) -> None:
        if self.theta is not None:
            keep_positive(self, "theta")


@dataclass(frozen=True)
class StudentT:
    """Noise with heavy tails, whose scale each model estimates. Fewer degrees of freedom resist outliers more."""

    dof: float = 4.0

    def __post_init__(self) -> None:
        keep_positive(self, "dof")


KINDS = {kind.__name__: kind for kind in (NegativeBinomial, StudentT, Tweedie)}
