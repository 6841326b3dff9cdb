"""The one way in: a call's arguments, matched with what the model has seen before and checked for shape."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from .containers import Array, Table, as_frame, check_alignment, columns_of
from .grouping import Grouping
from .keys import key_columns
from .numeric import Numeric, from_columns, numeric
from .times import read_times

Missing: TypeAlias = Literal["raise", "drop"]
MOST_ROWS = 2**32 - 1


@dataclass(slots=True)
class Schema:
    """What later calls must agree with."""

    features: int  # 0 if the model checks that itself
    names: tuple[Hashable, ...] | None
    roles: dict[str, str | list[str]]  # arguments that were given as column names
    grouped: bool
    key_names: tuple[Hashable, ...] = ()  # of several key columns
    outputs: tuple[Hashable, ...] = ()  # the columns of a 2-D y: their names, or positions

    @property
    def width(self) -> int:
        """Of [X, y]."""
        return self.features + (len(self.outputs) or 1)

    def terms(self) -> list[str]:
        return [f"x{j}" for j in range(self.features)] if self.names is None else [str(name) for name in self.names]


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
        raise ValueError(f"X lacks {_listing(absent)}, {purpose}. It has {_listing(table.columns)}.")


def _listing(names: Any) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"column{'s' * (len(names) != 1)} {', '.join(map(repr, names[:8]))}{more}"


def _as_list(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _split_table(
    table: Table, given: dict[str, Any], schema: Schema | None, learning: bool
) -> tuple[Numeric, dict[str, Any]]:
    """The table's features and its named roles. Names in `given` are replaced by their columns."""
    earlier, roles = schema.roles if schema else {}, {}
    columns = {column.name: column for column in columns_of(table)}
    for argument, value in given.items():
        if value is None and argument in earlier and (learning or set(_as_list(earlier[argument])) <= set(columns)):
            _require(table, _as_list(earlier[argument]), f"which was {argument} before")
            roles[argument] = earlier[argument]
        elif (names := _named(value, table, argument)) is not None:
            roles[argument] = names
    for argument, names in roles.items():
        given[argument] = columns[names] if isinstance(names, str) else table[names]
    taken = {name for names in (*roles.values(), *earlier.values()) for name in _as_list(names)}
    features: Any = [name for name in columns if name not in taken]
    if schema and schema.names is not None:
        _require(table, schema.names, "which the model was fitted with")
        if learning and (extra := [name for name in features if name not in set(schema.names)]):
            raise ValueError(f"X has {_listing(extra)}, which the model was not fitted with.")
        features = schema.names
    return from_columns([columns[name] for name in features], "X", len(table)), roles


def _match_keys(by: Any, known: tuple[Hashable, ...]) -> tuple[Any, tuple[Hashable, ...]]:
    """Several named key columns, in the order that the model knows them; and their names."""
    frame: Any = as_frame(by, "by")
    names = tuple(frame.columns) if frame is not None and len(frame.shape) == 2 and frame.shape[1] > 1 else ()
    if not (known and names) or names == known:
        return by, names
    if set(names) != set(known):
        raise ValueError(f"by has {_listing(names)}, but the model's keys are {_listing(known)}.")
    return frame[:, [names.index(name) for name in known]], known


class Batch:
    """One call's rows. `given` maps the other arguments' names to their values; `y` is left for the model to read."""

    __slots__ = ("X", "drop", "grouping", "keys", "rows", "schema", "time", "weights", "y")

    def __init__(
        self, model: Any, X: Any, given: dict[str, Any], schema: Schema | None, learning: bool, flat: bool = False
    ) -> None:
        if model.missing not in ("raise", "drop"):
            raise ValueError(f'missing must be "raise" or "drop", not {model.missing!r}.')
        self.drop: bool = model.missing == "drop"
        table: Any = None if type(X) is np.ndarray else as_frame(X, "X")
        if table is not None or len([value for value in given.values() if value is not None]) > 1:
            check_alignment({"X": X, **given})
        if table is not None and len(table.shape) == 2:
            self.X, roles = _split_table(table, given, schema, learning)
        else:
            self.X, roles = numeric(X, "X"), {}
            for argument, value in given.items():
                if isinstance(value, str) and argument != "time":
                    raise ValueError(f"{argument}={value!r} names a column, but X is not a table.")
        shape = self.X.shape
        if len(shape) != 2 and not (flat and len(shape) == 1):
            raise ValueError(
                f"X must be 2-D, rows by features, but has shape {shape}. Reshape your data with "
                "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
            )
        self.rows, features = shape[0], shape[1] if len(shape) == 2 else 1
        if schema and schema.features and features != schema.features:
            name = type(model).__name__
            raise ValueError(f"X has {features} features, but {name} is expecting {schema.features} features as input.")
        if not features:
            raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
        if self.rows > MOST_ROWS:
            raise ValueError(f"X has {self.rows:,} rows; one call takes at most {MOST_ROWS:,}.")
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
        self.schema = schema or Schema(features, self.X.names, roles, by is not None, key_names)
        if learning and schema and schema.features and self.X.names and not schema.names:
            self.schema = replace(schema, names=self.X.names)  # so that later tables are matched by name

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
                raise ValueError(f"y lacks {_listing(absent)}, which the model was fitted with.")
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
            for chunks in values.blocks:
                row = 0
                for slab in (chunk[at : at + 4096] for chunk in chunks for at in range(0, len(chunk), 4096)):
                    present[row : row + len(slab)] &= ~np.isnan(slab).reshape(len(slab), -1).any(axis=1)
                    row += len(slab)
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
        if self.rows and not any(chunk[:64].any() or chunk.any() for chunk in weights.blocks[0]):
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
