"""The measures of an exposure, against two-by-two tables and against models fitted by hand."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.contingency_tables import Table2x2
from support import refuses, table, table_in_parts

import slopewise as sw
from slopewise.cli.main import main

DATA = table(400)
MODEL = sw.fit("y ~ b + x + g", DATA)


def limits(row):
    return [row[key] for key in ("estimate", "conf_low", "conf_high")]


def first(result):
    return result.to_polars().row(0, named=True)


@pytest.fixture(scope="module")
def found():
    return sw.exposure(MODEL, "b", ["g", "h"])


@pytest.mark.parametrize("vcov", [None, "~firm", "unconditional", sw.Simulation(200, 1), sw.Bootstrap(20, 1)])
def test_the_number_needed_inverts_the_difference(vcov):
    difference, needed = (sw.avg_comparisons(MODEL, comparison=c, vcov=vcov, by="h") for c in ("difference", "nnt"))
    for own, other in [("estimate", "estimate"), ("conf_low", "conf_high"), ("conf_high", "conf_low")]:
        np.testing.assert_allclose(needed[own], 1 / difference[other])
    np.testing.assert_allclose(needed["p_value"], difference["p_value"])
    np.testing.assert_allclose(np.sqrt(needed.vcov.diagonal()), needed["std_error"])


def test_a_number_needed_passes_through_infinity():
    needed = sw.avg_comparisons(sw.fit("y ~ h + x", DATA), ["h", "x"], comparison="nnt")
    assert needed["conf_low"][0] > 0 > needed["conf_high"][0]
    assert all("to infinity to" in text for text in (repr(needed), needed.explain(), needed.to_html()))
    assert "to infinity to" in sw.table([needed], uncertainty="limits").to_markdown()
    assert needed.summary().select("positive", "negative", "neither").rows() == [(0, 0, 1), (1, 0, 0)]
    axes = needed.plot().axes[0]
    assert axes.xaxis.get_major_formatter()(0, 0) == "∞"
    np.testing.assert_allclose(axes.lines[0].get_xdata(), 1 / needed["estimate"])
    doubled = sw.hypotheses(needed, ["2 * b0", "2 * b1"])
    assert doubled["std_error"].to_list() == [None, pytest.approx(2 * needed["std_error"][1])]
    assert sw.hypotheses(needed, needed["conf_low"][1])["p_value"][1] == pytest.approx(0.05)


@pytest.mark.parametrize(("name", "how", "low"), [("g", None, "a"), ("b", None, 0), ("x", [-1, 1], -1)])
def test_the_attributable_fraction_compares_with_the_rows_as_observed(name, how, low):
    theirs = smf.logit("y ~ b + x + g", DATA).fit(disp=0)
    expected = 1 - theirs.predict(DATA.assign(**{name: low})).mean() / DATA.y.mean()
    assert sw.avg_comparisons(MODEL, {name: how}, comparison="attributable")["estimate"].to_list() == [
        pytest.approx(expected)
    ]


def test_crude_measures_are_those_of_the_two_by_two_table(found):
    counts = DATA.groupby(["b", "y"]).size().to_numpy()[::-1].reshape(2, 2)
    theirs, rows = Table2x2(counts), {row["measure"]: row for row in found.rows(model="crude", subgroup=None)}
    assert limits(rows["ratio"]) == pytest.approx([theirs.riskratio, *theirs.riskratio_confint()])
    assert limits(rows["odds_ratio"]) == pytest.approx([theirs.oddsratio, *theirs.oddsratio_confint()])
    assert (rows["ratio"]["events_exposed"], rows["ratio"]["n_unexposed"]) == (counts[0, 0], counts[1].sum())
    assert rows["exposed"]["estimate"] == pytest.approx(DATA.y[DATA.b == 1].mean())


@pytest.mark.parametrize("subgroup", ["g", "h"])
def test_subgroups_come_from_the_model_with_the_interaction(found, subgroup):
    formula = f"y ~ b * {subgroup} + x + g"
    theirs, model = smf.logit(formula, DATA).fit(disp=0), sw.fit(formula, DATA)
    rows = found.rows(model="adjusted", subgroup=subgroup, measure="ratio")
    risks = [theirs.predict(DATA.assign(b=b)).groupby(DATA[subgroup]).mean() for b in (0, 1)]
    assert {row["level"]: row["estimate"] for row in rows} == pytest.approx((risks[1] / risks[0]).to_dict())
    assert rows[0]["p_product"] == pytest.approx(theirs.wald_test_terms(scalar=True).table.pvalue[f"b:{subgroup}"])
    logs = sw.avg_comparisons(model, "b", comparison="lnratio", by=subgroup)
    assert rows[0]["p_interaction"] == pytest.approx(sw.hypotheses(logs, "reference", joint=True)["p_value"][0])


@pytest.mark.parametrize(
    "options", [{"where": "b == 1"}, {"vcov": "~firm"}, {"vcov": sw.Simulation(100, 1)}, {"wts": "pw"}, {"vcov": False}]
)
def test_options_reach_the_measures(options):
    (row,) = sw.exposure(MODEL, "b", "h", **options).rows(model="adjusted", subgroup=None, measure="difference")
    assert limits(row) == pytest.approx(limits(first(sw.avg_comparisons(MODEL, "b", **options))))


def test_a_curved_number_interacts_through_all_its_terms():
    found = sw.exposure(sw.fit("count ~ x + I(x**2)", DATA, "poisson"), {"x": [-1, 1]}, "h")
    full = sw.fit("count ~ (x + I(x**2)) * h", DATA, "poisson")
    expected = sw.avg_comparisons(full, {"x": [-1, 1]}, comparison="ratio", by="h")
    row = found.rows(model="adjusted", subgroup="h", measure="ratio")[0]
    assert limits(row) == pytest.approx(limits(first(expected)))


@pytest.mark.parametrize(("linked", "spelt"), [({"x": [-1, 1]}, {"x": [-1, 1]}), ("gb", {"g": ["a", "b"]})])
def test_linked_columns_belong_to_the_exposure(linked, spelt):
    data = DATA.assign(x2=DATA.x**2, gb=(DATA.g == "b") * 1, gc=(DATA.g == "c") * 1)
    one = sw.exposure(sw.fit("y ~ b + x + x2 + gb + gc", data), linked, "h")
    other = sw.exposure(sw.fit("y ~ b + x + I(x**2) + g", data), spelt, "h")
    for name in ("estimate", "conf_low", "p_interaction", "p_product"):
        np.testing.assert_allclose(one[name], other[name], rtol=1e-6)


def test_the_forest_prints_the_numbers_that_it_draws(found):
    texts = [text.get_text() for text in found.plot().axes[0].texts]
    for row in found.rows(model="adjusted", measure="ratio"):
        assert "{:.2f} ({:.2f} to {:.2f})".format(*limits(row)) in texts
        assert f"{row['events_exposed']}/{row['n_exposed']}" in texts


def test_labels_reach_the_table_the_sentences_and_the_forest():
    labels = {"b": {0: "Placebo", 1: "Drug & <b>"}, "h": ("Hospital", {"u": "Urban"})}
    found = sw.exposure(sw.fit("y ~ b + x", DATA, labels=labels), "b", "h")
    drawn = " ".join(text.get_text() for text in found.plot().axes[0].texts)
    for text in (repr(found), found.explain(), drawn, found.to_markdown()):
        assert all(word in text for word in ("Placebo", "Hospital", "Urban"))
    assert "Drug & <b>" not in found.to_html()


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("one variable", lambda: sw.exposure(MODEL, ["b", "g"])),
        ("two different values", lambda: sw.exposure(MODEL, {"x": 1})),
        ("is a number in the model", lambda: sw.exposure(MODEL, "b", "x")),
        ("a few groups", lambda: sw.exposure(MODEL, "b", "z")),
        ("is the outcome", lambda: sw.exposure(MODEL, "b", "y")),
        ("several levels", lambda: sw.exposure(sw.fit("level ~ b", DATA, "ordered_logit"), "b")),
        ("several fits", lambda: sw.hypotheses(sw.exposure(MODEL, "b"), "pairwise")),
        ("low value", lambda: sw.avg_comparisons(MODEL, "x", comparison="attributable")),
        ("probabilities or rates", lambda: sw.avg_comparisons(MODEL, "b", comparison="nnt", type="link")),
    ],
)
def test_refusals(message, call):
    with refuses(message):
        call()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + x:b", {}),
        ("visits ~ x + b", {"family": "hurdle_poisson", "zero": "~ x"}),
        ("visits ~ x", {"family": "zero_inflated_poisson", "zero": "~ x + b"}),
        ("vote ~ x + b", {"family": "probit", "scale": "~ b"}),
        ("vote ~ x", {"family": "probit", "scale": "~ b"}),
    ],
)
def test_crude_differences_are_the_raw_ones_wherever_the_exposure_stands(formula, options):
    data, outcome = table_in_parts(400), formula.split()[0]
    found = sw.exposure(sw.fit(formula, data, **options), "b", "h").to_polars()
    parts = [data, data[data.h == "u"], data[data.h == "v"]]
    raw = [part.groupby("b")[outcome].mean().diff()[1] for part in parts]
    np.testing.assert_allclose(found.filter(model="crude", measure="difference")["estimate"], raw, rtol=1e-6)


def test_the_command_gives_the_same_numbers(found, tmp_path):
    data, out, figure = (str(tmp_path / name) for name in ("data.csv", "out.csv", "forest.svg"))
    DATA.to_csv(data, index=False)
    asked = ["--variable", "b", "--subgroups", "g,h", "-o", out, "--plot", figure]
    assert main(["exposure", data, "y ~ b + x + g", *asked]) == 0
    np.testing.assert_allclose(pl.read_csv(out)["conf_low"], found["conf_low"])
    assert (tmp_path / "forest.svg").stat().st_size
