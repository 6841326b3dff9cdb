"""decide: reading its arguments, and choosing the method that suits the loss."""

import numbers
from typing import Any

import numpy as np

from ..data.containers import Array
from ..distributions import are_numbers, as_frozen, class_chances, is_multivariate, vector_mean
from .landmarks import mode
from .risk import Risk
from .search import commonest

_NAMES = "squared", "absolute", "zero_one", "pinball"


def decide(
    distribution: Any,
    loss: Any = "squared",
    *,
    quantile: float | None = None,
    actions: Any = None,
    bounds: tuple[float, float] | None = None,
) -> Any:
    """The action of least expected loss: one, or an array of them for an array of distributions.

    A distribution that is NaN, as that of an empty group is, gives NaN.

    Parameters
    ----------
    distribution : a posterior or a predictive
        A frozen scipy.stats distribution, one of fastprob's mixtures, or an array with draws on its first axis.
        With a loss matrix, an array holds class probabilities on its last axis.
    loss : "squared", "absolute", "zero_one", "pinball", a function, or a matrix
        The names give the mean, the median, the highest mode and a quantile. A function is `loss(action, outcome)`,
        and is much quicker if it takes arrays. A matrix has a row for each action and a column for each class.
    quantile : float
        For "pinball": the cost of falling a unit short, where a unit too many costs `1 - quantile`.
    actions : a list, optional
        For a function, those to choose from; by default, any number. For a matrix, the names of its rows; by default,
        their positions. The first wins a tie.
    bounds : (low, high), optional
        For a function with no `actions`, the range to search.
    """
    named = isinstance(loss, str)
    if named and loss not in _NAMES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, _NAMES))}, a function or a matrix, not {loss!r}.")
    if (quantile is not None) != (named and loss == "pinball"):
        raise ValueError('loss="pinball" needs quantile=, and no other loss takes it.')
    if quantile is not None and not (isinstance(quantile, numbers.Real) and 0 < quantile < 1):
        raise ValueError(f"quantile must be between 0 and 1, not {quantile!r}.")
    if actions is not None and (named or not len(actions := list(actions))):
        raise ValueError("actions must list one or more, and needs a loss that is a function or a matrix.")
    if bounds is not None and not (callable(loss) and actions is None):
        raise ValueError("bounds needs a loss that is a function, and no actions.")
    if np.ma.isMaskedArray(distribution) and np.ma.is_masked(distribution):
        raise ValueError("distribution has masked entries; leave them out, as compressed() does.")
    distribution = as_frozen(distribution)
    if not (named or callable(loss)):
        return _by_matrix(distribution, loss, actions)
    if named and loss == "zero_one" and is_multivariate(distribution) and hasattr(distribution, "logpmf"):
        return _likeliest_class(vector_mean(distribution))
    source, unknown = _read(distribution, named and loss == "squared")
    with np.errstate(all="ignore"):
        if named and not isinstance(source, np.ndarray) and not hasattr(source, "ppf"):
            return _mean(source, unknown)  # it may be a pair, such as a mean and a variance
        if named:
            return _blanked(_estimate(source, loss, quantile or 0.5, unknown), unknown)
        return _by_function(Risk(source, loss), actions, bounds, unknown)


def _read(distribution: Any, wants_mean: bool) -> tuple[Any, Array]:
    """A distribution or an array of draws, and which of its entries are NaN."""
    if getattr(distribution, "numargs", 0):
        raise ValueError(f"distribution must be frozen: give scipy.stats.{distribution.name} its parameters.")
    if hasattr(distribution, "ppf"):
        return distribution, np.isnan(distribution.cdf(0))
    if is_multivariate(distribution):
        if wants_mean:
            return distribution, np.array(False)
        raise ValueError('A multivariate distribution takes only loss="squared"; pass a marginal, or draws from it.')
    draws = np.asarray(distribution)
    if draws.dtype == object and all(isinstance(draw, str) for draw in draws.flat):
        draws = draws.astype(str)
    if draws.dtype.kind not in "biufU" or not draws.ndim or not len(draws):
        raise ValueError(
            "distribution must be one frozen scipy.stats distribution, such as a model's posterior() or predictive(), "
            f"or an array of one or more draws, not this {type(distribution).__name__}."
        )
    if draws.dtype.kind != "f":
        return draws, np.zeros(draws.shape[1:], bool)
    unknown = np.isnan(draws).all(axis=0)
    if (bad := ~np.isfinite(draws) & ~unknown).any():
        raise ValueError(f"Draw {np.argwhere(bad)[0, 0]} is NaN or infinite.")
    return draws.astype(float, copy=False), unknown


def _blanked(choices: Any, unknown: Array) -> Any:
    choices = np.asarray(choices)
    if unknown.any():
        choices = np.where(unknown, np.nan, choices.astype(float if choices.dtype.kind in "biuf" else object))
    return choices[()]


