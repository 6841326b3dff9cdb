"""A file whose checksums hold may still be wrong, and `load` must not pass that on to a kernel."""

import zipfile
from collections import Counter

import numpy as np
import pytest

import fastprob as fp
from tests.faults.mutations import SAVED, read, with_value, write
from tests.helpers import python
from tests.saved.models import LEVELS


def edited(name, fields, change, path):
    """Write the saved model with `change` applied to the value, or the array, at these dotted fields."""
    header, members = read(SAVED / f"{name}.fastprob")
    place, node = ("model",), header["model"]
    for field in fields.split("."):
        place += (int(field),) if field.isdigit() else ("dict", [key for key, _ in node["dict"]].index(field), 1)
        node = header
        for step in place:
            node = node[step]
    if isinstance(node, dict) and "array" in node:
        number, dtype, shape = node["array"]
        array = change(np.frombuffer(members[f"arrays/{number}"], dtype).reshape(shape))
        members[f"arrays/{number}"], value = array.tobytes(), {"array": [number, array.dtype.str, array.shape]}
    else:
        value = change(node)
    write(path, with_value(header, place, value), members)
    return path


def reverse(node):
    return {"objects": node["objects"][::-1]}


@pytest.mark.parametrize(
    ("name", "fields", "change", "reason"),
    [
        ("Ridge", "state.keys", reverse, "keys that"),
        ("Ridge", "state.schema.grouped", lambda _: False, "keys that"),
        ("Ridge", "state.schema.names", lambda _: {"tuple": ["u", "v", "key"]}, "3 terms for 2"),
        ("Ridge", "state.schema.features", lambda _: 0, "0 features"),
        ("Ridge-sparse", "state.schema.features", lambda _: 10**9, "1000000000 features"),
        ("BayesianLinearRegression-wide", "state.wide.solutions", lambda a: a[..., :2], "an array of"),
        ("LinearRegression-levels", "state.schema.levels.key", lambda _: {"objects": [*"abc"]}, "6 terms for 5"),
        ("LinearRegression-levels", "state.schema.levels.band", reverse, "levels out of order"),
        ("LinearRegression-levels", "state.schema.contrasts", lambda _: {"tuple": []}, "7 terms for 5"),
        ("LinearRegression-levels", "state.schema.contrasts", lambda _: {"tuple": ["u"]}, "unknown"),
        ("Ridge-formula", "state.schema.formula.terms", lambda terms: terms * 2, "14 terms for 7"),
        ("Ridge-sparse", "state.wide.sample.compressed.1", lambda a: a + 500, "outside its 520 columns"),
        ("Ridge-sparse", "state.wide.sample.compressed.2", lambda a: np.append(a[:-1], 0), "must not decrease"),
        ("Ridge-wide", "state.wide.sample.dense_terms", lambda a: a + 1, "out of order"),
        ("LogisticRegression-sparse", "state.wide.sample.responses", lambda a: a + 1, "a class that"),
        ("LogisticRegression-classes", "state.notes.classes", lambda a: a[:2], "classes that"),
        ("LogisticRegression-pooled", "state.pool.marginals", lambda a: a[:1], "an array of"),
        ("GLM-stream", "state.lines", lambda a: a[:, :-1], "an array of"),
        ("GLM", "state.penalty.rows", lambda a: a[..., :3], "an array of"),
        ("GLM", "state.robust.errors", lambda a: a[:1], "an array of"),
        ("GLM", "state.answers.outcomes", lambda a: a + 9, "unknown status"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parts_that_disagree_are_refused(name, fields, change, reason, tmp_path):
    with pytest.raises(ValueError, match=f"edited is not a fastprob model.*{reason}"):
        fp.load(edited(name, fields, change, tmp_path / "edited"))


@pytest.mark.parametrize(
    "lines",
    [
        {"array": [0, "<f8", [10**6, 10**9]]},
        {"array": [0, "<U1000000000", [1]]},
        {"array": [0, "O", [21]]},
        [{"array": [0, "<f8", [1, 21]]}] * 2,  # many such would take the square of the file's size
    ],
)
def test_a_header_cannot_promise_more_than_the_file_holds(lines, tmp_path):
    header, members = read(SAVED / "ElasticNet.fastprob")
    write(tmp_path / "edited", header | {"model": {"dict": [*header["model"]["dict"], ["more", lines]]}}, members)
    with pytest.raises(ValueError, match="damaged"):
        fp.load(tmp_path / "edited")


def test_a_compressed_file_is_refused(tmp_path):
    with (
        zipfile.ZipFile(SAVED / "Ridge.fastprob") as source,
        zipfile.ZipFile(tmp_path / "packed", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    with pytest.raises(ValueError, match="compressed"):
        fp.load(tmp_path / "packed")


def test_a_formula_in_a_file_runs_no_code(tmp_path):
    text = f"y ~ I(open({str(tmp_path / 'ran')!r}, 'w').write('!') * u)"
    model = fp.load(edited("Ridge-formula", "state.schema.formula.text", lambda _: text, tmp_path / "edited"))
    with pytest.raises(ValueError, match="Cannot use the formula"):
        model.predict(LEVELS)
    assert not (tmp_path / "ran").exists()


def test_only_a_distribution_is_called_by_name(tmp_path):
    recipe = {"tuple": ["describe", {"dict": [["a", [1, 2]]]}]}
    with pytest.raises(ValueError, match="not 'describe'"):
        fp.load(edited("Fixed", "parameters.distribution", lambda _: recipe, tmp_path / "edited"))


def test_mutated_files_are_refused_or_harmless(tmp_path):
    ends = Counter(python("-X", "faulthandler", "-m", "tests.faults.mutations", tmp_path / "mutant", "0.1").split("\n"))
    assert set(ends) == {"refused", "used", ""}
    assert ends["refused"] > 300
