import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit

import fastprob as fp

from .cases import assert_close, assert_same_fit, both, dense, scattered

SPLITTER = ShuffleSplit(3, test_size=0.3, random_state=0)


@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize(
    "model",
    [
        *(fp.RidgeCV((1.0, 30.0, 1e3), cv=cv, missing="drop") for cv in (None, 4, SPLITTER)),
        *(fp.LassoCV(alphas=8, eps=0.05, cv=cv, missing="drop") for cv in (None, SPLITTER)),
    ],
)
def test_a_search_equals_the_one_from_gram_matrices(rng, tmp_path, model, make):
    X, y = make(rng, 60)
    weights = rng.uniform(0.5, 2, 60)
    y[4], weights[20] = np.nan, 0.0
    wide, plain = both(model, X, y, weights)
    assert_close(wide.mse_path_, plain.mse_path_, 1e-6)
    assert (wide.alpha_, wide.best_score_, wide.aic_) == pytest.approx((plain.alpha_, plain.best_score_, plain.aic_))
    assert_same_fit(wide, plain)
    wide.set_params(cv=None).save(tmp_path / "model")
    assert fp.load(tmp_path / "model").summary().equals(wide.summary())


@pytest.mark.parametrize("make", [dense, scattered])
def test_a_path_equals_the_one_from_a_gram_matrix(rng, make):
    wide, plain = (model.path(10, 0.01) for model in both(fp.ElasticNet(0.1, 0.8), *make(rng, 60)))
    for ours, theirs in zip(wide[:3], plain[:3], strict=True):
        assert_close(ours, theirs)
    assert (wide.status == "ok").all()
