"""The verbs' arguments, labels and order, and the shortcuts."""

import math

import numpy as np
import pytest
from scipy import stats
from support import OUTCOMES, assert_same, column, fit, noted, refuses, table

import slopewise as sw

STATISTICS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]


def test_columns_and_row_order(data):
    model = sw.fit("level ~ x + g", data, "multinomial")
    result = sw.avg_comparisons(model, ["g", "x"], by="h", at={"x": [1, 0]})
    assert result.columns == ["outcome", "term", "contrast", "h", "x", *STATISTICS, "predicted_lo", "predicted_hi"]
    effects = [("g", "b - a"), ("g", "c - a"), ("x", "+1")]
    expected = [(*effect, x, h, outcome) for effect in effects for x in (1, 0) for h in "uv" for outcome in range(3)]
    assert result.to_polars().select("term", "contrast", "x", "h", "outcome").rows() == expected
    np.testing.assert_allclose(column(result), column(result, "predicted_hi") - column(result, "predicted_lo"))
    rows = sw.predictions(model, newdata=data.head(2))
    assert rows.columns == ["rowid", "outcome", *STATISTICS, "x", "g"]
    assert rows.to_polars().select("outcome", "rowid").rows() == [(k, row) for k in range(3) for row in range(2)]
    assert result.to_pandas().shape == result.to_polars().shape and result.vcov.shape == (36, 36)


def test_numeric_changes_and_their_labels(data, model):
    mean, sd, (q1, q3) = data.x.mean(), data.x.std(), np.quantile(data.x, [0.25, 0.75])
    pairs = {
        "sd": [mean - sd / 2, mean + sd / 2],
        "2sd": [mean - sd, mean + sd],
        "iqr": [q1, q3],
        "minmax": [data.x.min(), data.x.max()],
    }
    for how, pair in pairs.items():
        assert_same(
            sw.avg_comparisons(model, {"x": how}, newdata=data.head(9)),
            sw.avg_comparisons(model, {"x": pair}, newdata=data.head(9)),
        )
    for how, label in [(5, "+5"), (-0.5, "-0.5"), ([1.0, 2.5], "2.5 - 1"), ("10%", "+10%")]:
        assert sw.avg_comparisons(model, {"x": how})["contrast"].to_list() == [label]
    assert_same(sw.avg_comparisons(model, "x", centered=True), sw.avg_slopes(model, "x", eps=1))


def test_cross_changes_all_at_once(model):
    crossed = sw.avg_comparisons(model, {"x": [0, 1], "g": "reference"}, cross=True)
    cells = column(sw.avg_predictions(model, {"x": [0, 1], "g": None}))
    np.testing.assert_allclose(column(crossed), cells[4:] - cells[0])
    assert crossed["contrast"].to_list() == ["1 - 0, b - a", "1 - 0, c - a"]


def test_typical_rows(data, model):
    coefficients = dict(model.coefficients().to_polars().select("term", "estimate").rows())
    x, shares = data.x.mean(), data.g.value_counts(normalize=True)
    eta = coefficients["Intercept"] + sum(coefficients[name] * data[name].mean() for name in "xzb")
    eta += sum(shares[level] * (coefficients[f"g[{level}]"] + x * coefficients[f"x:g[{level}]"]) for level in "bc")
    assert column(sw.predictions(model, newdata="atmeans", type="link")) == pytest.approx(eta)
    assert sw.datagrid(model, z=[1, 2]).row(1, named=True) == pytest.approx(
        {"z": 2, "x": x, "g": data.g.mode()[0], "b": data.b.mode()[0]}
    )
    assert len(sw.predictions(model, newdata="balanced")) == 6
    assert sw.avg_predictions(model, newdata="balanced", by="g")["g"].to_list() == ["a", "b", "c"]


def test_by_a_column_that_is_set_groups_by_the_value_set(model):
    assert_same(sw.avg_predictions(model, "g", by="g"), sw.avg_predictions(model, "g"))


def test_missing_values_in_newdata_keep_the_others_in_place(data, model):
    result = sw.predictions(model, newdata=data.head(4).assign(x=[1, None, 2, 3]))
    assert result["rowid"].to_list() == [0, 2, 3] and noted(result, "1 row of newdata")


def test_elasticities_of_factors(model):
    low, high = (np.log(column(sw.predictions(model, at={"b": value}))).mean() for value in (0, 1))
    assert column(sw.avg_slopes(model, "b", slope="eydx")) == pytest.approx(high - low)
    assert sw.avg_slopes(model, slope="eyex")["term"].to_list() == ["x", "z"]
    assert_same(sw.avg_slopes(model, "z", slope="eyex", eps=1e-5), sw.avg_slopes(model, "z", slope="eyex"), rtol=1e-6)
    with refuses("does not apply"):
        sw.avg_slopes(model, "g", slope="dyex")


