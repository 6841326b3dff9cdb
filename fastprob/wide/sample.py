"""The rows that count, as a wide solver takes them and as a fit keeps them."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fastprob_kernels.statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, body

from ..data.batch import Batch
from ..data.containers import Array
from ..data.entries import check_compressed
from ..data.numeric import Numeric, check_values, numeric
from ..data.schema import Schema
from ..forgetting import UndefinedError
from ..rows import Rows
from ..soundness import require
from .choice import has_room_for_gram
from .matrix import Matrix, NeedsGramError

Result = TypeVar("Result")
_READER = SimpleNamespace(missing="raise", _coding=None)  # to a Batch, a model that takes a sparse X


def read_terms(X: Any, weights: Array) -> Batch:
    """A batch of an array, or a sparse one, whose columns are the terms."""
    return Batch(_READER, X, {"sample_weight": None if (weights == 1).all() else weights}, None, True)


class Sample(NamedTuple):
    X: Matrix
    responses: Array  # a column for each output or, in a GLM, y and any offset
    weights: Array

    @staticmethod
    def of(batch: Batch, responses: list[Numeric], centred: bool) -> "Sample | None":
        """None if no row counts. Where all do, X is left for the solver to find bad values in."""
        for values in filter(None, (*responses, batch.weights)):
            check_values(values, batch.drop)
        present = batch.present(*responses)
        if not present.all():
            check_values(batch.X, batch.drop)
        if not present.any():
            return None
        weights = batch.weights.to_numpy().astype(float) if batch.weights else np.ones(batch.rows)
        columns = np.column_stack([values.to_numpy() for values in responses]).astype(float)
        sample = Sample(Matrix.of(batch.X, centred), columns, weights)
        return sample if present.all() else sample.take(np.flatnonzero(present))

    def take(self, rows: Array) -> "Sample":
        return Sample(self.X.take(rows), self.responses[rows], self.weights[rows])

    def copy(self) -> "Sample":
        return self._replace(X=self.X.copy())

    def kept(self, classes: int = 1) -> "Sample | None":
        """A copy for a fit to keep, if a Gram matrix could ever be made of it."""
        return self.copy() if self.has_room_for_gram(classes) else None

    def has_room_for_gram(self, classes: int = 1) -> bool:
        return has_room_for_gram(self.X.terms * classes, self.X.compressed is not None)

    def rows(self) -> Rows:
        """For the passes over [X, y]."""
        return Rows(read_terms(self.X.whole(), self.weights), numeric(self.responses, "y"))

    def head(self, width: int) -> Array:
        """A record with no body, whose mean is X's origin."""
        record = np.zeros((1, body(width)))
        record[0, [COUNT, WEIGHT, LOG_WEIGHT]] = self.X.rows, self.weights.sum(), np.log(self.weights).sum()
        record[0, MEAN : MEAN + self.X.terms] = self.X.origin
        return record

    def solutions(self, slopes: Array, levels: Array) -> Array:
        """As a `Fit` holds them, from a column of slopes for each output, and the predictors at the origin."""
        return np.column_stack([slopes.T, levels - np.einsum("j,jk->k", self.X.origin, slopes), levels])[None].copy()

    def export(self) -> dict[str, Any]:
        X = self.X
        compressed = None if X.compressed is None else [X.compressed.data, X.compressed.indices, X.compressed.indptr]
        parts = {"dense": X.dense, "dense_terms": X.dense_terms, "compressed": compressed}
        return {**parts, "responses": self.responses, "weights": self.weights}

    @staticmethod
    def restore(state: dict[str, Any], schema: Schema, centred: bool, *responses: int) -> "Sample":
        """`responses` are the numbers of columns that those may have."""
        rows, terms, compressed = len(state["weights"]), state["dense_terms"], state["compressed"]
        dense = numeric(state["dense"], "X").blocks[0][0]
        require(state["weights"], float, (rows,))
        require(state["responses"], float, *((rows, count) for count in responses))
        require(terms, int, (schema.features if compressed is None else len(terms),))
        require(dense, dense.dtype.type, (rows, len(terms)))
        if not (np.diff(terms, prepend=-1, append=schema.features) > 0).all():
            raise ValueError("dense terms out of order")
        if compressed is not None:
            require(compressed[0], float, compressed[1].shape)
            compressed = sparse.csr_array(tuple(compressed), (rows, schema.features))
            check_compressed(compressed, "X")
        return Sample(Matrix(dense, terms, compressed, centred), state["responses"], state["weights"])


def attempt(
    batch: Batch, responses: list[Numeric], centred: bool, solve: Callable[[Sample], Result], classes: int = 1
) -> Result | None:
    """solve(the batch's sample). None leaves the batch to the Gram matrix."""
    if (sample := Sample.of(batch, responses, centred)) is None:
        return None
    try:
        with np.errstate(all="ignore"):  # a trial step may leave the family's range
            return solve(sample)
    except NeedsGramError:
        check_values(batch.X, batch.drop)
        if sample.has_room_for_gram(classes):
            return None
        raise


def require_rows(sample: Sample | None, terms: int) -> Sample:
    if sample is None:
        raise UndefinedError(
            f"This model has {terms:,} terms, too many for their Gram matrix, so it has no standard errors or "
            "posterior, and cannot learn more rows, merge or follow a path. Fit it to fewer columns for those."
        )
    return sample
