"""Each row's score and information, for robust errors on a design whose products are taken elsewhere."""

from .compiler import Floats1, kernel
from .families import row_at
from .host import LANES
from .links import mean_at
from .newton_state import ProblemType
from .simd import load, store


@kernel
def score_rows(etas: Floats1, ys: Floats1, scale: float, problem: ProblemType) -> int:
    """Replace eta by the score, and y by the expected information. Both are whole vectors."""
    a, b = etas.reshape(1, len(etas)), ys.reshape(1, len(ys))
    for r in range(0, len(etas), LANES):
        row = row_at(problem.kind, problem.power, scale, load(b, 0, r), mean_at(problem.link, load(a, 0, r)))
        store(a, 0, r, row.score)
        store(b, 0, r, row.expected)
    return 0
