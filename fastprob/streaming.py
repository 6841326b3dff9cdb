"""What every model that keeps learning shares: starting and adding to its stream, merging and saving."""

import copy
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import numpy as np

from fastprob_kernels.statistic import COUNT

from .data.batch import Batch, Missing
from .data.containers import Array
from .data.schema import Schema
from .forgetting import Ages, Forgetting
from .soundness import require
from .storage import Saveable
from .stream import Algebra, Stream

_STARTING = threading.Lock()


class StreamingModel(Saveable):
    decay: float | None
    half_life: Any
    missing: Missing

    _algebra: ClassVar[Algebra]
    _stream: Stream | None = None
    _sees_a_part = False  # of partitioned data, so that a batch may lack weight, or terms

    def _settings(self) -> dict[str, Any]:
        """The parameters that may not change while the model learns. The stream keeps a copy."""
        return {"decay": self.decay, "half_life": self.half_life}

    def _shape(self, schema: Schema) -> tuple[int, int]:
        """The number of columns that a record describes, and its size."""
        raise NotImplementedError

    def _summarise(self, X: Any, given: dict[str, Any], schema: Schema | None) -> Stream | None:
        """A new stream of these rows, if there are any. The model does not change."""
        raise NotImplementedError

    def _check_stream(self, stream: Stream) -> None:
        """Raise if the settings do not suit the columns."""

    def _current(self) -> Stream | None:
        return self._stream

    def _check_settings(self) -> None:
        if self._stream:
            for name, value in self._settings().items():
                if value is not (first := self._stream.settings[name]) and not _same(value, first):
                    raise ValueError(f"{name} has changed since this model began to learn; start again to change it.")

    def _forgetting(self) -> Forgetting | None:
        self._check_settings()
        return Forgetting.of(self.decay, self.half_life)

    def _new_stream(self, batch: Batch, records: Array, ages: Ages | None) -> Stream:
        if ages and self._algebra.fading.stop:
            records[:, COUNT] = ages.counts
        width = self._shape(batch.schema)[0]
        return Stream(
            self._algebra, width, batch.schema, self._settings(), batch.keys, records, ages.clocks if ages else None
        )

    def _empty_stream(self, schema: Schema) -> Stream:
        (width, size), count, forgetting = self._shape(schema), not schema.grouped, self._forgetting()
        clocks = np.full(int(count), -np.inf if forgetting.timed else 0.0) if forgetting else None
        keys = np.empty(0, int) if schema.grouped else None
        return Stream(self._algebra, width, schema, self._settings(), keys, np.zeros((int(count), size)), clocks)

    def _begin(self, stream: Stream) -> Stream:
        """The model's stream, which is this one if it had none. Of two threads, only one can be first."""
        with _STARTING:
            self._stream = self._stream or stream
            return self._stream

    def _widened(self, stream: Stream, schema: Schema) -> Stream:
        """A copy for the same columns, with more levels or in another order."""
        raise ValueError(
            f"Cannot merge models whose columns are in different orders: {stream.schema.names} and {schema.names}."
        )

    def _add(self, addition: Stream) -> None:
        """Make `addition` the model's stream or, if it has one, add to that."""
        if (stream := self._begin(addition)) is addition:
            return
        with stream:
            ours, theirs = stream.schema, addition.schema
            if ours is not theirs:
                _require_alike(ours, theirs)
            schema = ours if ours is theirs or ours.formula else ours.with_levels(theirs.levels)
            if schema.names and theirs.names and (schema.names, schema.features) != (theirs.names, theirs.features):
                addition = self._widened(addition, schema)
            target = stream if schema is ours else self._widened(stream, schema)
            target.add(addition)
            if target is not stream:
                stream.become(target)
            if (theirs.names and not ours.names) or (theirs.key_names and not ours.key_names):
                names, key_names = ours.names or theirs.names, ours.key_names or theirs.key_names
                stream.schema = replace(schema, names=names, key_names=key_names)

    def _event(self, stream: Stream, key: Any, time: Any, apply: Callable[[Array, int, float, float], Any]) -> bool:
        """As `Stream.learn`. False leaves a doubtful key or time to the batch path, which drops it or explains it."""
        self._check_settings()
        try:
            stream.learn(key, time, apply)
        except ValueError:
            if self.missing == "drop":
                return False
            raise
        return True

    def __copy__(self) -> Self:
        """Two models must not share one stream."""
        return copy.deepcopy(self)

    def merge(self, other: Self) -> Self:
        """A new model of both sets of rows. Keys and clocks are aligned, and a prior or penalty counts once.

        With `decay`, the other model's rows are taken to follow this one's.
        """
        if type(self) is not type(other):
            raise ValueError(f"Cannot merge a {type(self).__name__} with a {type(other).__name__}.")
        ours, theirs = self._parameters(), other._parameters()
        for name, value in ours.items():
            if not _same(value, theirs[name]):
                raise ValueError(f"Cannot merge models with different {name}: {value!r} and {theirs[name]!r}.")
        result = type(self)(**ours)
        for model in (self, other):
            model._check_settings()
            if stream := model._current():
                result._add(stream.copy())
        return result

    @property
    def keys_(self) -> Array:
        """The keys seen, sorted. Results have a leading axis in this order."""
        stream = self._current()
        if stream is None or (keys := stream.sorted_keys()) is None:
            raise AttributeError("keys_ exists once the model has been given rows with keys.")
        return keys.copy()

    def _select(self, keys: Any, time: Any, features: int = 1) -> tuple[Array, bool]:
        """As `Stream.select`, but it also answers before any data."""
        stream = self._current() or self._empty_stream(Schema(features, None, {}, keys is not None))
        return stream.select(keys, time)

    def _export(self) -> dict[str, Any] | None:
        if (stream := self._current()) is None:
            return None
        keys, lines, clocks = stream.contents()
        return {
            "schema": asdict(stream.schema),
            "settings": stream.settings,
            "keys": keys,
            "lines": lines,
            "clocks": clocks,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        schema, keys, lines, clocks = Schema(**state["schema"]), state["keys"], state["lines"], state["clocks"]
        (width, size), settings = self._shape(schema), state["settings"]
        count = len(keys) if schema.grouped else 1
        require(lines, float, (count, size), (count, 2 * size))
        if Forgetting.of(settings["decay"], settings["half_life"]) or clocks is not None:
            require(clocks, float, (count,))
        self._stream = Stream(self._algebra, width, schema, settings, keys if schema.grouped else None, lines, clocks)
        self._stream.size = size


def _require_alike(ours: Schema, theirs: Schema) -> None:
    if ours.grouped != theirs.grouped:
        raise ValueError("Cannot merge a model that has keys with one that has none.")
    formulas = (schema.formula and [schema.terms(), repr(schema.formula["transforms"])] for schema in (ours, theirs))
    for what, a, b in (
        ("columns", set(ours.names), set(theirs.names))
        if ours.names and theirs.names
        else ("columns", ours.features, theirs.features),
        ("categorical columns", set(ours.levels) or "none", set(theirs.levels) or "none"),
        ("columns with a reference level", set(ours.contrasts), set(theirs.contrasts)),
        ("terms or transforms", *formulas),
        ("outputs, or another order of them", ours.outputs or "a 1-D y", theirs.outputs or "a 1-D y"),
        (
            "key columns, or another order of them",
            ours.key_names or theirs.key_names,
            theirs.key_names or ours.key_names,
        ),
    ):
        if a != b:
            raise ValueError(f"Cannot merge models with different {what}: {a} and {b}.")


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return list(a.items()) == list(b.items())
    return a is b or bool(np.array_equal(a, b))
