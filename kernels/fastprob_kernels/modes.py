"""The highest mode of a mixture of normal or t densities over each output's slopes.

Every mode is a mean of the components' centres, weighted by their precisions and their shares of the density there.
Iterating that relation is EM: it climbs to a mode from any start.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, GivenFloats3, helper, kernel
from .simd import scratch
from .systems import clear
from .triangular import absorb, solve

_STEPS = 20_000
_SETTLED = 1e-10  # standard deviations


class _Mixture(NamedTuple):
    """Component k has a misfit m = |R b - z|^2 for each output, where `rows` holds each [R, z...] in turn.

    Its log density is its peak less, for each output, m / (2 * unit) or, given a power, power * log(1 + m / unit).
    """

    rows: GivenFloats2
    peaks: Floats1
    units: GivenFloats2
    power: float


@helper
def _log_density(mixture: _Mixture, point: Floats2, shares: Floats1, pulls: Floats2) -> float:
    """It also gives each component's share of the density, and the multiple of its R'R that pulls on each output."""
    rows, peaks, units, power = mixture
    outputs, features = point.shape
    top, density = -np.inf, 0.0
    for k in range(len(peaks)):
        shares[k] = peaks[k]
        for y in range(outputs):
            misfit = 0.0
            for i in range(features):
                residual = rows[k * features + i, features + y]
                for j in range(i, features):
                    residual -= rows[k * features + i, j] * point[y, j]
                misfit += residual * residual
            shares[k] -= power * math.log1p(misfit / units[k, y]) if power else 0.5 * misfit / units[k, y]
            pulls[k, y] = 2.0 * power / (units[k, y] + misfit) if power else 1.0 / units[k, y]
        top = max(top, shares[k])
    for k in range(len(peaks)):
        shares[k] = math.exp(shares[k] - top)
        density += shares[k]
    for k in range(len(peaks)):
        shares[k] /= density
    return top + math.log(density)


@helper
def _step(rows: GivenFloats2, shares: Floats1, pulls: Floats2, point: Floats2, factor: Floats2, panel: Floats2) -> bool:
    """Move to the weighted mean of the centres, by QR. Returns whether the point had already settled there."""
    (outputs, features), settled = point.shape, True
    width = features + 1
    for y in range(outputs):
        clear(factor, width, width)
        for k in range(len(shares)):
            if shares[k] > 0.0:
                root = math.sqrt(shares[k] * pulls[k, y])
                clear(panel, width, features)
                for i in range(features):
                    for j in range(i, width):
                        panel[j, i] = root * rows[k * features + i, j if j < features else features + y]
                absorb(factor, panel, width, features, True)
        for i in range(features):
            panel[0, i] = moved = factor[i, features]
            size = 0.0
            for j in range(i, features):
                moved, size = moved - factor[i, j] * point[y, j], size + abs(factor[i, j] * point[y, j])
            settled &= not abs(moved) > _SETTLED + 1e-14 * size
        solve(factor, features, panel, 0)
        for j in range(features):
            point[y, j] = panel[0, j]
    return settled


@kernel
def highest_modes(
    rows: GivenFloats3,
    peaks: Floats2,
    units: GivenFloats3,
    powers: Floats1,
    modes: Floats3,
    starts: GivenFloats2,
) -> int:
    """Climb from each of `starts`, which are shares. Returns how many models' best climb had not settled."""
    (_, outputs, features), count = modes.shape, peaks.shape[1]
    factor, panel = scratch(features + 1, features + 1), scratch(features + 1, features)
    point, shares, pulls = np.empty((outputs, features)), np.empty(count), np.empty((count, outputs))
    unsettled = 0
    for group in range(len(modes)):
        mixture, best, finished = _Mixture(rows[group], peaks[group], units[group], powers[group]), -np.inf, True
        modes[group] = np.nan
        for start in range(len(starts) if powers[group] >= 0.0 else 0):
            point[:] = 0.0
            for k in range(count):
                shares[k] = starts[start, k]
                for y in range(outputs):
                    pulls[k, y] = 1.0 / units[group, k, y]
            for step in range(_STEPS):
                settled = _step(mixture.rows, shares, pulls, point, factor, panel) and step > 0
                height = _log_density(mixture, point, shares, pulls)
                if settled or not math.isfinite(height):
                    break
            if height > best:
                best, finished = height, settled
                for y in range(outputs):
                    for j in range(features):
                        modes[group, y, j] = point[y, j]
        unsettled += not finished
    return unsettled
