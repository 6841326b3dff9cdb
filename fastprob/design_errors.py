"""Leverages and robust covariances for terms that are mostly zero, from a `Design` and the curvature's inverse."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fastprob_kernels.newton_state import Problem
from fastprob_kernels.scores import ETA, FIELDS, INFORMATION, SCORE, Y, score_rows
from fastprob_kernels.simd import padded
from fastprob_kernels.statistic import MEAN, WEIGHT
from fastprob_kernels.status import RANK_DEFICIENT, STATUS

from .crossproducts import Group, Products, square_of
from .data.containers import Array
from .data.entries import to_sparse
from .design import Design
from .fit import invert_records
from .passes import reduce_to_moments
from .rows import Rows

if TYPE_CHECKING:
    from .robust import Bread

_MOST_INFLATION = 1e8  # of a variance by collinearity; products with the inverse lose as many digits


def inverse_of(factor: Array) -> Array:
    """Of factor.T @ factor."""
    triangle = lapack.dpotri(factor.T, lower=True)[0]
    return np.asarray(triangle + np.tril(triangle, -1).T)


def shift(inverse: Array, shifts: Array) -> Array:
    """A form in [1, X - origin - shifts], restated in place for [1, X - origin]."""
    inverse[0] -= shifts @ inverse[1:]
    inverse[:, 0] -= inverse[:, 1:] @ shifts
    return inverse


def _covariance(design: Design, factor: Array, means: Array, centred: float, weight: float) -> Array | None:
    """Of the level at the design's origin, which is set here, and the slopes. None if it is too near singular."""
    inverse = np.zeros((design.terms + 1,) * 2)
    inverse[0, 0], inverse[1:, 1:] = centred, inverse_of(factor)
    inflations = np.diagonal(inverse)[1:] * np.einsum("ij,ij->j", factor, factor)
    if not (np.diagonal(factor).all() and (inflations < _MOST_INFLATION).all()):
        return None
    return np.asarray(shift(inverse, design.centre_on(means)) / weight)


def leverages(design: Design, posterior: Array, width: int, centred: float) -> Array | None:
    """As the kernel of that name. None if an inverse would lose too much."""
    factor, means = square_of(posterior, width, design.terms), posterior[MEAN : MEAN + design.terms]
    covariance = _covariance(design, factor, means, centred, posterior[WEIGHT])
    return None if covariance is None else design.quadratic(covariance)


def _curvature_factor(bread: "Bread", model: int) -> Array:
    """With the means in it if there is no intercept, and a row to hold each null direction."""
    record, features, width = bread.records[model], bread.features, bread.width
    rows = [square_of(record, width, features), *[record[None, MEAN : MEAN + features]] * (not bread.centred)]
    if bread.outcomes[model, STATUS] == RANK_DEFICIENT:
        nulls = invert_records(record[None], width, features, 0.0, bread.centred, nulls=True)[2][0]
        rows.append(nulls[nulls.any(axis=1)])
    return rows[0] if len(rows) == 1 else np.asarray(np.linalg.qr(np.vstack(rows), mode="r"))


def influence_products(rows: Rows, bread: "Bread", models: Array, output: int, clusters: Array | None) -> Array | None:
    """As the kernel `sum_influences`, by model, whole and not in units. None if an inverse would lose too much."""
    products = []
    for place, (model, group) in enumerate(zip(models, Group.each(rows), strict=True)):
        design, record = Design(group.columns[0], rows.drop, checked=True), bread.records[model]
        means, solution = record[MEAN : MEAN + design.terms] * bread.centred, bread.solutions[model, output]
        covariance = _covariance(design, _curvature_factor(bread, model), means, bread.centred, record[WEIGHT])
        if covariance is None:
            return None
        etas = design.predictors(solution, means)
        scores = _scores(group, design, etas, covariance, bread.problem, bread.scales[model], bread.exponent)
        if not np.isfinite(scores).all():
            products.append(np.full_like(covariance, np.nan))
            continue
        if clusters is None:
            meat = _row_products(group, design, scores)
        else:
            meat = _cluster_products(design, scores, clusters[rows.members(place)])
        # On the slopes, and then on the intercept, of a score at [1, X - origin]
        influence = np.vstack([covariance[1:], covariance[0] - design.origin @ covariance[1:]])
        products.append(influence @ meat @ influence.T)
    return np.array(products)


def _scores(
    group: Group, design: Design, etas: Array, covariance: Array, problem: Problem, scale: float, exponent: int
) -> Array:
    weights = group.factors()
    table = np.zeros((FIELDS, padded(design.rows)))
    table[Y, : design.rows] = group.columns[1].to_numpy()
    table[ETA, : design.rows] = etas + (group.columns[2].to_numpy() if problem.offset else 0.0)
    score_rows(problem.kind, problem.link, problem.power, scale, table)
    scores, information = table[[SCORE, INFORMATION], : design.rows]
    if exponent > 0:
        left = 1 - weights * information * design.quadratic(covariance)
        scores /= np.where(left > 1e-10, left, np.nan) ** (exponent / 2)
    return np.where(weights > 0, scores * weights, 0.0)


def _row_products(group: Group, design: Design, scores: Array) -> Array:
    products = Products(
        group._replace(weights=scores**2), design, square := np.zeros((design.terms,) * 2), reduce_to_moments
    )
    offsets = products.means - design.origin
    products.finish(offsets, np.ones(design.terms))
    return np.asarray(np.block([[1.0, offsets], [offsets[:, None], square + np.triu(square, 1).T]]) * products.weight)


def _cluster_products(design: Design, scores: Array, clusters: Array) -> Array:
    used = np.flatnonzero(scores)
    members = sparse.csr_array((scores[used], (clusters[used], used)), (clusters.max() + 1, design.rows))
    dense = [np.ones(design.rows), *(column.to_numpy() for column in design.dense.columns())]
    origins, places = np.append(0, design.origin[design.dense_terms]), np.append(0, design.dense_terms + 1)
    lines = np.column_stack([members @ (column - origin) for column, origin in zip(dense, origins, strict=True)])
    sums = members @ to_sparse(design.entries, (design.rows, design.terms))
    meat = np.zeros((design.terms + 1,) * 2)
    if sums.nnz > 0.05 * sums.shape[0] * sums.shape[1]:  # few clusters, each with much of the terms
        sums = sums.toarray()
    meat[1:, 1:] += sums.T @ sums
    meat[1:, places] = sums.T @ lines
    meat[places, 1:] = meat[1:, places].T
    meat[np.ix_(places, places)] = lines.T @ lines
    return meat
