"""Single events. A sound one becomes a plain row; anything else is handed on as a batch of one, which explains it."""

import functools
import math
from collections.abc import Hashable
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np

from .containers import Array
from .schema import Schema

FLOAT64 = np.dtype(float)


def _is_mapping(x: Any) -> bool:
    return type(x) is not np.ndarray and hasattr(x, "keys")  # a dict, or a row of a pandas table


def _by_name(x: Any, schema: Schema | None) -> Any:
    """A named tuple whose fields include the model's columns is a mapping."""
    named = hasattr(x, "_fields") and schema and schema.names and set(schema.names) <= set(x._fields)
    return x._asdict() if named else x


def holds(x: Any, schema: Schema | None, argument: str) -> bool:
    """Does the event have the column that the model knows as this argument?"""
    names, x = schema.roles.get(argument, []) if schema else [], _by_name(x, schema)
    return bool(names) and _is_mapping(x) and all(name in x for name in ([names] if isinstance(names, str) else names))


@functools.lru_cache(64)
def _terms_by_value(schema: Schema) -> list[tuple[Hashable, int, dict[Any, int] | None]]:
    """Each column's name and first term and, if it has levels, their terms. The reference gets a spare one."""
    columns: list[Any] = []
    for name, place in schema.places().items():
        levels = schema.levels[name].tolist() if name in schema.levels else None
        terms = levels and dict(zip(reversed(levels), [*reversed(place), schema.features], strict=False))
        columns.append(
            (name, place.start, terms if levels is None or schema.levels[name].dtype.kind not in "mM" else {})
        )
    return columns


def _with_levels(x: Any, schema: Schema) -> list[Any] | None:
    row = [0.0] * (schema.features + 1)
    try:
        for name, first, terms in _terms_by_value(schema):
            if terms is None:
                row[first] = x[name]
            else:
                row[terms[x[name]]] = 1.0
    except (KeyError, TypeError):  # a new level
        return None
    return row[:-1]


@functools.lru_cache(64)
def _packer(names: tuple[Hashable, ...]) -> tuple[Any, Any]:
    return itemgetter(*names, names[0]), Struct(f"{len(names) + 1}d").pack  # one more, so that it is always a tuple


def plain_row(x: Any, schema: Schema) -> Array | None:
    """`as_row` for the usual dict of numbers, in a third of the time."""
    if type(x) is not dict or not schema.names or len(x) != len(schema.names) or schema.levels or schema.formula:
        return None
    get, pack = _packer(schema.names)
    try:
        return np.frombuffer(pack(*values), FLOAT64, len(x)) if math.hypot(*(values := get(x))) < 1e300 else None
    except (KeyError, TypeError, OverflowError):
        return None


def as_row(x: Any, schema: Schema) -> Array | None:
    """The event's finite features, in the model's order, or None."""
    if (row := plain_row(x, schema)) is not None:
        return row
    x = _by_name(x, schema)
    if schema.formula or (schema.levels and not _is_mapping(x)):
        return None
    if _is_mapping(x):
        if schema.names is None or len(x) != len(schema.names) or any(name not in x for name in schema.names):
            return None
        x = _with_levels(x, schema) if schema.levels else [x[name] for name in schema.names]
    try:
        row = np.asarray(x)
    except ValueError:
        return None
    if row.dtype.kind not in "biuf" or row.size != schema.features or row.ndim > 1 or isinstance(x, np.ma.MaskedArray):
        return None
    row = row.astype(float).reshape(-1)
    return row if sum(map(abs, row.tolist())) < 1e300 else None


def one_row(x: Any, schema: Schema | None) -> Any:
    """The event as a batch's X."""
    if _is_mapping(x := _by_name(x, schema)):
        if schema and schema.names is None and isinstance(x, dict):
            raise ValueError("x names its features, but this model was started on rows without names.")
        import pandas as pd

        return pd.DataFrame([dict(x)])
    if isinstance(x, np.ndarray):
        return np.atleast_1d(x)[None]
    return [x] if hasattr(x, "__len__") and not isinstance(x, str) else [[x]]


def one_value(value: Any) -> Any:
    """The event's label, key or time as a batch's, in a form that cannot be taken for the name of a column."""
    return None if value is None else np.array([value], object) if isinstance(value, str) else [value]
