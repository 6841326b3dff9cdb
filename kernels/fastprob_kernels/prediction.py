"""Linear predictors, taken about each model's mean so that columns far from zero cost no digits."""

import numpy as np

from .compiler import Floats2, GivenFloats2, GivenFloats3, Indices, Ints1, Ints2, kernel
from .host import LANES
from .simd import fma, load, prefetch, scratch, splat, store
from .source import HEIGHT, WIDTH, is_plain, new_reader, read, screen
from .statistic import MEAN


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
    """Row i uses models[i], or model 0 if that is empty; a negative one gives NaN. Returns 1 on bad input."""
    width, outputs = source[0, WIDTH], solutions.shape[1]
    reader, sums = new_reader(source, order), scratch(1, HEIGHT)
    panel, unit = reader.panel, 1.0 if centred else 0.0
    for span in range(len(starts)):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            if not read(reader, at, count) or (is_plain(source) and not screen(panel, width, count, False)):
                return 1
            for output in range(outputs):
                if len(models):
                    for r in range(count):
                        coming, model = models[min(at + r + 16, len(models) - 1)], models[at + r]
                        prefetch(records.ctypes.data + coming * records.strides[0] + 8 * MEAN)
                        prefetch(solutions.ctypes.data + coming * solutions.strides[0])
                        value = np.nan
                        if model >= 0:
                            value = solutions[model, output, width + 1]
                            for j in range(width):
                                value += (panel[j, r] - unit * records[model, MEAN + j]) * solutions[model, output, j]
                        sums[0, r] = value
                else:
                    for r in range(0, count, LANES):
                        store(sums, 0, r, solutions[0, output, width + 1])
                    for j in range(width):
                        mean, slope = splat(unit * records[0, MEAN + j]), splat(solutions[0, output, j])
                        for r in range(0, count, LANES):
                            prefetch(reader.runs[j] + 8 * r)
                            store(sums, 0, r, fma(load(panel, j, r) - mean, slope, load(sums, 0, r)))
                for r in range(count):
                    answers[at + r, output] = sums[0, r] if panel[width, r] > 0.0 else np.nan
    return 0
