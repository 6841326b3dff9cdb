"""What a model needs of partitioned data, wherever it is."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from ..data.containers import NoRowsError
from .kinds import is_partitioned

Result = TypeVar("Result")
Reducer: TypeAlias = Callable[[Any, dict[str, Any]], Result]  # of one partition's X and other arguments
Merger: TypeAlias = Callable[[Result, Result], Result]  # of an earlier result and a later one; it may use both up

_PATIENCE = 2.0  # seconds before a progress bar appears


class Partitions(ABC):
    """A call's X and other arguments. Empty partitions are passed over. Use it in a `with` block."""

    repeatable = True

    def __init__(self) -> None:
        self._rows: int | None = None
        self._passes, self._bar = 0, _progress_bar()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    @abstractmethod
    def first(self, reducer: Reducer[Result]) -> Result | None:
        """The result of the first partition, if there is one. This does not count as a pass."""

    @abstractmethod
    def _reduce(self, reducer: Reducer[Result], merger: Merger[Result]) -> tuple[Result | None, int]:
        """The merged result, and the number of rows."""

    def reduce(self, reducer: Reducer[Result], merger: Merger[Result]) -> Result:
        """One pass. There must be some rows."""
        self._passes += 1
        if self._bar is not None:
            self._bar.set_description(f"pass {self._passes}", refresh=False)
        result, rows = self._reduce(reducer, merger)
        if self._rows not in (None, rows):
            raise ValueError(
                f"X gave {self._rows:,} rows on one pass and {rows:,} on the next. It must give the same rows each "
                "time that it is read; a function must return a new iterator at each call."
            )
        if result is None:
            raise NoRowsError("X has no rows.")
        self._rows = rows
        return result

    def require_passes(self, reason: str) -> None:
        if not self.repeatable:
            raise ValueError(
                f"X can be read only once, but {reason} takes more than one pass. "
                "Pass a function that returns a new iterator of the batches at each call."
            )

    def _show(self, rows: int) -> None:
        if self._bar is not None:
            self._bar.update(rows)


def _progress_bar() -> Any:
    if not find_spec("tqdm"):
        return None
    from tqdm import tqdm

    hidden = False if "ipykernel" in sys.modules else None  # None: unless stderr is a terminal
    return tqdm(unit=" rows", unit_scale=True, delay=_PATIENCE, leave=False, disable=hidden)


def suits_every_partition(value: Any) -> bool:
    """Is this argument absent, one value for all the rows, or the names of columns?"""
    if isinstance(value, list | tuple):
        return all(isinstance(name, str) for name in value) and len(set(value)) == len(value)
    return not is_partitioned(value) and getattr(value, "shape", ()) == () and np.ndim(value) == 0


def count_rows(X: Any) -> int:
    shape = X.shape if hasattr(X, "shape") else (len(X),) if hasattr(X, "__len__") else ()
    if not shape:
        raise ValueError(f"A batch must be a table or an array of rows, but X gave one of type {type(X).__name__}.")
    return int(shape[0])
