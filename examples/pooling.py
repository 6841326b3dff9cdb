"""Will a flight be late? One model for all aircraft, one for each, and one for each under a learned prior."""

import warnings

import numpy as np
from flight_data import load_flights
from sklearn.metrics import log_loss

import fastprob as fp

FEATURES = ["hour", "distance"]


def chance_of_late(model, train, test, by=None):
    columns = [*FEATURES, by] if by else FEATURES
    return model.fit(train[columns], train.late, by=by).predict_proba(test[columns])[:, 1]


if __name__ == "__main__":
    flights = load_flights()
    train, test = flights[flights.month <= 9], flights[flights.month == 10]
    new = ~test.tailnum.isin(train.tailnum)
    print(f"{len(train):,} flights by {train.tailnum.nunique():,} aircraft from January to September.")
    print(f"{len(test):,} flights in October, {new.sum()} of them by aircraft not seen before.\n")

    shared = chance_of_late(fp.LogisticRegression(C=np.inf), train, test)
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):  # many aircraft have too few flights
        own = chance_of_late(fp.LogisticRegression(C=np.inf, unseen="nan"), train, test, "tailnum")
    model = fp.LogisticRegression(pooling="partial")
    partial = chance_of_late(model, train, test, "tailnum")
    for name, chances in {"one for all": shared, "one each": np.where(new, shared, own), "partial": partial}.items():
        print(f"{name:12} log loss {log_loss(test.late, chances):.4f}")

    print("\nterm            mean   spread among aircraft")
    spreads = np.sqrt(np.diagonal(model.prior_.covariance))
    for term, mean, spread in zip(["intercept", *FEATURES], model.prior_.mean, spreads, strict=True):
        print(f"{term:10} {mean:9.3g} {spread:8.3g}")

    scaled = flights.assign(**(flights[FEATURES] - train[FEATURES].mean()) / train[FEATURES].std())
    again = chance_of_late(model, scaled.loc[train.index], scaled.loc[test.index], "tailnum")
    print(f"\nStandardising the columns changes a probability by at most {np.abs(again - partial).max():.1e}")
