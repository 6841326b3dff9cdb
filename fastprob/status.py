"""Telling the user what became of each model."""

import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprob_kernels.status import NAMES, OK

_NAMES = np.array(NAMES, dtype=object)
_EMPTY, _SEPARATED = "no usable rows; the fit is NaN", "no finite optimum; the fit is Firth's"
_UNCONVERGED = (
    "the fit is the last iterate; raise max_iter, where a model has it, or rescale a y of extreme size, "
    "unless the data have no one best fit"
)
_UNIDENTIFIED = "some terms are not identified; the fit is the one of least norm"
_ADVICE = (
    "See status_ or diagnostics(). Each group is fitted on its own rows; "
    'with pooling="partial", where a model has it, they borrow from one another.'
)


class FitWarning(UserWarning):
    """Some model's `status_` is not "ok"."""


def name_statuses(codes: NDArray[Any]) -> NDArray[Any]:
    return _NAMES.take(codes)


def warn_of(
    codes: NDArray[Any],
    grouped: bool,
    deficient: str = _UNIDENTIFIED,
    advice: str = _ADVICE,
    unconverged: str = _UNCONVERGED,
) -> None:
    """One warning for all the models that are not ok, attributed to the caller of a public method."""
    counts, meanings = np.bincount(codes, minlength=OK + 1)[:OK], (_EMPTY, unconverged, _SEPARATED, deficient)
    if not counts.any():
        return
    if grouped:
        found = "; ".join(f"{count:,} {NAMES[code]} ({meanings[code]})" for code, count in enumerate(counts) if count)
        message = f"{counts.sum():,} of {len(codes):,} groups are not ok: {found}. {advice}"
    else:
        message = f"The model is {NAMES[codes[0]]}: {meanings[codes[0]]}."
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastprob."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)
