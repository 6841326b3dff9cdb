"""Results as tidy pandas tables."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..parallel import share
from .containers import Array
from .schema import Schema

if TYPE_CHECKING:
    import pandas as pd


def _t_tails(freedom: Array, values: Array) -> int:
    from scipy import special

    special.stdtr(freedom, values, out=values)
    return 0


def wald_tests(estimates: Array, errors: Array, freedom: Array | None, level: float) -> dict[str, Any]:
    """Two-sided t tests and intervals with each model's degrees of freedom, or z tests if there are none."""
    from scipy import special

    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimates / errors
    if freedom is None:
        tail, reach = special.ndtr(-np.abs(statistic)), special.ndtri(0.5 + level / 2)
    else:
        distinct, which = np.unique(freedom, return_inverse=True)
        tail = -np.abs(statistic)
        share(_t_tails, (freedom[:, None, None], tail), (), 300.0 * statistic[:1].size)
        reach = special.stdtrit(distinct, 0.5 + level / 2)[which, None, None]
    interval = {"ci_low": estimates - reach * errors, "ci_high": estimates + reach * errors}
    return {"estimate": estimates, "std_error": errors, "statistic": statistic, "p_value": 2 * tail, **interval}


class Words(NamedTuple):
    """A column of text, as a few words and each model's number among them. pandas is slow to convert many."""

    words: Any
    numbers: Array


def table(schema: Schema, keys: Array | None, terms: list[str] | None, columns: dict[str, Any]) -> "pd.DataFrame":
    """A row for each model, output and term. A column's axes are the first one, two or three of those."""
    import pandas as pd

    shape = 1 if keys is None else len(keys), len(schema.outputs or "y"), len(terms or "y")

    def spread(values: Array) -> Array:
        return np.broadcast_to(values.reshape(values.shape + (1,) * (3 - values.ndim)), shape).flatten()

    def labels(values: Any, axis: int) -> Any:
        return pd.Index(values, tupleize_cols=False).array.take(spread(np.arange(shape[axis])[(None,) * axis]))

    data: dict[Any, Any] = {}
    if keys is not None and len(keys) and isinstance(keys[0], tuple):
        names = schema.key_names or [f"key_{part}" for part in range(len(keys[0]))]
        for name, part in zip(names, zip(*keys, strict=True), strict=True):
            data[f"key_{name}" if name in (*columns, "output", "term") else name] = labels(list(part), 0)
    elif keys is not None:
        data["key"] = labels(keys, 0)
    if schema.outputs:
        data["output"] = labels(list(schema.outputs), 1)
    if terms:
        data["term"] = labels(terms, 2)
    for name, values in columns.items():
        data[name] = (
            pd.Index(values.words).array.take(spread(values.numbers)) if isinstance(values, Words) else spread(values)
        )
    return pd.DataFrame(data, copy=False)
