"""The state of a model that keeps learning: a record for each key, which threads may share."""

import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.statistic import COUNT, FADED, WEIGHT

from .data.containers import Array
from .data.grouping import is_lone, selected_keys
from .data.schema import Schema
from .forgetting import DISTINCT, Fading, Forgetting, check_time
from .keyindex import KeyIndex
from .limits import require_room


class Algebra(NamedTuple):
    """How records combine. All kinds keep their weight at WEIGHT."""

    merge: Callable[[Array, Array, Array, int], int]  # (slots, new records, all records, width)
    fading: slice  # the fields that forgetting scales


_SIMPLE_KEYS = (int, str, type(None), np.int64, np.int32, np.str_, tuple, bool, float)  # hashed without running Python
_NO_SLOTS: dict[Any, int] = {}
_STEADY = nullcontext()


class Stream:
    """A batch is reduced and checked elsewhere, and only then added here, whole. Use `with stream` to touch `lines`.

    Single events may skip that lock, which would double their cost. They look their key up in `express` and call an
    event kernel with no Python code in between, so the GIL makes that one step. While the lock is held, `express` is
    empty, and they wait like anyone else.
    """

    # Most streams come from one fit and never change, so all this is set up only when needed.
    prepared: Any = None  # whatever the model has worked out from the settings
    forgetting: Forgetting | None = None
    _slots: dict[Any, int] = _NO_SLOTS  # of the keys that events have used; None for an unkeyed model
    _index: KeyIndex | None = None
    _latest, _depth = -math.inf, 0

    derived: Any  # whatever the model has worked out from the present records
    express: dict[Any, int]
    learn_kernel: Any
    predict_kernel: Any

    def __init__(
        self,
        algebra: Algebra,
        width: int,
        schema: Schema,
        settings: dict[str, Any],
        keys: Array | None,
        records: Array,
        clocks: Array | None = None,
    ) -> None:
        self.algebra, self.width, self.schema, self.settings = algebra, width, schema, settings
        self.lines, self.size = records, records.shape[1]  # a line is a record, then any notes of the model's own
        self._lock, self._keys, self._clocks = threading.RLock(), keys, clocks
        self.derived, self.express = None, _NO_SLOTS
        if clocks is not None:
            self.forgetting = Forgetting.of(settings["decay"], settings["half_life"])
            self._latest = float(clocks.max(initial=-math.inf))

    def __enter__(self) -> None:
        self._lock.acquire()
        self.express, self._depth = _NO_SLOTS, self._depth + 1

    def __exit__(self, *_: Any) -> None:
        self._depth -= 1
        if not (self._depth or self.forgetting or self.schema.expands):
            self.express = self._slots
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        with self:
            keys, lines, clocks = self.contents()
            arguments = self.algebra, self.width, self.schema, self.settings, keys, lines, clocks
            return Stream, arguments, {"size": self.size, "derived": self.derived, "prepared": self.prepared}

    def _open(self) -> None:
        """Take a copy to change, as results already given out may share the first records."""
        if self._slots is _NO_SLOTS:
            self.lines, self._slots, self.learn_kernel, self.predict_kernel = self.lines.copy(), {}, None, None
            self._clocks = None if self._clocks is None else self._clocks.copy()

    def _keyed(self) -> KeyIndex:
        if self._keys is None:
            raise ValueError("A key was given, but this model was started without keys.")
        self._index = self._index or KeyIndex(self._keys)
        return self._index

    def reserve(self, count: int, length: int = 0) -> None:
        """Make room for this many lines, of at least this length."""
        self._open()
        room, now = self.lines.shape
        if count > room or length > now:
            require_room(math.isqrt(2 * max(length, now)), count)
            lines = np.zeros((max(count, 2 * room) if count > room else room, max(length, now)))
            lines[:room, :now] = self.lines
            if self._clocks is not None and self.forgetting:
                self._clocks = np.append(
                    self._clocks, np.full(len(lines) - room, -math.inf if self.forgetting.timed else 0.0)
                )
            self.lines = lines

    def _fade(self, records: Array, ages: Array) -> None:
        assert self.forgetting
        records[:, self.algebra.fading] *= np.exp(-self.forgetting.rate * np.fmax(ages, 0.0))[:, None]
        records[records[:, WEIGHT] < FADED] = 0.0
        records[np.abs(records) < FADED] = 0.0

    def add(self, other: "Stream") -> None:
        """Merge in a stream that no one else is using, by its algebra. With `decay`, its rows follow ours."""
        keys, records, clocks = other._keys, other.lines, other._clocks
        with self:
            slots = np.zeros(1, int) if keys is None else self._keyed().find(keys)
            new = np.flatnonzero(slots < 0)
            if len(new):
                slots[new] = self._keyed().count + np.arange(len(new))
            every = not len(new) and len(slots) == len(self.lines) and (slots[1:] > slots[:-1]).all()
            if not every:
                self.reserve(int(slots.max(initial=-1)) + 1)
            merged = self.lines.take(slots, 0)
            merged[:, self.size :] = 0.0
            if self.forgetting and self._clocks is not None and clocks is not None:
                ours = self._clocks[slots]
                now = np.maximum(ours, clocks) if self.forgetting.timed else ours + clocks
                with np.errstate(invalid="ignore"):  # a key with no rows has no time
                    self._fade(merged, now - ours)
                    if self.forgetting.timed:
                        self._fade(records, now - clocks)
            other.algebra.merge(np.arange(len(slots)), records, merged, self.width)

            if keys is not None and len(new):
                self._keyed().append(keys[new])
            if every:
                self.lines, self._clocks = merged, None if self._clocks is None else self._clocks.copy()
            else:
                self.lines[slots] = merged
            self.derived = None
            if self._clocks is not None:
                self._clocks[slots], self._latest = now, max(self._latest, other._latest)

    def slot(self, key: Any, create: bool = False) -> int:
        """The key's line, or -1."""
        if type(key) in _SIMPLE_KEYS and (slot := self._slots.get(key, -1)) >= 0:
            return slot
        if key is None and self._keys is not None:
            raise ValueError("This model has one fit per key: pass key=.")
        slot = 0 if key is None else self._keyed().find_one(key)
        if slot < 0 and create:
            slot = self._keyed().count
            self.reserve(slot + 1)
            self._keyed().append_one(key)
        if slot >= 0:
            self._open()
        if slot >= 0 and type(key) in _SIMPLE_KEYS:
            self._slots[key] = slot
        return slot

    def learn(self, key: Any, time: Any, apply: Callable[[Array, int, float, float], Any]) -> None:
        """One event, already checked: apply(lines, slot, what is kept of the past, the event's weight)."""
        forgetting, keep, weight = self.forgetting, 1.0, 1.0
        check_time(forgetting, time, required=True)
        moment = forgetting.moment(time) if forgetting and forgetting.timed else 0.0
        with self:
            slot = self.slot(key, create=True)
            if forgetting and self._clocks is not None:
                clock = self._clocks.item(slot)
                now = max(clock, moment) if forgetting.timed else clock + 1
                keep = math.exp(forgetting.rate * (clock - now))
                weight = math.exp(forgetting.rate * (moment - now)) if forgetting.timed else 1.0
            apply(self.lines, slot, keep, weight)
            self.derived = None
            if self._clocks is not None:
                self._clocks[slot], self._latest = now, max(self._latest, now)

    def _records(self, slots: Any, time: Any) -> Array:
        """A copy of these slots' records, as of `time`."""
        records = np.ascontiguousarray(self.lines.take(slots, 0)[:, : self.size])
        check_time(self.forgetting, time, required=False)
        if self.forgetting and self.forgetting.timed and self._clocks is not None:
            now = self._latest if time is None else self.forgetting.moment(time)
            if now < self._latest:
                raise ValueError(f"time={time!r} is earlier than the latest time that this model has seen.")
            with np.errstate(invalid="ignore"):
                self._fade(records, now - self._clocks[slots])
        return records

    def _sorted(self) -> tuple[Array | None, Array]:
        return self._index.sorted() if self._index else (self._keys, np.arange(len(self.lines)))

    def sorted_keys(self) -> Array | None:
        with self:
            return self._sorted()[0]

    def everything(self, time: Any = None) -> tuple[Array | None, Array]:
        """The sorted keys and their records."""
        with self:
            keys, slots = self._sorted()
            return keys, self._records(slots, time)

    def take(self, keys: Array, time: Any = None) -> tuple[Array, Array]:
        """Which of these sorted keys are known, and their records; an unknown key's is empty."""
        with self:
            slots = self._keyed().find(keys)
            seen, records = slots >= 0, np.zeros((len(keys), self.size))
            records[seen] = self._records(slots[seen], time)
            return seen, records

    def select(self, keys: Any, time: Any = None) -> tuple[Array, bool]:
        """The records that a query's `keys=` asks for, and whether its answer has a leading axis for them."""
        if keys is None:
            known, records = self.everything(time)
            return records, known is not None
        lone = is_lone(keys)
        if lone or (isinstance(keys, list | range) and 0 < len(keys) <= 64):
            with self:
                slots = [self.slot(key) for key in ([keys] if lone else keys)]
                if min(slots) >= 0:
                    return self._records(slots, time), not lone
        distinct, picks = selected_keys([keys] if lone else keys)
        return self.take(distinct, time)[1][picks], not lone

    def fading(self, keys: Array | None, records: Array) -> Fading | None:
        """Of these sorted keys' records, if they fade and keep a share of distinct pairs."""
        if not self.forgetting:
            return None
        with self:
            slots = np.zeros(1, int) if keys is None else self._keyed().find(keys)
            fresh_counts, seen = np.zeros(len(slots)), records[:, COUNT] > 0
            fresh_counts[seen] = self.lines[slots[seen], COUNT]
            return Fading(records[:, DISTINCT], fresh_counts)

    def contents(self) -> tuple[Array | None, Array, Array | None]:
        """Copies of the keys, lines and clocks, exactly as they are held."""
        with self:
            keys, slots = self._sorted()
            return keys, self.lines.take(slots, 0), None if self._clocks is None else self._clocks[slots]

    def become(self, other: "Stream") -> None:
        """Take over the whole state of a stream that no one else is using. The lock must be held."""
        kept = {"_lock": self._lock, "_depth": self._depth, "express": _NO_SLOTS}
        self.__dict__ = other.__dict__ | kept

    def steady(self) -> AbstractContextManager[None]:
        """Holds off any new levels, which would move the terms."""
        return self if self.schema.levels else _STEADY

    def copy(self) -> "Stream":
        keys, lines, clocks = self.contents()
        records = np.ascontiguousarray(lines[:, : self.size])
        copy = Stream(self.algebra, self.width, self.schema, self.settings, keys, records, clocks)
        copy.prepared = self.prepared
        return copy
