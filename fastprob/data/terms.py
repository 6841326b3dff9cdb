"""A table's features as an estimator's terms."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .containers import Array, Series
from .levels import Categorical, check_text, encode, is_categorical
from .numeric import Numeric, check_values, from_columns
from .schema import Schema


class Coding(NamedTuple):
    """What an estimator says about its terms."""

    formula: str | None
    every_level: bool  # a penalty holds them all, so none need be the reference
    centred: bool
    unseen: str


def split_columns(
    columns: list[Series], rows: int, schema: Schema | None, drop: bool
) -> tuple[Numeric, dict[Hashable, Categorical]]:
    """The columns of numbers, and the others."""
    coded = [column for column in columns if (column.name in schema.levels if schema else is_categorical(column))]
    categoricals: dict[Hashable, Categorical] = {column.name: Categorical(column, drop) for column in coded}
    return from_columns([column for column in columns if column.name not in categoricals], "X", rows), categoricals


def with_terms(
    numbers: Numeric,
    categoricals: dict[Hashable, Categorical],
    schema: Schema,
    coding: Coding,
    usable: Callable[[], Array | None] | None,
    drop: bool,
) -> tuple[Numeric, Schema, bool]:
    """X, the schema with any new levels, and whether to drop null rows. Levels are learned from the `usable` rows."""
    if usable is None:
        X, voided = encode(numbers, categoricals, schema, coding.unseen)
        if voided and not drop:
            check_values(numbers, drop=False)
        return X, schema, drop or voided
    present = usable()
    for column in categoricals.values():
        if column.null_row is not None and present is not None:
            present &= ~column.nulls()
    levels = {name: column.levels(present) for name, column in categoricals.items()}
    if not schema.levels:
        for column in categoricals.values():
            if not column.declared:
                check_text(column.label, column.values, column.rows)
        contrasts = () if coding.every_level else tuple(levels)[not coding.centred :]
        schema = replace(schema, levels={name: np.empty(0, object) for name in levels}, contrasts=contrasts)
        schema.features = numbers.shape[1]
    schema = schema.with_levels(levels)
    return encode(numbers, categoricals, schema, "zero")[0], schema, drop
