"""Whether a stream's modes may be far from the fit of all its rows, which are gone.

A row's quadratic misses its score by about its curvature times its squared lag, as the kernels' `beliefs` defines that.
A sum of scores has the root of the summed curvatures for its standard error, so their ratio estimates the gap. The
constants below are set by `benchmarks/stream_status.py`.
"""

import numpy as np

from fastprob_kernels.beliefs import CENTRED, KEPT, STIFFENS, lags_start, row_start
from fastprob_kernels.families import GAUSSIAN
from fastprob_kernels.links import CLOGLOG, PROBIT
from fastprob_kernels.online_batches import measure_lags
from fastprob_kernels.statistic import COUNT

from ..data.containers import Array
from ..parallel import share
from ..passes import solve_cost
from .likelihood import Likelihood

_MOST_GAP = 2.5  # in standard errors
_SCATTER = 0.25  # what lags count for if the columns do not explain them; those of early, noisy modes tend to cancel
_FEW_ROWS = 10.0  # added to the summed curvatures, as the long lags of a few rows miss by less than their squares
_INDICATORS = 1.5  # their lags are known only by their mean
_PULL = 0.7  # the rows balance the prior's pull, and rescaling their curvature leaves that in doubt by about their lag
_STEEPER = 1.5  # how much faster than the logit's some curvatures change with eta


def are_astray(lines: Array, model: Array, terms: int, likelihood: Likelihood) -> Array:
    share(measure_lags, (lines, measures := np.empty((len(lines), 4))), (model,), 8 * solve_cost(terms))
    explained, of_indicators, pulls, pearsons = measures.T
    lags, curvatures = lines[:, lags_start(terms)], lines[:, row_start(terms, 0)]
    with np.errstate(all="ignore"):  # with too few rows for a dispersion, nothing is astray
        freedom = lines[:, COUNT] / lines[:, KEPT] - terms
        dispersions = np.maximum(pearsons, 0) / freedom if likelihood.dispersed else 1.0
        overall = (explained + _SCATTER * (lags - explained)) / np.sqrt(curvatures + _FEW_ROWS * dispersions)
        rescaled = _PULL * np.sqrt(pulls * lags / curvatures) * model[1, STIFFENS]
        gaps = np.fmax.reduce([overall, _INDICATORS * of_indicators, rescaled]) / np.sqrt(dispersions)
        if not model[1, CENTRED]:  # residuals need not average zero, so a move may be wrong by this ratio
            ratios = 1 / np.maximum(1 + lines[:, lags_start(terms) + 1] / curvatures, 0.1)
            gaps = np.fmax(gaps, np.abs(ratios - 1) * np.sqrt(explained / dispersions))
    steeper = likelihood.link in (PROBIT, CLOGLOG) or likelihood.kind == GAUSSIAN
    return np.asarray(gaps * (_STEEPER if steeper else 1.0) > _MOST_GAP)


def surcharge(added: Array, curvatures: Array, counts: Array) -> Array:
    """What to add to the squared lags that one long move has `added` to rows whose curvature is not rescaled.

    Rows that were learned far out in a tail gain curvature exponentially as they come back, up to about 1 each.
    """
    lag = np.clip(np.sqrt(np.abs(added) / curvatures), 1e-3, 50)
    times = np.minimum((np.expm1(lag) - lag) / (lag**2 / 2), counts / curvatures)
    return np.asarray(np.maximum(added, 0) * np.maximum(times - 1, 0))
