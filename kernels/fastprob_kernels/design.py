"""From a record's factor to a system that is safe to solve: penalised, unit-scaled and of full rank.

Directions that neither data nor penalty holds are found one at a time, and each is then held by a row of its own.
Such rows change no fitted value, and select the solution of least norm.
"""

from typing import NamedTuple

from .compiler import GivenFloats2, allocator, helper, inline
from .simd import Vector, absolute, largest, load, maximum, splat, sqrt, store, where
from .statistic import MEAN, WEIGHT, unpack
from .systems import System, clear, clear_row, copy_row, entry, gather, new_system, row_dot, set_entry, stretch
from .triangular import absorb, column_norms, growth, solve, solve_transposed
from .vecmath import ROUNDING

RANK_TOLERANCE = 1e-12
_SUSPECT_GROWTH = 1e7  # leaves room for `growth` to underestimate
_FLOOR = 2.0**-60  # keeps a singular factor's inverse finite, and is lost in rounding beside anything else

# Rows of `work`. NORMS are the columns' scales; CENTRE is their mean; UNITS is zero for a constant, or else one.
NORMS, CENTRE, UNITS, GRAINS, LEFT, RIGHT, WORK_ROWS = range(7)


class Design(NamedTuple):
    factor: System
    panel: System
    nulls: System  # a row for each direction that had to be held, in the scaled columns; zero in other lanes
    work: System


@allocator
def new_design(layout: System, width: int) -> Design:
    factor, panel = new_system(layout, width, width), new_system(layout, width, width + 1)
    return Design(factor, panel, new_system(layout, 2 * width, width), new_system(layout, WORK_ROWS, width))


@inline
def clear_of_rounding(pivot: Vector, mean: Vector, flag: Vector) -> Vector:
    """The flag, or zero where the pivot is so near the values' own rounding that the rank needs a proper look."""
    return where(pivot > absolute(mean) * 1e-13, flag, 0.0)


@inline
def _add_diagonal(design: Design, width: int, features: int, value: Vector, with_means: bool) -> None:
    panel = design.panel
    clear(panel, width, width + 1)
    for j in range(width):
        set_entry(panel, j, 0, entry(design.work, CENTRE, j) if with_means else splat(0.0))
        set_entry(panel, j, j + 1, value if j < features else splat(0.0))
    absorb(design.factor, panel, width, features + 1, True)


@inline
def load_penalised(
    design: Design, records: GivenFloats2, first: int, width: int, features: int, alpha: float, centred: bool
) -> Vector:
    """Fill the factor from the records, with a ridge penalty and, unless `centred`, the means. Returns the weights."""
    factor, work = design.factor, design.work
    unpack(records, first, width, 1.0, factor)
    weight = gather(work, records, first, WEIGHT)
    for j in range(width):
        set_entry(work, CENTRE, j, gather(work, records, first, MEAN + j))
    if alpha > 0.0 or not centred:
        _add_diagonal(design, width, features, where(weight > 0.0, sqrt(alpha) / sqrt(weight), 0.0), not centred)
    return weight


@inline
def _normalise(work: System, row: int, width: int) -> Vector:
    length = sqrt(row_dot(work, row, work, row, width))
    copy_row(work, row, 1.0 / length, work, row, width)
    return length


