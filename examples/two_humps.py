"""A slope is either almost nothing or sizeable. The posterior's highest point is in the hump that holds less of it."""

import numpy as np
from pictures import finish, new_figure

import fastprob as fp
from fastprob.priors import Gaussian, GaussianMixture

rng = np.random.default_rng(0)
prior = GaussianMixture([0.5, 0.5], [Gaussian(0.0, 1 / 0.03**2), Gaussian(1.0, 1 / 0.5**2)])
model = fp.BayesianLinearRegression(prior, noise_variance=1.0, fit_intercept=False)

# Many worlds are drawn from the prior, and each is seen through the same few rows.
worlds, x = 20_000, np.array([-1.5, -1.0, 1.0, 1.5])
slopes = np.where(rng.random(worlds) < 0.5, rng.normal(0, 0.03, worlds), rng.normal(1, 0.5, worlds))
y = slopes[:, None] * x + rng.normal(size=(worlds, len(x)))
model.fit(np.tile(x, worlds)[:, None], y.ravel(), by=np.repeat(np.arange(worlds), len(x)))
for name, estimates in (("MAP", model.coef_map_), ("mean", model.coef_)):
    print(f"Squared error of the posterior {name}: {np.mean((estimates[:, 0] - slopes) ** 2):.3f}")

model.fit(x[:, None], 0.85 * x)
print(f"In one world the MAP is {model.coef_map_[0]:.2f}, though its hump holds {model.posterior_weights_[0]:.0%}")
ax = new_figure()
ax.hist(model.sample_coef(400_000, rng=0)[:, 0], 200, density=True, color="0.75")
ax.axvline(model.coef_map_[0], color="C3", label="MAP")
ax.axvline(model.coef_[0], color="C0", label="mean")
ax.set(xlabel="slope", ylabel="posterior density", xlim=(-0.3, 2.2))
ax.legend(frameon=False)
finish("two_humps")
