"""A likelihood row by row, for designs whose products are taken elsewhere."""

from .compiler import Floats2, kernel
from .families import row_at
from .host import LANES
from .links import mean_at, starting_eta
from .simd import load, maximum, splat, store
from .systems import in_lane

Y, ETA, LOSS, SCORE, CURVATURE, PEARSON, INFORMATION, FIELDS = range(8)  # rows of a table


@kernel
def score_rows(kind: int, link: int, power: float, scale: float, table: Floats2) -> int:
    """From each column's y and eta, fill in the rest. The curvature is near the observed one, but positive."""
    for i in range(0, table.shape[1], LANES):
        row = row_at(kind, power, scale, load(table, Y, i), mean_at(link, load(table, ETA, i)))
        store(table, LOSS, i, row.loss)
        store(table, SCORE, i, row.score)
        store(table, CURVATURE, i, maximum(row.observed, row.expected * 0.1))
        store(table, PEARSON, i, row.pearson)
        store(table, INFORMATION, i, row.expected)
    return 0


@kernel
def eta_near(link: int, mean: float) -> float:
    return float(in_lane(starting_eta(link, splat(mean)), 0))
