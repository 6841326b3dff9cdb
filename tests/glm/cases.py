"""Each family with each link that suits it, beside statsmodels' name for the pair."""

import numpy as np
import pytest
from statsmodels.genmod import families as theirs

import fastprob as fp
from benchmarks.reference.glm import LINKS

_THEIR_LINKS = {
    "identity": theirs.links.Identity,
    "log": theirs.links.Log,
    "logit": theirs.links.Logit,
    "probit": theirs.links.Probit,
    "cloglog": theirs.links.CLogLog,
    "inverse": theirs.links.InversePower,
    "inverse_squared": theirs.links.InverseSquared,
}
_POSITIVE = "log", "identity", "inverse", "inverse_squared"
FAMILIES = {  # ours, theirs given a link, a draw given the means, and the links
    "gaussian": ("gaussian", theirs.Gaussian, lambda rng, mean: rng.normal(mean, 0.1), tuple(_THEIR_LINKS)),
    "binomial": ("binomial", theirs.Binomial, lambda rng, mean: rng.binomial(5, mean) / 5, tuple(_THEIR_LINKS)),
    "poisson": ("poisson", theirs.Poisson, lambda rng, mean: rng.poisson(mean), _POSITIVE),
    "gamma": ("gamma", theirs.Gamma, lambda rng, mean: rng.gamma(3, mean / 3), _POSITIVE),
    "inverse_gaussian": ("inverse_gaussian", theirs.InverseGaussian, lambda rng, mean: rng.wald(mean, 20), _POSITIVE),
    "tweedie": (
        fp.families.Tweedie(1.4),
        lambda link, **more: theirs.Tweedie(link, 1.4, **more),
        lambda rng, mean: rng.gamma(2 * rng.poisson(mean / 2), 1),
        _POSITIVE,
    ),
    "steep_tweedie": (
        fp.families.Tweedie(2.5),
        lambda link, **more: theirs.Tweedie(link, 2.5, **more),
        lambda rng, mean: rng.gamma(3, mean / 3),
        ("log",),
    ),
    "negative_binomial": (
        fp.families.NegativeBinomial(4),
        lambda link, **more: theirs.NegativeBinomial(link, 0.25, **more),
        lambda rng, mean: rng.poisson(rng.gamma(4, mean / 4)),
        _POSITIVE,
    ),
}
every_pair = pytest.mark.parametrize(
    ("name", "link"), [(name, link) for name in FAMILIES for link in FAMILIES[name][3]]
)
every_family = pytest.mark.parametrize("name", FAMILIES)


def their_family(name, link):
    return FAMILIES[name][1](_THEIR_LINKS[link](), check_link=False)


def draw(rng, name, link, rows, features=3):
    """X, y and an offset that y follows. The means stay well inside their range."""
    forward, mean_of, _ = LINKS[link]
    low, high = forward(
        np.array([0.2, 0.6] if name == "binomial" or link in ("logit", "probit", "cloglog") else [3.0, 8])
    )
    X, offset = rng.uniform(-1, 1, (rows, features)), rng.uniform(-0.05, 0.05, rows) * (high - low)
    eta = (low + high) / 2 + X @ np.linspace(1, -0.5, features) * (high - low) / 1.5 / features + offset
    return (
        X * rng.uniform(0.5, 4, features) + rng.uniform(-3, 3, features),
        FAMILIES[name][2](rng, mean_of(eta)),
        offset,
    )
