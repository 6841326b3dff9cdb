"""Learning and predicting one row at a time: by a kernel if the row is plain, and otherwise as a batch of one."""

import math
from typing import Any, Self

import numpy as np
from numpy import ndarray

from fastprob_kernels.beliefs import KEPT
from fastprob_kernels.online import LARGEST, event_eta, learn_event
from fastprob_kernels.prediction import PRIOR
from fastprob_kernels.statistic import COUNT
from fastprob_kernels.status import EMPTY, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.events import FLOAT64, as_row, holds, one_row, one_value, plain_row
from ..prediction import predict_rows
from ..stream import Stream
from .belief import FORGOTTEN, belief_of
from .online import OnlineModel

REAL = float, int, np.floating, np.integer, np.bool_


class EventModel(OnlineModel):
    def _learn_one(self, x: Any, y: Any, key: Any, time: Any, weight: Any, offset: float | None) -> bool:
        """False leaves the event to the batch path, which drops it or explains it. So does an `offset` of None."""
        stream: Any = self._stream
        weight = 1.0 if weight is None else weight
        if stream is None or offset is None or not (type(weight) is float or isinstance(weight, REAL)):
            return False
        row = x if type(x) is ndarray and x.dtype is FLOAT64 and x.ndim == 1 else as_row(x, stream.schema)
        if row is None:
            return False
        if time is None:
            try:
                slot = stream.express[key]
                stream.derived = None
                if stream.learn_kernel(stream.lines, slot, stream.prepared.model, row, y, offset, weight, 1.0, 1.0):
                    return True
            except (AttributeError, KeyError, TypeError):  # a new key, or no kernel
                pass
        with stream.steady():
            if stream.schema.expands and (row := as_row(x, stream.schema)) is None:
                return False
            return self._learn_checked(stream, row, y, key, time, weight, offset)

    def _learn_checked(
        self, stream: Stream, row: Array, y: Any, key: Any, time: Any, weight: Any, offset: float
    ) -> bool:
        belief, kernel = belief_of(stream), learn_event()
        sound = belief.lowest <= y <= belief.highest and weight > 0 and abs(y) + abs(offset) + weight < LARGEST
        if not sound or math.isnan(event_eta()(belief.model, 0, belief.model, row)):
            return False
        event = belief.model, row, y, offset, float(weight)
        if learned := self._event(stream, key, time, lambda lines, slot, *fade: kernel(lines, slot, *event, *fade)):
            stream.learn_kernel = kernel
        return learned

    def _learn_row(self, x: Any, y: Any, key: Any, weight: Any, others: dict[str, Any], **extras: Any) -> Self:
        """An event as a batch of one."""
        schema = self._schema if self.__sklearn_is_fitted__() else None
        given = {name: one_value(value) for name, value in {"by": key, **others}.items()}
        given["y"] = [None] if y is None and not (self.formula or holds(x, schema, "y")) else one_value(y)
        given["sample_weight"] = (
            [1.0] if weight is None and not holds(x, schema, "sample_weight") else one_value(weight)
        )
        return self._learn(one_row(x, schema), given, False, **extras)

    def _eta_of(self, x: Any, key: Any, time: Any) -> float:
        """One row's eta at the mode, less any offset, from a stream."""
        stream: Any = self._stream
        if type(x) is dict and (row := plain_row(x, stream.schema)) is not None:
            x = row
        if type(x) is ndarray and x.dtype is FLOAT64 and x.ndim == 1 and time is None:
            try:
                slot = stream.express[key]
                eta: float = stream.predict_kernel(stream.lines, slot, stream.prepared.model, x)
                if eta == eta and stream.lines.item(slot, KEPT):
                    return eta
            except (AttributeError, KeyError, TypeError):  # no stream, a new key or no kernel
                pass
        if (row := as_row(x, stream.schema)) is not None:
            belief, kernel = belief_of(stream), event_eta()
            with stream:
                slot = stream.slot(key)
                lines, stream.predict_kernel = stream.lines, kernel
                timed = time is not None or (stream.forgetting and stream.forgetting.timed)
                if slot < 0 or timed or not lines.item(slot, KEPT):
                    belief.settle(lines := stream.select(key, time)[0])
                    slot = 0
                eta = kernel(lines, slot, belief.model, row)
                if eta == eta and (lines.item(slot, COUNT) >= FORGOTTEN or not belief.floating or self._guesses):
                    return eta
        _, X, by = self._for_row(x, key)
        return self._eta_of_batch(X, by, time)

    @property
    def _guesses(self) -> bool:
        """Is an event's eta zero, where its key has neither rows nor a proper prior?"""
        return False

    def _eta_of_batch(self, X: Any, by: Any, time: Any) -> float:
        """As `_eta_of`, for an event that is a batch of one."""
        batch = Batch(self, X, {"by": by}, self._schema, False)
        fit, found = fitted = self._fit_for(batch.keys, time)
        position = 0 if found is None else found[0] if len(found) else None  # a null key has none
        if position is not None and (position < 0 or fit.outcomes[position, STATUS] == EMPTY) and self._guesses:
            return float(predict_rows(batch, fit, np.array([PRIOR]))[0, 0])
        return float(predict_rows(batch, *self._models(batch, fitted, None))[0, 0])

    def _for_row(self, x: Any, key: Any) -> tuple[Self, Any, Any]:
        """A model that can answer, and the event as its X and by."""
        by = one_value(key)
        if self.__sklearn_is_fitted__():
            return self, one_row(x, self._schema), by
        X = one_row(x, None)
        return self._before_data(Batch(self, X, {"by": by}, None, False).schema, self._guesses), X, by
