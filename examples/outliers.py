"""Four bad readings drag a Gaussian fit and widen its band. Student's noise hardly notices them."""

import numpy as np
from pictures import finish, new_figure

import fastprob as fp

rng = np.random.default_rng(0)
X, grid = rng.uniform(0, 10, (40, 1)), np.linspace(0, 10, 50)[:, None]
y = 1 + 0.5 * X[:, 0] + rng.normal(0, 0.3, 40)
y[np.argsort(X[:, 0])[-7::2]] -= 6

families = {"Gaussian": "gaussian", "Student's t": fp.families.StudentT(3)}
for ax, (name, family) in zip(new_figure(2, sharey=True), families.items(), strict=True):
    model = fp.GLM(family).fit(X, y)
    print(f"{name}: slope {model.coef_[0]:.3f} (truly 0.5), AIC {model.aic_:.1f}")
    fp.plot.predictive_band(model, grid, level=0.9, ax=ax).set_title(name)
    ax.plot(X, y, "k.")
finish("outliers")
