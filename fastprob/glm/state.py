"""What a GLM keeps of a fit to all its rows, and how that is saved."""

from dataclasses import asdict
from typing import Any, NamedTuple

from fastprob_kernels.families import MULTINOMIAL
from fastprob_kernels.newton_state import MEASURES
from fastprob_kernels.statistic import body

from ..data.schema import Schema
from ..fit import Robust
from ..soundness import require
from ..wide import glm as wide
from .answers import Answers, sizes
from .fit import NewtonFit, Totals
from .likelihood import Likelihood
from .multinomial import new_fit
from .penalty import Penalty
from .pooling import Pool, PooledNewtonFit
from .sgd import SgdFit


class Fitted(NamedTuple):
    schema: Schema
    fit: NewtonFit
    notes: dict[str, Any]  # whatever else the estimator keeps, which is saved too

    def export(self) -> dict[str, Any]:
        schema, fit, notes = self
        parts = {name: getattr(fit, name) for name in ("likelihood", "penalty", "answers", "totals", "robust")}
        saved = {name: part and part._asdict() for name, part in parts.items()}
        saved["pool"] = fit.pool._asdict() if isinstance(fit, PooledNewtonFit) else None
        if isinstance(fit, wide.WideNewtonFit):
            saved["wide"] = fit.export()
        saved["solver"] = "sgd" if isinstance(fit, SgdFit) else "newton"
        return {"schema": asdict(schema), "keys": fit.keys, "centred": fit.centred, **saved, "notes": notes}

    @staticmethod
    def restore(state: dict[str, Any]) -> "Fitted":
        schema, answers = Schema(**state["schema"]), Answers(**state["answers"])
        likelihood, penalty = Likelihood(**state["likelihood"]), Penalty(**state["penalty"])
        count, classes = len(state["keys"]) if schema.grouped else 1, len(schema.outputs) or 1
        if (classes > 1) != (likelihood.kind == MULTINOMIAL):
            raise ValueError("a number of classes that does not suit the family")
        by_sgd, (solution, curvature) = state["solver"] == "sgd", sizes(schema.features, classes)
        require(answers.solutions, float, (count, *solution))
        require(answers.curvatures, float, (count, body(schema.features)) if by_sgd else (count, *curvature))
        require(answers.outcomes, int, (count, 3))
        require(answers.measures, float, (count, MEASURES))
        fit = (SgdFit if by_sgd else new_fit)(state["keys"], answers, likelihood, penalty, bool(state["centred"]))
        if "wide" in state:
            fit = wide.restore(state["wide"], schema, fit)
        if pool := state["pool"]:
            fit = PooledNewtonFit(fit.keys, answers, likelihood, fit.centred, Pool.restore(pool, answers))
        fit.totals = state["totals"] and Totals(**state["totals"])
        fit.robust = state["robust"] and Robust(**state["robust"])
        return Fitted(schema, fit, state["notes"])
