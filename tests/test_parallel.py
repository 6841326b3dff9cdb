import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastprob as fp
from fastprob import parallel
from fastprob_kernels import moments
from tests.helpers import classification, python


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("model", [fp.LinearRegression(), fp.LogisticRegression(np.inf)], ids=["linear", "logistic"])
def test_results_do_not_depend_on_the_thread_count(rng, model):
    by = np.minimum(rng.zipf(1.2, 300_000), 20_000)
    X, y = classification(rng, len(by), 4)
    results = []
    for threads in (1, 2, 7):
        fp.set_num_threads(threads)
        results.append(model.fit(X, y, by=by).summary())
    assert results[0].equals(results[1])
    assert results[0].equals(results[2])


def test_a_giant_group_is_shared_out(rng, monkeypatch):
    by, task_rows, original = np.maximum(np.arange(2_000_000) - 1_990_000, 0), [], moments.reduce_moments

    def counting(starts, stops, *rest):
        task_rows.append((stops - starts).sum())
        return original(starts, stops, *rest)

    monkeypatch.setattr(moments, "reduce_moments", counting)
    fp.set_num_threads(8)
    fp.Moments().update(rng.normal(size=(len(by), 4)), by=by)
    assert sum(task_rows) == len(by)
    assert max(task_rows) < len(by) / 8


def test_small_inputs_skip_the_pool(rng, monkeypatch):
    monkeypatch.setattr(parallel, "_pool", None)
    assert list(fp.Ridge().fit(rng.normal(size=(100, 3)), np.ones(100), by=np.arange(100) % 2).n_obs_) == [50, 50]


def test_an_interrupt_abandons_the_waiting_tasks():
    fp.set_num_threads(2)
    done, interrupted = [], threading.Event()

    def task(number):
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait()
        done.append(number)
        threading.Event().wait(0.05)

    with pytest.raises(KeyboardInterrupt):
        parallel.run_each(task, range(1000))
    assert len(done) < 1000 - 1
    assert parallel.run_each(abs, [-1, -2, -3]) == [1, 2, 3]


def test_threads_sharing_a_model_lose_no_update():
    model = fp.Moments()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: model.update([1.0, 2.0], by=[0, step + 1]), range(400)))
    assert_array_equal(model.count(), [400] + [1] * 400)


def _large_mean(_):
    return fp.Moments().update(np.arange(3e6)).mean()[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_pool():
    fp.set_num_threads(2)
    expected = _large_mean(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(_large_mean, [0]).get(timeout=120) == [expected]


def test_the_default_follows_omp_num_threads():
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    assert python("-c", "import fastprob; print(fastprob.get_num_threads())", env=environment) == "1\n"
