"""Whether stated probabilities are coherent, by de Finetti's test: can bets at those prices be made to lose?"""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linprog

from .data.containers import Array, check_alignment
from .data.named import one_for_each

_ROUNDING = 1e-9  # a smaller loss does not count
_SOLVER = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True, eq=False)
class Coherence:
    """What `dutch_book` returns. A stake s on a belief p costs s * p, and pays s if the event happens.

    Attributes
    ----------
    coherent : bool
    distribution : dict or None
        If coherent, a probability for each outcome that agrees with every belief. Where it can, it gives every
        condition a positive probability.
    stakes : array, dict or None
        If not, a stake from -1 to 1 on each belief, by name if the events have names. A negative one sells the bet.
    gains : dict or None
        What those stakes win in each outcome. That is negative, except where all of them are called off.
    sure_loss : float
        The least that they lose, unless they are all called off; 0 if the beliefs are coherent.
    """

    coherent: bool
    distribution: dict[Hashable, float] | None = None
    stakes: Any = None
    gains: dict[Hashable, float] | None = None
    sure_loss: float = 0.0


def dutch_book(events: Any, beliefs: Any, *, outcomes: Any = None) -> Coherence:
    """Confirm that beliefs obey the laws of probability, or find bets at those prices that are sure to lose.

    Parameters
    ----------
    events : a list of events, or a mapping from names to events
        An event is a set of outcomes, or a row of booleans with one for each outcome. The pair `(event, condition)`
        is a conditional event, whose bet is called off unless the condition holds.
    beliefs : a probability for each event, in order or by name
    outcomes : all that can happen, optional
        For rows, the default is their positions. For sets it is every outcome that they name, and `...`, which stands
        for anything else.
    """
    named = isinstance(events, Mapping)
    events = dict(events if named else enumerate(events))
    prices = _read_beliefs(beliefs, list(events))
    outcomes, happens, stands = _read_events(events, outcomes)
    payoffs = stands * (happens - prices[:, None])

    # Any belief at all agrees with a distribution that gives its condition no probability. So those beliefs are tried
    # again by themselves, supposing that one of their conditions holds. Rare conditions join them, for accuracy.
    distribution, doubtful = None, np.ones(len(prices), bool)
    while doubtful.any():
        live, stakes = stands[doubtful].any(axis=0), np.zeros(len(prices))
        bets = np.ix_(doubtful, live)
        stakes[doubtful] = _worst_stakes(payoffs[bets])
        gains = stakes @ payoffs
        if (loss := -gains[live].max()) > _ROUNDING:
            shown = dict(zip(events, stakes.tolist(), strict=True)) if named else stakes
            return Coherence(False, None, shown, dict(zip(outcomes, gains.tolist(), strict=True)), float(loss))
        chances = np.zeros(len(outcomes))
        try:
            chances[live] = _agreeing(payoffs[bets], stands[bets], max(loss, 0.0))
        except ValueError:  # the solver takes a payoff as small as the rounding for zero
            chances[live] = _agreeing(payoffs[bets], stands[bets], max(loss, 0.0) + 2 * _ROUNDING)
        distribution = distribution or dict(zip(outcomes, chances.tolist(), strict=True))
        conditions = stands @ chances
        doubtful &= conditions < 1e-3 * conditions[doubtful].max()
    return Coherence(True, distribution)


def _least_ceiling(under: Array, bounds: tuple[float, float], **constraints: Any) -> Array:
    """The x that minimises the largest entry of `under @ x`. Further constraints have a last column for that entry."""
    rows, size = under.shape
    upper = np.vstack([np.column_stack([under, -np.ones(rows)]), constraints.pop("A_ub", np.empty((0, size + 1)))])
    limits = np.append(np.zeros(rows), constraints.pop("b_ub", []))
    cost, ranges = np.append(np.zeros(size), 1.0), [bounds] * size + [(None, None)]
    result = linprog(cost, upper, limits, bounds=ranges, options=_SOLVER, **constraints)
    if not result.success:
        raise ValueError(f"The beliefs are too near the edge of coherence to judge. {result.message}")
    return np.asarray(np.clip(result.x[:-1], *bounds) + 0.0)


