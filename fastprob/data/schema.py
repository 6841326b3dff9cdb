"""What a model remembers of its first rows, and later calls must agree with."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .containers import Array
from .keys import comparable


def _texts(levels: Array) -> Array:
    """A date goes without its time of day, if it has none."""
    return np.datetime_as_string(levels, "auto") if levels.dtype.kind == "M" else levels


@dataclass(slots=True, eq=False)
class Schema:
    features: int  # the number of terms; 0 if the model checks that itself
    names: tuple[Hashable, ...] | None  # of the columns that they come from
    roles: dict[str, str | list[str]]  # arguments that were given as column names
    grouped: bool
    key_names: tuple[Hashable, ...] = ()  # of several key columns
    outputs: tuple[Hashable, ...] = ()  # the columns of a 2-D y: their names, or positions
    levels: dict[Hashable, Array] = field(default_factory=dict)  # of each categorical column, sorted
    contrasts: tuple[Hashable, ...] = ()  # the categorical columns whose first level has no term
    formula: dict[str, Any] | None = None  # see the module of that name

    @property
    def width(self) -> int:
        """Of [X, y]."""
        return self.features + (len(self.outputs) or 1)

    @property
    def expands(self) -> bool:
        """Are the terms anything other than the columns themselves?"""
        return bool(self.levels or self.formula)

    def levels_with_terms(self, name: Hashable) -> Array:
        return self.levels[name][int(name in self.contrasts) :]

    def places(self) -> dict[Hashable, range]:
        """The terms that come from each column."""
        places, at = {}, 0
        for name in self.names or ():
            count = len(self.levels_with_terms(name)) if name in self.levels else 1
            places[name], at = range(at, at + count), at + count
        return places

    def terms(self) -> list[str]:
        if self.formula:
            return list(self.formula["terms"])
        if self.names is None:
            return [f"x{j}" for j in range(self.features)]
        return [
            term
            for name in self.names
            for term in (
                [f"{name}[{level}]" for level in _texts(self.levels_with_terms(name))]
                if name in self.levels
                else [str(name)]
            )
        ]

    def count_terms(self) -> int:
        return sum(map(len, self.places().values()))

    def united_levels(self, levels: dict[Hashable, Array]) -> dict[Hashable, Array]:
        return {
            name: np.union1d(*comparable(known, levels[name], f"Column {name!r} of X"))
            for name, known in self.levels.items()
        }

    def with_levels(self, levels: dict[Hashable, Array]) -> "Schema":
        """With these levels as well as its own. It is this very schema if none is new."""
        united = self.united_levels(levels)
        if all(len(united[name]) == len(known) for name, known in self.levels.items()):
            return self
        wider = replace(self, levels=united)
        wider.features = wider.count_terms()
        return wider
