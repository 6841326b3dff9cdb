"""One pass, for the models whose streams merge exactly."""

from contextlib import suppress
from functools import partial
from typing import Any

from fastprob_kernels.statistic import WEIGHT

from ..data.containers import NoRowsError
from ..data.schema import Schema
from ..stream import Stream
from ..streaming import StreamingModel
from .base import Partitions
from .kinds import is_partitioned
from .reading import find_schema, open_partitions, stand_in


def merge_streams(model: StreamingModel, earlier: Stream, later: Stream) -> Stream:
    holder = stand_in(model)
    holder._add(earlier)
    holder._add(later)
    assert holder._stream
    return holder._stream


def _summarise(model: StreamingModel, schema: Schema | None, X: Any, given: dict[str, Any]) -> Stream:
    stream = model._summarise(X, given, schema)
    assert stream
    return stream


def _schema_of(model: StreamingModel, schema: Schema | None, X: Any, given: dict[str, Any]) -> Schema:
    return _summarise(model, schema, X, given).schema


def require_weight(stream: Stream, drop: bool) -> None:
    """Any one partition may have none."""
    if not drop and not stream.lines[:, WEIGHT].any():
        raise ValueError("sample_weight is zero for every row; at least one weight must be positive.")


def reduce_to_stream(model: StreamingModel, partitions: Partitions, schema: Schema | None = None) -> Stream:
    """A new stream of all the rows, which must suit any earlier `schema`. The model does not change."""
    blank, schema_is_new = stand_in(model), schema is None
    schema = schema or find_schema(partitions, blank, partial(_schema_of, blank))
    stream: Stream = partitions.reduce(partial(_summarise, blank, schema), partial(merge_streams, blank)).copy()
    require_weight(stream, model.missing == "drop")
    stream.settings, stream.prepared = model._settings(), None  # not a worker's copies
    if schema_is_new:
        model._check_stream(stream)
    return stream


def stream_of(model: StreamingModel, X: Any, given: dict[str, Any]) -> Stream:
    """What `fit` starts from."""
    with open_partitions(X, given) as partitions:
        return reduce_to_stream(model, partitions)


def addition_of(model: StreamingModel, X: Any, given: dict[str, Any]) -> Stream | None:
    """What an update adds, if there are any rows. They may be in memory too."""
    model._check_settings()
    schema = model._stream.schema if model._stream else None
    if not is_partitioned(X):
        return model._summarise(X, given, schema)
    with open_partitions(X, given) as partitions, suppress(NoRowsError):
        return reduce_to_stream(model, partitions, schema)
    return None


def learn_rows(model: StreamingModel, X: Any, given: dict[str, Any]) -> Stream | None:
    """Add them to the model, all or none, and return what was added."""
    if addition := addition_of(model, X, given):
        model._add(addition)
    return addition
