"""Means and probabilities averaged over a Gaussian eta.

The trapezoid rule converges geometrically on these smooth integrands, so a few dozen points give about ten digits.
"""

import numpy as np
from scipy import special

from fastprob_kernels.links import CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT
from fastprob_kernels.statistic import MEAN

from ..data.batch import Batch
from ..data.containers import Array
from ..parallel import run_each
from .likelihood import MEANS
from .multinomial import MultinomialFit

_SLAB = 2**16  # values worked on at once


def _rule(points: Array, density: Array) -> tuple[Array, Array]:
    return points, density / density.sum()


NORMAL = _rule(points := np.linspace(-8.4, 8.4, 43), np.exp(-(points**2) / 2))
# These links' means are distribution functions, of the logistic and Gumbel laws.
_THRESHOLDS = {
    LOGIT: _rule(points := np.linspace(-30, 30, 101), np.cosh(points / 2) ** -2),
    CLOGLOG: _rule(points := np.linspace(-30, 3.6, 97), np.exp(points - np.exp(points))),
}


def slabs(rows: int, width: int) -> list[slice]:
    step = max(_SLAB // width, 1)
    return [slice(at, at + step) for at in range(0, rows, step)]


def average_mean(link: int, etas: Array, spreads: Array) -> Array:
    if link == IDENTITY:
        return etas
    if link == LOG:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(etas + spreads**2 / 2))
    if link == PROBIT:
        return np.asarray(special.ndtr(etas / np.hypot(1, spreads)))
    if link not in _THRESHOLDS:
        raise ValueError("Under an inverse link the mean has no average over the posterior; use predict_interval.")
    means = np.empty(len(etas))

    def average(part: slice) -> None:
        # The mean is the chance that eta exceeds a random threshold. Sum over whichever of the two is narrower.
        eta, spread, wide = etas[part, None], spreads[part, None], spreads[part] > 1
        with np.errstate(over="ignore"):
            means[part][~wide] = MEANS[link](eta[~wide] + spread[~wide] * NORMAL[0]) @ NORMAL[1]
        means[part][wide] = special.ndtr((eta[wide] - _THRESHOLDS[link][0]) / spread[wide]) @ _THRESHOLDS[link][1]

    run_each(average, slabs(len(etas), len(NORMAL[0])))
    return means


def average_softmax(batch: Batch, fit: MultinomialFit, models: Array, scores: Array) -> Array:
    """Over a fixed, evenly spread set of draws, which is good to about three digits."""
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(fit.classes, rng=0).random(1024))
    normals, X, probabilities = np.vstack([half, -half]).T, batch.X.to_numpy(), np.empty_like(scores)

    def average(part: slice) -> None:
        picks = np.maximum(models[part], 0) if len(models) else np.zeros(1, int)
        rows, roots = X[part] - fit.records[picks, MEAN : MEAN + fit.features], fit.centred_roots[picks]
        root = roots[:, :, 0] + (rows[:, None, None, :] @ roots[:, :, 1:])[:, :, 0]
        spread = np.swapaxes(np.linalg.qr(root.swapaxes(1, 2), mode="r"), 1, 2)
        probabilities[part] = special.softmax(scores[part, :, None] + spread @ normals, axis=1).mean(axis=2)

    run_each(average, slabs(len(scores), max(normals.size, fit.centred_roots[0].size) // 16))
    return probabilities
