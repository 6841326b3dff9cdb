"""The middle of a Newton pass, for a design whose products are taken elsewhere.

The fit that it is given stands in for the real one, and has one feature: the root of each row's leverage per weight.
"""

from typing import Any

from .compiler import Floats1, Floats2, Floats3, Indices, Ints1, Ints2, helper, variant_kernel
from .newton_pass import new_work, start_pass
from .newton_state import Fit, Progresses
from .newton_weights import weigh_panel
from .reader import HEIGHT, Reader, new_reader, read
from .simd import padded
from .source import WEIGHTED, WIDTH
from .systems import get, put


@helper
def _weigh_span(
    fit: Fit,
    reader: Reader,
    span: Any,
    by_row: Any,
    work: Floats2,
    families: bool | None,
    sums: Floats2,
    totals: Floats1,
) -> None:
    (start, stop), (etas, changes), panel, source = span, by_row, reader.panel, reader.source
    start_pass(fit.width, sums, totals)
    for at in range(start, stop, HEIGHT):
        count = min(HEIGHT, stop - at)
        read(reader, at, count)
        for r in range(padded(count)):
            used = get(panel, source[0, WIDTH], r, 0) > 0.0
            put(work, fit.width, r, 0, etas[at + r] if used else 0.0)
            put(work, fit.width + 1, r, 0, changes[at + r] if used else 0.0)
        weigh_panel(fit, panel, count, source[0, WEIGHTED] != 0, (reader.runs, 0), work, families, sums, totals)
        for r in range(count):
            etas[at + r], changes[at + r] = get(work, fit.width, r, 0), get(work, fit.width + 1, r, 0) ** 2


@variant_kernel(None, True)
def weigh_etas(
    starts: Ints1,
    stops: Ints1,
    sums: Floats3,
    totals: Floats2,
    etas: Floats1,
    changes: Floats1,
    progresses: Progresses,
    vectors: Floats2,
    factor: Floats2,
    families: Any,
    source: Ints2,
    order: Indices,
) -> int:
    """Replace each row's eta by its pull, and the step's change in it by its curvature."""
    fit = Fit(progresses[0], vectors, factor, len(factor))
    reader = new_reader(source, order)
    work = new_work(len(factor), 1)
    for span in range(len(starts)):
        _weigh_span(fit, reader, (starts[span], stops[span]), (etas, changes), work, families, sums[span], totals[span])
    return 0
