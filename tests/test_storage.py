import json
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob.storage import VERSION, Saveable
from tests.helpers import regression
from tests.saved.models import MODELS

SAVED = Path(__file__).with_name("saved")


def numbers(model):
    if hasattr(model, "covariance_"):
        return np.append(model.mean_, model.covariance_)
    if hasattr(model, "summary"):
        return model.summary().select_dtypes("number").to_numpy().ravel()
    if isinstance(model, fp.Fixed):
        return model.log_evidence()
    parts = [
        part for result in (model.mean(), model.var()) for part in (result if isinstance(result, tuple) else [result])
    ]
    return np.concatenate([np.ravel(part) for part in parts])


def test_every_kind_has_a_fixture():
    classes = {
        name for name in fp.__all__ if isinstance(kind := getattr(fp, name), type) and issubclass(kind, Saveable)
    }
    assert classes - {"ExponentialFamily"} == {name.partition("-")[0] for name in MODELS}
    assert set(MODELS) == {path.stem for path in SAVED.glob(f"version{VERSION}/*")}


@pytest.mark.parametrize("path", sorted(SAVED.glob("version*/*")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_version_open(path):
    loaded, fresh = fp.load(path), MODELS[path.stem]()
    assert repr(loaded) == repr(fresh)
    assert list(getattr(loaded, "keys_", [])) == list(getattr(fresh, "keys_", []))
    if path.stem == "LinearRegression":  # its second output is a perfect fit, whose errors are rounding
        assert_allclose(loaded.coef_, fresh.coef_)
    elif path.stem == "Moments":  # older files lack the effective number of rows
        assert_allclose([loaded.mean(), loaded.var(0)], [fresh.mean(), fresh.var(0)])
    else:
        assert_allclose(numbers(loaded), numbers(fresh), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_saved_and_pickled_models_are_the_same(name, tmp_path):
    model = MODELS[name]()
    model.save(tmp_path / "model")
    assert_array_equal(numbers(fp.load(tmp_path / "model")), numbers(model))
    assert_array_equal(numbers(pickle.loads(pickle.dumps(model))), numbers(model))


@pytest.mark.parametrize("options", [{}, {"decay": 0.9}, {"half_life": 7.0}])
def test_a_restored_model_continues_bit_for_bit(rng, options, tmp_path):
    X, y = regression(rng, 90, 3)

    def run(restarts):
        prior, outputs = fp.priors.Gaussian(), []
        models = [
            fp.BayesianLinearRegression(prior, 1.0, intercept_prior=prior, **options),
            fp.BetaBernoulli(0.3, **options),
        ]
        for step, (x, target) in enumerate(zip(X, y, strict=True)):
            if step in restarts:
                for number, model in enumerate(models):
                    model.save(tmp_path / "model")
                    models[number] = fp.load(tmp_path / "model")
            key, when = step * 7 % 4, {"time": step} if "half_life" in options else {}
            outputs.append(models[0].predict_one(x, key, **when))
            models[0].learn_one(x, target, key, **when)
            models[1].learn_one(target > 0, key, **when)
        return [*outputs, *numbers(models[0]), *numbers(models[1])]

    assert_array_equal(run(restarts=(0, 2, 41)), run(restarts=()))


def test_bad_files_are_named(tmp_path):
    path, whole = tmp_path / "bad", (SAVED / "version1/Ridge.fastprob").read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content in (b"", b"text", pickle.dumps(1), bytes(flipped), *(whole[:cut] for cut in range(7, len(whole), 97))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"bad is not a fastprob model, or is damaged"):
            fp.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "version 99.*upgrade"),
        ('"Ridge"', '"Future"', "kind Future"),
        ('["features", 2]', '["features", 9]', "damaged"),
    ],
)
def test_headers_are_checked(old, new, message, tmp_path):
    with (
        zipfile.ZipFile(SAVED / "version1/Ridge.fastprob") as source,
        zipfile.ZipFile(tmp_path / "edited", "w") as target,
    ):
        assert json.loads(source.read("header.json"))["format"] == "fastprob"
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        fp.load(tmp_path / "edited")


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_save_leaves_the_previous_file(tmp_path):
    fp.BetaBernoulli(7, 1).save(tmp_path / "model")
    program = (
        "import os, sys, fastprob as fp; os.fsync = lambda file: os.kill(os.getpid(), 9);"
        "fp.BetaBernoulli(1, 1).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "model"]).returncode == -signal.SIGKILL
    assert fp.load(tmp_path / "model").a == 7


@pytest.mark.parametrize("room", [0, 500, 20_000])
def test_a_full_disk_leaves_the_previous_file_alone(room, tmp_path):
    resource, model = pytest.importorskip("resource"), fp.Moments().update(np.eye(100))
    fp.BetaBernoulli(7, 1).save(tmp_path / "model")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model.save(tmp_path / "model")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [fp.load(path).a for path in tmp_path.iterdir()] == [7]


def test_a_failed_save_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(file):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fp.Moments().save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
