"""What the plots share: their Axes, labels and legends."""

import datetime
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..pipelines import final_step

MOST_NAMED = 12  # lines that a legend can tell apart
MOST_ROWS = 40  # that can each have a label
GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def text_of(name: Any) -> str:
    if isinstance(name, tuple):
        return ", ".join(map(text_of, name))
    if isinstance(name, np.datetime64 | datetime.datetime):
        return str(pd.Timestamp(name)).removesuffix(" 00:00:00")
    return str(name).replace("$", r"\$")  # a dollar sign would start mathematics


def model_with(model: Any, method: str, what: str) -> Any:
    """The model, or the last step of a Pipeline, which must have this method."""
    if not hasattr(model := final_step(model), method):
        raise ValueError(f"This plot takes {what}, not a {type(model).__name__}.")
    return model


def add_to_legend(ax: Axes, handles: list[Any], names: list[Any], **options: Any) -> None:
    """Adds to any that is there. The texts are set afterwards, as matplotlib hides names that begin with "_"."""
    old = ax.get_legend()
    texts = [text.get_text() for text in old.get_texts()] if old else []
    handles, texts = [*(old.legend_handles if old else ()), *handles], [*texts, *map(text_of, names)]
    for entry, text in zip(
        ax.legend(handles, ["-"] * len(texts), frameon=False, **options).get_texts(), texts, strict=True
    ):
        entry.set_text(text)
