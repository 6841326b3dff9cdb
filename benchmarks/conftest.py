"""Each test times one contender at one job. The summary gives fastprob's lead over the rest, job by job."""

import time
import warnings
from collections import defaultdict

import numpy as np
import pytest

from . import report

_best, _work = defaultdict(dict), {}


@pytest.fixture
def race(benchmark):
    def run(job, contender):
        ours = contender.startswith("fastprob")
        with warnings.catch_warnings(action="ignore"):
            try:
                call = job.contenders[contender](job.data)
            except ImportError as error:
                pytest.skip(f"{error.name} is not installed")
            time.sleep(0.1)  # lets the last contender's threads stop spinning
            start, answer = time.perf_counter(), call()
            seconds = time.perf_counter() - start
            if contender == "numpy":
                job.truth = np.asarray(answer)
            error = np.abs(np.reshape(answer, job.truth.shape) - job.truth).max() / np.abs(job.truth).max()
            if not (ours or error < 1e-3):
                pytest.skip(f"{contender} is wrong by {error:.0e}")
            assert not ours or error < 1e-7
            benchmark.group, benchmark.extra_info["error"] = job.name, float(error)
            # A slow call is timed twice in all, unless its first time may have been spent compiling.
            least = 3 if seconds < 1 or ours else 1
            benchmark.pedantic(call, rounds=int(np.clip(0.3 / seconds, least, 500)))
        if benchmark.stats:
            _best[job.name][contender], _work[job.name] = min(benchmark.stats.stats.min, seconds), job.work(job.data)

    return run


def pytest_terminal_summary(terminalreporter):
    if _best:
        terminalreporter.section("best times")
        terminalreporter.line(report.write(_best, _work))
