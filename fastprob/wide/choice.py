"""When a fit leaves the Gram matrix, and when it can go back to one."""

from ..data.batch import Batch

FEWEST_TERMS = 500  # below this a Gram matrix is always quick
_MOST_DENSE_TERMS, _MOST_SPARSE_TERMS = 20_000, 10_000
_MOST_SPARSE_ROWS = 10_000  # for the rows' space, whose own Gram matrix is dense
_MOST_CLASS_TERMS = 2_000  # of a table with many classes


def has_few_rows(batch: Batch) -> bool:
    """Is the rows' space much the smaller?"""
    rows, features = batch.X.shape
    return features >= max(FEWEST_TERMS, 2 * rows) and not (batch.X.entries and rows > _MOST_SPARSE_ROWS)


def is_wide(batch: Batch, classes: int = 1) -> bool:
    """Is one model of these rows better fitted without a Gram matrix?"""
    X, terms = batch.X, batch.schema.features * classes
    if terms < FEWEST_TERMS or batch.schema.grouped or batch.time is not None:
        return False
    if not X.entries:
        return has_few_rows(batch)
    if batch.schema.expands:  # the user of a table wants its standard errors
        return terms > (_MOST_CLASS_TERMS if classes > 1 else _MOST_SPARSE_TERMS)
    return terms > _MOST_SPARSE_TERMS or 1.5 * len(X.entries.terms) < terms**2  # the rows take less room


def has_room_for_gram(terms: int, sparse: bool) -> bool:
    """If so the fit keeps its rows, and builds the matrix from them when it is asked for something that needs one."""
    return terms <= (_MOST_SPARSE_TERMS if sparse else _MOST_DENSE_TERMS)
