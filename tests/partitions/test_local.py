import io
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import fastprob as fp
from tests.helpers import classification, terms
from tests.partitions.cases import CASES, MORE_PASSES, ONE_PASS, assert_same_fit, batches, table

TABLE = table()


def same_in_batches(make, frame, size=173, tolerance=1e-10, **roles):
    fitted = make().fit(batches(frame, size), **roles)
    assert_same_fit(fitted, make().fit(frame, **roles), tolerance)
    return fitted


def never():
    raise AssertionError("the data was read")
    yield


@pytest.mark.parametrize("name", CASES)
def test_batches_give_the_fit_in_memory(name, tmp_path):
    make, columns, roles = CASES[name]
    fitted = same_in_batches(make, TABLE[columns], **roles)
    fitted.save(tmp_path / "model")
    assert_same_fit(fp.load(tmp_path / "model"), fitted)


SOURCES = {
    "dataset": lambda path: ds.dataset(path),
    "filtered": lambda path: ds.dataset(path).filter(ds.field("a") > -99),
    "scanner": lambda path: ds.dataset(path).scanner(batch_size=50),
    "in memory": lambda path: ds.dataset(ds.dataset(path).to_table()),
    "polars": lambda path: pl.scan_parquet(path),
    "duckdb": lambda path: duckdb.read_parquet(f"{path}/*.parquet"),
    "function of a reader": lambda path: lambda: ds.dataset(path).scanner().to_reader(),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", ["ridge", "decay", "poisson"])
def test_every_kind_of_source(source, name, tmp_path, monkeypatch):
    monkeypatch.setattr("fastprob.partitions.local._JOINED_BYTES", 8000)
    monkeypatch.setattr("fastprob.partitions.local._BATCH_ROWS", 200)
    make, columns, roles = CASES[name]
    for number, part in enumerate(batches(TABLE[columns], 400)()):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False, row_group_size=150)
    assert_same_fit(make().fit(SOURCES[source](tmp_path), **roles), make().fit(TABLE[columns], **roles))


def test_the_index_that_pandas_wrote_is_no_feature(tmp_path):
    TABLE[["a", "real"]].sample(frac=1, random_state=0).to_parquet(tmp_path / "rows.parquet")
    assert list(fp.LinearRegression().fit(ds.dataset(tmp_path), "real").terms_) == ["a"]


@pytest.mark.parametrize("name", ONE_PASS)
def test_one_pass_is_enough_and_partial_fit_carries_on(name):
    make, columns, roles = ONE_PASS[name]
    frame = TABLE[columns]
    model = make().partial_fit(batches(frame[:1300])(), **roles).partial_fit(iter([]), **roles)
    model.partial_fit(pa.table(frame[1300:]).to_reader(70), **roles)
    assert_same_fit(model, make().fit(frame, **roles))


@pytest.mark.parametrize("name", MORE_PASSES)
def test_a_one_shot_stream_is_refused_before_it_is_read(name):
    make, columns, roles = MORE_PASSES[name]
    reader = pa.table(TABLE[columns]).to_reader()
    for source in (never(), reader):
        with pytest.raises(ValueError, match=r"only once.*Pass a function"):
            make().fit(source, **roles)
    assert reader.read_all().num_rows == len(TABLE)


@pytest.mark.parametrize(
    ("make", "columns", "roles"),
    [
        (fp.Moments, "a b weight key", {"sample_weight": "weight", "by": "key"}),
        (lambda: fp.Moments(False, decay=0.99), "a b", {}),
        (fp.BetaBernoulli, "binary shop", {"by": "shop"}),
        (lambda: fp.GammaPoisson(1, 1, half_life=2.0), "count exposure time", {"exposure": "exposure", "time": "time"}),
        (lambda: fp.NormalInverseGamma(0, 1, 2, 2), "real key", {"by": "key"}),
        (lambda: fp.DirichletCategorical(dict.fromkeys("abcd", 1)), "level key", {"by": "key"}),
    ],
)
def test_streams_update_from_batches(make, columns, roles):
    frame = TABLE[columns.split()]
    model, whole = make().update(frame[:100], **roles), make().update(frame, **roles)
    model.update(batches(frame[100:]), **roles)
    for query in ("count", "mean", "var"):
        assert_allclose(getattr(model, query)(), getattr(whole, query)(), 1e-11)


def test_a_fixed_model_and_a_pooled_one():
    values = TABLE.real.to_numpy()
    evidence = fp.Fixed(stats.norm()).update(batches(values)).log_evidence()
    assert evidence == pytest.approx(stats.norm.logpdf(values).sum())
    frame = TABLE[["a", "real", "shop"]].assign(real=TABLE.real + TABLE.shop.map(ord) % 3 * TABLE.a)
    same_in_batches(lambda: fp.LinearRegression(pooling="partial"), frame, tolerance=1e-6, y="real", by="shop")


