"""Saved files with one thing changed and their checksums made good, then loaded and used. Run as a program."""

import contextlib
import copy
import json
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np

import fastprob as fp
from fastprob.storage import VERSION
from tests.saved.models import COUNTS, DAYS, LEVELS, MODELS, TABLE, WIDE, WIDEST, WORDS, X

SAVED = Path(__file__).parent.parent / "saved" / f"version{VERSION}"


def read(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("header.json")), members


def write(path, header, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"header.json": json.dumps(header), **members}.items():
            archive.writestr(name, content)


def places(node, path=()):
    """Every value's place, and the value. Neither a field's name nor the inside of an array counts."""
    yield path, node
    if isinstance(node, list):
        for at, item in enumerate(node):
            yield from places(item, (*path, at))
    elif isinstance(node, dict) and "array" not in node:
        ((tag, content),) = node.items()
        if tag == "dict":
            for at, (_, value) in enumerate(content):
                yield from places(value, (*path, tag, at, 1))
        else:
            yield from places(content, (*path, tag))


def other_arrays(array):
    yield array[None]
    for axis in range(array.ndim):
        yield array.take([], axis)
        yield array.take(range(array.shape[axis] - 1), axis)
        yield np.concatenate([array, array], axis)
        yield np.flip(array, axis)
    if array.dtype.kind in "if":
        yield array.astype(np.float32)
        yield np.zeros_like(array)
        yield -1 - array
        yield np.full_like(array, np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max)
    yield np.empty((0, 2**40))


def other_values(value):
    yield None if value is not None else 1
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from (0, -1, value + 1, 2**31 - 1, 10**15, {"float": "nan"})
    elif isinstance(value, str):
        yield from ("x", 0)
    elif isinstance(value, list):
        yield from ([], value[1:], value + value[:1], value[::-1])


def mutations(header, members):
    """Each as its place, the new value, and the members."""
    for path, node in places(header["model"], ("model",)):
        if isinstance(node, dict) and "array" in node:
            number, dtype, shape = node["array"]
            yield path, None, members
            for array in other_arrays(np.frombuffer(members[f"arrays/{number}"], dtype).reshape(shape)):
                changed = members | {f"arrays/{number}": array.tobytes()}
                yield path, {"array": [number, array.dtype.str, array.shape]}, changed
        else:
            yield from ((path, value, members) for value in other_values(node) if value != node)


def with_value(header, path, value):
    node = changed = copy.deepcopy(header)
    for step in path[:-1]:
        node = node[step]
    node[path[-1]] = value
    return changed


def rows_for(name):
    """Some that suit the model, and the other arguments that it needs."""
    model, form = MODELS[name](), name.partition("-")[2]
    named = hasattr(model, "feature_names_in_") or name == "Moments"
    forms = {"levels": LEVELS, "formula": LEVELS, "wide": WIDE, "sparse": WORDS, "widest": WIDEST}
    rows = forms.get(form, TABLE if named else X)
    keyed = {"by": np.resize(model.keys_, 24)} if hasattr(model, "keys_") and not named else {}
    return rows, keyed | ({"time": DAYS} if name == "Moments" else {"exposure": 1.0} if name == "GLM" else {})


def use(model, rows, given):
    """A changed number may make any of these fail, or answer nonsense. None may take the process down."""
    y, key = COUNTS[: rows.shape[0]] % 2, given["by"][0] if "by" in given else None
    calls = [
        lambda: model.predict(rows, **given),
        lambda: model.predict(rows, return_std=True),
        lambda: model.predictive(rows, **given),
        lambda: model.score_samples(rows),
        lambda: model.var(),
    ]
    if rows.shape[1] < 10:  # a Gram matrix of the wide ones would take most of the time
        calls += [
            lambda: model.summary(),
            lambda: model.log_evidence(),
            lambda: model.sample_coef(2),
            lambda: model.merge(model),
            lambda: model.partial_fit(rows, None if "y" in rows else y, **given),
            lambda: model.update(rows, **given),
            lambda: model.update(y, **given),
            lambda: model.learn_one(X[0], 1.0, key).learn_one(X[1], 1.0, key).predict_one(X[2], key),
        ]
    for call in calls:
        with contextlib.suppress(Exception):
            call()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    target, share, rng = Path(sys.argv[1]), float(sys.argv[2]), np.random.default_rng(0)
    for name in MODELS:
        (header, members), arguments = read(SAVED / f"{name}.fastprob"), rows_for(name)
        for path, value, changed in mutations(header, members):
            if rng.random() < share:
                write(target, with_value(header, path, value), changed)  # after a crash, this is the culprit
                try:
                    model = fp.load(target)
                except ValueError as error:
                    print("refused" if str(error).startswith(str(target)) else error)
                else:
                    use(model, *arguments)
                    print("used")
