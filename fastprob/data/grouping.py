"""Sorting rows into groups by their keys, without moving the rows."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.keys import count_codes, find_runs, look_up, number_keys, place_rows, rehash
from fastprob_kernels.sums import count_outcomes

from ..parallel import get_num_threads, run_each
from .containers import Array
from .keys import KeyColumn, key_columns, name_keys

_LONGEST_PART = 2**24  # rows, for Ctrl-C


class _Part(NamedTuple):
    """A stretch of rows, with its own numbering of the keys."""

    start: int
    codes: Array
    firsts: Array


def _split(rows: int, most: int) -> list[tuple[int, int]]:
    parts = 1 if rows < 2**16 else max(min(get_num_threads(), most, rows >> 15), rows // _LONGEST_PART + 1)
    return list(pairwise(rows * part // parts for part in range(parts + 1)))


def _number(words: Array, start: int = 0) -> _Part:
    codes, firsts = np.empty(len(words), np.uint32), np.empty(len(words), np.uint32)
    # NumPy makes the tables, as it asks for huge pages. Sparse ones save mispredicted probes.
    table, done, found = np.zeros((1024, 2), int), 0, 0
    while True:
        done, found = number_keys(
            words, codes, firsts, table, done, found, len(table) // (4 if len(table) < 2**22 else 2)
        )
        if done == len(words):
            break
        table, full = np.zeros((len(table) * (8 if len(table) < 2**19 else 2), 2), int), table
        rehash(full, table)
    return _Part(start, codes, firsts[:found].astype(int) + start)


def _count(part: _Part) -> Array:
    counts = np.zeros(len(part.firsts), np.uint32)
    count_codes(part.codes, counts)
    return counts


def _run_heads(words: Array) -> Array | None:
    """The first row of each key, or None unless each key's rows are all together."""

    def scan(ends: tuple[int, int]) -> tuple[Array | None, int]:
        heads = np.empty(ends[1] - ends[0], np.uint32)
        found, falls = find_runs(words, *ends, heads)
        return heads[:found] if found >= 0 else None, falls

    parts, falls = zip(*run_each(scan, _split(len(words), 64)), strict=True)
    if any(part is None for part in parts):
        return None
    heads: Array = np.concatenate(parts, dtype=int)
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

    @cached_property
    def spans(self) -> tuple[Array, Array, Array]:
        """Group g is rows order[starts[g]:stops[g]], which ascend. An empty order means the rows as they are."""
        if not self._parts:
            stops = np.append(self._firsts[1:], self._rows)[: len(self._firsts)]
            return self._firsts[self._sorted], stops[self._sorted], np.empty(0, np.uint32)
        sizes = np.zeros(len(self._firsts), int)
        before = []
        for counts, ids in zip(run_each(_count, self._parts), self._ids, strict=True):
            before.append(sizes[ids])
            sizes[ids] += counts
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

    def tally(self, outcomes: Array, kinds: int) -> Array | None:
        """How often each key had each outcome. None if some outcome is not in range(kinds), or rows were sorted."""

        def count(part: _Part) -> Array | None:
            counts = np.zeros(len(part.firsts) * kinds, np.uint32)
            for at in range(0, len(part.codes), 2**16):
                codes = part.codes[at : at + 2**16]
                if count_outcomes(
                    codes, outcomes[part.start + at :][: len(codes)].astype(float, copy=False), kinds, counts
                ):
                    return None
            return counts.reshape(-1, kinds)

        totals = np.zeros((kinds, len(self._firsts)))
        for number, counts in enumerate(run_each(count, self._parts)):
            if counts is None:
                return None
            for kind in range(kinds):
                totals[kind][self._ids[number]] += counts[:, kind]
        return totals[:, self._sorted].T if self._parts else None

    def expand(self, per_key: Array | int) -> Array:
        """Each row's entry of the integers `per_key`, or -1 for a null key."""
        return self.expander(per_key)(0, self._rows)

    def expander(self, per_key: Array | int) -> Callable[[int, int], Array]:
        """As `expand`, for rows from a start to a stop."""
        per_id = np.full(len(self._firsts), -1)
        per_id[self._sorted] = per_key
        maps = [per_id[ids] for ids in self._ids] if self._parts else []

        def of_runs(start: int, stop: int) -> Array:
            first, last = np.searchsorted(self._firsts, (start + 1, stop))
            return np.repeat(per_id[first - 1 : last], np.diff(self._firsts[first:last], prepend=start, append=stop))

        def of_codes(start: int, stop: int) -> Array:
            result = np.empty(stop - start, int)
            for part, values in zip(self._parts, maps, strict=True):
                codes = part.codes[max(start - part.start, 0) : max(stop - part.start, 0)]
                look_up(codes, values, result[max(part.start - start, 0) :])
            return result

        return of_codes if self._parts or not self._rows else of_runs


def is_lone(keys: Any) -> bool:
    """Is this one key, not a collection of them? A tuple is a key of several columns."""
    return isinstance(keys, tuple | str | bytes) or not hasattr(keys, "__len__")


def selected_keys(keys: Any, argument: str = "keys") -> tuple[Array, Array]:
    """The distinct keys, sorted, and the index that puts them as they were given."""
    grouping = Grouping(key_columns(keys, argument))
    if grouping.null_row is not None:
        raise ValueError(f"{argument} has a NaN or null at position {grouping.null_row}.")
    return grouping.keys, grouping.expand(np.arange(len(grouping.keys)))
