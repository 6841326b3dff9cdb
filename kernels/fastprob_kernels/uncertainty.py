"""The inverse of a record's curvature, and which of its terms are identified."""

import numpy as np

from .compiler import Floats2, Floats3, GivenFloats2, inline
from .design import CENTRE, LEFT, NORMS, RIGHT, UNITS, Design, new_design, prepare
from .lapack import LARGE, add_row_products, invert_triangle
from .simd import Vector, absolute, counting_from, fma, load, splat, sqrt, store, where
from .statistic import WEIGHT
from .systems import (
    System,
    clear_row,
    copy_row,
    entry,
    gather,
    get,
    in_lane,
    models_in,
    row_dot,
    scatter,
    set_entry,
    stretch,
    system_kernel,
)
from .triangular import solve_transposed

_INVOLVED = 1e-8  # a term with more than this part in a unit null direction is not identified


@inline
def _mark_unidentified(design: Design, features: int, held: int) -> Vector:
    """Set work[UNITS] to NaN for slopes that a null direction moves, or else one. Returns the intercept's mark."""
    nulls, work = design.nulls, design.work
    intercept = splat(1.0)
    for j in range(features):
        varies = entry(work, UNITS, j) > 0.0
        intercept = where(varies, intercept, where(entry(work, CENTRE, j) == 0.0, intercept, np.nan))
        set_entry(work, UNITS, j, where(varies, 1.0, np.nan))
    for k in range(held):
        moved, bound = splat(0.0), splat(1.0)
        for j in range(features):
            part = entry(nulls, k, j)
            involved = absolute(part) > _INVOLVED
            set_entry(work, UNITS, j, where(involved, np.nan, entry(work, UNITS, j)))
            term = where(involved, part * entry(work, CENTRE, j) / entry(work, NORMS, j), 0.0)
            moved, bound = moved + term, fma(absolute(term), 1e-4, bound)
        intercept = where(absolute(moved) > bound * _INVOLVED, np.nan, intercept)
    return intercept


@inline
def _invert_factor(design: Design, width: int, features: int) -> None:
    """Into the panel."""
    factor, inverse, _, work = design
    if factor.ndim == 2:  # noqa: SIM102
        if features >= LARGE:
            for j in range(features):
                for at in stretch(factor, 0, features):
                    store(inverse, j, at, where(counting_from(at) < features, load(factor, j, at), 0.0))
            return invert_triangle(inverse, features)
    for j in range(features):
        clear_row(work, RIGHT, width)
        set_entry(work, RIGHT, j, 1.0)
        solve_transposed(factor, features, work, RIGHT, LEFT)
        copy_row(inverse, j, 1.0, work, LEFT, features)
    return None


@inline
def _correlate(rows: System, features: int, correlations: Floats3) -> None:
    by_blas = rows.ndim == 2 and features >= LARGE
    if rows.ndim == 2:  # noqa: SIM102
        if by_blas:
            for i in range(features):
                for j in range(i, features):
                    correlations[0, i, j] = 0.0
            add_row_products(rows, features, features, correlations[0])
    for i in range(features):
        for j in range(i + 1):
            value = splat(correlations[0, j, i]) if by_blas else row_dot(rows, i, rows, j, features)
            for lane in range(len(correlations)):
                correlations[lane, i, j] = correlations[lane, j, i] = in_lane(value, lane)


@system_kernel
def invert(
    records: GivenFloats2,
    errors: Floats2,
    correlations: Floats3,
    nulls: Floats3,
    alpha: float,
    centred: bool,
    width: int,
    layout: System,
) -> int:
    """Standard errors for noise of unit variance: the slopes', then the intercept's. Unidentified terms get NaN.

    Two more outputs are filled if they have rows: the slopes' correlations, and a basis (padded with zeros) of
    the linear forms in the slopes that the least-norm solution sets to zero.
    """
    features = errors.shape[1] - 1
    design = new_design(layout, width)
    factor, inverse, work = design.factor, design.panel, design.work
    for first in range(0, len(records), models_in(layout)):
        lanes = min(models_in(layout), len(records) - first)
        _, held, _ = prepare(design, records, first, width, features, alpha, centred)
        for lane in range(lanes if nulls.shape[1] else 0):
            basis, used = nulls[first + lane], 0
            basis[:] = 0.0
            for j in range(features):
                if get(work, UNITS, j, lane) == 0.0:
                    basis[used, j], used = 1.0, used + 1
            for k in range(held):
                size = 0.0
                for j in range(features if used < features else 0):
                    basis[used, j] = get(design.nulls, k, j, lane) * get(work, NORMS, j, lane)
                    size += abs(basis[used, j])
                used += size > 0.0
        unit = 1.0 / sqrt(gather(layout, records, first, WEIGHT))
        intercept = _mark_unidentified(design, features, held)
        _invert_factor(design, width, features)
        for j in range(features + 1):
            if j < features:
                length = sqrt(row_dot(inverse, j, inverse, j, features))
                error = length * entry(work, UNITS, j) * unit / entry(work, NORMS, j)
                copy_row(inverse, j, entry(work, UNITS, j) / length, inverse, j, features)
            else:
                clear_row(work, RIGHT, width)
                for k in range(features):
                    set_entry(work, RIGHT, k, entry(work, CENTRE, k) / entry(work, NORMS, k))
                solve_transposed(factor, features, work, RIGHT, LEFT)
                squares = row_dot(work, LEFT, work, LEFT, features)
                error = sqrt(squares + 1.0) * intercept * unit if centred else splat(np.nan)
            scatter(layout, errors, first, j, where(unit < np.inf, error, np.nan))
        if correlations.shape[1]:
            _correlate(inverse, features, correlations[first : first + lanes])
    return 0
