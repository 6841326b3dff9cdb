"""A Newton fit's first pass, which finds the keys, levels and classes, and the least-squares problem to start from."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprob_kernels.factors import merge_factors
from fastprob_kernels.statistic import MEAN, WEIGHT

from ..data.batch import Batch
from ..data.containers import Array
from ..data.keys import comparable
from ..data.labels import coded_labels
from ..data.numeric import Numeric, numeric
from ..data.schema import Schema
from ..glm.likelihood import Likelihood
from ..glm.totals import HeldResponses, has_fixed_constants
from ..limits import require_room
from ..linear.base import LASTING
from ..linear.regression import Ridge
from ..passes import reduce_to_factors
from ..rows import Rows
from ..stream import Stream
from .keyed import keyed, merge_each
from .streams import merge_streams

if TYPE_CHECKING:
    from ..glm.online import OnlineModel

LEAST, SATURATED = range(2)  # columns of the constants


class Survey(NamedTuple):
    factors: Stream  # of [X, y, any offset]. A label counts as its place among the classes, while there are two
    notes: dict[str, Any]
    of_y: list[Stream]  # for a GLM: the factors of [y, any offset], and the constants


def _factors(batch: Batch, responses: list[Numeric]) -> Stream:
    schema = replace(batch.schema, outputs=tuple(range(len(responses))))
    require_room(schema.width, 1 if batch.keys is None else len(batch.keys))
    return Stream(LASTING, schema.width, schema, {}, batch.keys, reduce_to_factors(Rows(batch, *responses)))


def survey_numbers(
    model: "OnlineModel", schema: Schema, likelihood: Likelihood, X: Any, given: dict[str, Any]
) -> Survey:
    batch = model._training_batch(X, given, schema)
    responses, notes = model._read_responses(batch, given, None)
    factors, held = _factors(batch, responses), HeldResponses(batch, Rows(batch, *responses), responses, likelihood)
    constants = np.zeros((len(factors.lines), 2))
    constants[:, LEAST] = held.least_losses()
    if has_fixed_constants(likelihood):
        constants[:, SATURATED] = held.saturated(np.ones(len(constants)))
    alone = keyed(batch.keys, reduce_to_factors(held.rows), merge_factors, len(responses))
    return Survey(factors, notes, [alone, keyed(batch.keys, constants)])


def survey_labels(model: Any, schema: Schema, X: Any, given: dict[str, Any]) -> Survey:
    batch = model._training_batch(X, given, schema)
    labels, codes = coded_labels(batch)
    if batch.drop or batch.weights is not None:  # rows that are left out cannot bring a class
        used = np.bincount(codes[batch.present() & (codes >= 0)], minlength=len(labels)) > 0
        labels, codes = labels[used], np.append(np.cumsum(used) - used, np.nan).astype(np.float32)[codes]
    if len(labels) > 2:
        model._among(schema, labels)
    return Survey(_factors(batch, [numeric(codes, "y")]), {"classes": labels}, [])


def merge_surveys(model: Any, earlier: Survey, later: Survey) -> Survey:
    notes = earlier.notes
    if "classes" in notes:
        notes = {"classes": (classes := np.union1d(*comparable(notes["classes"], later.notes["classes"], "y")))}
        if len(classes) > 2:
            model._among(earlier.factors.schema, classes)
        for factors, own, _ in (earlier, later) if len(classes) == 2 else ():
            _move_to_second_class(factors, own["classes"], classes)
    elif notes != later.notes:
        raise ValueError("Some batches have an offset or an exposure that others lack.")
    factors = merge_streams(Ridge(), earlier.factors, later.factors)  # as a linear model's, which may gain levels
    return Survey(factors, notes, merge_each(earlier.of_y, later.of_y))


def _move_to_second_class(factors: Stream, own: Array, classes: Array) -> None:
    """Rows that were all of one class took it for the first."""
    if len(own) == 1 and own[0] == classes[1]:
        factors.lines[:, MEAN + factors.schema.features] = factors.lines[:, WEIGHT] > 0
