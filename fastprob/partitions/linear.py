"""Least squares with robust errors, which take a second pass."""

from functools import partial
from typing import Any

from ..data.batch import Batch
from ..data.schema import Schema
from ..robust import least_squares_bread, rows_by_output
from ..rows import Rows
from ..stream import Stream
from .reading import open_partitions, read_again, stand_in
from .sandwich import sandwich
from .streams import reduce_to_stream


def _outputs(model: Any, schema: Schema, X: Any, given: dict[str, Any]) -> tuple[Batch, list[Rows]]:
    batch = read_again(model, schema, X, given)
    return batch, rows_by_output(batch)


def fit_robustly(model: Any, X: Any, given: dict[str, Any]) -> Stream:
    """A new stream, solved."""
    with open_partitions(X, given) as partitions:
        partitions.require_passes(f"cov_type={model.cov_type!r}")
        stream: Stream = model._solved(reduce_to_stream(model, partitions))
        fit, read = stream.derived, partial(_outputs, stand_in(model), stream.schema)
        fit.robust = sandwich(partitions, read, least_squares_bread(model.cov_type, fit, stream.width), fit)
    return stream
