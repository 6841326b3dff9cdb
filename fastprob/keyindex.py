"""Where a stream keeps each key's record."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .data.containers import Array
from .data.grouping import selected_keys
from .data.keys import comparable, find, plain_values

Run = tuple[Array, Array]  # sorted keys, and their slots


class KeyIndex:
    """Sorted runs of very different lengths, so that new keys never move the many old. Slots count up from 0."""

    def __init__(self, keys: Array) -> None:
        self._runs: list[Run] = [(keys, np.arange(len(keys)))]
        self._fresh: dict[Hashable, int] = {}  # keys that came one at a time, and are in no run yet
        self.count = len(keys)

    def find(self, keys: Array) -> Array:
        """Each key's slot, or -1."""
        self._settle()
        return self._search(keys)

    def append(self, keys: Array) -> None:
        """Give the next slots to these new, sorted keys."""
        self._runs = _united([*self._runs, (keys, self.count + np.arange(len(keys)))], 4)
        self.count += len(keys)

    def find_one(self, key: Any, argument: str = "key") -> int:
        if type(key) in (int, str) and key in self._fresh:
            return self._fresh[key]
        if self._is_plain(key):
            return int(self._search(np.array([key], object if type(key) is str else int))[0])
        return int(self.find(selected_keys([key], argument)[0])[0])

    def append_one(self, key: Any) -> None:
        if self._is_plain(key):
            self._fresh[key] = self.count
            self.count += 1
        else:
            self._settle()
            self.append(selected_keys([key])[0])

    def sorted(self) -> Run:
        self._settle()
        self._runs = _united(self._runs, np.inf)
        return self._runs[0]

    def _is_plain(self, key: Any) -> bool:
        """Of the same simple type as the fresh keys, so that no conversion could make it equal to one of them."""
        plain = type(key) is str or (type(key) is int and abs(key) < 2**63)
        return plain and type(key) is type(next(iter(self._fresh), key))

    def _search(self, keys: Array) -> Array:
        slots = np.full(len(keys), -1)
        for known, known_slots in self._runs:
            at = find(known, keys)
            slots[at >= 0] = known_slots[at[at >= 0]]
        return slots

    def _settle(self) -> None:
        if self._fresh:
            keys = plain_values(list(self._fresh))
            order = np.argsort(keys)
            run = keys[order], np.fromiter(self._fresh.values(), int)[order]
            self._runs, self._fresh = _united([*self._runs, run], 4), {}


def _united(runs: list[Run], ratio: float) -> list[Run]:
    while len(runs) > 1 and len(runs[-2][0]) <= ratio * (len(runs[-1][0]) + 1):
        (old, old_slots), (new, new_slots) = runs[-2:]
        old, new = comparable(old, new)
        at = np.searchsorted(old, new)
        runs = [*runs[:-2], (np.insert(old, at, new), np.insert(old_slots, at, new_slots))]
    return runs