@inline
def _hold_null_directions(design: Design, width: int, features: int, suspect: Vector, held: int) -> tuple[Vector, int]:
    """Inverse iteration for the weakest direction, until none is null. Returns the count by lane, and `held`."""
    factor, panel, nulls, work = design
    _add_diagonal(design, width, features, suspect * _FLOOR, False)
    lost = splat(0.0)
    for _ in range(features):
        clear_row(work, RIGHT, width)
        for j in range(features):  # any start will do, but it must differ from the last
            set_entry(work, RIGHT, j, ((j + 1) * (j + held + 2) * 0.6180339887498949) % 1.0 - 0.45)
        for _ in range(2):
            solve_transposed(factor, features, work, RIGHT, LEFT)
            _normalise(work, LEFT, features)
            solve(factor, features, work, LEFT)
            inverse_size = _normalise(work, LEFT, features)
            copy_row(work, RIGHT, 1.0, work, LEFT, features)
        suspect = where(inverse_size > 1.0 / RANK_TOLERANCE, suspect, 0.0)
        if largest(suspect) == 0.0:
            break
        clear(panel, width, 1)
        for j in range(features):
            part = where(suspect > 0.0, entry(work, LEFT, j), 0.0)
            set_entry(nulls, held, j, part)
            set_entry(panel, j, 0, part)
        absorb(factor, panel, width, 1, False)
        lost, held = lost + suspect, held + 1
    return lost, held


@inline
def _scale_down(design: Design, features: int, held: int, chosen: Vector) -> None:
    factor, _, nulls, work = design
    for j in range(features):
        grain = where(chosen > 0.0, maximum(entry(work, GRAINS, j), 1.0), 1.0)
        set_entry(work, NORMS, j, entry(work, NORMS, j) * grain)
        for i in range(j + 1):
            set_entry(factor, i, j, entry(factor, i, j) / grain)
        for k in range(held):
            set_entry(nulls, k, j, entry(nulls, k, j) / grain)


@helper
def prepare(
    design: Design,
    records: GivenFloats2,
    first: int,
    width: int,
    features: int,
    alpha: float,
    centred: bool,
) -> tuple[Vector, int, Vector]:
    """Set up the records from `first` on. Returns the rank that each lost, the rows used in `nulls`, and the condition.

    The condition takes in the outputs, so a near-perfect fit counts as ill-conditioned.
    """
    factor, work = design.factor, design.work
    weight = load_penalised(design, records, first, width, features, alpha, centred)
    column_norms(factor, width, work, NORMS)
    for at in stretch(work, 0, width):
        norm = load(work, NORMS, at)
        store(work, UNITS, at, where(norm > 0.0, where(weight > 0.0, 1.0, 0.0), 0.0))
        store(work, NORMS, at, where(norm > 0.0, norm, 1.0))
        store(work, LEFT, at, where(norm > 0.0, 1.0 / norm, 0.0))
    for i in range(width):
        for at in stretch(factor, i, width):
            store(factor, i, at, load(factor, i, at) * load(work, LEFT, at))

    # A constant column has a row of zeros too, so a one on the diagonal holds it. UNITS remembers which.
    constants = splat(0.0)
    for j in range(features):
        constant = 1.0 - entry(work, UNITS, j)
        set_entry(factor, j, j, entry(factor, j, j) + constant)
        constants += constant
    condition = growth(factor, width, work, UNITS, LEFT)

    # First come the directions that are null among the scaled columns. Then, for columns far from zero, those that
    # are no more than the values' own rounding: the columns are scaled down until that is RANK_TOLERANCE.
    lost, held = constants, 0
    for stage in range(2):
        coarsest = splat(0.0)
        for j in range(features):
            grain = absolute(entry(work, CENTRE, j)) * (stage * ROUNDING / RANK_TOLERANCE) / entry(work, NORMS, j)
            set_entry(work, GRAINS, j, maximum(grain, 1.0) * entry(work, UNITS, j))
            coarsest = maximum(entry(work, GRAINS, j), coarsest)
        if largest(coarsest if stage else condition) <= (1.0 if stage else _SUSPECT_GROWTH):
            continue
        suspect = where(growth(factor, features, work, GRAINS, LEFT) > _SUSPECT_GROWTH, 1.0, 0.0)
        if stage:
            suspect = where(coarsest > 1.0, suspect, 0.0)
            _scale_down(design, features, held, suspect)
        if largest(suspect) > 0.0:
            more, held = _hold_null_directions(design, width, features, suspect, held)
            lost += more
    return lost, held, condition
