from functools import partial

import numpy as np
from scipy import stats

import fastprob as fp

from . import reference
from .jobs import Job, every, named, stacked, table


def fitted(rows, features, components=None, missing=0.0, **options):
    """The fit is not timed, and every contender gets the same one."""
    data = table(rows, features, **options)
    data.model = fp.MultivariateGaussian(components).fit(data.X, by=data.by)
    data.parameters = data.model.mean_, data.model.covariance_
    if missing:
        data.X[np.random.default_rng(0).random(data.X.shape) < missing] = np.nan
    return data


def fastprob(data):
    return lambda: data.model.score_samples(data.X, data.by)


def numpy(data):
    def score():
        densities = reference.log_densities(*stacked(data, data.X), *data.parameters).ravel()
        if data.shuffled:
            densities[np.argsort(data.by)] = densities.copy()
        return densities

    return score


def scipy(data):
    frozen = stats.multivariate_normal(*data.parameters)
    return lambda: frozen.logpdf(data.X)


def scikit_learn(data):
    from sklearn.decomposition import PCA

    # It divides by n - 1, which the tolerance for rivals allows for.
    pca = PCA(data.model.n_components).fit(data.X)
    return lambda: pca.score_samples(data.X)


def fastprob_impute(data):
    return lambda: data.model.impute(data.X)


def numpy_impute(data):
    return lambda: reference.impute(data.X, *data.parameters)[0]


@every(
    [
        *(
            Job(f"log density 1M x {width}", partial(fitted, 1_000_000, width), named(fastprob, numpy, scipy))
            for width in (2, 8, 32)
        ),
        Job("log density 200k x 128", partial(fitted, 200_000, 128), named(fastprob, numpy, scipy)),
        Job(
            "log density 200k x 128, 8 components",
            partial(fitted, 200_000, 128, 8),
            named(fastprob, numpy, scipy, scikit_learn),
        ),
        Job("log density, 20k groups of 50 x 4", partial(fitted, 1_000_000, 4, groups=20_000), named(fastprob, numpy)),
        Job(
            "log density, 1k shuffled groups x 8",
            partial(fitted, 1_000_000, 8, groups=1000, shuffled=True),
            named(fastprob, numpy),
        ),
        Job(
            "impute 100k x 20, a fifth missing",
            partial(fitted, 100_000, 20, missing=0.2),
            {"fastprob": fastprob_impute, "numpy": numpy_impute},
        ),
    ]
)
def test_gaussian(race, job, contender):
    race(job, contender)
