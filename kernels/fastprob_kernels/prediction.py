"""Linear predictors, taken about each model's mean so that columns far from zero cost no digits."""

import numpy as np

from .compiler import Floats1, Floats2, GivenFloats2, GivenFloats3, Indices, Ints1, Ints2, kernel
from .host import LANES
from .simd import absolute, fma, load, padded, prefetch, scratch, splat, store, where
from .source import HEIGHT, WIDTH, is_plain, new_reader, read, screen, set_frame
from .statistic import MEAN
from .vecmath import exp

NO_MODEL, PRIOR = -1, -2  # these predict NaN and zero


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
    width, outputs = source[0, WIDTH], solutions.shape[1]
    reader, sums = new_reader(source, order), scratch(1, HEIGHT)
    panel, unit = reader.panel, 1.0 if centred else 0.0
    for j in range(0 if len(models) else width):
        set_frame(reader.frame, j, unit * records[0, MEAN + j], 1.0)
    for span in range(len(starts)):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            if not read(reader, at, count):
                return 1
            for output in range(outputs):
                if len(models):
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
                else:
                    for r in range(0, count, LANES):
                        store(sums, 0, r, solutions[0, output, width + 1])
                    for j in range(width):
                        slope, run = splat(solutions[0, output, j]), reader.runs[j]
                        for r in range(0, count, LANES):
                            prefetch(run + 8 * r)
                            store(sums, 0, r, fma(load(panel, j, r), slope, load(sums, 0, r)))
                probe = 0.0
                for r in range(count):
                    answers[at + r, output] = sums[0, r] if panel[width, r] > 0.0 else np.nan
                    probe += 0.0 * sums[0, r]
                if (probe != 0.0 or len(models)) and is_plain(source) and not screen(panel, width, count, False):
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