@pytest.mark.parametrize("make", [fp.Ridge, fp.LogisticRegression])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_pairs_of_arrays(make, container):
    X, y, keys = container(TABLE[["a", "b"]].to_numpy()), TABLE.binary.to_numpy(), TABLE.key.to_numpy()
    cuts = [slice(0, 0), slice(0, 1), slice(1, 700), slice(700, 700), slice(700, None)]
    assert_same_fit(make().fit(lambda: [(X[cut], y[cut]) for cut in cuts]), make().fit(X, y))
    keyed = make().fit(lambda: [(X[cut], {"y": y[cut], "by": keys[cut]}) for cut in cuts], sample_weight=2.0)
    assert_same_fit(keyed, make().fit(X, y, 2.0, keys))


def test_a_function_may_refill_one_buffer():
    rows, buffer = TABLE[["a", "b", "binary"]].to_numpy(), np.empty((100, 3))

    def read():
        for part in np.split(rows, 15):
            buffer[:] = part
            yield buffer[:, :2], buffer[:, 2]

    assert_same_fit(fp.LogisticRegression().fit(read), fp.LogisticRegression().fit(rows[:, :2], rows[:, 2]))


@pytest.mark.parametrize("y", ["binary", "label"])
@pytest.mark.parametrize("ascending", [True, False])
def test_rows_sorted_by_class(y, ascending):
    same_in_batches(fp.LogisticRegression, TABLE[["a", y]].sort_values(y, ascending=ascending), y=y)


@pytest.mark.parametrize("make", [fp.LinearRegression, lambda: fp.GLM("poisson")])
def test_a_lone_categorical_column_with_one_level_to_a_batch(make):
    same_in_batches(make, TABLE[["level", "count"]].sort_values("level", ascending=False), y="count")


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("name", ["ridge", "formula", "keyed logistic", "three classes", "poisson", "keyed clusters"])
@pytest.mark.parametrize("start", [0, 500])
def test_whole_batches_may_count_for_nothing(name, start):
    make, columns, roles = CASES[name]
    frame, gone = TABLE[columns].assign(weight=TABLE.weight), TABLE.index.isin(range(start, start + 400))
    roles = roles | {"sample_weight": "weight"}
    same_in_batches(make, frame.assign(weight=frame.weight.mask(gone, 0)), **roles)
    holed = frame.assign(a=frame.a.mask(gone), **{columns[-2]: frame[columns[-2]].mask(frame.index % 31 == 0)})
    same_in_batches(lambda: make().set_params(missing="drop"), holed, **roles)


def test_troubled_groups_get_the_same_status_and_fit():
    frame = TABLE[["a", "b", "binary", "shop", "weight"]].copy()
    frame.loc[frame.shop == "p", "binary"] = (frame.a > 0.5).astype(int)
    frame.loc[frame.shop == "q", "binary"] = 1
    frame.loc[frame.shop == "r", "b"] = 2 * frame.a
    frame.loc[frame.shop == "s", "weight"] = 0.0
    with pytest.warns(fp.FitWarning, match="4 of 8 groups"):
        model = same_in_batches(
            lambda: fp.LogisticRegression(np.inf), frame, tolerance=1e-7, y="binary", by="shop", sample_weight="weight"
        )
    assert_array_equal(model.status_[:5], ["separated", "separated", "rank_deficient", "empty", "ok"])


@pytest.mark.parametrize("make", [fp.LinearRegression, lambda: fp.GLM("poisson"), lambda: fp.GLM("binomial")])
def test_nearly_collinear_columns_far_from_zero(make):
    frame = pd.DataFrame({"a": TABLE.a + 1e4, "b": TABLE.a + 1e-7 * TABLE.b, "y": TABLE.binary})
    fitted, whole = make().fit(batches(frame), "y"), make().fit(frame, "y")
    assert fitted.status_ == "ok"
    assert_allclose(fitted.coef_, whole.coef_, 1e-6)
    assert_allclose(fitted.coef_se_, whole.coef_se_, 1e-6)


@pytest.mark.parametrize("make", [lambda: fp.LinearRegression("HC1"), lambda: fp.GLM("poisson", cov_type="HC3")])
def test_many_levels(make, rng):
    frame = table(12_000)[["a", "count"]].assign(town=[f"t{i}x" for i in rng.integers(0, 120, 12_000)])
    fitted = same_in_batches(make, frame, 4000, 1e-4, y="count")
    assert_allclose(terms(fitted), terms(make().fit(frame, "count")), 0, 1e-8)


def test_too_many_keys_for_the_newton_state_are_refused(rng, monkeypatch):
    monkeypatch.setattr("fastprob.limits._memory", lambda: 2e8)
    X, y = classification(rng, 100_000, 3)
    with pytest.raises(ValueError, match="100,000 models of 4 terms"):
        fp.LogisticRegression().fit(lambda: [(X, {"y": y, "by": np.arange(len(y))})])


