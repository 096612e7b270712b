"""Residuals, checks, tests and refits of models with fixed effects, held against the model with dummies."""

import numpy as np
import polars as pl
import pytest
from test_absorbed import OUTCOMES, agree, pair, panel, short_panel, values

import slopewise as sw
from slopewise.checks import distribution, form, nesting

RESIDUALS = ("fitted", "pearson", "deviance", "quantile", "leverage", "cooks_distance")


def awkward():
    """With groups that are predicted perfectly, and a singleton. Both factors are too wide to be examined."""
    lone = panel()[:1].with_columns(firm=pl.lit(99, pl.Int64))
    return pl.concat([panel(firms=15, years=14), lone]).with_columns(pl.col("count", "y") * (pl.col("firm") > 1))


@pytest.mark.parametrize("options", [{}, {"sample_weights": "w"}, {"freq_weights": "n"}])
@pytest.mark.parametrize("family", OUTCOMES)
def test_residuals(family, options):
    models = pair(f"{OUTCOMES[family]} ~ x + g + offset(log(w))", family, data=awkward(), **options)
    ours, theirs = (sw.residuals(model) for model in models)
    for column in RESIDUALS:
        np.testing.assert_allclose(values(ours, column), values(theirs, column), 1e-5, 1e-6, err_msg=column)
    assert values(ours, "leverage").max() > 0.1


@pytest.mark.parametrize("vcov", ["model", "~state"])
@pytest.mark.parametrize("left, family", [*((y, family) for family, y in OUTCOMES.items()), ("log(cost)", "linear")])
def test_checks(left, family, vcov):
    data = awkward().with_columns(t=pl.col("n") > 2)
    ours, theirs = found = [sw.check(model, "t") for model in pair(f"{left} ~ x + t", family, data=data, vcov=vcov)]
    assert ours.to_polars().select("check", "flagged").rows() == theirs.to_polars().select("check", "flagged").rows()
    assert ours["flagged"].null_count() <= (vcov != "model")
    is_same = ours["check"] != "collinearity"  # where the dummies may be the worst
    for column in ("statistic", "df", "p_value"):
        np.testing.assert_allclose(*(values(own, column)[is_same] for own in found), 1e-4, 1e-6, err_msg=column)
    effects = [own.effects.to_polars().filter(~pl.col("remedy").str.contains("hurdle")) for own in found]
    assert effects[0]["remedy"].equals(effects[1]["remedy"]) and len(effects[0]) > 2
    np.testing.assert_allclose(*(own["estimate"] for own in effects), 1e-5)


def test_checks_find_faults_and_draw():
    data = panel(firms=40).with_columns(bent=pl.col("amount") + pl.col("z") ** 2, slow=pl.col("size") + pl.col("x") / 9)
    found = sw.check(sw.fit("bent ~ slow + z | firm + year", data, "linear"), "z")
    flagged = found.to_polars().filter("flagged")
    assert {("linearity", "z"), ("collinearity", "slow")} <= set(flagged.select("check", "term").rows())
    assert len(found.plot().axes) == 4
    ours, theirs = (
        sw.check(own).to_polars().row(-1, named=True) for own in pair("bent ~ slow + z", "linear", data=data)
    )
    assert ours["statistic"] == pytest.approx(theirs["statistic"], rel=1e-5)


@pytest.mark.parametrize("formula", ["y ~ x | person", "y ~ x + C(person)"])
def test_many_effects_are_not_taken_for_too_little_dispersion(formula):
    rng, data = np.random.default_rng(10), short_panel(5, 150)[0]
    mean = np.exp(0.5 * data["x"].to_numpy())
    for noise, is_wrong in [(1, False), (rng.gamma(1, 1, len(mean)), True)]:
        model = sw.fit(formula, data.with_columns(y=rng.poisson(mean * noise)), "poisson")
        found = [*distribution.dispersion(model), *distribution.zeros(model)]
        assert [own.is_flagged for own in found] == [is_wrong] * 2


