import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastprob as fp
from fastprob.priors import Gaussian

N = 400
RNG = np.random.default_rng(5)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "town": RNG.choice(["ely", "ayr", "rye", "é[1]"], N),
        "z": RNG.normal(size=N) + 1e4,
        "size": pd.Categorical(RNG.choice([30, 4, 100], N), [100, 30, 4, 7]),
        "flag": RNG.random(N) < 0.3,
    }
)
COUNTS = RNG.poisson(np.exp(0.3 * TABLE.x + (TABLE.town == "rye"))).astype(float)
EVERY = ["x", "town[ayr]", "town[ely]", "town[rye]", "town[é[1]]", "z", "size[4]", "size[30]", "size[100]", "flag"]
CONTRASTED = [term for term in EVERY if term not in ("town[ayr]", "size[4]")]


def one_hot(table, terms):
    def column(term):
        name, _, level = term.partition("[")
        return table[name].astype(str) == level[:-1] if level else table[name]

    return np.column_stack([column(term) for term in terms]).astype(float)


MODELS = [
    (fp.LinearRegression(), CONTRASTED),
    (fp.LinearRegression("HC2"), CONTRASTED),
    (fp.LinearRegression(fit_intercept=False), [term for term in EVERY if term != "size[4]"]),
    (fp.Ridge(0.0), CONTRASTED),
    (fp.Ridge(), EVERY),
    (fp.ElasticNet(0.01), EVERY),
    (fp.RidgeCV(), EVERY),
    (fp.BayesianLinearRegression(), EVERY),
    (fp.BayesianLinearRegression(Gaussian(precision=0)), CONTRASTED),
    (fp.GLM("poisson"), CONTRASTED),
    (fp.GLM("poisson", prior=Gaussian()), EVERY),
    (fp.LogisticRegression(), EVERY),
    (fp.LogisticRegression(np.inf), CONTRASTED),
]


@pytest.mark.parametrize(("model", "terms"), MODELS, ids=lambda each: repr(each)[:50])
@pytest.mark.parametrize("by", [None, np.arange(N) % 2], ids=["one", "grouped"])
def test_levels_are_their_indicator_columns(model, terms, by):
    y, X = COUNTS > 1 if isinstance(model, fp.LogisticRegression) else COUNTS, one_hot(TABLE, terms)
    ours, clean = clone(model).fit(TABLE, y, by=by), clone(model).fit(X, y, by=by)
    assert list(ours.terms_) == terms
    assert list(ours.feature_names_in_) == list(TABLE)
    assert ours.n_features_in_ == 5
    columns = ["estimate", "std_error"]
    assert_allclose(ours.summary()[columns], clean.summary()[columns], rtol=1e-7, atol=1e-9)
    assert_allclose(ours.predict(TABLE.iloc[:, ::-1], by=by), clean.predict(X, by=by), rtol=1e-7, atol=1e-9)


def as_polars(table):
    return pl.DataFrame({name: table[name].tolist() for name in table})


