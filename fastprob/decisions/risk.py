"""The expected value of any loss function, and the action that makes it least."""

import math
import numbers
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..data.containers import Array
from ..distributions import is_discrete
from .landmarks import far_points, in_blocks, landmarks, leading, shape_of, table_values, unshifted
from .search import commonest, in_order, lowest, lowest_among, take

_MOST_MASSES, _EXACT = 2**24, 2**53
_FAR_TAIL, _FAR_SHARE = 1e-9, 0.05  # an expectation that owes this share to tails this far out has not converged


class Risk:
    """A loss over outcomes, which are on the first axis: draws, whole numbers, or the edges of narrow cells."""

    def __init__(self, source: Any, loss: Callable[[Any, Any], Any]) -> None:
        self.loss, self.cells = loss, not (isinstance(source, np.ndarray) or is_discrete(source))
        self.shape = source.shape[1:] if isinstance(source, np.ndarray) else shape_of(source)
        self.drawn = isinstance(source, np.ndarray)
        count = int(np.clip(2**19 // max(math.prod(self.shape), 1), 128, 4096))
        if self.drawn:
            self.outcomes = self.usual = _as_floats(source)
            self.masses = np.broadcast_to(1 / len(source), source.shape)
        elif self.cells:
            self.usual = landmarks(source, self.shape, count)
            self.outcomes = in_order(np.concatenate([self.usual, far_points(source, self.shape, min(count // 4, 64))]))
            below, above = (in_blocks(source, tail, self.outcomes) for tail in ("cdf", "sf"))
            self.masses = np.maximum(np.where(below[1:] < 0.5, np.diff(below, axis=0), -np.diff(above, axis=0)), 0.0)
        else:
            outcomes, self.masses = _masses(source, self.shape, count)
            self.outcomes = _as_floats(outcomes)
            self.usual = self.outcomes[(self.masses > 1e-14).any(axis=tuple(range(1, outcomes.ndim)))]

    def _losses(self, action: Any, outcomes: Array) -> Array:
        """A function that was written for one pair of numbers fails on arrays, or reduces them to one number.

        Arrays hold floats, which do not wrap around. Single whole outcomes are Python's ints, which can be indices.
        """
        with suppress(TypeError, ValueError, IndexError):
            if np.ndim(losses := self.loss(action, outcomes)):
                return np.broadcast_to(np.asarray(losses, float), outcomes.shape)
        one_by_one = np.vectorize(self.loss, [float], excluded=() if isinstance(action, np.ndarray) else [0])
        if not self.cells and outcomes.dtype.kind == "f" and ((outcomes % 1 == 0) & (np.abs(outcomes) <= _EXACT)).all():
            outcomes = outcomes.astype(np.int64)
        try:
            return np.asarray(one_by_one(action, outcomes))
        except OverflowError as error:
            raise ValueError("The loss overflows for some outcome, so its expected value is not finite.") from error

    def _terms(self, action: Any) -> Array:
        if not self.cells:
            return _weighed(self.masses, self._losses(action, self.outcomes))
        # Losses tend to bend or jump where the outcome meets the action, so the cell that holds it is cut there.
        low, high = self.outcomes[:-1], self.outcomes[1:]
        cut = (
            np.clip(np.asarray(action), low, high)
            if isinstance(action, numbers.Real | np.ndarray)
            else (low + high) / 2
        )
        below = self.masses * np.where(high > low, (cut - low) / (high - low), 0.0)
        halves = (below, low), (self.masses - below, high)
        return np.asarray(sum(_weighed(mass, self._losses(action, (cut + edge) / 2)) for mass, edge in halves))

    def of(self, action: Any) -> Array:
        return np.asarray(self._terms(action).sum(axis=0))

    def require_finite(self, action: Any, concerned: Any) -> None:
        """Quadrature gives a number even where the integral has none, but then the far tails hold much of it."""
        sizes, seen = np.abs(self._terms(action)), np.cumsum(self.masses, axis=0)
        far = (seen < _FAR_TAIL) | (seen - self.masses > seen[-1] - _FAR_TAIL)
        total = sizes.sum(axis=0)
        if (concerned & ~(np.isfinite(total) & ((sizes * far).sum(axis=0) <= _FAR_SHARE * total))).any():
            raise ValueError("The expected loss is not finite, or rests on the far tails, so no action is best.")

    def least(self, bounds: tuple[float, float]) -> Array:
        """The best number between the bounds. The search starts among the outcomes, and leaves them only downhill."""

        def cost(actions: Array) -> Array:
            risks = np.array([self.of(np.asarray(action)) for action in actions])
            return np.where(np.isnan(risks), np.inf, risks)

        if self.outcomes.dtype.kind not in "biuf":
            raise ValueError("The draws are not numbers, so pass the actions to choose from as actions=.")
        outcomes = np.sort(self.usual, axis=0)[np.linspace(0, len(self.usual) - 1, 49).astype(int)].astype(float)
        low, high = (np.where(np.isfinite(bounds[end]), bounds[end], outcomes[end]) for end in (0, -1))
        points = in_order(np.clip(np.concatenate([outcomes, np.linspace(low, high, 17)]), *bounds))
        costs, step = cost(points), np.where(points[-1] > points[0], points[-1] - points[0], 1.0)
        falling = np.stack([costs[0], costs[-1]]) <= costs.min(axis=0)
        for _ in range(64):
            if not falling.any():
                break
            further = np.clip(np.stack([points[0] - step * falling[0], points[-1] + step * falling[1]]), *bounds)
            beyond, step = cost(further), 2 * step
            falling &= beyond < np.stack([costs[0], costs[-1]])
            points = np.concatenate([further[:1], points, further[1:]])
            costs = np.concatenate([beyond[:1], costs, beyond[1:]])
        else:
            raise ValueError("The expected loss keeps falling as the action grows in size; pass bounds= or actions=.")
        points = in_order(points)
        best = lowest(cost, points, cost(points))
        if self.cells:
            return best
        # A loss may dip at single outcomes, as one that asks for an exact hit does, and no grid would find those.
        likeliest = commonest(self.outcomes) if self.drawn else take(self.outcomes, self.masses.argmax(axis=0)[None])[0]
        distinct = in_order(np.clip(self.usual.astype(float), *bounds))
        among = lowest_among(cost, distinct, 257 if self.outcomes.size <= 2**14 else 17)
        rivals = np.stack([best, among, np.clip(np.asarray(likeliest, float), *bounds)])
        return np.asarray(take(rivals, cost(rivals).argmin(axis=0)[None])[0])


def _as_floats(outcomes: Array) -> Array:
    if outcomes.dtype.kind not in "iu":
        return outcomes
    if outcomes.size and max(int(outcomes.max()), -int(outcomes.min())) > _EXACT:
        raise ValueError("Whole numbers beyond 2**53 lose digits in a loss function; shift them, or pass floats.")
    return outcomes.astype(float)


def _weighed(masses: Array, losses: Array) -> Array:
    return np.where(masses == 0, 0.0, masses * losses)


def _masses(distribution: Any, shape: tuple[int, ...], count: int) -> tuple[Array, Array]:
    """A run of whole numbers about the mean, doubled until it has stopped gaining mass and is `count` long."""
    if (values := table_values(distribution)) is not None:
        return values, getattr(distribution, "dist", distribution).pk
    distribution, shift = unshifted(distribution)
    (bottom, top), width, before, used_before = distribution.support(), 8, np.zeros(shape), 0
    centre = np.round(np.nan_to_num(distribution.mean(), posinf=0.0, neginf=0.0))
    while width * math.prod(shape) <= _MOST_MASSES:
        run = np.maximum(centre - width // 2, bottom) + leading(np.arange(width), len(shape))
        masses = in_blocks(distribution, "pmf", run)
        total, used = masses.sum(axis=0), (masses > 0).reshape(width, -1).any(axis=1)
        far_enough = width >= count or used.sum() == used_before or 2 * masses.size > _MOST_MASSES
        if far_enough and not ((total < 1 - 1e-6) | (total - before > 1e-13)).any():
            return np.minimum(run, top)[used] + shift, masses[used]
        width, before, used_before = 2 * width, total, int(used.sum())
    raise ValueError("The distribution covers too many whole numbers to add up a loss over; pass draws from it.")
