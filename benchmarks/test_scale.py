"""Fits of files, against only reading them; and of Dask arrays, against dask-glm.

FASTPROB_SCALE_ROWS sets the number of rows in the files, which take 88 bytes each in pytest's temporary folder.
"""

import os
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import fastprob as fp

from . import reference, report
from .jobs import Job, every, named, stacked, table

ROWS = int(float(os.environ.get("FASTPROB_SCALE_ROWS", "1e7")))
SLOPES, GROUP_ROWS, FILE_ROWS = np.linspace(-1, 1, 10), 2**20, 10**7  # a row group is of Arrow's default size


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("parquet"), np.random.default_rng(0)
    schema = pa.schema((name, pa.float64()) for name in [*(f"x{j}" for j in range(len(SLOPES))), "y"])
    for first in range(0, ROWS, FILE_ROWS):
        with pq.ParquetWriter(folder / f"{first:012}.parquet", schema) as writer:
            for start in range(first, stop := min(first + FILE_ROWS, ROWS), GROUP_ROWS):
                X = rng.normal(size=(len(SLOPES), min(GROUP_ROWS, stop - start)))
                writer.write_table(pa.table([*X, SLOPES @ X + rng.normal(size=X.shape[1])], schema=schema))
    yield folder
    shutil.rmtree(folder)


def read(folder):
    return sum(batch.num_rows for batch in ds.dataset(folder).to_batches())


def fit(folder):
    model = fp.LinearRegression().fit(ds.dataset(folder), "y")
    assert np.abs(model.coef_ - SLOPES).max() < 6 / np.sqrt(ROWS)
    return model.n_obs_


@pytest.mark.parametrize("contender", [read, fit])
def test_parquet(benchmark, files, contender):
    assert benchmark.pedantic(contender, (files,), rounds=3, warmup_rounds=1) == ROWS
    name = "fastprob" if contender is fit else "only reading"
    report.note(f"least squares from Parquet, {ROWS:,} x {len(SLOPES)}", name, benchmark.stats.stats.min)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_of_a_parquet_fit(files):
    # getrusage would report the parent's peak, which a child inherits.
    program = f"""
import fastprob, pathlib, pyarrow.dataset
fastprob.LinearRegression().fit(pyarrow.dataset.dataset({str(files)!r}), "y")
print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
    peak = 1024 * int(subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True).stdout)
    report.remark(f"Peak memory of a process that fits {ROWS:,} rows of Parquet", f"{peak / 1e6:.0f} MB")
    assert peak < 1e9


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # the scheduler's status pages
    with LocalCluster(**options, scheduler_kwargs=local) as cluster, Client(cluster) as client:
        yield client


def on_workers(data, X):
    """Eight partitions, held in the workers' memory."""
    import dask.array as da
    from distributed import get_client, wait

    def spread(values):
        parts = np.array_split(values, 8)
        futures = get_client().scatter(parts, hash=False)
        blocks = [da.from_delayed(future, part.shape, part.dtype) for future, part in zip(futures, parts, strict=True)]
        wait(array := da.concatenate(blocks).persist())
        return array

    return spread(X), spread(data.y)


def fastprob(data):
    X, y = on_workers(data, data.X)
    return lambda: np.append((model := fp.LogisticRegression(C=np.inf).fit(X, y)).coef_, model.intercept_)


def numpy(data):
    return partial(reference.logistic, *stacked(data, data.X, data.y), 1.0, alpha=0.0)


def dask_glm(solver, **settings):
    def contender(data):
        from dask_glm import algorithms, families

        X, y = on_workers(data, np.c_[data.X, np.ones(len(data.y))])
        return partial(getattr(algorithms, solver), X, y, family=families.Logistic, **settings)

    return contender


RIVALS = {"dask_glm_newton": dask_glm("newton", tol=1e-4), "dask_glm_lbfgs": dask_glm("lbfgs", tol=1e-2)}
JOBS = [
    Job(
        f"Dask logistic {rows:,} x {features}",
        partial(table, rows, features, binary=True),
        named(fastprob, numpy) | RIVALS,
    )
    for rows, features in [(4_000_000, 20)]
]


@every(JOBS)
def test_dask_logistic(race, client, job, contender):
    if contender == "numpy":
        pytest.skip("it gives the answer, but does not run on the cluster")
    race(job, contender)
