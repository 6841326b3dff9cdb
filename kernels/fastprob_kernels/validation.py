"""Errors on rows that a fit did not see: a held-out fold's from its record, and ridge's leave-one-out from the rows."""

import numpy as np

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, GivenFloats3, Indices, Ints1, Ints2, helper, kernel
from .design import load_penalised, new_design
from .host import LANES
from .reader import HEIGHT, new_reader, read, set_frame
from .simd import Vector, absolute, fma, largest, load, scratch, splat, sqrt, store, total, where
from .source import WIDTH
from .statistic import MEAN, WEIGHT, position
from .systems import System, column_numbers, entry, models_in, row_total, scatter, stretch, system_kernel

_ORTHOGONAL, _SWEEPS = 1e-14, 60
_LEAST_SLACK = 1e-10  # of one minus a leverage; what is divided by less is mostly rounding


@kernel
def held_out_errors(
    trained: GivenFloats2, tested: GivenFloats2, solutions: GivenFloats3, errors: Floats2, centred: bool, width: int
) -> int:
    """The mean squared error over the rows of `tested`, for each solution of `trained`; outputs vary fastest."""
    features = solutions.shape[2] - 2
    for group in range(len(tested)):
        for k in range(solutions.shape[1]):
            y = features + k % (width - features)
            bias = (tested[group, MEAN + y] - solutions[group, k, features + 1]) + tested[group, MEAN + width + y]
            for j in range(features):
                shift = tested[group, MEAN + j] - centred * trained[group, MEAN + j]
                bias -= solutions[group, k, j] * (shift + tested[group, MEAN + width + j])
            squares = bias * bias
            for i in range(y + 1):  # the factor's rows stand in for the data's
                row = position(width, i, 0)
                residual = tested[group, row + y]
                for j in range(i, features):
                    residual -= tested[group, np.uint64(row + j)] * solutions[group, k, np.uint64(j)]
                squares += residual * residual
            errors[group, k] = squares if tested[group, WEIGHT] > 0.0 else np.nan
    return 0


