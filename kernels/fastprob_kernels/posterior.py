"""Gaussian posteriors over coefficients.

A prior is pseudo-observations, so a posterior is a record like the data's, and the same solves apply to it.
With no intercept, its weight is one and its means are zero.
"""

import math

import numpy as np

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, Indices, Ints1, Ints2, helper, kernel
from .host import LANES
from .reader import HEIGHT, new_reader, read
from .simd import fma, load, scratch, splat, store
from .source import WIDTH
from .statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, body, merge_means, pack, position, unpack
from .systems import clear, get, put
from .triangular import absorb

CENTRED = LOG_WEIGHT  # a posterior has no use for that field, and notes there whether it has an intercept


@kernel
def add_prior(
    records: GivenFloats2, posteriors: Floats2, scales: GivenFloats2, rows: GivenFloats2, anchor: Floats1, width: int
) -> int:
    """`rows` is the slopes' prior as a triangle of pseudo-rows; if `scales` has columns, each group's multiply them.

    `anchor` is the intercept's prior: a record's head, of one row at x = 0. It is empty if there is no intercept.
    """
    features, centred = len(rows), len(anchor) > 0
    factor, panel, gap = scratch(width, width), scratch(width, features + 1), np.empty(width)
    for group in range(len(records)):
        for at in range(body(width)):
            posteriors[group, at] = records[group, at]
        weight = records[group, WEIGHT]
        clear(panel, width, features + 1)
        if not centred:
            for j in range(width):
                panel[j, 0] = records[group, MEAN + j] * math.sqrt(weight)
                posteriors[group, MEAN + j] = posteriors[group, MEAN + width + j] = 0.0
            posteriors[group, WEIGHT] = 1.0
        elif anchor[WEIGHT] > 0.0:
            merge_means(posteriors[group], anchor, width, gap)
            for j in range(width):
                panel[j, 0] = gap[j]
        unit = 1.0 / math.sqrt(posteriors[group, WEIGHT]) if posteriors[group, WEIGHT] else 0.0
        for i in range(features):
            size = unit * scales[group, i] if scales.shape[1] else unit
            for j in range(i, width):
                panel[j, i + 1] = rows[i, j] * size
        unpack(records, group, width, math.sqrt(weight) * unit, factor)
        absorb(factor, panel, width, features + 1, True)
        pack(factor, width, 1.0, posteriors, group)
        # Solves take a count of zero to mean that there is no answer, which a proper prior always has.
        posteriors[group, COUNT], posteriors[group, CENTRED] = unit > 0.0, centred
    return 0


@helper
def _draw(posterior: Floats1, y: int, width: int, lanes: Floats2) -> None:
    """For one output. Each lane is a draw."""
    features = len(lanes) - 1
    unit = 1.0 / math.sqrt(posterior[WEIGHT]) if posterior[WEIGHT] else np.nan
    intercept = fma(load(lanes, features, 0), unit, posterior[MEAN + y])
    for i in range(features - 1, -1, -1):
        row = position(width, i, 0)
        value, other = fma(load(lanes, i, 0), unit, posterior[row + y]), splat(0.0)
        for j in range(features - 1, i, -1):
            value, other = other, fma(load(lanes, j, 0), -posterior[np.uint64(row + j)], value)
        store(lanes, i, 0, (value + other) * (1.0 / posterior[row + i] if posterior[row + i] else np.nan))
        intercept = fma(load(lanes, i, 0), -posterior[MEAN + i], intercept)
    store(lanes, features, 0, intercept * posterior[CENTRED])


@helper
def _draw_all(groups: Ints1, posteriors: GivenFloats2, draws: Floats3, outputs: int, lanes: Floats2) -> None:
    terms = draws.shape[2]
    for group in groups:
        for output in range(outputs):
            at = np.uint64(group * outputs + output)
            for first in range(0, len(draws), LANES):
                count = min(LANES, len(draws) - first)
                for lane in range(count):
                    for j in range(terms):
                        put(lanes, j, 0, lane, draws[np.uint64(first + lane), at, j])
                _draw(posteriors[group], terms - 1 + output, terms - 1 + outputs, lanes)
                for lane in range(count):
                    for j in range(terms):
                        draws[np.uint64(first + lane), at, j] = get(lanes, j, 0, lane)


@kernel
def draw_coefficients(groups: Ints1, posteriors: GivenFloats2, draws: Floats3, outputs: int) -> int:
    """Turn draws[i, group * outputs + output] from N(0, noise) into draws of the slopes and the intercept."""
    lanes = scratch(draws.shape[2], LANES)
    clear(lanes, len(lanes), LANES)
    _draw_all(groups, posteriors, draws, outputs, lanes)
    return 0


@kernel
def leverages(
    starts: Ints1,
    stops: Ints1,
    models: Ints1,
    posteriors: GivenFloats2,
    width: int,
    answers: Floats1,
    source: Ints2,
    order: Indices,
) -> int:
    """The variance of each row's fitted mean, per unit of noise. Rows pick their models as in `predict`."""
    features, reader = source[0, WIDTH], new_reader(source, order)
    panel, row = reader.panel, np.empty(source[0, WIDTH])
    for span in range(len(starts)):
        for start in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - start)
            read(reader, start, count)
            for r in range(count):
                model = models[start + r] if len(models) else 0
                if model < 0:
                    answers[start + r] = np.nan
                    continue
                for j in range(features):
                    row[j] = (panel[j, r] - posteriors[model, MEAN + j]) - posteriors[model, MEAN + width + j]
                squares = posteriors[model, CENTRED]
                for i in range(features):
                    at = position(width, i, 0)
                    z = row[i] / posteriors[model, at + i] if row[i] else 0.0
                    squares += z * z
                    for j in range(i + 1, features if abs(z) < np.inf else 0):
                        row[j] -= z * posteriors[model, np.uint64(at + j)]
                answers[start + r] = squares / posteriors[model, WEIGHT]
    return 0
