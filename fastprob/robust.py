"""Standard errors that do not rest on the model's variance: HC0 to HC3, and clustered ones."""

from typing import Any

import numpy as np

from fastprob_kernels.newton_state import Problem
from fastprob_kernels.sandwich import CLUSTERED, sum_influences
from fastprob_kernels.statistic import MEAN, WEIGHT
from fastprob_kernels.status import RANK

from .data.batch import Batch
from .data.containers import Array
from .data.grouping import Grouping
from .data.keys import key_columns
from .data.numeric import numeric
from .design_errors import influence_products
from .fit import Fit, Robust
from .moments import square_positions
from .passes import reduce_to_moments
from .rows import IN_ORDER, Rows

_EXPONENTS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, "cluster": CLUSTERED}


def wants_robust(cov_type: Any, cluster: Any) -> bool:
    if not isinstance(cov_type, str) or cov_type not in ("classical", *_EXPONENTS):
        raise ValueError(f'cov_type must be "classical", "HC0", "HC1", "HC2", "HC3" or "cluster", not {cov_type!r}.')
    if cov_type == "cluster" and cluster is None:
        raise ValueError('cov_type="cluster" needs cluster= in fit: a key for each row, or a column\'s name.')
    if cov_type != "cluster" and cluster is not None:
        raise ValueError('cluster was given, but it is used only with cov_type="cluster".')
    return cov_type != "classical"


class _Cells:
    """The rows that count, by group and then by cluster."""

    def __init__(self, batch: Batch, rows: Rows, cluster: Any) -> None:
        columns = key_columns(cluster, "cluster")
        batch.check_length("cluster", len(columns[0].words))
        clusters, present = Grouping(columns), batch.present(*rows.inputs[1:])
        codes = clusters.expand(np.arange(len(clusters.keys)))
        if (lost := present & (codes < 0)).any():
            raise ValueError(f"cluster has a NaN or null in row {lost.argmax()}; every row that is used needs one.")
        self.codes = codes
        if batch.grouping:
            codes = codes + batch.grouping.expand(np.arange(len(batch.grouping.keys))) * len(clusters.keys)
        cells = Grouping(key_columns(np.where(present, codes, -1), "cluster"))
        (starts, stops, order), kept = cells.spans, cells.keys >= 0
        self.rows, self.groups = (
            rows.regrouped(starts[kept], stops[kept], order),
            cells.keys[kept] // len(clusters.keys),
        )
        self.counts = np.bincount(self.groups, minlength=len(rows.starts))

    def products(self, sums: Array) -> Array:
        """Each group's sum of the outer products of its cells' rows in `sums`."""
        terms, stops, unknown = sums.shape[1], np.cumsum(self.counts), ~np.isfinite(sums)
        table = self.rows.of([numeric(np.where(unknown, 0.0, sums), "cluster")], None)
        records = reduce_to_moments(table.regrouped(stops - self.counts, stops, IN_ORDER))
        means = records[:, MEAN : MEAN + terms]
        products = records[:, square_positions(terms)] + means[:, :, None] * means[:, None, :]
        cell, term = np.nonzero(unknown)
        products[self.groups[cell], term, term] = np.nan
        return np.asarray(products * records[:, WEIGHT, None, None])


def sandwich(
    cov_type: str,
    fit: Fit,
    width: int,
    batch: Batch,
    outputs: list[Rows],
    cluster: Any,
    problem: Problem,
    scales: Array,
) -> Robust:
    """One more pass for each of the `outputs`. The fit's records, of this `width`, are its curvatures."""
    cells = _Cells(batch, outputs[0], cluster) if cov_type == "cluster" else None
    count, terms, n = len(fit.records), fit.features + 1, fit.n_obs.astype(float)
    # Influences are counted in classical errors, which keeps their squares in range and marks unidentified terms.
    units = fit.unit_errors[:, None, :] * np.where(fit.noise > 0, fit.noise, 1.0)[:, :, None]
    products = np.empty((count, len(outputs), terms, terms))
    for output, rows in enumerate(outputs):
        if rows.by_design:
            how, clusters = (output, width, problem, _EXPONENTS[cov_type]), cells.codes if cells else None
            if (found := influence_products(rows, fit, *how, scales, clusters)) is not None:
                products[:, output] = found / units[:, output, :, None] / units[:, output, None, :]
                continue
        spans = rows.regrouped(cells.rows.starts, cells.rows.stops, cells.rows.order) if cells else rows
        pieces, counts = spans.pieces()
        sums = np.empty((len(pieces.starts), 1 if cells else terms, terms))
        owners = np.repeat(cells.groups if cells else np.arange(count), counts)
        model = fit.records, fit.solutions[:, [output]].copy(), scales, units[:, output].copy(), width
        pieces.run(sum_influences, (owners, sums), (*model, _EXPONENTS[cov_type], problem), effort=6)
        if len(sums) > len(counts):
            sums = np.add.reduceat(sums, np.cumsum(counts) - counts)
        products[:, output] = cells.products(sums[:, 0]) if cells else np.triu(sums) + np.triu(sums, 1).swapaxes(1, 2)

    spare, freedom = n - fit.outcomes[:, RANK], fit.test_freedom
    with np.errstate(divide="ignore", invalid="ignore"):
        correction = np.where(spare > 0, n / spare if cov_type == "HC1" else 1.0, np.nan)
        if cells:
            correction *= np.where(cells.counts > 1, cells.counts / (cells.counts - 1), np.nan) * (n - 1) / spare
            freedom = None if freedom is None else cells.counts - 1.0
        spreads = np.sqrt(np.diagonal(products, axis1=2, axis2=3))
        inverses = np.where(spreads == 0, 0.0, 1 / spreads)[..., :-1]
    correlations = products[..., :-1, :-1] * inverses[..., None] * inverses[..., None, :]
    return Robust(cov_type, units * spreads * np.sqrt(correction)[:, None, None], correlations, freedom)
