import json
import tracemalloc
import zipfile
from functools import reduce

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import fastprob as fp
from fastprob.data.formula import settle, unite

N = 300
RNG = np.random.default_rng(6)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "z": RNG.random(N) + 1,
        "g": RNG.integers(1, 4, N),
        "town": RNG.choice(["ely", "ayr", "rye"], N),
        "small": RNG.integers(100, size=N).astype(np.int8),
        "y": RNG.poisson(3, N) + 1,
    }
)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + C(g) + x:z",
        "y ~ town + x + C(g)",
        "y ~ x * town + C(g):z",
        "np.log(y) ~ np.sqrt(z) + I(x**2) + C(x > 0)",
        "y ~ center(x) + bs(z, df=4) + C(town, Sum)",
        "y ~ C(town, Treatment('rye')) * C(g)",
    ],
)
def test_formulas_match_statsmodels(formula, tmp_path):
    ours, theirs = fp.LinearRegression(formula=formula).fit(TABLE), smf.ols(formula, TABLE).fit()
    assert_allclose(np.sort(ours.summary().estimate), np.sort(theirs.params), atol=1e-10)
    assert_allclose(np.sort(ours.summary().std_error), np.sort(theirs.bse), atol=1e-10)
    assert ours.score(TABLE) == pytest.approx(theirs.rsquared)
    ours.save(tmp_path / "model")
    for model in ours, fp.load(tmp_path / "model"):  # one row has neither all the levels nor the same mean
        assert_allclose(model.predict(TABLE[7:8].drop(columns="y")), theirs.fittedvalues[7:8])


def test_a_glm_with_named_roles_and_a_dot():
    table = TABLE[["x", "town", "z", "g", "y"]]
    ours = fp.GLM("poisson", formula="y ~ .").fit(table, exposure="z", by="g")
    part = table[table.g == 2]
    theirs = smf.glm("y ~ x + town", part, family=sm.families.Poisson(), exposure=part.z).fit()
    assert list(ours.terms_) == ["x", "town[T.ely]", "town[T.rye]"]
    assert_allclose(ours.coef_[1], theirs.params[ours.terms_], atol=1e-7)
    assert_allclose(ours.predict(part), theirs.fittedvalues, rtol=1e-7)


def test_labels_outputs_and_penalties():
    model = fp.LogisticRegression(formula="town ~ x + C(g)").fit(TABLE)
    assert list(model.classes_) == ["ayr", "ely", "rye"]
    assert list(model.terms_) == ["x", "C(g)[1]", "C(g)[2]", "C(g)[3]"]
    both = fp.Ridge(formula="y + z ~ x").fit(TABLE)
    assert_allclose(both.coef_, fp.Ridge().fit(TABLE[["x"]], TABLE[["y", "z"]]).coef_)


def test_small_integers_do_not_overflow():
    model = fp.LinearRegression(formula="y ~ I(small**2)").fit(TABLE)
    assert_allclose(model.coef_, fp.LinearRegression().fit(TABLE[["small"]].astype(float) ** 2, TABLE.y).coef_)


def test_no_intercept_gives_the_first_factor_every_level():
    for formula in "y ~ town", "y ~ 0 + town":
        model = fp.LinearRegression(formula=formula, fit_intercept=False).fit(TABLE)
        assert_allclose(model.coef_, TABLE.groupby("town").y.mean())


