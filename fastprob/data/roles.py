"""Which of a table's columns are features, and which are y, weights, keys and the like."""

from collections.abc import Hashable
from typing import Any, TypeAlias

from .containers import Column, Table, as_argument
from .schema import Schema
from .terms import Coding

Roles: TypeAlias = dict[str, str | list[str]]


def _named(value: Any, table: Table, argument: str) -> str | list[str] | None:
    """The column name or names that an argument consists of, if that is what it is."""
    if isinstance(value, str):
        names = [value]
    elif (
        isinstance(value, list | tuple)
        and 0 < len(value) <= len(table.columns)
        and all(isinstance(v, str) for v in value)
    ):
        names = list(value)
        if len(names) == len(table) and not (set(names) <= set(table.columns) and len(set(names)) == len(names)):
            return None  # a value for each row
    else:
        return None
    _require(table, names, f"named in {argument}")
    return value if isinstance(value, str) else names


def _require(table: Table, names: Any, purpose: str) -> None:
    present = set(table.columns)
    if absent := [name for name in names if name not in present]:
        raise ValueError(f"X lacks {listing(absent)}, {purpose}. It has {listing(table.columns)}.")


def listing(names: Any) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"column{'s' * (len(names) != 1)} {', '.join(map(repr, names[:8]))}{more}"


def _as_list(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def take_roles(
    table: Table, columns: dict[str, Column], given: dict[str, Any], schema: Schema | None, learning: bool
) -> Roles:
    """The arguments that name columns, now or as before. In `given` they are replaced by those columns."""
    earlier, roles = schema.roles if schema else {}, {}
    for argument, value in given.items():
        if value is None and argument in earlier and (learning or set(_as_list(earlier[argument])) <= set(columns)):
            _require(table, _as_list(earlier[argument]), f"which was {argument} before")
            roles[argument] = earlier[argument]
        elif (names := _named(value, table, argument)) is not None:
            roles[argument] = names
    for argument, names in roles.items():
        given[argument] = as_argument(columns[names]) if isinstance(names, str) else table[names]
    return roles


def _others(columns: dict[str, Column], *roles: Roles) -> tuple[str, ...]:
    taken = {name for each in roles for names in each.values() for name in _as_list(names)}
    return tuple(name for name in columns if name not in taken)


def feature_names(
    table: Table, columns: dict[str, Column], roles: Roles, schema: Schema | None, learning: bool
) -> tuple[Any, ...]:
    features = _others(columns, roles, schema.roles if schema else {})
    if not schema or schema.names is None:
        return features
    _require(table, schema.names, "which the model was fitted with")
    known: set[Hashable] = set(schema.names)
    if learning and (extra := [name for name in features if name not in known]):
        raise ValueError(f"X has {listing(extra)}, which the model was not fitted with.")
    return schema.names


def take_formula(
    table: Table,
    columns: dict[str, Column],
    given: dict[str, Any],
    roles: Roles,
    known: dict[str, Any] | None,
    coding: Coding,
    learning: bool,
) -> tuple[dict[str, Any], tuple[Any, ...], frozenset[str]]:
    """The formula's state, its feature columns, and those that it declares categorical. Its left side is given as y."""
    from . import formula

    state = known or formula.begin(coding, tuple(map(str, _others(columns, roles))))
    left, right = formula.sides(state)
    _require(table, right.columns, "named in the formula")
    # A y that is given replaces a bare left side, unless the model is learning and can check one against the other.
    stands_in = (
        left and left.is_bare and given.get("y") is not None and not (learning and columns.keys() >= set(left.columns))
    )
    if left and "y" in given and not stands_in:
        _require(table, left.columns, "named in the formula")
        if not left.is_bare:
            y = formula.response(left, [columns[name] for name in left.columns], state["text"])
        else:
            y = as_argument(columns[left.columns[0]]) if len(left.columns) == 1 else table[list(left.columns)]
        if given["y"] is not None and not formula.same_values(given["y"], y):
            raise ValueError(
                f"y was given, but differs from the left side of {state['text']!r}; leave out one of them."
            )
        given["y"] = y
    return state, right.columns, right.categorical
