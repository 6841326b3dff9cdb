"""Questions asked across keys: which is best, and what prior do they share?"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betainc, betainccinv, betaincinv, betaln, expit

from ..data.containers import Array

_STEPS = 1000  # no interval of the grid holds more than about two of these shares of the maximum's distribution


class _BetaLogOdds:
    """A vague Beta has much of its mass nearer 0 or 1 than a float can tell, but its log odds rank the same."""

    @staticmethod
    def cdf(t: Any, a: Any, b: Any) -> Any:
        near, far, size = np.where(t < 0, a, b), np.where(t < 0, b, a), np.abs(t)
        remote = np.exp(np.minimum(-near * size - np.log(near) - betaln(a, b), 0))
        tail = np.where(size < 600, betainc(near, far, expit(-size)), remote)
        return np.where(t < 0, tail, 1 - tail)

    @staticmethod
    def ppf(q: Any, a: Any, b: Any) -> Any:
        def log_of(x: Any, share: Any, shape: Any) -> Any:
            return np.where(x > 1e-250, np.log(np.maximum(x, 1e-250)), (np.log(share * shape) + betaln(a, b)) / shape)

        return log_of(betaincinv(a, b, q), q, a) - log_of(betainccinv(b, a, q), 1 - q, b)

    @staticmethod
    def isf(q: Any, a: Any, b: Any) -> Any:
        return -_BetaLogOdds.ppf(q, b, a)


def chance_of_largest(marginals: Any) -> Array:
    """For a frozen scipy distribution whose parameters have keys on their first axis. Other axes are compared apart."""
    family = _BetaLogOdds if marginals.dist.name == "beta" and not marginals.kwds else marginals.dist
    parameters = np.broadcast_arrays(*marginals.args, *marginals.kwds.values())

    def chances(column: tuple[int, ...]) -> Array:
        def ask(method: str, points: Any, keys: Any) -> Array:
            values = [array[(keys, *column)] for array in parameters]
            named = dict(zip(marginals.kwds, values[len(marginals.args) :], strict=True))
            return np.asarray(getattr(family, method)(points, *values[: len(marginals.args)], **named))

        return _chances(ask, len(parameters[0]))

    shape = parameters[0].shape
    return np.stack([chances(column) for column in np.ndindex(shape[1:])], axis=-1).reshape(shape)


def _chances(ask: Callable[[str, Any, Any], Array], count: int) -> Array:
    """Where the maximum falls in a short interval, each key's part is its share of the rise in the log of the CDF."""
    everyone, huge = np.arange(count), 1e300
    floor, tops = max(ask("ppf", 1e-12, everyone).max(), -huge), np.minimum(ask("isf", 1e-12, everyone), huge)
    rivals = np.flatnonzero(tops >= floor)
    blocks = np.array_split(rivals, len(rivals) // 512 + 1)

    def logs(points: Array, keys: Array) -> Array:
        return np.asarray(np.log(np.maximum(ask("cdf", points[:, None], keys), 1e-300)))

    def of_maximum(points: Array) -> Array:
        return np.asarray(sum(logs(points, keys).sum(axis=1) for keys in blocks))

    # Quantiles of the leaders seed the grid, which then splits wherever the maximum is likely or its odds change fast.
    leaders, tails = rivals[np.argsort(tops[rivals])[-8:]], np.geomspace(1e-9, 0.5, 24)[:, None]
    seeds = [floor, tops.max(), *ask("ppf", tails, leaders).flat, *ask("isf", tails, leaders).flat]
    grid = np.unique(np.clip(np.nan_to_num(seeds), floor, max(tops.max(), floor)))
    levels = of_maximum(grid)
    for _ in range(60):
        middles = grid[:-1] / 2 + grid[1:] / 2
        coarse = np.diff(np.arcsin(np.exp(levels / 2))) > 2 / _STEPS
        at = np.flatnonzero(coarse & (middles > grid[:-1]) & (middles < grid[1:]))
        if not len(at):
            break
        grid, levels = np.insert(grid, at + 1, middles[at]), np.insert(levels, at + 1, of_maximum(middles[at]))
    # Mass at the two ends, which rounding can make large, is shared in the same way.
    levels = np.concatenate([[-700.0 * len(rivals)], levels, [0.0]])
    rises = np.diff(levels)
    per_rise = np.diff(np.exp(levels)) / np.where(rises > 0, rises, np.inf)
    chances = np.zeros(count)
    for keys in blocks:
        chances[keys] = per_rise @ np.diff(logs(grid, keys), axis=0, prepend=-700.0, append=0.0)
    return np.asarray(np.maximum(chances, 0) / np.maximum(chances, 0).sum())


def against_strength(strengths: Array, shares: Array, dimensions: int = 1) -> float:
    """The log hyperprior that keeps a spread between keys from zero, given each key's posterior strength in rows.

    Up to a constant it is the log of the weight that a key's own data gets, so it is flat where keys plainly differ.
    At this power, keys that are exactly alike get posteriors no stronger than all their rows together.
    """
    return float(-(1 + dimensions) * shares @ np.log(strengths))


def against_spikes(shapes: Any) -> float:
    """The log hyperprior that keeps shapes from zero, where a posterior is a spike at the end of its range.

    Against `against_strength` it settles a shape that the data say nothing of near Jeffreys' half.
    """
    return float(-4 * np.log1p(np.mean(0.5 / np.asarray(shapes))))


def maximise_evidence(
    family: Any, records: Array, parameters_at: Callable[[Array], dict[str, Any]], size: int
) -> dict[str, Any]:
    """The prior of greatest total evidence times hyperprior.

    `parameters_at` maps `size` unit-free numbers, zero at a fair guess.
    """
    from scipy.optimize import minimize

    _, first, repeats = np.unique(records.view(f"V{records[0].nbytes}"), return_index=True, return_counts=True)
    distinct, shares = records[first], repeats / len(records)

    def loss(point: Array) -> float:
        trial = type(family)(**parameters_at(point))
        return float(-shares @ trial._evidence(distinct) - trial._log_hyperprior(distinct, shares) / len(records))

    options = {"ftol": 1e-14, "gtol": 1e-7, "maxfun": 10**6}
    best = minimize(loss, np.zeros(size), method="L-BFGS-B", jac="3-point", bounds=[(-14, 14)] * size, options=options)
    return dict(type(family)(**parameters_at(best.x)).parameters)
