"""Pictures of models, by matplotlib. Each function draws on `ax`, or else on a new figure, and returns the Axes."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .data.batch import Batch
from .data.containers import Array, as_frame
from .data.grouping import Grouping, is_lone
from .data.keys import key_columns
from .data.numeric import numeric
from .estimator import check_number

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError('fastprob.plot needs matplotlib: pip install "fastprob[plot]"') from error

__all__ = [
    "calibration",
    "coefficients",
    "model_probabilities",
    "predictive_band",
    "prior_and_posterior",
    "regularisation_path",
    "rolling_coefficients",
]

_MOST_NAMED = 12  # lines that a legend can tell apart
_MOST_ROWS = 40  # that can each have a label
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _text(name: Any) -> str:
    if isinstance(name, tuple):
        return ", ".join(map(_text, name))
    if isinstance(name, np.datetime64 | datetime.datetime):
        return str(pd.Timestamp(name)).removesuffix(" 00:00:00")
    return str(name).replace("$", r"\$")  # a dollar sign would start mathematics


def _final_step(model: Any, method: str, what: str) -> Any:
    """The model, or the last step of a Pipeline."""
    model = model[-1] if hasattr(model, "steps") else model
    if not hasattr(model, method):
        raise ValueError(f"This plot takes {what}, not a {type(model).__name__}.")
    return model


def _legend(ax: Axes, handles: list[Any], names: list[Any], **options: Any) -> None:
    """Adds to any that is there. The texts are set afterwards, as matplotlib hides names that begin with "_"."""
    old = ax.get_legend()
    texts = [text.get_text() for text in old.get_texts()] if old else []
    handles, texts = [*(old.legend_handles if old else ()), *handles], [*texts, *map(_text, names)]
    for entry, text in zip(
        ax.legend(handles, ["-"] * len(texts), frameon=False, **options).get_texts(), texts, strict=True
    ):
        entry.set_text(text)


def _reach(level: float) -> float:
    from scipy.special import ndtri

    check_number("level", level, lambda level: 0 < level < 1, "between 0 and 1")
    return float(ndtri(0.5 + level / 2))


def _density(ax: Axes, distribution: Any, **style: Any) -> list[Any]:
    """A line for each of the distributions, on its own quantiles, so that a narrow one is resolved."""
    tails = np.geomspace(1e-4, 0.02, 40, endpoint=False)
    levels = np.r_[tails, np.linspace(0.02, 0.98, 240), 1 - tails[::-1]]
    with np.errstate(all="ignore"):
        points = distribution.ppf(levels.reshape(-1, *[1] * np.ndim(distribution.median())))
        heights = distribution.pdf(points)
    return ax.plot(
        points.reshape(len(levels), -1), np.where(heights < 1e300, heights, np.nan).reshape(len(levels), -1), **style
    )


def _height(lines: list[Any], left: float, right: float) -> float:
    """Of the tallest line. One that peaks at an end may have a pole there, and is measured a little way in."""
    heights = []
    for x, y in (line.get_xydata()[np.isfinite(line.get_ydata())].T for line in lines):
        if len(y) and 0 < y.argmax() < len(y) - 1 and x[y.argmax()] > x[0]:
            heights.append(y.max())
        elif len(y):
            inset = min(0.02 * (right - left), 0.1 * (x[-1] - x[0]))
            heights.append(np.interp([x[0] + inset, x[-1] - inset], x, y).max())
    return float(np.max(heights, initial=0.0)) or 1.0


def prior_and_posterior(model: Any, keys: Any = None, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A conjugate model's prior density, dashed, and its posterior: for each of `keys`, or for all.

    A Dirichlet model shows each category's chance, and a Normal one its means. `model` may also be a pair of frozen
    scipy.stats distributions, the prior and then the posterior. `label` tells models apart on a shared Axes.
    """
    names: list[Any] = ["posterior"]
    if isinstance(model, tuple):
        prior, posterior = model
    else:
        prior, posterior = _final_step(model, "_before_and_after", "a conjugate model")._before_and_after(keys)
        if (keys := getattr(model, "keys_", None) if keys is None else keys) is not None:
            names = [keys] if is_lone(keys) else list(keys)
    ax, parts = _axes(ax), np.size(prior.median())
    if parts > 1:
        known = getattr(model, "concentration", None)
        own = list(known) if isinstance(known, Mapping) else range(parts)
        names = [part if len(names) == 1 else (name, part) for name in names for part in own]
    few = len(names) <= _MOST_NAMED
    lines = _density(
        ax, posterior, **({} if few else {"color": "C0", "alpha": max(0.03, 3 / len(names)), "linewidth": 0.8})
    )
    dashed = _density(ax, prior, color=lines[0].get_color() if len(lines) == 1 else "0.3", linestyle="--", linewidth=1)
    names = ["prior", *(names if few else [f"{len(names):,} posteriors"])]
    _legend(
        ax,
        [dashed[0], *(lines if few else [Line2D([], [], color="C0")])],
        [name if label is None else (label, name) for name in names],
    )
    # A vague prior, or a pole at the end of its range, must not squeeze the posteriors out of sight.
    low, high = np.nanmin(posterior.ppf(1e-3)), np.nanmax(posterior.isf(1e-3))
    left, right = max(np.min(prior.ppf(1e-3)), 5 * low - 4 * high), min(np.max(prior.isf(1e-3)), 5 * high - 4 * low)
    view = min(low, left), max(high, right), 1.15 * _height(lines, min(low, left), max(high, right))
    if len(ax.lines) > len(lines) + len(dashed):
        view = min(view[0], ax.get_xlim()[0]), max(view[1], ax.get_xlim()[1]), max(view[2], ax.get_ylim()[1])
    ax.set(xlim=view[:2], ylim=(0, view[2]), xlabel="parameter", ylabel="density")
    return ax


