"""The state of a model that keeps learning: a record for each key, which threads may share."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from .data.batch import Schema
from .data.containers import Array
from .data.keys import comparable, find

Derived = TypeVar("Derived")
Merge = Callable[[Array, Array, Array, int], Any]  # (slots, new records, all records, width)


class KeyIndex:
    """Keys and their slots, as sorted runs of very different lengths, so that new keys never move the many old."""

    def __init__(self, keys: Array) -> None:
        self._runs = [(keys, np.arange(len(keys)))]
        self.count = len(keys)

    def find(self, keys: Array) -> Array:
        slots = np.full(len(keys), -1)
        for known, known_slots in self._runs:
            at = find(known, keys)
            slots[at >= 0] = known_slots[at[at >= 0]]
        return slots

    def append(self, keys: Array) -> None:
        """Give the next slots to these new, sorted keys."""
        self._runs, self.count = (
            self._united([*self._runs, (keys, self.count + np.arange(len(keys)))], 4),
            self.count + len(keys),
        )

    def sorted(self) -> tuple[Array, Array]:
        self._runs = self._united(self._runs, np.inf)
        return self._runs[0]

    @staticmethod
    def _united(runs: list[tuple[Array, Array]], ratio: float) -> list[tuple[Array, Array]]:
        while len(runs) > 1 and len(runs[-2][0]) <= ratio * (len(runs[-1][0]) + 1):
            (old, old_slots), (new, new_slots) = runs[-2:]
            old, new = comparable(old, new)
            at = np.searchsorted(old, new)
            runs = [*runs[:-2], (np.insert(old, at, new), np.insert(old_slots, at, new_slots))]
        return runs


class Stream:
    """A batch is reduced and checked elsewhere, and only then added here, whole."""

    __slots__ = ("_index", "_keys", "_lent", "_lock", "_records", "derived", "schema")

    def __init__(self, schema: Schema, keys: Array | None, records: Array, derived: Any = None) -> None:
        self.schema, self._keys, self._records = schema, keys, records
        self.derived = derived  # whatever the model has worked out from the present records
        self._index: KeyIndex | None = None  # until keys are added, slots are positions in `_keys`
        self._lent = True  # someone else may hold the records, so they are copied before they change
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Stream, (self.schema, *self.everything(), self.derived)

    def _slots(self, keys: Array) -> Array:
        assert self._keys is not None
        return self._index.find(keys) if self._index else find(self._keys, keys)

    def add(self, keys: Array | None, records: Array, merge: Merge, width: int) -> None:
        with self._lock:
            slots = np.zeros(1, np.int64) if keys is None else self._slots(keys)
            new = np.flatnonzero(slots < 0)
            held = self._index.count if self._index else len(self._records)
            if self._lent or held + len(new) > len(self._records):
                room = np.zeros((2 * held + len(new) if len(new) else held, records.shape[1]))
                room[:held] = self._records[:held]
                if len(new) and self._keys is not None:
                    self._index = self._index or KeyIndex(self._keys)
                self._records, self._lent = room, False
            self.derived = None
            if self._index and keys is not None and len(new):
                slots[new] = held + np.arange(len(new))
                self._index.append(keys[new])
            merge(slots, records, self._records, width)

    def everything(self) -> tuple[Array | None, Array]:
        """The sorted keys and their records, which will not change."""
        with self._lock:
            if self._index:
                keys, slots = self._index.sorted()
                return keys, self._records[slots]
            self._lent = True
            return self._keys, self._records

    def take(self, keys: Array) -> tuple[Array, Array]:
        """Which of the keys are known, and a copy of those keys' records."""
        with self._lock:
            slots = self._slots(keys)
            return slots >= 0, self._records[slots[slots >= 0]]

    def derive(self, work_out: Callable[[Array | None, Array], Derived]) -> Derived:
        with self._lock:
            if self.derived is None:
                self.derived = work_out(*self.everything())
            result: Derived = self.derived
            return result

    def sorted_keys(self) -> Array | None:
        with self._lock:
            return self._index.sorted()[0] if self._index else self._keys

    def copy(self) -> "Stream":
        return Stream(self.schema, *self.everything())


def start_or_add(model: Any, addition: Stream, merge: Merge, width: int) -> None:
    """Make `addition` the model's stream or, if it has one, add to that. Of two threads, only one can be first."""
    stream: Stream = vars(model).setdefault("_stream", addition)
    if stream is addition:
        return
    ours, theirs = stream.schema, addition.schema
    if ours.grouped != theirs.grouped:
        raise ValueError("Cannot merge a model that has keys with one that has none.")
    if ours.features != theirs.features or (ours.names and theirs.names and ours.names != theirs.names):
        raise ValueError(f"Cannot merge models with different columns: {ours.terms()} and {theirs.terms()}.")
    if ours.outputs != theirs.outputs:
        raise ValueError(
            f"Cannot merge models with different outputs: {list(ours.outputs)} and {list(theirs.outputs)}."
        )
    stream.add(*addition.everything(), merge, width)


def check_mergeable(a: Any, b: Any, settings: Iterable[str]) -> None:
    if type(a) is not type(b):
        raise ValueError(f"Cannot merge a {type(a).__name__} with a {type(b).__name__}.")
    for name in settings:
        if getattr(a, name) != getattr(b, name):
            raise ValueError(
                f"Cannot merge models with different {name}: {getattr(a, name)!r} and {getattr(b, name)!r}."
            )
