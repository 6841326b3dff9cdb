"""What the Gaussian-noise estimators share: they are streams of factors of [X, y], solved on demand."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.base import RegressorMixin

from fastprob_kernels.events import learn_factor
from fastprob_kernels.statistic import COUNT, MEAN, record_size
from fastprob_kernels.status import STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.events import FLOAT64, as_row, holds, one_row, one_value, plain_row
from ..data.keys import find
from ..data.schema import Schema
from ..estimator import LinearModel
from ..fit import Fit
from ..forgetting import DISTINCT, Forgetting, age_batch, distinct_in, learn_fading, merge_fading
from ..limits import require_room
from ..parameters import Unseen
from ..partitions.kinds import is_partitioned
from ..partitions.streams import learn_rows, stream_of
from ..passes import merge_pairs, reduce_to_factors
from ..prediction import r_squared
from ..rows import Rows
from ..solved_stream import SolvedStream
from ..status import warn_of
from ..stream import Algebra, Stream
from ..wide import linear as wide
from ..wide.choice import is_wide
from ..wide.stream import WideStream
from ..widening import widen_factors

LASTING = Algebra(merge_pairs, slice(MEAN))
_FADING = Algebra(partial(merge_fading, merge_pairs, COUNT), slice(DISTINCT))


class GaussianLinearModel(RegressorMixin, SolvedStream, LinearModel):  # type: ignore[misc]
    _wide: Any = wide  # the module that fits and restores it without a Gram matrix

    @property
    def _algebra(self) -> Algebra:  # type: ignore[override]
        return LASTING if self.half_life is None and self.decay in (None, 1) else _FADING

    def _solves_keys_apart(self) -> bool:
        """Does a key's fit depend on its own rows alone?"""
        return True

    def _shape(self, schema: Schema) -> tuple[int, int]:
        return schema.width, record_size(schema.width)

    def _widened(self, stream: Stream, schema: Schema) -> Stream:
        keys, lines, clocks = stream.contents()
        require_room(schema.width, len(lines))
        records = widen_factors(lines[:, : stream.size], stream.schema, schema)
        self._check_stream(wider := Stream(self._algebra, schema.width, schema, stream.settings, keys, records, clocks))
        return wider

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _reduce(self, batch: Batch, forgetting: Forgetting | None, first: bool) -> Stream | None:
        outputs = batch.read_outputs(first)
        if not batch.rows:
            return None
        ages = age_batch(forgetting, batch, outputs)
        records = reduce_to_factors(Rows(batch, outputs))
        if ages:
            records[:, DISTINCT] = distinct_in(batch, ages.discounts)
        stream = self._new_stream(batch, records, ages)
        self._check_stream(stream)
        return stream

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, time: Any = None) -> Self:
        """Fit one model, or one for each key in `by`. `y` may have many columns; weights are precisions."""
        if type(X) is type(y) is ndarray and sample_weight is by is time is None and (stream := self._fit_plain(X, y)):
            self._stream = stream
            return self
        given = {"y": y, "sample_weight": sample_weight, "by": by, "time": time}
        if is_partitioned(X):
            stream = self._solved(stream_of(self, X, given))
        else:
            batch = self._training_batch(X, given, None)
            stream = self._fit_wide(batch) or self._fit_batch(batch)
        if stream.derived.troubled:
            warn_of(stream.derived.outcomes[:, STATUS], stream.schema.grouped)
        self._stream = stream
        return self

    def _fit_plain(self, X: Array, y: Array) -> Stream | None:
        """A short cut for bare arrays, if there is one that gives an ok fit."""
        return None

    def _fit_wide(self, batch: Batch) -> Stream | None:
        if not (is_wide(batch) and self.decay is self.half_life is None):
            return None
        fit = self._wide.fit(batch, settings := self._settings())
        return WideStream(self._algebra, batch.schema, settings, fit) if fit else None

    def _export(self) -> dict[str, Any] | None:
        return (isinstance(self._stream, WideStream) and self._stream.export()) or super()._export()

    def _restore(self, state: dict[str, Any]) -> None:
        if "wide" in state:
            schema, settings = Schema(**state["schema"]), state["settings"]
            self._stream = WideStream(
                self._algebra, schema, settings, self._wide.restore(state["wide"], schema, settings)
            )
        else:
            super()._restore(state)

    def _fit_batch(self, batch: Batch) -> Stream:
        """A new stream of the batch, solved."""
        stream = self._reduce(batch, Forgetting.of(self.decay, self.half_life), first=True)
        assert stream
        return self._solved(stream)

    def _summarise(self, X: Any, given: dict[str, Any], schema: Schema | None) -> Stream | None:
        forgetting = Forgetting.of(self.decay, self.half_life)
        return self._reduce(self._training_batch(X, given, schema), forgetting, first=schema is None)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, time: Any = None) -> Self:
        """Add rows, and keys if there are new ones. The result is the fit to all the rows so far."""
        addition = learn_rows(self, X, {"y": y, "sample_weight": sample_weight, "by": by, "time": time})
        if addition and self._solves_keys_apart():
            stream, keys = self._state, addition.sorted_keys()
            touched = self._fit if keys is None else self._solve(stream, keys, stream.take(keys)[1])
            warn_of(touched.outcomes[:, STATUS], keys is not None)
        return self

    def learn_one(self, x: Any, y: Any = None, key: Any = None, *, time: Any = None) -> Self:
        """Add one row, at a cost of the square of the features. `x` is a sequence, or maps names to values."""
        stream: Any = self._stream
        if type(x) is ndarray and x.dtype is FLOAT64 and x.ndim == 1 and time is None and isinstance(y, float):
            try:
                slot = stream.express[key]
                stream.derived = None
                if stream.learn_kernel(stream.lines, slot, x, y, stream.width, 1.0, 1.0):
                    return self
            except (AttributeError, KeyError, TypeError):  # no stream, a new key or no kernel
                pass
        return self._learn_event(x, y, key, time)

    def _learn_sound_event(self, stream: Stream, x: Any, y: Any, key: Any, time: Any) -> bool:
        schema, width = stream.schema, stream.width
        row, outputs = as_row(x, schema), as_row(y, Schema(width - schema.features, schema.outputs, {}, False))
        if row is None or outputs is None:
            return False
        kernel, head, last = learn_factor(), np.append(row, outputs[:-1]) if len(outputs) > 1 else row, outputs[-1]
        learn = partial(learn_fading, kernel, COUNT) if stream.forgetting else kernel
        learned = self._event(
            stream, key, time, lambda lines, slot, *fade: learn(lines, slot, head, last, width, *fade)
        )
        if learned:
            stream.learn_kernel = kernel if len(outputs) == 1 else None
        return learned

    def _learn_event(self, x: Any, y: Any, key: Any, time: Any) -> Self:
        if (stream := self._stream) is not None:
            whole = type(y) is int and abs(y) < 2**53
            if (row := plain_row(x, stream.schema)) is not None or whole:
                return self.learn_one(x if row is None else row, float(y) if whole else y, key, time=time)
            with stream.steady():
                if self._learn_sound_event(stream, x, y, key, time):
                    return self
        schema = stream.schema if stream else None
        if y is None:
            y = None if self.formula or holds(x, schema, "y") else [None]
        else:
            y = one_row(y, None) if np.ndim(y) or hasattr(y, "keys") else [y]
        weights = {"sample_weight": None} if holds(x, schema, "sample_weight") else {}
        learn_rows(self, one_row(x, schema), {"y": y, "by": one_value(key), "time": one_value(time), **weights})
        return self

    def predict(self, X: Any, by: Any = None, *, time: Any = None, unseen: Unseen | None = None) -> Array:
        """The fitted mean of each row, from its key's model as of `time`. `unseen` overrides the model's setting."""
        predictions = self._predictor(X, by, unseen, time)
        return predictions if self._schema.outputs else predictions[:, 0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None) -> float:
        """R² over all the rows that have a prediction, averaged over the outputs."""
        batch, predictions, weights = self._scoring(X, {"y": y, "sample_weight": sample_weight, "by": by})
        return r_squared(batch, batch.read_outputs(first=False), predictions, weights)

    @property
    def noise_cov_(self) -> Any:
        """The noise variance of a row of weight 1; for many outputs, their covariance matrix."""
        covariance = self._fit.noise_covariance
        return self._by_model(covariance if self._schema.outputs else covariance[:, 0, 0])

    @property
    def _fit(self) -> Any:
        stream = self._state
        with stream:
            stream.derived = stream.derived or self._solve(stream, *stream.everything())
            return stream.derived

    def _fit_for(self, keys: Array | None, time: Any) -> tuple[Fit, Array | None]:
        stream = self._state
        whole = keys is None or not self._solves_keys_apart()
        if time is None and (whole or stream.derived):
            return super()._fit_for(keys, time)
        if whole or keys is None:
            fit = self._solve(stream, *stream.everything(time))
            return fit, None if keys is None or fit.keys is None else find(fit.keys, keys)
        return self._solve_keys(keys, time)