def coefficients(model: Any, terms: Any = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """An estimator's estimates and intervals, for the named `terms` or for all the slopes. "intercept" is a term too.

    Up to 40 get a labelled row each. More are ranked by estimate, with a curve for each term.
    An estimate is a cross if its status is not "ok", or if it lacks an interval that others have.
    """
    model = _final_step(model, "coef_", "a fitted regression or classifier")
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
    ax = _axes(ax)
    if len(table) <= _MOST_ROWS:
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
    ax.axvline(0, **_GUIDE)
    ax.set_yticks(rows, [_text(name) for name in table[["term", *labels[:-1]]].itertuples(index=False, name=None)])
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
    ax.axhline(0, **_GUIDE)
    # A few tiny groups have wild intervals, which would flatten the rest.
    low, high = np.quantile(table.estimate, [0.005, 0.995])
    room = max(0.1 * (high - low), np.nan_to_num((table.ci_high - table.ci_low).median())) or 1.0
    ax.set(ylim=(low - room, high + room), xlabel=f"{'groups' if series else 'terms'}, by rank", ylabel="estimate")
    if len(names) <= _MOST_NAMED:
        _legend(ax, handles, names, loc="upper left")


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
    _reach(level)
    table: Any = as_frame(X, "X")
    name = x if isinstance(x, str) else None
    if x is None and table is not None and len(table.shape) == 2 and table.shape[1] == 1:
        name = table.columns[0]
    if name is not None and (table is None or name not in table.columns):
        raise ValueError(f"x names the column {name!r}, which X does not have.")
    x = np.asarray(table[name] if table is not None and name is not None else X if x is None else x)
    if x.shape[1:] not in ((), (1,)):
        raise ValueError("Pass x=, with a column's name or a value for each row of X to plot against.")
    X = model[:-1].transform(X) if hasattr(model, "steps") and len(model) > 1 else X
    model = _final_step(model, "predictive", "a model with a predictive, such as BayesianLinearRegression or GLM")
    predictive, x = model.predictive(X, **rows), x.ravel()
    mean, (low, high) = predictive.mean(), predictive.interval(level)
    if np.shape(mean) != x.shape:
        raise ValueError(f"x has {len(x):,} values, but the predictions have shape {np.shape(mean)}.")
    ax, ordered, (keys, groups) = (
        _axes(ax),
        np.argsort(x, kind="stable"),
        _keys_of_rows(model, X, rows.get("by"), len(x)),
    )
    lines = []
    for order in (ordered[groups[ordered] == group] for group in range(len(keys))):
        lines += ax.plot(x[order], mean[order])
        band = ax.fill_between(x[order], low[order], high[order], color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    names = [label or "mean"] if len(keys) == 1 else [key if label is None else (label, key) for key in keys]
    _legend(ax, [*lines, band], [*names, f"{100 * level:g}% interval"])
    if name is not None:
        ax.set_xlabel(_text(name))
    return ax


def _keys_of_rows(model: Any, X: Any, by: Any, count: int) -> tuple[Any, Array]:
    """The keys, and each row's place among them."""
    grouping = Grouping(key_columns(by, "by")) if by is not None and not hasattr(model, "_schema") else None
    if hasattr(model, "_schema"):
        grouping = Batch(model, X, {"by": by}, model._schema, False).grouping
    if grouping is None:
        return [None], np.zeros(count, int)
    if len(grouping.keys) > _MOST_NAMED:
        raise ValueError(f"X has rows of {len(grouping.keys):,} keys; bands are drawn for at most {_MOST_NAMED}.")
    return grouping.keys, grouping.expand(np.arange(len(grouping.keys)))


def regularisation_path(model: Any, key: Any = None, *, alphas: Any = 100, ax: Axes | None = None) -> Axes:
    """The slopes of a `Lasso` or `ElasticNet` as its penalty falls. Its own alpha is marked."""
    model = _final_step(model, "path", "a Lasso or an ElasticNet")
    path = model.path(alphas, keys=key)
    if path.coef.ndim != 2:
        raise ValueError("A path is drawn for one model of one output; if there are several keys, pass key=.")
    ax = _axes(ax)
    lines = ax.plot(path.alphas, path.coef, linewidth=1.2)
    names = model.terms_
    entering = np.argsort(-np.count_nonzero(path.coef, axis=0), kind="stable")
    for place, j in enumerate(entering):  # the colours go to the first terms to enter
        lines[j].set(**({"color": f"C{place}", "zorder": 3} if place < 10 else {"color": "0.75", "linewidth": 0.6}))
    _legend(
        ax,
        [lines[j] for j in entering[:10]],
        [names[j] for j in entering[:10]],
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    ax.axhline(0, **_GUIDE)
    ax.axvline(model.alpha, **_GUIDE, linestyle=":")
    shown = [alpha for alpha in (*path.alphas, model.alpha) if alpha > 0]
    ax.set(xscale="log", xlabel="alpha", ylabel="slope", xlim=(1.1 * max(shown), min(shown) / 1.1))
    return ax


def rolling_coefficients(
    result: Any, time: Any = None, *, names: Any = None, rows: Any = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The slopes from `rolling_regression`, with pointwise bands. `rows` selects some, such as one key's."""
    if result.coef.ndim != 2:
        raise ValueError("Rolling slopes are drawn for one output; fit a 1-D y.")
    rows, reach = slice(None) if rows is None else np.asarray(rows), _reach(level)
    if (grouping := result._grouping) and np.ptp(grouping.expand(np.arange(len(grouping.keys)))[rows]):
        raise ValueError("These rows belong to several keys; pass rows=, to select those of one.")
    x = (np.arange(len(result.coef)) if time is None else np.asarray(time))[rows]
    ax, slopes, errors = _axes(ax), result.coef[rows], result.coef_se[rows]
    lines = ax.plot(x, slopes, linewidth=1.2)
    for line, slope, error in zip(lines, slopes.T, errors.T, strict=True):
        ax.fill_between(x, slope - reach * error, slope + reach * error, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(0, **_GUIDE)
    if len(lines) <= _MOST_NAMED:
        _legend(ax, lines, [f"x{j}" for j in range(len(lines))] if names is None else list(names))
    ax.set(xlabel="row" if time is None else "time", ylabel="slope")
    return ax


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

    _reach(level)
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
    ax = _axes(ax)
    drawn = ax.errorbar(sums / counts, rates, np.maximum([rates - low, high - rates], 0), marker="o", markersize=4)
    ax.axline((rates.mean(), rates.mean()), slope=1, **_GUIDE)
    ax.set(xlabel="stated probability", ylabel="observed frequency")
    if label is not None:
        _legend(ax, [drawn.lines[0]], [label], loc="upper left")
    return ax


def model_probabilities(comparison: Any, *, ax: Axes | None = None) -> Axes:
    """The posterior probabilities from `compare`: a bar for each model or, with keys, a stacked bar for each key."""
    names = list(comparison.probabilities)
    values, ax = np.array([comparison.probabilities[name] for name in names]), _axes(ax)
    if values.ndim == 1:
        ax.bar_label(ax.barh(range(len(names)), values), [f"{value:.2g}" for value in values], padding=3)
        ax.set_yticks(range(len(names)), map(_text, names))
        ax.set(xlim=(0, 1.1), ylim=(len(names) - 0.5, -0.5), xlabel="posterior probability")
        return ax
    count, few = values.shape[1], values.shape[1] <= _MOST_ROWS
    values = values if few else values[:, np.argsort(np.arange(len(names)) @ values, kind="stable")]
    tops, edges = np.cumsum(values, axis=0), np.arange(count + 1) - 0.5
    steps = [
        ax.stairs(top, edges, baseline=top - own, fill=True, orientation="horizontal")
        for top, own in zip(tops, values, strict=True)
    ]
    if few:
        ax.set_yticks(range(count), map(_text, comparison.keys_))
        ax.hlines(edges, 0, 1, colors="white")
    else:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_ylabel("groups, by rank")
    ax.set(xlim=(0, 1), ylim=(count - 0.5, -0.5), xlabel="posterior probability")
    _legend(ax, steps, names, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
