"""Opening partitioned data, and finding its schema."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..data.batch import Batch
from ..data.containers import Array, NoRowsError, as_frame, columns_of
from ..data.keys import find
from ..data.schema import Schema
from ..streaming import StreamingModel
from .base import Partitions, Reducer
from .kinds import kind_of
from .local import LocalPartitions

Model = TypeVar("Model", bound=StreamingModel)
SchemaReader: TypeAlias = Callable[[Schema | None, Any, dict[str, Any]], Schema]
_CHANGED = "X has {} that it lacked on an earlier pass; it must give the same rows on each."


def open_partitions(X: Any, given: dict[str, Any]) -> Partitions:
    """Nothing is read yet."""
    if (kind := kind_of(X)) != "dask":
        return LocalPartitions(str(kind), X, given)
    from .cluster import DaskPartitions

    return DaskPartitions(X, given)


def stand_in(model: Model) -> Model:
    """A model of the same settings and no state, to send to the partitions. Its batches may count for nothing."""
    blank = type(model)(**model._parameters())
    blank._sees_a_part = True
    return blank


def _read_first(read: SchemaReader, X: Any, given: dict[str, Any]) -> Schema:
    """A text column that is all null here has its levels in later partitions."""
    if (table := as_frame(X, "X")) is not None and len(table.shape) == 2:
        import narwhals as nw

        blank = [each for each in columns_of(table) if each.null_count() == len(each) and each.dtype == nw.String]
        X = table.with_columns(each.cast(nw.Categorical) for each in blank).to_native() if blank else X
    return read(None, X, given)


def _if_usable(read: Reducer[Schema], X: Any, given: dict[str, Any]) -> Schema | None:
    try:
        return read(X, given)
    except NoRowsError:
        return None


def _survey_formula(partitions: Partitions, read: SchemaReader) -> Schema | None:
    from ..data import formula

    partitions.require_passes("a formula")
    first = partitions.first(partial(_if_usable, partial(_read_first, read)))
    reader = partial(read, first and formula.without_terms(first))
    (found,) = partitions.reduce(partial(_boxed, reader), _unite)
    return found and formula.settle(found)


def _boxed(read: Reducer[Schema], X: Any, given: dict[str, Any]) -> tuple[Schema | None]:
    """To a pass, a bare None would mean that there were no rows."""
    return (_if_usable(read, X, given),)


def _unite(earlier: tuple[Schema | None], later: tuple[Schema | None]) -> tuple[Schema | None]:
    from ..data.formula import unite

    (first,), (second,) = earlier, later
    return (unite(first, second) if first and second else first or second,)


def find_schema(partitions: Partitions, model: Any, read: SchemaReader) -> Schema:
    """One for all the partitions to agree with. `read` gives a partition's own, starting from any that it is given.

    Levels may be added to it later, except under a formula, whose terms take a pass to find.
    """
    has_formula = getattr(model, "formula", None) is not None
    schema = _survey_formula(partitions, read) if has_formula else partitions.first(partial(_read_first, read))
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
