"""Learning a GLM from a stream. A model holds either a fit or a stream; its first update turns one into the other."""

from collections.abc import Callable
from contextlib import nullcontext
from types import MethodType
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from fastprob_kernels.beliefs import DISTINCT, KEPT, MODE
from fastprob_kernels.families import BINOMIAL, GAUSSIAN
from fastprob_kernels.links import IDENTITY, LOG, LOGIT, NAMES
from fastprob_kernels.statistic import COUNT
from fastprob_kernels.status import EMPTY, OK

from ..data.batch import Batch
from ..data.containers import Array
from ..data.keys import find
from ..data.numeric import Numeric, numeric
from ..data.schema import Schema
from ..fit import Fit
from ..forgetting import Forgetting, UndefinedError, age_batch, check_time, distinct_in
from ..limits import require_room
from ..parameters import check_max_iter
from ..priors import Gaussian, parts_of
from ..soundness import require
from ..status import warn_of
from ..stream import Stream
from ..streaming import StreamingModel
from ..widening import moves
from .base import NewtonModel
from .belief import add_counts, belief_of, fit_of, new_stream
from .fit import NewtonFit
from .likelihood import Likelihood
from .prior_fit import with_prior
from .sgd import SgdFit
from .state import Fitted

_FREE_SETTINGS = "max_iter", "tol", "rng", "missing", "unseen"  # these may change while a model learns
_NOTHING_LEFT = 1e-30  # of a batch that is long past
_ASTRAY = (
    "the fit has moved far since its rows were learned, as when they are sorted by y or nearly separable; "
    "shuffle them or use fit, unless max_iter is too low"
)


