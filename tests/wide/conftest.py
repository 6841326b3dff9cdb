import pytest

from fastprob.wide import choice


@pytest.fixture(autouse=True)
def narrow_counts_as_wide(monkeypatch):
    """So that the fits with a Gram matrix, which these are compared with, are quick."""
    monkeypatch.setattr(choice, "FEWEST_TERMS", 100)
