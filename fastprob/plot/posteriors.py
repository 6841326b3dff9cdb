"""What the data has made of a prior: over a parameter, or over models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..data.grouping import is_lone
from .drawing import MOST_NAMED, MOST_ROWS, add_to_legend, axes_or_new, model_with, text_of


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
        prior, posterior = model_with(model, "_before_and_after", "a conjugate model")._before_and_after(keys)
        if (keys := getattr(model, "keys_", None) if keys is None else keys) is not None:
            names = [keys] if is_lone(keys) else list(keys)
    ax, parts = axes_or_new(ax), np.size(prior.median())
    if parts > 1:
        known = getattr(model, "concentration", None)
        own = list(known) if isinstance(known, Mapping) else range(parts)
        names = [part if len(names) == 1 else (name, part) for name in names for part in own]
    few = len(names) <= MOST_NAMED
    lines = _density(
        ax, posterior, **({} if few else {"color": "C0", "alpha": max(0.03, 3 / len(names)), "linewidth": 0.8})
    )
    dashed = _density(ax, prior, color=lines[0].get_color() if len(lines) == 1 else "0.3", linestyle="--", linewidth=1)
    names = ["prior", *(names if few else [f"{len(names):,} posteriors"])]
    add_to_legend(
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


def model_probabilities(comparison: Any, *, ax: Axes | None = None) -> Axes:
    """The posterior probabilities from `compare`: a bar for each model or, with keys, a stacked bar for each key."""
    names = list(comparison.probabilities)
    values, ax = np.array([comparison.probabilities[name] for name in names]), axes_or_new(ax)
    if values.ndim == 1:
        ax.bar_label(ax.barh(range(len(names)), values), [f"{value:.2g}" for value in values], padding=3)
        ax.set_yticks(range(len(names)), map(text_of, names))
        ax.set(xlim=(0, 1.1), ylim=(len(names) - 0.5, -0.5), xlabel="posterior probability")
        return ax
    count, few = values.shape[1], values.shape[1] <= MOST_ROWS
    values = values if few else values[:, np.argsort(np.arange(len(names)) @ values, kind="stable")]
    tops, edges = np.cumsum(values, axis=0), np.arange(count + 1) - 0.5
    steps = [
        ax.stairs(top, edges, baseline=top - own, fill=True, orientation="horizontal")
        for top, own in zip(tops, values, strict=True)
    ]
    if few:
        ax.set_yticks(range(count), map(text_of, comparison.keys_))
        ax.hlines(edges, 0, 1, colors="white")
    else:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_ylabel("groups, by rank")
    ax.set(xlim=(0, 1), ylim=(count - 0.5, -0.5), xlabel="posterior probability")
    add_to_legend(ax, steps, names, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
