"""Numeric arguments as arrays that kernels can read in place."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprob_kernels.source import CODES

from .containers import Array, Series, as_frame, chunks_of, columns_of, holds_objects


@dataclass(slots=True)
class Numeric:
    argument: str
    blocks: list[list[Array]]  # side by side, each as its chunks: one whole array, or a table's columns
    shape: tuple[int, ...]
    names: tuple[Hashable, ...] | None = None

    def place(self, row: int, column: int) -> str:
        if self.names is not None:
            return f"column {self.names[column]!r}, row {row}"
        return f"column {column}, row {row}" if len(self.shape) == 2 else f"row {row}"

    def columns(self) -> list["Numeric"]:
        """Views of them, one by one."""
        parts = [
            [chunk if chunk.ndim == 1 else chunk[:, j] for chunk in chunks]
            for chunks in self.blocks
            for j in range(chunks[0].shape[1] if chunks[0].ndim == 2 else 1)
        ]
        return [Numeric(self.argument, [chunks], self.shape[:1]) for chunks in parts]

    def take(self, rows: Array) -> Array:
        """A copy of these rows, as a matrix."""
        return np.column_stack(
            [(chunks[0] if len(chunks) == 1 else np.concatenate(chunks))[rows] for chunks in self.blocks]
        )

    def to_numpy(self) -> Array:
        """A copy, as one array."""
        return np.column_stack([np.concatenate(chunks) for chunks in self.blocks]).reshape(self.shape)


def _from_objects(array: Array, label: str) -> Array:
    if pandas := sys.modules.get("pandas"):
        array = np.where(pandas.isna(array), np.nan, array)
    for index, value in np.ndenumerate(array):
        if isinstance(value, str | bytes):
            place = f"column {index[1]}, row {index[0]}" if array.ndim == 2 else f"row {index[0] if index else 0}"
            raise ValueError(f"{label} holds text ({value!r} in {place}); convert it to numbers first.")
    try:
        return array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise _NotANumberError(f"{label} holds something that is not a number: {error}") from None


class _NotANumberError(ValueError, TypeError):
    """scikit-learn expects a TypeError here."""


def _readable(value: Any, label: str) -> Array:
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        raise ValueError(f"{label} is sparse, which is not supported; pass {label}.toarray().")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(value.mask, np.nan, _readable(value.data, label))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{label} has rows of different lengths: {error}") from None
    if array.dtype in CODES:
        return array
    kind = array.dtype.kind
    if kind in "fiu":
        return array.astype(float)
    if kind in "OUST":
        return _from_objects(np.array(value, dtype=object), label)
    if kind == "c":
        raise ValueError(f"Complex data not supported: {label} has dtype {array.dtype}.")
    raise ValueError(f"{label} has dtype {array.dtype}; convert it to numbers first.")


def _chunks(column: Series, label: str) -> list[Array]:
    import narwhals as nw

    dtype = column.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        arrays = [
            (chunk, chunk.to_numpy()) for chunk in chunks_of(column.cast(nw.Float64) if dtype == nw.Int128 else column)
        ]
        return [array if array.dtype in CODES else chunk.cast(nw.Float64).to_numpy() for chunk, array in arrays]
    if holds_objects(column) or dtype in (nw.Object, nw.Unknown) or column.null_count() == len(column):
        return [_readable(column.to_numpy(), label)]
    kind = "text" if dtype == nw.String else f"{dtype.base_type().__name__} values"
    raise ValueError(f"{label} holds {kind}; convert it to numbers, leave it out, or name it in by= to fit per key.")


def from_columns(columns: Sequence[Series], argument: str, rows: int) -> Numeric:
    blocks = [_chunks(column, f"Column {column.name!r} of {argument}") for column in columns]
    return Numeric(argument, blocks, (rows, len(columns)), tuple(column.name for column in columns))


def numeric(value: Any, argument: str) -> Numeric:
    if type(value) is not np.ndarray or value.dtype not in CODES:
        if (frame := as_frame(value, argument)) is not None:
            if len(frame.shape) == 2:
                return from_columns(columns_of(frame), argument, len(frame))
            return Numeric(argument, [_chunks(columns_of(frame)[0], argument)], frame.shape)
        value = _readable(value, argument)
    return Numeric(argument, [[value]], value.shape)


def check_values(values: Numeric, drop: bool) -> None:
    """Raise for the first bad value. Kernels only say that there is one; this slower search names it."""
    column, weights = 0, values.argument == "sample_weight"
    for chunks in values.blocks:
        row = 0
        for chunk in chunks:
            matrix = chunk[:, None] if chunk.ndim == 1 else chunk
            step = 2**20 // matrix.shape[1] + 1
            for start in range(0, len(matrix), step):
                slab = matrix[start : start + step]
                bad = np.isinf(slab) if drop else ~np.isfinite(slab)
                if weights:
                    bad |= slab < 0
                if bad.any():
                    i, j = np.argwhere(bad)[0]
                    raise _bad_value(values.argument, float(slab[i, j]), values.place(row + start + i, column + j))
            row += len(chunk)
        column += matrix.shape[1]


def _bad_value(argument: str, value: float, place: str) -> ValueError:
    if np.isnan(value):
        return ValueError(f'{argument} has a NaN or null in {place}. Pass missing="drop" to leave such rows out.')
    if np.isinf(value):
        return ValueError(f"{argument} has an infinity ({value}) in {place}.")
    return ValueError(f"{argument} has a negative value ({value:g}) in {place}.")
