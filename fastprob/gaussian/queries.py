"""What can be asked of a Gaussian, whether it was fitted to rows or derived from one that was."""

import math
import numbers
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastprob_kernels.distances import distances
from fastprob_kernels.status import OK, RANK_DEFICIENT

from ..data.batch import Batch, Missing
from ..data.containers import Array, as_frame
from ..data.grouping import is_lone, selected_keys
from ..data.keys import find, show
from ..data.numeric import check_values, numeric
from ..data.schema import Schema
from ..estimator import read_only
from ..parameters import Unseen, check_unseen
from ..prediction import unseen_key
from ..rows import Rows
from ..status import name_statuses, warn_of
from .solved import Gaussians

_SINGULAR = "the covariance is singular, so densities and distances are NaN"
_ADVICE = "See status_ and rank_. More rows, fewer columns or a smaller n_components may help."
_COARSEST = 2.0  # standard deviations to a cell; up to here, density times volume is near the cell's probability


def warn_of_singular(gaussians: Gaussians) -> None:
    warn_of(gaussians.statuses, gaussians.keys is not None, _SINGULAR, _ADVICE)


def measure_rows(batch: Batch, models: Array, columns: int, kernel: Callable[..., int], *arguments: Any) -> Array:
    """Run a kernel of `distances` over each key's rows."""
    answers = np.empty((batch.rows, columns))
    if batch.grouping and batch.grouping.null_row is not None:
        answers.fill(np.nan)
    if batch.rows:
        rows = Rows(batch)
        if rows.longest > rows.piece_rows:
            rows, counts = rows.pieces()
            models = np.repeat(models, counts)
        if rows.run(kernel, (models,), (*arguments, answers)):
            rows.refuse()
    return answers


