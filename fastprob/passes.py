"""The passes that reduce rows to records."""

import functools
from collections.abc import Callable

import numpy as np

from fastprob_kernels import factors, moments
from fastprob_kernels.statistic import COUNT, WEIGHT, record_size
from fastprob_kernels.strips import suits_strips
from fastprob_kernels.systems import WIDEST_IN_LANES

from .crossproducts import Group, factored_record
from .data.containers import Array
from .limits import require_room
from .parallel import share
from .rows import SMALL, Rows, in_pieces


def _moments_of(rows: Rows, diagonal: bool) -> Array:
    records = np.empty((len(rows.starts), record_size(rows.width, diagonal)))
    in_strips = rows.total * rows.width > SMALL and not (diagonal or len(rows.order)) and suits_strips(rows.source)
    if rows.run(moments.reduce_moments, (records,), (in_strips or None,)):
        rows.check()
        extreme = np.flatnonzero(np.isnan(records[:, COUNT]))
        redone = records[extreme]
        rows.select(extreme).run(moments.reduce_row_by_row, (redone,), effort=30)
        records[extreme] = redone
    return records


def reduce_to_moments(rows: Rows, diagonal: bool = False) -> Array:
    """Each group's record of weight, mean and covariance. Raises for bad input."""
    if not diagonal:
        require_room(rows.width, len(rows.starts))
    if rows.longest <= rows.piece_rows:
        records = _moments_of(rows, diagonal)
    else:
        records = in_pieces(rows, lambda pieces, _: _moments_of(pieces, diagonal), moments.merge_moments, rows.width)
    if rows.weighted and not np.isfinite(records[:, WEIGHT]).all():
        raise ValueError("sample_weight has values so large that their sum overflows; rescale them.")
    return records


@functools.cache
def solve_cost(width: int) -> float:
    return width * (8.0 + width * (0.5 + 0.03 * width))


def refactor_by_qr(rows: Rows, records: Array, chosen: Array) -> None:
    """A second pass, for the groups that Cholesky could not safely factor."""

    def redo(spans: Rows, groups: Array, kernel: Callable[..., int] = factors.reduce_by_qr, effort: int = 4) -> Array:
        redone = records.take(groups, 0)
        if spans.run(kernel, (redone,), effort=effort):
            rows.refuse()
        return redone

    in_lanes = rows.stops[chosen] - rows.starts[chosen] <= factors.FEW_ROWS
    in_lanes &= len(records) > 1 and rows.width <= WIDEST_IN_LANES
    if len(short := chosen[in_lanes]):
        records[short] = redo(rows.select(short), short, factors.reduce_by_qr_in_lanes, 2)
    if len(long := chosen[~in_lanes]):
        records[long] = in_pieces(
            rows.select(long), lambda pieces, groups: redo(pieces, long[groups]), factors.merge_factors, rows.width
        )


def merge_pairs(_: Array, others: Array, records: Array, width: int) -> int:
    """Merge each factored record into the one at its own position."""
    return share(factors.merge_factor_pairs, (others, records), (width,), 3 * solve_cost(width))


def reduce_to_factors(rows: Rows) -> Array:
    """Each group's record, with a triangular factor for its body."""
    if rows.by_design:
        require_room(rows.width, len(rows.starts))
        each = [factored_record(group, reduce_to_moments, reduce_to_factors) for group in Group.each(rows)]
        return each[0][None] if len(each) == 1 else np.stack(each)
    records = reduce_to_moments(rows)
    unsafe = np.empty(len(records), bool)
    if share(factors.factorise, (records, unsafe), (rows.width,), solve_cost(rows.width)):
        refactor_by_qr(rows, records, np.flatnonzero(unsafe))
    return records
