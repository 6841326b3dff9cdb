"""Bringing the state in an older file up to the present format. Field numbers are those of the older version."""

from typing import Any

import numpy as np

from .limits import require_room
from .soundness import require

_LINEAR = {"LinearRegression", "Ridge", "Lasso", "ElasticNet", "BayesianLinearRegression"}


def migrate(version: int, kinds: set[str], state: dict[str, Any]) -> None:
    """`kinds` names the model's class and its bases. Version 3 only added fields, whose defaults suit older files."""
    if version < 2:
        _from_version_1(kinds, state)
    if version < 4 and (formula := state["schema"].get("formula")):
        formula["lenient"] = True
    if version < 4 and "lines" in state:
        _from_version_3(kinds, state)


def _from_version_1(kinds: set[str], state: dict[str, Any]) -> None:
    state |= {"learned_prior": False, "robust": None}  # for the kinds that have them
    if "LinearRegression" in kinds:
        state["settings"]["pooling"] = "none"
    if "LogisticRegression" in kinds:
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


def _from_version_3(kinds: set[str], state: dict[str, Any]) -> None:
    lines, fades = state["lines"], state["clocks"] is not None
    if "Moments" in kinds and fades and not state.get("distinct"):
        lines[:, 2] = _distinct(lines[:, 1], None)
    elif kinds & _LINEAR and fades:
        lines[:, 2] = _distinct(lines[:, 0], state["settings"]["decay"])
    elif kinds & {"GLM", "LogisticRegression"}:
        lags = _lags(lines, state["schema"]["features"] + 1, state.get("growths", 0.0))
        lines[:, 4] = _distinct(lines[:, 0], state["settings"]["decay"])
        state["lines"] = np.hstack([lines, lags])


def _distinct(counts: Any, decay: float | None) -> Any:
    """The share of distinct pairs of rows. A decay fixes it; without one, the rows are taken to be equals."""
    decay, counts = decay or 1.0, np.maximum(counts, 1.0)
    return 1 - (2 / counts - (1 - decay)) / (1 + decay)


def _lags(lines: Any, terms: int, growths: Any) -> Any:
    """The least that agree with how far a GLM's level had drifted, and with how much its etas' spread had grown."""
    require_room(terms - 1)
    require(lines, float, (len(lines), 6 + terms + terms * (terms + 1) // 2))
    drifts, mode, factors = lines[:, 4], lines[:, 6 : 6 + terms], np.zeros((len(lines), terms, terms))
    factors[(slice(None), *np.triu_indices(terms))] = lines[:, 6 + terms :]
    pivots = np.diagonal(factors, axis1=1, axis2=2)
    spreads = (pivots * (mode + np.einsum("gij,gj->gi", np.triu(factors, 1), mode)) ** 2)[:, 1:].sum(axis=1)
    lags = np.zeros((len(lines), 1 + terms))
    lags[:, 0] = drifts**2 * pivots[:, 0] + growths**2 / (4 * np.maximum(spreads, spreads - growths) + 1e-300)
    lags[:, 1:] = (drifts * pivots[:, 0])[:, None] * np.column_stack([np.ones(len(lines)), factors[:, 0, 1:]])
    return lags
