"""Small inputs of kinds that break other libraries, with answers computed at 50 digits."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastprob as fp

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
CASES = json.loads(Path(__file__).with_name("hard_cases.json").read_text())


def cases(*models):
    chosen = [case for case in CASES if case["model"] in models]
    return pytest.mark.parametrize("case", chosen, ids=[case["id"] for case in chosen])


def settings(case, *names):
    return {name: case["params"][name] for name in names if name in case["params"]}


def features(case):
    return np.array(case["X"], float).astype(case.get("dtype", float))


def compare(case, model, answers):
    for key, expected in case["expect"].get("by_group", {None: case["expect"]}).items():
        at = () if key is None else list(model.keys_).index(key)
        assert answers.keys() & expected.keys()
        for name in answers.keys() & expected.keys():
            got = np.asarray(answers[name])[at]
            if name == "status":
                assert got == expected[name].replace("separation", "separated")
            else:
                assert_allclose(np.ravel(got), np.ravel(expected[name]), rtol=case["rtol"], err_msg=name)


@cases("moments")
def test_moments(case):
    model, ddof = fp.Moments(**settings(case, "missing")), case["params"]["ddof"]
    for part in np.split(features(case), np.cumsum(case["params"].get("batches", [0]))[:-1]):
        model.update(part, by=case.get("groups"))
    answers = {"count": model.count(), "mean": model.mean(), "variance": model.var(ddof), "covariance": model.cov(ddof)}
    compare(case, model, answers)


@cases("linear", "ridge", "logistic")
def test_regressions(case):
    model = fp.Ridge(case["params"].get("alpha", 0.0), **settings(case, "missing"))
    model = fp.LogisticRegression(np.inf) if case["model"] == "logistic" else model
    model.fit(features(case), case["y"], case.get("sample_weight"), case.get("groups"))
    compare(case, model, {name: getattr(model, f"{name}_") for name in ("status", "rank", "coef", "intercept")})
