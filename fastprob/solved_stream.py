"""What the estimators share whose state is a stream of records, solved on demand."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .data.containers import Array
from .data.schema import Schema
from .stream import Stream
from .streaming import StreamingModel


class SolvedStream(StreamingModel):
    """It goes before `Estimator` among a class's bases."""

    _not_fitted: Callable[[], Exception]

    def _solve(self, stream: Stream, keys: Array | None, records: Array) -> Any:
        raise NotImplementedError

    def _solved(self, stream: Stream) -> Stream:
        stream.derived = self._solve(stream, *stream.everything())
        return stream

    def _solve_keys(self, keys: Array, time: Any = None) -> tuple[Any, Array]:
        """These sorted keys alone, at no cost for the others; and their positions, with -1 for unseen ones."""
        seen, records = (stream := self._state).take(keys, time)
        return self._solve(stream, keys, records), np.where(seen, np.arange(len(keys)), -1)

    @property
    def _state(self) -> Stream:
        if self._stream is None:
            raise self._not_fitted()
        return self._stream

    @property
    def _schema(self) -> Schema:
        return self._state.schema
