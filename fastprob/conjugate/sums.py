"""Adding up a family's sufficient statistics, by key. A record is [log base measure, weight, nu, tau...]."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprob_kernels.statistic import WEIGHT
from fastprob_kernels.sums import add_by_group

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, check_values
from ..parallel import run_each

if TYPE_CHECKING:
    from .observations import ObservationStream

LOG_BASE, NU, TAU = 0, 2, 3
_BLOCK_VALUES = 2**17  # a block of statistics stays in cache


class OneHot(NamedTuple):
    """A `tau` that is one at this position and zero elsewhere."""

    position: Any


def add_to(record: Array, statistics: tuple[Any, Any, Any], keep: float, weight: float, count: int = 1) -> None:
    """The statistics of one observation, or of `count` together."""
    tau, nu, log_base = statistics
    step = np.zeros(len(record))
    step[LOG_BASE], step[WEIGHT], step[NU] = log_base, count, nu
    if isinstance(tau, OneHot):
        step[TAU + int(tau.position)] = 1.0
    else:
        step[TAU:] = tau
    record[:] = record + step if keep == weight == 1.0 else record * keep + step * weight


def _whole(values: Numeric) -> Array:
    return values.blocks[0][0] if len(values.blocks) == len(values.blocks[0]) == 1 else values.to_numpy()


def sum_statistics(family: "ObservationStream", batch: Batch, extras: dict[str, Numeric], size: int) -> Array:
    """Each group's record. The rows go in stripes that depend on the data alone, so threads cannot change a sum."""
    groups = 1 if batch.keys is None else len(batch.keys)
    simple = family._outcomes and batch.weights is None and not extras and len(batch.X.shape) == 1
    if simple and batch.grouping and (counts := batch.grouping.tally(_whole(batch.X), family._outcomes)) is not None:
        # With few possible outcomes, counting them is much quicker than adding up their statistics.
        each = np.zeros((family._outcomes, size))
        for outcome, record in enumerate(each):
            add_to(record, family.statistics(np.float64(outcome)), 1.0, 1.0)
        return np.ascontiguousarray(np.einsum("go,of->gf", counts, each))
    group_of = (
        batch.grouping.expander(np.arange(groups))
        if batch.grouping
        else lambda start, stop: np.zeros(stop - start, int)
    )
    x, others = _whole(batch.X), {name: _whole(values) for name, values in extras.items()}
    x = x.reshape(-1) if x.size == len(x) else x
    weights = None if batch.weights is None else _whole(batch.weights)
    if batch.weights is not None:
        check_values(batch.weights, batch.drop)
    block = _BLOCK_VALUES // (TAU + x[0].size) + 1

    def add_block(start: int, stop: int, sums: Array) -> None:
        rows: Any = slice(start, stop)
        targets, inputs = group_of(start, stop), [array[rows] for array in (x, *others.values())]
        finite = np.isfinite(inputs[0]) if x.ndim == 1 else np.isfinite(inputs[0]).all(axis=1)
        for array in inputs[1:] + ([] if weights is None else [weights[rows]]):
            finite &= np.isfinite(array)
        if not finite.all():
            if not batch.drop or any(np.isinf(array).any() for array in inputs):
                for values in (batch.X, *extras.values()):
                    check_values(values, batch.drop)
            rows, targets, inputs = start + np.flatnonzero(finite), targets[finite], [array[finite] for array in inputs]
        values, *rest = (array.astype(float, copy=False) for array in inputs)
        named = dict(zip(others, rest, strict=True))
        if not np.all(possible := family.in_support(values, **named)):
            at = np.argmin(possible)
            beside = "".join(f", with {name} {array[at]:g}" for name, array in named.items())
            row = start + at if isinstance(rows, slice) else rows[at]
            raise ValueError(
                f"x has {values[at].tolist()} in row {row}{beside}, but {type(family).__name__} needs {family.support}."
            )
        tau, nu, log_base = family.statistics(values, **named)
        one_hot = isinstance(tau, OneHot)
        columns = np.empty((TAU if one_hot else size, len(values)))
        columns[LOG_BASE], columns[WEIGHT], columns[NU] = log_base, 1.0, nu
        if not one_hot:
            columns[TAU:] = np.transpose(tau)
        if weights is not None:
            columns *= weights[rows]
        add_by_group(targets, columns, sums)
        if one_hot:
            cells = np.where(targets < 0, -1, targets * size + TAU + tau.position.astype(int))
            add_by_group(cells, columns[WEIGHT : WEIGHT + 1], sums.reshape(-1, 1))

    def add_stripe(ends: tuple[int, int]) -> Array:
        sums = np.zeros((groups, size))
        for start in range(*ends, block):
            add_block(start, min(start + block, ends[1]), sums)
        return sums

    stripes = 2 ** int(np.log2(np.clip(batch.rows / max(2**18, 4 * groups * size), 1, 16)))
    total, *more = run_each(add_stripe, pairwise(batch.rows * stripe // stripes for stripe in range(stripes + 1)))
    for sums in more:
        total += sums
    if not np.isfinite(total).all():
        raise ValueError("x or sample_weight has values so large that their sums overflow; rescale them.")
    return total
