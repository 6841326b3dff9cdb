"""A stream of observations that are checked and added up by key, and that has an evidence."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from fastprob_kernels.statistic import WEIGHT
from fastprob_kernels.sums import merge_sums

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.events import one_row, one_value
from ..data.schema import Schema
from ..forgetting import Forgetting, age_batch, refuse_if_forgetful
from ..partitions.streams import learn_rows
from ..stream import Algebra, Stream
from ..streaming import StreamingModel
from .sums import add_to, sum_statistics

NUMBER = int | float | np.integer | np.floating | np.bool_


class ObservationStream(StreamingModel):
    support: ClassVar[str] = "finite numbers"  # for error messages
    _extras: ClassVar[tuple[str, ...]] = ()  # other arguments with a value for each row
    _outcomes = 0  # if not 0, x with no extras is one of range(_outcomes)
    _size = 1  # numbers in an observation
    _algebra = Algebra(merge_sums, slice(None))

    def __init__(self, decay: float | None, half_life: Any, missing: Missing) -> None:
        Forgetting.of(decay, half_life)
        self.decay, self.half_life, self.missing = decay, half_life, missing

    def in_support(self, x: Any, **extras: Any) -> Any:
        """Which of these finite observations are possible."""
        return True

    def statistics(self, x: Any, **extras: Any) -> tuple[Any, Any, Any]:
        """What each observation adds to `tau` and to `nu`, and the log of its density's parameter-free factor."""
        raise NotImplementedError

    def _evidence(self, records: Array) -> Any:
        raise NotImplementedError

    def _chosen(self, keys: Any, time: Any) -> Array:
        records, stacked = self._select(keys, time, self._size)
        return records if stacked else records[0]

    def update(self, x: Any, sample_weight: Any = None, by: Any = None, time: Any = None, **extras: Any) -> Self:
        """Add observations. A weight is a number of repeats. Nothing changes if any is outside the support."""
        self._check_extras(extras)
        given = {"sample_weight": sample_weight, "by": by, "time": time, **dict.fromkeys(self._extras), **extras}
        learn_rows(self, x, given)
        return self

    def _summarise(self, X: Any, given: dict[str, Any], schema: Schema | None) -> Stream | None:
        batch = Batch(self, X if hasattr(X, "__len__") else [X], given, schema, True, flat=True)
        batch.X.argument = "x"
        self._check_batch(batch)
        if not batch.rows:
            return None
        columns = {name: batch.per_row(given[name], name) for name in self._extras if given[name] is not None}
        ages = age_batch(Forgetting.of(self.decay, self.half_life), batch, *columns.values())
        return self._new_stream(batch, sum_statistics(self, batch, columns, self._shape(batch.schema)[1]), ages)

    def _check_extras(self, extras: dict[str, Any]) -> None:
        for name in extras:
            if name not in self._extras:
                raise TypeError(f"{type(self).__name__} takes no argument {name!r}.")

    def _check_batch(self, batch: Batch) -> None:
        if batch.X.shape[1:] not in ((), (1,)):
            raise ValueError(f"x must be one column, but has shape {batch.X.shape}.")

    def learn_one(self, x: Any, key: Any = None, *, time: Any = None, **extras: Any) -> Self:
        """Add one observation."""
        self._check_extras(extras)
        stream, extras = self._stream, {name: value for name, value in extras.items() if value is not None}
        if stream and all(isinstance(value, NUMBER) and math.isfinite(value) for value in (x, *extras.values())):
            value, numbers = np.float64(x), {name: np.float64(value) for name, value in extras.items()}
            if self.in_support(value, **numbers):
                statistics = self.statistics(value, **numbers)
                if self._event(stream, key, time, lambda lines, slot, *fade: add_to(lines[slot], statistics, *fade)):
                    return self
        rows = {name: [value] for name, value in extras.items()}
        return self.update(
            one_row(x, None) if hasattr(x, "keys") else [x], by=one_value(key), time=one_value(time), **rows
        )

    def count(self, *, keys: Any = None, time: Any = None) -> Any:
        """The number of observations, or their total weight."""
        return self._chosen(keys, time)[..., WEIGHT].copy()[()]

    def log_evidence(self, *, keys: Any = None) -> Any:
        """The log probability of the observations, with every constant."""
        refuse_if_forgetful(self._forgetting(), "The evidence")
        return self._evidence(self._chosen(keys, None))
