"""Refusing evidence that cannot be compared: of different data, or with different arbitrary factors."""

from collections.abc import Hashable
from itertools import combinations, permutations
from typing import Any

import numpy as np

from ..data.containers import Array
from ..data.keys import comparable, find, show
from .evidence import Evidence

_SAME_DATA = "Evidence compares models of the same data."


def where(keys: Array | None, marked: Array) -> str:
    """Which groups a message is about."""
    if keys is None:
        return ""
    others = f" (and {marked.sum() - 1:,} more)" if marked.sum() > 1 else ""
    return f" for the key {show(keys[marked.argmax()])}{others}"


def require_comparable(evidence: dict[Hashable, Evidence]) -> None:
    for require in (_require_same_keys, _require_same_size, _require_same_kind, _require_same_values):
        for ours, theirs in combinations(evidence.values(), 2):
            require(ours, theirs)
    for ours, theirs in permutations(evidence.values(), 2):
        _require_shared(ours, theirs)


def _differ(ours: Any, theirs: Any) -> bool:
    return ours is not None and theirs is not None and bool(ours != theirs)


def _require_same_keys(ours: Evidence, theirs: Evidence) -> None:
    if ours.keys is None or theirs.keys is None:
        if ours.keys is not theirs.keys:
            keyed, plain = (theirs, ours) if ours.keys is None else (ours, theirs)
            raise ValueError(f"{keyed.name!r} has keys and {plain.name!r} has none; give them the same by=.")
        return
    if _differ(ours.key_columns, theirs.key_columns):
        raise ValueError(
            f"{ours.name!r} takes its keys from {ours.key_columns}, and {theirs.name!r} from {theirs.key_columns}; "
            "give them the same by=."
        )
    if np.array_equal(*comparable(ours.keys, theirs.keys, repr(theirs.name))):
        return
    for name, keys, other, known in (
        (ours.name, ours.keys, theirs.name, theirs.keys),
        (theirs.name, theirs.keys, ours.name, ours.keys),
    ):
        if (absent := find(known, keys) < 0).any():
            raise ValueError(f"{name!r} saw rows{where(keys, absent)}, and {other!r} saw none; their keys must match.")


def _refuse_where(unequal: Array, ours: Evidence, theirs: Evidence, what: str, one: Array, other: Array) -> None:
    if unequal.any():
        raise ValueError(
            f"{ours.name!r} and {theirs.name!r} saw {what}{where(ours.keys, unequal)}: {one[unequal][0]:.12g} and "
            f"{other[unequal][0]:.12g}. {_SAME_DATA}"
        )


def _require_same_size(ours: Evidence, theirs: Evidence) -> None:
    def require(what: str, one: Any, other: Any, concerned: Any) -> None:
        unequal = concerned & ~np.isclose(one, other, rtol=1e-11, atol=0)
        _refuse_where(unequal, ours, theirs, f"different {what}", one, other)

    if ours.repeats is None or theirs.repeats is None:
        return
    unknown = np.isnan(ours.repeats + theirs.repeats)
    weighted = ~unknown & ((ours.repeats != ours.rows) | (theirs.repeats != theirs.rows))
    require("numbers of rows", ours.rows, theirs.rows, ~weighted)
    require("total weights", ours.repeats, theirs.repeats, weighted)
    if ours.trials is not None and theirs.trials is not None:
        require("numbers of trials", ours.trials, theirs.trials, ~np.isnan(ours.trials + theirs.trials))


def _may_be_stored(ours: Evidence, theirs: Evidence) -> bool:
    """Is one y a calculation, and the other a column that might hold its result?"""
    calculated, stored = (ours, theirs) if ours.sources else (theirs, ours)
    return bool(calculated.sources) and not stored.sources and calculated.sources.isdisjoint(stored.targets or ())


def _require_same_kind(ours: Evidence, theirs: Evidence) -> None:
    if _differ(ours.discrete, theirs.discrete):
        mass, density = (ours, theirs) if ours.discrete else (theirs, ours)
        raise ValueError(
            f"The evidence of {mass.name!r} is a probability mass, and that of {density.name!r} is a density, which "
            "depends on the data's units. They cannot be compared."
        )
    for what, one, other in (
        ("explain different numbers of columns", ours.outputs, theirs.outputs),
        ("explain different columns", ours.targets, None if _may_be_stored(ours, theirs) else theirs.targets),
        ("saw different classes", ours.classes, theirs.classes),
    ):
        if _differ(one, other):
            raise ValueError(f"{ours.name!r} and {theirs.name!r} {what}: {one} and {other}. {_SAME_DATA}")


def _require_same_values(ours: Evidence, theirs: Evidence) -> None:
    for what, one in ours.summaries.items():
        if other := theirs.summaries.get(what):
            unequal = np.abs(one.values - other.values) > one.slack + other.slack
            _refuse_where(unequal, ours, theirs, f"data with different {what}", one.values, other.values)


def _require_shared(ours: Evidence, theirs: Evidence) -> None:
    if alone := [part for part, detail in ours.arbitrary.items() if (part, detail) not in theirs.arbitrary.items()]:
        instead = " and ".join(part for part in theirs.arbitrary if part not in ours.arbitrary)
        raise ValueError(
            f"{ours.name!r} has {' and '.join(alone)}, which {theirs.name!r} does not share"
            f"{instead and f'; it has {instead}'}. A flat or learned prior leaves an arbitrary factor in the evidence, "
            "which cancels only if every model has it. State proper priors instead."
        )
