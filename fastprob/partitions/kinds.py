"""Recognising data that comes in partitions, without importing the libraries that make it."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

_CLASSES = {
    "dataset": ("pyarrow.dataset", "Dataset"),
    "scanner": ("pyarrow.dataset", "Scanner"),
    "reader": ("pyarrow", "RecordBatchReader"),
    "polars": ("polars", "LazyFrame"),
    "duckdb": ("duckdb", "DuckDBPyRelation"),
}


@functools.lru_cache(256)  # every fit asks
def _kind_of_class(cls: type) -> str | None:
    for kind, (module, name) in _CLASSES.items():
        if issubclass(cls, getattr(sys.modules.get(module), name, ())):
            return kind
    if cls.__module__.startswith("dask.") and hasattr(cls, "npartitions"):
        return "dask"
    return "iterator" if issubclass(cls, Iterator) else "function" if issubclass(cls, Callable) else None  # type: ignore[arg-type]


def kind_of(value: Any) -> str | None:
    """None for data in memory."""
    return _kind_of_class(type(value))  # type: ignore[arg-type]


def is_partitioned(value: Any) -> bool:
    return kind_of(value) is not None


def refuse_partitions(value: Any, argument: str) -> None:
    """For the calls that need their rows in memory."""
    if is_partitioned(value):
        cure = "map_partitions or map_blocks" if kind_of(value) == "dask" else "a loop"
        raise ValueError(
            f"{argument} is lazy data ({type(value).__name__}), but this call needs its rows in memory. Collect it "
            f"first or, to predict or to stream a GLM, make the call on each batch, with {cure}."
        )
