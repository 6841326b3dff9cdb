"""Feeding a GLM stream, and measuring it against the fit."""

import numpy as np

from tests.helpers import terms


def stream(model, size, X, y, by=None, **columns):
    """Events if `size` is 1, and otherwise batches."""
    for at in range(0, len(X), size):
        part = at if size == 1 else slice(at, at + size)
        others = {name: values[part] for name, values in columns.items()}
        if size == 1:
            model.learn_one(X[part], y[part], None if by is None else by[part], **others)
        else:
            model.partial_fit(X[part], y[part], by=None if by is None else by[part], **others)
    return model


def distance(model, exact):
    """The largest gap between their terms, in standard errors."""
    scales = np.concatenate([exact.coef_se_, np.asarray(exact.intercept_se_)[..., None]], axis=-1)
    return np.nanmax(np.abs(terms(model) - terms(exact)) / scales)
