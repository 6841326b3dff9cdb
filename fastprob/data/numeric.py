"""Numeric arguments as arrays that kernels can read in place."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastprob_kernels.source import CODES, Entries

from .containers import Array, Column, Plain, Series, as_frame, chunks_of, columns_of, holds_objects, named_columns
from .entries import from_sparse, gap, is_gap, null_rows, take_entries, to_sparse


@dataclass(slots=True)
class Numeric:
    argument: str
    blocks: list[list[Array]]  # side by side, each as its chunks: one whole array, or a table's columns
    shape: tuple[int, ...]
    names: tuple[Hashable, ...] | None = None
    entries: Entries | None = None  # for the terms whose blocks are gaps

    def dense_blocks(self) -> Iterator[tuple[int, list[Array]]]:
        """Each block that is not a gap, and its first column."""
        column = 0
        for chunks in self.blocks:
            if not (self.entries and is_gap(chunks)):
                yield column, chunks
            column += chunks[0].shape[1] if chunks[0].ndim == 2 else 1

    def joined_blocks(self) -> list[list[Array]]:
        """Columns that lie side by side in a matrix of rows, as a pandas table's may, come as that matrix."""
        if self.names is None or self.shape[0] < 2048:
            return self.blocks
        runs, following = list[tuple[list[Array], int]](), None
        for chunks in self.blocks:
            column, place = chunks[0], None
            if len(chunks) == column.ndim == 1 and column.strides[0] > column.itemsize:
                place = column.ctypes.data, column.strides, column.dtype
            runs.append((runs[-1][0], runs.pop()[1] + 1) if place and place == following else (chunks, 1))
            following = place and (place[0] + column.itemsize, *place[1:])
        return [
            [as_strided(first, (len(first), count), (*first.strides, first.itemsize))] if count > 1 else [first, *rest]
            for (first, *rest), count in runs
        ]

    def nulls(self) -> Array:
        """Which rows hold a NaN."""
        null = null_rows(self.entries, self.shape[0]) if self.entries else np.zeros(self.shape[0], bool)
        for _, chunks in self.dense_blocks():
            row = 0
            for slab in (chunk[at : at + 4096] for chunk in chunks for at in range(0, len(chunk), 4096)):
                null[row : row + len(slab)] |= np.isnan(slab).reshape(len(slab), -1).any(axis=1)
                row += len(slab)
        return null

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
        part = self.subset(rows)
        taken = np.column_stack([chunks[0] for chunks in part.blocks])
        return taken + to_sparse(part.entries, part.shape).toarray() if part.entries else taken

    def subset(self, rows: Array | slice) -> "Numeric":
        count = len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)
        blocks = [
            gap(count, chunks[0].shape[1])
            if self.entries and is_gap(chunks)
            else [(chunks[0] if len(chunks) == 1 else np.concatenate(chunks))[rows]]
            for chunks in self.blocks
        ]
        entries = self.entries and take_entries(self.entries, self.shape, rows)
        return Numeric(self.argument, blocks, (count, *self.shape[1:]), self.names, entries)

    def to_numpy(self) -> Array:
        """A copy, as one array."""
        if self.entries:
            return self.take(np.arange(self.shape[0]))
        return np.column_stack([np.concatenate(chunks) for chunks in self.blocks]).reshape(self.shape)


def side_by_side(parts: Sequence[Numeric]) -> Numeric:
    """Only the first may have entries."""
    width = sum(part.shape[1] if len(part.shape) == 2 else 1 for part in parts)
    blocks = [chunks for part in parts for chunks in part.blocks]
    return Numeric(parts[0].argument, blocks, (parts[0].shape[0], width), None, parts[0].entries)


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
        raise _NotANumberError(
            f"{label} holds something that is not a number ({error}). Convert it to numbers or, if it is dates, to "
            "the days since a start."
        ) from None


class _NotANumberError(ValueError, TypeError):
    """scikit-learn expects a TypeError here."""


def is_sparse(value: Any) -> bool:
    return bool((sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value))


def sparse_numeric(matrix: Any, argument: str) -> Numeric:
    blocks, entries = from_sparse(matrix, argument)
    return Numeric(argument, blocks, matrix.shape, None, entries if len(entries.terms) else None)


def _readable(value: Any, label: str) -> Array:
    if is_sparse(value):
        raise ValueError(f"{label} is sparse, which is supported only as a regression's X; pass {label}.toarray().")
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
        arrays = chunks_of(column.cast(nw.Float64) if dtype == nw.Int128 else column)
        return arrays if all(array.dtype in CODES for array in arrays) else chunks_of(column.cast(nw.Float64))
    if holds_objects(column) or dtype in (nw.Object, nw.Unknown) or column.null_count() == len(column):
        return [_readable(column.to_numpy(), label)]
    kind = "text" if dtype == nw.String else f"{dtype.base_type().__name__} values"
    such = ", such as the days since a start" if dtype.is_temporal() else ""
    raise ValueError(
        f"{label} holds {kind}; convert it to numbers{such}, leave it out, or name it in by= to fit per key."
    )


def from_columns(columns: Sequence[Column], argument: str, rows: int) -> Numeric:
    blocks = [
        [column.values] if isinstance(column, Plain) else _chunks(column, f"Column {column.name!r} of {argument}")
        for column in columns
    ]
    return Numeric(argument, blocks, (rows, len(columns)), tuple(column.name for column in columns))


def numeric(value: Any, argument: str) -> Numeric:
    if type(value) is not np.ndarray or value.dtype not in CODES:
        if (frame := cast(Any, as_frame(value, argument))) is not None:
            if len(frame.shape) == 2:
                return from_columns(list(named_columns(frame).values()), argument, len(frame))
            return Numeric(argument, [_chunks(columns_of(frame)[0], argument)], frame.shape)
        value = _readable(value, argument)
    return Numeric(argument, [[value]], value.shape)


def check_values(values: Numeric, drop: bool) -> None:
    """Raise for the first bad value. Kernels only say that there is one; this slower search names it."""
    weights = values.argument == "sample_weight"
    if (entries := values.entries) and len(bad := np.flatnonzero(_is_bad(entries.values, drop))):
        row = int(np.searchsorted(entries.starts, bad[0], "right")) - 1
        raise _bad_value(values.argument, entries.values[bad[0]], values.place(row, entries.terms[bad[0]]))
    for column, chunks in values.dense_blocks():
        row = 0
        for chunk in chunks:
            matrix = chunk[:, None] if chunk.ndim == 1 else chunk
            step = 2**20 // matrix.shape[1] + 1
            for start in range(0, len(matrix), step):
                slab = matrix[start : start + step]
                bad = _is_bad(slab, drop)
                if weights:
                    bad |= slab < 0
                if bad.any():
                    i, j = np.argwhere(bad)[0]
                    raise _bad_value(values.argument, float(slab[i, j]), values.place(row + start + i, column + j))
            row += len(chunk)


def _is_bad(values: Array, drop: bool) -> Array:
    return np.asarray(np.isinf(values) if drop else ~np.isfinite(values))


def _bad_value(argument: str, value: float, place: str) -> ValueError:
    if np.isnan(value):
        return ValueError(f'{argument} has a NaN or null in {place}. Pass missing="drop" to leave such rows out.')
    if np.isinf(value):
        return ValueError(f"{argument} has an infinity ({value}) in {place}.")
    return ValueError(f"{argument} has a negative value ({value:g}) in {place}.")
