"""What must not change a model."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob import parallel, rows
from fastprob.storage import Saveable
from tests.laws.cases import CASES, answers, assert_same, fit, law, learn, learn_one, samples

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


def test_every_model_goes_through_the_laws():
    kinds = {kind for name in fp.__all__ if isinstance(kind := getattr(fp, name), type) and issubclass(kind, Saveable)}
    assert {type(case.make()) for case in CASES.values()} == kinds - {fp.ExponentialFamily}


def in_parts(case, rng, sample, order, times=None, **options):
    """The rows in this order, cut up. Each part joins by an update, by a merge or by events."""
    model, cuts = case.make(**options), np.sort(rng.integers(1, len(order), rng.integers(1, 6)))
    for part in filter(len, np.split(order, [1, *cuts])):
        route, when = rng.integers(3), {} if times is None else {"time": times[part]}
        if route == 0 and sample.weights is None:
            for row in part:
                learn_one(case, model, sample, row, **{} if times is None else {"time": times[row]})
        elif route == 1:
            model = model.merge(learn(case, case.make(**options), sample.take(part), more=True, **when))
        else:
            learn(case, model, sample.take(part), more=True, **when)
    return model


@law("exact")
def test_any_split_order_or_merge(case, data):
    rng, sample = data.draw(samples(case))
    ours, whole = answers(in_parts(case, rng, sample, rng.permutation(len(sample.X)))), answers(fit(case, sample))
    assert_same(ours, {name: whole[name] for name in ours}, case.rtol)


@law("exact", without="lasting")
def test_any_split_that_keeps_the_order_under_decay(case, data):
    (rng, sample), decay = data.draw(samples(case)), data.draw(st.sampled_from([0.95, 0.999]))
    ours = in_parts(case, rng, sample, np.arange(len(sample.X)), decay=decay)
    assert_same(answers(ours), answers(fit(case, sample, decay=decay)), case.rtol)


@law("exact", without="lasting")
def test_any_split_or_order_under_a_half_life(case, data):
    rng, sample = data.draw(samples(case))
    times = rng.uniform(0, 10, len(sample.X))
    ours = in_parts(case, rng, sample, rng.permutation(len(times)), times, half_life=4)
    assert_same(answers(ours), answers(learn(case, case.make(half_life=4), sample, time=times)), case.rtol)


@law("any", without="in-order")
def test_the_order_of_the_rows(case, data):
    rng, sample = data.draw(samples(case))
    shuffled = sample.take(rng.permutation(len(sample.X)))
    assert_same(answers(fit(case, shuffled)), answers(fit(case, sample)), case.rtol)


@law("apart", count=3)
def test_grouped_equals_a_loop(case, data):
    sample = data.draw(samples(case, keyed=True))[1]
    together = answers(model := fit(case, sample))
    assert_array_equal(model.keys_, np.unique(sample.by))
    for at, key in enumerate(model.keys_):
        own = sample.take(sample.by == key)._replace(by=None)
        if isinstance(model, fp.LogisticRegression) and len(set(own.y)) < len(model.classes_):
            assert model.status_[at] == "separated"
        else:
            assert_same({name: each[[at]] for name, each in together.items()}, answers(fit(case, own)), case.rtol)


@law("repeats")
def test_a_weight_of_two_is_a_repeated_row(case, data):
    rng, sample = data.draw(samples(case))
    counts = rng.integers(1, 4, len(sample.X))
    repeated = sample._replace(weights=None).take(np.arange(len(counts)).repeat(counts))
    weighted = fit(case, sample._replace(weights=counts))
    assert_same(answers(weighted, spreads=False), answers(fit(case, repeated), spreads=False), case.rtol)


@law("any")
def test_a_row_of_no_weight_or_a_dropped_one_is_absent(case, data):
    rng, sample = data.draw(samples(case))
    count, dropped = len(sample.X), data.draw(st.booleans())
    source = np.sort(np.r_[np.arange(count), rng.integers(count, size=count // 3)])
    extra = np.r_[source[:-1] == source[1:], False]
    padded = sample._replace(weights=np.ones(count) if sample.weights is None else sample.weights).take(source)
    padded.X[extra] = np.nan if dropped else 1e100
    padded.weights[extra] = np.nan if dropped and "y-alone" in case.traits else 1.0 if dropped else 0.0
    assert_same(
        answers(fit(case, padded, missing="drop" if dropped else "raise")), answers(fit(case, sample)), case.rtol
    )


@law("affine")
def test_shifting_or_rescaling_columns(case, data):
    rng, sample = data.draw(samples(case))
    shift, scales = data.draw(st.sampled_from([0, 1e3, 1e9, 1e12])), 2.0 ** rng.integers(-490, 450, sample.X.shape[1])
    sample = sample._replace(X=(sample.X + shift) - shift)  # so that the shift loses nothing
    plain, moved = fit(case, sample), fit(case, sample._replace(X=(X := (sample.X + shift) * scales)))
    blurred = (moved.status_ == "rank_deficient") & (shift == 1e12)  # rounding can hide a direction of a tiny group
    assert np.all((moved.status_ == plain.status_) | blurred)
    method = "predict_proba" if isinstance(plain, fp.LogisticRegression) else "predict"
    ended = np.atleast_1d((plain.status_ == moved.status_) & (plain.status_ != "not_converged"))[
        np.zeros(len(X), int) if sample.by is None else sample.by // 3
    ]
    ours, theirs = getattr(moved, method)(X, sample.by), getattr(plain, method)(sample.X, sample.by)
    assert_allclose(ours[ended], theirs[ended], rtol=case.rtol, atol=case.rtol)


@law("any", count=2)
def test_the_number_of_threads(case, data):
    sample, found = data.draw(samples(case))[1], []
    with pytest.MonkeyPatch.context() as patch:
        for module in (parallel, rows):
            patch.setattr(module, "WORTH_SHARING", 100.0)
        for threads in (1, 3):
            fp.set_num_threads(threads)
            found.append(answers(fit(case, sample)))
    assert_same(*found)


CONTAINERS = [
    lambda values: values.tolist(),
    lambda values: np.asfortranarray(values, "f4" if values.dtype.kind == "f" else "i2"),
    lambda values: values.repeat(2, axis=0)[::2],
    lambda values: pd.Series(values) if values.ndim == 1 else pd.DataFrame(values),
    lambda values: pl.Series(values) if values.ndim == 1 else pl.DataFrame(values, orient="row"),
    lambda values: pa.array(values) if values.ndim == 1 else pa.table(pl.DataFrame(values, orient="row")),
]


@law("any", count=3)
def test_the_container(case, data):
    rng, sample = data.draw(samples(case))
    sample = sample._make(None if part is None else part.astype("f4").astype(part.dtype) for part in sample)
    held = sample._make(None if part is None else rng.choice(CONTAINERS)(part) for part in sample)
    assert_same(answers(fit(case, held)), answers(fit(case, sample)))


def streaming(case, data):
    """Can the model learn more? If so, it may be given options that make it forget."""
    streams = bool(case.traits & {"exact", "online"})
    return streams, {"decay": 0.99} if streams and "lasting" not in case.traits and data.draw(st.booleans()) else {}


@law("any", count=2)
def test_saved_equals_loaded(tmp_path_factory, case, data):
    sample, path = data.draw(samples(case))[1], tmp_path_factory.getbasetemp() / "law.fastprob"
    streams, options = streaming(case, data)
    (model := fit(case, sample, **options)).save(path)
    copies = [fp.load(path), pickle.loads(pickle.dumps(model))]
    for _ in range(2 if streams else 1):
        for copy in copies:
            assert_same(answers(copy), answers(model))
        for each in [model, *copies] * streams:
            learn(case, each, sample, more=True)


@law("any", count=4)
def test_a_refused_call_changes_nothing(case, data):
    rng, sample = data.draw(samples(case))
    streams, options = streaming(case, data)
    model, twin = fit(case, sample, **options), fit(case, sample, **options)
    new = sample._replace(weights=np.ones(len(sample.X)), by=None if sample.by is None else sample.by + 1)
    columns = ["y"] if "y-alone" in case.traits else ["X"] if sample.y is None else ["X", "y"]
    faults = [(name, value) for name in [*columns, "weights"] for value in (np.nan, np.inf)] + [("weights", -1.0)]
    for name, value in faults:
        spoilt = getattr(new, name).astype(float)
        spoilt.flat[rng.integers(spoilt.size)] = value
        with pytest.raises(ValueError, match=r"row \d"):
            learn(case, model, new._replace(**{name: spoilt}), more=streams and rng.random() < 0.7)
        if streams and name != "weights":
            with pytest.raises(ValueError, match=r"NaN|infinity"):
                learn_one(case, model, new._replace(**{name: np.full(spoilt.shape, value)}), 0)
    with pytest.raises(ValueError, match="rows"):
        learn(case, model, new._replace(weights=new.weights[1:]), more=streams)
    assert_same(answers(model), answers(twin))
    if streams:
        assert_same(*(answers(learn(case, each, new, more=True)) for each in (model, twin)))
