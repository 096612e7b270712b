"""Separation, collinearity and extremes: never a healthy-looking number that is wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import assert_same, column, noted, refuses, table

import slopewise as sw


def with_rare(data, level, outcome=0):
    rare = data.index < 12
    return data.assign(g=data.g.mask(rare, level), y=data.y.mask(rare, outcome), count=data["count"].mask(rare, 0))


@pytest.mark.parametrize("level", ["A rare one", "rare"], ids=["reference", "last"])
@pytest.mark.parametrize(
    ("outcome", "family", "value"),
    [("y", "logit", 0), ("y", "probit", 1), ("y", "cloglog", 1), ("count", "poisson", 0), ("count", "negbin", 0)],
)
def test_a_separated_level_is_exact(data, level, outcome, family, value):
    data = with_rare(data, level, value)
    model, rest = sw.fit(f"{outcome} ~ x + g", data, family), sw.fit(f"{outcome} ~ x + g", data[12:], family)
    assert noted(model, f"g = {level}") and model.nobs == 300
    assert noted(model, "firth=True") == (family == "logit")
    assert np.isinf(column(model.coefficients())).any()
    rows = sw.predictions(model)
    assert (column(rows)[:12] == value).all() and rows["std_error"].null_count() == 12
    np.testing.assert_allclose(column(rows, "std_error")[12:], column(sw.predictions(rest), "std_error"), rtol=1e-7)
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(
            column(sw.avg_slopes(model, "x"), name), column(sw.avg_slopes(rest, "x"), name) * 288 / 300, rtol=1e-7
        )
    for vcov in (None, "unconditional", sw.Simulation(30, 1), sw.Bootstrap(10, 1)):
        pairs = sw.avg_comparisons(model, {"g": "pairwise"}, vcov=vcov)
        assert pairs["estimate"].null_count() == 0
        assert (
            pairs["std_error"].is_null().to_list()
            == pairs["conf_low"].is_null().to_list()
            == [level in c for c in pairs["contrast"]]
        )


def test_separated_odds_ratios_are_zero_and_the_others_stand(data):
    ratios = sw.odds_ratios(sw.fit("y ~ x + g", with_rare(data, "rare")))
    assert ratios["estimate"][-1] == 0 and ratios["std_error"][-1] is None
    np.testing.assert_allclose(column(ratios)[:3], column(sw.odds_ratios(sw.fit("y ~ x + g", data[12:]))))


def test_separated_cells_and_binaries(data):
    data = data.assign(y=data.y.mask((data.g == "a") & (data.b == 0), 1))
    model = sw.fit("y ~ x + g * b", data)
    assert noted(model, "g = a and b = 0")
    assert sw.avg_predictions(model, at={"g": "a", "b": 0})["estimate"][0] == 1
    assert sw.avg_comparisons(model, {"g": "pairwise"})["std_error"].is_null().to_list() == [True, True, False]


@pytest.mark.parametrize("family", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("rows", [30, 300, 40_000])
def test_any_other_separation_is_refused_by_name(family, rows):
    data = table(rows)
    with refuses("Separation: x.*firth=True"):
        sw.fit("y ~ x", data.assign(y=(data.x > 0.2) * 1), family)
    with refuses("Separation: year predicts"):
        sw.fit("y ~ x + year", data.assign(y=data.y.mask(data.year > 10, 1), year=data.year.clip(10)), family)


@pytest.mark.parametrize("family", ["multinomial", "ordered_logit"])
def test_separation_of_several_outcomes_by_a_number_is_refused(data, family):
    with refuses("Separation: x"):
        sw.fit("level ~ x + g", data.assign(level=np.digitize(data.x, [-0.5, 0.5])), family)


def test_an_outlier_is_no_separation(data):
    outlier = data.assign(x=data.x.mask(data.index == 0, 1e6), y=data.y.mask(data.index == 0, 1))
    assert_same(sw.fit("y ~ x", outlier).coefficients(), sw.fit("y ~ x", data[1:]).coefficients(), rtol=1e-6)


def test_firth_adds_a_half_to_each_cell():
    cells = pd.DataFrame({"b": [0, 0, 1], "y": [0, 1, 0], "n": [7, 3, 1]})
    model = sw.fit("y ~ b", cells, freq_weights="n", firth=True)
    assert column(sw.avg_predictions(model, "b")) == pytest.approx([3.5 / 11, 0.5 / 2])
    assert model.coefficients()["std_error"][0] == pytest.approx((10 * 3.5 / 11 * 7.5 / 11) ** -0.5)
    assert noted(model, "toward one half")


def test_collinear_terms_are_dropped_and_their_effects_null(data):
    model = sw.fit("y ~ x + twice + z", data.assign(twice=2e7 * data.x))
    assert noted(model, "Dropped twice") and "(dropped)" in repr(model)
    np.testing.assert_allclose(
        column(model.coefficients())[[0, 1, 3]], column(sw.fit("y ~ x + z", data).coefficients())
    )
    for verb in (sw.avg_slopes, sw.avg_comparisons, sw.odds_ratios):
        assert verb(model)["estimate"].is_null().to_list() == [True, True, False]
    assert_same(sw.slopes(model, "z"), sw.slopes(sw.fit("y ~ x + z", data), "z"))
    assert sw.slopes(model, "x", vcov=False)["estimate"].null_count() == 300


@pytest.mark.parametrize("family", ["logit", "linear"])
@pytest.mark.parametrize("reference", ["a", "b", "c"])
def test_an_empty_cell_is_null_whatever_the_reference(data, reference, family):
    model = sw.fit(f"y ~ x + C(g, ref='{reference}') * h", data[(data.g != "a") | (data.h != "u")], family)
    levels = sw.avg_predictions(model, {"g": ["a", "b", "c"], "h": ["u", "v"]})
    assert levels["estimate"].is_null().to_list() == [True] + [False] * 5 and noted(levels, "cannot identify")
    assert sw.avg_slopes(model, "h", by="g").to_polars().sort("g")["estimate"].is_null().to_list() == [
        True,
        False,
        False,
    ]
    assert sw.avg_slopes(model, "x")["std_error"][0] > 0


def test_no_convergence_gives_no_numbers(data):
    with refuses("did not converge"):
        sw.from_statsmodels(smf.logit("y ~ x + z", data.assign(y=(data.x + data.y > 0.5) * 1)).fit(maxiter=1, disp=0))
    with refuses("did not converge|Separation"):
        sw.fit("amount ~ x - 1", data.assign(amount=data.amount.mask(data.index == 0, 1e308) * 1.5), "poisson")


def test_counts_with_no_overdispersion_are_the_poisson_fit(data):
    model = sw.fit("fw ~ x", data, "negbin")
    assert noted(model, "no overdispersion")
    assert_same(sw.avg_slopes(model), sw.avg_slopes(sw.fit("fw ~ x", data, "poisson")))


def test_values_outside_the_data_are_noted(model):
    assert noted(sw.avg_predictions(model, at={"x": 40}), "x = 40 lies outside")
    assert noted(sw.predictions(model, newdata=sw.datagrid(model, z=-9)), "z = -9 lies outside")
    assert sw.avg_comparisons(model, at={"x": 0}).notes == ()


def test_limits_respect_the_range(data):
    model = sw.fit("y ~ x", data.head(40).assign(y=[1, 0, 0, 1] + [0] * 36))
    for result in (sw.predictions(model), sw.avg_predictions(model), sw.avg_predictions(model, at={"x": [-3, 3]})):
        assert result["conf_low"].min() > 0 and result["conf_high"].max() < 1


def test_a_ratio_is_tested_against_one(model):
    result = sw.avg_comparisons(model, {"z": 0.1}, comparison="ratio", conf_level=0.999).to_polars().row(0, named=True)
    assert result["conf_low"] < 1 < result["conf_high"] and result["p_value"] > 0.001
    assert result["statistic"] == pytest.approx(np.log(result["estimate"]) * result["estimate"] / result["std_error"])


def test_leverage_corrections_differ_on_a_logit(model):
    errors = [sw.avg_slopes(model, "x", vcov=f"HC{k}")["std_error"][0] for k in range(4)]
    assert errors[0] < min(errors[1:]) and errors[2] < errors[3]


@pytest.mark.parametrize("family", ["logit", "probit", "cloglog", "multinomial", "ordered_logit"])
def test_huge_predictors_stay_finite(data, family):
    model = sw.fit(f"{'level' if family[:3] in ('mul', 'ord') else 'y'} ~ x + z", data, family)
    far = {"x": [-5000.0, 5000.0], "z": [2, 2]}
    for result in (
        sw.predictions(model, newdata=far),
        sw.slopes(model, newdata=far),
        sw.avg_interactions(model, ["x", "z"], newdata=far),
    ):
        assert np.isfinite(result.to_polars().select("estimate", "std_error", "conf_low", "conf_high").to_numpy()).all()


def test_tiny_p_values_survive():
    assert 0 < sw.from_coefficients({"x": 30}, vcov=[[1]]).coefficients()["p_value"][0] < 1e-190


def test_order_changes_no_number(data):
    first, second = sw.fit("y ~ x * g + z", data), sw.fit("y ~ z + g * x", data[::-1])
    assert_same(sw.avg_slopes(first, ["z", "g", "x"]), sw.avg_slopes(second))
    names = first.coefficients()["term"].to_list()
    shuffled = pd.DataFrame(first.coefficients().vcov, names, names).iloc[::-1, [3, 1, 0, 2, 6, 5, 4]]
    assert_same(sw.avg_slopes(first, vcov=shuffled), sw.avg_slopes(first))


def test_too_little_data_is_refused(data):
    for pattern, call in {
        "no rows": lambda: sw.fit("y ~ x", data.head(0)),
        "missing values": lambda: sw.fit("y ~ x", data.assign(x=np.nan)),
        "is 1 in every row": lambda: sw.fit("y ~ x", data.assign(y=1)),
        "only 4 rows": lambda: sw.fit("amount ~ poly(x, 3) + z", data.head(4), "linear"),
        "is an ID; the limit": lambda: sw.fit("y ~ C(x)", data),
        "one cluster": lambda: sw.fit("y ~ x", data.assign(firm=1), vcov="~firm"),
        "only the level 'a'": lambda: sw.fit("y ~ g", data.assign(g="a")),
        "order=": lambda: sw.fit("g ~ x", data, "ordered_logit"),
        "multinomial": lambda: sw.fit("g ~ x", data),
        "above 0": lambda: sw.fit("count ~ x", data, "gamma"),
    }.items():
        with refuses(pattern):
            call()


def test_opposed_cells_are_settled_only_where_the_data_settle_them():
    cells = pd.DataFrame({"g": list("aaabbc"), "h": list("uuvvuu"), "y": [0, 1, 1, 0, 0, 0], "n": 4})
    model = sw.fit("y ~ g + h", cells, freq_weights="n")
    assert sw.avg_predictions(model, {"g": None, "h": "v"})["estimate"].to_list() == [1, 0, None]
    assert noted(model, "every remaining row with h = v")


def test_averaged_ratios_are_noted(model):
    assert noted(sw.odds_ratios(model), "ratio for x, g differs") and sw.odds_ratios(model, "x", by="g").notes == ()


def test_a_model_of_separated_levels_alone_claims_no_certainty():
    result = sw.avg_slopes(sw.fit("y ~ g", {"y": [0, 0, 1, 1], "g": list("aabb")}))
    assert (result["estimate"][0], result["std_error"][0]) == (1, None)


def test_a_row_with_shares_in_levels_at_both_bounds_is_null():
    data = with_rare(table(), "never")
    both = data.assign(g=data.g.mask(data.index.isin(range(12, 17)), "always"))
    one, two = sw.fit("y ~ x + g", data), sw.fit("y ~ x + g", both.assign(y=both.y.mask(both.g == "always", 1)))
    assert sw.predictions(one, newdata="atmeans")["estimate"][0] == 0
    assert sw.predictions(two, newdata="atmeans")["estimate"][0] is None
    assert sw.avg_predictions(one, type="link")["estimate"][0] == -np.inf
    assert sw.avg_predictions(two, type="link")["estimate"][0] is None


def test_no_likelihood_ratio_p_value_where_the_errors_distrust_the_likelihood():
    data = table()
    assert 0 < sw.fit("y ~ x", data).statistics()["lr_p_value"] < 1
    assert sw.fit("y ~ x", data, vcov="~firm").statistics()["lr_p_value"] is None
    spread = data.assign(count=5 * data["count"])
    assert sw.fit("count ~ x", spread, "poisson").statistics()["lr_p_value"] is None
    assert sw.fit("count ~ x", spread, "poisson", vcov="model").statistics()["lr_p_value"] < 0.05


def test_numbers_with_a_trailing_minus_are_no_factor():
    data = table()
    ledger = data.assign(x=[f"{abs(value):.2f}{'-' if value < 0.5 else ''}" for value in data.x])
    with refuses("should hold numbers"):
        sw.fit("amount ~ x", ledger, "linear")
    bands = data.assign(x=np.resize(["15-", "25-", "35-"], len(data)))
    assert len(sw.avg_slopes(sw.fit("amount ~ x", bands, "linear"))) == 2