@helper
def _products(rows: System, i: int, j: int, features: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Two rows' squared lengths, their product, and the sum of its terms' sizes."""
    first = second = product = sizes = splat(0.0)
    for at in stretch(rows, 0, features):
        inside = column_numbers(rows, at) < features
        a, b = where(inside, load(rows, i, at), 0.0), where(inside, load(rows, j, at), 0.0)
        first, second, product, sizes = fma(a, a, first), fma(b, b, second), product + a * b, sizes + absolute(a * b)
    return row_total(rows, first), row_total(rows, second), row_total(rows, product), row_total(rows, sizes)


@helper
def _sweep(rows: System, features: int, width: int) -> bool:
    """Rotate each pair of rows to be orthogonal, and say whether any needed it."""
    rotated = False
    for i in range(features):
        for j in range(i):
            first, second, product, sizes = _products(rows, i, j, features)
            # Judged against the shorter row, so that columns of very unlike scales keep their digits.
            skew = absolute(product) > (sizes + where(first < second, first, second)) * _ORTHOGONAL
            if largest(where(skew, 1.0, 0.0)) == 0.0:
                continue
            ratio, rotated = (second - first) / (product + product), True
            tangent = where(skew, where(ratio < 0.0, -1.0, 1.0) / (absolute(ratio) + sqrt(fma(ratio, ratio, 1.0))), 0.0)
            cosine = 1.0 / sqrt(fma(tangent, tangent, 1.0))
            sine = cosine * tangent
            for at in stretch(rows, 0, width):
                a, b = load(rows, i, at), load(rows, j, at)
                store(rows, i, at, cosine * a - sine * b)
                store(rows, j, at, fma(sine, a, cosine * b))
    return rotated


@system_kernel
def diagonalise(
    records: GivenFloats2, spectra: Floats3, alpha: float, centred: bool, width: int, layout: System
) -> int:
    """The eigenvectors of each record's penalised covariance, by Jacobi's method on its factor.

    A row of a spectrum is an eigenvector, then its covariance with each output, then its eigenvalue.
    """
    features, design = spectra.shape[1], new_design(layout, width)
    rows, table = design.factor, spectra.reshape(len(spectra), features * (width + 1))
    for first in range(0, len(records), models_in(layout)):
        load_penalised(design, records, first, width, features, alpha, centred)
        for _ in range(_SWEEPS):
            if not _sweep(rows, features, width):
                break
        for i in range(features):
            value = _products(rows, i, i, features)[0]
            length = sqrt(value)
            for j in range(width):
                part = entry(rows, i, j) / length if j < features else entry(rows, i, j) * length
                scatter(layout, table, first, i * (width + 1) + j, part)
            scatter(layout, table, first, i * (width + 1) + width, value)
    return 0


@helper
def _project(panel: Floats2, count: int, spectrum: GivenFloats2, scores: Floats2) -> None:
    """The panel's coordinates along the eigenvectors, four at a time so that each load is used four times."""
    features = len(spectrum)
    for i in range(0, features, 4):
        u, v, w = min(i + 1, features - 1), min(i + 2, features - 1), min(i + 3, features - 1)
        for r in range(0, count, LANES):
            a = b = c = d = splat(0.0)
            for j in range(features):
                x, at = load(panel, j, r), np.uint64(j)
                a, b = fma(x, spectrum[i, at], a), fma(x, spectrum[u, at], b)
                c, d = fma(x, spectrum[v, at], c), fma(x, spectrum[w, at], d)
            store(scores, i, r, a)
            store(scores, u, r, b)
            store(scores, v, r, c)
            store(scores, w, r, d)


@helper
def _add_left_out_squares(
    panel: Floats2,
    count: int,
    scores: Floats2,
    spectrum: GivenFloats2,
    inverses: Floats2,
    weight: float,
    centred: bool,
    sums: Floats1,
) -> None:
    """A row's error if it were left out is its residual over one minus its leverage."""
    features, width = spectrum.shape[0], spectrum.shape[1] - 1
    for k in range(len(sums)):
        step, y, squares = k // (width - features), features + k % (width - features), splat(0.0)
        for r in range(0, count, LANES):
            fitted, leverage = splat(0.0), splat(1.0 if centred else 0.0)
            for j in range(features):
                shrunk = load(scores, j, r) * inverses[step, j]
                fitted, leverage = fma(shrunk, spectrum[j, y], fitted), fma(shrunk, load(scores, j, r), leverage)
            share = load(panel, width, r) * (1.0 / weight)
            slack = 1.0 - share * leverage
            error = (load(panel, y, r) - fitted) / where(slack > _LEAST_SLACK, slack, np.nan)
            squares += where(share > 0.0, share * error * error, 0.0)
        sums[k] += total(squares)


@kernel
def leave_one_out(
    starts: Ints1,
    stops: Ints1,
    groups: Ints1,
    errors: Floats2,
    records: GivenFloats2,
    spectra: GivenFloats3,
    alphas: Floats1,
    centred: bool,
    source: Ints2,
    order: Indices,
) -> int:
    """Each span's part of its group's mean squared error, by alpha and output. `alphas` add to the spectra's own."""
    width, features = source[0, WIDTH], spectra.shape[1]
    reader, scores, inverses = new_reader(source, order), scratch(features, HEIGHT), scratch(len(alphas), features)
    for span in range(len(starts)):
        group = groups[span]
        weight, spectrum, sums = records[group, WEIGHT], spectra[group], errors[span]
        sums[:] = 0.0 if weight > 0.0 else np.nan
        for j in range(width):
            set_frame(reader.frame, j, centred * records[group, MEAN + j], 1.0)
        for step in range(len(alphas)):
            for j in range(features):
                inverses[step, j] = 1.0 / (spectrum[j, width] + alphas[step] / weight)
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            _project(reader.panel, count, spectrum, scores)
            _add_left_out_squares(reader.panel, count, scores, spectrum, inverses, weight, centred, sums)
    return 0