def test_functions_as_comparison_and_transform(model):
    ratio = sw.avg_comparisons(model, "b", comparison="ratio")
    assert_same(
        sw.avg_comparisons(model, "b", comparison=lambda hi, lo: hi.mean() / lo.mean()),
        ratio,
        1e-6,
        ["estimate", "std_error"],
    )
    for transform in ("exp", math.exp):
        logged = sw.avg_comparisons(model, "b", comparison="lnratio", transform=transform)
        assert_same(logged, ratio, columns=["estimate", "p_value", "conf_low", "conf_high"])
        assert logged["std_error"][0] is None
    with refuses("each row alone"):
        sw.avg_comparisons(model, "b", comparison=lambda hi, lo: np.median(hi**2 - lo))


@pytest.mark.parametrize("family", ["multinomial", "ordered_logit", "ordered_probit"])
def test_effects_sum_to_zero_across_outcomes(data, family):
    model = fit(family, data)
    for result in (sw.avg_slopes(model), sw.avg_comparisons(model, by="h"), sw.avg_interactions(model, ["x", "z"])):
        np.testing.assert_allclose(column(result).reshape(-1, 3).sum(axis=1), 0, atol=1e-13)
        np.testing.assert_allclose(result.vcov.reshape(len(result), -1, 3).sum(axis=2), 0, atol=1e-13)


def test_the_base_outcome_changes_no_effect_and_two_levels_are_a_logit(data):
    usual, other = (
        sw.avg_slopes(fit("multinomial", data, order=order)).to_polars().sort("term", "contrast", "outcome")
        for order in (None, [2, 0, 1])
    )
    assert_same(usual, other)
    assert_same(sw.avg_slopes(sw.fit("h ~ x + g", data, "multinomial")), sw.avg_slopes(sw.fit("h ~ x + g", data)))


def test_cut_points_and_text_outcomes(data):
    words = data.assign(level=np.array(["low", "mid", "high"])[data.level])
    model = sw.fit("level ~ x", words, "ordered_logit", order=["low", "mid", "high"])
    assert model.coefficients()["term"].to_list() == ["x", "low|mid", "mid|high"]
    assert model.coefficients(exponentiate=True)["estimate"][1] == model.coefficients()["estimate"][1]
    assert sw.avg_predictions(model)["outcome"].to_list() == ["low", "mid", "high"]


@pytest.mark.parametrize("family", OUTCOMES)
def test_the_order_of_two_variables_never_matters(data, family):
    model = fit(family, data, "x * g + z + b")
    for first, second in [("x", "z"), ("x", "g"), ("b", "g")]:
        assert_same(sw.avg_interactions(model, [first, second]), sw.avg_interactions(model, [second, first]))


def test_row_interactions_carry_the_naive_reading_and_a_summary(data):
    model = sw.fit("y ~ x * b", data)
    rows, p = sw.interactions(model, ["x", "b"]), column(sw.predictions(model))
    np.testing.assert_allclose(column(rows, "predicted"), p)
    np.testing.assert_allclose(column(rows, "naive"), model.coefficients()["estimate"][-1] * p * (1 - p))
    summary = rows.summary().row(0, named=True)
    assert (
        summary["positive"] + summary["negative"] == (column(rows, "p_value") < 0.05).sum() == 300 - summary["neither"]
    )


def test_a_second_difference_explains_both_first_ones(model):
    text = sw.avg_interactions(model, {"x": [-1, 1], "b": [0, 1]}).explain()
    for first in column(sw.avg_comparisons(model, {"x": [-1, 1]}, at={"b": [0, 1]})):
        assert f"{100 * first:.1f}" in text


@pytest.mark.parametrize("family", ["logit", "probit", "cloglog"])
def test_the_steepest_slope_is_the_largest_there_is(data, family):
    model = fit(family, data, "x * b + I(z**2)")
    along = sw.slopes(model, "x", newdata=sw.datagrid(model, x=np.linspace(-20, 20, 40_001), b=1))
    steepest = sw.max_slopes(model, at={"b": 1})
    assert column(steepest) == pytest.approx(column(along).max(), rel=1e-6) and noted(steepest, "z does not enter")
    with refuses("depends on b"):
        sw.max_slopes(model, "x")
    with refuses("linearly"):
        sw.max_slopes(model, "z")


def test_a_nonlinear_midpoint_is_the_linear_one_transformed():
    data = table(3000).assign(dose=lambda d: np.exp(d.x))
    for options in ({}, {"probability": 0.9, "at": {"b": [0, 1]}}):
        linear, logged = (
            sw.midpoint(sw.fit("y ~ x + b", data), "x", **options),
            sw.midpoint(sw.fit("y ~ log(dose) + b", data), "dose", **options),
        )
        for name in ("estimate", "conf_low", "conf_high"):
            np.testing.assert_allclose(np.log(column(logged, name)), column(linear, name), atol=1e-8)
        np.testing.assert_allclose(column(logged, "std_error"), column(linear, "std_error") * column(logged), rtol=1e-7)
    drawn = sw.midpoint(sw.fit("y ~ log(dose) + b", data), "dose", vcov=sw.Simulation(2000, 1), at={"b": [0, 1]})
    assert_same(drawn, sw.midpoint(sw.fit("y ~ log(dose) + b", data), "dose", at={"b": [0, 1]}), 0.06)