@pytest.mark.parametrize("comparison", ["ratio", "lnratio"])
def test_the_effects_cancel_from_a_ratio_of_means(comparison):
    agree(pair("count ~ x + g", "poisson"), lambda own: sw.avg_comparisons(own, ["x", "g"], comparison=comparison))


def test_a_short_probit_panel_is_not_flagged_for_the_noise_of_its_effects():
    rng, person = np.random.default_rng(5), np.arange(36_000) // 6
    x = rng.normal(size=len(person))
    latent = rng.normal(0, 0.4, 6_000)[person] + rng.normal(size=len(x))
    for index, is_wrong in [(0.4 * x, False), (0.4 * np.abs(x) + 0.2 * x, True)]:
        model = sw.fit("y ~ x | person", {"y": (index + latent > 0) * 1, "x": x, "person": person}, "probit")
        assert [own.is_flagged for own in form.calibration(model)] == [is_wrong]


def test_a_conditional_logit_is_checked_on_its_own_scale():
    data = panel(firms=60).with_columns(y=(pl.col("amount") + pl.col("z") ** 2 > 1) * 1)
    model = sw.fit("y ~ x + z | firm", data, "conditional_logit")
    found = sw.check(model, "x")
    assert ("linearity", "z") in found.to_polars().filter("flagged").select("check", "term").rows()
    assert found.effects["estimate"][0] == pytest.approx(model.coefficients()["estimate"][0])
    for ask in (sw.residuals, lambda own: sw.exposure(own, "x")):
        with pytest.raises(sw.SlopewiseError, match="conditional logit has no"):
            ask(model)


@pytest.mark.parametrize("family", OUTCOMES)
def test_likelihood_ratios(family):
    y, data = OUTCOMES[family], awkward()
    large = pair(f"{y} ~ x + g", family, data=data, vcov="model")
    pooled = [sw.fit(f"{y} ~ x + size", data, family, vcov="model")] * 2
    for small in (pair(f"{y} ~ x", family, data=data, vcov="model"), pair(f"{y} ~ x", family, ["state"], data), pooled):
        theirs = sw.lr_test(small[1], large[1]).to_polars().row(0)
        for one, other in [(0, 0), (0, 1), (1, 0)]:
            assert sw.lr_test(small[one], large[other]).to_polars().row(0) == pytest.approx(theirs, rel=1e-5)
    for other in (f"{y} ~ x | shift", f"{y} ~ z | firm", f"{y} ~ x + C(shift)"):
        with pytest.raises(sw.SlopewiseError, match="not nested"):
            sw.lr_test(sw.fit(other, data, family, vcov="model"), large[0])


def test_nesting_is_judged_in_enough_rows_for_the_effects(monkeypatch):
    monkeypatch.setattr(nesting, "_COMPARED_ROWS", 10)
    monkeypatch.setattr(nesting, "_COMPARED_NUMBERS", 10)
    small, large = (sw.fit(f"amount ~ {terms} | firm + year", panel(), "linear") for terms in ("z", "x + g"))
    with pytest.raises(sw.SlopewiseError, match="not nested"):
        sw.lr_test(small, large)


@pytest.mark.parametrize("family", ["logit", "cloglog", "negbin"])
def test_many_needless_effects_are_not_found_needed(family):
    rng, person = np.random.default_rng(0), np.arange(30_000) // 6
    x = rng.normal(size=len(person))
    counts = rng.poisson(np.exp(0.5 * x) * rng.gamma(2, 0.5, len(x)))
    data = {"y": counts if family == "negbin" else (counts > 0) * 1, "x": x, "person": person}
    found = sw.lr_test(*(sw.fit(formula, data, family) for formula in ("y ~ x", "y ~ x | person")))
    assert found["statistic"][0] > 1.08 * found["df"][0] and found["p_value"][0] > 0.05
    data["person"] = np.argsort(np.argsort(counts + rng.normal(0, 2, len(x)))) // 6
    assert sw.lr_test(*(sw.fit(formula, data, family) for formula in ("y ~ x", "y ~ x | person")))["p_value"][0] < 0.001


