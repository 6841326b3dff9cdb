"""What priors add to a pass's objective, gradient and curvature; and the factor of that curvature."""

import math

from .compiler import Floats2, helper, inline
from .gram import dot
from .newton_state import NORMS, ORIGIN, PENALTY, POINT, SCALE, SPARE, STEP, THRESHOLD, Fit, Holds
from .simd import largest, load, store
from .systems import add_row, clear, clear_row, stretch
from .triangular import absorb, cholesky, column_norms, growth

SAFE_GROWTH = 1e4
_DAMPING = 1e-10  # lets an L1 fit's singular curvature be factored; it alters the steps, but not where they end


@inline
def _count_holds(fit: Fit, holds: Holds) -> int:
    return int(holds.priors.shape[1] + fit.progress.ties + fit.progress.nulls * fit.progress.classes)


@helper
def _hold(fit: Fit, holds: Holds, k: int) -> float:
    """Put a row in SPARE, and return its target: the prior's, then those that hold what the data cannot see.

    Those are the sum of a column's terms over the classes, and null directions. They get about the data's strength.
    """
    progress, vectors, _, width = fit
    classes, given = progress.classes, holds.priors.shape[1]
    clear_row(vectors, SPARE, width)
    if k < given:
        row, unit = holds.priors[progress.prior, k], progress.prior_unit
        vectors[SPARE, 0] = row[0] * unit
        for j in range(1, progress.columns):
            vectors[SPARE, j] = (row[j] - row[0] * vectors[ORIGIN, j]) * vectors[SCALE, j] * unit
        return float(row[-1] * unit)
    if k < given + progress.ties:
        for at in range((k - given) * classes, (k - given + 1) * classes):
            vectors[SPARE, at] = progress.strength
        return 0.0
    null, own = divmod(k - given - progress.ties, classes)
    for j in range(1, progress.columns):
        at = j * classes + own
        vectors[SPARE, at] = holds.nulls[progress.basis, null, j - 1] * vectors[SCALE, at] * progress.strength
    return 0.0


@helper
def prior_energy(fit: Fit, holds: Holds, sums: Floats2) -> float:
    """The prior's share of the objective at POINT. The pull of its smooth part is added to the gradient."""
    vectors, width, energy = fit.vectors, fit.width, 0.0
    for k in range(_count_holds(fit, holds)):
        target = _hold(fit, holds, k)
        miss = dot(vectors, SPARE, vectors, POINT, width) - target
        add_row(sums, width, -miss, vectors, SPARE, 0, width)
        energy += miss * miss
    for at in stretch(vectors, 0, width):
        pull = load(vectors, PENALTY, at) * load(vectors, POINT, at)
        store(vectors, SPARE, at, pull)
        store(sums, width, at, load(sums, width, at) - pull)
    return 0.5 * (energy + dot(vectors, SPARE, vectors, POINT, width)) + l1_energy(fit)


@inline
def l1_energy(fit: Fit) -> float:
    energy = 0.0
    for j in range(fit.width if fit.progress.sparse else 0):
        energy += fit.vectors[THRESHOLD, j] * abs(fit.vectors[POINT, j])
    return energy


@inline
def prior_ignores_step(fit: Fit, holds: Holds) -> bool:
    vectors, width = fit.vectors, fit.width
    for k in range(holds.priors.shape[1]):
        _hold(fit, holds, k)
        most = 1e-9 * math.sqrt(dot(vectors, SPARE, vectors, SPARE, width) * dot(vectors, STEP, vectors, STEP, width))
        if abs(dot(vectors, SPARE, vectors, STEP, width)) > most:
            return False
    return True


@helper
def factorise(fit: Fit, holds: Holds, sums: Floats2, work: Floats2) -> bool:
    """Turn the pass's curvature, with the prior's, into a factor in place. False if that lost too many digits."""
    progress, vectors, _, width = fit
    if progress.by_qr:
        at_once = work.shape[1] > width and len(work) == width  # there is room for all the penalty's rows
        if at_once:
            clear(work, width, width + 1)
            for j in range(width):
                work[j, j + 1] = math.sqrt(vectors[PENALTY, j])
            absorb(sums, work, width, width + 1, True)
        for k in range(0 if at_once else -width, _count_holds(fit, holds)):  # the penalty's rows come first
            clear(work, width, 1)
            if k >= 0:
                _hold(fit, holds, k)
                for j in range(width):
                    work[j, 0] = vectors[SPARE, j]
            elif vectors[PENALTY, k + width] > 0.0:
                work[k + width, 0] = math.sqrt(vectors[PENALTY, k + width])
            else:
                continue
            absorb(sums, work, width, 1, False)
        column_norms(sums, width, vectors, NORMS)
    else:
        for k in range(_count_holds(fit, holds)):
            _hold(fit, holds, k)
            for i in range(width):
                if vectors[SPARE, i]:
                    add_row(sums, i, vectors[SPARE, i], vectors, SPARE, i, width)
        for j in range(width):
            sums[j, j] += vectors[PENALTY, j]
            if progress.sparse:
                sums[j, j] = sums[j, j] * (1.0 + _DAMPING) or 1.0
            vectors[NORMS, j] = math.sqrt(sums[j, j]) or 1.0
        cholesky(sums, width, 0.0)
        # The scaled determinant bounds the condition number, and for narrow fits usually settles the matter.
        determinant = 1.0
        for j in range(width):
            determinant *= sums[j, j] / vectors[NORMS, j]
        if determinant > 2.0 / SAFE_GROWTH:
            progress.condition = 1.0 / determinant
            return True
    progress.condition = largest(growth(sums, width, vectors, NORMS, SPARE))
    if progress.sparse and progress.condition < 1e15:
        progress.condition = 1.0
    return bool(progress.condition < (1e15 if progress.by_qr else SAFE_GROWTH))