@pytest.mark.parametrize("features", [3, 20])
def test_a_fit_that_memory_would_begin_from_a_sample(rng, features):
    X, y = classification(rng, 40_000, features)
    fitted = fp.LogisticRegression().fit(lambda: zip(np.split(X, 2), np.split(y, 2), strict=True))
    assert_allclose(terms(fitted), terms(fp.LogisticRegression().fit(X, y)), 1e-10, 1e-10)


@pytest.mark.parametrize(("name", "most"), [("ridge", 1), ("HC3", 2), ("logistic", 5), ("poisson", 7)])
def test_passes_are_few(name, most):
    (make, columns, roles), calls = CASES[name], []
    make().fit(lambda: calls.append(1) or batches(TABLE[columns])(), **roles)
    assert len(calls) <= most


@pytest.mark.parametrize("make", [fp.Ridge, fp.LogisticRegression])
def test_bad_input_is_placed_in_the_whole_and_changes_nothing(make):
    frame = TABLE[["a", "binary"]]
    model, bad = make().fit(frame, "binary"), frame.assign(a=frame.a.mask(frame.index == 1234))
    for call in [model.fit] + [model.partial_fit] * (make is fp.Ridge):
        with pytest.raises(ValueError, match="column 'a', row 1234"):
            call(batches(bad), "binary")
        with pytest.raises(ValueError, match="starts at row 1500: X lacks column 'a'"):
            call(lambda: [frame, frame.rename(columns={"a": "c"})], "binary")
    assert_same_fit(model, make().fit(frame, "binary"), 0)


FRAME, X = TABLE[["a", "binary"]], np.ones((3, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.Ridge().fit(never, np.ones(5)), "y must be the name of one of its columns"),
        (lambda: fp.Ridge().fit(lambda: [FRAME[:0]], "binary"), "no rows"),
        (lambda: fp.GLM().fit(lambda: [], "binary"), "no rows"),
        (lambda: fp.Ridge().fit(lambda: FRAME, "binary"), "must return an iterator of batches"),
        (lambda: fp.Moments().update(iter([1.0])), "A batch must be a table or an array"),
        (lambda: fp.Moments().update(iter([(X, X)])), "gives y, but this call takes only"),
        (lambda: fp.Ridge().fit(iter([(X, X, X)])), "a tuple of 3"),
        (lambda: fp.Ridge().fit(iter([(X, X)]), "y"), "both in the call and in a batch"),
        (lambda: fp.Ridge().fit(batches(FRAME), "binary", 0.0), "zero for every row"),
        (lambda: fp.GLM().fit(batches(FRAME), "binary", 0.0), "zero for every row"),
        (lambda: fp.LogisticRegression().fit(batches(FRAME.assign(binary=1)), "binary"), "only one class"),
        (lambda: fp.LogisticRegression().fit(batches(FRAME, 2), "a"), "continuous"),
        (lambda: fp.GLM(solver="sgd").fit(never, "y"), "needs its rows in memory"),
        (lambda: fp.GLM(pooling="partial").fit(never, "y", by="key"), "needs its rows in memory"),
        (lambda: fp.LogisticRegression(decay=0.9).fit(never, "y"), "call partial_fit on each batch"),
        (lambda: fp.LogisticRegression().partial_fit(never, "y"), "needs its rows in memory"),
        (lambda: fp.RidgeCV().fit(never, "y"), "needs its rows in memory"),
        (lambda: fp.rolling_moments(never, window=3), "needs its rows in memory"),
        (lambda: fp.MultivariateGaussian().fit_transform(never), "needs its rows in memory"),
        (lambda: fp.Ridge().fit(FRAME, "binary").predict(never), "make the call on each batch"),
        (lambda: fp.Ridge(formula="binary ~ center(a)").fit(batches(FRAME)), "make it a column first"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_function_must_give_the_same_rows_each_time():
    spent = batches(FRAME)()
    with pytest.raises(ValueError, match="1,500 rows on one pass and 0 on the next"):
        fp.LogisticRegression().fit(lambda: spent, "binary")
    for roles, message in (({}, "levels that it lacked"), ({"by": "shop"}, "keys that it had")):
        names = iter("abcdefgh")
        with pytest.raises(ValueError, match=message):
            fp.LogisticRegression().fit(lambda names=names: [FRAME.assign(shop=next(names))], "binary", **roles)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(terminal, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    fp.Moments().update(batches(FRAME))
    assert " rows" not in screen.getvalue()
    monkeypatch.setattr("fastprob.partitions.base._PATIENCE", 0)
    fp.Moments().update(batches(FRAME))
    assert (" rows" in screen.getvalue()) == terminal
