"""What the sentences, `slopewise explain` and the report choose to say."""

import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import column, noted, refuses

import slopewise as sw

FORMULA = "y ~ log1p(spend) + state + day + treat"


@pytest.fixture(scope="module")
def shop():
    rng, n = np.random.default_rng(1), 2000
    day, spend = rng.integers(0, 7, n), np.round(rng.lognormal(3, 1.5, n))
    columns = {
        "y": (rng.logistic(size=n) < -3 + 0.4 * np.log1p(spend) + 0.3 * day) * 1,
        "spend": spend,
        "day": [f"d{each}" for each in day],
        "state": [f"s{each}" for each in rng.integers(0, 30, n)],
        "treat": np.where(np.arange(n) < 5, np.nan, rng.integers(0, 2, n)),
        "age": rng.uniform(20, 70, n),
    }
    return pd.DataFrame(columns)


def words_of(path):
    return html.unescape(re.sub("<[^>]*>", "", path.read_text(encoding="utf-8")))


def code_of(path):
    words = words_of(path)
    return words[words.index("import slopewise") :]


@pytest.mark.parametrize("term", ["log1p(spend)", "spend"])
def test_a_curved_or_skewed_number_gets_a_real_change(shop, term):
    model = sw.fit(f"y ~ {term} + age + day", shop)
    low, high = (float(f"{end:.3g}") for end in shop.spend.quantile([0.25, 0.75]))
    for options in ({}, {"by": "day"}):
        result = sw.avg_slopes(model, ["age", "spend"], **options)
        sentences = re.findall(rf"{high:g} rather than {low:g} \(its quartiles\).* is ([\d.]+)", result.explain())
        real = 100 * column(sw.avg_comparisons(model, {"spend": [low, high]}, **options))
        assert list(map(float, sentences)) == pytest.approx(real, rel=0.03)
        assert "er unit of age, the" in result.explain()
        assert pickle.loads(pickle.dumps(result)).explain() == result.explain()
    assert "quartiles" not in sw.avg_slopes(model, "spend", at={"spend": 10}).explain()


def test_tied_quartiles_give_way_to_wider_percentiles(shop):
    model = sw.fit("y ~ spend", shop.assign(spend=shop.spend * (shop.age > 62)))
    assert "rather than 0 (its 10th and 90th percentiles)" in sw.avg_slopes(model).explain()


@pytest.mark.parametrize("family", ["logit", "cloglog", "ordered_probit"])
def test_a_steepest_point_outside_the_data_is_said_to_be(shop, family):
    rare = shop.assign(y=shop.y + (shop.y & (shop.treat == 1)) * (family == "ordered_probit"))
    assert noted(sw.max_slopes(sw.fit("y ~ age", rare, family)), "outside the data")
    assert not noted(sw.max_slopes(sw.fit("y ~ age + spend + day", rare, family)), "outside the data")


def test_a_difference_that_the_formula_imposes_is_noted(shop):
    additive, product = (sw.fit(f"y ~ age {sign} day + spend", shop, labels={"day": "Day"}) for sign in "+*")
    for ask in (
        lambda model: sw.avg_slopes(model, "age", by="day", hypothesis="reference"),
        lambda model: sw.avg_comparisons(model, "age", at={"day": ["d0", "d1"]}),
        lambda model: sw.avg_interactions(model, ["age", "day"]),
    ):
        assert noted(ask(additive), "assumes that Day") and noted(ask(additive), "add age * day")
        assert not ask(product).notes
    assert not sw.avg_slopes(additive, "day", by="day").notes and not sw.avg_predictions(additive, by="day").notes
    assert not sw.avg_slopes(additive, "age", at={"day": "d0"}).notes


def test_explain_fits_a_screen_with_big_factors(shop, run, tmp_path):
    shop.to_csv(path := tmp_path / "shop.csv")
    code, out, _ = run("explain", path, FORMULA, "--focus", "treat")
    assert code == 0 and len(out.splitlines()) < 45 and out.index("With treat = 1") < out.index("Coefficient")
    joint = sw.hypotheses(sw.fit(FORMULA, shop), "day", joint=True)["statistic"][0]
    assert f"{joint:.2f} on 6 degrees" in " ".join(out.split()) and "(29 contrasts)" in out
    assert "d3 - d0" in run("explain", path, FORMULA, "--variables", "day")[1]
    assert "steepest" not in run("explain", path, "y ~ age")[1]
    assert "Did you mean 'treat'" in run("explain", path, FORMULA, "--focus", "traet")[2]


def test_the_report_leads_with_its_focus_and_its_code_makes_it_again(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = sw.fit("y ~ day + treat", shop, where="age > 25")
    first = sw.report(
        model, tmp_path / "first.html", focus="treat", title="It's <b>", vcov="simulation", conf_level=0.9
    )
    words = words_of(first)
    order = ["Dropped", "With treat = 1", "The 6 contrasts of day", "With the probit family", "maximum likelihood"]
    assert (places := [words.index(each) for each in order]) == sorted(places)
    assert f"{model.nobs:,} observations where age > 25" in words and f"slopewise {sw.__version__}" in words
    exec(code_of(first), {"data": shop})
    assert words_of(tmp_path / "report.html") == words
    with refuses("to focus on"):
        sw.report(model, "other.html", focus="age")


def test_the_words_about_imputations_are_of_one_table(shop, tmp_path):
    model = sw.fit("y ~ spend + day", [shop.assign(spend=shop.spend + shift) for shift in range(3)])
    words = words_of(sw.report(model, tmp_path / "report.html"))
    assert all(each in words for each in ("was 2,000 observations", "by maximum likelihood", "3 imputations were"))
    assert f"gives {sw.hypotheses(model, 'day', joint=True)['statistic'][0]:.2f} on 6" in words
    assert not noted(sw.max_slopes(model), "outside the data")


def test_a_recipe_keeps_every_choice(data):
    theirs = smf.logit("y ~ x + x2", data.assign(x2=data.x**2)).fit(disp=0)
    for model in (sw.fit("y ~ x", data, vcov=False), sw.from_statsmodels(theirs, linked=False)):
        again = eval(model.recipe, {"sw": sw, "data": data, "result": theirs})
        assert repr(sw.avg_slopes(again)) == repr(sw.avg_slopes(model))


def test_what_the_manual_says_of_get_margeff(data):
    plain, wide = (smf.logit(f"y ~ {right}", data).fit(disp=0) for right in ("b + x", "g + x"))
    for at, newdata in (("overall", None), ("mean", "atmeans")):
        theirs, ours = plain.get_margeff(at=at, dummy=True), sw.avg_slopes(plain, newdata=newdata)
        np.testing.assert_allclose([column(ours), column(ours, "std_error")], [theirs.margeff, theirs.margeff_se], 1e-5)
    assert not np.allclose(column(sw.avg_slopes(wide)), wide.get_margeff(dummy=True).margeff, rtol=1e-3)
