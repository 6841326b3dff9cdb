"""Priors for regression coefficients and noise. They are values: immutable, and equal if their numbers are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .data.containers import Array

__all__ = ["Gaussian", "GaussianMixture", "InverseGamma", "Jeffreys", "Laplace"]


def _frozen(value: Any, name: str) -> Any:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numeric, not {value!r}.") from None
    if array.ndim > 2 or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a finite number, vector or matrix.")
    array.flags.writeable = False
    return array if array.ndim else float(array)


def keep_positive(holder: object, *names: str) -> None:
    """Check these fields of a frozen dataclass, and make them floats."""
    for name in names:
        if np.ndim(value := _frozen(getattr(holder, name), name)) or not value > 0:
            raise ValueError(f"{name} must be a positive number, not {value!r}.")
        object.__setattr__(holder, name, value)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A Gaussian prior, on the coefficients' own scale.

    Parameters
    ----------
    mean : a number, a vector, or a row for each output
    precision : a number, a diagonal, or a positive semi-definite matrix; directions of zero precision are flat
    """

    mean: Any = 0.0
    precision: Any = 1.0

    def __post_init__(self) -> None:
        for name in ("mean", "precision"):
            object.__setattr__(self, name, _frozen(getattr(self, name), name))
        if np.ndim(self.precision) == 2:
            self.root(len(self.precision))
        elif np.any(self.precision < 0):
            raise ValueError("precision must not be negative.")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Gaussian)
            and np.array_equal(self.mean, other.mean)
            and np.array_equal(self.precision, other.precision)
        )

    def __hash__(self) -> int:
        return hash((np.shape(self.mean), np.shape(self.precision)))

    @property
    def size(self) -> int | None:
        """The number of coefficients, if the mean or precision says."""
        return next((np.shape(part)[-1] for part in (self.mean, self.precision) if np.ndim(part)), None)

    def root(self, size: int) -> Array:
        """U, with U'U the precision, and a row for each direction that is not flat. U is upper trapezoidal."""
        if any(np.ndim(part) and np.shape(part)[-1] != size for part in (self.mean, self.precision)):
            shapes = f"{np.shape(self.mean)} and {np.shape(self.precision)}"
            raise ValueError(f"The prior's mean and precision have shapes {shapes}, but there are {size} features.")
        if np.ndim(self.precision) < 2:
            diagonal = np.broadcast_to(self.precision, size)
            return np.diag(np.sqrt(diagonal))[diagonal > 0]
        scale = np.sqrt(np.abs(np.diagonal(self.precision)))
        scale[scale == 0] = 1.0
        if self.precision.shape != (size, size) or not np.allclose(
            unit := self.precision / np.outer(scale, scale), unit.T
        ):
            raise ValueError("A precision matrix must be square and symmetric.")
        values, vectors = np.linalg.eigh(unit)
        if values[0] < -1e-10:
            raise ValueError("A precision matrix must be positive semi-definite.")
        held = values > 1e-15 * size * values[-1]
        return np.asarray(np.linalg.qr(np.sqrt(values[held, None]) * vectors.T[held], mode="r") * scale)


@dataclass(frozen=True)
class GaussianMixture:
    """One of several `Gaussian` components holds, each with the probability in `weights`, which need not sum to one."""

    weights: tuple[float, ...]
    components: tuple[Gaussian, ...]

    def __post_init__(self) -> None:
        weights, components = _frozen(self.weights, "weights"), self.components
        if not isinstance(components, list | tuple) or not all(isinstance(part, Gaussian) for part in components):
            raise ValueError(f"components must be a list of fastprob.priors.Gaussian, not {components!r}.")
        if not components or np.shape(weights) != (len(components),) or not (weights > 0).all():
            raise ValueError(f"weights must be a positive number for each of the {len(components)} components.")
        object.__setattr__(self, "weights", tuple(weights.tolist()))
        object.__setattr__(self, "components", tuple(components))


@dataclass(frozen=True)
class Laplace:
    """Each slope has density proportional to exp(-abs(slope) / scale). The mode has exact zeros."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        keep_positive(self, "scale")


@dataclass(frozen=True)
class Jeffreys:
    """Density proportional to the root determinant of the Fisher information. The mode is Firth's estimate."""


@dataclass(frozen=True)
class InverseGamma:
    """A prior for a variance v, with density proportional to v ** (-shape - 1) * exp(-scale / v)."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        keep_positive(self, "shape", "scale")


KINDS = {kind.__name__: kind for kind in (Gaussian, GaussianMixture, InverseGamma, Jeffreys, Laplace)}


def is_flat(prior: Any) -> bool:
    """Does this prior, or list of them, pull no slope towards any value?"""
    if isinstance(prior, list | tuple):
        return all(map(is_flat, prior))
    return isinstance(prior, Jeffreys) or (isinstance(prior, Gaussian) and not np.any(prior.precision))


def parts_of(prior: Any) -> list[Any]:
    """A GLM's `prior`, as the list of those whose densities it multiplies."""
    return [] if prior is None else list(prior) if isinstance(prior, list | tuple) else [prior]
