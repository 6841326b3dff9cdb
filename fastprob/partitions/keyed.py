"""Partial results with a record for each key, which merge in time that does not depend on the keys that they lack."""

from collections.abc import Callable

from fastprob_kernels.sums import merge_sums

from ..data.containers import Array
from ..data.schema import Schema
from ..stream import Algebra, Stream


def keyed(keys: Array | None, records: Array, merge: Callable[..., int] = merge_sums, width: int = 0) -> Stream:
    return Stream(Algebra(merge, slice(0)), width, Schema(0, None, {}, keys is not None), {}, keys, records)


def merge_each(earlier: list[Stream], later: list[Stream]) -> list[Stream]:
    for ours, theirs in zip(earlier, later, strict=True):
        ours.add(theirs)
    return earlier
