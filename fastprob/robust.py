"""Standard errors that do not rest on the model's variance: HC0 to HC3, and clustered ones."""

from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.families import GAUSSIAN
from fastprob_kernels.links import IDENTITY
from fastprob_kernels.newton_state import Problem
from fastprob_kernels.sandwich import CLUSTERED, sum_influences
from fastprob_kernels.status import RANK

from .data.batch import Batch
from .data.containers import Array
from .data.grouping import Grouping
from .data.keys import key_columns
from .design_errors import influence_products
from .fit import Fit, Robust
from .moments import Moments
from .rows import Rows

_EXPONENTS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, "cluster": CLUSTERED}


def wants_robust(cov_type: Any, cluster: Any) -> bool:
    if not isinstance(cov_type, str) or cov_type not in ("classical", *_EXPONENTS):
        raise ValueError(f'cov_type must be "classical", "HC0", "HC1", "HC2", "HC3" or "cluster", not {cov_type!r}.')
    if cov_type == "cluster" and cluster is None:
        raise ValueError('cov_type="cluster" needs cluster= in fit: a key for each row, or a column\'s name.')
    if cov_type != "cluster" and cluster is not None:
        raise ValueError('cluster was given, but it is used only with cov_type="cluster".')
    return cov_type != "classical"


class _Cells(NamedTuple):
    """The rows that count, by group and then by cluster."""

    rows: Rows
    groups: Array
    clusters: Array
    codes: Array  # of each row's cluster


def _find_cells(batch: Batch, rows: Rows, cluster: Any) -> _Cells:
    columns = key_columns(cluster, "cluster")
    batch.check_length("cluster", len(columns[0].words))
    clusters, present = Grouping(columns), batch.present(*rows.inputs[1:])
    if rows.weighted:  # these weights also leave out the rows that another output has dropped
        present &= rows.inputs[-1].to_numpy() != 0
    codes = clusters.expand(np.arange(len(clusters.keys)))
    if (lost := present & (codes < 0)).any():
        raise ValueError(f"cluster has a NaN or null in row {lost.argmax()}; every row that is used needs one.")
    bases = batch.grouping.expand(np.arange(len(batch.grouping.keys))) * len(clusters.keys) if batch.grouping else 0
    cells = Grouping(key_columns(np.where(present, codes + bases, -1), "cluster"))
    (starts, stops, order), kept = cells.spans, cells.keys >= 0
    groups, numbers = np.divmod(cells.keys[kept], len(clusters.keys))
    return _Cells(rows.regrouped(starts[kept], stops[kept], order), groups, clusters.keys[numbers], codes)


def _outer_products(sums: Array, groups: Array, count: int) -> Array:
    """Each group's sum of the outer products of its cells' rows in `sums`."""
    products, unknown = np.zeros((count, sums.shape[1], sums.shape[1])), ~np.isfinite(sums)
    if len(groups):
        cells = Moments().update(np.where(unknown, 0.0, sums), by=groups)
        means = cells.mean()
        products[cells.keys_] = (cells.cov(0) + means[:, :, None] * means[:, None, :]) * cells.count()[:, None, None]
    cell, term = np.nonzero(unknown)
    products[groups[cell], term, term] = np.nan
    return products


