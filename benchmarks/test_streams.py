from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd

import fastprob as fp
from examples import bandit

from . import reference
from .jobs import Job, every, frame, table

# Keyed rates


def outcomes(events, keys):
    rng = np.random.default_rng(0)
    by = rng.integers(0, 2**62, keys)[rng.permutation(np.arange(events) % keys)]
    return SimpleNamespace(by=by, x=(rng.random(events) < 0.2).astype(float))


def rates_pandas(data):
    def rates():
        totals = pd.Series(data.x).groupby(data.by).agg(["sum", "size"])
        return ((totals["sum"] + 1) / (totals["size"] + 2)).to_numpy()

    return rates


def rates_polars(data):
    import polars as pl

    events, rate = pl.DataFrame(vars(data)), (pl.col("x").sum() + 1) / (pl.len() + 2)
    return lambda: events.group_by("by").agg(rate).sort("by")["x"].to_numpy()


def coin_events(data):
    events = list(zip(data.x.astype(int).tolist(), data.by.tolist(), strict=True))

    def learn():
        model = fp.BetaBernoulli()
        for x, key in events:
            model.learn_one(x, key)
        return model.mean()

    return learn


def coin_events_river(data):
    from collections import defaultdict

    from river.proba import Beta

    events = list(zip(data.x.astype(int).tolist(), data.by.tolist(), strict=True))

    def learn():
        models = defaultdict(Beta)
        for x, key in events:
            models[key].update(x)
        return [model.alpha / (model.alpha + model.beta) for _, model in sorted(models.items())]

    return learn


def coin_events_numpy(data):
    events = list(zip(data.x.astype(int).tolist(), data.by.tolist(), strict=True))

    def learn():
        slots = {key: slot for slot, key in enumerate(np.unique(data.by).tolist())}
        counts = np.ones((len(slots), 2))
        for x, key in events:
            counts[slots[key], x] += 1
        return counts[:, 1] / counts.sum(axis=1)

    return learn


# Regression by events


def one_step_ahead(model, rows, targets):
    predictions = []
    for x, y in zip(rows, targets, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions


def events(data):
    rows, targets = list(data.X), data.y.tolist()
    return lambda: one_step_ahead(
        fp.BayesianLinearRegression(fp.priors.Gaussian(), 1.0, fit_intercept=False), rows, targets
    )


def events_river(data):
    from river.linear_model import BayesianLinearRegression

    rows, targets = [dict(enumerate(x)) for x in data.X.tolist()], data.y.tolist()
    return lambda: one_step_ahead(BayesianLinearRegression(alpha=1, beta=1), rows, targets)


# The example's bandit. Each pull is drawn, but the arms are updated in turn, so that all contenders learn the same.


def pulls(data):
    def play():
        model, rng = bandit.new_model(), np.random.default_rng(0)
        for step, (context, reward) in enumerate(zip(data.X, data.y.tolist(), strict=True)):
            bandit.pull(model, context, rng)
            model.learn_one(context, reward, bandit.ARMS[step % len(bandit.ARMS)])
        return model.coef_

    return play


def pulls_numpy(data):
    Z, arms = np.column_stack([data.X, np.ones(len(data.y))]), len(bandit.ARMS)

    def play():
        grams, sums, rng = np.zeros((arms, *Z.shape[1:] * 2)), np.zeros((arms, Z.shape[1], 1)), np.random.default_rng(0)
        for step, (z, reward) in enumerate(zip(Z, data.y, strict=True)):
            precisions = grams + np.eye(len(z))
            noise = np.linalg.cholesky(precisions) @ rng.standard_normal(sums.shape)
            (z @ np.linalg.solve(precisions, sums + noise)).argmax()
            grams[step % arms] = 0.995 * grams[step % arms] + np.outer(z, z) / bandit.NOISE**2
            sums[step % arms, :, 0] = 0.995 * sums[step % arms, :, 0] + z * reward / bandit.NOISE**2
        return np.linalg.solve(grams + np.eye(Z.shape[1]), sums)[:, :-1, 0]

    return play


def pulls_bayesianbandits(data):
    import bayesianbandits as bb

    Z = np.column_stack([data.X, np.ones(len(data.y))])

    def play():
        options = {"alpha": 1.0, "beta": bandit.NOISE**-2, "forgetting": bb.StabilizedForgetting(0.995)}
        arms = [bb.Arm(arm, learner=bb.NormalRegressor(**options)) for arm in bandit.ARMS]
        agent = bb.ContextualAgent(arms, bb.ThompsonSampling(), random_seed=0)
        for step in range(len(Z)):
            agent.pull(Z[step : step + 1])
            agent.select_for_update(bandit.ARMS[step % len(arms)]).update(Z[step : step + 1], data.y[step : step + 1])
        return [arm.learner.coef_[:-1] for arm in arms]

    return play


# Windows, compared at their last rows.


def windows(window):
    def fastprob(data):
        def fit():
            path = fp.rolling_regression(data.X, data.y, window)
            return np.column_stack([path.coef[-9:], path.intercept[-9:]])

        return fit

    def polars_ols(data):
        import polars as pl
        import polars_ols  # noqa: F401

        (columns, names), model = frame(data), pl.col("y").least_squares
        fit = partial(model.rolling_ols, window_size=window) if window else model.expanding_ols
        return lambda: (
            columns.select(fit(*names, add_intercept=True, mode="coefficients")).to_series()[-9:].struct.unnest()
        )

    return {
        "fastprob": fastprob,
        "polars_ols": polars_ols,
        "numpy": lambda data: lambda: reference.rolling(data.X, data.y, window)[-9:],
    }


RATES = {
    "fastprob": lambda data: lambda: fp.BetaBernoulli().update(data.x, by=data.by).mean(),
    "numpy": lambda data: lambda: reference.keyed_rates(data.x, data.by),
    "pandas": rates_pandas,
    "polars": rates_polars,
}
COINS = {"fastprob": coin_events, "numpy": coin_events_numpy, "river": coin_events_river}
EVENTS = {
    "fastprob": events,
    "river": events_river,
    "numpy": lambda data: partial(reference.predict_then_learn, list(data.X), data.y.tolist()),
}
PULLS = {"fastprob": pulls, "numpy": pulls_numpy, "bayesianbandits": pulls_bayesianbandits}


@every(
    [
        Job("keyed rates, 10M events on 100k keys", partial(outcomes, 10_000_000, 100_000), RATES),
        Job("coin learn_one, 2M events on 100 keys", partial(outcomes, 2_000_000, 100), COINS),
        Job("coin learn_one, 2M events on 20k keys", partial(outcomes, 2_000_000, 20_000), COINS),
        Job("predict and learn 5k events x 8", partial(table, 5000, 8), EVENTS),
        Job("predict and learn 5k events x 32", partial(table, 5000, 32), EVENTS),
        Job("bandit, 1k pulls and updates, 5 arms x 8", partial(table, 1000, bandit.FEATURES), PULLS),
        Job("rolling 1M x 5, window 250", partial(table, 1_000_000, 5), windows(250)),
        Job("rolling 1M x 5, window 100k", partial(table, 1_000_000, 5), windows(100_000)),
        Job("expanding 1M x 5", partial(table, 1_000_000, 5), windows(None)),
    ]
)
def test_streams(race, job, contender):
    race(job, contender)
