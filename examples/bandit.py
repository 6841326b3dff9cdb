"""A contextual bandit by Thompson sampling: two workers learn, checkpoint, merge, and follow a change in the world."""

import tempfile
from pathlib import Path

import numpy as np

import fastprob as fp

ARMS, FEATURES, NOISE = list(range(5)), 8, 0.5


def new_model(decay=0.995):
    """A model for each arm. The prior is proper, so an arm can be drawn before it has ever been pulled."""
    return fp.BayesianLinearRegression(
        prior=fp.priors.Gaussian(mean=np.zeros(FEATURES), precision=1.0),
        intercept_prior=fp.priors.Gaussian(precision=1.0),
        noise_variance=NOISE**2,
        decay=decay,
    )


def pull(model, context, rng):
    slopes, intercepts = model.sample_coef(rng=rng, keys=ARMS, return_intercept=True)
    return ARMS[(slopes @ context + intercepts).argmax()]


def play(model, world, rounds, rng):
    """Returns the mean regret."""
    regret = 0.0
    for context in rng.normal(size=(rounds, FEATURES)):
        arm, rewards = pull(model, context, rng), world @ context
        model.learn_one(context, rewards[arm] + NOISE * rng.normal(), key=arm)
        regret += rewards.max() - rewards[arm]
    return regret / rounds


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    world = rng.normal(size=(len(ARMS), FEATURES)) / 3
    rewards = rng.normal(size=(10_000, FEATURES)) @ world.T
    print(f"choosing at random:       regret {rewards.max(axis=1).mean() - rewards.mean():.3f}")

    first, second = new_model(), new_model()
    print(f"one worker from scratch:  regret {play(first, world, 2000, rng):.3f}")
    play(second, world, 2000, rng)
    with tempfile.TemporaryDirectory() as folder:
        first.save(Path(folder) / "first.fastprob")
        model = fp.load(Path(folder) / "first.fastprob").merge(second)  # the prior counts once
    print(f"restarted and merged:     regret {play(model, world, 2000, rng):.3f}")

    world = world[::-1]
    print(f"just after a change:      regret {play(model, world, 4000, rng):.3f}")
    print(f"once the past has faded:  regret {play(model, world, 4000, rng):.3f}")
