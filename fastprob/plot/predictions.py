"""Predictive bands, and how well stated probabilities hold."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..data.batch import Batch
from ..data.containers import Array, as_frame
from ..data.grouping import Grouping
from ..data.keys import key_columns
from ..data.numeric import numeric
from ..parameters import check_level, check_number
from ..pipelines import as_final_step_sees
from .drawing import GUIDE, MOST_NAMED, add_to_legend, axes_or_new, model_with, text_of


def predictive_band(
    model: Any,
    X: Any,
    x: Any = None,
    *,
    level: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """The predictive mean of each row of `X`, and an interval for a new y, against `x`: by default X's one column.

    `x` is values or a column's name. Each key gets a band.
    `model` is anything with `predictive(X)`, or a Pipeline that ends in one. `rows`, such as `by`, go to it.
    """
    check_level(level)
    table: Any = as_frame(X, "X")
    name = x if isinstance(x, str) else None
    if x is None and table is not None and len(table.shape) == 2 and table.shape[1] == 1:
        name = table.columns[0]
    if name is not None and (table is None or name not in table.columns):
        raise ValueError(f"x names the column {name!r}, which X does not have.")
    x = np.asarray(table[name] if table is not None and name is not None else X if x is None else x)
    if x.shape[1:] not in ((), (1,)):
        raise ValueError("Pass x=, with a column's name or a value for each row of X to plot against.")
    X = as_final_step_sees(model, X)
    model = model_with(model, "predictive", "a model with a predictive, such as BayesianLinearRegression or GLM")
    predictive, x = model.predictive(X, **rows), x.ravel()
    mean, (low, high) = predictive.mean(), predictive.interval(level)
    if np.shape(mean) != x.shape:
        raise ValueError(f"x has {len(x):,} values, but the predictions have shape {np.shape(mean)}.")
    keys, groups = _keys_of_rows(model, X, rows.get("by"), len(x))
    ax, ordered, lines = axes_or_new(ax), np.argsort(x, kind="stable"), []
    for order in (ordered[groups[ordered] == group] for group in range(len(keys))):
        lines += ax.plot(x[order], mean[order])
        band = ax.fill_between(x[order], low[order], high[order], color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    names = [label or "mean"] if len(keys) == 1 else [key if label is None else (label, key) for key in keys]
    add_to_legend(ax, [*lines, band], [*names, f"{100 * level:g}% interval"])
    if name is not None:
        ax.set_xlabel(text_of(name))
    return ax


def _keys_of_rows(model: Any, X: Any, by: Any, count: int) -> tuple[Any, Array]:
    """The keys, and each row's place among them."""
    if hasattr(model, "_schema"):
        grouping = Batch(model, X, {"by": by}, model._schema, False).grouping
    else:
        grouping = None if by is None else Grouping(key_columns(by, "by"))
    if grouping is None:
        return [None], np.zeros(count, int)
    if len(grouping.keys) > MOST_NAMED:
        raise ValueError(f"X has rows of {len(grouping.keys):,} keys; bands are drawn for at most {MOST_NAMED}.")
    return grouping.keys, grouping.expand(np.arange(len(grouping.keys)))


def calibration(
    happened: Any,
    probabilities: Any,
    *,
    bins: int = 10,
    level: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often events happened, against the probabilities given to them, in bins of about equal numbers.

    `happened` is true or false for each row. Of two columns of probabilities the second is used; a NaN is left out.
    """
    from scipy import stats

    check_level(level)
    check_number("bins", bins, lambda bins: bins >= 1 and bins % 1 == 0, "a positive integer")
    outcomes, given = (
        numeric(*each).to_numpy().astype(float) for each in ((happened, "happened"), (probabilities, "probabilities"))
    )
    given = given[:, 1] if given.shape[1:] == (2,) else given
    if outcomes.ndim != 1 or given.shape != outcomes.shape:
        raise ValueError(
            f"happened and probabilities need a value for each row, but have shapes {outcomes.shape} and {given.shape}."
        )
    known = ~np.isnan(outcomes + given)
    outcomes, given = outcomes[known], given[known]
    if not len(given) or not np.isin(outcomes, (0, 1)).all() or given.min() < 0 or given.max() > 1:
        raise ValueError("happened must be true or false, and probabilities from 0 to 1, in at least one row.")
    which = np.unique(np.searchsorted(np.quantile(given, np.arange(1, bins) / bins), given), return_inverse=True)[1]
    counts, hits, sums = (np.bincount(which, weights) for weights in (None, outcomes, given))
    rates: Array = hits / counts
    low, high = stats.beta(hits + 0.5, counts - hits + 0.5).interval(level)
    ax = axes_or_new(ax)
    drawn = ax.errorbar(sums / counts, rates, np.maximum([rates - low, high - rates], 0), marker="o", markersize=4)
    ax.axline((rates.mean(), rates.mean()), slope=1, **GUIDE)
    ax.set(xlabel="stated probability", ylabel="observed frequency")
    if label is not None:
        add_to_legend(ax, [drawn.lines[0]], [label], loc="upper left")
    return ax
