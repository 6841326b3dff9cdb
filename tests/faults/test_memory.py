"""Kernels check no index, so nothing may lead one outside an array."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastprob as fp
from fastprob.data.batch import Batch
from fastprob.rows import Rows
from tests.faults.fenced_calls import CALLS
from tests.helpers import ROOT, python

needs_mprotect = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


@needs_mprotect
def test_no_kernel_reads_outside_its_input():
    assert len(python("-X", "faulthandler", "-m", "tests.faults.fenced_calls").splitlines()) == 2 * len(CALLS)


@needs_mprotect
@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 24)])
def test_the_fence_stops_a_read_one_byte_out(side, offset):
    program = (
        "import ctypes, resource; from tests.faults.fence import Fence;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"x = Fence({side!r})([1.0, 2.0, 3.0]); ctypes.string_at(x.ctypes.data + {offset}, 1)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode < 0


@pytest.mark.parametrize("width", [1, 13, 44, 300])
def test_pieces_cover_their_groups_and_none_is_empty(width):
    """Kernels take a span's first row for their origin."""
    stops = np.cumsum(sizes := np.arange(1, 300_000, 61))
    rows = Rows(Batch(fp.Moments(), np.ones((1, width)), {}, None, True)).regrouped(stops - sizes, stops)
    pieces, counts = rows.pieces()
    assert (pieces.starts < pieces.stops).all()
    assert_array_equal(pieces.starts, np.append(0, pieces.stops[:-1]))
    assert_array_equal(pieces.stops[np.cumsum(counts) - 1], stops)


@pytest.mark.parametrize(
    ("terms", "starts", "message"),
    [
        ([0, 1, 3], [0, 1, 2, 3], "outside its 3 columns"),
        ([0, -5, 2], [0, 1, 2, 3], "outside its 3 columns"),
        ([0, 1, 2], [0, 900, 2, 3], "must not decrease"),
    ],
)
def test_a_malformed_sparse_array_is_refused(terms, starts, message):
    X, y = sparse.csr_array((np.ones(3), terms, starts), (3, 3)), np.arange(3.0)
    model = fp.Ridge().fit(np.eye(3), y)
    for call in (lambda: model.fit(X, y), lambda: model.predict(X)):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_few_very_wide_rows_take_no_gram_matrix(rng, tmp_path):
    fp.Ridge().fit(rng.normal(size=(4, 2_000)), np.arange(4.0)).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 100 * 2_000
