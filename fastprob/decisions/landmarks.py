"""Points that cover a distribution, however narrow or far apart its components are; and its highest mode."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..data.containers import Array
from ..distributions import Assortment, Mixture, is_discrete, side_by_side
from .search import in_order, lowest

_REACH, _FAR_REACH = 7.0, 37.0  # in standard scores; the tails beyond them hold 1e-12 and 1e-299
_BLOCK_VALUES = 2**20


def shape_of(distribution: Any) -> tuple[int, ...]:
    return tuple(np.shape(distribution.cdf(0)))


def leading(values: Array, axes: int) -> Array:
    return values.reshape(-1, *(1,) * axes)


def _components(distribution: Any) -> int:
    if not isinstance(distribution, Mixture):
        return 1
    parts = distribution.components
    return sum(map(_components, parts.parts)) if isinstance(parts, Assortment) else int(distribution.weights.shape[-1])


def in_blocks(distribution: Any, method: str, points: Array) -> Array:
    """A mixture's methods take memory for every component."""
    blocks = min(points.size * _components(distribution) // _BLOCK_VALUES + 1, len(points))
    return np.concatenate([getattr(distribution, method)(block) for block in np.array_split(points, blocks)])


def landmarks(distribution: Any, shape: tuple[int, ...], count: int) -> Array:
    """About `count` sorted points for each distribution, on a first axis. A mixture's are those of its components."""
    return in_order(_of_components(distribution, shape, count, 0.0))


def _of_components(distribution: Any, shape: tuple[int, ...], count: int, phase: float) -> Array:
    """Each component's points are staggered by a phase, so that those of like components do not all but coincide."""
    if not isinstance(distribution, Mixture):
        return _of_family(distribution, shape, count, phase)
    parts, size = distribution.components, distribution.weights.shape[-1]
    phases = (phase + math.sqrt(2) * np.arange(size)) % 1
    if isinstance(parts, Assortment):
        each = zip(parts.parts, phases, strict=True)
        return np.concatenate([_of_components(part, shape, count, own) for part, own in each])
    points = _of_family(parts, (*shape, size), max(count // size, 16 if size <= 16 else 3), phases)
    return np.moveaxis(points, -1, 0).reshape(size * len(points), *shape)


def _of_family(family: Any, shape: tuple[int, ...], count: int, phase: Any) -> Array:
    scores = (2 * (leading(np.arange(count), len(shape)) + phase) / count - 1) * min(_REACH, count / 2)
    ends = [np.broadcast_to(end, (1, *shape)) for end in family.support()]
    if not is_discrete(family):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # far quantiles need not be exact
            points = [family.ppf(ndtr(scores))]
    elif (values := table_values(family)) is not None:
        points = [leading(values, len(shape))]
    else:  # scipy finds many a discrete quantile by adding up masses, which a long tail makes endless
        points = [np.clip(np.round(family.mean() + family.std() * scores), *ends)]
        if not np.isfinite(points[0]).all():
            points.append(np.minimum(ends[0] + leading(2.0 ** np.arange(40), len(shape)), ends[1]))
    return np.concatenate([np.broadcast_to(part, (len(part), *shape)) for part in ends + points])


def far_points(distribution: Any, shape: tuple[int, ...], count: int) -> Array:
    """`count` points in each tail, beyond the landmarks; NaN where there is none to trust."""
    levels = leading(ndtr(-np.geomspace(_REACH, _FAR_REACH, count)), len(shape))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        tails = [_far_quantiles(distribution, levels, upper) for upper in (False, True)]
    points = np.concatenate([np.broadcast_to(tail, (count, *shape)) for tail in tails])
    for end in distribution.support():  # a loss may be infinite at an end, to which a point so near it would round
        points[np.abs(points - end) < 1e-12 * np.abs(end) + 1e-300] = np.nan
    return points


def _far_quantiles(distribution: Any, levels: Array, upper: bool) -> Array:
    """A mixture's are the outermost of its components'."""
    if isinstance(distribution, Mixture):
        if isinstance(parts := distribution.components, Assortment):
            each = side_by_side([_far_quantiles(part, levels, upper) for part in parts.parts])
        else:
            each = _far_quantiles(parts, levels[..., None], upper)
        outermost = np.fmax if upper else np.fmin
        return np.asarray(outermost.reduce(np.where(distribution.weights > 0, each, np.nan), axis=-1))
    inverse, tail = (distribution.isf, distribution.sf) if upper else (distribution.ppf, distribution.cdf)
    try:
        points = inverse(levels)
    except (ArithmeticError, RuntimeError, ValueError):  # scipy's search for so far a quantile may fail
        return np.full(levels.shape, np.nan)
    return np.where(np.abs(np.log(tail(points) / levels)) < 1, points, np.nan)


def unshifted(distribution: Any) -> tuple[Any, Any]:
    """A discrete distribution on whole numbers, and the `loc` that took it off them, or 0."""
    if not (is_discrete(distribution) and hasattr(distribution, "dist")):
        return distribution, 0
    count, named = distribution.dist.numargs, dict(distribution.kwds)
    shift = np.asarray(named.pop("loc", (*distribution.args[count:], 0)[0]))
    if not (shift % 1 > 0).any():
        return distribution, 0
    return distribution.dist(*distribution.args[:count], **named, loc=np.zeros(shift.shape)), shift


def table_values(distribution: Any) -> Array | None:
    """Those of a distribution made by `rv_discrete(values=...)`, which need not be whole numbers."""
    values = getattr(getattr(distribution, "dist", distribution), "xk", None)
    return None if values is None else np.asarray(values + (distribution.support()[0] - values[0]))


def mode(distribution: Any) -> Array:
    """Where the density or the mass is highest."""
    shape, discrete = shape_of(distribution), is_discrete(distribution)
    if (values := table_values(distribution)) is not None:
        return np.asarray(values[getattr(distribution, "dist", distribution).pk.argmax()])
    distribution, shift = unshifted(distribution)
    points = landmarks(distribution, shape, int(np.clip(2**16 // max(math.prod(shape), 1), 16, 1024)))

    def depth(x: Array) -> Array:
        if discrete:  # joining the masses by lines puts every peak on a whole number
            below, above = (in_blocks(distribution, "pmf", np.floor(x) + step) for step in (0, 1))
            heights = below + (x % 1) * (above - below)
        else:
            heights = in_blocks(distribution, "logpdf", x)
        return np.where(np.isnan(heights), np.inf, -heights)

    depths = depth(points)
    if (poles := np.isneginf(depths)).any():  # of several infinite densities, take the one with most mass around it
        width = 1e-12 * np.abs(np.where(poles, points, 0.0)).max(axis=0)
        masses = in_blocks(distribution, "cdf", points + width) - in_blocks(distribution, "cdf", points - width)
        depths[poles & (masses < np.where(poles, masses, 0.0).max(axis=0))] = np.inf
        points_of_poles = np.take_along_axis(points, depths.argmin(axis=0)[None], axis=0)[0]
        return np.where(poles.any(axis=0), points_of_poles, lowest(depth, points, depths))
    best = lowest(depth, points, depths)
    return np.asarray(np.round(best) + shift + 0.0) if discrete else best
