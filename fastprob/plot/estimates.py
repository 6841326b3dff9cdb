"""Coefficients: with their intervals, along a penalty's path, and over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ..parameters import check_level
from .drawing import GUIDE, MOST_NAMED, MOST_ROWS, add_to_legend, axes_or_new, model_with, text_of


def coefficients(model: Any, terms: Any = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """An estimator's estimates and intervals, for the named `terms` or for all the slopes. "intercept" is a term too.

    Up to 40 get a labelled row each. More are ranked by estimate, with a curve for each term.
    An estimate is a cross if its status is not "ok", or if it lacks an interval that others have.
    """
    model = model_with(model, "coef_", "a fitted regression or classifier")
    table = model.summary(level)
    wanted = [terms] if isinstance(terms, str) else terms
    if wanted is None:
        table = table[table.index % (model.n_features_in_ + 1) > 0] if model.fit_intercept else table
    elif absent := [name for name in wanted if str(name) not in set(table.term)]:
        raise ValueError(f"The model has no term {absent[0]!r}; it has {list(table.term.unique()[:8])}.")
    else:
        table = table[table.term.isin([str(name) for name in wanted])]
    table = table.assign(sound=(table.status == "ok") & (table.ci_low.notna() | table.ci_low.isna().all()))
    labels = list(table.columns[: table.columns.get_loc("estimate")])
    ax = axes_or_new(ax)
    if len(table) <= MOST_ROWS:
        _labelled_rows(ax, table, [name for name in labels if name == "term" or table[name].nunique() > 1])
    else:
        series = [name for name in ("output", "term") if name in labels] if hasattr(model, "keys_") else []
        _ranked(ax, table.dropna(subset="estimate"), series)
    return ax


def _labelled_rows(ax: Axes, table: Any, labels: list[str]) -> None:
    table = table.iloc[np.argsort(table.term.factorize()[0], kind="stable")]
    rows, ok = np.arange(len(table)), table.sound.to_numpy()
    colours = np.array([f"C{code if len(labels) > 1 else 0}" for code in table.term.factorize()[0]])
    ax.hlines(rows, table.ci_low, table.ci_high, colors=list(colours))
    for chosen, marker in ((ok, "o"), (~ok, "x")):
        ax.scatter(table.estimate[chosen], rows[chosen], c=list(colours[chosen]), marker=marker, s=24, zorder=3)
    ax.axvline(0, **GUIDE)
    ax.set_yticks(rows, [text_of(name) for name in table[["term", *labels[:-1]]].itertuples(index=False, name=None)])
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="estimate")


def _ranked(ax: Axes, table: Any, series: list[str]) -> None:
    handles, names = [], []
    for name, part in table.groupby(series, sort=False) if series else [("slopes", table)]:
        part = part.sort_values("estimate")
        ranks, bad = np.arange(1, len(part) + 1), ~part.sound.to_numpy()
        (line,) = ax.plot(ranks, part.estimate, linewidth=1.5, zorder=3)
        faint = float(np.clip(250 / len(part), 0.06, 0.6))
        ax.vlines(
            ranks, part.ci_low, part.ci_high, colors=line.get_color(), alpha=faint, linewidth=0.8, rasterized=True
        )
        ax.scatter(ranks[bad], part.estimate[bad], c="0.2", marker="x", s=10, linewidths=0.6, zorder=4)
        handles.append(line)
        names.append(name)
    ax.axhline(0, **GUIDE)
    # A few tiny groups have wild intervals, which would flatten the rest.
    low, high = np.quantile(table.estimate, [0.005, 0.995])
    room = max(0.1 * (high - low), np.nan_to_num((table.ci_high - table.ci_low).median())) or 1.0
    ax.set(ylim=(low - room, high + room), xlabel=f"{'groups' if series else 'terms'}, by rank", ylabel="estimate")
    if len(names) <= MOST_NAMED:
        add_to_legend(ax, handles, names, loc="upper left")


def regularisation_path(model: Any, key: Any = None, *, alphas: Any = 100, ax: Axes | None = None) -> Axes:
    """The slopes of a `Lasso` or `ElasticNet` as its penalty falls. Its own alpha is marked."""
    model = model_with(model, "path", "a Lasso or an ElasticNet")
    path = model.path(alphas, keys=key)
    if path.coef.ndim != 2:
        raise ValueError("A path is drawn for one model of one output; if there are several keys, pass key=.")
    ax = axes_or_new(ax)
    lines = ax.plot(path.alphas, path.coef, linewidth=1.2)
    names = model.terms_
    entering = np.argsort(-np.count_nonzero(path.coef, axis=0), kind="stable")
    for place, j in enumerate(entering):  # the colours go to the first terms to enter
        lines[j].set(**({"color": f"C{place}", "zorder": 3} if place < 10 else {"color": "0.75", "linewidth": 0.6}))
    add_to_legend(
        ax,
        [lines[j] for j in entering[:10]],
        [names[j] for j in entering[:10]],
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    ax.axhline(0, **GUIDE)
    ax.axvline(model.alpha, **GUIDE, linestyle=":")
    shown = [alpha for alpha in (*path.alphas, model.alpha) if alpha > 0]
    ax.set(xscale="log", xlabel="alpha", ylabel="slope", xlim=(1.1 * max(shown), min(shown) / 1.1))
    return ax


def rolling_coefficients(
    result: Any, time: Any = None, *, names: Any = None, rows: Any = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The slopes from `rolling_regression`, with pointwise bands. `rows` selects some, such as one key's."""
    if result.coef.ndim != 2:
        raise ValueError("Rolling slopes are drawn for one output; fit a 1-D y.")
    check_level(level)
    rows = slice(None) if rows is None else np.asarray(rows)
    if (grouping := result._grouping) and np.ptp(grouping.expand(np.arange(len(grouping.keys)))[rows]):
        raise ValueError("These rows belong to several keys; pass rows=, to select those of one.")
    x = (np.arange(len(result.coef)) if time is None else np.asarray(time))[rows]
    ax, slopes, errors = axes_or_new(ax), result.coef[rows], result.coef_se[rows]
    reach = special.stdtrit(result._freedom[rows], 0.5 + level / 2)
    lines = ax.plot(x, slopes, linewidth=1.2)
    for line, slope, error in zip(lines, slopes.T, errors.T, strict=True):
        ax.fill_between(x, slope - reach * error, slope + reach * error, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(0, **GUIDE)
    if len(lines) <= MOST_NAMED:
        add_to_legend(ax, lines, [f"x{j}" for j in range(len(lines))] if names is None else list(names))
    ax.set(xlabel="row" if time is None else "time", ylabel="slope")
    return ax
