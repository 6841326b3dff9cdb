"""Long streams and long calls."""

import _thread
import copy
import gc
import itertools
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob import parallel
from fastprob.priors import Gaussian
from tests.helpers import classification, regression, terms


def stream(passes):
    """Learn the same 1,000 events again and again. Returns the memory gained, and errors against the exact answers."""
    rng, prior = np.random.default_rng(0), Gaussian()
    X, y = regression(rng, 1000, 3)
    X += 1e6
    events = list(zip(X, y.tolist(), (np.arange(1000) % 4).tolist(), strict=True))
    moments, bayes = fp.Moments(), fp.BayesianLinearRegression(prior, 1.0)

    def learn(count):
        for _ in range(count):
            for x, target, key in events:
                moments.learn_one(x, key)
                bayes.learn_one(x, target, key)
            bayes.predict_one(x, key)

    learn(2)
    before = sys.getallocatedblocks()
    learn(passes - 2)
    gained, arguments = sys.getallocatedblocks() - before, (np.full(1000, passes), np.arange(1000) % 4)
    exact, batch = fp.Moments().update(X, *arguments), fp.BayesianLinearRegression(prior, 1.0).fit(X, y, *arguments)
    assert_array_equal(moments.count(), exact.count())
    pairs = (moments.mean(), exact.mean()), (moments.cov(), exact.cov()), (bayes.coef_, batch.coef_)
    return gained, [np.abs(ours - truth).max() / np.abs(truth).max() for ours, truth in pairs]


def test_a_long_stream_neither_grows_nor_drifts():
    gained, errors = stream(300)
    assert gained < 100
    assert max(errors) < 1e-12


STREAMS = {
    "moments": (fp.Moments, lambda model: model.mean()),
    "ridge": (fp.Ridge, terms),
    "bayesian": (lambda: fp.BayesianLinearRegression(Gaussian(), 1.0), terms),
    "logistic": (fp.LogisticRegression, None),  # its answers depend on the order of the rows
    "coin": (fp.BetaBernoulli, lambda model: model.mean()),
}


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.usefixtures("eager_switching")
@pytest.mark.parametrize("name", STREAMS)
def test_events_batches_and_saves_from_many_threads_lose_nothing(rng, name, tmp_path):
    (X, y), by, (make, answers) = classification(rng, 2400, 2), np.arange(2400) // 5 % 60, STREAMS[name]
    columns = {"moments": (X,), "coin": (y,)}.get(name, (X, y))

    def add(model, rows):
        (model.update if len(columns) == 1 else model.partial_fit)(*(part[rows] for part in columns), by=by[rows])
        return model

    def work(number):
        rows = range(40 * number, 40 * number + 40)
        if number % 3 == 0:
            add(shared, rows).save(tmp_path / "model")
        else:
            for row in rows:
                shared.learn_one(*(part[row] for part in columns), int(by[row]))

    shared = add(make(), range(40))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(1, 60)))
    assert_array_equal(shared.count() if len(columns) == 1 else shared.n_obs_, [40] * 60)
    assert type(fp.load(tmp_path / "model")) is type(shared)
    if answers:
        assert_allclose(answers(shared), answers(add(make(), slice(None))), atol=1e-12)


def test_separate_fits_in_many_threads_share_the_pool(rng):
    fp.set_num_threads(3)
    X, y = classification(rng, 60_000, 8)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: fp.LogisticRegression().fit(X, y).coef_, range(8)))
    assert_array_equal(fits, [fp.LogisticRegression().fit(X, y).coef_] * 8)


def test_spawned_workers_learn_parts_that_merge(rng):
    """joblib starts new interpreters, and gives them large arrays as read-only maps of a file."""
    X = rng.normal(size=(200_000, 3))
    parts = joblib.Parallel(2)(joblib.delayed(fp.Moments().update)(part) for part in np.split(X, 2))
    assert_allclose(parts[0].merge(parts[1]).cov(), np.cov(X.T), atol=1e-12)


def test_ctrl_c_does_not_wait_for_a_lengthy_kernel_whose_input_stays_alive(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, ended, watched = threading.Event(), threading.Event(), []

    def kernel(_):
        _thread.interrupt_main()
        released.wait(60)
        ended.set()
        return 0

    def fit():
        rows = np.ones(3)  # known to the kernel by its address alone
        watched.append(weakref.ref(rows))
        parallel.share(kernel, (np.empty(1),), (), 1e9)

    with suppress(KeyboardInterrupt):
        fit()
    gc.collect()
    assert not ended.is_set()
    assert watched[0]() is not None
    released.set()


def test_a_lengthy_kernel_leaves_nothing_alive_and_passes_on_its_error():
    rows = np.ones(2)
    watched = weakref.ref(rows)
    gc.disable()
    try:
        assert parallel.share(len, (rows,), (), 1e9) == 2
        del rows
        for thread in threading.enumerate():
            if thread.name == "fastprob":
                thread.join()
        assert watched() is None
    finally:
        gc.enable()
    with pytest.raises(ZeroDivisionError):
        parallel.share(lambda _: 1 // 0, (np.ones(2),), (), 1e9)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (fp.Ridge(), "partial_fit"),
        (fp.Lasso(0.01), "fit"),
        (fp.RidgeCV(), "fit"),
        (fp.LassoCV(alphas=3), "fit"),
        (fp.LinearRegression(pooling="partial"), "partial_fit"),
        (fp.GLM(pooling="partial"), "fit"),
        (fp.GLM("poisson"), "fit"),
        (fp.LogisticRegression(), "partial_fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_interrupt_in_any_pass_leaves_the_model_before_or_after_the_call(rng, model, method, monkeypatch):
    X, y = classification(rng, 3000, 3)
    table = pd.DataFrame(X).assign(level=pd.Categorical(np.arange(3000) % 70))
    by = "level" if getattr(model, "pooling", None) == "partial" else None
    before, run_each = model.fit(table[:1500], y[:1500], by=by), parallel.run_each
    monkeypatch.setattr(parallel, "WORTH_SHARING", 0.0)
    monkeypatch.setattr(parallel, "_LENGTHY", 0.0)
    expected = [terms(before).tolist(), terms(getattr(copy.deepcopy(before), method)(table, y, by=by)).tolist()]

    def interrupted(*arguments):
        results = run_each(*arguments)
        if next(passes) == 0:
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr(parallel, "run_each", interrupted)
    for last in itertools.count():
        passes, model = itertools.count(-last), copy.deepcopy(before)
        with suppress(KeyboardInterrupt):
            getattr(model, method)(table, y, by=by)
            break
        assert terms(model).tolist() in expected
    assert last > 0
