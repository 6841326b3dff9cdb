"""Choosing one prior precision for each model's slopes, by the evidence."""

import numpy as np

from ..data.containers import Array

_STRIDE, _STRIDES, _HALVINGS = 2.0, 25, 36  # of the search, in the precision's logarithm
_POWER, _FEW = 8.0, 1.0  # with r residual degrees of freedom, the hyperprior's density is (r / (r + _FEW)) ** _POWER


class Evidence:
    """As a function of the precision, which in the singular basis of X shrinks each direction on its own.

    `factors` are of [X, Y] by model, and Y's columns were divided by `spreads`. The noise's variance is `noise` or, if
    that is None, is integrated out, with these degrees of `freedom` and a prior of this `scale`.

    Where the slopes can fit every row, the evidence is often highest for no noise at all. So unknown noise brings a
    hyperprior, which vanishes as the fit uses up the last degree of freedom, and is nearly flat if many are spare.
    """

    def __init__(self, factors: Array, spreads: Array, freedom: Array, noise: float | None, scale: float) -> None:
        self.outputs = spreads.shape[1]
        features = factors.shape[2] - self.outputs
        left, singular, _ = np.linalg.svd(factors[:, :features, :features])
        self.strengths = singular**2
        self.explained = (left.swapaxes(1, 2) @ factors[:, :features, features:]) ** 2
        self.unexplained = (factors[:, features:, features:] ** 2).sum(axis=1)
        self.spreads, self.freedom, self.noise = spreads, freedom[:, None], noise
        self.power = 0.0 if noise else _POWER
        self.spare = np.maximum(freedom - features, 0) + 1e-300
        self.occupied = np.clip(self.freedom - np.arange(features), 0, 1)  # the directions that rows can reach
        if not noise:
            self.unexplained += (np.sqrt(2 * scale) / spreads) ** 2 + 1e-300

    def _shrink(self, log_precision: Array) -> tuple[Array, Array]:
        """The share of each direction that the prior takes away, and each output's penalised squares."""
        precision = np.exp(log_precision)[:, None]
        shrunk = precision / (precision + self.strengths)
        return shrunk, self.unexplained + np.einsum("gj,gjk->gk", shrunk, self.explained)

    def _residual_freedom(self, shrunk: Array) -> Array:
        return np.asarray(self.spare + np.einsum("gj,gj->g", self.occupied, shrunk))

    def _height(self, log_precision: Array) -> Array:
        """Twice the log of the evidence times the hyperprior, less a constant."""
        shrunk, squares = self._shrink(log_precision)
        misfit = squares * self.spreads**2 / self.noise if self.noise else self.freedom * np.log(squares)
        hyperprior = -2 * self.power * np.log1p(_FEW / self._residual_freedom(shrunk))
        return np.asarray(self.outputs * np.log(shrunk).sum(axis=1) - misfit.sum(axis=1) + hyperprior)

    def _slope(self, log_precision: Array) -> Array:
        shrunk, squares = self._shrink(log_precision)
        rates = shrunk * (1 - shrunk)
        rise = np.einsum("gj,gjk->gk", rates, self.explained)
        pull = rise * self.spreads**2 / self.noise if self.noise else self.freedom * rise / squares
        left, gain = self._residual_freedom(shrunk), np.einsum("gj,gj->g", self.occupied, rates)
        hyperprior = 2 * self.power * gain / left * _FEW / (left + _FEW)
        return np.asarray(self.outputs * (1 - shrunk).sum(axis=1) - pull.sum(axis=1) + hyperprior)

    def best_log_precision(self) -> Array:
        """With no sign of a signal the evidence would choose an infinite precision, and intervals of no width.

        So the prior may weigh no more than the data's strongest direction. Ties go to the stronger prior.
        """
        top = np.log(np.maximum(self.strengths[:, 0], 1.0))
        heights = [self._height(top - _STRIDE * step) - 1e-9 * step for step in range(_STRIDES)]
        best = top - _STRIDE * np.argmax(heights, axis=0)
        low, high = best - _STRIDE, np.minimum(best + _STRIDE, top)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            rising = self._slope(middle) > -1e-12
            low, high = np.where(rising, middle, low), np.where(rising, high, middle)
        return np.asarray(high)