class GaussianQueries:
    """Subclasses provide `_schema` and `_gaussians`."""

    missing: Missing
    unseen: Unseen

    @property
    def _schema(self) -> Schema:
        raise NotImplementedError

    @property
    def _gaussians(self) -> Gaussians:
        raise NotImplementedError

    def _covering(self, keys: Array | None) -> tuple[Gaussians, Array]:
        """Gaussians that cover these sorted keys, and the keys' positions among them, with -1 for unseen ones."""
        gaussians = self._gaussians
        return gaussians, np.zeros(1, int) if keys is None or gaussians.keys is None else find(gaussians.keys, keys)

    def _models(self, keys: Array | None, unseen: Unseen | None) -> tuple[Gaussians, Array]:
        """As `_covering`, with -1 for empty models too, once unseen keys have been allowed."""
        check_unseen(unseen := unseen or self.unseen)
        gaussians, models = self._covering(keys)
        if keys is not None and unseen == "raise" and (models < 0).any():
            raise unseen_key(keys[models < 0])
        return gaussians, gaussians.only(models, RANK_DEFICIENT)

    def _lookup(self, X: Any, by: Any, unseen: Unseen | None) -> tuple[Batch, Gaussians, Array]:
        batch = Batch(self, X, {"by": by}, self._schema, False)
        return batch, *self._models(batch.keys, unseen)

    def _attribute(self, values: Array, blank: Array | None = None) -> Any:
        """Values by model as the user sees them, with NaN for the `blank` models."""
        if blank is not None and blank.any():
            values = np.where(blank.reshape((-1,) + (1,) * (values.ndim - 1)), np.nan, values)
        return read_only(values) if self._schema.grouped else read_only(values)[0]

    @property
    def mean_(self) -> Array:
        """The mean of each column."""
        gaussians = self._gaussians
        return np.asarray(self._attribute(gaussians.means[:, 0], gaussians.empty))

    @property
    def covariance_(self) -> Array:
        """The model's covariance matrix. It is of maximum likelihood, so its divisor is the rows' total weight."""
        gaussians = self._gaussians
        return np.asarray(self._attribute(gaussians.covariances, gaussians.empty))

    @property
    def status_(self) -> Any:
        """One of "ok", "rank_deficient" (the covariance is singular) and "empty"."""
        return self._attribute(name_statuses(self._gaussians.statuses))

    @property
    def rank_(self) -> Any:
        """The rank of `covariance_`."""
        return self._attribute(self._gaussians.ranks)

    def mahalanobis(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """Each row's *squared* Mahalanobis distance from the mean, as in scikit-learn; NaN under a singular model.

        For rows drawn from the model it is chi-squared, with a degree of freedom for each column.
        """
        batch, gaussians, models = self._lookup(X, by, unseen)
        return _quadratic(batch, gaussians, models, 1.0, np.zeros(len(gaussians.records)))

    def score_samples(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """Each row's log density under its key's model; NaN if that is singular. `unseen` overrides the setting."""
        batch, gaussians, models = self._lookup(X, by, unseen)
        return _quadratic(batch, gaussians, models, -0.5, gaussians.log_peaks)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> float:
        """The mean log density of the rows that have a model and are not dropped. `y` is ignored.

        It is NaN if any of their models is singular, since leaving such rows out would flatter the score.
        """
        batch = Batch(self, X, {"sample_weight": sample_weight, "by": by}, self._schema, False)
        gaussians, models = self._models(batch.keys, None)
        kept = batch.present() & ((batch.grouping.expand(models) if batch.grouping else models) >= 0)
        weights, batch.weights = batch.weights, None
        if weights:
            check_values(weights, batch.drop)
        densities = _quadratic(batch, gaussians, models, -0.5, gaussians.log_peaks)[kept]
        if not len(densities):
            return math.nan
        return float(np.average(densities, weights=weights.to_numpy()[kept] if weights else None))

    def code_length(self, X: Any, by: Any = None, *, resolution: Any = 1.0, unseen: Unseen | None = None) -> Array:
        """The bits that an ideal code takes for each row, with its values rounded to multiples of `resolution`.

        That is one positive number, or one for each column. A cell's probability is taken as density times volume,
        so it is NaN where cells are too wide for that: over twice a column's spread given the earlier columns.
        """
        batch, gaussians, models = self._lookup(X, by, unseen)
        if hasattr(resolution, "keys"):
            labels = list(resolution.keys())
            resolution = [resolution[labels[j]] for j in np.argsort(_positions(self._schema, labels, "resolution"))]
        steps = _finite(resolution, "resolution", gaussians.width, "column")
        if (steps <= 0).any():
            raise ValueError(f"resolution must be positive, not {steps.min():g}.")
        usable = (models := gaussians.only(models, OK)) >= 0
        widest = _COARSEST * gaussians.narrowest[models[usable]]
        if (coarse := (steps > widest).any(axis=1)).any():
            models[np.flatnonzero(usable)[coarse]] = -1
            message = "resolution is coarse beside the model's spread, so code lengths are NaN; try"
            warnings.warn(f"{message} {widest.min() / 2:.1g}.", RuntimeWarning, stacklevel=2)
        offsets = -gaussians.log_peaks / math.log(2) - np.log2(steps).sum()
        return _quadratic(batch, gaussians, models, 0.5 / math.log(2), offsets)

    def sample(self, size: Any = None, rng: Any = None, *, keys: Any = None) -> Array:
        """Random rows, with the axes of `size` first, then any keys, then the columns. `rng` is a seed or Generator.

        `keys` chooses some of a grouped model's; a single key gives no axis.
        """
        shape = () if size is None else tuple(size) if isinstance(size, tuple | list) else (size,)
        if not all(isinstance(length, numbers.Integral) and int(length) >= 0 for length in shape):
            raise ValueError(f"size must be a count of draws, or a tuple of counts, not {size!r}.")
        if keys is None:
            gaussians, stacked = self._gaussians, self._schema.grouped
            models = gaussians.only(np.arange(len(gaussians.records)), RANK_DEFICIENT)
        elif not self._schema.grouped:
            raise ValueError("keys was given, but this model was fitted without keys.")
        else:
            distinct, picks = selected_keys([keys] if is_lone(keys) else keys)
            gaussians, models = self._models(distinct, None)
            models, stacked = models[picks], not is_lone(keys)
        known, count = models[models >= 0], math.prod(shape)
        means, deviations = gaussians.means[known], gaussians.deviations(known, count, np.random.default_rng(rng))
        draws = np.full((count, len(models), gaussians.width), np.nan)
        draws[:, models >= 0] = (deviations + means[:, 1:] + means[:, :1]).swapaxes(0, 1)
        return draws.reshape(*shape, *draws.shape[1 if stacked else 2 :])

    def impute(self, X: Any, by: Any = None, *, return_std: bool = False, unseen: Unseen | None = None) -> Any:
        """A copy of `X` with each NaN or null replaced by its mean given the rest of its row.

        A table comes back as a table of its own kind, with all its columns. `return_std` adds an array, by row and
        feature, of the gaps' standard deviations, which is zero where the value was known.
        A row that has no model keeps its gaps.
        """
        batch, gaussians, models = self._lookup(X, by, unseen)
        check_values(batch.X, drop=True)
        values = np.ascontiguousarray(batch.X.to_numpy(), float)
        table: Any = as_frame(X, "X")
        with_gaps = np.flatnonzero(np.isnan(values).any(axis=0)) if table is not None else ()
        errors = values * 0.0 + 0.0 if return_std else np.empty((batch.rows, 0))  # NaN in the gaps, and no -0
        models = batch.grouping.expand(models) if batch.grouping else np.repeat(models, batch.rows)
        if gaussians.fill(values, errors, models):
            raise ValueError("X has values so large that the imputed ones overflow; rescale them.")
        filled = values
        if table is not None and batch.X.names:
            import narwhals as nw

            columns = [nw.new_series(batch.X.names[j], values[:, j], backend=table.implementation) for j in with_gaps]  # type: ignore[arg-type]
            filled = (table.with_columns(columns) if columns else table.clone()).to_native()
        return (filled, errors) if return_std else filled

    def marginal(self, columns: Any) -> "FixedGaussian":
        """The distribution of these columns, in this order. Each is a name or a position."""
        positions = _positions(self._schema, [columns] if is_lone(columns) else list(columns), "columns")
        return FixedGaussian(self, self._gaussians.marginal(positions), positions)

    def condition(self, given: Mapping[Any, Any]) -> "FixedGaussian":
        """The distribution of the other columns, given a mapping from some names or positions to their values.

        For a grouped model a value is one number, or one for each key: in the order of `keys_`, or as a mapping or a
        pandas Series by key.
        """
        if not hasattr(given, "keys"):
            raise ValueError("given must map columns' names or positions to their values.")
        gaussians, columns = self._gaussians, list(given.keys())
        positions = _positions(self._schema, columns, "given")
        if len(positions) == gaussians.width:
            raise ValueError("given fixes every column; leave out at least one.")
        values = np.full((len(gaussians.records), gaussians.width), np.nan)
        for position, column in zip(positions, columns, strict=True):
            value, argument = given[column], f"given[{column!r}]"
            if gaussians.keys is not None and hasattr(value, "keys"):
                value = _by_key(value, gaussians.keys, argument)
            values[:, position] = _finite(value, argument, len(values), "key")
        others = np.delete(np.arange(gaussians.width), positions)
        return FixedGaussian(self, gaussians.conditional(values, others), others)


class FixedGaussian(GaussianQueries):
    """A marginal or conditional of a `MultivariateGaussian`. It answers the same queries, but does not learn."""

    def __init__(self, parent: GaussianQueries, gaussians: Gaussians, columns: Array) -> None:
        names = parent._schema.names and tuple(parent._schema.names[j] for j in columns)
        self.missing, self.unseen = parent.missing, parent.unseen
        self._contents = replace(parent._schema, features=len(columns), names=names), gaussians
        warn_of_singular(gaussians)

    def __repr__(self) -> str:
        return f"<FixedGaussian of {', '.join(self._schema.terms())}>"

    @property
    def _schema(self) -> Schema:
        return self._contents[0]

    @property
    def _gaussians(self) -> Gaussians:
        return self._contents[1]

    @property
    def keys_(self) -> Array:
        """The keys, sorted. Every other attribute of a grouped model has a leading axis in this order."""
        if (keys := self._gaussians.keys) is None:
            raise AttributeError("keys_ exists for a model fitted with by=.")
        return keys.copy()


def _quadratic(batch: Batch, gaussians: Gaussians, models: Array, slope: float, offsets: Array) -> Array:
    """slope * squared distance + the model's offset, for each row."""
    arguments = gaussians.means, *gaussians.metric, slope, offsets
    return measure_rows(batch, gaussians.only(models, OK), 1, distances, *arguments)[:, 0]


def _finite(value: Any, argument: str, count: int, each: str) -> Array:
    values = numeric(value, argument)
    if values.shape not in ((), (count,)):
        raise ValueError(f"{argument} must be one number, or one for each {each}, but has shape {values.shape}.")
    array = np.broadcast_to(values.to_numpy() if values.shape else values.blocks[0][0], count).astype(float)
    if not np.isfinite(array).all():
        raise ValueError(f"{argument} must be finite.")
    return array


def _by_key(mapping: Any, keys: Array, argument: str) -> list[Any]:
    """The values of a mapping or a Series, in the order of the keys."""
    labels, values = list(mapping.keys()), [value for _, value in mapping.items()]
    distinct, picks = selected_keys(labels, argument) if labels else (keys[:0], np.empty(0, int))
    if len(distinct) < len(labels):
        raise ValueError(f"{argument} has a key more than once.")
    if (absent := (places := find(distinct, keys, argument)) < 0).any():
        raise ValueError(f"{argument} has no value for the key {show(keys[absent][0])}.")
    return [values[j] for j in np.argsort(picks)[places]]


def _positions(schema: Schema, columns: list[Hashable], argument: str) -> Array:
    """Integers are positions, unless the table's own names are integers."""
    known: dict[Hashable, int] = {name: j for j, name in enumerate(schema.names or ())}
    if not any(isinstance(name, numbers.Integral) for name in known):
        known |= {j: j % schema.features for j in range(-schema.features, schema.features)}
    for column in columns:
        if isinstance(column, bool | np.bool_) or not isinstance(column, Hashable) or column not in known:
            has = list(schema.names) if schema.names else f"positions 0 to {schema.features - 1}"
            raise ValueError(f"{argument} has {column!r}, which is not among the model's columns: {has}.")
    positions = [known[column] for column in columns]
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"{argument} must name at least one column, and none twice, not {columns}.")
    return np.array(positions)
