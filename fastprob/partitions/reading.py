"""Opening partitioned data, and finding its schema."""

from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..data.batch import Batch
from ..data.containers import Array, NoRowsError
from ..data.keys import find
from ..data.schema import Schema
from ..streaming import StreamingModel
from .base import Partitions, Reducer
from .kinds import kind_of
from .local import LocalPartitions

Model = TypeVar("Model", bound=StreamingModel)
_CHANGED = "X has {} that it lacked on an earlier pass; it must give the same rows on each."


def open_partitions(X: Any, given: dict[str, Any]) -> Partitions:
    """Nothing is read yet."""
    if (kind := kind_of(type(X))) != "dask":  # type: ignore[arg-type]
        return LocalPartitions(str(kind), X, given)
    from .cluster import DaskPartitions

    return DaskPartitions(X, given)


def stand_in(model: Model) -> Model:
    """A model of the same settings and no state, to send to the partitions. Its batches may count for nothing."""
    blank = type(model)(**model._parameters())
    blank._sees_a_part = True
    return blank


def _read_if_usable(read: Reducer[Schema], X: Any, given: dict[str, Any]) -> tuple[Schema | None]:
    try:
        return (read(X, given),)
    except NoRowsError:
        return (None,)


def _unite(earlier: tuple[Schema | None], later: tuple[Schema | None]) -> tuple[Schema | None]:
    from ..data.formula import unite

    (first,), (second,) = earlier, later
    return (unite([first, second]) if first and second else first or second,)


def find_schema(partitions: Partitions, model: Any, read: Reducer[Schema]) -> Schema:
    """One for all the partitions to agree with. `read` gives a partition's own.

    Levels may be added to it later, except under a formula, whose terms take a pass to find.
    """
    if getattr(model, "formula", None) is not None:
        partitions.require_passes("a formula")
        schema = partitions.reduce(partial(_read_if_usable, read), _unite)[0]
    else:
        schema = partitions.first(read)
    if schema is None:
        raise NoRowsError("X has no rows that count.")
    return schema


def read_again(model: Any, schema: Schema, X: Any, given: dict[str, Any]) -> Batch:
    """A partition, on a pass after the one that found all the levels."""
    batch: Batch = model._training_batch(X, given, schema)
    if batch.schema.features != schema.features:
        raise ValueError(_CHANGED.format("levels"))
    return batch


def known_groups(keys: Array | None, batch: Batch) -> Array:
    """The place of each of the batch's keys among those of all the rows."""
    places = np.zeros(1, int) if keys is None or batch.keys is None else find(keys, batch.keys)
    if (places < 0).any():
        raise ValueError(_CHANGED.format("keys"))
    return places
