"""Columns that were made by hand give the results of the model that is written with a formula."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression

import slopewise as sw
from slopewise.cli.main import main

DUMMIES = ["north", "south", "west"]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(5), 1500
    d = pd.DataFrame({"age": rng.integers(18, 70, n), "z": rng.normal(size=n), "inc": rng.lognormal(3, 0.8, n)})
    d = d.assign(treat=rng.integers(0, 2, n), post=rng.integers(0, 2, n), sex=rng.choice(["f", "m"], n))
    d["region"] = rng.choice(["east", *DUMMIES], n, p=[0.2, 0.2, 0.4, 0.2])
    d["y"] = (rng.random(n) < 1 / (1 + np.exp(2 - 0.0008 * d.age**2 - d.z - d.treat * d.post))) * 1
    d["visits"] = rng.poisson(np.exp(0.02 * d.age)) * d.y
    d = d.assign(**{name: (d.region == name) * 1 for name in ["east", *DUMMIES]})
    return d.assign(age2=d.age**2, both=d.treat * d.post)


def assert_same(one, other, rtol=1e-5):
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(one[column], other[column], rtol=rtol, atol=1e-10)


def links_of(model):
    return [note for note in model.notes if "moves with" in note or "one factor" in note]


@pytest.mark.parametrize(
    ("plain", "made", "written"),
    [
        ("age", {"a": "age**2 / 100", "b": "age**3"}, "I(age**2) + I(age**3)"),
        ("z", {"a": "(z - 0.3)**2", "b": "(z - 0.3)**3"}, "I(z**2) + I(z**3)"),
        ("inc", {"a": "log(inc)", "b": "log(inc)**2"}, "log(inc) + I(log(inc)**2)"),
        ("inc", {"a": "2 * log(inc + 5) - 1"}, "log(inc + 5)"),
        ("inc + age", {"a": "sqrt(inc)", "b": "sqrt(age)"}, "sqrt(inc) + sqrt(age)"),
        ("age + z", {"a": "(age - 40) * (z - 1)"}, "age:z"),
        ("age + z + treat", {"a": "age * z * treat"}, "age:z:treat"),
        ("age + sex", {"a": "age * (sex == 'm')"}, "age:sex"),
        ("treat + post", {"a": "treat * (1 - post)"}, "treat:post"),
        ("treat + post + south", {"a": "treat * post * south"}, "treat:post:south"),
        (
            "treat + post + z",
            {"a": "treat * post", "b": "treat * z", "c": "post * z", "d": "treat * post * z"},
            "treat * post * z",
        ),
        ("z + treat", {"a": "z * treat", "b": "z**2", "c": "z**2 * treat"}, "treat * (z + I(z**2))"),
    ],
)
def test_a_derived_column_moves_with_its_roots(data, plain, made, written):
    table = data.assign(**{name: data.eval(text, engine="python") for name, text in made.items()})
    ours, theirs = sw.fit(f"y ~ {plain} + {' + '.join(made)}", table), sw.fit(f"y ~ {plain} + {written}", data)
    assert len(links_of(ours)) == len(made)
    assert_same(sw.avg_slopes(ours), sw.avg_slopes(theirs))
    assert_same(sw.avg_comparisons(ours, newdata="atmeans"), sw.avg_comparisons(theirs, newdata="atmeans"))


@pytest.mark.parametrize(
    "save", [lambda d: d.astype("float32"), lambda d: d.round(2), lambda d: d.map(lambda v: float(f"{v:.5g}"))]
)
def test_rounding_does_not_hide_a_link(data, save):
    table = save(data[["y", "inc", "z"]].assign(a=np.log(data.inc), b=data.z**2, c=data.inc * data.z))
    ours, theirs = sw.fit("y ~ a + b + c + inc + z", table), sw.fit("y ~ inc * z + log(inc) + I(z**2)", table)
    np.testing.assert_allclose(sw.avg_slopes(ours)["estimate"], sw.avg_slopes(theirs)["estimate"], rtol=0.01, atol=1e-5)


@pytest.mark.parametrize(
    "ask",
    [
        lambda m: sw.avg_slopes(m, ["age", "treat"], at={"post": [0, 1], "age": [30, 50]}),
        lambda m: sw.avg_slopes(m, "age", slope="eyex", vcov="unconditional"),
        lambda m: sw.avg_comparisons(m, {"age": "sd"}, vcov=sw.Bootstrap(5, seed=1)),
        lambda m: sw.avg_comparisons(m, "treat", comparison="attributable"),
        lambda m: sw.avg_interactions(m, ["age", "treat"]),
        lambda m: sw.interactions(m, ["treat", "post"]),
        lambda m: sw.odds_ratios(m, ["age", "treat"]),
        lambda m: sw.midpoint(m, "age", at={"treat": [0, 1], "post": 1}),
        lambda m: sw.predictions(m, newdata=sw.datagrid(m, age=[20, 60], treat=1, post=1)),
        lambda m: sw.plot_predictions(m, ["age", "treat"], draw=False),
        *(
            lambda m, rows=rows: sw.avg_predictions(m, newdata=rows)
            for rows in ("mean", "median", "atmeans", "balanced")
        ),
    ],
)
@pytest.mark.parametrize("kind", [int, bool])
def test_every_verb_follows_the_links(data, ask, kind):
    table = data.astype(dict.fromkeys([*DUMMIES, "both", "treat"], kind))
    ours = sw.fit("y ~ age + age2 + treat + post + both + north + south + west", table)
    assert_same(ask(ours), ask(sw.fit("y ~ age + I(age**2) + treat * post + region", table)))


@pytest.mark.parametrize("columns", [DUMMIES, ["east", *DUMMIES]])
def test_dummies_are_a_factor(data, columns):
    ours, theirs = sw.fit(f"y ~ z + {' + '.join(columns)}", data), sw.fit("y ~ z + region", data)
    assert_same(sw.avg_slopes(ours), sw.avg_slopes(theirs))
    assert_same(sw.avg_slopes(ours, at={"west": 1}), sw.avg_slopes(theirs, at={"region": "west"}))
    assert_same(
        sw.predictions(ours, newdata=sw.datagrid(ours, west=1)),
        sw.predictions(theirs, newdata=sw.datagrid(theirs, region="west")),
    )
    with pytest.raises(sw.SlopewiseError, match="one factor"):
        sw.avg_interactions(ours, ["north", "south"])


def test_other_libraries_and_streams(data):
    names = ["age", "age2", *DUMMIES]
    formula, expected = f"y ~ {' + '.join(names)}", sw.avg_slopes(sw.fit("y ~ age + I(age**2) + region", data))
    unpenalised = LogisticRegression(C=1e300, solver="newton-cholesky", tol=1e-12).fit(data[names].to_numpy(), data.y)
    for model in (
        smf.logit(formula, data).fit(disp=0),
        sm.Logit(data.y.to_numpy(), sm.add_constant(data[names].to_numpy())).fit(disp=0),
        sw.from_sklearn(unpenalised, data[names].to_numpy(), data.y),
        pickle.loads(pickle.dumps(sw.fit(formula, pl.from_pandas(data).lazy()))),
    ):
        np.testing.assert_allclose(sw.avg_slopes(model)["estimate"], expected["estimate"], rtol=1e-5)


def test_a_link_runs_across_equations(data):
    ours = sw.fit("visits ~ age", data, "hurdle_poisson", zero="~ age2 + z")
    assert_same(
        sw.avg_slopes(ours), sw.avg_slopes(sw.fit("visits ~ age", data, "hurdle_poisson", zero="~ I(age**2) + z"))
    )


def test_by_name_or_unlinked_a_column_changes_alone(data, tmp_path, capsys):
    model, result = sw.fit("y ~ age + age2", data), smf.logit("y ~ age + age2", data).fit(disp=0)
    alone = result.get_margeff().margeff
    np.testing.assert_allclose(sw.avg_slopes(model, "age2")["estimate"], alone[1:], rtol=1e-6)
    for apart in (sw.fit("y ~ age + age2", data, linked=False), sw.from_statsmodels(result, linked=False)):
        np.testing.assert_allclose(sw.avg_slopes(apart)["estimate"], alone, rtol=1e-6)
    data.to_csv(tmp_path / "d.csv", index=False)
    main(["slopes", str(tmp_path / "d.csv"), "y ~ age + age2", "--no-linked", "--format", "csv"])
    assert "age2," in capsys.readouterr().out


def test_new_rows_need_no_derived_column(data):
    model = sw.fit("y ~ age + age2", data)
    assert_same(sw.predictions(model, newdata=data[["age"]]), sw.predictions(model))
    assert "age2 does not agree" in sw.predictions(model, newdata=data.assign(age=40)).notes[-1]


def test_direction_follows_the_names(data):
    table = data.assign(sqrt_inc=np.sqrt(data.inc), inc_per_year=data.inc / data.age)
    assert sw.avg_slopes(sw.fit("y ~ age2 + sqrt_inc + inc_per_year + age + inc", table))["term"].to_list() == [
        "age",
        "inc",
    ]


def test_chance_makes_no_link(data):
    rng, n = np.random.default_rng(1), len(data)
    grade = rng.integers(0, 3, n)
    made = {
        "stroke": np.arange(n) < 20,
        "burn": np.arange(n) >= n - 25,
        "grade": grade,
        "fee": np.array([2.0, 3.5, 9.0])[grade],
        "twin": data.z + rng.normal(0, 1e-3, n),
        "near": data.age**2 + rng.normal(0, 2, n),
    }
    assert not links_of(sw.fit(f"y ~ z + age + {' + '.join(made)}", data.assign(**made), "linear"))


def test_a_link_must_hold_in_every_row_and_may_show_in_few():
    rng, n = np.random.default_rng(2), 30_000
    table = pd.DataFrame({"x": rng.normal(size=n), "y": rng.normal(size=n), "rare": (np.arange(n) % 1000 == 1) * 1})
    table = table.assign(square=table.x**2, product=table.x * table.rare)
    table.loc[12_345, "square"] += 0.01
    assert sw.avg_slopes(sw.fit("y ~ x + square + rare + product", table, "linear"))["term"].to_list() == [
        "x",
        "square",
        "rare",
    ]


def test_a_column_of_two_values_is_no_curve(data):
    table = data.assign(year=1978 + 3 * data.post, late=data.post * (10 + data.z / 10))
    assert not links_of(sw.fit("y ~ year + late", table))


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ("count ~ age + ({} | g)", {"family": "poisson"}),
        ("count ~ age + I({}**2)", {"family": "poisson"}),
        ("count ~ age + treated + treated:{} | g", {"family": "poisson"}),
        ("count ~ age", {"family": "hurdle_poisson", "zero": "~ {}"}),
    ],
)
def test_a_centred_copy_moves_with_its_original(written, options):
    rng, g = np.random.default_rng(3), np.arange(400) % 20
    age, treated = rng.uniform(20, 60, 400), rng.integers(0, 2, 400)
    count = rng.poisson(np.exp(rng.normal(0, 0.4, 20)[g] + rng.normal(0.3, 0.3, 20)[g] * (age - 40) / 10))
    data = {"age": age, "age_c": (age - 40) / 10, "treated": treated, "g": g, "count": count}
    linked, spelt = (
        sw.fit(written.format(term), data, **{key: own.format(term) for key, own in options.items()})
        for term in ("age_c", "I((age - 40) / 10)")
    )
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(sw.avg_slopes(linked)[column], sw.avg_slopes(spelt)[column], rtol=1e-6)
    assert "age_c is age, shifted or rescaled" in " ".join(linked.notes)
    assert "shifted" not in " ".join(sw.fit("count ~ age + age_c", data, "poisson").notes)
