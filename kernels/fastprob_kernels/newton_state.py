"""What a Newton fit carries from one pass over its rows to the next.

Vectors have the intercept first, then the slopes of columns in the frame (x - ORIGIN) * SCALE.
Losses, gradients and curvatures are divided by the group's `mass`, so that weights of any size stay in range.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numba import from_dtype
from numpy.typing import NDArray

from .compiler import Floats2

MEMORY = 5  # secant pairs kept
# Rows of `vectors`. POINT = BASE + STEP is being tried; SLOPE is the gradient at BASE.
ORIGIN, SCALE, PENALTY, BASE, STEP, POINT, SLOPE, NORMS, SPARE, MIXTURE, STEPS = range(11)
CHANGES = STEPS + MEMORY
VECTORS = CHANGES + MEMORY

# What the fit maximises. HELD is a closed-form answer, evaluated once for its curvature.
LIKELIHOOD, FIRTH, HELD = range(3)
# What it asks of the next pass. LEVERAGE is the second half of a Firth iteration.
DONE, GRADIENT, CURVATURE, LEVERAGE = range(4)

# A pass returns `sums` (the curvature's rows, then the gradient) and these totals. A margin is eta, signed by class:
# GAIN and HARM are the most that STEP raised and lowered one, MOVE the most it changed one, WRONG the lowest, negated.
ROWS, LOSS, GAIN, HARM, MOVE, WRONG = range(6)
TOTALS = 6

PROGRESS = np.dtype(
    [(name, float) for name in ("mass", "rate", "rows", "loss", "objective", "fall", "decrement", "drift", "condition")]
    + [
        (name, np.int64)
        for name in ("goal", "request", "status", "rank", "passes", "limit", "pairs", "nulls", "basis", "recentred")
    ]
    + [(name, bool) for name in ("centred", "by_qr", "may_separate", "trial", "thrifty", "borrowed", "cut")],
    align=True,
)
Progresses: TypeAlias = Annotated[NDArray[Any], from_dtype(PROGRESS)[::1]]


class Fit(NamedTuple):
    progress: Any  # a PROGRESS record
    vectors: Floats2
    factor: Floats2  # of the curvature in use
    width: int  # features + 1
