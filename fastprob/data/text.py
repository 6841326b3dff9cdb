"""Text that Arrow holds, as pandas' does, as words to group by. That is several times quicker than its own hashing."""

from itertools import accumulate

import numpy as np

from fastprob_kernels.text import pack_text

from ..parallel import share
from .containers import Array, Series

_FEWEST_ROWS, _LONGEST = 4096, 31


def text_words(column: Series) -> Array | None:
    """Rows that are equal where the texts are. None for any other column, or for long texts."""
    import narwhals as nw

    if len(column) < _FEWEST_ROWS or column.implementation.is_polars() or column.dtype != nw.String:
        return None
    native = column.to_native()
    if column.implementation.is_pandas_like() and getattr(native.dtype, "storage", None) != "pyarrow":
        return None
    import pyarrow as pa

    text = pa.chunked_array(pa.array(native) if column.implementation.is_pandas_like() else native)
    chunks = [chunk.cast(pa.large_string()) for chunk in text.chunks if len(chunk)]
    offsets = [np.frombuffer(chunk.buffers()[1], np.int64, len(chunk) + 1, 8 * chunk.offset) for chunk in chunks]
    if (longest := max(np.diff(each).max() for each in offsets)) > _LONGEST or not longest:
        return None
    words = np.empty((len(column), longest // 8 + 1), np.int64)
    for chunk, ends, stop in zip(chunks, offsets, accumulate(map(len, chunks)), strict=True):
        own, data = words[stop - len(chunk) : stop], chunk.buffers()[2] or pa.py_buffer(b"")
        share(pack_text, (ends[:-1], ends[1:], own), (data.address, data.size), 2.0 * words.shape[1])
        if chunk.null_count:
            own[chunk.is_null().to_numpy(zero_copy_only=False)] = -1
    return words
