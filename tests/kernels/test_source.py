"""Vector loads are unchecked, so inputs are put against unreadable pages: a stray read kills the process."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastprob as fp
from benchmarks import reference


@pytest.fixture
def fenced():
    pages = 8 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + pages):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u1"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_no_read_leaves_the_array(rng, fenced, dtype, order):
    values = fenced.view(dtype)
    values[:] = rng.integers(0, 100, len(values))
    for rows in [*range(1, 20), 127, 128, 129, 137]:
        for columns in range(1, 19):
            for stretch in (values[: rows * columns], values[-rows * columns :]):
                for X in (stretch.reshape((rows, columns), order=order)[::step] for step in (1, -1)):
                    mean, covariance = reference.moments(X.astype(float))
                    assert_allclose(fp.Moments().update(X).cov(ddof=0), covariance, atol=1e-9)
                    grouped = fp.Moments().update(X, by=np.arange(rows) % 2)
                    assert_allclose(grouped.count() @ grouped.mean() / rows, mean)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_no_read_leaves_the_keys(fenced):
    keys = fenced.view(np.int64)
    keys[:] = np.arange(len(keys)) // 3
    for rows in range(1, 140):
        for by in (keys[:rows], keys[-rows:]):
            assert list(fp.Moments().update(np.ones(rows), by=by).keys_) == sorted(set(by))
