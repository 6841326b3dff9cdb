"""Each test times one contender at one job. The summary gives fastprob's lead over the rest, job by job."""

import time
import warnings
from collections import defaultdict

import numpy as np
import pytest

_best = defaultdict(dict)


@pytest.fixture
def race(benchmark):
    def run(job, contender):
        try:
            call = job.contenders[contender](job.data)
        except ImportError as error:
            pytest.skip(f"{error.name} is not installed")
        with warnings.catch_warnings(action="ignore"):
            answer = np.reshape(call(), job.truth.shape)
            error = np.abs(answer - job.truth).max() / np.abs(job.truth).max()
            assert error < (1e-7 if contender.startswith("fastprob") else 1e-3)
            benchmark.group, benchmark.extra_info["error"] = job.name, float(error)
            time.sleep(0.2)  # lets the last contender's threads stop spinning
            benchmark(call)
        if benchmark.stats:
            _best[job.name][contender] = benchmark.stats.stats.min

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("best times")
    for job, times in _best.items():
        rivals = {name: seconds for name, seconds in times.items() if not name.startswith("fastprob")}
        for name in sorted(times.keys() - rivals.keys()) if rivals else ():
            rival = min(rivals, key=rivals.get)
            lead = f"{rivals[rival] / times[name]:6.1f}x {rival} ({rivals[rival] * 1e3:.3f} ms)"
            terminalreporter.line(f"{job:42} {name:16} {times[name] * 1e3:9.3f} ms {lead}")