def _estimate(source: Any, loss: str, level: float, unknown: Array) -> Any:
    if isinstance(source, np.ndarray):
        if loss == "zero_one":
            return _commonest(source)
        if source.dtype.kind == "U":
            raise ValueError(f"loss={loss!r} needs draws that are numbers.")
        # A quantile that interpolates between draws would not minimise the loss.
        return source.mean(axis=0) if loss == "squared" else np.quantile(source * 1, level, 0, method="inverted_cdf")
    if loss == "squared":
        return _mean(source, unknown)
    return mode(source) if loss == "zero_one" else source.ppf(level)


def _mean(distribution: Any, unknown: Array) -> Any:
    mean = vector_mean(distribution)
    if (bad := ~np.isfinite(mean) & ~unknown).any():
        which = f" at index {', '.join(map(str, np.argwhere(bad)[0]))}" if bad.ndim else ""
        cure = 'Use "absolute"' + ("" if hasattr(distribution, "ppf") else " on a marginal, or on draws")
        raise ValueError(
            f"The distribution{which} has no finite mean, so no action is best under squared loss. {cure}."
        )
    return mean


def _likeliest_class(counts: Array) -> Any:
    if (np.abs(counts.sum(axis=-1) - 1) > 1e-6).any():
        raise ValueError('loss="zero_one" takes a multivariate distribution of counts only if it is of one trial.')
    return _blanked(counts.argmax(axis=-1), np.asarray(np.isnan(counts).any(axis=-1)))


def _commonest(draws: Array) -> Array:
    if draws.dtype.kind == "f" and (draws % 1 > 0).any():
        raise ValueError(
            'loss="zero_one" needs draws that are whole numbers or labels, as others have no mode: pass the '
            "distribution itself. For class probabilities, pass the loss matrix 1 - numpy.eye(classes)."
        )
    return commonest(draws)


def _labels(actions: list[Any]) -> Array:
    plain = all(isinstance(action, numbers.Real) for action in actions)
    return np.array(actions) if plain else np.fromiter(actions, object, len(actions))


def _by_function(risk: Risk, actions: list[Any] | None, bounds: Any, unknown: Array) -> Any:
    if unknown.all():
        return _blanked(np.zeros(unknown.shape), unknown)
    if actions is None:
        bounds = (-np.inf, np.inf) if bounds is None else bounds
        if (
            np.shape(bounds) != (2,)
            or not all(isinstance(end, numbers.Real) for end in bounds)
            or not bounds[0] < bounds[1]
        ):
            raise ValueError(f"bounds must be a lower number and a higher one, not {bounds!r}.")
        risk.require_finite(best := risk.least(bounds), ~unknown)
        return _blanked(best, unknown)
    actions = [action.item() if isinstance(action, np.number) else action for action in actions]  # these never wrap
    risks = np.array([risk.of(action) for action in actions])
    if (bad := np.isnan(risks) & ~unknown).any():
        raise ValueError(f"The loss of the action {actions[np.argwhere(bad)[0, 0]]!r} is NaN for some outcome.")
    places = risks.argmin(axis=0)
    for place in np.unique(places):
        risk.require_finite(actions[place], (places == place) & ~unknown)
    return _blanked(_labels(actions)[places, ...], unknown)


def _class_names(table: Any) -> list[Any]:
    """A table's columns, or the index of a pandas Series; none for anything else."""
    names = getattr(table, "column_names", getattr(table, "columns", table.index if hasattr(table, "loc") else ()))
    return list(names)


def _by_matrix(source: Any, loss: Any, actions: list[Any] | None) -> Any:
    try:
        matrix = np.array(loss, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError(
            "A loss matrix must hold finite numbers, in a row for each action and a column for each class."
        )
    if actions is not None and len(actions) != len(matrix):
        raise ValueError(f"actions lists {len(actions)}, but the loss matrix has {len(matrix)} rows.")
    rows = list(loss.index) if hasattr(loss, "loc") else []
    if actions is not None and actions != rows and rows and all(action in rows for action in actions):
        raise ValueError(f"actions is {actions}, but the loss matrix has those rows in the order {rows}.")
    columns, classes = _class_names(loss), _class_names(source)
    if columns and classes and columns != classes:
        if len(columns) != len(classes) or set(columns) != set(classes) or len(set(columns)) < len(columns):
            raise ValueError(
                f"The loss matrix has the columns {columns}, but the classes are {classes}. "
                "To match them by position, pass either as an array."
            )
        matrix = matrix[:, [columns.index(name) for name in classes]]
    risks = class_chances(source, columns if columns and are_numbers(columns) else range(matrix.shape[1])) @ matrix.T
    places = risks.argmin(axis=-1)
    return _blanked(places if actions is None else _labels(actions)[places, ...], np.isnan(risks).any(axis=-1))
