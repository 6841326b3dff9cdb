import ast
import importlib.util
import re
import runpy

import numpy as np
import pytest

import fastprob as fp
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


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("coin", lambda n: n[-2:] == pytest.approx([2 / 3, 5 / 12], abs=0.01)),
        ("polynomial", lambda n: n[0] == 3 and n[2] > n[4] > n[6]),
        ("two_humps", lambda n: n[0] > 1.5 * n[1] and n[2] < 0.1 and n[3] < 25),
        ("outliers", lambda n: abs(n[0] - 0.5) > 0.2 and abs(n[3] - 0.5) < 0.02),
        ("kernel_features", lambda n: n[0] < 1e-3),
        ("insurance", lambda n: abs(n[-2] - 1) < 0.01 and n[-1] < 0.05),
        ("gallery", lambda n: not n),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_examples_make_their_point_and_their_picture(name, holds, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [name, str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert holds([float(number) for number in re.findall(r"-?\d[\d.]*(?:e-\d+)?", capsys.readouterr().out)])
    assert (tmp_path / f"{name}.png").stat().st_size > 5000
    assert f"images/{name}.png" in "".join(page.read_text() for page in ROOT.glob("docs/*.md"))


def test_the_api_reference_lists_every_public_name():
    assert set(dir(fp)) <= set(re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE))


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize(
    "row", re.findall(r"^\| `(.+)` \| ((?:yes|no) .*) \|$", (ROOT / "docs/models.md").read_text(), re.M)
)
def test_the_table_of_what_combines(rng, row):
    X, y, by = rng.normal(size=(200, 2)), rng.integers(0, 2, 200), np.arange(200) % 4
    names = {name: getattr(fp, name) for name in fp.__all__} | vars(fp.priors) | vars(fp.families)

    def works(use):
        try:
            use(eval(row[0], names))
        except (ValueError, AttributeError):
            return "no"
        return "yes"

    uses = [
        lambda model: model.partial_fit(X, y, by=by),
        lambda model: model.set_params(decay=0.99).fit(X, y, by=by),
        lambda model: model.set_params(cov_type="HC1").fit(X, y, by=by),
        lambda model: model.set_params(pooling="partial").fit(X, y, by=by),
        lambda model: model.fit(X, y, by=by).log_evidence(),
        lambda model: model.fit(X, np.c_[y, y[::-1]], by=by),
    ]
    assert " | ".join(map(works, uses)) == row[1]


def test_importing_loads_nothing_heavy():
    program = "import sys, fastprob; print(sorted({'numba', 'sklearn', 'pandas', 'scipy'} & set(sys.modules)))"
    assert python("-c", program) == "[]\n"


def imports_of(folder, root):
    """The project's modules that the modules in a folder import, wherever in them they do so."""
    found = set()
    for path in (root / folder).rglob("*.py"):
        package = ".".join(path.relative_to(root).parts[:-1])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                found |= {module} if "." in module else {f"{module}.{alias.name}" for alias in node.names}
    return {name for name in found if name.startswith("fastprob")}


def test_imports_run_from_models_to_data_to_kernels():
    assert {name.split(".")[0] for name in imports_of("fastprob_kernels", ROOT / "kernels")} == {"fastprob_kernels"}
    beyond = {name for name in imports_of("fastprob/data", ROOT) if not name.startswith(("fastprob.data", "fastprob_"))}
    assert beyond == {"fastprob.parallel", "fastprob.partitions.kinds"}
    for name in (*beyond, "fastprob.blas"):  # these stand alone
        source = (ROOT / f"{name.replace('.', '/')}.py").read_text()
        assert not re.search(r"^ *(from|import) (\.(?!blas )|fastprob)", source, re.M)
