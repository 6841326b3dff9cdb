"""The probabilities of several categories. `tau` counts each one, and `nu` is their total."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, softmax

from ..data.batch import Batch
from ..data.containers import Array, as_frame
from ..data.events import one_value
from ..data.grouping import Grouping
from ..data.keys import key_columns, plain_values, show
from ..data.schema import Schema
from ..stream import Stream
from .base import ExponentialFamily, is_count
from .comparing import against_spikes, against_strength, maximise_evidence
from .sums import OneHot, add_to


class DirichletCategorical(ExponentialFamily):
    """The chances of several categories, from codes (0, 1, ...), labels, or rows of counts.

    Parameters
    ----------
    concentration : a number for each category, or a mapping from labels to numbers
        The Dirichlet prior. With a mapping, 1-D data holds its labels, and a table's columns are matched to them.
        Results follow its order.
    """

    support = "codes from 0 to one less than the number of categories, or rows of whole counts"

    _fewest_features = 0  # a batch may be one column of labels, or a column of counts for each

    def __init__(self, concentration: Any, **options: Any) -> None:
        if labelled := hasattr(concentration, "keys"):  # a mapping, or a pandas Series
            concentration = dict(concentration)
        values = np.array(list(concentration.values()) if labelled else concentration, float)
        if values.ndim != 1 or len(values) < 2 or not ((values > 0) & (values < np.inf)).all():
            raise ValueError("concentration must hold a positive number for each of two or more categories.")
        self._codes: dict[Hashable, int] = {label: code for code, label in enumerate(concentration)} if labelled else {}
        super().__init__(concentration=self._labelled(values), **options)

    @property
    def _classes(self) -> list[Any]:
        return list(self._codes or range(len(self.parameters["concentration"])))

    def _labelled(self, values: Array) -> Any:
        return dict(zip(self._codes, values.tolist(), strict=True)) if self._codes else values

    def prior(self) -> tuple[Array, float]:
        concentration = self.parameters["concentration"]
        values = np.fromiter(concentration.values(), float) if self._codes else concentration
        return values, values.sum()

    def update(self, x: Any, sample_weight: Any = None, by: Any = None, time: Any = None, **extras: Any) -> Self:
        """Add observations: 1-D codes or labels, or 2-D rows of counts."""
        return super().update(x, sample_weight, by, time, **extras)

    def _summarise(self, X: Any, given: dict[str, Any], schema: Schema | None) -> Stream | None:
        if self._codes:
            X, given = _without_table(X, given)
            if len(frame.shape if (frame := as_frame(X, "x")) is not None else plain_values(X).shape) == 1:
                X = self._coded(X)
        return super()._summarise(X, given, schema)

    def _coded(self, labels: Any) -> Array:
        """NaN for a null."""
        grouping = Grouping(key_columns(labels, "x"))
        if unknown := [label for label in grouping.keys if label not in self._codes]:
            raise ValueError(f"x holds the label {show(unknown[0])}, but the categories are {list(self._codes)}.")
        codes = grouping.expand(np.array([self._codes[label] for label in grouping.keys], int))
        return np.where(codes < 0, np.nan, codes)

    def learn_one(self, x: Any, key: Any = None, *, time: Any = None, **extras: Any) -> Self:
        """Add one code or label, or one row of counts."""
        if not self._codes or hasattr(x, "keys"):
            return super().learn_one(x, key, time=time, **extras)
        if (stream := self._stream) and isinstance(x, Hashable) and x in self._codes and not extras:
            statistics = self.statistics(np.float64(self._codes[x]))
            if self._event(stream, key, time, lambda lines, slot, *fade: add_to(lines[slot], statistics, *fade)):
                return self
        return self.update([x], by=one_value(key), time=one_value(time), **extras)

    def _check_batch(self, batch: Batch) -> None:
        X, size = batch.X, len(self.prior()[0])
        if X.shape[1:] not in ((), (size,)) and (self._codes or X.shape[1] != 1):
            raise ValueError(f"x has {X.shape[1]} columns, but there are {size} categories.")
        if X.names and self._codes:
            if set(X.names) != set(self._codes):
                raise ValueError(f"x has the columns {list(X.names)}, but the categories are {list(self._codes)}.")
            batch.X = replace(
                X, blocks=[X.blocks[X.names.index(label)] for label in self._codes], names=tuple(self._codes)
            )
        if self._stream is None:  # codes and count rows may alternate
            batch.schema = replace(batch.schema, features=0, names=None if self._codes or X.shape[-1] == 1 else X.names)

    def in_support(self, x: Any, **extras: Any) -> Any:
        return is_count(x).all(axis=1) if x.ndim == 2 else is_count(x) & (x < len(self.parameters["concentration"]))

    def statistics(self, x: Any, **extras: Any) -> tuple[Any, Any, Any]:
        if x.ndim < 2:
            return OneHot(x), 1.0, 0.0
        return x, x.sum(axis=1), gammaln(x.sum(axis=1) + 1) - gammaln(x + 1).sum(axis=1)

    def log_normaliser(self, tau: Any, nu: Any) -> Any:
        return gammaln(tau).sum(axis=-1) - gammaln(nu)

    def distribution(self, tau: Any, nu: Any) -> Any:
        """scipy's Dirichlet takes one model, so many keys give a list."""
        from scipy import stats

        return stats.dirichlet(tau) if tau.ndim == 1 else [stats.dirichlet(row) for row in tau]

    def predictive_distribution(self, tau: Any, nu: Any, trials: Any = 1) -> Any:  # type: ignore[override]
        from scipy import stats

        return stats.dirichlet_multinomial(tau, trials)

    def mode_of(self, tau: Any, nu: Any) -> Any:
        excess = np.maximum(tau - 1, 0)
        return excess / excess.sum(axis=-1, keepdims=True)

    def mle_of(self, tau: Any, nu: Any) -> Any:
        return tau / tau.sum(axis=-1, keepdims=True)

    _mean = mle_of

    def _var(self, tau: Any, nu: Any) -> Any:
        total = tau.sum(axis=-1, keepdims=True)
        return tau / total * (_others(tau) / total) / (total + 1)

    def _draw(self, tau: Any, nu: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        # Gamma draws of a tiny shape underflow to zero, but their logarithms are sound.
        shape = (*shape, tau.shape[-1])
        logs = np.log(rng.standard_gamma(tau + 1, shape)) - rng.standard_exponential(shape) / np.maximum(tau, 1e-300)
        return softmax(logs, axis=-1)

    def _marginal(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        return stats.beta(tau, _others(tau))

    def _log_hyperprior(self, records: Array, shares: Array) -> float:
        dimensions = max(int(self._data(records)[0].any(axis=0).sum()) - 1, 1)
        return against_strength(self._updated(records)[1], shares, dimensions) + against_spikes(self.prior()[0])

    def _fitted_prior(self, records: Array) -> dict[str, Any]:
        totals = self._data(records)[0].sum(axis=0) + 0.5
        guess = len(totals) * totals / totals.sum()
        return maximise_evidence(
            self, records, lambda z: {"concentration": self._labelled(guess * np.exp(z))}, len(guess)
        )


def _without_table(x: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """If a table has one column besides those that arguments name, that holds labels; all become plain columns."""
    table: Any = as_frame(x, "x")
    if table is None or len(table.shape) != 2:
        return x, given
    roles = [[role] if isinstance(role, str) else role for role in given.values()]
    named = {name for role in roles if isinstance(role, list) for name in role if isinstance(name, str)}
    if len(rest := [name for name in table.columns if name not in named]) != 1:
        return x, given
    return table[rest[0]], {name: _column(table, role) for name, role in given.items()}


def _column(table: Any, role: Any) -> Any:
    names = isinstance(role, list) and all(isinstance(name, str) and name in table.columns for name in role)
    return table[role] if names or isinstance(role, str) else role


def _others(tau: Array) -> Array:
    """The total less each entry, without a subtraction that would lose a tiny remainder."""
    before, after = (np.cumsum(part, axis=-1)[..., :-1] for part in (tau, tau[..., ::-1]))
    zero = np.zeros_like(tau[..., :1])
    return np.asarray(np.concatenate([zero, before], axis=-1) + np.concatenate([after[..., ::-1], zero], axis=-1))
