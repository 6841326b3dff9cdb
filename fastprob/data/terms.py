"""A table's features as an estimator's terms."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import levels
from .containers import Array, Column
from .levels import Categorical, check_text, is_categorical
from .numeric import Numeric, check_values, from_columns
from .schema import Schema


class Coding(NamedTuple):
    """What an estimator says about its terms."""

    formula: str | None
    every_level: bool  # a penalty holds them all, so none need be the reference
    centred: bool
    unseen: str
    partial: bool  # these rows are one partition of many


class Features:
    """The columns of numbers, and the categorical ones. Those `declared` are categorical whatever their dtype."""

    def __init__(
        self, columns: list[Column], rows: int, schema: Schema | None, declared: frozenset[str], drop: bool
    ) -> None:
        self.drop, self.categoricals = drop, dict[Hashable, Categorical]()
        for column in columns:
            if column.name in schema.levels if schema else column.name in declared or is_categorical(column):
                self.categoricals[column.name] = Categorical(column, drop, column.name in declared)
        self.numbers = from_columns([column for column in columns if column.name not in self.categoricals], "X", rows)

    def nulls(self) -> Array:
        null = self.numbers.nulls() if self.drop else np.zeros(self.numbers.shape[0], bool)
        for column in self.categoricals.values():
            if column.null_row is not None:
                null |= column.nulls()
        return null

    def _levels(self, schema: Schema, present: Array | None) -> dict[Hashable, Array]:
        """Those of the `present` rows. Text is checked when the schema has none of its levels yet."""
        for name, column in self.categoricals.items():
            if not (column.declared or len(schema.levels.get(name, ()))):
                if len(column.values) and not isinstance(column.values[0], str):
                    raise ValueError(f"{column.label} was text, though all null, in earlier rows; give it one dtype.")
                check_text(column.label, column.values, column.rows)
        return {name: column.levels(present) for name, column in self.categoricals.items()}

    def learn(self, schema: Schema, coding: Coding, present: Array | None) -> tuple[Numeric, Schema]:
        """X, and the schema with any new levels. Rows that are not `present` bring none."""
        if schema.formula:
            from . import formula

            null = formula.null_rows(self, schema.formula, present)
            present = ~null if present is None else present & ~null
            found = self._levels(schema, None if present.all() else present)
            schema = schema if schema.formula["terms"] else replace(schema, levels=found, features=0)
            return formula.encode(self, schema, "fixed", null, present, coding.partial)[:2]
        for column in self.categoricals.values():
            if column.null_row is not None and present is not None:
                present &= ~column.nulls()
        found = self._levels(schema, present)
        if not schema.levels:
            contrasts = levels.with_reference(found, coding.every_level, coding.centred)
            schema = replace(schema, levels=found, contrasts=contrasts)
            schema.features = schema.count_terms()
        schema = schema.with_levels(found)
        return levels.encode(self.numbers, self.categoricals, schema, "ignore")[0], schema

    def read(self, schema: Schema, unseen: str) -> tuple[Numeric, bool]:
        """X, and whether its null rows are to be passed over, as those of an unseen level may be."""
        if schema.formula:
            from . import formula

            null = formula.null_rows(self, schema.formula, None)
            X, _, voided = formula.encode(self, schema, unseen, null, None, False)
        else:
            X, voided = levels.encode(
                self.numbers, self.categoricals, schema, unseen, ~self.nulls() if self.drop else None
            )
            if voided and not self.drop:
                check_values(self.numbers, drop=False)
        return X, self.drop or voided
