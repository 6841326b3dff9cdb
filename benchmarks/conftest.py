"""Each test times one contender at one job. The summary gives fastprob's lead over the rest, job by job."""

import time
import timeit
import warnings

import numpy as np
import pytest

from . import report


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
            # A rival's slow call is not repeated: warming up could be only a small part of it.
            if seconds < 3 or ours:
                seconds = min(timeit.timeit(call, number=1), seconds) if seconds < 1 else seconds  # now that it is warm
                benchmark.pedantic(call, rounds=int(np.clip(0.3 / seconds, 3 if seconds < 1 or ours else 1, 500)))
                seconds = min(benchmark.stats.stats.min, seconds) if benchmark.stats else seconds
        report.note(job.name, contender, seconds, job.work(job.data))

    return run


def pytest_terminal_summary(terminalreporter):
    if report.FRESH:
        terminalreporter.section("best times")
        terminalreporter.line(report.write())
