"""Bringing the state in an older file up to the present format."""

from typing import Any

import numpy as np


def migrate(version: int, kind: str, state: dict[str, Any]) -> None:
    """Version 3 only added fields, whose defaults suit older files."""
    if version < 2:
        _from_version_1(kind, state)


def _from_version_1(kind: str, state: dict[str, Any]) -> None:
    state |= {"learned_prior": False, "robust": None}  # for the kinds that have them
    if kind == "LinearRegression":
        state["settings"]["pooling"] = "none"
    if kind == "LogisticRegression":
        problem, answers = state.pop("problem"), state["answers"]
        losses = -answers.pop("log_likelihoods")
        answers["measures"] = np.column_stack([losses, np.full((len(losses), 3), np.nan)])
        state["centred"], state["totals"], state["notes"] = problem["centred"], None, {"classes": state.pop("classes")}
        state["solver"], state["pool"] = "newton", None
        state["likelihood"] = {"kind": 7, "link": 4}  # binomial, logit
        state["penalty"] = {
            "alpha": problem["alpha"],
            "holds_slopes": problem["alpha"] > 0,
            "rows": np.empty((1, 0, 0)),
        }
