"""Two learners with different priors watch one coin. Then: is a coin fair, or bent?"""

import numpy as np
from pictures import finish, new_figure
from scipy import stats

import fastprob as fp

early, late, verdict = new_figure(3)
tosses = np.random.default_rng(1).random(100) < 0.25
for ax, seen in ((early, 5), (late, 100)):
    for a in (1, 4):
        learner = fp.BetaBernoulli(a, a).update(tosses[:seen])
        fp.plot.prior_and_posterior(learner, label=f"Beta({a}, {a})", ax=ax)
        print(f"After {seen} tosses, the Beta({a}, {a}) learner expects heads with chance {learner.mean():.3f}")
    ax.set(title=f"Heads: {tosses[:seen].sum()} of {seen}", xlabel="chance of heads")

tosses = [1, 1] + [0] * 8
models = {"fair": fp.Fixed(stats.bernoulli(0.5)).update(tosses), "bent": fp.BetaBernoulli(1, 1).update(tosses)}
comparison = fp.compare(models, prior=[0.8, 0.2])
print(f"Two heads in ten: fair {comparison.probabilities['fair']:.3f}, heads next {comparison.predictive().mean():.3f}")
fp.plot.model_probabilities(comparison, ax=verdict).set_title("Fair or bent, after 2 heads in 10")
finish("coin")
