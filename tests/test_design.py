"""Formulas, designs and data, against formulaic and against what must not matter."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_same, column, noted, refuses, table

import slopewise as sw

FORMULAS = [
    "x + g*h",
    "h:g + x + h + g",
    "g:h",
    "x:g",
    "g/x",
    "(g + h)/x",
    "g*h - 1",
    "0 + x + g",
    "(x + g + h)**2 - g:h",
    "x*z*g",
    "x:b + g:b",
    "bs(x, df=5) + poly(z, 2)",
    "cr(x, df=4)",
    "bs(z, df=4):h + h",
    "center(x) + scale(z) * h",
    "standardize(x)",
    "I(x > 0) + np.log1p(z) + np.sqrt(z):h",
    "C(firm) + I(x / z)",
    "np.exp(x) + np.abs(x) + log10(z)",
    "{x + z}",
    "poly(x, 3):g",
]


@pytest.mark.parametrize("right", FORMULAS)
def test_fitted_values_are_those_of_formulaic(data, right):
    x = np.asarray(formulaic.model_matrix(right, data), dtype=float)
    model = sw.fit(f"amount ~ {right}", data, "linear")
    np.testing.assert_allclose(
        column(sw.predictions(model)), x @ np.linalg.lstsq(x, data.amount, rcond=None)[0], atol=1e-9
    )
    assert len(model.coefficients()) == np.linalg.matrix_rank(x)


@pytest.mark.parametrize(
    "right", [f for f in FORMULAS if "x" in f and ">" not in f and "abs" not in f] + ["I(z**x) + I(1/z) + log2(z)"]
)
def test_derivatives_are_those_of_small_differences(data, right):
    model = sw.fit(f"y ~ {right}", data)
    assert_same(sw.avg_slopes(model), sw.avg_slopes(model, eps=1e-5), rtol=1e-5)


def test_coefficient_names(data):
    model = sw.fit("y ~ x:g + b + C(h, ref='v') + I(x^2) + x + g", data)
    assert model.coefficients()["term"].to_list() == [
        "Intercept",
        "b",
        "h[u]",
        "I(x^2)",
        "x",
        "g[b]",
        "g[c]",
        "x:g[b]",
        "x:g[c]",
    ]
    assert sw.avg_slopes(model)["term"].to_list() == ["x", "g", "g", "b", "h"]
    assert sw.avg_slopes(sw.fit("y ~ C(g, Treatment('b'))", data))["contrast"].to_list() == ["a - b", "c - b"]
    assert sw.fit("y ~ . - g", data[["y", "x", "g", "b"]]).coefficients()["term"].to_list() == ["Intercept", "x", "b"]


@pytest.mark.parametrize("term", ["scale(x)", "center(x)", "poly(x, 1)"])
def test_centres_are_learnt_once(data, term):
    plain, scaled = sw.fit("y ~ x + z", data), sw.fit(f"y ~ {term} + z", data)
    for options in ({}, {"at": {"x": [0, 2]}}, {"newdata": data.head(3)}):
        assert_same(sw.avg_slopes(plain, **options), sw.avg_slopes(scaled, **options))


@pytest.mark.parametrize("term", ["bs(x, df=5)", "cr(x, df=4)", "bs(x, knots=[0, 1], degree=2)"])
def test_splines_keep_their_knots_and_extend_linearly(data, term):
    model, top = sw.fit(f"y ~ {term}", data), data.x.max()
    np.testing.assert_allclose(column(sw.predictions(model, newdata=data.head(4))), column(sw.predictions(model))[:4])
    slope, step = (
        sw.avg_slopes(model, at={"x": top}, type="link"),
        sw.avg_comparisons(model, at={"x": top}, type="link"),
    )
    assert_same(slope, step)
    assert noted(step, "extended linearly") and not noted(slope, "extended linearly")


def test_misspellings_get_the_nearest_names(data):
    model = sw.fit("y ~ amount + g", data.assign(g=data.g.map({"a": "north", "b": "south", "c": "east"})))
    for pattern, call in {
        "'north'": lambda: sw.avg_predictions(model, at={"g": "nort"}),
        "'amount'": lambda: sw.avg_slopes(model, "amout"),
        "'firm'": lambda: sw.avg_slopes(model, by="frim"),
        "'newdata'": lambda: sw.avg_slopes(model, new_data="mean"),
        "'mean'": lambda: sw.avg_slopes(model, newdata="meen"),
        "'probit'": lambda: sw.fit("y ~ x", data, "probbit"),
        "'count'": lambda: sw.fit("y ~ cuont", data),
        "'robust'": lambda: sw.avg_slopes(model, vcov="robsut"),
    }.items():
        with refuses(f"Did you mean {pattern}"):
            call()


def test_integer_levels_match_integers_floats_and_text(data):
    model = sw.fit("y ~ C(fw)", data)
    for values in ([1, 3], [1.0, 3.0], ["1", "3"]):
        assert_same(
            sw.predictions(model, newdata={"fw": values}), sw.predictions(model, newdata="mean", at={"fw": [1, 3]})
        )
    with refuses("level of fw 7"):
        sw.predictions(model, newdata={"fw": [7]})


@pytest.mark.parametrize(
    ("recode", "event"),
    [
        ({0: 0.0, 1: 1.0}, "1"),
        ({0: False, 1: True}, "True"),
        ({0: "no", 1: "yes"}, "yes"),
        ({0: 1, 1: 2}, "2"),
        ({0: "no", 1: "Yes"}, "Yes"),
    ],
)
def test_every_coding_of_two_values_gives_one_answer(data, recode, event):
    other = sw.avg_slopes(sw.fit("y ~ x + b", data.assign(y=data.y.map(recode), b=data.b.astype(bool))))
    assert_same(sw.avg_slopes(sw.fit("y ~ x + b", data)), other)
    assert f"y = {event}" in repr(other)


def test_the_event_can_be_chosen_and_yes_wins_over_declared_order(data):
    words = data.assign(y=pd.Categorical(data.y.map({0: "no", 1: "yes"}), ["yes", "no"]))
    usual = column(sw.avg_slopes(sw.fit("y ~ x", data)))
    np.testing.assert_allclose(column(sw.avg_slopes(sw.fit("y ~ x", words))), usual)
    np.testing.assert_allclose(column(sw.avg_slopes(sw.fit("y ~ x", words, event="no"))), -usual)
    np.testing.assert_allclose(column(sw.avg_slopes(sw.fit("y ~ x", data, event=0))), -usual)


def test_every_kind_of_table_gives_one_answer(data):
    clean = data[["y", "x", "fw", "g", "b"]].assign(x=data.x.astype("float32").astype(float))
    clean.loc[:4, "x"] = np.nan
    nulls = pl.from_pandas(clean).with_columns(
        pl.when(pl.int_range(pl.len()) == 0).then(np.nan).otherwise("x").alias("x")
    )
    tables = [
        clean.astype({"x": "float32", "fw": "int8"}).set_axis([0] * len(clean)),
        clean.convert_dtypes(),
        clean.convert_dtypes(dtype_backend="pyarrow"),
        clean.astype(object),
        nulls,
        nulls.cast({"g": pl.Categorical, "fw": pl.UInt8}),
        pa.Table.from_pandas(clean),
        clean.to_dict("list"),
    ]
    expected = sw.fit("y ~ x + I(fw**5) + g + b", clean)
    assert expected.nobs == 295 and noted(expected, "Dropped 5 of 300 rows")
    for other in tables:
        assert_same(sw.avg_slopes(sw.fit("y ~ x + I(fw**5) + g + b", other)), sw.avg_slopes(expected))


def test_declared_orders_are_kept_and_emptied_levels_go(data):
    ordered = data.assign(g=pd.Categorical(data.g, ["c", "unused", "a", "b"], ordered=True))
    enum = pl.from_pandas(data).cast({"g": pl.Enum(["c", "unused", "a", "b"])})
    for declared in (ordered, enum, pa.Table.from_pandas(ordered)):
        assert sw.avg_slopes(sw.fit("y ~ g", declared))["contrast"].to_list() == ["a - c", "b - c"]
    emptied = data.assign(x=data.x.where(data.g != "a"))
    assert sw.avg_slopes(sw.fit("y ~ x + g", emptied), "g")["contrast"].to_list() == ["c - b"]


@pytest.mark.parametrize(
    "name", ["group", "term", "estimate", "C", "my var", "a.b", "größe", "class", "µ", "^x$", "*", "predicted"]
)
def test_any_column_name_works(data, name):
    written = f"`{name}`" if name in ("my var", "^x$", "*") else name
    for old, options in (("g", lambda n: {"by": n}), ("x", lambda n: {"at": {n: [0, 1]}})):
        plain = sw.fit("y ~ x + g", data)
        renamed = sw.fit("y ~ x + g".replace(old, written), data.rename(columns={old: name}))
        result = sw.avg_slopes(renamed, **options(name))
        assert_same(result, sw.avg_slopes(plain, **options(old)))
        assert (name + "_" * (name in ("term", "estimate", "predicted", "^x$"))) in result.columns
        assert sw.slopes(renamed).explain() and result.explain() and result.to_latex()
    assert sw.fit(f'y ~ Q("{name}")', data.rename(columns={"x": name})).nobs == 300


def test_undefined_values_are_refused_with_their_count(data):
    with refuses(rf"log\(x\) is undefined or infinite in {(data.x <= 0).sum()} rows"):
        sw.fit("y ~ log(x)", data)
    with refuses(rf"log\(count\) is undefined or infinite in {(data['count'] == 0).sum()} rows"):
        sw.fit("log(count) ~ x", data, "linear")
    with refuses(f"in {(data.z <= 2).sum()} rows once z is changed"):
        sw.avg_comparisons(sw.fit("y ~ log(z)", data), {"z": -2})
    with refuses("'x' is infinite in 2 rows"):
        sw.fit("y ~ x", data.assign(x=data.x.mask(data.index < 2, np.inf)))


def test_edits_after_the_fit_change_nothing(data):
    x, firm = data.x.to_numpy().copy(), data.firm.to_numpy().copy()
    columns = {"y": data.y.to_numpy(), "x": x, "firm": firm}
    models = [
        sw.fit("y ~ x", given)
        for given in (columns, pl.DataFrame(columns), pd.DataFrame(columns, copy=False), pa.table(columns))
    ]
    before = sw.avg_slopes(models[0], by="firm")
    x[:], firm[:] = 0, 0
    for model in models:
        assert_same(sw.avg_slopes(model, by="firm"), before)


@pytest.mark.parametrize("family", ["logit", "ordered_probit", "multinomial"])
def test_units_and_origins_change_no_test(data, family):
    formula = f"{'y' if family == 'logit' else 'level'} ~ x + year * g + I(year**2) + I(year**3)"
    small, large = (
        sw.fit(formula, data, family),
        sw.fit(formula, data.assign(x=data.x * 1e9, year=data.year + 2000), family),
    )
    assert_same(sw.avg_slopes(small), sw.avg_slopes(large), rtol=1e-5, columns=["statistic"])


def test_models_are_immutable_and_pickle(model):
    with pytest.raises(AttributeError):
        model.formula = "other"
    with pytest.raises(ValueError, match="read-only"):
        model.predictor.parameters[0] = 0
    assert_same(
        sw.avg_slopes(pickle.loads(pickle.dumps(model)), by="g", vcov="HC3"), sw.avg_slopes(model, by="g", vcov="HC3")
    )


def test_a_small_result_is_small():
    assert len(pickle.dumps(sw.avg_slopes(sw.fit("y ~ x + g", table(20_000))))) < 10_000


@pytest.mark.parametrize(
    ("formula", "pattern"),
    [
        ("y ~ x**2", r"Write I\(x\*\*2\)"),
        ("y ~ x^2", r"Write I\(x\^2\)"),
        ("y ~ __import__('os')", "never run code"),
        ("y ~ I(x.mean())", "never run code"),
        ("y ~ x * (1 | firm)", "can only be added"),
        ("y ~ 2 * x", r"I\(...\)"),
        ("y", "outcome ~"),
        ("y ~ x +", "ends too soon"),
        ("y ~ I(g + 1)", "holds text"),
        ("y ~ y + x", "both sides"),
        ("y ~ x:offset(z)", "offset"),
        ("y ~ bs(x, df=2)", "df="),
        ("y ~ C(g, Sum)", "Treatment"),
        ("y ~ 0", "no terms"),
        ("y ~ C(.)", r"dot .* C\(\.\)"),
        ("y ~ z + offset(log(.))", "dot"),
        ("y ~ z + (I(. > 0) | firm)", "dot"),
        ("y ~ C(g, levels=['a', ['b', 'c']])", "plain numbers or quoted text"),
        ("y ~ cr(z, knots=[[2, 3], 2.5])", "plain numbers or quoted text"),
        ("y ~ z + I(x * 1e200)", r"I\(x \* 1e200\) are too large"),
        ("y ~ scale(x / 1e200)", "too large or too small"),
        ("y ~ scale(x * 1e200)", "too large or too small"),
    ],
)
def test_what_is_outside_the_grammar_is_refused_by_name(data, formula, pattern):
    with refuses(pattern):
        sw.fit(formula, data)


def test_a_wide_factor_agrees_with_its_dummies():
    data = table(2000).assign(k=lambda d: d.firm + 25 * d.b)
    dummies = pd.get_dummies(data.k, prefix="k", drop_first=True, dtype=float)
    dense = sw.fit(
        f"count ~ x + z + {' + '.join(dummies)} + x:({' + '.join(dummies)})",
        pd.concat([data, dummies], axis=1),
        "poisson",
    )
    wide = sw.fit("count ~ x + z + C(k) + x:C(k)", data, "poisson")
    for options in ({}, {"vcov": "HC3", "by": "h"}, {"vcov": "~year"}, {"vcov": "unconditional"}):
        assert_same(sw.avg_slopes(wide, ["x", "z"], **options), sw.avg_slopes(dense, ["x", "z"], **options))
    assert_same(sw.slopes(wide, "x"), sw.slopes(dense, "x"))


def test_a_number_in_c_stays_a_number_elsewhere(data):
    assert sw.fit("y ~ C(fw) + fw:x", data).coefficients()["term"].to_list() == ["Intercept", "fw[2]", "fw[3]", "fw:x"]


def test_single_precision_levels_go_by_their_short_names(data):
    model = sw.fit("y ~ C(q)", data.assign(q=(data.fw / 10).astype("float32")))
    assert sw.avg_comparisons(model, {"q": [0.1, 0.3]})["contrast"].to_list() == ["0.3 - 0.1"]


def test_intervals_are_levels_in_their_own_order(data):
    model = sw.fit("y ~ band", data.assign(band=pd.cut(data.year, [-1, 5, 10, 20])))
    assert sw.predictions(model, newdata="balanced")["band"].to_list() == ["(-1, 5]", "(5, 10]", "(10, 20]"]
