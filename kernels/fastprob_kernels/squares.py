"""Steps on one large upper triangle, held in a square."""

import numpy as np

from .compiler import Floats1, Floats2, Ints1, kernel
from .triangular import cholesky


@kernel
def reframe(rows: Ints1, matrix: Floats2, old: Floats1, new: Floats1, scales: Floats1) -> int:
    """In these rows, take away the outer product of `old`, add that of `new`, and scale both ways."""
    for i in rows:
        a, b, scale = old[i], new[i], scales[i]
        for j in range(np.uint64(i), np.uint64(len(scales))):
            matrix[i, j] = (matrix[i, j] - a * old[j] + b * new[j]) * scale * scales[j]
    return 0


@kernel
def factor_semidefinite(matrix: Floats2, least: float) -> int:
    """As `cholesky`. Rows must be whole vectors."""
    cholesky(matrix, len(matrix), least)
    return 0


@kernel
def pack_columns(matrix: Floats2, scales: Floats1, body: Floats1) -> int:
    """As a record's body, with the columns scaled."""
    at = 0
    for i in range(len(scales)):
        for j in range(np.uint64(i), np.uint64(len(scales))):
            body[np.uint64(at) + j] = matrix[i, j] * scales[j]
        at += len(scales) - i - 1
    return 0


@kernel
def unpack_columns(body: Floats1, width: int, scales: Floats1, matrix: Floats2) -> int:
    """The reverse, for the leading columns of a body of this width."""
    at = 0
    for i in range(len(scales)):
        for j in range(np.uint64(i), np.uint64(len(scales))):
            matrix[i, j] = body[np.uint64(at) + j] * scales[j]
        at += width - i - 1
    return 0
