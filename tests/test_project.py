import re

import pytest

from tests.helpers import ROOT, python


@pytest.mark.parametrize("page", ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))])
def test_the_manuals_examples_run_and_its_links_exist(page, tmp_path):
    text = (ROOT / page).read_text()
    for link in re.findall(r"\]\(([\w/.-]+\.md)", text):
        assert (ROOT / page).parent.joinpath(link).exists(), link
    if examples := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        python("-c", "\n".join(examples), cwd=tmp_path)


def test_the_flights_demo_agrees_with_scikit_learn():
    output = python("examples/flights.py")
    differences = [float(value) for value in re.findall(r"largest difference (\S+)", output)]
    assert len(differences) == 2
    assert max(differences) < 1e-5
    assert "not_converged" not in output


def test_the_bandit_learns_and_recovers_from_a_change():
    regrets = [float(value) for value in re.findall(r"regret (\S+)", python("examples/bandit.py"))]
    random, first, restarted, changed, recovered = regrets
    assert max(first, restarted, recovered) < random / 4
    assert recovered < changed


def test_the_flight_stream_beats_the_base_rate_and_equals_a_batch():
    output = python("examples/flight_stream.py")
    own, pooled = (float(value) for value in re.findall(r"Brier score (\S+)", output))
    assert own < pooled
    assert float(re.search(r"largest difference (\S+)", output)[1]) < 1e-9


def test_importing_loads_nothing_heavy():
    program = "import sys, fastprob; print(sorted({'numba', 'sklearn', 'pandas', 'scipy'} & set(sys.modules)))"
    assert python("-c", program) == "[]\n"


def test_kernels_never_import_the_api():
    sources = [path.read_text() for path in ROOT.glob("kernels/**/*.py")]
    assert sources
    assert not any(re.search(r"(from|import) fastprob\b", source) for source in sources)
