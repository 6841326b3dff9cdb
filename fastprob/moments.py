"""Streaming means, variances and covariances."""

from typing import Any, Self

import numpy as np

from fastprob_kernels.moments import merge_moments
from fastprob_kernels.statistic import MEAN, WEIGHT, body, position, record_size

from .data.batch import Batch, Missing
from .data.containers import Array
from .data.grouping import selected_keys
from .passes import Rows, reduce_to_moments
from .stream import Stream, check_mergeable, start_or_add


class Moments:
    """Weighted means, variances and covariances of a stream of rows, overall or per key.

    Queries of a keyed model have a leading axis in the order of `keys_`, or of their `keys=` argument.
    A key with no rows has count 0 and NaN for the rest.

    Parameters
    ----------
    covariance : bool
        False keeps the variances alone, so that time and memory grow with the columns and not their square.
    missing : "raise" or "drop"
        What to do about rows that hold a NaN or null.
    """

    _stream: Stream | None = None

    def __init__(self, covariance: bool = True, *, missing: Missing = "raise") -> None:
        self.covariance = covariance
        self.missing = missing

    def __repr__(self) -> str:
        return f"Moments(covariance={self.covariance!r}, missing={self.missing!r})"

    def update(self, X: Any, sample_weight: Any = None, by: Any = None) -> Self:
        """Add rows. A 1-D `X` is one column, and a weight is a number of repeats."""
        stream = self._stream
        batch = Batch(
            self, X, {"sample_weight": sample_weight, "by": by}, stream.schema if stream else None, True, flat=True
        )
        if batch.rows:
            rows = Rows(batch)
            records = reduce_to_moments(rows, diagonal=not self.covariance)
            first = Stream(batch.schema, batch.keys, records)
            start_or_add(self, first, merge_moments, rows.width)
        return self

    def merge(self, other: "Moments") -> "Moments":
        """A new model of both sets of rows."""
        check_mergeable(self, other, ("covariance", "missing"))
        result = Moments(self.covariance, missing=self.missing)
        for stream in filter(None, (self._stream, other._stream)):
            width = stream.schema.features
            start_or_add(result, stream.copy(), merge_moments, width)
        return result

    @property
    def keys_(self) -> Array:
        """The keys seen, sorted."""
        if self._stream is None or (keys := self._stream.sorted_keys()) is None:
            raise AttributeError("keys_ exists once the model has been updated with by=.")
        return keys

    def _records(self, keys: Any) -> tuple[Array, int]:
        """The records that a query is about, with no leading axis for an unkeyed model or a single key."""
        stream = self._stream
        width = stream.schema.features if stream else 1
        if keys is None:
            if stream is None:
                return np.zeros(record_size(width)), width
            known, records = stream.everything()
            return records[0] if known is None else records, width
        if stream and not stream.schema.grouped:
            raise ValueError("keys was given, but this model was updated without by=.")
        distinct, picks = selected_keys(keys)
        records = np.zeros((len(distinct), record_size(width, not self.covariance)))
        if stream:
            seen, found = stream.take(distinct)
            records[seen] = found
        return records[picks], width

    def count(self, *, keys: Any = None) -> Any:
        """The number of rows, or their total weight."""
        return self._records(keys)[0][..., WEIGHT].copy()[()]

    def mean(self, *, keys: Any = None) -> Array:
        """The mean of each column."""
        records, width = self._records(keys)
        return np.where(records[..., WEIGHT, None] > 0, records[..., MEAN : MEAN + width], np.nan)

    def var(self, ddof: float = 1, *, keys: Any = None) -> Array:
        """The variance of each column, with divisor count - ddof; NaN where that is not positive."""
        records, width = self._records(keys)
        column = np.arange(width)
        return _unbiased(records, position(width, column, column) if self.covariance else body(width) + column, ddof)

    def std(self, ddof: float = 1, *, keys: Any = None) -> Array:
        """The square root of `var`."""
        return np.asarray(np.sqrt(self.var(ddof, keys=keys)))

    def cov(self, ddof: float = 1, *, keys: Any = None) -> Array:
        """The covariance matrix, with divisor count - ddof."""
        if not self.covariance:
            raise ValueError("This model keeps variances only; make it with covariance=True.")
        records, width = self._records(keys)
        column = np.arange(width)
        return _unbiased(
            records, position(width, np.minimum.outer(column, column), np.maximum.outer(column, column)), ddof
        )

    def corr(self, *, keys: Any = None) -> Array:
        """The correlation matrix; NaN in the row and column of a constant."""
        covariance = self.cov(0, keys=keys)
        spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.clip(covariance / spread[..., None] / spread[..., None, :], -1, 1))


def _unbiased(records: Array, positions: Any, ddof: float) -> Array:
    weight = records[..., WEIGHT].reshape(records.shape[:-1] + (1,) * positions.ndim)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return np.asarray(records.take(positions, axis=-1) * np.where(weight > ddof, weight / (weight - ddof), np.nan))
