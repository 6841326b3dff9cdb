"""The yearly cost of a simulated motor policy: how often it claims, times how much a claim costs."""

import numpy as np
import pandas as pd
from pictures import finish, new_figure

import fastprob as fp

rng, POLICIES = np.random.default_rng(0), 100_000
book = pd.DataFrame(
    {
        "young": rng.random(POLICIES) < 0.2,
        "urban": rng.random(POLICIES) < 0.5,
        "power": rng.normal(size=POLICIES),
        "years": rng.uniform(0.1, 1, POLICIES),
    }
)
RISKS = ["young", "urban", "power"]
rate = 0.1 * np.exp(book[RISKS].astype(float) @ [0.7, 0.3, 0.1])
size = 2000 * np.exp(0.25 * book.power - 0.1 * book.urban)
book["claims"] = rng.poisson(rate * book.years)
book["cost"] = rng.gamma(2 * book.claims, size / 2)

frequency = fp.GLM("poisson").fit(book[[*RISKS, "years", "claims"]], "claims", exposure="years")
claimed = book[book.claims > 0]  # the mean of k claims is k times as precise as one
severity = fp.GLM("gamma").fit(claimed[RISKS], claimed.cost / claimed.claims, sample_weight=claimed.claims)

premium = frequency.predict(book, exposure=1) * severity.predict(book)
print(frequency.summary()[["term", "estimate", "ci_low", "ci_high"]])
print(f"Premiums over costs: {premium @ book.years / book.cost.sum():.3f}")
print(f"Typical error of a premium: {np.median(np.abs(premium / (rate * size) - 1)):.3f}")

left, middle, right = new_figure(3)
fp.plot.coefficients(frequency, ax=left).set_title("Log frequency")
fp.plot.coefficients(severity, ax=middle).set_title("Log severity")
fp.plot.calibration(book.claims > 0, -np.expm1(-frequency.predict(book)), ax=right).set_title("Chance of a claim")
finish("insurance")
