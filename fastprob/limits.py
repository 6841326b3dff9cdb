"""Refusing a state that cannot fit in memory, before any time goes on it."""

import functools

MOST_TERMS = 20_000  # one square of them takes 3 GB
_NEGLIGIBLE = 2**27  # bytes


@functools.cache
def _memory() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def require_room(terms: int, models: int = 1, extra: int = 0) -> None:
    """Each model takes a triangle and a working copy of it, and a solve takes a few squares.

    `extra` is any further bytes for each model.
    """
    need = 8 * terms**2 * (models + 4) + extra * models
    if need < _NEGLIGIBLE or (terms <= MOST_TERMS and need <= _memory()):
        return
    subject, cure = (
        (f"{models:,} models", "Fit the keys a part at a time, or use fewer columns or levels.")
        if models > 1
        else ("a model", "Use fewer columns or levels, or one call of fit with a penalty, which needs no such matrix.")
    )
    raise ValueError(
        f"It would take about {need / 1e9:,.0f} GB to hold the matrices for {subject} of {terms:,} terms. "
        f"The limits are {MOST_TERMS:,} terms, and this machine's {_memory() / 1e9:,.0f} GB. {cure}"
    )
