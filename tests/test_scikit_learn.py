import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp


def expected_failures(estimator):
    reason = "weights are precisions, not repeats, and the evidence counts rows"
    learns = isinstance(estimator, fp.BayesianLinearRegression) and estimator.prior is None
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse") if learns}


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@parametrize_with_checks(
    [
        fp.LinearRegression(),
        fp.Ridge(),
        fp.Lasso(),
        fp.ElasticNet(),
        fp.RidgeCV(),
        fp.RidgeCV(cv=3),
        fp.LassoCV(),
        fp.MultivariateGaussian(),
        fp.MultivariateGaussian(1),
        fp.LogisticRegression(),
        fp.LogisticRegression(np.inf),
        fp.LogisticRegression(solver="sgd", tol=1e-10, max_iter=1000),
        fp.LogisticRegression(l1_ratio=0.5),
        fp.GLM(),
        fp.GLM("poisson"),
        fp.GLM("gamma", cov_type="HC1"),
        fp.GLM(fp.families.Tweedie(1.5), prior=fp.priors.Laplace(10)),
        fp.GLM(fp.families.NegativeBinomial(2)),
        fp.GLM("poisson", prior=fp.priors.Gaussian()),
        fp.GLM("poisson", prior=fp.priors.Gaussian(), solver="sgd", tol=1e-10, max_iter=1000),
        fp.BayesianLinearRegression(),
        fp.BayesianLinearRegression(fp.priors.Gaussian()),
        fp.BayesianLinearRegression(
            fp.priors.GaussianMixture([1, 2], [fp.priors.Gaussian(), fp.priors.Gaussian(precision=9)]), 1.0
        ),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def shops(rng):
    """Opposite slopes, so that a model which ignored the keys would learn nothing."""
    table = pd.DataFrame({"price": rng.normal(size=400), "shop": rng.choice(["north", "south"], 400)})
    return table, table.price * np.where(table.shop == "north", 3, -3) + 0.3 * rng.normal(size=400)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_grid_search_keeps_the_groups(shops, scoring):
    search = GridSearchCV(fp.Ridge(), {"alpha": [0.1, 1000.0]}, scoring=scoring).fit(*shops, by="shop")
    assert search.best_params_ == {"alpha": 0.1}
    assert search.best_score_ > 0.95
    assert_allclose(search.best_estimator_.coef_, [[3], [-3]], atol=0.1)


def test_grid_search_over_a_grouped_pipeline(shops):
    table, y = shops
    scale = make_column_transformer(
        (StandardScaler(), ["price"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), fp.LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-3, 10.0]}, scoring="neg_log_loss")
    search.fit(table, y > 0, logisticregression__by="shop")
    assert search.best_params_ == {"logisticregression__C": 10.0}
    assert np.mean(search.predict(table) == (y > 0)) > 0.9