WORDS = TABLE[["x", "town"]]
CONTAINERS = {
    "object": WORDS.astype({"town": object}),
    "category": WORDS.assign(town=pd.Categorical(WORDS.town, ["rye", "unused", "é[1]", "ely", "ayr"], ordered=True)),
    "arrow-backed": WORDS.convert_dtypes(dtype_backend="pyarrow"),
    "nullable": WORDS.convert_dtypes(),
    "decimal": WORDS.assign(x=[decimal.Decimal(x) for x in WORDS.x]),
    "polars": as_polars(WORDS),
    "polars categorical": as_polars(WORDS).cast({"town": pl.Categorical}),
    "polars enum": as_polars(WORDS).cast({"town": pl.Enum(["rye", "unused", "é[1]", "ely", "ayr"])}),
    "arrow": pa.table(WORDS),
    "arrow dictionaries": pa.concat_tables(
        pa.table({"x": part.x, "town": pa.array(part.town.tolist()).dictionary_encode()})
        for part in (WORDS[:3], WORDS[3:])
    ),
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("formula", [None, "x * town"])
def test_containers_do_not_matter(name, formula):
    ours, clean = (fp.LinearRegression(formula=formula).fit(X, COUNTS) for X in (CONTAINERS[name], WORDS))
    assert list(ours.terms_) == list(clean.terms_)
    assert_allclose(ours.coef_, clean.coef_, rtol=1e-12)
    assert_allclose(clean.predict(CONTAINERS[name]), clean.predict(WORDS), rtol=1e-12)


@pytest.mark.parametrize("formula", [None, "x + town"])
def test_an_unseen_level_is_named_or_predicts_nan(formula):
    model, new = fp.Ridge(formula=formula).fit(WORDS, COUNTS), pd.DataFrame({"x": [1.0, 2.0], "town": ["ely", "york"]})
    with pytest.raises(ValueError, match="Column 'town' of X holds the level 'york', which was not seen"):
        model.predict(new)
    assert_allclose(model.predict(new, unseen="nan"), [model.predict(new[:1])[0], np.nan])
    with pytest.raises(ValueError, match="NaN or null in column 'x', row 0"):
        model.predict(new.assign(x=[np.nan, 1]), unseen="nan")
    with pytest.raises(ValueError, match="y has a NaN"):
        model.set_params(unseen="nan").score(new, [np.nan, 1])
    with pytest.raises(ValueError, match="must be a table"):
        model.predict(np.ones((1, 5)))


@pytest.mark.parametrize("formula", [None, "center(x) + town"])
def test_rows_that_do_not_count_bring_no_levels(formula):
    extra = pd.DataFrame({"x": [1, np.nan, 2, 3], "town": ["a weightless", "b no x", "c no y", None]})
    table, y, weights = pd.concat([extra, WORDS]), np.r_[1, 1, np.nan, 1, COUNTS], np.r_[0, np.ones(N + 3)]
    ours = fp.LinearRegression(missing="drop", formula=formula).fit(table, y, weights)
    clean = fp.LinearRegression(formula=formula).fit(WORDS, COUNTS)
    assert list(ours.terms_) == list(clean.terms_)
    assert ours.n_obs_ == N
    assert_allclose(ours.coef_, clean.coef_)
    assert_allclose(ours.predict(table[3:6]), [np.nan, *clean.predict(WORDS[:2])])
    with pytest.raises(ValueError, match="NaN or null in column 'town', row 0"):
        clean.predict(table[3:])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25"], "looks like numbers, such as '1,5'. Convert it"),
        (["3 Jan 2026", "05-MAR-26"], "looks like dates"),
        (["February 4, 2026"], "looks like dates"),
        ([" 2 ", "3", "n/a"], "looks like numbers"),
        (["$1,200.50", "-3%"], "looks like numbers"),
        (["2024-01-05", "2024-02-01 10:00"], "looks like dates"),
        (["5/1/2024", "6/1/2024"], "looks like dates"),
        ([f"user{i}" for i in range(N)], "400 different values in 400 rows.*identifier"),
    ],
)
def test_text_that_is_hardly_categories_must_be_declared_so(values, message):
    table = WORDS.assign(odd=np.resize(values, N))
    with pytest.raises(ValueError, match=f"Column 'odd' of X .*{message}.*categorical dtype"):
        fp.Ridge().fit(table, COUNTS)
    assert len(fp.Ridge().fit(table.astype({"odd": "category"}), COUNTS).coef_) == 5 + len(values)
    assert len(fp.Ridge(formula="C(odd)").fit(table, COUNTS).coef_) == len(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.date_range("2024", periods=N), "Datetime values; convert it to numbers, such as the days since"),
        (np.resize(np.array([1.5, "none"], object), N), "mixes float and str"),
    ],
)
def test_columns_that_are_neither_numbers_nor_categories(values, message):
    with pytest.raises(ValueError, match=f"Column 'odd' of X.*{message}"):
        fp.Ridge().fit(WORDS.assign(odd=values), COUNTS)


