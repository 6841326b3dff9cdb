"""Short texts as rows of words, straight from Arrow's buffers."""

import numpy as np

from .compiler import Ints2, kernel
from .entries import Starts
from .tiles import DTYPES, fetch_one, int64_at

_BYTE = DTYPES.index(np.dtype("u1"))


@kernel
def pack_text(starts: Starts, stops: Starts, words: Ints2, data: int, size: int) -> int:
    """Each text's bytes, then zeros, and its length in the last byte. `data` is the address of `size` bytes."""
    for row in range(len(words)):
        start, length = starts[row], stops[row] - starts[row]
        for k in range(words.shape[1]):
            at, left, word = start + 8 * k, max(length - 8 * k, 0), 0
            if at + 8 <= size:
                word = int64_at(data + at, 0) & (-1 if left >= 8 else (1 << 8 * left) - 1)
            else:
                for byte in range(left):
                    word |= int(fetch_one(data + at + byte, _BYTE)) << 8 * byte
            words[row, k] = word
        words[row, words.shape[1] - 1] |= length << 56
    return 0
