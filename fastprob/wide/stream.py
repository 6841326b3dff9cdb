"""The state of a wide fit with Gaussian noise."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from fastprob_kernels.statistic import record_size

from ..data.containers import Array
from ..data.schema import Schema
from ..limits import require_room
from ..passes import reduce_to_factors
from ..stream import Algebra, Stream
from .sample import require_rows


class WideStream(Stream):
    """It starts with only a fit. Whatever first needs its record has that made from the rows that the fit keeps."""

    fit: Any = None  # until the stream changes

    def __init__(self, algebra: Algebra, schema: Schema, settings: dict[str, Any], fit: Any) -> None:
        super().__init__(algebra, schema.width, schema, settings, None, np.empty((0, 0)))
        del self.lines
        self.size, self.fit, self.derived = record_size(schema.width), fit, fit

    @cached_property
    def lines(self) -> Array:  # type: ignore[override]
        sample = require_rows(self.fit.sample, self.schema.features)
        require_room(self.width)
        return reduce_to_factors(sample.rows())

    def _open(self) -> None:
        super()._open()
        if self.fit:
            self.fit = self.derived = None

    def sorted_keys(self) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        with self:
            arguments = self.algebra, self.schema, self.settings, self.fit
            return (WideStream, arguments) if self.fit else super().__reduce__()

    def export(self) -> dict[str, Any] | None:
        with self:
            if not self.fit:
                return None
            return {"schema": asdict(self.schema), "settings": self.settings, "wide": self.fit.export()}


def wide_fit(stream: Stream | None) -> Any:
    """The stream's fit, if it is still a wide one."""
    return stream.fit if isinstance(stream, WideStream) else None
