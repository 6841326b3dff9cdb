import re

from tests.helpers import python


def test_partial_pooling_predicts_late_flights_best():
    output = python("examples/pooling.py")
    shared, own, partial = (float(value) for value in re.findall(r"log loss (\S+)", output))
    assert partial <= 0.465 < shared < own
    assert float(re.search(r"by at most (\S+)", output)[1]) < 1e-6
