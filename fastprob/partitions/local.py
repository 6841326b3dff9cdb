"""Batches that this process reads, one after another. Arrow, polars and DuckDB read ahead on threads of their own."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from itertools import chain
from typing import Any

from .base import Merger, Partitions, Reducer, Result, count_rows, suits_every_partition

_BATCH_ROWS = 2**17
_JOINED_BYTES = 2**26  # enough to dwarf the cost of a call, and to share among threads
_PANDAS_INDEXES = "__index_level_", "__null_dask_index__"

Part = tuple[Any, dict[str, Any]]


def _joined(batches: Iterable[Any]) -> Iterator[Any]:
    """Arrow's batches, which may be tiny, as tables. Nothing is copied."""
    import pyarrow as pa

    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= _JOINED_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _scan(dataset: Any) -> Iterator[Any]:
    """Arrow's defaults would hold several whole files."""
    import pyarrow.dataset as ds

    parquet = isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat)
    batches = dataset.to_batches(
        columns=[name for name in dataset.schema.names if not name.startswith(_PANDAS_INDEXES)],
        batch_readahead=2,
        fragment_readahead=1,
        fragment_scan_options=ds.ParquetFragmentScanOptions(pre_buffer=False) if parquet else None,
    )
    return _joined(batches)


def _query(relation: Any) -> Iterator[Any]:
    if not find_spec("pyarrow"):
        raise ImportError('A DuckDB relation is read by pyarrow: pip install "fastprob[arrow]"')
    return _joined(relation.to_arrow_reader(_BATCH_ROWS))


def _call(function: Callable[[], Any]) -> Iterable[Any]:
    batches = function()
    if hasattr(batches, "shape") or not isinstance(batches, Iterable):
        raise ValueError(f"X is a function, so it must return an iterator of batches, not a {type(batches).__name__}.")
    return batches


_READERS: dict[str, Callable[[Any], Iterable[Any]]] = {
    "dataset": _scan,
    "scanner": lambda scanner: _joined(scanner.to_batches()),
    "reader": _joined,
    "polars": lambda frame: frame.collect_batches(chunk_size=2 * _BATCH_ROWS),
    "duckdb": _query,
    # A user's iterator is never read ahead: it may refill one buffer, or hold a connection that is tied to its thread.
    "function": _call,
    "iterator": iter,
}


class LocalPartitions(Partitions):
    def __init__(self, kind: str, source: Any, given: dict[str, Any]) -> None:
        for name, value in given.items():
            if not suits_every_partition(value):
                raise ValueError(
                    f"X is read in batches, so {name} must be the name of one of its columns. A function may "
                    f"instead yield pairs: (X, y), or (X, {{{name!r}: ...}})."
                )
        super().__init__()
        self._kind, self._source, self._given = kind, source, given
        self._begun: Iterator[Part] | None = None  # a pass that `first` has looked into
        self.repeatable = kind not in ("reader", "iterator")

    def _split(self, batch: Any) -> Part:
        if not isinstance(batch, tuple):
            return batch, dict(self._given)
        if len(batch) != 2:
            raise ValueError(f"A batch is a tuple of {len(batch)}; it must be X, (X, y) or (X, {{argument: values}}).")
        others = batch[1] if isinstance(batch[1], Mapping) else {"y": batch[1]}
        for name in others:
            if name not in self._given:
                raise ValueError(f"A batch gives {name}, but this call takes only {', '.join(self._given)}.")
            if self._given[name] is not None:
                raise ValueError(f"{name} is given both in the call and in a batch.")
        return batch[0], {**self._given, **others}

    def _parts(self) -> Iterator[Part]:
        begun, self._begun = self._begun, None
        return begun or (part for part in map(self._split, _READERS[self._kind](self._source)) if count_rows(part[0]))

    def first(self, reducer: Reducer[Result]) -> Result | None:
        parts = self._parts()
        if (part := next(parts, None)) is None:
            return None
        self._begun = chain(iter([part]), parts)
        return reducer(part[0], dict(part[1]))

    def _reduce(self, reducer: Reducer[Result], merger: Merger[Result]) -> tuple[Result | None, int]:
        merged, rows = None, 0
        for X, given in self._parts():
            try:
                result = reducer(X, given)
                merged = result if merged is None else merger(merged, result)
            except ValueError as error:
                raise _placed(error, rows) from error
            rows += count_rows(X)
            self._show(count_rows(X))
        return merged, rows


def _placed(error: ValueError, start: int) -> ValueError:
    """With rows counted from the start of all the data."""
    message, found = re.subn(r"(?<=[,n] row )\d+", lambda row: str(int(row[0]) + start), str(error))
    return ValueError(message if found or not start else f"In the batch that starts at row {start}: {error}")
