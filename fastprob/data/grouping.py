"""Sorting rows into groups by their keys, without moving the rows."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.keys import find_runs, number_keys, place_rows

from ..parallel import get_num_threads, run_each
from .containers import Array
from .keys import KeyColumn, key_columns, name_keys

_LONGEST_PART = 2**24  # rows, for Ctrl-C


class _Part(NamedTuple):
    """A stretch of rows, with its own numbering of the keys."""

    start: int
    codes: Array
    firsts: Array
    counts: Array


def _split(rows: int, most: int) -> list[tuple[int, int]]:
    parts = 1 if rows < 2**16 else max(min(get_num_threads(), most, rows >> 15), rows // _LONGEST_PART + 1)
    return list(pairwise(rows * part // parts for part in range(parts + 1)))


def _number(words: Array, start: int = 0) -> _Part:
    codes, firsts, counts = np.empty(len(words), np.uint32), np.empty(len(words), int), np.empty(len(words), int)
    found = number_keys(words, codes, firsts, counts)
    return _Part(start, codes, firsts[:found] + start, counts[:found].copy())


def _run_heads(words: Array) -> Array | None:
    """The first row of each key, or None unless each key's rows are all together."""

    def scan(ends: tuple[int, int]) -> tuple[Array | None, int]:
        heads = np.empty(ends[1] - ends[0], int)
        found, falls = find_runs(words, *ends, heads)
        return heads[:found] if found >= 0 else None, falls

    parts, falls = zip(*run_each(scan, _split(len(words), 64)), strict=True)
    if any(part is None for part in parts):
        return None
    heads: Array = np.concatenate(parts)
    ascending = words.shape[1] == 1 and not any(falls)
    return heads if ascending or len(_number(words.take(heads, 0)).firsts) == len(heads) else None


class Grouping:
    """A batch's distinct `keys`, sorted. Rows with a null key are in no group; `null_row` is the first."""

    def __init__(self, columns: list[KeyColumn]) -> None:
        words = columns[0].words if len(columns) == 1 else np.hstack([column.words for column in columns])
        self._rows, self._parts = len(words), list[_Part]()
        firsts = _run_heads(words) if len(words) else np.empty(0, int)
        if firsts is None:
            # Each thread numbers a part. More than a few would only lengthen the serial step that unites them.
            self._parts = run_each(lambda ends: _number(words[slice(*ends)], ends[0]), _split(len(words), 8))
            firsts = np.concatenate([part.firsts for part in self._parts])
            united = _number(words.take(firsts, 0))
            self._ids = np.split(united.codes, np.cumsum([len(part.firsts) for part in self._parts])[:-1])
            firsts = firsts[united.firsts]
        self._firsts = firsts
        null = np.logical_or.reduce([column.is_null(firsts) for column in columns])
        self.null_row = int(firsts[null].min()) if null.any() else None
        self.keys, order = name_keys(columns, firsts if self.null_row is None else firsts[~null])
        self._sorted = order if self.null_row is None else np.flatnonzero(~null)[order]  # ids, in the order of `keys`

    def spans(self) -> tuple[Array, Array, Array]:
        """Group g is rows order[starts[g]:stops[g]], which ascend. An empty order means the rows as they are."""
        if not self._parts:
            stops = np.append(self._firsts[1:], self._rows)[: len(self._firsts)]
            return self._firsts[self._sorted], stops[self._sorted], np.empty(0, np.uint32)
        sizes = np.zeros(len(self._firsts), int)
        before = []
        for part, ids in zip(self._parts, self._ids, strict=True):
            before.append(sizes[ids])
            sizes[ids] += part.counts
        kept = sizes[self._sorted]
        stops = np.cumsum(kept)
        starts = np.cumsum(sizes) - sizes  # for null keys, whose rows go last
        if self.null_row is not None:
            sizes[self._sorted] = 0
            starts = np.cumsum(sizes) - sizes + kept.sum()
        starts[self._sorted] = stops - kept
        order = np.empty(self._rows, np.uint32)

        def place(number: int) -> None:
            part, cursors = self._parts[number], (starts[self._ids[number]] + before[number]).astype(np.uint32)
            place_rows(part.codes, part.start, cursors, order)

        run_each(place, range(len(self._parts)))
        return stops - kept, stops, order

    def expand(self, per_key: Array | int) -> Array:
        """Each row's entry of the integers `per_key`, or -1 for a null key."""
        per_id = np.full(len(self._firsts), -1)
        per_id[self._sorted] = per_key
        if not self._parts:
            return np.repeat(per_id, np.diff(self._firsts, append=self._rows))
        return np.concatenate([per_id[ids][part.codes] for part, ids in zip(self._parts, self._ids, strict=True)])


def selected_keys(keys: Any) -> tuple[Array, Any]:
    """A query's distinct keys, sorted, and the index that puts them as asked. A lone key gives a scalar index."""
    lone = isinstance(keys, tuple | str | bytes) or not hasattr(keys, "__len__")
    grouping = Grouping(key_columns([keys] if lone else keys, "keys"))
    if grouping.null_row is not None:
        raise ValueError(f"keys has a NaN or null at position {grouping.null_row}.")
    return grouping.keys, 0 if lone else grouping.expand(np.arange(len(grouping.keys)))
