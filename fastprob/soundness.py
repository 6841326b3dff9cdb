"""What the state in a file must satisfy. A model checks its own arrays; here are the parts that many models have."""

from typing import Any

import numpy as np

from fastprob_kernels.status import NAMES, STATUS

from .data.schema import Schema
from .limits import MOST_TERMS


def require(array: Any, dtype: type, *shapes: tuple[int, ...]) -> None:
    """Kernels trust their arrays' shapes, so a file's must be checked."""
    if array.dtype != dtype or array.shape not in shapes:
        raise ValueError(f"an array of {array.dtype} {array.shape} where {shapes[0]} belongs")


def check_state(state: dict[str, Any], fewest_features: int, file_size: int) -> None:
    """A model too wide for a Gram matrix saves a number for each term, so the file's size bounds what it can cost."""
    schema, keys = Schema(**state["schema"]), state.get("keys")
    if type(schema.features) is not int or not fewest_features <= schema.features <= max(MOST_TERMS, file_size // 8):
        raise ValueError(f"{schema.features} features")
    _check_terms(schema)
    if schema.grouped is not (keys is not None) or not (keys is None or _ascends(keys)):
        raise ValueError("keys that are missing, out of place or out of order")
    _check_results(state, schema, 1 if keys is None else len(keys))


def _ascends(values: Any) -> bool:
    return bool(values.ndim == 1 and (values[:-1] < values[1:]).all())


def _check_terms(schema: Schema) -> None:
    names = schema.names or ()
    if len(set(names)) < len(names) or not set(schema.contrasts) <= set(schema.levels) <= set(names):
        raise ValueError("columns that are repeated or unknown")
    if not all(map(_ascends, schema.levels.values())):
        raise ValueError("levels out of order")
    if schema.expands or (names and schema.features):
        terms = len(schema.formula["terms"]) if schema.formula else schema.count_terms()
        if terms != schema.features:
            raise ValueError(f"{terms} terms for {schema.features} features")


def _check_results(state: dict[str, Any], schema: Schema, models: int) -> None:
    features, outputs, settings = schema.features, schema.width - schema.features, state.get("settings", state)
    for part in (state, state.get("answers"), state.get("wide")):
        if part and "outcomes" in part and not np.isin(part["outcomes"][:, STATUS], range(len(NAMES))).all():
            raise ValueError("an unknown status")
    if answers := state.get("answers"):
        require(answers["identified"], float, (models, features + 1), (1, features + 1), (0, 0))
    if penalty := settings.get("penalty"):
        count = min(penalty["rows"].shape[1], features + 1)
        require(penalty["rows"], float, (1, count, features + 2), (1, 0, 0))
    classes = settings.get("notes", {}).get("classes")
    if classes is not None and not (len(classes) == max(outputs, 2) and _ascends(classes)):
        raise ValueError("classes that are too many, too few or out of order")
    by_model = list((state.get("totals") or {}).values())
    if pool := state.get("pool"):
        by_model += pool["effective_terms"], pool["marginals"]
        for array, axes in zip(pool["prior"], (1, 1, 2), strict=False):
            require(array, float, (features + state["centred"],) * axes)
    for array in by_model:
        require(array, float, (models,))
    if robust := state.get("robust"):
        require(robust["errors"], float, (models, outputs, features + 1))
        require(robust["correlations"], float, (models, outputs, features, features))
        if robust["freedom"] is not None and robust["freedom"].shape != (models,):
            raise ValueError("degrees of freedom for other models")
