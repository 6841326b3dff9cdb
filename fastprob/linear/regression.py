"""LinearRegression and Ridge."""

from typing import Any, Self

from fastprob_kernels.status import STATUS

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.schema import Schema
from ..fit import Fit, Robust
from ..parameters import Unseen, check_alpha
from ..partitions.kinds import is_partitioned
from ..partitions.linear import fit_robustly
from ..pooling.fit import Poolable, PooledLeastSquares, Pooling, check_pooling, require_poolable
from ..robust import least_squares_bread, rows_by_output, wants_robust
from ..rows import Rows
from ..soundness import require
from ..status import warn_of
from ..stream import Stream
from .base import GaussianLinearModel
from .fit import LeastSquaresFit, reduce_and_solve, refine, solve, solve_small


class _LeastSquares(GaussianLinearModel):
    def _penalty(self) -> float:
        return 0.0

    def _is_penalised(self) -> bool:
        return self._penalty() > 0

    def _settings(self) -> dict[str, Any]:
        # What is kept of the rows is accurate enough for the penalty that they were fitted under, not for any.
        return {
            "alpha": self._penalty(),
            "fit_intercept": bool(self.fit_intercept),
            "decay": self.decay,
            "half_life": self.half_life,
        }

    def _fit_plain(self, X: Array, y: Array) -> Stream | None:
        if not (
            self.decay is self.half_life is self.formula is None
            and self.fit_intercept is True
            and self.missing == self.unseen == "raise"
        ):
            return None
        settings = self._settings()
        if (fit := solve_small(X, y, settings["alpha"])) is None:
            return None
        features = X.shape[1]
        stream = Stream(self._algebra, features + 1, Schema(features, None, {}, False), settings, None, fit.records)
        stream.derived = fit
        return stream

    def _fit_batch(self, batch: Batch) -> Stream:
        if self.decay is not None or self.half_life is not None or batch.time is not None:
            return super()._fit_batch(batch)
        rows, settings = Rows(batch, batch.read_outputs(first=True)), self._settings()
        alpha, centred = settings["alpha"], settings["fit_intercept"]
        records, solutions, outcomes, delicate = reduce_and_solve(rows, batch.schema.features, alpha, centred)
        stream = Stream(self._algebra, rows.width, batch.schema, settings, batch.keys, records)
        stream.derived = fit = LeastSquaresFit(batch.keys, records, solutions, outcomes, alpha, centred)
        if delicate is None:
            fit.troubled = False
        else:
            refine(fit, rows, delicate)
        return stream

    def _solve(self, stream: Stream, keys: Array | None, records: Array) -> Fit:
        alpha, centred = stream.settings["alpha"], stream.settings["fit_intercept"]
        solutions, outcomes, _ = solve(records, stream.schema.features, stream.width, alpha, centred)
        fit = LeastSquaresFit(keys, records, solutions, outcomes, alpha, centred)
        fit.forgetful, fit.fading = stream.forgetting is not None, stream.fading(keys, records)
        return fit

    def _export(self) -> dict[str, Any] | None:
        if self._stream is None:
            return None
        with self._stream:  # refined solutions cannot be had again from the records
            fit = self._stream.derived
            robust = fit.robust._asdict() if fit and fit.robust else None
            return {**(super()._export() or {}), "solutions": fit.solutions if fit else None, "robust": robust}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if state["solutions"] is not None:
            require(state["solutions"], float, self._fit.solutions.shape)
            self._fit.solutions = state["solutions"]
        if state["robust"]:
            self._fit.robust = Robust(**state["robust"])


