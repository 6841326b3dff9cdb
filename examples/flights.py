"""A logistic model of lateness for each aircraft, and a linear model of delay for each route."""

import time
import warnings

import numpy as np
from flight_data import load_flights
from sklearn import linear_model

import fastprob as fp

SAMPLE = 200


def report(title, model, rival, table, y, by):
    print(f"\n{title}\n{'=' * len(title)}")
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):  # the counts are printed below
        model.fit(table, y, by=by)  # the first call compiles, or loads what was compiled
        start = time.perf_counter()
        model.fit(table, y, by=by)
        ours = time.perf_counter() - start
    print(model.summary().head(6).to_string(float_format="{:.4g}".format), end="\n\n")
    print(model.diagnostics().status.value_counts().to_string(header=False), end="\n\n")

    # Where the status is not ok there is no single finite answer, so only ok groups can be compared.
    ok = np.flatnonzero(model.status_ == "ok")
    sample = np.random.default_rng(0).choice(ok, min(SAMPLE, len(ok)), replace=False)
    rows, X, target = table.groupby(by).indices, table[model.feature_names_in_].to_numpy(), table[y].to_numpy()
    groups = [(X[rows[key]], target[rows[key]]) for key in model.keys_[sample]]
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        theirs = [np.append(rival.fit(*group).coef_, rival.intercept_) for group in groups]
    each = (time.perf_counter() - start) / len(sample)
    difference = np.abs(np.column_stack([model.coef_, model.intercept_])[sample] - theirs).max()
    count = len(model.keys_)
    print(f"fastprob:     {count:,} models from the table in {ours * 1e3:.1f} ms")
    print(
        f"scikit-learn: {each * 1e3:.2f} ms each on {len(sample)} ok groups: about {each * count * 1e3:,.0f} ms in all"
    )
    print(f"largest difference {difference:.1e} between their coefficients")


if __name__ == "__main__":
    flights = load_flights()
    print(f"{len(flights):,} flights. The first run compiles the kernels, which takes about half a minute.")
    report(
        "15 or more minutes late ~ hour + distance, for each aircraft",
        fp.LogisticRegression(C=np.inf),
        linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10),
        flights[["tailnum", "late", "hour", "distance"]],
        "late",
        "tailnum",
    )
    report(
        "Arrival delay ~ departure delay + hour, for each route",
        fp.LinearRegression(),
        linear_model.LinearRegression(),
        flights[["origin", "dest", "arr_delay", "dep_delay", "hour"]],
        "arr_delay",
        ["origin", "dest"],
    )
