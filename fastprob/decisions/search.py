"""Many global searches in one dimension at once. Points are on the first axis, and the searches on the others."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..data.containers import Array

Cost: TypeAlias = Callable[[Array], Array]

_GOLDEN, _STEPS, _MOST_DIPS = (5**0.5 - 1) / 2, 60, 64


def in_order(points: Array) -> Array:
    """The distinct finite points, sorted. A search that has fewer than another repeats its last."""
    points = np.sort(np.where(np.isfinite(points), points, np.nan), axis=0)
    points[1:][points[1:] == points[:-1]] = np.nan
    points = np.sort(points, axis=0)
    needed = np.isfinite(points).sum(axis=0).max(initial=2)
    return np.asarray(np.fmax.accumulate(points[:needed], axis=0))


def take(values: Array, places: Array) -> Array:
    return np.take_along_axis(values, places, axis=0)


def commonest(draws: Array) -> Array:
    draws, places = np.sort(draws, axis=0), np.arange(len(draws)).reshape(-1, *(1,) * (draws.ndim - 1))
    starts = np.maximum.accumulate(np.where(draws != np.roll(draws, 1, axis=0), places, 0), axis=0)
    return np.asarray(take(draws, (places - starts).argmax(axis=0)[None])[0])


def lowest_among(cost: Cost, points: Array, count: int) -> Array:
    """The sorted point of least cost: `count` are tried, and then those around the best, down to its neighbours."""
    low, high = np.zeros(points.shape[1:], int), np.full(points.shape[1:], len(points) - 1)
    while True:
        span = int((high - low).max())
        places = np.linspace(low, high, min(count, span + 1)).round().astype(int)
        best = cost(take(points, places)).argmin(axis=0)[None]
        if span < count:
            return np.asarray(take(points, take(places, best))[0])
        low, high = (take(places, np.clip(best + side, 0, count - 1))[0] for side in (-1, 1))


def lowest(cost: Cost, points: Array, costs: Array) -> Array:
    """Where the cost is least, given its values at sorted points. Every dip among those is followed to its bottom."""
    padded = np.pad(costs, [(1, 1)] + [(0, 0)] * (costs.ndim - 1), constant_values=np.inf)
    dips = (costs < padded[:-2]) & (costs <= padded[2:])
    count = min(dips.sum(axis=0).max(initial=1), _MOST_DIPS)
    places = np.argsort(np.where(dips, costs, np.inf), axis=0, kind="stable")[:count]
    low, high = take(points, np.maximum(places - 1, 0)), take(points, np.minimum(places + 1, len(points) - 1))
    best, least = take(points, places), take(costs, places)
    for _ in range(_STEPS):  # golden sections, which keep the best point so far: a boundary or a kink stays exact
        trial = best + (1 - _GOLDEN) * (np.where(high - best > best - low, high, low) - best)
        better = (value := cost(trial)) < least
        loser, best, least = np.where(better, best, trial), np.where(better, trial, best), np.minimum(value, least)
        low, high = np.where(loser < best, loser, low), np.where(loser > best, loser, high)
    return np.asarray(take(best, least.argmin(axis=0)[None])[0])
