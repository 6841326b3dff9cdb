import os

import numpy as np
import pytest

import fastprob as fp

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    fp.set_num_threads(None)