ORDER = np.lexsort([TABLE["size"].astype(int), TABLE.town])[::-1]  # so that each reference level comes last


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
@pytest.mark.parametrize(
    "model",
    [
        fp.LinearRegression(),
        fp.LinearRegression(fit_intercept=False),
        fp.Ridge(decay=0.99),
        fp.Lasso(0.01),
        fp.BayesianLinearRegression(Gaussian()),
    ],
    ids=repr,
)
@pytest.mark.parametrize("keyed", [False, True])
def test_levels_may_arrive_late(model, keyed):
    table = TABLE.assign(y=COUNTS, key=np.arange(N) % 2).iloc[ORDER].iloc[:, : 6 + keyed]
    roles, parts = {"y": "y", "by": "key" if keyed else None}, [table[:60], table[60:250], table[250:]]
    whole, batches, events = clone(model).fit(table, **roles), clone(model), clone(model).fit(parts[0], **roles)
    for part in parts:
        batches.partial_fit(part, **roles)
    for row in table[60:].to_dict("records"):
        y, key = row.pop("y"), row.pop("key", None)
        events.learn_one(row, y, key)
    first, second, third = (clone(model).fit(part, **roles) for part in parts)
    for each in batches, events, first.merge(second.merge(third)):
        assert list(each.terms_) == list(whole.terms_)
        assert_allclose(each.predict(table), whole.predict(table), rtol=1e-7, atol=1e-7)
        assert (each.status_ == whole.status_).all() if keyed else each.status_ == whole.status_


def test_a_group_without_the_old_reference_level_is_rank_deficient():
    table = pd.DataFrame({"g": list("bcdcdcdcabcd"), "key": [0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0], "y": COUNTS[:12]})
    with pytest.warns(fp.FitWarning):
        whole = fp.LinearRegression().fit(table, "y", by="key")
    with pytest.warns(fp.FitWarning):
        parts = fp.LinearRegression().fit(table[:8], "y", by="key").partial_fit(table[8:])
    assert list(parts.rank_) == list(whole.rank_) == [4, 2]
    assert_allclose(parts.coef_, whole.coef_, atol=1e-12)


def test_merge_matches_columns_by_name():
    a, b = fp.Ridge().fit(TABLE[:200], COUNTS[:200]), fp.Ridge().fit(TABLE.iloc[200:, ::-1], COUNTS[200:])
    assert_allclose(a.merge(b).coef_, fp.Ridge().fit(TABLE, COUNTS).coef_, atol=1e-10)


@pytest.mark.parametrize("decay", [None, 0.995])
def test_a_glm_stream_gives_a_new_level_its_prior(decay):
    table, y = TABLE.iloc[ORDER].drop(columns="z"), COUNTS[ORDER]
    X = one_hot(table, [term for term in EVERY if term != "z"])
    ours, clean = (fp.GLM("poisson", prior=Gaussian(0.1, 2.0), decay=decay) for _ in range(2))
    for part in slice(50), slice(50, 200):
        ours.partial_fit(table[part], y[part])
        clean.partial_fit(X[part], y[part])
    assert_allclose(ours.predict(table[:200]), clean.predict(X[:200]), rtol=1e-6)
    for at, row in enumerate(table[200:].to_dict("records"), 200):
        ours.learn_one(row, y[at])
        clean.learn_one(X[at], y[at])
    assert_allclose(ours.coef_, clean.coef_, atol=0.02)  # an event with a new level is learned as a batch
    assert ours.predict_one(row) == pytest.approx(ours.predict(table[-1:])[0])