def test_midpoints_that_are_many_none_or_unbounded(data):
    hump = sw.from_coefficients({"Intercept": 1, "I(x**2)": -1})
    both = sw.midpoint(hump, "x")
    assert column(both) == pytest.approx([-1, 1]) and noted(both, "several crossings")
    none = sw.midpoint(hump, "x", probability=0.9)
    assert none["estimate"].to_list() == [None] and noted(none, "no crossing")
    flat = sw.midpoint(sw.fit("y ~ pw", data), "pw")
    assert (flat["conf_low"][0], flat["conf_high"][0]) == (-np.inf, np.inf)


@pytest.mark.parametrize(("levels", "where"), [(["a", None, "c"], None), (["a", "b", "c"], "g != 'b'")])
def test_midpoints_keep_their_rows_places_in_newdata(data, levels, where):
    model = sw.fit("y ~ x + g", data)
    found = sw.midpoint(model, "x", newdata={"g": levels}, where=where)
    assert found.to_polars().select("rowid", "g").rows() == [(0, "a"), (2, "c")]


def test_an_ordered_midpoint_is_where_the_cumulative_probability_is_half(data):
    model = fit("ordered_probit", data, "x + z")
    first, second = column(sw.midpoint(model, "x"))
    assert sw.predictions(model, newdata=sw.datagrid(model, x=first))["estimate"][0] == pytest.approx(0.5)
    assert sw.predictions(model, newdata=sw.datagrid(model, x=second))["estimate"][2] == pytest.approx(0.5)


def test_the_logistic_curve():
    curve, x = sw.LogisticCurve(-0.02, 2000, 50), np.linspace(1700, 2300, 30)
    assert curve(2000) == 25 and curve.derivative(2000) == curve.max_slope == -0.25
    assert column(sw.LogisticCurve.fit(x, curve(x))) == pytest.approx([-0.02, 2000, 50])
    with refuses("levelling off"):
        sw.LogisticCurve.fit(x, np.exp(x / 100))


def test_every_base_of_logarithm_gives_one_model_of_the_outcome(data):
    models = [
        sw.fit(f"{left} ~ x + log(z) + b", data, "linear")
        for left in ("log(amount)", "log2(amount)", "np.log10(amount)")
    ]
    for model in models[1:]:
        assert_same(sw.avg_slopes(model), sw.avg_slopes(models[0]))
        assert_same(
            sw.percent_changes(model), sw.percent_changes(models[0]), columns=["estimate", "std_error", "approximate"]
        )
    shifted = sw.fit("log1p(less) ~ x + log(z) + b", data.assign(less=data.amount - 1), "linear")
    assert column(sw.avg_predictions(shifted)) + 1 == pytest.approx(column(sw.avg_predictions(models[0])))
    assert "the other way round" in sw.percent_changes(models[0], "b").explain()


def test_coefficients_from_a_paper(data):
    fitted = sw.fit("y ~ x * b + I(x**2)", data).coefficients()
    coefficients = dict(fitted.to_polars().select("term", "estimate").rows())
    assert_same(
        sw.avg_slopes(sw.from_coefficients(coefficients, vcov=fitted.vcov, data=data)),
        sw.avg_slopes(sw.fit("y ~ x * b + I(x**2)", data)),
    )
    bare = sw.from_coefficients(coefficients)
    assert sw.slopes(bare, newdata={"x": [0], "b": [1]})["conf_low"].null_count() == 2 and bare.nobs is None
    with refuses("newdata="):
        sw.avg_slopes(bare)


@pytest.mark.parametrize("family", ["linear", "poisson", "gamma"])
def test_log_likelihoods_are_those_of_scipy(data, family):
    model = fit(family, data, "x + g")
    mean, y = column(sw.predictions(model)), data[OUTCOMES[family]]
    shape = stats.gamma.fit(y / mean, floc=0)[0] if family == "gamma" else 1
    laws = {
        "linear": stats.norm(mean, np.std(y - mean)).logpdf,
        "poisson": stats.poisson(mean).logpmf,
        "gamma": stats.gamma(shape, scale=mean / shape).logpdf,
    }
    found = model.statistics()
    assert found["log_likelihood"] == pytest.approx(laws[family](y).sum())
    assert found["aic"] == pytest.approx(2 * (4 + (family != "poisson")) - 2 * found["log_likelihood"])


def test_the_area_under_the_curve_is_that_of_the_rank_test(data, model):
    p = column(sw.predictions(model))
    ones, zeros = p[data.y == 1], p[data.y == 0]
    assert model.statistics()["auc"] == pytest.approx(
        stats.mannwhitneyu(ones, zeros).statistic / len(ones) / len(zeros)
    )
