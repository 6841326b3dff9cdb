"""MultivariateGaussian: a stream of factors of X, solved on demand."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin, TransformerMixin

from fastprob_kernels.distances import project
from fastprob_kernels.events import learn_factor
from fastprob_kernels.statistic import COUNT, MEAN, record_size

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.schema import Schema
from ..estimator import Estimator
from ..forgetting import Forgetting, age_batch
from ..moments import RowStream
from ..parameters import Unseen, check_unseen
from ..partitions.kinds import is_partitioned, refuse_partitions
from ..partitions.streams import stream_of
from ..passes import merge_pairs, reduce_to_factors
from ..rows import Rows
from ..solved_stream import SolvedStream
from ..stream import Algebra, Stream
from .queries import GaussianQueries, measure_rows, warn_of_singular
from .solved import FullGaussians, Gaussians, LowRankGaussians


class MultivariateGaussian(RowStream, SolvedStream, GaussianQueries, TransformerMixin, DensityMixin, Estimator):  # type: ignore[misc]
    """The Gaussian of maximum likelihood for a stream of rows, overall or per key; or probabilistic PCA.

    Parameters
    ----------
    n_components : int, optional
        Keep the covariance along this many principal axes, and give all other directions one noise variance.
        The default keeps the full covariance. It may be changed after fitting, with no need for the rows.
    missing : "raise" or "drop"
        "drop" leaves out rows that hold a NaN or null, and scores them NaN. `impute` takes such rows either way.
    unseen : "raise" or "nan"
        What to answer for a key that has no model.
    decay : float, optional
        Each of a key's events discounts its past by this factor.
    half_life : number or duration, optional
        A row's weight halves over this much `time`.
    """

    _algebra = Algebra(merge_pairs, slice(MEAN))
    _event_kernel = staticmethod(learn_factor)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        self.n_components = n_components
        self.missing = missing
        self.unseen = unseen
        self.decay = decay
        self.half_life = half_life

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, time: Any = None) -> Self:
        """Fit one Gaussian, or one for each key in `by`. A weight is a number of repeats, and `y` is ignored."""
        given = {"sample_weight": sample_weight, "by": by, "time": time}
        stream = stream_of(self, X, given) if is_partitioned(X) else self._summarise(X, given, None)
        assert stream
        warn_of_singular(self._solved(stream).derived)
        self._stream = stream
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, time: Any = None) -> Self:
        """Add rows, and keys if there are new ones. The result is the fit to all the rows so far."""
        if addition := self._learn(X, sample_weight, by, time):
            warn_of_singular(self._covering(addition.sorted_keys())[0])
        return self

    def transform(self, X: Any, by: Any = None, *, unseen: Unseen | None = None) -> Array:
        """Each row's coordinates along `components_`, about the mean, as scikit-learn's PCA gives them."""
        batch, gaussians, models = self._lookup(X, by, unseen)
        return measure_rows(batch, models, gaussians.components, project, gaussians.means, gaussians.axes)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, time: Any = None) -> Any:
        """`fit`, then `transform` of the same rows."""
        refuse_partitions(X, "X")
        return self.fit(X, y, sample_weight, by, time).transform(X, by)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns of `transform`."""
        return np.array([f"component{c}" for c in range(self._components(self._schema.features))], dtype=object)

    @property
    def components_(self) -> Array:
        """The principal axes, as orthonormal rows, widest first. The largest entry of each is positive.

        An axis whose spread is rounding error, or under 1e-12 of the widest, is not determined and is given as zeros.
        """
        gaussians = self._gaussians
        return np.asarray(self._attribute(gaussians.axes, gaussians.empty))

    @property
    def explained_variance_(self) -> Array:
        """The variance along each of `components_`, noise included."""
        gaussians = self._gaussians
        return np.asarray(self._attribute(gaussians.spectrum[0][:, : gaussians.components] ** 2, gaussians.empty))

    @property
    def noise_variance_(self) -> Any:
        """The mean variance along the axes that are left out; zero if there are none."""
        gaussians = self._gaussians
        return self._attribute(gaussians.noises**2, gaussians.empty)

    @property
    def n_obs_(self) -> Any:
        """The number of rows used, discounted if the model forgets."""
        return self._attribute(self._gaussians.records[:, COUNT].astype(float if self._state.forgetting else int))

    def _shape(self, schema: Schema) -> tuple[int, int]:
        return schema.features, record_size(schema.features)

    def _components(self, width: int) -> int:
        count: Any = width if self.n_components is None else self.n_components
        if isinstance(count, bool) or not isinstance(count, numbers.Integral) or not 1 <= int(count) <= width:
            raise ValueError(f"n_components must be None or an integer from 1 to n_features={width}, not {count!r}.")
        return int(count)

    def _summarise(self, X: Any, given: dict[str, Any], schema: Schema | None) -> Stream | None:
        check_unseen(self.unseen)
        forgetting, batch = Forgetting.of(self.decay, self.half_life), Batch(self, X, given, schema, True)
        if not batch.rows and schema is None:
            raise ValueError(f"X has no rows (shape={batch.X.shape}).")
        self._components(batch.schema.features)
        if not batch.rows:
            return None
        ages = age_batch(forgetting, batch)
        return self._new_stream(batch, reduce_to_factors(Rows(batch)), ages)

    def _solve(self, stream: Stream, keys: Array | None, records: Array) -> Gaussians:
        components = self._components(stream.width)
        kind = FullGaussians if components == stream.width else LowRankGaussians
        return kind(keys, records, stream.width, components)

    @property
    def _gaussians(self) -> Gaussians:
        stream = self._state
        with stream:
            gaussians: Gaussians | None = stream.derived
            if gaussians is None or gaussians.components != self._components(stream.width):
                gaussians = stream.derived = self._solve(stream, *stream.everything())
            return gaussians

    def _covering(self, keys: Array | None) -> tuple[Gaussians, Array]:
        return super()._covering(keys) if keys is None or self._state.derived else self._solve_keys(keys)
