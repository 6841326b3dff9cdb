"""An argument that gives a number for each of several named things, in order or by name."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .containers import Array


def one_for_each(given: Any, names: list[Hashable], argument: str, things: str) -> Array:
    """In the order of `names`. It is empty if they are not numbers, for the caller to say what it needs."""
    if hasattr(given, "keys"):
        if set(given.keys()) != set(names):
            raise ValueError(f"{argument} names {list(given.keys())}, but the {things} are {names}.")
        given = [given[name] for name in names]
    try:
        return np.array(given, float)
    except (TypeError, ValueError):
        return np.empty(0)