def test_streams_and_scikit_learn():
    whole = fp.Ridge(formula="y ~ x * town").fit(TABLE)
    first, second = (fp.Ridge(formula="y ~ x * town").fit(part) for part in (TABLE[:100], TABLE[100:]))
    assert_allclose(first.merge(second).coef_, whole.coef_)
    first.partial_fit(TABLE[100:-1]).learn_one(TABLE.iloc[-1].to_dict())
    assert_allclose(first.coef_, whole.coef_)
    with pytest.raises(ValueError, match="level 'york', but a formula's terms are fixed"):
        first.partial_fit(TABLE.assign(town="york"))
    assert_allclose(cross_val_score(whole, TABLE, TABLE.y), cross_val_score(whole, TABLE))
    first, second = (fp.Ridge(formula="y ~ center(x)").fit(part) for part in (TABLE[:100], TABLE[100:]))
    with pytest.raises(ValueError, match="different terms or transforms"):
        first.merge(second)


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
def test_the_schemas_of_parts_unite():
    def schema(formula, table):
        return fp.LinearRegression(formula=formula).fit(table)._schema

    parts = [TABLE[TABLE.town == town] for town in ("rye", "ayr", "ely")]
    formula = "y ~ x * town + C(g > 1) + np.log(z)"
    assert settle(reduce(unite, [schema(formula, part) for part in parts])).terms() == schema(formula, TABLE).terms()
    with pytest.raises(ValueError, match=r"center\(x\) would have to learn from all the rows"):
        reduce(unite, [schema("y ~ center(x)", part) for part in parts])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + nope", "lacks column 'nope', named in the formula"),
        ("y ~ x +* z", "Cannot use the formula"),
        ("y ~ x - 1", "pass fit_intercept=False"),
        ("y ~ x | g", "use by="),
        ("y ~ I(x - np.mean(x))", r"it holds np.mean\(x\)"),
        ("y ~ I(x.shift())", "a term may use only"),
        ("y ~ Q('x', print(1))", "a term may use only"),
        ("y ~ exp10(x)", "is the tenth power"),
        ("y ~ town:log(town)", "Cannot work out the formula"),
        ("y ~ scale(log(small * 0))", r"infinity \(-inf\) in column 'log\(small \* 0\)', row 0"),
        ("y ~ center(log(center(z)))", "NaN in every row"),
        ("y ~ np.log(x)", r"NaN or null in column 'np.log\(x\)'"),
        ("scale(y) ~ x", "depends on all the rows"),
        ("I(2 * center(y)) ~ x", "depends on all the rows"),
        ("y ~ 1", "0 feature"),
        ("x", "requires y"),
        (3, "must be text"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(ValueError, match=message):
        fp.Ridge(formula=formula).fit(TABLE)


def test_bad_data():
    with pytest.raises(ValueError, match="labels need no C"):
        fp.LogisticRegression(formula="C(g) ~ x").fit(TABLE)
    with pytest.raises(ValueError, match="differs from the left side"):
        fp.Ridge(formula="y ~ x").fit(TABLE, TABLE.z)
    with pytest.raises(ValueError, match="must be a table"):
        fp.Ridge(formula="y ~ x").fit(np.ones((3, 1)), np.ones(3))
    with pytest.raises(ValueError, match="Cannot work out the formula"):
        fp.Ridge(formula="y ~ C(g + 1)").fit(TABLE).predict(TABLE.assign(g=9))


def saved_with_term(model, term, replacement, folder):
    model.save(folder / "model")
    with zipfile.ZipFile(folder / "model") as old, zipfile.ZipFile(folder / "edited", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(term.encode(), json.dumps(replacement)[1:-1].encode()))
    return fp.load(folder / "edited")


@pytest.mark.parametrize("code", ["I(open({!r}, 'w'))", "Q('x', open({!r}, 'w'))"])
def test_a_saved_formula_cannot_run_code(tmp_path, code):
    model = fp.Ridge(formula="y ~ I(x)").fit(TABLE)
    with pytest.raises(ValueError, match="a term may use only"):
        saved_with_term(model, "I(x)", code.format(str(tmp_path / "ran")), tmp_path).predict(TABLE)
    assert not (tmp_path / "ran").exists()


def test_a_model_saved_with_exp10_predicts_as_it_was_fitted(tmp_path):
    model = fp.Ridge(formula="y ~ I(x ** 10)").fit(TABLE)
    assert_allclose(saved_with_term(model, "I(x ** 10)", "exp10(x)", tmp_path).predict(TABLE), model.predict(TABLE))


@pytest.mark.parametrize(("left", "column"), [("I(z > 1.5)", "z"), ("I(town == 'ely')", "town")])
def test_a_null_on_the_left_is_not_taken_for_false(left, column):
    table, model = TABLE.assign(**{column: TABLE[column].mask(TABLE.g == 1)}), fp.LogisticRegression()
    with pytest.raises(ValueError, match="y has a NaN or null"):
        model.set_params(formula=f"{left} ~ x").fit(table)
    kept = TABLE[TABLE.g > 1]
    clean = fp.LogisticRegression().fit(kept[["x"]], kept.eval(left[1:]))
    assert_allclose(model.set_params(missing="drop").fit(table).coef_, clean.coef_)


def test_y_may_stand_in_for_a_bare_left_side_alone():
    model = fp.Ridge(formula="y ~ x").fit(TABLE[["x"]], TABLE.y).learn_one({"x": 1.0}, 2.0)
    assert model.n_obs_ == N + 1
    logged = fp.Ridge(formula="log(y) ~ x").fit(TABLE)
    with pytest.raises(ValueError, match="differs from the left side"):
        logged.score(TABLE, TABLE.y)
    with pytest.raises(ValueError, match="lacks column 'y'"):
        logged.score(TABLE[["x"]], TABLE.y)


@pytest.mark.parametrize(("before", "after"), [("x", "z"), ("x", None), (None, "x")])
def test_a_stream_cannot_change_its_formula(before, after):
    model = fp.Ridge(formula=before).fit(TABLE[["x", "z"]], TABLE.y).set_params(formula=after)
    with pytest.raises(ValueError, match="formula has changed"):
        model.partial_fit(TABLE[["x", "z"]], TABLE.y)


def test_the_levels_of_an_expression_are_not_made_dense():
    table = pd.DataFrame({"g": np.arange(40_000) % 200, "y": RNG.normal(size=40_000)})
    model = fp.Ridge(formula="y ~ C(g + 1)").fit(table)  # compiling must not be counted
    tracemalloc.start()
    model.fit(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 200 * 8 / 4
    assert_allclose(model.coef_, fp.Ridge(formula="y ~ C(g)").fit(table).coef_, atol=1e-12)
    with pytest.raises(ValueError, match=r"a level that it was not fitted with.*1000"):
        model.predict(table.assign(g=999))


def test_a_vast_interaction_is_refused():
    table = pd.DataFrame({"a": np.arange(400), "b": pd.Categorical(np.arange(400)), "y": 1.0})
    with pytest.raises(ValueError, match=r"C\(a\):b has about 160,000 terms"):
        fp.Ridge(formula="y ~ C(a):b").fit(table)


@pytest.mark.parametrize(
    "right",
    [
        "center(log(x))",
        "scale(np.sqrt(x)):town",
        "bs(log(x), df=4)",
        "poly(z, 2) + log(x)",
        "I(log(x) > 0)",
        "C(np.floor(np.sqrt(x)))",
        "log(x) * sign",
    ],
)
def test_a_row_where_a_calculation_is_nan_counts_as_null(right):
    table = TABLE.assign(sign=np.where(TABLE.x < 0, "minus", TABLE.town))
    kept, strict = table.x > 0, fp.Ridge(formula=f"y ~ {right}")
    model, message = fp.Ridge(formula=f"y ~ {right}", missing="drop").fit(table), rf"\(x\)+', row {kept.argmin()}\."
    with pytest.raises(ValueError, match=message):
        strict.fit(table)
    assert_allclose(model.coef_, strict.fit(table[kept]).coef_, atol=1e-12)
    assert_allclose(model.predict(table, unseen="nan")[kept], strict.predict(table[kept]))
    assert np.isnan(model.predict(table, unseen="nan")[~kept]).all()
    with pytest.raises(ValueError, match=message):
        strict.predict(table, unseen="nan")
    assert_allclose(strict.fit(table, sample_weight=kept).coef_, model.coef_, atol=1e-12)


def test_a_nan_that_the_formula_handles_drops_no_row():
    formula = "y ~ center(np.where(x > 0, log(x), 0)) + np.where(x > 0, log(x) > 1, 0) + np.isnan(log(x))"
    assert fp.Ridge(formula=formula).fit(TABLE).n_obs_ == N
    assert fp.LogisticRegression(formula="I(log(x) > 0) ~ z", missing="drop").fit(TABLE).n_obs_ == (TABLE.x > 0).sum()


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("make", [fp.Ridge, fp.LinearRegression])
@pytest.mark.parametrize(
    "right", ["x * town + z", "town * C(g) * log(z)", "town:C(g) + I(x > 0):`a b`", "x:C(g):z + one * x + town:one"]
)
def test_interactions_are_formulaics(right, make, centred):
    table = TABLE.assign(**{"a b": np.where(TABLE.small > 50, "u", "v"), "one": "k"})
    table = table.astype(dict.fromkeys(["town", "a b", "one"], "category"))
    model = make(formula=f"y ~ {right}", fit_intercept=centred).fit(table)
    text = right if centred else f"0 + {right}"
    matrix = formulaic.model_matrix(text, table, ensure_full_rank=make is not fp.Ridge).iloc[:, int(centred) :]
    assert list(model.terms_) == list(matrix)
    assert_allclose(model.coef_, make(fit_intercept=centred).fit(matrix.to_numpy(float), table.y).coef_, atol=1e-9)


@pytest.mark.parametrize("right", ["town", "x * town", "center(x) + town"])
def test_a_level_that_formulaic_would_skip_is_refused(right):
    table = TABLE.assign(town=TABLE.town.replace("ayr", "__other__"))
    with pytest.raises(ValueError, match="'__other__', but in a formula"):
        fp.Ridge(formula=f"y ~ {right}").fit(table)
    reference, plain = (fp.LinearRegression(formula=f"y ~ {right}").fit(each) for each in (table, TABLE))
    assert_allclose(reference.coef_, plain.coef_)


def test_an_older_file_still_takes_a_nan_in_a_comparison_for_false(tmp_path):
    model = fp.Ridge(formula="y ~ I(np.where(x > 0, log(x), -1) > 0)").fit(TABLE)
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as new, zipfile.ZipFile(tmp_path / "older", "w") as old:
        for name in new.namelist():
            content = new.read(name).replace(b"np.where(x > 0, log(x), -1)", b"log(x)")
            old.writestr(name, content.replace(b'"version": 4', b'"version": 3'))
    fp.load(tmp_path / "older").save(tmp_path / "again")
    assert_allclose(fp.load(tmp_path / "again").predict(TABLE), model.predict(TABLE))
