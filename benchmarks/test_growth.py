"""How time and memory grow with the job, what a second thread gives, and what starting up costs."""

import os
import subprocess
import sys
import time
import timeit
import tracemalloc
from functools import partial

import pytest

import fastprob as fp

from . import report
from .jobs import table

FITS = {
    "ridge x 32": (fp.Ridge, lambda size: table(200_000 * size, 32)),
    "ridge x 200": (fp.Ridge, lambda size: table(15_000 * size, 200)),
    "logistic x 32": (fp.LogisticRegression, lambda size: table(100_000 * size, 32, binary=True)),
    "ridge, groups of 40 x 5": (fp.Ridge, lambda size: table(800_000 * size, 5, groups=20_000 * size)),
    "ridge, shuffled groups": (fp.Ridge, lambda size: table(400_000 * size, 5, groups=10_000 * size, shuffled=True)),
    "logistic, groups of 100 x 8": (
        fp.LogisticRegression,
        lambda size: table(400_000 * size, 8, binary=True, groups=4000 * size),
    ),
}


def seconds(call):
    return min(timeit.repeat(call, number=1, repeat=6))


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("name", FITS)
def test_growth(name):
    model, make = FITS[name]
    small, large = (partial(lambda data: model().fit(data.X, data.y, by=data.by), make(size)) for size in (1, 10))
    growth, threads = (together := seconds(large)) / seconds(small), fp.get_num_threads()
    fp.set_num_threads(1)
    gain = seconds(large) / together
    fp.set_num_threads(None)
    memory = peak_bytes(large) / peak_bytes(small)
    report.remark(
        name,
        f"10x the rows take {growth:.1f}x the time and {memory:.1f}x the memory; {threads} threads give {gain:.2f}x",
    )


def run(program, **environment):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | environment)
    return time.perf_counter() - start


def test_import():
    extra = min(run("import fastprob") for _ in range(3)) - min(run("") for _ in range(3))
    report.remark("import fastprob", f"{max(extra, 0):.2f} s")


@pytest.mark.parametrize(
    ("model", "rows"), [("Ridge", 1000), ("LogisticRegression", 1000), ("LogisticRegression", 10**5)]
)
def test_first_fit(model, rows, tmp_path):
    program = f"import numpy; X = numpy.random.rand({rows}, 6); {model}().fit(X[:, 1:], X[:, 0] > 0.5)"
    ours, theirs = (f"from {module} import {model}; {program}" for module in ("fastprob", "sklearn.linear_model"))
    cold, warm = (run(ours, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    report.remark(
        f"A new process's first {model}, {rows:,} rows",
        f"{cold:.1f} s with an empty cache, then {warm:.1f} s; scikit-learn {min(run(theirs) for _ in range(2)):.1f} s",
    )
