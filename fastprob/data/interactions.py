"""Products of numbers and categories, in one pass over the rows. formulaic would make a pass for each term."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def _product(factors: Any, values: dict[str, pd.Series], rows: int) -> tuple[Any, Any, int]:
    """Each row's one term that may not be zero, and its value; and the number of terms."""
    terms, product, count = np.zeros(rows, np.int32), np.ones(rows), 1
    for factor in factors:
        column = values[factor.factor.expr]
        if not isinstance(column.dtype, pd.CategoricalDtype):
            product *= column.to_numpy(float)
            continue
        codes = column.array.codes.astype(np.int32) - factor.reduced  # the reference level has no term
        terms += np.maximum(codes, 0) * count  # the first factor's levels vary fastest
        product *= codes >= 0
        count *= len(column.dtype.categories) - factor.reduced
    return terms, product, count


def multiply_out(structure: Any, values: dict[str, pd.Series], rows: int) -> Any:
    """The sparse matrix that formulaic's `structure` describes, less any intercept, from each factor's values."""
    products = [scoped.factors for term in structure for scoped in term.scoped_terms if scoped.factors]
    (terms, entries), width = (np.zeros((rows, len(products)), dtype) for dtype in (np.int32, float)), 0
    for at, factors in enumerate(products):
        own, product, count = _product(factors, values, rows)
        if count:
            terms[:, at], entries[:, at], width = width + own, product, width + count
    matrix = sparse.csr_array((entries.ravel(), terms.ravel(), np.arange(rows + 1) * len(products)), (rows, width))
    matrix.eliminate_zeros()
    return matrix
