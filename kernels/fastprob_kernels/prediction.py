"""Linear predictors, taken about each model's mean so that columns far from zero cost no digits."""

from typing import Any

import numpy as np

from .compiler import Floats1, Floats2, GivenFloats2, GivenFloats3, Indices, Ints1, Ints2, helper, inline, kernel
from .host import LANES
from .reader import HEIGHT, ORIGIN, Reader, new_reader, read, screen, set_frame
from .simd import absolute, column_at, fma, load, padded, prefetch, scratch, splat, store, total, where
from .source import BASE, CODE, COLUMN_STEP, ROW_STEP, TERMS, WIDTH, is_plain
from .statistic import MEAN
from .systems import add_row, clear, put
from .tiles import fetch_vector
from .vecmath import exp

NO_MODEL, PRIOR = -1, -2  # these predict NaN and zero
_IN_PLACE = 8  # columns, from which rows are best read where they lie


@helper
def _by_model(
    reader: Reader, at: int, count: int, models: Ints1, fit: Any, unit: float, output: int, sums: Floats2
) -> None:
    (records, solutions), panel, width = fit, reader.panel, reader.source[0, WIDTH]
    for r in range(count):
        coming, model = models[min(at + r + 16, len(models) - 1)], models[at + r]
        prefetch(records.ctypes.data + coming * records.strides[0] + 8 * MEAN)
        prefetch(solutions.ctypes.data + coming * solutions.strides[0])
        value = 0.0 if model == PRIOR else np.nan
        if model >= 0:
            value = solutions[model, output, width + 1]
            for j in range(width):
                value += (panel[j, r] - unit * records[model, MEAN + j]) * solutions[model, output, j]
        sums[0, r] = value


@inline
def _from_panel(reader: Reader, count: int, solution: Floats1, sums: Floats2) -> None:
    """It adds in the order of `_from_rows`, so that the layout changes no bit."""
    width = reader.source[0, WIDTH]
    parts = LANES if width >= _IN_PLACE else 1
    clear(sums, parts, count)
    for at in range(padded(width) if parts > 1 else width):
        j, own = column_at(width, at) if parts > 1 else (at, True)
        slope, run, part = splat(solution[j]), reader.runs[j], at & (parts - 1)
        for r in range(0, count if own else 0, LANES):
            prefetch(run + 8 * r)
            store(sums, part, r, fma(load(reader.panel, j, r), slope, load(sums, part, r)))
    while parts > 1:
        parts >>= 1
        for part in range(parts):
            add_row(sums, part, 1.0, sums, part + parts, 0, count)
    for r in range(0, count, LANES):
        store(sums, 0, r, load(sums, 0, r) + solution[width + 1])


