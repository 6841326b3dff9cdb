"""Fixed: a hypothesis that leaves nothing to learn."""

import os
from typing import Any, NamedTuple

import numpy as np

from ..data.batch import Missing
from ..data.containers import Array
from ..data.schema import Schema
from ..distributions import is_discrete
from .observations import ObservationStream
from .sums import LOG_BASE, NU, TAU


class Fixed(ObservationStream):
    """A model with no unknown parameter, such as a fair coin, for `compare` to weigh against others.

    It is a stream like the conjugate families, with `update`, `learn_one`, `count`, `merge` and `save`.
    An observation that the distribution rules out is not an error: it makes `log_evidence()` minus infinity.

    Parameters
    ----------
    distribution : a frozen scipy.stats distribution of one number
        To be saved, it must be one that scipy.stats has by name, or a table made by `rv_discrete(values=...)`.
    missing : "raise" or "drop"
    """

    def __init__(self, distribution: Any, *, missing: Missing = "raise") -> None:
        super().__init__(None, None, missing)
        self.distribution = _checked(_rebuilt(*distribution) if isinstance(distribution, tuple) else distribution)

    def __repr__(self) -> str:
        if (recipe := _recipe(self.distribution)) is None:
            return f"Fixed({type(self.distribution.dist).__name__})"
        return f"Fixed({recipe.name}({', '.join(f'{name}={value!r}' for name, value in recipe.arguments.items())}))"

    def _parameters(self) -> dict[str, Any]:
        return {"distribution": _recipe(self.distribution) or self.distribution, "missing": self.missing}

    def _shape(self, schema: Schema) -> tuple[int, int]:
        return 0, TAU + 1

    def statistics(self, x: Any, **extras: Any) -> tuple[Any, Any, Any]:
        """Sums must stay finite, so `tau` counts the infinite densities and `nu` the impossible observations."""
        with np.errstate(all="ignore"):
            logs = self.distribution.logpmf(x) if is_discrete(self.distribution) else self.distribution.logpdf(x)
        return ~(logs < np.inf), ~(logs > -np.inf), np.where(np.isfinite(logs), logs, 0.0)

    def _evidence(self, records: Array) -> Any:
        impossible, infinite = records[..., NU] > 0, records[..., TAU] > 0
        cases = [impossible & infinite, impossible, infinite]
        return np.select(cases, [np.nan, -np.inf, np.inf], records[..., LOG_BASE])[()]

    def predictive(self, *, keys: Any = None) -> Any:
        """The distribution itself, which is the same for every key."""
        return self.distribution

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for `fastprob.load`. The file holds the distribution's name and parameters."""
        if _recipe(self.distribution) is None:
            raise ValueError(
                f"Cannot save {self!r}: a file holds no code, so the distribution must be one that scipy.stats has by "
                "name. Use pickle for this one."
            )
        super().save(path)


class _Recipe(NamedTuple):
    name: str
    arguments: dict[str, Any]


def _recipe(distribution: Any) -> _Recipe | None:
    """The same however the parameters were spelled, so that equal distributions merge."""
    from scipy import stats

    family = distribution.dist
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0} | ({} if is_discrete(distribution) else {"scale": 1})
    given |= dict(zip(names, distribution.args, strict=False)) | distribution.kwds
    arguments = {name: np.asarray(given[name]).tolist() for name in names if name in given}
    if hasattr(family, "xk"):
        return _Recipe("rv_discrete", {"values": [(family.xk + given["loc"]).tolist(), family.pk.tolist()]})
    known = getattr(stats, family.name, None)
    named = type(known) is type(family) and (known.a, known.b) == (family.a, family.b)  # type: ignore[union-attr]
    return _Recipe(family.name, arguments) if named else None


def _rebuilt(name: Any = None, arguments: Any = None, *_: Any) -> Any:
    """A file chooses the name, so nothing but a distribution may be called."""
    from scipy import stats

    if name == "rv_discrete":
        return stats.rv_discrete(values=arguments["values"])
    family = getattr(stats, str(name), None)
    return family(**arguments) if isinstance(family, stats.rv_continuous | stats.rv_discrete) else name


def _checked(distribution: Any) -> Any:
    from scipy import stats

    families = stats.rv_continuous | stats.rv_discrete
    if isinstance(distribution, families) and not distribution.numargs:
        distribution = distribution()
    if not isinstance(getattr(distribution, "dist", None), families):
        raise ValueError(
            "distribution must be a frozen scipy.stats distribution of one number, such as scipy.stats.bernoulli(0.5), "
            f"not {distribution!r}."
        )
    bottom, _ = distribution.support()
    if np.ndim(bottom):
        raise ValueError(f"distribution must be a single one, but its parameters have shape {np.shape(bottom)}.")
    if np.isnan(bottom):
        raise ValueError(f"distribution has parameters that scipy.stats.{distribution.dist.name} does not allow.")
    values = np.nan_to_num(np.append(getattr(distribution.dist, "xk", 0), bottom))
    if is_discrete(distribution) and (values % 1).any():
        raise ValueError("A discrete distribution must be on whole numbers; give its values as codes.")
    return distribution
