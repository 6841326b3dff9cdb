"""The one way in: a call's arguments, matched with what the model has seen before and checked for shape."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from .containers import Array, Table, as_frame, check_alignment, named_columns
from .grouping import Grouping
from .keys import key_columns
from .numeric import Numeric, check_values, from_columns, is_sparse, numeric, sparse_numeric
from .roles import feature_names, listing, take_formula, take_roles
from .schema import Schema
from .terms import Coding, Features
from .times import read_times

Missing: TypeAlias = Literal["raise", "drop"]
MOST_ROWS = 2**32 - 1


def _match_keys(by: Any, known: tuple[Hashable, ...]) -> tuple[Any, tuple[Hashable, ...]]:
    """Several named key columns, in the order that the model knows them; and their names."""
    frame: Any = as_frame(by, "by")
    names = tuple(frame.columns) if frame is not None and len(frame.shape) == 2 and frame.shape[1] > 1 else ()
    if not (known and names) or names == known:
        return by, names
    if set(names) != set(known):
        raise ValueError(f"by has {listing(names)}, but the model's keys are {listing(known)}.")
    return frame[:, [names.index(name) for name in known]], known


class Batch:
    """One call's rows. `given` maps the other arguments' names to their values; `y` is left for the model to read.

    A model with a `_coding` takes categorical columns, formulas and sparse matrices. While it is `learning`, `schema`
    gains the batch's new levels.
    """

    __slots__ = ("X", "drop", "grouping", "keys", "partial", "rows", "schema", "time", "weights", "y")
    schema: Schema

    def __init__(
        self,
        model: Any,
        X: Any,
        given: dict[str, Any],
        schema: Schema | None,
        learning: bool,
        flat: bool = False,
        unseen: str | None = None,
    ) -> None:
        if model.missing not in ("raise", "drop"):
            raise ValueError(f'missing must be "raise" or "drop", not {model.missing!r}.')
        self.drop: bool = model.missing == "drop"
        self.partial: bool = getattr(model, "_sees_a_part", False)
        table: Any = None if type(X) is np.ndarray else as_frame(X, "X")
        if table is not None or len([value for value in given.values() if value is not None]) > 1:
            check_alignment({"X": X, **given})
        if table is not None and len(table.shape) == 2:
            self._read_table(model, table, given, schema, learning, unseen)
        else:
            self._read_array(model, X, given, schema, flat)
        features = self.X.shape[1] if len(self.X.shape) == 2 else 1
        if schema and schema.features and features != schema.features and not schema.expands:
            name = type(model).__name__
            raise ValueError(f"X has {features} features, but {name} is expecting {schema.features} features as input.")
        if not features and not (self.partial and self.schema.expands):
            raise ValueError(f"X has 0 feature(s) (shape={self.X.shape}) while a minimum of 1 is required.")
        if learning and schema and schema.features and self.X.names and not schema.names:
            self.schema = replace(schema, names=self.X.names)  # so that later tables are matched by name

    def _read_array(self, model: Any, X: Any, given: dict[str, Any], schema: Schema | None, flat: bool) -> None:
        if schema.expands if schema else getattr(model, "formula", None) is not None:
            raise ValueError(
                "X must be a table with named columns, as this model has a formula or categorical columns."
            )
        sparse = type(X) is not np.ndarray and is_sparse(X) and hasattr(model, "_coding")
        self.X = sparse_numeric(X, "X") if sparse else numeric(X, "X")
        for argument, value in given.items():
            if isinstance(value, str) and argument != "time":
                raise ValueError(f"{argument}={value!r} names a column, but X is not a table.")
        shape = self.X.shape
        if len(shape) != 2 and not (flat and len(shape) == 1):
            raise ValueError(
                f"X must be 2-D, rows by features, but has shape {shape}. Reshape your data with "
                "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
            )
        key_names = self._read_others(shape[0], given, schema)
        features = shape[1] if len(shape) == 2 else 1
        self.schema = schema or Schema(features, None, {}, self.grouping is not None, key_names)

    def _read_table(
        self, model: Any, table: Table, given: dict[str, Any], schema: Schema | None, learning: bool, unseen: str | None
    ) -> None:
        coding: Coding | None = model._coding(unseen) if hasattr(model, "_coding") else None
        columns = named_columns(table)
        roles = take_roles(table, columns, given, schema, learning)
        formula, declared = schema.formula if schema else None, frozenset[str]()
        if formula or (coding and coding.formula is not None and schema is None):
            assert coding
            formula, names, declared = take_formula(table, columns, given, roles, formula, coding, learning)
        else:
            names = feature_names(table, columns, roles, schema, learning)
        chosen = [columns[name] for name in names]
        features = coding and Features(chosen, len(table), schema, declared, self.drop)
        self.X = features.numbers if features else from_columns(chosen, "X", len(table))
        key_names = self._read_others(len(table), given, schema)
        self.schema = schema or Schema(len(names), names, roles, self.grouping is not None, key_names, formula=formula)
        if coding and features and (features.categoricals or formula):
            if learning or schema is None:
                self.X, self.schema = features.learn(self.schema, coding, self._usable(given))
            else:
                self.X, self.drop = features.read(schema, coding.unseen)

    def _read_others(self, rows: int, given: dict[str, Any], schema: Schema | None) -> tuple[Hashable, ...]:
        """Returns the names of several key columns."""
        self.rows = rows
        if rows > MOST_ROWS:
            raise ValueError(f"X has {rows:,} rows; one call takes at most {MOST_ROWS:,}.")
        weights, by = given.get("sample_weight"), given.get("by")
        if schema and "by" in given and schema.grouped != (by is not None):
            raise ValueError(
                "This model has one fit per key: pass by=, with a key for each row or a column's name."
                if schema.grouped
                else "by was given, but this model was fitted without keys."
            )
        self.y, self.time = given.get("y"), given.get("time")
        self.weights = None if weights is None else self._read_weights(weights)
        by, key_names = (None, ()) if by is None else _match_keys(by, schema.key_names if schema else ())
        self.grouping = None if by is None else self._read_keys(by)
        self.keys = self.grouping.keys if self.grouping else None
        return key_names

    def _usable(self, given: dict[str, Any]) -> Array | None:
        """As `present`, for all the arguments, before the model has read them. None means every row."""
        if not self.drop and self.weights is None:
            return None
        present = self.present()
        for argument in ("y", "offset", "exposure", "time") if self.drop else ():
            value: Any = given.get(argument)
            if np.shape(value)[:1] == (self.rows,):
                for column in key_columns(value, argument):
                    present &= ~column.is_null(np.arange(self.rows))
        return present

    def read_outputs(self, first: bool) -> Numeric:
        """A numeric `y`. The `first` batch sets its columns, and later ones must match."""
        y, known = numeric(self.y, "y"), self.schema.outputs
        if len(y.shape) not in (1, 2) or 0 in y.shape[1:]:
            raise ValueError(f"y must be 1-D, or 2-D with a column for each output, but has shape {y.shape}.")
        self.check_length("y", y.shape[0])
        if first:
            if len(y.shape) == 2:
                self.schema.outputs = y.names or tuple(range(y.shape[1]))
        elif (count := y.shape[1] if len(y.shape) == 2 else 1) != (len(known) or 1):
            raise ValueError(f"y has {count} columns, but the model was fitted with {len(known) or 1}.")
        elif y.names and count > 1 and (known != tuple(range(count)) or set(y.names) == set(known)):
            if absent := [name for name in known if name not in y.names]:
                raise ValueError(f"y lacks {listing(absent)}, which the model was fitted with.")
            return replace(y, blocks=[y.blocks[y.names.index(name)] for name in known], names=known)
        return y

    def spans(self) -> tuple[Array, Array, Array]:
        """As `Grouping.spans`; with no keys, all the rows are one group."""
        return (
            self.grouping.spans if self.grouping else (np.zeros(1, int), np.array([self.rows]), np.empty(0, np.uint32))
        )

    def present(self, *others: Numeric) -> Array:
        """Which rows have weight and a key, and are not dropped for a NaN in X or in the `others`."""
        present = np.ones(self.rows, bool) if self.weights is None else self.weights.to_numpy() != 0
        for values in filter(None, (self.X, self.weights, *others) if self.drop else ()):
            present &= ~values.nulls()
        if self.grouping and self.grouping.null_row is not None:
            present &= self.grouping.expand(0) == 0
        return present

    def weights_left(self, *others: Numeric) -> Numeric | None:
        """Weights for a pass that sees only some of the columns, so that it too leaves out the dropped rows."""
        if not self.drop:
            return self.weights
        return numeric(
            np.where(self.present(*others), self.weights.to_numpy() if self.weights else 1, 0), "sample_weight"
        )

    def checked_weights(self) -> Array:
        """Those of rows that no kernel will weigh. A null, if those are dropped, is NaN."""
        if self.weights is None:
            return np.ones(self.rows)
        check_values(self.weights, self.drop)
        return self.weights.to_numpy()

    def read_times(self, dated: bool, span: str) -> Array:
        times = read_times(self.time, dated, span, self.drop)
        if times.ndim == 0:
            return np.full(self.rows, times)
        self.check_length("time", len(times))
        return times

    def per_row(self, value: Any, argument: str) -> Numeric:
        """One number for each row, or one for them all."""
        values = numeric(value, argument)
        if values.shape == ():
            values = numeric(np.broadcast_to(values.blocks[0][0], self.rows), argument)
        if len(values.shape) != 1:
            raise ValueError(f"{argument} must be 1-D, but has shape {values.shape}.")
        self.check_length(argument, values.shape[0])
        return values

    def check_length(self, argument: str, length: int) -> None:
        if length != self.rows:
            raise ValueError(f"{argument} has {length:,} rows, but X has {self.rows:,}.")

    def _read_weights(self, value: Any) -> Numeric:
        weights = self.per_row(value, "sample_weight")
        if self.rows and not self.partial and not any(chunk[:64].any() or chunk.any() for chunk in weights.blocks[0]):
            raise ValueError("sample_weight is zero for every row; at least one weight must be positive.")
        return weights

    def _read_keys(self, value: Any) -> Grouping:
        columns = key_columns(value, "by")
        self.check_length("by", len(columns[0].words))
        grouping = Grouping(columns)
        if grouping.null_row is not None and not self.drop:
            raise ValueError(
                f'by has a NaN or null in row {grouping.null_row}. Pass missing="drop" to leave such rows out.'
            )
        return grouping
