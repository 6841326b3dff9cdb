"""The few BLAS and LAPACK routines that large systems need, from SciPy's library.

Fortran sees our upper triangles, which run along rows, as lower ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from .compiler import Floats2, helper, inline
from .simd import I32, I64, Builder, Value, instruction

LARGE = 192  # columns, from which a system is better served by blocks
WIDE = 128  # columns, from which BLAS takes cross-products faster than our tiles
_BYTE, _REFLECTIONS = ir.IntType(8), 32


def _routine(library: str, name: str, form: str) -> Callable[..., Any]:
    """In `form`, a capital is that option, i an integer, f a float, a an address, and ? a status that is ignored."""
    symbol = f"fastprob_{name}"  # by name, so that cached code finds it in another process
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def emit(builder: Builder, *values: Value) -> None:
        given, pointers = iter(values), []
        for kind in form:
            value = next(given) if kind.islower() else I32(0) if kind == "?" else _BYTE(ord(kind))
            if kind == "a":
                pointers.append(builder.inttoptr(value, _BYTE.as_pointer()))
            else:
                slot = cgutils.alloca_once_value(builder, builder.trunc(value, I32) if kind == "i" else value)
                pointers.append(builder.bitcast(slot, _BYTE.as_pointer()))
        _call(builder, symbol, ir.VoidType(), *pointers)

    return instruction(types.none, *(types.float64 if kind == "f" else types.intp for kind in form if kind.islower()))(
        emit
    )


_trsm = _routine("blas", "dtrsm", "RLTNiifaiai")
_syrk_columns, _syrk_rows = _routine("blas", "dsyrk", "LNiifaifai"), _routine("blas", "dsyrk", "LTiifaifai")
_trtri = _routine("lapack", "dtrtri", "LNiai?")
_tpqrt = _routine("lapack", "dtpqrt", "iiiiaiaiaia?")


def _call(builder: Builder, symbol: str, result: Any, *values: Value) -> Value:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), values)


@instruction(types.intp, types.intp)
def _malloc(builder: Builder, size: Value) -> Value:
    """A helper cannot make an array."""
    return _call(builder, "PyMem_RawMalloc", I64, size)


@instruction(types.none, types.intp)
def _free(builder: Builder, location: Value) -> None:
    _call(builder, "PyMem_RawFree", ir.VoidType(), location)


@inline
def _at(matrix: Floats2, row: int, column: int) -> int:
    return int(np.intp(matrix.ctypes.data) + 8 * (row * matrix.shape[1] + column))


@helper
def eliminate(a: Floats2, first: int, last: int, width: int) -> None:
    """A step of Cholesky: given the diagonal block of rows first to last, finish them and update the rows below."""
    step, strip = a.shape[1], _at(a, first, last)
    for i in range(first, last):
        a[i, i] = a[i, i] or -1.0  # a row of zeros does not act on the others, so any pivot will do for it
    _trsm(width - last, last - first, 1.0, _at(a, first, first), step, strip, step)
    for i in range(first, last):
        for j in range(i, width if a[i, i] < 0.0 else 0):
            a[i, j] = 0.0
    _syrk_columns(width - last, last - first, -1.0, strip, step, 1.0, _at(a, last, last), step)


@helper
def invert_triangle(a: Floats2, width: int) -> None:
    _trtri(width, _at(a, 0, 0), a.shape[1])


@helper
def add_row_products(a: Floats2, rows: int, count: int, products: Floats2) -> None:
    """Add the upper triangle of a[:rows, :count] @ a[:rows, :count].T."""
    _syrk_rows(rows, count, 1.0, _at(a, 0, 0), a.shape[1], 1.0, _at(products, 0, 0), products.shape[1])


@helper
def _swap_triangles(a: Floats2, width: int) -> None:
    for top in range(0, width, 16):
        for j in range(top, width):
            for i in range(top, min(top + 16, j)):
                a[i, j], a[j, i] = a[j, i], a[i, j]


@helper
def absorb_in_blocks(factor: Floats2, panel: Floats2, width: int, count: int, staircase: bool) -> bool:
    """As `triangular.absorb`. False means that there was no room to work in, and nothing has changed."""
    half = 8 * _REFLECTIONS * width
    space = _malloc(2 * half)
    if space == 0:
        return False
    _swap_triangles(factor, width)
    steps, a, b = min(count - 1, width) if staircase else 0, _at(factor, 0, 0), _at(panel, 0, 0)
    _tpqrt(count, width, steps, _REFLECTIONS, a, factor.shape[1], b, panel.shape[1], space, _REFLECTIONS, space + half)
    _free(space)
    _swap_triangles(factor, width)
    for i in range(width):
        for j in range(i, width if factor[i, i] < 0.0 else 0):
            factor[i, j] = -factor[i, j]
    return True
