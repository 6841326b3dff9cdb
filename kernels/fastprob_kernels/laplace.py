"""What Laplace's approximation needs of a group's rows, at a point in the frame that all the groups share.

Rows are [X, y] or [X, y, offset], and their design is Z = [1, X - centre] @ axes.
"""

from typing import Annotated, NamedTuple, TypeAlias

from numba import typeof

from .compiler import Floats1, Floats2, GivenFloats2, Indices, Ints1, Ints2, allocator, helper, kernel
from .families import row_at
from .host import LANES
from .links import mean_at
from .simd import absolute, fma, load, maximum, scratch, splat, sqrt, store, total, where
from .source import HEIGHT, WIDTH, Reader, new_reader, read, set_frame
from .systems import clear, in_lane, row_dot
from .triangular import absorb

_RESPONSE, _TILT, _LEVERED, _MORE_ROWS = range(4)  # rows of `work`, after those of Z


class Family(NamedTuple):
    kind: int
    link: int
    observed: bool  # which information to use; otherwise the expected


FamilyType: TypeAlias = Annotated[Family, typeof(Family(0, 0, False))]


@allocator
def _centred_reader(source: Ints2, order: Indices, centre: Floats1) -> Reader:
    reader = new_reader(source, order)
    for j in range(len(centre)):
        set_frame(reader.frame, j, centre[j], 1.0)
    return reader


@helper
def _weigh(
    reader: Reader, start: int, count: int, axes: GivenFloats2, point: Floats1, family: Family, work: Floats2
) -> float:
    """Fill `work` with Z and the working response, each times the root of the information. Returns the loss."""
    read(reader, start, count)
    panel, width, features, terms = reader.panel, reader.source[0, WIDTH], len(axes) - 1, len(point)
    losses = splat(0.0)
    for r in range(0, count, LANES):
        eta, weight = splat(0.0), load(panel, width, r)
        for k in range(terms):
            z = splat(axes[0, k])
            for j in range(features):
                z = fma(load(panel, j, r), axes[j + 1, k], z)
            store(work, k, r, z)
            eta = fma(z, point[k], eta)
        offset = load(panel, features + 1, r) if width > features + 1 else splat(0.0)
        mean = mean_at(family.link, where(weight > 0.0, eta + offset, 0.0))
        row = row_at(family.kind, 1.0, 1.0, load(panel, features, r), mean)
        # The floor keeps the working response of a row that is far in the wrong tail from swamping the others.
        root = sqrt(weight * maximum(row.observed if family.observed else row.expected, absolute(row.score) * 1e-12))
        losses = fma(weight, row.loss, losses)
        for k in range(terms):
            store(work, k, r, load(work, k, r) * root)
        store(work, terms + _RESPONSE, r, where(root > 0.0, fma(root, eta, weight * row.score / root), 0.0))
        store(work, terms + _TILT, r, where(root > 0.0, row.tilt / root, 0.0))
    return float(total(losses))


@helper
def _write(factor: Floats2, size: int, flat: Floats1) -> None:
    for i in range(size):
        for j in range(size):
            flat[i * size + j] = factor[i, j]


@kernel
def expand(
    starts: Ints1,
    stops: Ints1,
    points: Floats2,
    expansions: Floats2,
    centre: Floats1,
    axes: GivenFloats2,
    family: FamilyType,
    source: Ints2,
    order: Indices,
) -> int:
    """For each span, the flattened factor of the least-squares problem that matches its loss; then that loss."""
    size = axes.shape[1] + 1
    reader, factor, work = (
        _centred_reader(source, order, centre),
        scratch(size, size),
        scratch(size + _MORE_ROWS, HEIGHT),
    )
    for span in range(len(starts)):
        clear(factor, size, size)
        expansions[span, -1] = 0.0
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            expansions[span, -1] += _weigh(reader, at, count, axes, points[span], family, work)
            absorb(factor, work, size, count, False)
        _write(factor, size, expansions[span])
    return 0


@kernel
def merge_expansions(targets: Ints1, others: GivenFloats2, expansions: Floats2, size: int) -> int:
    factor, panel = scratch(size, size), scratch(size, size)
    for other in range(len(targets)):
        target = expansions[targets[other]]
        clear(factor, size, size)
        clear(panel, size, size)
        for i in range(size):
            for j in range(size):
                factor[i, j], panel[j, i] = target[i * size + j], others[other, i * size + j]
        absorb(factor, panel, size, size, False)
        _write(factor, size, target)
        target[-1] += others[other, -1]
    return 0


@helper
def _add_tilts(work: Floats2, count: int, root: Floats1, tilts: Floats1) -> None:
    terms = len(tilts)
    for r in range(0, count, LANES):
        leverage = splat(0.0)
        for k in range(terms):
            part = splat(0.0)
            for j in range(terms):
                part = fma(load(work, j, r), root[j * terms + k], part)
            leverage = fma(part, part, leverage)
        store(work, terms + _LEVERED, r, leverage * load(work, terms + _TILT, r))
    for k in range(terms):
        tilts[k] += in_lane(row_dot(work, k, work, terms + _LEVERED, count), 0)


@kernel
def tilt(
    starts: Ints1,
    stops: Ints1,
    points: Floats2,
    roots: Floats2,
    tilts: Floats2,
    centre: Floats1,
    axes: GivenFloats2,
    family: FamilyType,
    source: Ints2,
    order: Indices,
) -> int:
    """Add up the gradient, by the point, of the log determinant of a posterior's curvature.

    `roots` are those of the posteriors' covariances, flattened.
    """
    reader, work = _centred_reader(source, order, centre), scratch(axes.shape[1] + _MORE_ROWS, HEIGHT)
    for span in range(len(starts)):
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            _weigh(reader, at, count, axes, points[span], family, work)
            _add_tilts(work, count, roots[span], tilts[span])
    return 0
