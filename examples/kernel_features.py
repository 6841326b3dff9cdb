"""Gaussian-process regression, as a Bayesian linear model on scikit-learn's features for the same kernel."""

import numpy as np
from pictures import finish, new_figure
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline

import fastprob as fp

rng, NOISE = np.random.default_rng(0), 0.2
X, grid = np.r_[rng.uniform(0, 4, 30), rng.uniform(7, 10, 20)][:, None], np.linspace(0, 10, 200)[:, None]
y = np.sin(X[:, 0]) + rng.normal(0, NOISE, len(X))

# The features' products are the kernel, so a unit prior on the slopes is the process's prior on functions.
features = Nystroem(gamma=0.5, n_components=30, random_state=0)
model = fp.BayesianLinearRegression(fp.priors.Gaussian(precision=1.0), NOISE**2, fit_intercept=False)
pipeline = make_pipeline(features, model).fit(X, y)

exact = GaussianProcessRegressor(RBF(1.0), alpha=NOISE**2, optimizer=None).fit(X, y)
print(f"Largest difference from the exact mean: {np.abs(pipeline.predict(grid) - exact.predict(grid)).max():.1e}")
fp.plot.predictive_band(pipeline, grid, ax=new_figure()).plot(X, y, "k.")
finish("kernel_features")
