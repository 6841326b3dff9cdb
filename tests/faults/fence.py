"""Copies of arrays that touch an unreadable page, so that a stray read kills the process."""

import ctypes
import mmap

import numpy as np

_PAGE, _ROOM, _PENS = mmap.PAGESIZE, 2**25, 16


def _pen():
    memory = np.frombuffer(mmap.mmap(-1, _ROOM + 2 * _PAGE), np.uint8)
    for offset in (0, _PAGE + _ROOM):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), _PAGE, 0) == 0
    return memory[_PAGE:-_PAGE]


class Fence:
    """Puts arrays at the "start" or the "end" of readable memory. A copy lasts until sixteen more have been made."""

    def __init__(self, side):
        self.side, self._pens = side, [_pen() for _ in range(_PENS)]

    def __call__(self, values, dtype=None, layout="C"):
        if hasattr(values, "indptr"):
            matrix = values.copy()
            matrix.data, matrix.indices, matrix.indptr = map(self, (values.data, values.indices, values.indptr))
            return matrix
        values = np.asarray(values, dtype)
        order, step = LAYOUTS[layout]
        shape = [max((length - 1) * abs(each) + 1, 0) for length, each in zip(values.shape, step, strict=False)]
        self._pens.append(pen := self._pens.pop(0))
        size = int(np.prod(shape)) * values.itemsize
        stretch = pen[:size] if self.side == "start" else pen[_ROOM - size :]
        copy = stretch.view(values.dtype).reshape(shape, order=order)
        copy = copy[tuple(slice(None, None, each) for each in step[: values.ndim])]
        copy[...] = values
        return copy


LAYOUTS = {  # the order in memory, and the steps along the rows and the columns
    "C": ("C", (1, 1)),
    "F": ("F", (1, 1)),
    "C, rows reversed": ("C", (-1, 1)),
    "F, rows reversed": ("F", (-1, 1)),
    "columns reversed": ("C", (1, -1)),
    "every other row": ("C", (2, 1)),
    "every other column": ("F", (1, 2)),
}
