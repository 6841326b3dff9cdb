import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastprob as fp


class Triangle(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * x


@pytest.mark.parametrize(
    "distribution", [stats.poisson(2.5), stats.t(3, 1, scale=2), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.3, 0.5]))]
)
def test_batches_events_merges_and_files_agree_with_scipy(distribution, rng, tmp_path):
    x, keys = rng.integers(0, 3, 30), rng.choice(["007", "7"], 30)
    logs = distribution.logpmf(x) if hasattr(distribution, "pmf") else distribution.logpdf(x)
    events = fp.Fixed(distribution)
    for value, key in zip(x[:10], keys[:10], strict=True):
        events.learn_one(value, key)
    events.save(tmp_path / "model")
    rest = pickle.loads(pickle.dumps(fp.Fixed(distribution).update(x[10:], by=keys[10:])))
    for model in (fp.load(tmp_path / "model").merge(rest), fp.Fixed(distribution).update(x, by=keys)):
        assert_allclose(model.log_evidence(), [logs[keys == key].sum() for key in ("007", "7")])
        assert model.count().sum() == 30
    assert fp.Fixed(distribution).update(x, sample_weight=2).log_evidence() == pytest.approx(2 * logs.sum())


def test_an_impossible_observation_rules_out_its_key_alone():
    model = fp.Fixed(stats.bernoulli(1.0)).update([1, 0, 0, 1], [1, 1, 0, 1], by=["a", "b", "c", "c"])
    assert_array_equal(model.log_evidence(), [0, -np.inf, 0])
    assert model.learn_one(0, "a").log_evidence(keys="a") == -np.inf
    assert fp.Fixed(stats.gamma(0.5)).update([0.0]).log_evidence() == np.inf


def test_only_equal_distributions_merge():
    assert fp.Fixed(stats.norm(0, 2)).update([1]).merge(fp.Fixed(stats.norm(scale=2.0)).update([1])).count() == 2
    with pytest.raises(ValueError, match="different distribution"):
        fp.Fixed(stats.norm(0, 2)).merge(fp.Fixed(stats.norm(0, 3)))


def test_a_distribution_with_no_name_pickles_but_is_not_saved(tmp_path):
    model = fp.Fixed(Triangle(a=0, b=1, name="norm")()).update([0.25])
    assert pickle.loads(pickle.dumps(model)).log_evidence() == model.log_evidence() == pytest.approx(np.log(0.5))
    assert model.merge(model).count() == 2
    with pytest.raises(ValueError, match="has by name"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (stats.bernoulli, "frozen"),
        (stats.multivariate_normal([0, 0]), "one number"),
        (("describe", {"a": [1]}), "frozen"),
        (stats.norm([0, 1]), "single"),
        (stats.bernoulli(2), "does not allow"),
        (stats.poisson(1, loc=0.5), "whole numbers"),
    ],
)
def test_bad_distributions(distribution, message):
    with pytest.raises(ValueError, match=message):
        fp.Fixed(distribution)