class if_streaming:
    """A method that exists only where the model can learn from a stream; asking for it elsewhere says why not."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, model: "OnlineModel | None", owner: type | None = None) -> Any:
        if model is None:
            return self.method
        try:
            model._require_streaming()
        except ValueError as error:
            raise UndefinedError(str(error)) from None
        return MethodType(self.method, model)


class OnlineModel(StreamingModel, NewtonModel):
    """Subclasses provide `_terms` and `_read_responses`. A stream's settings also hold those terms, and the notes."""

    def _read_responses(
        self, batch: Batch, given: dict[str, Any], notes: dict[str, Any] | None
    ) -> tuple[list[Numeric], dict[str, Any]]:
        """y and any offset; and the notes, which must agree with any earlier ones."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        names = self._stream.settings["names"] if self._stream else self._get_param_names()
        return {name: getattr(self, name) for name in names if name not in _FREE_SETTINGS}

    def _prior_size(self) -> int | None:
        prior = self._priors()[0]
        parts = parts_of(prior)
        return next((part.size for part in parts if isinstance(part, Gaussian)), None)

    def _require_streaming(self) -> None:
        if self._stream is None and (reason := self._obstacle()):
            raise ValueError(f"This {type(self).__name__} cannot learn from a stream, merge or forget: {reason}.")

    def _obstacle(self) -> str | None:
        if self.solver != "newton":
            return f'solver={self.solver!r} keeps no posterior to carry from one batch to the next; use "newton"'
        if self.pooling != "none":
            return "pooling learns its prior from all the rows at once"
        if self.cov_type != "classical":
            return f"cov_type={self.cov_type!r} needs every row's residual at the final fit"
        require_room(features := self._prior_size() or 1)
        likelihood, penalty = self._terms(features)
        if penalty.l1 or penalty.jeffreys:
            return "its posterior is carried as a Gaussian, which an L1 term or Jeffreys' prior does not give"
        if not penalty.holds_slopes:
            return "a few rows have no finite optimum, so it needs a finite C, or a Gaussian prior of full rank"
        if likelihood.estimates_shape:
            return "theta, or Student's scale, would change the weight of rows that are gone; theta can be given"
        allowed = likelihood.link >= LOGIT or (likelihood.link == LOG and likelihood.kind != BINOMIAL)
        if not allowed and (likelihood.kind, likelihood.link) != (GAUSSIAN, IDENTITY):
            return f"under the {NAMES[likelihood.link]} link, an update could put past rows' means out of range"
        return None

    def _start(self, schema: Schema, notes: dict[str, Any], keys: Array | None = None) -> Stream:
        """A stream with no rows, which is not yet the model's."""
        require_room(schema.features)
        (likelihood, penalty), settings = self._terms(schema.features), self._settings()
        settings |= {"names": list(settings), "notes": notes}
        settings |= {"likelihood": likelihood._asdict(), "penalty": penalty._asdict()}
        keys = np.empty(0, int) if keys is None and schema.grouped else keys
        count, forgetting = 1 if keys is None else len(keys), Forgetting.of(self.decay, self.half_life)
        clocks = np.full(count, -np.inf if forgetting.timed else 0.0) if forgetting else None
        return new_stream(schema, settings, keys, None, clocks)

    def _current(self) -> Stream | None:
        """The model's stream or, failing that, a new one of its fit."""
        state = self.__dict__.get("_state")
        if self._stream or not state:
            return self._stream
        self._require_streaming()
        schema, fit, notes = state.schema, state.fit.in_full, state.notes
        belief = belief_of(stream := self._start(schema, notes, fit.keys))
        ours, theirs = belief.penalty, fit.penalty
        same = ours[:3] == theirs[:3] and np.array_equal(ours.rows.ravel(), theirs.rows.ravel())
        same = same and not isinstance(fit, SgdFit)
        if stream.forgetting or not (same and belief.likelihood == fit.likelihood and belief.centred == fit.centred):
            raise ValueError("The model's settings have changed since it was fitted; start again to change them.")
        stream.lines = belief.begin_from(fit.answers)
        return stream

    def _widened(self, stream: Stream, schema: Schema) -> Stream:
        places, (keys, lines, clocks) = moves(stream.schema, schema)[0], stream.contents()
        if (np.diff(places) < 0).any():
            return super()._widened(stream, schema)
        wider = self._start(schema, stream.settings["notes"], keys)
        lines = belief_of(wider).widen(lines, belief_of(stream), places)
        return new_stream(schema, wider.settings, keys, lines, clocks)

    def _adopt(self, stream: Stream) -> bool:
        """Of two threads, only one can be first."""
        if self._begin(stream) is not stream:
            return False
        self.__dict__.pop("_state", None)
        return True

    def _absorb(
        self, stream: Stream | None, X: Any, given: dict[str, Any], extras: dict[str, Any]
    ) -> tuple[Stream, Array]:
        """Add a batch to the stream, or to a new one. Also returns the status of each of its keys."""
        batch = self._training_batch(X, given, stream.schema if stream else None, empty=True)
        responses, notes = self._read_responses(batch, given | extras, stream.settings["notes"] if stream else None)
        stream = stream or self._start(batch.schema, notes)
        if not batch.rows:
            return stream, np.empty(0, int)
        if batch.schema.features == stream.schema.features:
            return stream, self._absorb_batch(stream, batch, responses)
        statuses = self._absorb_batch(wider := self._widened(stream, batch.schema), batch, responses)
        stream.become(wider)
        return stream, statuses

    def _absorb_batch(self, stream: Stream, batch: Batch, responses: list[Numeric]) -> Array:
        limit = check_max_iter(self.max_iter)
        ages, belief = age_batch(stream.forgetting, batch, *responses), belief_of(stream)
        heads = np.zeros((1 if batch.keys is None else len(batch.keys), MODE))  # the notes of the batch's lines
        heads[:, KEPT] = 1.0
        if ages:
            heads[:, COUNT], heads[:, DISTINCT] = ages.counts, distinct_in(batch, ages.discounts)
        require_room(belief.features, len(heads))
        statuses = np.full(len(heads), OK)

        def learn(slots: Array, heads: Array, lines: Array, width: int) -> int:
            if (heads[:, KEPT] != 1).any():  # a key's rows are older than its clock
                kept = np.where(heads[:, KEPT] > _NOTHING_LEFT, heads[:, KEPT], 0.0)
                assert batch.weights
                discounts = kept[batch.grouping.expand(slots) if batch.grouping else 0]
                batch.weights = numeric(batch.weights.to_numpy() * discounts, "sample_weight")
            before = belief.statuses(lines)
            add_counts(heads, lines)
            belief.learn(lines, batch, responses, limit)
            if ages:
                lines[:, [COUNT, DISTINCT]] = heads[:, [COUNT, DISTINCT]]
            statuses[before == OK] = belief.statuses(lines)[before == OK]  # only news is worth a warning
            statuses[belief.is_empty(lines) & batch.schema.grouped] = EMPTY
            return 0

        algebra = stream.algebra._replace(merge=learn)
        addition = Stream(algebra, 0, batch.schema, stream.settings, batch.keys, heads, ages.clocks if ages else None)
        stream.add(addition)
        stream.schema = batch.schema
        return statuses

    def _learn(self, X: Any, given: dict[str, Any], warn: bool = True, **extras: Any) -> Self:
        """`extras` are the arguments that have nothing to do with rows or columns."""
        self._require_streaming()
        self._check_settings()
        with current.steady() if (current := self._current()) else nullcontext():
            stream, statuses = self._absorb(current, X, dict(given), extras)
        if not self._adopt(stream):
            return self._learn(X, given, warn, **extras)
        if warn:
            warn_of(statuses, stream.schema.grouped, unconverged=_ASTRAY)
        return self

    def _forgets(self, time: Any, cluster: Any) -> bool:
        """If so, `fit` is the first batch of a stream."""
        forgetting = Forgetting.of(self.decay, self.half_life)
        check_time(forgetting, time, required=False)
        if forgetting and cluster is not None:
            raise ValueError("cluster was given, but a model that forgets has no robust errors.")
        return forgetting is not None

    def _fit_stream(self, X: Any, given: dict[str, Any]) -> Self:
        fresh = type(self)(**self._parameters())._learn(X, given)
        if not np.any(fresh.n_obs_):
            raise ValueError("X has no usable rows.")
        self._stream = fresh._stream
        self.__dict__.pop("_state", None)
        return self

    def _before_data(self, schema: Schema, guessing: bool = False) -> Self:
        """A model with no rows, which answers from the prior if that is proper."""
        if self._obstacle():
            raise self._not_fitted()
        model = type(self)(**self._parameters())
        model._stream = model._start(schema, {})
        if belief_of(model._stream).floating and self.unseen == "raise" and not guessing:
            raise NotFittedError(
                f"This {type(self).__name__} has no rows yet, and its intercept's prior is flat. "
                'Learn from some, give an intercept_prior, or set unseen="nan" to answer NaN.'
            )
        return model

    def _add(self, addition: Stream) -> None:
        for name, ours in self._stream.settings["notes"].items() if self._stream else ():
            if list(ours) != list(theirs := addition.settings["notes"][name]):
                what = "offsets" if name == "needs" else name
                raise ValueError(f"Cannot merge models with different {what}: {ours} and {theirs}.")
        super()._add(addition)

    @property
    def _fitted(self) -> Fitted:
        state: Fitted | None = self.__dict__.get("_state")  # read first, as another thread may be starting a stream
        if (stream := self._stream) is None:
            return state or super()._fitted
        with stream:
            stream.derived = stream.derived or fit_of(stream, *stream.everything())
            return Fitted(stream.schema, stream.derived, stream.settings["notes"])

    @property
    def _schema(self) -> Schema:
        return self._stream.schema if self._stream else self._fitted.schema

    @property
    def _notes(self) -> dict[str, Any]:
        return self._stream.settings["notes"] if self._stream else self._fitted.notes

    @property
    def _likelihood(self) -> Likelihood:
        return belief_of(self._stream).likelihood if self._stream else self._fit.likelihood

    @property
    def keys_(self) -> Array:
        """The keys, sorted. Every other attribute of a grouped model has a leading axis in this order."""
        if (keys := self._stream.sorted_keys() if self._stream else self._fit.keys) is None:
            raise AttributeError("keys_ exists for a model fitted with by=.")
        return keys.copy()

    def _fit_for(self, keys: Array | None, time: Any) -> tuple[Fit, Array | None]:
        if (stream := self._stream) is None:
            check_time(None, time, required=False)
            fit, found = super()._fit_for(keys, time)
            proper = self._fit.penalty.is_proper(fit.centred) and not self._schema.outputs
            if found is None or found.min(initial=0) >= 0 or not proper:
                return fit, found
            return with_prior(self._fit, found), np.arange(len(found))
        if keys is None:
            return self._fit if time is None else fit_of(stream, *stream.everything(time)), None
        if (fit := stream.derived) and time is None and (found := find(fit.keys, keys)).min(initial=0) >= 0:
            return fit, found
        seen, lines = stream.take(keys, time)
        return fit_of(stream, keys, lines), np.where(seen | (not belief_of(stream).floating), np.arange(len(keys)), -1)

    def _to_sample(self, keys: Any, time: Any) -> tuple[NewtonFit, Array | None]:
        if not self.__sklearn_is_fitted__() and (features := self._prior_size()):
            return self._before_data(Schema(features, None, {}, keys is not None))._to_sample(keys, time)
        if self._stream is None or (keys is None and time is None) or belief_of(self._stream).floating:
            return super()._to_sample(keys, time)
        return fit_of(self._stream, None, self._stream.select(keys, time)[0]), None

    def _export(self) -> dict[str, Any] | None:
        return super()._export() if self._stream else NewtonModel._export(self)

    def _restore(self, state: dict[str, Any]) -> None:
        if "lines" not in state:
            return NewtonModel._restore(self, state)
        schema, settings, clocks = Schema(**state["schema"]), state["settings"], state["clocks"]
        keys, count = (state["keys"], len(state["keys"])) if schema.grouped else (None, 1)
        if Forgetting.of(settings["decay"], settings["half_life"]) or clocks is not None:
            require(clocks, float, (count,))
        require_room(schema.features)
        self._stream = new_stream(schema, settings, keys, state["lines"], clocks)
        return require(state["lines"], float, (count, belief_of(self._stream).size))