class LinearRegression(_LeastSquares, Poolable):
    """Ordinary and weighted least squares: one model, or one for each key.

    Parameters
    ----------
    cov_type : "classical", "HC0", "HC1", "HC2", "HC3" or "cluster"
        The kind of standard errors. All but the first take a second pass over the rows, and so need `fit`.
    formula : str, optional
        Such as "y ~ x + C(g) + x:z", in formulaic's language. `fit` then takes a table, and needs no `y`.
    fit_intercept : bool
    missing : "raise" or "drop"
        "drop" leaves out rows that hold a NaN or null, and predicts NaN for them.
    unseen : "raise" or "nan"
        What to predict for a key that has no model, or a level that has no term.
    decay : float, optional
        Each of a key's events discounts its past by this factor.
    half_life : number or duration, optional
        A row's weight halves over this much `time`.
    pooling : "none" or "partial"
        "partial" learns from the groups a Gaussian prior over the intercept and slopes, `prior_`, and one noise
        variance, by maximum likelihood. Each group's fit is its posterior, and an unseen key gets the prior's mean.
    """

    def __init__(
        self,
        cov_type: str = "classical",
        *,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        decay: float | None = None,
        half_life: Any = None,
        pooling: Pooling = "none",
    ) -> None:
        self.cov_type = cov_type
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.unseen = unseen
        self.decay = decay
        self.half_life = half_life
        self.pooling = pooling

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, by: Any = None, time: Any = None, *, cluster: Any = None
    ) -> Self:
        """Fit one model, or one for each key in `by`. `y` may have many columns; weights are precisions."""
        if not wants_robust(self.cov_type, cluster):
            return super().fit(X, y, sample_weight, by, time)
        if not (self.decay is self.half_life is None and self.pooling == "none"):
            raise ValueError(f"cov_type={self.cov_type!r} cannot be combined with forgetting or pooling.")
        given = {"y": y, "sample_weight": sample_weight, "by": by, "time": time, "cluster": cluster}
        if is_partitioned(X):
            stream = fit_robustly(self, X, given)
        else:
            stream = self._fit_batch(batch := self._training_batch(X, given, None))
            bread = least_squares_bread(self.cov_type, stream.derived, stream.width)
            stream.derived.robust = bread.sandwich(stream.derived, batch, rows_by_output(batch), given["cluster"])
        warn_of(stream.derived.outcomes[:, STATUS], stream.schema.grouped)
        self._stream = stream
        return self

    def _check_settings(self) -> None:
        if self.cov_type != "classical":
            raise ValueError(
                f"cov_type={self.cov_type!r} needs all the rows at once, in fit; it cannot learn or merge."
            )
        super()._check_settings()

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "pooling": check_pooling(self.pooling)}

    def _check_stream(self, stream: Stream) -> None:
        if _is_pooled(stream):
            require_poolable(stream.schema)

    def _fit_plain(self, X: Array, y: Array) -> Stream | None:
        return super()._fit_plain(X, y) if self.pooling == "none" else None

    def _fit_batch(self, batch: Batch) -> Stream:
        return super()._fit_batch(batch) if self.pooling == "none" else GaussianLinearModel._fit_batch(self, batch)

    def _solve(self, stream: Stream, keys: Array | None, records: Array) -> Fit:
        if not _is_pooled(stream):
            return super()._solve(stream, keys, records)
        fit = PooledLeastSquares(keys, records, stream.width, stream.settings["fit_intercept"])
        fit.forgetful = stream.forgetting is not None
        warn_of(fit.outcomes[:, STATUS], grouped=False)
        return fit

    def _solves_keys_apart(self) -> bool:
        return not _is_pooled(self._state)

    def _export(self) -> dict[str, Any] | None:
        state = super()._export()
        return {**state, "solutions": None} if state and _is_pooled(self._state) else state

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._check_stream(self._state)


def _is_pooled(stream: Stream) -> bool:
    return bool(stream.settings["pooling"] == "partial")


class Ridge(_LeastSquares):
    """Least squares plus `alpha` times the squared norm of the slopes: one model, or one for each key.

    Parameters
    ----------
    alpha : float
        As in scikit-learn. The intercept is not penalised, and weights are not normalised.
    formula, fit_intercept, missing, unseen, decay, half_life
        As for `LinearRegression`. With no intercept the prior is proper, and an unseen key predicts 0.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: Missing = "raise",
        unseen: Unseen = "raise",
        decay: float | None = None,
        half_life: Any = None,
    ) -> None:
        self.alpha = alpha
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.unseen = unseen
        self.decay = decay
        self.half_life = half_life

    def _penalty(self) -> float:
        return check_alpha(self.alpha)