class Bread(NamedTuple):
    """What a pass needs of the fit, to add up influences by cell. A cell is a model, or one of its clusters."""

    cov_type: str
    records: Array  # the curvatures
    width: int
    solutions: Array
    outcomes: Array
    problem: Problem
    scales: Array
    units: Array  # of influences: the classical errors, which keep their squares in range and mark unidentified terms

    @staticmethod
    def of(cov_type: str, fit: Fit, width: int, problem: Problem, scales: Array) -> "Bread":
        units = fit.unit_errors[:, None, :] * np.where(fit.noise > 0, fit.noise, 1.0)[:, :, None]
        return Bread(cov_type, fit.records, width, fit.solutions, fit.outcomes, problem, scales, units)

    @property
    def features(self) -> int:
        return int(self.units.shape[2] - 1)

    @property
    def centred(self) -> bool:
        return self.problem.centred

    @property
    def exponent(self) -> int:
        return _EXPONENTS[self.cov_type]

    @property
    def cell_shape(self) -> tuple[int, int, int]:
        """By output: a cluster's total influence, or the triangle of a model's products."""
        _, outputs, terms = self.units.shape
        return outputs, 1 if self.cov_type == "cluster" else terms, terms

    def _by_design(self, rows: Rows, output: int, models: Array, clusters: Array | None = None) -> Array | None:
        """These models' products, where most terms are zero and an inverse is safe."""
        if not rows.by_design:
            return None
        found, units = influence_products(rows, self, models, output, clusters), self.units[models, output]
        return None if found is None else found / units[:, :, None] / units[:, None, :]

    def influences(
        self, batch: Batch, outputs: list[Rows], cluster: Any, models: Array
    ) -> tuple[Array, Array | None, Array]:
        """Each cell's model, cluster and sums, by a pass for each output. `models` has one for each group here."""
        cells, clusters = outputs[0], None
        if self.cov_type == "cluster":
            cells, groups, clusters, _ = _find_cells(batch, cells, cluster)
            models = models[groups]
        results = np.empty((len(models), *self.cell_shape))
        for output, rows in enumerate(outputs if len(models) else ()):
            if clusters is None and (found := self._by_design(rows, output, models)) is not None:
                results[:, output] = found
                continue
            pieces, counts = rows.regrouped(cells.starts, cells.stops, cells.order).pieces()
            sums, owners = np.zeros((len(pieces.starts), *self.cell_shape[1:])), np.repeat(models, counts)
            fit = (
                self.records,
                self.solutions[:, [output]].copy(),
                self.scales,
                self.units[:, output].copy(),
                self.width,
            )
            pieces.run(sum_influences, (owners, sums), (*fit, self.exponent, self.problem), effort=6)
            results[:, output] = np.add.reduceat(sums, np.cumsum(counts) - counts) if len(sums) > len(counts) else sums
        return models, clusters, results

    def errors(self, fit: Fit, models: Array, sums: Array) -> Robust:
        """From the influences of all the rows."""
        if self.cov_type != "cluster":
            return self._errors(fit, np.triu(sums) + np.triu(sums, 1).swapaxes(2, 3), models)
        by_output = [_outer_products(each, models, len(fit.records)) for each in sums[:, :, 0].swapaxes(0, 1)]
        return self._errors(fit, np.stack(by_output, axis=1), models)

    def _errors(self, fit: Fit, products: Array, models: Array) -> Robust:
        """`models` has each cell's."""
        n = fit.n_obs.astype(float)
        spare, freedom = n - fit.outcomes[:, RANK], fit.test_freedom
        with np.errstate(divide="ignore", invalid="ignore"):
            correction = np.where(spare > 0, n / spare if self.cov_type == "HC1" else 1.0, np.nan)
            if self.cov_type == "cluster":
                cells = np.bincount(models, minlength=len(n))
                correction *= np.where(cells > 1, cells / (cells - 1), np.nan) * (n - 1) / spare
                freedom = None if freedom is None else cells - 1.0
            spreads = np.sqrt(np.diagonal(products, axis1=2, axis2=3))
            inverses = np.where(spreads == 0, 0.0, 1 / spreads)[..., :-1]
        correlations = products[..., :-1, :-1] * inverses[..., None] * inverses[..., None, :]
        return Robust(self.cov_type, self.units * spreads * np.sqrt(correction)[:, None, None], correlations, freedom)

    def sandwich(self, fit: Fit, batch: Batch, outputs: list[Rows], cluster: Any) -> Robust:
        """For a batch that holds all the rows."""
        models = np.arange(len(fit.records))
        if self.cov_type == "cluster" and outputs[0].by_design:  # each cluster's sums would be as wide as the terms
            cells = _find_cells(batch, outputs[0], cluster)
            found: Any = [self._by_design(rows, output, models, cells.codes) for output, rows in enumerate(outputs)]
            if all(each is not None for each in found):
                return self._errors(fit, np.stack(found, axis=1), cells.groups)
        models, _, sums = self.influences(batch, outputs, cluster, models)
        return self.errors(fit, models, sums)


def least_squares_bread(cov_type: str, fit: Fit, width: int) -> Bread:
    return Bread.of(cov_type, fit, width, Problem(GAUSSIAN, IDENTITY, centred=fit.centred), np.ones(len(fit.records)))


def rows_by_output(batch: Batch) -> list[Rows]:
    """[X, y] for each column of y."""
    outputs = batch.read_outputs(first=False)
    rows, weights = Rows(batch, outputs), batch.weights_left(outputs)
    return [rows.of([batch.X, output], weights) for output in outputs.columns()]
