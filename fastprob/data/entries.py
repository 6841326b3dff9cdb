"""Terms that are mostly zero: the levels of categorical columns, and SciPy's sparse matrices."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastprob_kernels.source import NO_STARTS, NO_VALUES, Entries

from .containers import Array

_FULL = 0.9  # a column with this share of entries may lie far from zero, and must be centred like any dense one


def gap(rows: int, terms: int) -> list[Array]:
    """The block that keeps the place of terms that entries fill. It takes no memory."""
    return [np.broadcast_to(0.0, (rows, terms))]


def is_gap(chunks: list[Array]) -> bool:
    return chunks[0].strides == (0, 0) and not chunks[0][:1, :1].any()


def from_codes(codes: Array) -> Entries:
    """codes[c, row] is the term that is one for that row's value of a categorical column."""
    return Entries(NO_STARTS, codes.reshape(-1), NO_VALUES, len(codes))


def check_compressed(matrix: Any, argument: str) -> None:
    """SciPy takes rows that are given to it compressed on trust, and so would the kernels."""
    starts, terms = matrix.indptr, matrix.indices[: matrix.nnz]
    if (starts[1:] < starts[:-1]).any():
        raise ValueError(f"The indptr of the sparse {argument} must not decrease.")
    if len(terms) and terms.view(f"u{terms.itemsize}").max() >= matrix.shape[1]:
        raise ValueError(f"The sparse {argument} has entries outside its {matrix.shape[1]:,} columns; check its shape.")


def from_sparse(matrix: Any, argument: str) -> tuple[list[list[Array]], Entries]:
    """The blocks and entries of a `Numeric`."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.shape[1] >= 2**31:
        raise ValueError(
            f"A sparse {argument} must be 2-D and real, with under 2**31 columns, "
            f"but has shape {matrix.shape} and dtype {matrix.dtype}."
        )
    matrix, (rows, width) = matrix.tocsr(), matrix.shape
    check_compressed(matrix, argument)
    if not matrix.has_canonical_format:
        matrix = matrix.astype(float)
        matrix.sum_duplicates()
    starts, terms, values = matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
    sample = matrix[:: rows // 128 + 1]
    full = np.flatnonzero(np.bincount(sample.indices) > _FULL * sample.shape[0])
    columns = matrix[:, full].astype(float).toarray() if len(full) else np.empty((rows, 0))
    if len(full):
        kept = ~np.isin(terms, full, kind="table")
        starts, terms, values = np.append(0, np.cumsum(kept))[starts], terms[kept], values[kept]
    blocks, done = [], 0
    runs = np.flatnonzero(np.diff(full, prepend=-2) > 1).tolist()
    for first, last in pairwise([*runs, len(full)]):
        blocks += [gap(rows, full[first] - done), [columns[:, first:last]]]
        done = full[last - 1] + 1
    blocks.append(gap(rows, width - done))
    arrays = zip((starts, terms, values), (np.int64, np.int32, float), strict=True)
    starts, terms, values = (np.ascontiguousarray(*each) for each in arrays)
    return [chunks for chunks in blocks if chunks[0].shape[1]], Entries(starts, terms, values, 0)


def to_sparse(entries: Entries, shape: tuple[int, ...]) -> Any:
    """As a SciPy array of compressed rows, with zeros for the dense terms."""
    from scipy.sparse import csr_array

    if not entries.per_row:
        return csr_array((entries.values, entries.terms, entries.starts), shape)
    codes = entries.terms.reshape(entries.per_row, -1).T
    starts = np.append(0, np.cumsum((codes >= 0).sum(axis=1)))
    return csr_array((np.ones(starts[-1]), codes[codes >= 0], starts), shape)


def take_entries(entries: Entries, shape: tuple[int, ...], rows: Array | slice) -> Entries:
    if entries.per_row:
        return from_codes(np.ascontiguousarray(entries.terms.reshape(entries.per_row, -1)[:, rows]))
    part = to_sparse(entries, shape)[rows]
    return Entries(part.indptr.astype(np.int64, copy=False), part.indices.astype(np.int32, copy=False), part.data, 0)


def null_rows(entries: Entries, rows: int) -> Array:
    """Which rows have a null level or a NaN."""
    if entries.per_row:
        return np.asarray((entries.terms.reshape(entries.per_row, rows) < -1).any(axis=0))
    null = np.zeros(rows, bool)
    null[np.searchsorted(entries.starts, np.flatnonzero(np.isnan(entries.values)), "right") - 1] = True
    return null
