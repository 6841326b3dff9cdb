"""Fast probabilistic linear models: one huge model, or a million small ones."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .glm.logistic import LogisticRegression
    from .linear.regression import LinearRegression, Ridge
    from .moments import Moments
    from .parallel import get_num_threads, set_num_threads
    from .status import FitWarning

__all__ = [
    "FitWarning",
    "LinearRegression",
    "LogisticRegression",
    "Moments",
    "Ridge",
    "get_num_threads",
    "set_num_threads",
]

# Numba and scikit-learn take a second or two to import, so each name loads when it is first used.
_HOMES = {
    "FitWarning": "status",
    "LinearRegression": "linear.regression",
    "LogisticRegression": "glm.logistic",
    "Moments": "moments",
    "Ridge": "linear.regression",
    "get_num_threads": "parallel",
    "set_num_threads": "parallel",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastprob' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
