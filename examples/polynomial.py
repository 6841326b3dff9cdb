"""A cubic seen at twelve points: maximum likelihood overfits, a prior tames it, and the evidence finds the degree."""

import numpy as np
from numpy.polynomial.legendre import legvander
from pictures import finish, new_figure

import fastprob as fp

rng, NOISE, TOO_HIGH = np.random.default_rng(3), 0.15, 9


def truth(x):
    return 2.5 * x**3 - 1.5 * x


def powers(x, degree):
    return legvander(x, degree)[:, 1:]


def bayesian(degree):
    return fp.BayesianLinearRegression(fp.priors.Gaussian(precision=2.0), NOISE**2).fit(powers(x, degree), y)


x, grid = np.sort(rng.uniform(-1, 1, 12)), np.linspace(-1, 1, 200)
y = truth(x) + rng.normal(0, NOISE, len(x))
comparison = fp.compare({f"degree {degree}": bayesian(degree) for degree in range(1, TOO_HIGH + 1)})
best = 1 + int(np.argmax(list(comparison.probabilities.values())))
print(f"The evidence chooses degree {best}")

axes = new_figure(2, 2).ravel()
fits = {
    f"ML, degree {TOO_HIGH}": (fp.LinearRegression().fit(powers(x, TOO_HIGH), y), TOO_HIGH),
    f"MAP, degree {TOO_HIGH}": (bayesian(TOO_HIGH), TOO_HIGH),
    f"Predictive, degree {best}": (bayesian(best), best),
}
for ax, (title, (model, degree)) in zip(axes, fits.items(), strict=False):
    curve = model.predict(powers(grid, degree))
    print(f"{title}: error {np.sqrt(np.mean((curve - truth(grid)) ** 2)):.3f}")
    if degree == best:
        fp.plot.predictive_band(model, powers(grid, degree), grid, ax=ax)
    else:
        ax.plot(grid, curve)
    ax.plot(grid, truth(grid), "k:", x, y, "k.")
    ax.set(title=title, ylim=(-1.6, 1.6))
fp.plot.model_probabilities(comparison, ax=axes[3])
finish("polynomial")
