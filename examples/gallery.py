"""The plots that the other examples do not show."""

import numpy as np
import pandas as pd
from pictures import finish, new_figure

import fastprob as fp

rng = np.random.default_rng(0)
few, many, path, rolling = new_figure(2, 2).ravel()

shop = np.repeat(np.arange(4000), rng.integers(8, 120, 4000))
sales = pd.DataFrame(rng.normal(size=(len(shop), 2)), columns=["price", "adverts"]).assign(shop=shop)
units = sales.price * rng.normal(-2, 0.5, 4000)[shop] + sales.adverts * rng.normal(1, 0.3, 4000)[shop]
units += rng.normal(size=len(shop))
fp.plot.coefficients(fp.LinearRegression().fit(sales[shop < 5], units[shop < 5], by="shop"), ax=few)
fp.plot.coefficients(fp.LinearRegression().fit(sales, units, by="shop"), ax=many)

X = rng.normal(size=(1500, 30)) + rng.normal(size=(1500, 1))
fp.plot.regularisation_path(fp.Lasso(0.1).fit(X[:100], X[:100, :4] @ [3, -2, 1, 1] + rng.normal(size=100)), ax=path)

drifting = X[:, 0] * np.sin(np.arange(1500) / 250) + X[:, 1] * (np.arange(1500) > 800) + rng.normal(size=1500)
fp.plot.rolling_coefficients(fp.rolling_regression(X[:, :2], drifting, window=100), names=["drift", "jump"], ax=rolling)
finish("gallery")
