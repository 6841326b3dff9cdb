"""Rows measured against Gaussians: squared Mahalanobis distances, and coordinates along principal axes.

Span s is measured against models[s]. Its answers are NaN if that is negative, as are those of a dropped row.
A model's mean is in two parts, as in a record. Both kernels return 1 on bad input or an overflow.
"""

from typing import TypeAlias

import numpy as np

from .compiler import Floats1, Floats2, GivenFloats2, GivenFloats3, Indices, Ints1, Ints2, helper, inline, kernel
from .host import LANES
from .reader import HEIGHT, Reader, new_reader, read, screen, set_frame
from .simd import Vector, counting_from, fma, load, prefetch, scratch, splat, store, total, where
from .source import WIDTH, is_plain

# Four vectors of rows go through the arithmetic together, so that no sum waits for its own last step.
Block: TypeAlias = tuple[Vector, Vector, Vector, Vector]
_BLOCK = 4 * LANES


@inline
def _load(panel: Floats2, j: int, r: int) -> Block:
    return load(panel, j, r), load(panel, j, r + LANES), load(panel, j, r + 2 * LANES), load(panel, j, r + 3 * LANES)


@inline
def _store(panel: Floats2, j: int, r: int, block: Block) -> None:
    store(panel, j, r, block[0])
    store(panel, j, r + LANES, block[1])
    store(panel, j, r + 2 * LANES, block[2])
    store(panel, j, r + 3 * LANES, block[3])


@inline
def _repeat(value: float) -> Block:
    return splat(value), splat(value), splat(value), splat(value)


@inline
def _fma(a: Block, b: Block, c: Block) -> Block:
    return fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1]), fma(a[2], b[2], c[2]), fma(a[3], b[3], c[3])


@inline
def _times(a: Block, factor: float) -> Block:
    return a[0] * factor, a[1] * factor, a[2] * factor, a[3] * factor


@inline
def _combine(weights: Floats1, count: int, panel: Floats2, r: int, start: Block) -> Block:
    """start + weights[:count] @ panel[:count]"""
    for i in range(count):
        start = _fma(_repeat(weights[np.uint64(i)]), _load(panel, i, r), start)
    return start


@inline
def _deviations(reader: Reader, mean: GivenFloats2, j: int, r: int) -> Block:
    """The frame has taken off the first part of the mean. The next panel is fetched meanwhile."""
    for line in range(0, 8 * _BLOCK, 64):
        prefetch(reader.runs[j] + 8 * r + line)
    (a, b, c, d), low = _load(reader.panel, j, r), mean[1, j]
    return a - low, b - low, c - low, d - low


@helper
def _whiten(reader: Reader, count: int, mean: GivenFloats2, lower: GivenFloats2, sums: Floats2) -> None:
    """Squared lengths, by forward substitution. The panel ends up holding the solution, negated."""
    for r in range(0, count, _BLOCK):
        squares = _repeat(0.0)
        for j in range(len(lower)):
            z = _times(_combine(lower[j], j, reader.panel, r, _deviations(reader, mean, j, r)), -1.0 / lower[j, j])
            _store(reader.panel, j, r, z)
            squares = _fma(z, z, squares)
        _store(sums, 0, r, squares)


@helper
def _project(reader: Reader, count: int, mean: GivenFloats2, axes: GivenFloats2, coordinates: Floats2) -> None:
    width = axes.shape[1]
    for r in range(0, count, _BLOCK):
        for j in range(width):
            _store(reader.panel, j, r, _deviations(reader, mean, j, r))
        for c in range(len(axes)):
            _store(coordinates, c, r, _combine(axes[c], width, reader.panel, r, _repeat(0.0)))


@helper
def _split(panel: Floats2, count: int, axes: GivenFloats2, spreads: Floats1, sums: Floats2) -> None:
    """Squared lengths, from the coordinates in `sums`.

    What lies off the axes is formed outright: a difference of squares would lose it when the noise is small.
    """
    components, per_noise = len(axes), 1.0 / spreads[-1]
    for r in range(0, count, _BLOCK):
        squares = _repeat(0.0)
        for c in range(components):
            z = _times(_load(sums, c, r), 1.0 / spreads[c])
            squares = _fma(z, z, squares)
        for j in range(axes.shape[1]):
            z = _times(_combine(axes[:, j], components, sums, r, _times(_load(panel, j, r), -1.0)), per_noise)
            squares = _fma(z, z, squares)
        _store(sums, 0, r, squares)


@helper
def _read(reader: Reader, start: int, count: int, means: GivenFloats3, model: int) -> bool:
    """Read about the model's mean. Rows with no model have no sums to show a bad value, so they are screened."""
    width = reader.source[0, WIDTH]
    for j in range(width):
        set_frame(reader.frame, j, means[model, 0, j] if model >= 0 else 0.0, 1.0)
    return read(reader, start, count) and (model >= 0 or screen(reader.panel, width, count, False))


@helper
def _write(reader: Reader, count: int, sums: Floats2, slope: float, offset: float, answers: Floats2) -> bool:
    """answers[row] = slope * sums[:, position] + offset. False if a sum is not finite."""
    width, probe, outputs = reader.source[0, WIDTH], splat(0.0), answers.shape[1]
    for c in range(outputs):
        for r in range(0, count, LANES):
            value = fma(load(sums, c, r), slope, offset)
            probe += where(counting_from(r) < count, value * 0.0, 0.0)
            if not is_plain(reader.source):
                value = where(load(reader.panel, width, r) > 0.0, value, np.nan)
            if outputs == 1 and not reader.order.size and r + LANES <= count:
                store(answers, reader.rows[r], 0, value)
            else:
                store(sums, c, r, value)
                for at in range(r, min(r + LANES, count)):
                    answers[np.uint64(reader.rows[at]), c] = sums[c, at]
    return bool(total(probe) == 0.0)


@kernel
def distances(
    starts: Ints1,
    stops: Ints1,
    models: Ints1,
    means: GivenFloats3,
    matrices: GivenFloats3,
    spreads: GivenFloats2,
    slope: float,
    offsets: Floats1,
    answers: Floats2,
    source: Ints2,
    order: Indices,
) -> int:
    """slope * squared distance + offsets[model], as one column.

    `matrices` are lower-triangular factors or, if there are `spreads` (one for each, then the noise's), principal axes.
    """
    reader, sums = new_reader(source, order), scratch(max(spreads.shape[1], 1), HEIGHT)
    for span, model in enumerate(models):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            if not _read(reader, at, count, means, model):
                return 1
            if model < 0:
                _write(reader, count, sums, slope, np.nan, answers)
                continue
            if spreads.shape[1]:
                _project(reader, count, means[model], matrices[model], sums)
                _split(reader.panel, count, matrices[model], spreads[model], sums)
            else:
                _whiten(reader, count, means[model], matrices[model], sums)
            if not _write(reader, count, sums, slope, offsets[model], answers):
                return 1
    return 0


@kernel
def project(
    starts: Ints1,
    stops: Ints1,
    models: Ints1,
    means: GivenFloats3,
    axes: GivenFloats3,
    answers: Floats2,
    source: Ints2,
    order: Indices,
) -> int:
    """Each row's coordinates along its model's axes."""
    reader, coordinates = new_reader(source, order), scratch(axes.shape[1], HEIGHT)
    for span, model in enumerate(models):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            if not _read(reader, at, count, means, model):
                return 1
            if model >= 0:
                _project(reader, count, means[model], axes[model], coordinates)
            if not _write(reader, count, coordinates, 1.0, 0.0 if model >= 0 else np.nan, answers) and model >= 0:
                return 1
    return 0