def _worst_stakes(payoffs: Array) -> Array:
    return _least_ceiling(payoffs.T, (-1.0, 1.0))


def _agreeing(payoffs: Array, stands: Array, slack: float) -> Array:
    """The distribution under which every bet is fair, and the rarest condition is as likely as it can be."""
    fair = np.pad(np.vstack([payoffs, -payoffs]), ((0, 0), (0, 1)))
    total = [np.append(np.ones(payoffs.shape[1]), 0.0)]
    chances = _least_ceiling(-1.0 * stands, (0.0, 1.0), A_ub=fair, b_ub=np.full(len(fair), slack), A_eq=total, b_eq=[1])
    return np.asarray(chances / chances.sum())


def _read_beliefs(beliefs: Any, names: list[Hashable]) -> Array:
    if not names:
        raise ValueError("events is empty.")
    prices = one_for_each(beliefs, names, "beliefs", "events")
    if prices.shape != (len(names),) or not np.isfinite(prices).all():
        raise ValueError(f"beliefs must be a finite number for each of the {len(names)} events, not {beliefs!r}.")
    return prices


def _read_events(events: dict[Hashable, Any], outcomes: Any) -> tuple[list[Hashable], Array, Array]:
    """The outcomes and, by event and outcome, whether it happens and whether its bet stands."""
    pairs = {name: event if _is_conditional(event) else (event,) for name, event in events.items()}
    parts = [part for pair in pairs.values() for part in pair]
    check_alignment(
        {
            f"events[{name!r}]" + f"[{j}]" * (len(pair) > 1): part
            for name, pair in pairs.items()
            for j, part in enumerate(pair)
        }
    )
    if outcomes is not None:
        outcomes = list(outcomes)
        if not outcomes or len(set(outcomes)) < len(outcomes):
            raise ValueError("outcomes must list one or more outcomes, each once.")
        for index in (list(part.index) for part in parts if hasattr(part, "loc")):
            if index != outcomes and set(index) == set(outcomes):
                raise ValueError(f"outcomes is {outcomes}, but the index of an event has them in the order {index}.")
    elif all(isinstance(part, Set) for part in parts):
        outcomes = [*sorted(set().union(*parts) - {...}, key=repr), ...]
    elif any(isinstance(part, Set) for part in parts):
        raise ValueError("Events must be all sets or all rows of booleans, unless outcomes= says what the rows mean.")
    else:
        outcomes = list(range(np.size(parts[0])))
    happens, stands = np.ones((2, len(events), len(outcomes)), bool)
    for number, (name, pair) in enumerate(pairs.items()):
        for table, part in zip((happens, stands), pair, strict=False):
            table[number] = _as_row(name, part, outcomes)
        if not stands[number].any():
            raise ValueError(f"The condition of event {name!r} holds in no outcome.")
    return outcomes, happens, stands


def _is_conditional(event: Any) -> bool:
    return isinstance(event, tuple) and len(event) == 2 and all(isinstance(e, Set) or np.ndim(e) for e in event)


def _as_row(name: Hashable, event: Any, outcomes: list[Hashable]) -> Any:
    if isinstance(event, Set):
        if unknown := event - set(outcomes):
            raise ValueError(f"Event {name!r} holds {min(map(repr, unknown))}, which is not among the outcomes.")
        return [outcome in event for outcome in outcomes]
    row = np.asarray(event)
    if row.shape != (len(outcomes),) or row.dtype.kind not in "biuf" or not np.isin(row, (0, 1)).all():
        raise ValueError(
            f"Event {name!r} must be a set of outcomes, a row of {len(outcomes)} booleans, or a tuple of an event and "
            f"its condition, not {event!r}."
        )
    return row
