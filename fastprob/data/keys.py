"""Keys and class labels: telling which are equal, naming them, and finding them among those a model knows."""

from collections.abc import KeysView
from typing import Any

import numpy as np

from .containers import Array, Series, as_frame, as_key_series, columns_of, holds_objects, identify
from .text import text_words


def _objects(values: Any) -> Array:
    return np.fromiter(values, object, len(values))


def _settle(values: Array, argument: str) -> Array:
    """Python objects of one kind as the NumPy type of that kind, so that containers do not matter. Text stays."""
    if values.dtype.kind == "T":
        return values.astype(object)
    if values.dtype != object or not len(values):
        return values
    import pandas as pd

    kind = pd.api.types.infer_dtype(values)
    if kind == "string" and set(map(type, values)) != {str}:  # such as the members of an enum
        return _objects([str.__str__(value) for value in values])
    if kind in ("integer", "boolean", "floating", "mixed-integer-float"):
        return np.asarray(pd.Index(values.tolist()))
    if kind in ("date", "datetime", "datetime64"):
        return np.asarray(pd.to_datetime(values, utc=True).tz_localize(None))
    if kind in ("timedelta", "timedelta64"):
        return np.asarray(pd.to_timedelta(values))
    if kind.startswith("mixed") and len(types := {type(value).__name__ for value in values}) > 1:
        raise ValueError(f"{argument} mixes {' and '.join(sorted(types))} values; convert them to one type.")
    return values


