"""Dask collections, on whichever scheduler is the default. Only statistics leave a worker."""

import copy
import functools
import math
from typing import Any

import dask

from ..parallel import one_thread
from .base import Merger, Partitions, Reducer, Result, count_rows, suits_every_partition
from .kinds import kind_of

_FAN_IN = 8  # results that one task merges


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "rechunk")  # a dataframe itself could have a column of that name


def _blocks(collection: Any) -> list[Any]:
    """Its partitions, each of whole rows."""
    if not _is_array(collection):
        return list(collection.to_delayed())
    return list(collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1)).to_delayed().ravel())


def _sizes(collection: Any) -> tuple[int, ...] | None:
    """Of an array's partitions, if they are known."""
    sizes = collection.chunks[0] if _is_array(collection) else None
    return sizes if sizes and not math.isnan(sum(sizes)) else None


def _aligned(X: Any, other: Any, name: str) -> list[Any]:
    if (ours := _sizes(X)) and (theirs := _sizes(other)):
        if sum(ours) != sum(theirs):
            raise ValueError(f"{name} has {sum(theirs):,} rows, but X has {sum(ours):,}.")
        other = other.rechunk({0: ours})
    return _blocks(other)


class _Job:
    """Dask would look inside a tuple or a dataclass for collections. Each pass holds one of these, once."""

    def __init__(self, reducer: Reducer[Any], given: dict[str, Any], lazy: list[str]) -> None:
        self.reducer, self.given, self.lazy = reducer, given, lazy


def _reduce_partition(job: _Job, number: int, X: Any, *others: Any) -> tuple[Any, int]:
    try:
        if not (rows := count_rows(X)) and not any(map(count_rows, others)):
            return None, 0
        with one_thread():  # the scheduler has a task for each core
            return job.reducer(X, job.given | dict(zip(job.lazy, others, strict=True))), rows
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from error


def _merge_results(merger: Merger[Any], *counted: tuple[Any, int]) -> tuple[Any, int]:
    # A task may be run again, after a worker is lost, so it must leave its inputs as they are.
    results = (copy.deepcopy(result) for result, rows in counted if rows)
    rows = sum(rows for _, rows in counted)
    with one_thread():
        return functools.reduce(merger, results) if rows else None, rows


class DaskPartitions(Partitions):
    def __init__(self, X: Any, given: dict[str, Any]) -> None:
        self._lazy = [name for name, value in given.items() if kind_of(value) == "dask"]
        self._given, columns = {name: value for name, value in given.items() if name not in self._lazy}, [_blocks(X)]
        for name, value in self._given.items():
            if not suits_every_partition(value):
                raise ValueError(f"X is a Dask collection, so {name} must be one too, or the name of a column of X.")
        for name in self._lazy:
            columns.append(_aligned(X, given[name], name))
            if len(columns[-1]) != len(columns[0]):
                raise ValueError(
                    f"{name} has {len(columns[-1]):,} partitions, but X has {len(columns[0]):,}. "
                    "Partition them alike, or make it a column of X and pass its name."
                )
        super().__init__()
        self._partitions = list(zip(*columns, strict=True))

    def _tasks(self, reducer: Reducer[Any], numbers: range) -> list[Any]:
        job = dask.delayed(_Job(reducer, self._given, self._lazy), pure=False, traverse=False)
        task = dask.delayed(_reduce_partition, pure=False)
        return [task(job, number, *self._partitions[number]) for number in numbers]

    def first(self, reducer: Reducer[Result]) -> Result | None:
        start = 0
        while numbers := range(start, min(4 * start + 1, len(self._partitions))):  # a filter may have emptied many
            for result, rows in dask.compute(*self._tasks(reducer, numbers)):
                if rows:
                    return result  # type: ignore[no-any-return]
            start = numbers.stop
        return None

    def _reduce(self, reducer: Reducer[Result], merger: Merger[Result]) -> tuple[Result | None, int]:
        tasks, merge = self._tasks(reducer, range(len(self._partitions))), dask.delayed(_merge_results, pure=False)
        while len(tasks) > 1:
            tasks = [merge(merger, *tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        result, rows = tasks[0].compute()
        self._show(rows)
        return result, rows
