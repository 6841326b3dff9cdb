"""Reaching the model at the end of a scikit-learn pipeline, which passes on none of fastprob's own methods."""

from typing import Any


def _is_pipeline(model: Any) -> bool:
    return hasattr(model, "named_steps")


def final_step(model: Any) -> Any:
    """The model itself, or the one that ends a pipeline."""
    return final_step(model[-1]) if _is_pipeline(model) else model


def transforms(model: Any) -> bool:
    """Does any step come before the final one?"""
    return _is_pipeline(model) and (len(model) > 1 or transforms(model[-1]))


def as_final_step_sees(model: Any, X: Any) -> Any:
    if not _is_pipeline(model):
        return X
    return as_final_step_sees(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