@helper
def _from_rows(source: Ints2, at: int, count: int, table: Floats2, output: int, level: float, sums: Floats2) -> None:
    """Straight from rows of float64, four at a time. The table holds the means, then each output's slopes."""
    width, step, top = source[0, WIDTH], source[1, ROW_STEP], source[1, BASE] + at * source[1, ROW_STEP]
    bottom, ahead = top + (count - 1) * step, max(4, 2048 // width) * step
    for r in range(0, count, 4):
        a = top + r * step
        b, c, d = min(a + step, bottom), min(a + 2 * step, bottom), min(a + 3 * step, bottom)
        of_a = of_b = of_c = of_d = splat(0.0)
        for j in range(0, width, LANES):
            place, means, slopes = min(j, width - LANES) * 8, load(table, 0, j), load(table, 1 + output, j)
            for line in range(0, 32 * LANES, 64):
                prefetch(a + ahead + 32 * j + line)
            of_a = fma(fetch_vector(a + place, 0) - means, slopes, of_a)
            of_b = fma(fetch_vector(b + place, 0) - means, slopes, of_b)
            of_c = fma(fetch_vector(c + place, 0) - means, slopes, of_c)
            of_d = fma(fetch_vector(d + place, 0) - means, slopes, of_d)
        put(sums, 0, r, 0, total(of_a) + level)
        put(sums, 0, r + 1, 0, total(of_b) + level)
        put(sums, 0, r + 2, 0, total(of_c) + level)
        put(sums, 0, r + 3, 0, total(of_d) + level)


@inline
def _lay_out(reader: Reader, solutions: GivenFloats3, table: Floats2) -> None:
    width = reader.source[0, WIDTH]
    for at in range(padded(width)):
        column, own = column_at(width, at)
        table[0, at] = reader.frame[ORIGIN, column]
        for output in range(solutions.shape[1]):
            table[1 + output, at] = solutions[0, output, column] if own else 0.0


@inline
def _write(sums: Floats2, at: int, count: int, output: int, answers: Floats2) -> bool:
    """Are they all finite?"""
    probe, whole = splat(0.0), count & -LANES if answers.shape[1] == 1 else 0
    for r in range(0, whole, LANES):
        store(answers, at + r, 0, load(sums, 0, r))
        probe = fma(load(sums, 0, r), 0.0, probe)
    for r in range(whole, count):
        answers[at + r, output] = sums[0, r]
        probe = fma(sums[0, r], 0.0, probe)
    return bool(total(probe) == 0.0)


@helper
def _predict(span: Any, models: Ints1, fit: Any, unit: float, answers: Floats2, reader: Reader, space: Any) -> bool:
    (start, stop), (sums, table), solutions, source, panel = span, space, fit[1], reader.source, reader.panel
    width, plain, in_place = source[0, WIDTH], is_plain(source), len(table) > 0
    for at in range(start, stop, HEIGHT):
        count, finite = min(HEIGHT, stop - at), True
        for output in range(solutions.shape[1] if in_place else 0):
            _from_rows(source, at, count, table, output, solutions[0, output, width + 1], sums)
            finite &= _write(sums, at, count, output, answers)
        if in_place and finite:
            continue
        if not read(reader, at, count):
            return False
        for output in range(solutions.shape[1]):
            if len(models):
                _by_model(reader, at, count, models, fit, unit, output, sums)
            else:
                _from_panel(reader, count, solutions[0, output], sums)
            for r in range(0, 0 if plain else count, LANES):
                store(sums, 0, r, where(load(panel, width, r) > 0.0, load(sums, 0, r), np.nan))
            finite &= _write(sums, at, count, output, answers)
        if plain and (len(models) > 0 or not finite) and not screen(panel, width, count, False):
            return False
    return True


@kernel
def predict(
    starts: Ints1,
    stops: Ints1,
    models: Ints1,
    records: GivenFloats2,
    solutions: GivenFloats3,
    centred: bool,
    answers: Floats2,
    source: Ints2,
    order: Indices,
) -> int:
    """Row i uses models[i], or model 0 if that is empty. Returns 1 on bad input."""
    width, unit, reader = source[0, WIDTH], 1.0 if centred else 0.0, new_reader(source, order)
    for j in range(0 if len(models) else width):
        set_frame(reader.frame, j, unit * records[0, MEAN + j], 1.0)
    in_place = len(source) == 2 and source[1, CODE] == 0 and source[1, COLUMN_STEP] == 8 and source[0, TERMS] == 0
    in_place &= len(models) == 0 and _IN_PLACE <= width <= source[1, ROW_STEP] // 8
    space = scratch(LANES, HEIGHT), scratch((1 + solutions.shape[1]) * in_place, width)
    if in_place:
        _lay_out(reader, solutions, space[1])
    for span in range(len(starts)):
        if not _predict((starts[span], stops[span]), models, (records, solutions), unit, answers, reader, space):
            return 1
    return 0


@kernel
def class_probabilities(log_odds: Floats1, probabilities: Floats2) -> int:
    """Both classes' probabilities, each accurate however small."""
    space = scratch(3, HEIGHT)
    for at in range(0, len(log_odds), HEIGHT):
        count = min(HEIGHT, len(log_odds) - at)
        for r in range(padded(count)):
            space[2, r] = log_odds[at + min(r, count - 1)]
        for r in range(0, count, LANES):
            eta = load(space, 2, r)
            odds = where(absolute(eta) > 708.0, 0.0, exp(0.0 - absolute(eta)))
            likelier = 1.0 / (odds + 1.0)
            store(space, 0, r, where(eta > 0.0, odds * likelier, likelier))
            store(space, 1, r, where(eta > 0.0, likelier, odds * likelier))
        for r in range(count):
            probabilities[at + r, 0], probabilities[at + r, 1] = space[0, r], space[1, r]
    return 0
