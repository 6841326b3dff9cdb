"""What a stream can answer."""

from typing import Any, NoReturn

import numpy as np

from fastprob_kernels.newton_state import PEARSON_SUM

from ..data.containers import Array
from ..forgetting import Fading, UndefinedError
from .fit import NewtonFit


class StreamFit(NewtonFit):
    forgetful = True  # of its rows, at least

    def __init__(self, *arguments: Any, counts: Array, drifts: Array, fading: Fading | None) -> None:
        super().__init__(*arguments)
        self.counts, self.drifts, self.fading = counts, drifts, fading

    @property
    def n_obs(self) -> Array:
        return self.counts

    @property
    def residual_freedom(self) -> Array:
        return self.fading.residual(self.effective_terms)[1] if self.fading else super().residual_freedom

    @property
    def noise(self) -> Array:
        if not (self.fading and self.likelihood.dispersed):
            return super().noise
        counted = self.counts * self.fading.residual(self.effective_terms)[0]
        return np.asarray(np.sqrt(self.answers.measures[:, PEARSON_SUM] / counted)[:, None])

    @property
    def error_kind(self) -> str:
        return "posterior"

    def _require_likelihood(self) -> NoReturn:
        raise UndefinedError(
            "The deviance, likelihood, evidence, AIC and BIC are undefined for a GLM that learns from a stream, as it "
            "keeps no rows to measure them on; use fit, with no decay or half_life."
        )

    @property
    def totals(self) -> Any:  # type: ignore[override]
        self._require_likelihood()

    def details(self) -> dict[str, Array]:
        return {"drift": self.drifts} | ({"dispersion": self.dispersion} if self.likelihood.dispersed else {})