@pytest.mark.parametrize("model", [fp.Ridge(), fp.GLM("poisson", prior=Gaussian())], ids=repr)
def test_a_refused_batch_leaves_no_level_behind(model):
    model = clone(model).partial_fit(WORDS, COUNTS)
    before = model.summary()
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(pd.DataFrame({"x": [np.inf], "town": ["york"]}), [1])
    pd.testing.assert_frame_equal(model.summary(), before)


def test_levels_are_saved(tmp_path):
    table = TABLE.assign(band=pd.cut(TABLE.x, 3), code=pd.Categorical(np.where(TABLE.flag, "007", "7"))).drop(
        columns="flag"
    )
    model = fp.GLM("poisson").fit(table, COUNTS)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal((loaded := fp.load(tmp_path / "model")).summary(), model.summary())
    assert_allclose(loaded.predict(table), model.predict(table), rtol=0)


@pytest.mark.parametrize("model", [fp.Ridge(), fp.LogisticRegression(), fp.RidgeCV(cv=2)], ids=repr)
def test_a_state_too_large_for_memory_is_refused(model):
    table = pd.DataFrame({"g": pd.Categorical(np.arange(10**5) % 5000)})
    with pytest.raises(ValueError, match=r"about [\d,]+ GB .* models of 5,00. terms.*a part at a time"):
        clone(model).fit(table, np.arange(10**5) % 2, by=np.arange(10**5) // 2)


@pytest.mark.parametrize(
    ("levels", "term"),
    [
        (pd.to_datetime(["2026-01-01", "2026-02-01"]), "when[2026-02-01]"),
        (pd.period_range("2026-01", periods=2, freq="M"), "when[2026-02]"),
        (pd.interval_range(0, 2), "when[(1, 2]]"),
    ],
)
def test_levels_of_time_are_named_and_saved(levels, term, tmp_path):
    table = pd.DataFrame({"when": pd.Categorical.from_codes(np.arange(N) % 2, levels)})
    (model := fp.LinearRegression().fit(table, COUNTS)).save(tmp_path / "model")
    assert list(model.terms_) == [term]
    assert_allclose(fp.load(tmp_path / "model").predict(table), model.predict(table))


def test_dates_held_as_objects_are_told_the_cure():
    with pytest.raises(ValueError, match=r"Column 'day' of X holds.*days since a start"):
        fp.Ridge().fit(pd.DataFrame({"day": pd.date_range("2026", periods=N).date}), COUNTS)


def test_big_endian_columns_are_keys_labels_and_levels():
    table = pd.DataFrame({"key": np.arange(N) % 2, "g": np.arange(N) % 3, "y": np.arange(N) % 5 // 3})
    swapped = pd.DataFrame({name: column.to_numpy().astype(">i4") for name, column in table.items()})
    ours, clean = (fp.LogisticRegression(formula="y ~ C(g)").fit(X, by="key") for X in (swapped, table))
    assert list(ours.terms_) == list(clean.terms_)
    assert_allclose(ours.coef_, clean.coef_)


@pytest.mark.parametrize("nothing", [WORDS[:0].astype({"town": "string"}), as_polars(WORDS)[:0]])
def test_a_batch_of_no_rows_says_which_columns_are_text(nothing):
    model = fp.LogisticRegression().partial_fit(nothing, []).learn_one({"x": 1.0, "town": "ely"}, True)
    assert list(model.terms_) == ["x", "town[ely]"]


@pytest.mark.parametrize("formula", [None, "y ~ x + g", "y ~ x * g"])
def test_a_level_of_dropped_rows_alone_predicts_nan(formula):
    table = pd.DataFrame({"x": [1, 2, 3, 4, np.nan], "g": list("ababc"), "y": [1, 2, 4, 3, 5.0]})
    model = fp.Ridge(formula=formula, missing="drop").fit(table, "y")
    assert list(np.isnan(model.predict(table))) == [False] * 4 + [True]
    with pytest.raises(ValueError, match="the level 'c'"):
        model.predict(table.fillna(1.0))
