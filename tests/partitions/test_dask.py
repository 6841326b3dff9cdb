import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import fastprob as fp
from tests.partitions.cases import CASES, ONE_PASS, assert_same_fit, table

TABLE = table()
X, Y = TABLE[["a", "b"]].to_numpy(), TABLE.binary.to_numpy()


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # the scheduler's status pages
    with LocalCluster(**options, scheduler_kwargs=local) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler="distributed"), cluster.as_current():
        yield cluster


@pytest.mark.parametrize("name", [*ONE_PASS, "formula", "HC3", "three classes", "poisson", "keyed clusters", "gamma"])
def test_a_dataframe_on_two_workers_gives_the_fit_in_memory(client, name):
    make, columns, roles = CASES[name]
    assert_same_fit(make().fit(dd.from_pandas(TABLE[columns], 10), **roles), make().fit(TABLE[columns], **roles))


def test_streams_on_two_workers(client):
    frame = TABLE[["binary", "shop"]]
    for model in (fp.BetaBernoulli, fp.Moments):
        whole = model(decay=0.99).update(frame, by="shop")
        parts = model(decay=0.99).update(frame[:9], by="shop").update(dd.from_pandas(frame[9:], 70), by="shop")
        assert_allclose(parts.var(), whole.var(), 1e-10)


def test_rows_are_reduced_on_the_workers(client):
    home = os.getpid()

    class Remote(fp.BetaBernoulli):
        def in_support(self, x):
            return os.getpid() != home

    assert Remote().update(da.from_array(Y, 200)).mean() == fp.BetaBernoulli().update(Y).mean()
    with pytest.raises(ValueError, match="0 or 1"):
        Remote().update(Y)


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
@pytest.mark.parametrize("make", [fp.Ridge, fp.LogisticRegression])
def test_arrays_and_columns_are_aligned(scheduler, make):
    weights, keys, frame = TABLE.weight.to_numpy(), TABLE.key.to_numpy(), dd.from_pandas(TABLE, 6)
    whole = make().fit(X, Y, weights, keys)
    with dask.config.set(scheduler=scheduler):
        arrays = da.from_array(X, (300, 1)), da.from_array(Y, 410), da.from_array(weights), da.from_array(keys, 99)
        assert_same_fit(make().fit(*arrays), whole)
        columns = frame[["a", "b"]], frame.binary, frame.weight, frame.key
        assert_same_fit(make().fit(*(column.to_dask_array() for column in columns)), whole)
        assert_allclose(make().fit(*columns).coef_, whole.coef_, 1e-10)


def test_partitions_may_be_empty():
    frame = dd.from_pandas(TABLE[["a", "level", "real"]].assign(row=TABLE.index), 30)
    late = frame[(frame.row > 420) & (frame.row // 200 != 4)]
    assert_same_fit(fp.Ridge().fit(late, "real"), fp.Ridge().fit(late.compute(), "real"))
    with pytest.raises(ValueError, match="no rows"):
        fp.Ridge().fit(frame[frame.row < 0], "real")


def test_a_task_uses_one_thread():
    seen = set()

    class Watched(fp.BetaBernoulli):
        def in_support(self, x):
            seen.add(fp.get_num_threads())
            return True

    fp.set_num_threads(3)
    Watched().update(da.from_array(Y, 300))
    assert (seen, fp.get_num_threads()) == ({1}, 3)


def test_predictions_are_mapped_over_partitions():
    frame = dd.from_pandas(TABLE[["a", "real"]], 4)
    model = fp.Ridge().fit(frame, "real")
    with pytest.raises(ValueError, match="map_partitions"):
        model.predict(frame)
    assert_allclose(frame.map_partitions(model.predict, meta=np.empty(0)).compute(), model.predict(TABLE))


def test_refusals(client):
    rows, frame = da.from_array(X, 500), dd.from_pandas(TABLE[["a", "real"]], 3)
    for arguments, message in (
        ((rows, Y), "y must be one too"),
        ((X, da.from_array(Y)), "y is lazy data"),
        ((rows, da.from_array(Y[1:])), "y has 1,499 rows, but X has 1,500"),
        ((frame[["a"]], frame.real.repartition(npartitions=2)), "y has 2 partitions, but X has 3"),
        ((frame[["a"]], frame.real[frame.a > 0]), r"In partition 0: y has \d+ rows"),
        ((rows, da.from_array(np.where(np.arange(1500) == 1234, np.inf, Y))), "In partition 2: y .* row 234"),
    ):
        with pytest.raises(ValueError, match=message):
            fp.Ridge().fit(*arguments)


@pytest.mark.parametrize(("make", "reads"), [(fp.LinearRegression, 1), (fp.LogisticRegression, 3)])
def test_a_worker_may_be_killed_during_the_fit(client, make, reads, tmp_path):
    def read(part):
        if 900 in part.index:
            count = len(list(tmp_path.iterdir())) + 1
            (tmp_path / str(count)).touch()
            if count == reads:
                os._exit(1)
        return part

    frame, before = TABLE[["a", "level", "key", "binary"]], set(client.run(os.getpid).values())
    frame = frame.drop(columns="level") if make is fp.LinearRegression else frame
    fitted = make().fit(dd.from_pandas(frame, 20).map_partitions(read, meta=frame[:0]), "binary", by="key")
    assert_same_fit(fitted, make().fit(frame, "binary", by="key"))
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1
