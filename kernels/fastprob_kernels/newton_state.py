"""What a Newton fit carries from one pass over its rows to the next.

Its terms are the intercept, then the slopes of columns in the frame (x - ORIGIN) * SCALE, then any shape. With many
classes, each of those `columns` has a term for every class, side by side.
Losses, gradients and curvatures are divided by the group's `mass`, which is about its total weight, so that
weights of any size stay in range.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numba import from_dtype, typeof
from numpy.typing import NDArray

from .compiler import Floats2, Floats3, inline
from .families import BINOMIAL, has_shape
from .links import LOGIT

MEMORY = 5  # secant pairs kept
# Rows of `vectors`. POINT = BASE + STEP is being tried; SLOPE is the gradient at BASE; Firth's fit starts from HOME.
ORIGIN, SCALE, PENALTY, THRESHOLD, HOME, BASE, STEP, POINT, SLOPE, NORMS, SPARE, MIXTURE, STEPS = range(13)
CHANGES = STEPS + MEMORY
VECTORS = CHANGES + MEMORY

# What the fit asks of the next pass. GUESS regresses a transform of y, for a start. CURVATURE is the observed
# information, and INFORMATION the expected. LEVERAGE is the second half of a Firth iteration.
DONE, GUESS, GRADIENT, CURVATURE, INFORMATION, LEVERAGE = range(6)

# A pass returns `sums` (the curvature's rows, then the gradient) and these totals. FIT_LOSS adds up the rows' losses,
# and LOSS the shape's too. FIRMNESS is the curvature along a change of one unit in every row; SHAPE_BEND the shape's.
ROWS, WEIGHTS, LOSS, FIT_LOSS, PEARSON, FIRMNESS, SHAPE_BEND = range(7)
# These are maxima. A margin is eta, signed by class: GAIN and HARM are the most that STEP raised and lowered one, and
# WRONG the lowest, negated. MOVE is the most units by which it changed eta. INEXACT: the curvature is not Newton's.
GAIN, HARM, WRONG, MOVE, INEXACT = range(7, 12)
TOTALS = 12

# Columns of `measures`: sums over the group's rows, then its shape.
LOSS_SUM, PEARSON_SUM, MASS, SHAPE = range(4)
MEASURES = 4


class Problem(NamedTuple):
    """The settings that all groups share. Kernels need exactly these types."""

    kind: int = BINOMIAL
    link: int = LOGIT
    power: float = 0.0
    classes: int = 1  # terms to a column
    bottom: float = 0.0  # the y, if any, whose loss falls for ever with eta
    top: float = 1.0
    natural: bool = True  # the observed information is the expected
    free_shape: bool = False
    offset: bool = False  # there is a column of them after y
    centred: bool = True
    alpha: float = 0.0
    l1: float = 0.0
    jeffreys: bool = False
    holds_slopes: bool = False  # the prior keeps them all finite
    holds_intercept: bool = False
    precise: bool = False  # end on a pass for the expected information and the measures
    warm: bool = False  # start from given solutions
    share: float = 1.0  # of the rows; a trial fit has only some
    max_iter: int = 100


ProblemType: TypeAlias = Annotated[Problem, typeof(Problem())]

_FLOATS = "mass typical spread strength prior_unit rows weights loss pearson objective fall decrement drift"
_INTEGERS = "kind link columns classes request status rank passes limit pairs nulls ties basis prior jeffreys recentred"
_FLAGS = "centred offset natural free_shape sparse precise by_qr may_separate trial thrifty borrowed cut firth"
PROGRESS = np.dtype(
    [(name, float) for name in ("power", "bottom", "top", "condition", *_FLOATS.split())]
    + [(name, np.int64) for name in _INTEGERS.split()]
    + [(name, bool) for name in _FLAGS.split()],
    align=True,
)
Progresses: TypeAlias = Annotated[NDArray[Any], from_dtype(PROGRESS)[::1]]


class Fit(NamedTuple):
    progress: Any  # a PROGRESS record
    vectors: Floats2
    factor: Floats2  # of the curvature in use
    width: int  # the number of terms


class Holds(NamedTuple):
    """Rows that act on the terms, beside the data's. A fit's are nulls[progress.basis] and priors[progress.prior]."""

    nulls: Floats3  # directions among the slopes that nothing else holds
    priors: Floats3  # a Gaussian prior as rows [intercept, slopes, target], each with noise of variance 1


@inline
def count_terms(problem: Problem, features: int) -> int:
    return (features + 1) * problem.classes + has_shape(problem.kind)