def _words(values: Array, argument: str) -> Array:
    kind = values.dtype.kind
    if kind in "US":
        size = 8 * max(-(-values.itemsize // 8), 1)
        padded = np.ascontiguousarray(values, f"{kind}{size // 4 if kind == 'U' else size}")
        return padded.view(np.int64).reshape(len(values), size // 8)
    if kind == "f":
        values = np.add(values, 0.0, dtype=float).view(np.int64)  # adding zero makes -0.0 the same key as 0.0
    elif kind in "OT":
        import pandas as pd

        try:
            values = pd.factorize(values.astype(object, copy=False))[0]
        except TypeError as error:
            raise ValueError(f"{argument} holds values that cannot be keys: {error}") from None
    elif kind not in "biumM":
        raise ValueError(f"{argument} has dtype {values.dtype}, which cannot be a key.")
    elif values.itemsize == 8 and values.dtype.isnative:
        values = values.view(np.int64)
    return np.ascontiguousarray(values, np.int64)[:, None]


class KeyColumn:
    """`words` tells equal keys from unequal ones. Values are looked at only in a row that stands for each key."""

    def __init__(self, column: "Array | Series", argument: str) -> None:
        if not isinstance(column, np.ndarray):
            column = as_key_series(column, argument)
            plain = column.dtype.is_integer() or column.dtype.is_float() or column.dtype.is_temporal()
            exact = column.dtype.is_float() or (plain and not column.null_count())
            column = column.to_numpy() if exact else column
        self._column, self.argument = column, argument
        if isinstance(column, np.ndarray) or (words := text_words(column)) is None:
            words = _words(column if isinstance(column, np.ndarray) else identify(column), argument)
        self.words: Array = words

    def is_null(self, rows: Array) -> Array:
        if not isinstance(self._column, np.ndarray):
            return np.asarray(self._column[rows].is_null().to_numpy(), bool)
        if self._column.dtype.kind in "OT":
            return np.asarray(self.words[rows, 0] < 0)
        return np.isnan(self._column[rows]) if self._column.dtype.kind in "fmM" else np.zeros(len(rows), bool)

    def values(self, rows: Array) -> Array:
        picked = self._column[rows]
        return _settle(picked if isinstance(picked, np.ndarray) else picked.to_numpy(), self.argument)


def plain_values(value: Any) -> Array:
    """An array of the values, without NumPy's habit of turning a mixed list into text."""
    value = list(value) if isinstance(value, KeysView) else value
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.array(None), value.data.astype(object))
    if isinstance(value, list | tuple) and value and not isinstance(value[0], list | np.ndarray):
        if set(map(type, value)) in ({int}, {bool}, {float}) and (array := np.array(value)).dtype == type(value[0]):
            return array
        return _objects(value)
    return np.asarray(value)


def key_columns(value: Any, argument: str) -> list[KeyColumn]:
    if (frame := as_frame(value, argument)) is not None:
        if len(frame.shape) == 2 or not holds_objects(frame):
            return [KeyColumn(column, argument) for column in columns_of(frame)]
        value = frame.to_numpy()
    if (
        isinstance(value, list)
        and value
        and (isinstance(value[0], np.ndarray) or as_frame(value[0], argument) is not None)
    ):
        columns = [column for part in value for column in key_columns(part, argument)]  # as in pandas' groupby
        if len({len(column.words) for column in columns}) > 1:
            raise ValueError(f"{argument} lists columns of different lengths.")
        return columns
    array = plain_values(value)
    if array.dtype == object and array.ndim == 1 and len(array) and isinstance(array[0], tuple):
        if any(not isinstance(key, tuple) or len(key) != len(array[0]) for key in array):
            raise ValueError(f"{argument} mixes keys of different lengths.")
        return [KeyColumn(plain_values(part), argument) for part in zip(*array, strict=True)]
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"{argument} must have one entry for each row, but has shape {array.shape}.")
    return [KeyColumn(column, argument) for column in (array.T if array.ndim == 2 else [array])]


def name_keys(columns: list[KeyColumn], rows: Array) -> tuple[Array, Array | slice]:
    """The keys of these rows, sorted, and the order that sorts them. Several columns give tuples."""
    try:
        return _sorted([column.values(rows) for column in columns])
    except TypeError as error:
        raise ValueError(
            f"{columns[0].argument} holds values that cannot be sorted, as keys and labels must be: {error}"
        ) from None


def _sorted(parts: list[Array]) -> tuple[Array, Array | slice]:
    if len(parts) == 1:
        keys = parts[0]
        order = slice(None) if (keys[:-1] < keys[1:]).all() else np.argsort(keys)
        return keys[order], order
    order = np.lexsort([np.unique(part, return_inverse=True)[1] for part in reversed(parts)])
    lists = [list(part[order]) if part.dtype.kind in "mM" else part[order].tolist() for part in parts]
    return _objects(list(zip(*lists, strict=True))), order


def _kind(key: Any) -> str:
    if isinstance(key, tuple):
        return f"({', '.join(map(_kind, key))})"
    if isinstance(key, np.datetime64 | np.timedelta64):
        return "dates" if isinstance(key, np.datetime64) else "durations"
    if isinstance(key, int | float | np.number | np.bool_):
        return "numbers"
    return "text" if isinstance(key, str) else "bytes" if isinstance(key, bytes) else type(key).__name__


def comparable(known: Array, keys: Array, argument: str = "by") -> tuple[Array, Array]:
    """Both in one dtype that loses nothing. `known`, which may be long, is converted only where it must be."""
    if known.dtype == keys.dtype or not (len(known) and len(keys)):
        dtype = known.dtype if len(known) else keys.dtype
        mismatch = dtype.kind == "O" and len(known) and len(keys) and _kind(known[0]) != _kind(keys[0])
    else:
        mismatch = _kind(known[0]) != _kind(keys[0])
        dtype = np.dtype(object) if mismatch else np.result_type(known, keys)
        kinds = known.dtype.kind + keys.dtype.kind
        if kinds == "UO":
            dtype = np.result_type(known, keys.astype(str))
        elif kinds in ("MM", "mm") and not all(
            (a.astype(dtype).astype(a.dtype) == a).all() for a in (np.array([known.min(), known.max()]), keys)
        ):
            dtype = known.dtype if dtype == keys.dtype else keys.dtype  # the finer unit cannot reach the other's dates
            if not all((a.astype(dtype).astype(a.dtype) == a).all() for a in (known, keys)):
                raise ValueError(f"{argument} holds {keys.dtype} and the model {known.dtype}, and no unit fits both.")
        elif dtype.kind == "f" and kinds != "ff":  # float64 would confuse long integer ids
            with np.errstate(invalid="ignore"):
                fits = keys.astype(known.dtype).tolist() == keys.tolist()
            dtype = known.dtype if fits else np.dtype(object)
    if mismatch:
        raise ValueError(
            f"{argument} holds {_kind(keys[0])}, such as {show(keys[0])}, but the model knows {_kind(known[0])}."
        )
    return known.astype(dtype, copy=False), keys.astype(dtype, copy=False)


def find(known: Array, keys: Array, argument: str = "by") -> Array:
    """Each key's position among the sorted `known`, or -1."""
    if not len(known):
        return np.full(len(keys), -1)
    if known.dtype == keys.dtype != object and len(known) == len(keys) > 64 and (known == keys).all():
        return np.arange(len(keys))
    probes = keys
    if known.dtype != keys.dtype or keys.dtype == object:
        # The few keys are put in the dtype of the many. One that does not survive that fails the comparison below.
        comparable(known[:1], keys, argument)
        try:
            with np.errstate(invalid="ignore", over="ignore"):
                probes = keys.astype(known.dtype, copy=False)
        except OverflowError:
            known, probes = comparable(known, keys, argument)
    at = np.minimum(np.searchsorted(known, probes), len(known) - 1)
    return np.where(np.equal(*comparable(known[at], keys, argument)), at, -1)


def show(key: Any) -> str:
    if isinstance(key, np.datetime64 | np.timedelta64):
        return str(key)
    return repr(key.item() if isinstance(key, np.generic) else key)