def test_a_short_linear_panel_gets_the_f_test():
    data = short_panel(3, 80)[0].with_columns(z=pl.col("x").shuffle(1), y=pl.col("x") + pl.col("x").shuffle(2))
    small, large = (sw.fit(f"y ~ {terms} | person", data, "linear") for terms in ("x", "x + z"))
    assert sw.lr_test(small, large)["p_value"][0] == pytest.approx(large.coefficients()["p_value"][1])


@pytest.mark.parametrize("term", ["firm", "C(firm)"])
def test_a_wald_test_of_absorbed_effects_points_to_the_likelihood_ratio(term):
    with pytest.raises(sw.SlopewiseError, match="absorbed.*lr_test"):
        sw.hypotheses(sw.fit("count ~ x | firm", panel(), "poisson"), term, joint=True)


def test_likelihood_ratios_of_conditional_logits():
    small, large = (sw.fit(f"y ~ {terms} | firm", panel(), "conditional_logit") for terms in ("x", "x + g"))
    gain = large.statistics()["log_likelihood"] - small.statistics()["log_likelihood"]
    assert sw.lr_test(small, large).to_polars().row(0)[:2] == pytest.approx((2 * gain, 2))
    with pytest.raises(sw.SlopewiseError, match="different sets"):
        sw.lr_test(sw.fit("y ~ x | state", panel(), "conditional_logit"), large)
    with pytest.raises(sw.SlopewiseError, match="not nested"):
        sw.lr_test(sw.fit("y ~ x", panel()), large)


@pytest.mark.parametrize("family, vcov", [("logit", None), ("poisson", "~firm"), ("linear", "HC1")])
def test_exposure(family, vcov):
    data = panel().with_columns(t=pl.col("n") > 2, late=pl.col("year") // 5)
    models = pair(f"{OUTCOMES[family]} ~ t + x", family, ["firm", "late"], data, vcov=vcov)
    columns = ("estimate", "std_error", "p_interaction", "p_product", "n_exposed")
    result = agree(models, lambda own: sw.exposure(own, "t", subgroups=["g", "late"]), columns)
    assert "firm" in result.explain()
    with pytest.raises(sw.SlopewiseError, match="absorbed"):
        sw.exposure(models[0], "late")


@pytest.mark.parametrize("family", OUTCOMES)
def test_profile_limits(family):
    tables = [
        own.coefficients(limits="profile")
        for own in pair(f"{OUTCOMES[family]} ~ x + g", family, data=awkward(), vcov="model")
    ]
    ours, theirs = (own.to_polars().filter(pl.col("term").is_in(tables[0]["term"].to_list())) for own in tables)
    for column in ("conf_low", "conf_high", "p_value"):
        np.testing.assert_allclose(ours[column], theirs[column], 1e-4, err_msg=column)


def test_a_conditional_logits_profile_limits_are_where_the_likelihood_has_fallen():
    model = sw.fit("y ~ x + z | firm", panel(), "conditional_logit")
    low = model.coefficients(limits="profile")["conf_low"][0]
    held = sw.fit("y ~ offset(held) + z | firm", panel().with_columns(held=low * pl.col("x")), "conditional_logit")
    fall = model.statistics()["log_likelihood"] - held.statistics()["log_likelihood"]
    assert 2 * fall == pytest.approx(3.841459, rel=1e-5)
    alone = sw.fit("y ~ x | firm", panel(), "conditional_logit")
    assert alone.coefficients(limits="profile")["conf_low"][0] == pytest.approx(
        alone.coefficients()["conf_low"][0], abs=0.05
    )
    with pytest.raises(sw.SlopewiseError, match="corrected for the bias"):
        sw.fit("y ~ x | firm", panel()).coefficients(limits="profile")
