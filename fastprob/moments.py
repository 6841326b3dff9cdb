"""Streaming means, variances and covariances."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from fastprob_kernels.events import learn_moments
from fastprob_kernels.moments import merge_moments
from fastprob_kernels.statistic import MEAN, WEIGHT, body, position, record_size
from fastprob_kernels.unfolding import unfold

from .data.batch import Batch, Missing
from .data.containers import Array
from .data.events import as_row, one_row, one_value
from .data.schema import Schema
from .forgetting import DISTINCT, Ages, Forgetting, age_batch, distinct_in, learn_fading, merge_fading
from .parallel import share
from .partitions.streams import learn_rows
from .passes import reduce_to_moments
from .rows import Rows
from .stream import Algebra, Stream
from .streaming import StreamingModel


class RowStream(StreamingModel):
    """A model of the rows of X alone."""

    _event_kernel: Any

    def _learn(self, X: Any, sample_weight: Any, by: Any, time: Any) -> Stream | None:
        """Returns what was added."""
        return learn_rows(self, X, {"sample_weight": sample_weight, "by": by, "time": time})

    def learn_one(self, x: Any, key: Any = None, *, time: Any = None) -> Self:
        """Add one row: a number, a sequence, or a mapping from column names."""
        stream = self._stream
        if stream is not None and (row := as_row(x, stream.schema)) is not None:
            kernel, head, last = self._event_kernel(), row[:-1], row[-1]
            if self._event(
                stream, key, time, lambda lines, slot, *fade: kernel(lines, slot, head, last, len(row), *fade)
            ):
                return self
        self._learn(one_row(x, stream.schema if stream else None), None, one_value(key), one_value(time))
        return self


class MomentStream(RowStream):
    """A model whose records are means and covariances."""

    _algebra = Algebra(merge_moments, slice(MEAN))
    _event_kernel = staticmethod(learn_moments)
    _diagonal = False

    def _shape(self, schema: Schema) -> tuple[int, int]:
        return schema.features, record_size(schema.features, self._diagonal)

    def _check_batch(self, batch: Batch) -> None:
        pass

    def update(self, X: Any, sample_weight: Any = None, by: Any = None, time: Any = None) -> Self:
        """Add rows. A 1-D `X` is one column, and a weight is a number of repeats."""
        self._learn(X, sample_weight, by, time)
        return self

    def _summarise(self, X: Any, given: dict[str, Any], schema: Schema | None) -> Stream | None:
        forgetting, batch = Forgetting.of(self.decay, self.half_life), Batch(self, X, given, schema, True, flat=True)
        self._check_batch(batch)
        if not batch.rows:
            return None
        return self._new_stream(batch, *self._reduce(batch, forgetting))

    def _reduce(self, batch: Batch, forgetting: Forgetting | None) -> tuple[Array, Ages | None]:
        ages = age_batch(forgetting, batch)
        return reduce_to_moments(Rows(batch), self._diagonal), ages


class MomentQueries:
    """Queries on records of means and covariances."""

    _diagonal: bool
    _fades: bool

    def _records(self, keys: Any, time: Any) -> tuple[Array, int]:
        """The records, with no leading axis if there is just one, and their width."""
        raise NotImplementedError

    def count(self, *, keys: Any = None, time: Any = None) -> Any:
        """The number of rows, or their total weight."""
        return self._records(keys, time)[0][..., WEIGHT].copy()[()]

    def mean(self, *, keys: Any = None, time: Any = None) -> Array:
        """The mean of each column."""
        records, width = self._records(keys, time)
        return np.where(records[..., WEIGHT, None] > 0, records[..., MEAN : MEAN + width], np.nan)

    def var(self, ddof: float = 1, *, keys: Any = None, time: Any = None) -> Array:
        """The variance of each column, with divisor count - ddof; NaN where that is not positive.

        Under forgetting, that count is the effective number of rows, which time alone does not change.
        """
        records, width = self._records(keys, time)
        column = np.arange(width)
        positions = body(width) + column if self._diagonal else position(width, column, column)
        with np.errstate(over="ignore"):
            return np.asarray(records.take(positions, axis=-1) / self._divisors(records, ddof)[..., None])

    def std(self, ddof: float = 1, *, keys: Any = None, time: Any = None) -> Array:
        """The square root of `var`."""
        return np.asarray(np.sqrt(self.var(ddof, keys=keys, time=time)))

    def cov(self, ddof: float = 1, *, keys: Any = None, time: Any = None) -> Array:
        """The covariance matrix, with the divisor of `var`."""
        if self._diagonal:
            raise ValueError("Only variances were kept; pass covariance=True.")
        records, width = self._records(keys, time)
        lines, squares = records.reshape(-1, records.shape[-1]), np.empty((*records.shape[:-1], width, width))
        share(unfold, (lines, self._divisors(lines, ddof), squares.reshape(-1, width, width)), (), 1.0 * width * width)
        return squares

    def _divisors(self, records: Array, ddof: float) -> Array:
        """Of the mean squares. NaN where there are too few rows."""
        weight = np.where(records[..., WEIGHT] > 0, records[..., WEIGHT], np.nan)
        if self._fades:
            left = 1 - ddof + ddof * records[..., DISTINCT] + 0 * weight
            return np.where(left > 0, left, np.nan)
        return np.where(weight > ddof * (1 + 1e-9), weight - ddof, np.nan) / weight  # a sum of weights is rounded

    def corr(self, *, keys: Any = None, time: Any = None) -> Array:
        """The correlation matrix; NaN in the row and column of a constant."""
        covariance = self.cov(0, keys=keys, time=time)
        spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.clip(covariance / spread[..., None] / spread[..., None, :], -1, 1))


def square_positions(width: int) -> Array:
    """Where in a record each entry of its symmetric body is."""
    column = np.arange(width)
    return np.asarray(position(width, np.minimum.outer(column, column), np.maximum.outer(column, column)))


def _fading_event() -> Callable[..., bool]:
    return partial(learn_fading, learn_moments(), WEIGHT)


_FADING = Algebra(partial(merge_fading, merge_moments, WEIGHT), slice(DISTINCT))


class Moments(MomentStream, MomentQueries):
    """Weighted means, variances and covariances of a stream of rows, overall or per key.

    Queries of a keyed model have a leading axis in the order of `keys_`, or of their `keys=` argument.
    A key with no rows has count 0 and NaN for the rest.

    Parameters
    ----------
    covariance : bool
        False keeps the variances alone, so that time and memory grow with the columns and not their square.
    decay : float, optional
        Each of a key's events discounts its past by this factor.
    half_life : number or duration, optional
        A row's weight halves over this much `time`.
    missing : "raise" or "drop"
        What to do about rows that hold a NaN or null.
    """

    def __init__(
        self, covariance: bool = True, *, decay: float | None = None, half_life: Any = None, missing: Missing = "raise"
    ) -> None:
        self._diagonal, self.decay, self.half_life, self.missing = not covariance, decay, half_life, missing
        self._fades = Forgetting.of(decay, half_life) is not None
        if self._fades:
            self._algebra, self._event_kernel = _FADING, _fading_event  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"Moments({', '.join(f'{name}={value!r}' for name, value in self._parameters().items())})"

    def _parameters(self) -> dict[str, Any]:
        return {"covariance": not self._diagonal, **self._settings(), "missing": self.missing}

    def _reduce(self, batch: Batch, forgetting: Forgetting | None) -> tuple[Array, Ages | None]:
        given, (records, ages) = batch.weights, super()._reduce(batch, forgetting)
        if ages and batch.weights and len(records):
            weights = batch.weights.to_numpy()
            shares = distinct_in(batch, weights)
            if given:  # weights below 1 take from the share, and leave only rounding error if they sum to 1
                repeated = distinct_in(batch, weights, given.to_numpy().astype(float))
                shares = np.where(np.abs(repeated) > 1e-9 * shares, repeated, 0.0)
            records[:, DISTINCT] = shares
        return records, ages

    def _records(self, keys: Any, time: Any) -> tuple[Array, int]:
        records, stacked = self._select(keys, time)
        width = self._stream.width if self._stream and self._stream.size == records.shape[1] else 1
        return records if stacked else records[0], width
