import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastprob as fp

A, B, C = {"a"}, {"b"}, {"c"}


def test_beliefs_that_do_not_add_up():
    book = fp.dutch_book({"A": A, "B": B, "either": A | B}, {"either": 0.6, "A": 0.3, "B": 0.2})
    assert not book.coherent
    assert book.stakes == pytest.approx({"A": -1, "B": -1, "either": 1})
    assert book.gains == pytest.approx({"a": -0.1, "b": -0.1, ...: -0.1})
    assert book.sure_loss == pytest.approx(0.1)
    assert fp.dutch_book([A, B, A | B], [0.3, 0.2, 0.5]).distribution == pytest.approx({"a": 0.3, "b": 0.2, ...: 0.5})


def test_anything_else_may_happen_unless_the_outcomes_are_given():
    assert fp.dutch_book([A, B], [0.4, 0.4]).coherent
    assert fp.dutch_book([A, B], [0.4, 0.4], outcomes="ab").sure_loss == pytest.approx(0.2)
    assert not fp.dutch_book([(True, False), (False, True)], [0.4, 0.4]).coherent


def test_random_beliefs_come_with_a_proof_either_way(rng):
    verdicts = set()
    for trial in range(40):
        happens, stands = rng.random((2, 7, 6)) < 0.6
        stands[0], stands[:, 0], truth = True, True, rng.dirichlet(np.ones(6))
        beliefs = (happens & stands) @ truth / (stands @ truth) + trial % 2 * rng.normal(0, 0.05, 7)
        book = fp.dutch_book(list(zip(happens, stands, strict=True)), beliefs)
        verdicts.add(book.coherent)
        if book.coherent:
            chances = np.array(list(book.distribution.values()))
            assert_allclose((happens & stands) @ chances / (stands @ chances), beliefs, atol=1e-7)
        else:
            assert trial % 2
            gains = book.stakes @ (stands * (happens - beliefs[:, None]))
            assert (gains[stands[book.stakes != 0].any(axis=0)] <= -book.sure_loss + 1e-12).all()
    assert verdicts == {True, False}


@pytest.mark.parametrize("chance", [0, 1e-8, 0.5])
def test_an_unlikely_condition_does_not_excuse_its_beliefs(chance):
    events = [A | B, (A, A | B), (B, A | B)]
    assert fp.dutch_book(events, [chance, 0.7, 0.3]).coherent
    assert not fp.dutch_book(events, [chance, 0.7, 0.31]).coherent


def test_bets_that_are_all_called_off_lose_nothing():
    book = fp.dutch_book([(A, A | B), (B, A | B)], [0.7, 0.7], outcomes="abc")
    assert book.gains == pytest.approx({"a": -0.4, "b": -0.4, "c": 0})


def test_conditions_get_probability_where_they_can():
    chances = fp.dutch_book([(A, A | B), (C, C | {"d"})], [0.25, 0.5]).distribution
    assert chances == pytest.approx({"a": 0.125, "b": 0.375, "c": 0.25, "d": 0.25, ...: 0})


def test_rounding_is_forgiven_but_a_small_error_is_not():
    assert fp.dutch_book([A, B, A | B], [0.1, 0.2, 0.3 + 5e-10]).coherent
    assert not fp.dutch_book([A, B, A | B], [0.1, 0.2, 0.3 + 1e-7]).coherent
    assert fp.dutch_book([A], [1.2]).sure_loss == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("events", "beliefs", "outcomes", "message"),
    [
        ([], [], None, "empty"),
        ([A], [0.1, 0.2], None, "each of the 1"),
        ([A], [np.nan], None, "finite"),
        ({"A": A}, {"B": 1}, None, "beliefs names"),
        ([A], [0.1], "bc", "'a', which is not among"),
        ([A], [0.1], "aa", "each once"),
        ([A, [1, 0]], [0.1, 0.2], None, "all sets or all rows"),
        ([[1, 0], [1, 2]], [0.1, 0.2], None, "Event 1 must be"),
        (["rain"], [0.1], None, "Event 0 must be"),
        ([(A, set())], [0.1], None, "holds in no outcome"),
    ],
)
def test_bad_input(events, beliefs, outcomes, message):
    with pytest.raises(ValueError, match=message):
        fp.dutch_book(events, beliefs, outcomes=outcomes)


@pytest.mark.parametrize("tiny", [1e-12, 1e-10, 5e-10, 1e-9, 2e-9, 1e-8])
def test_a_tiny_belief_is_coherent(tiny):
    book = fp.dutch_book([A, B, A | B], [tiny, 0.5, 0.5 + tiny])
    assert book.distribution == pytest.approx({"a": tiny, "b": 0.5, ...: 0.5}, abs=2e-8)


def test_series_must_list_the_outcomes_in_one_order():
    rain = pd.Series({"wet": True, "dry": False})
    assert fp.dutch_book([rain, ~rain], [0.3, 0.7]).coherent
    with pytest.raises(ValueError, match="does not line up"):
        fp.dutch_book([rain, rain[::-1]], [0.3, 0.7])
    with pytest.raises(ValueError, match="in the order"):
        fp.dutch_book([rain], [0.3], outcomes=["dry", "wet"])
