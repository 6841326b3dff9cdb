"""The flights replayed as a stream: for each aircraft, predict whether the next flight is late, then learn from it."""

import time

import numpy as np
import pandas as pd
from flight_data import load_flights

import fastprob as fp

if __name__ == "__main__":
    flights = load_flights()
    flights = flights.assign(departure=pd.to_datetime(flights.time_hour)).sort_values("departure", kind="stable")
    past, future = flights[flights.month < 10], flights[flights.month >= 10]

    # The fleet's first nine months give the prior. A day at a time, each aircraft's own record then adds to it.
    fleet = fp.BetaBernoulli().update(past.late, by=past.tailnum).fit_prior()
    lateness = fp.BetaBernoulli(fleet.a, fleet.b, half_life="180D").update(
        past.late, by=past.tailnum, time=past.departure
    )
    chances = []
    for _, day in future.groupby(["month", "day"]):
        chances.append(pd.Series(lateness.mean(keys=day.tailnum), day.index))
        lateness.update(day.late, by=day.tailnum, time=day.departure)
    print(f"prior Beta({fleet.a:.1f}, {fleet.b:.1f}); {len(lateness.keys_):,} aircraft")
    print(f"each aircraft's own rate: Brier score {((pd.concat(chances) - future.late) ** 2).mean():.5f}")
    print(f"the fleet's rate:         Brier score {((past.late.mean() - future.late) ** 2).mean():.5f}")

    # Arrival delay from departure delay and distance, an event at a time.
    settings = {
        "prior": fp.priors.Gaussian(mean=[1.0, 0.0], precision=[400.0, 1e5]),
        "intercept_prior": fp.priors.Gaussian(mean=-5.0, precision=0.1),
        "noise_variance": 300.0,
    }
    model, X = fp.BayesianLinearRegression(**settings), flights[["dep_delay", "distance"]].to_numpy(float)
    start, errors = time.perf_counter(), []
    for x, delay, aircraft in zip(X, flights.arr_delay.tolist(), flights.tailnum.tolist(), strict=True):
        errors.append(delay - model.predict_one(x, aircraft))
        model.learn_one(x, delay, aircraft)
    seconds = time.perf_counter() - start
    print(f"{len(errors):,} events in {seconds:.1f} s; typical error {np.median(np.abs(errors)):.1f} minutes")
    batch = fp.BayesianLinearRegression(**settings).fit(X, flights.arr_delay, by=flights.tailnum)
    print(f"largest difference {np.abs(model.coef_ - batch.coef_).max():.1e} from the batch fit")
