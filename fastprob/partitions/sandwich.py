"""Robust standard errors, by one more pass."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..data.batch import Batch
from ..data.containers import Array
from ..fit import Fit, Robust
from ..robust import Bread
from ..rows import Rows
from ..stream import Stream
from .base import Partitions
from .keyed import keyed, merge_each
from .reading import known_groups

Outputs: TypeAlias = Callable[[Any, dict[str, Any]], tuple[Batch, list[Rows]]]  # a partition's rows, for each output


def _influences(read: Outputs, bread: Bread, keys: Array | None, X: Any, given: dict[str, Any]) -> list[Stream]:
    batch, outputs = read(X, given)
    groups, clusters, sums = bread.influences(batch, outputs, given.get("cluster"), known_groups(keys, batch))
    if clusters is not None and keys is not None:
        clusters = np.fromiter(zip(groups.tolist(), clusters, strict=True), object, len(groups))
    return [keyed(groups if clusters is None else clusters, sums.reshape(len(sums), int(np.prod(sums.shape[1:]))))]


def sandwich(partitions: Partitions, read: Outputs, bread: Bread, fit: Fit) -> Robust:
    cells, sums = partitions.reduce(partial(_influences, read, bread, fit.keys), merge_each)[0].everything()
    assert cells is not None
    if bread.cov_type == "cluster":
        cells = np.zeros(len(cells), int) if fit.keys is None else np.array([group for group, _ in cells], int)
    return bread.errors(fit, cells, sums.reshape(len(sums), *bread.cell_shape))
