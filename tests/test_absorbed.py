"""Fixed effects, held against the model with dummies."""

import dataclasses
import functools
import itertools
import pickle

import numpy as np
import polars as pl
import pytest

import slopewise as sw
from slopewise import limits
from slopewise.absorbed import bias, effects, leverage
from slopewise.inference.vcov import CR2, Sandwich

OUTCOMES = {
    "linear": "amount", "logit": "y", "probit": "y", "cloglog": "y", "poisson": "count", "negbin": "count",
    "gamma": "cost",
}  # fmt: skip
COLUMNS = ("estimate", "std_error", "df")


@functools.cache
def panel(seed=0, firms=24, years=9):
    """Unbalanced and shuffled, with firms nested in states, and a third factor that crosses both."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(rng.permutation(firms * years)[: firms * years * 9 // 10], years)
    n, own = len(firm), rng.normal(0, 0.4, firms)[firm]
    x, g = rng.normal(size=n) + own, rng.integers(0, 3, n)
    eta = 0.4 * x + 0.2 * g + own + 0.05 * year - 0.4
    return pl.DataFrame(
        {
            "firm": firm, "year": year, "state": firm // 3, "shift": rng.integers(0, 4, n), "x": x,
            "z": rng.normal(size=n), "g": np.array(list("abc"))[g], "size": np.sqrt(firm + 1.0),
            "y": (rng.random(n) < 1 / (1 + np.exp(-eta))) * 1, "amount": eta + rng.normal(size=n),
            "count": rng.poisson(np.exp(eta + 1.5) * rng.gamma(2, 0.5, n)), "cost": rng.gamma(3, np.exp(eta)),
            "w": rng.uniform(0.5, 2, n), "n": rng.integers(1, 4, n),
        }
    )  # fmt: skip


def pair(left, family, absorbed=("firm", "year"), data=None, **options):
    data = panel() if data is None else data
    dummies = " + ".join(":".join(f"C({name})" for name in each.split("^")) for each in absorbed)
    formulas = f"{left} | {' + '.join(absorbed)}", f"{left} + {dummies}"
    return [sw.fit(formula, data, family, bias_correction=False, **options) for formula in formulas]


def values(result, column):
    table = result.to_polars()
    return table[column].cast(float).to_numpy() if column in table.columns else np.zeros(len(table))


def agree(models, ask, columns=COLUMNS, rtol=1e-5, has_errors=True):
    ours, theirs = map(ask, models)
    for column in columns:
        np.testing.assert_allclose(values(ours, column), values(theirs, column), rtol, 1e-8, err_msg=column)
    assert has_errors is None or np.isfinite(values(ours, "std_error")).any() == has_errors
    return ours


QUESTIONS = [
    lambda m, **o: sw.avg_slopes(m, ["x", "z", "g"], **o),
    lambda m, **o: sw.avg_predictions(m, at={"x": [0, 1]}, by="g", **o),
    lambda m, **o: sw.avg_comparisons(m, {"x": 1}, where="z > 0", by="n", **o),
    lambda m, **o: sw.avg_interactions(m, ["x", "z"], **o),
]


@pytest.mark.parametrize("vcov", ["model", "HC0", "HC3", "~firm", "~state", "~shift", "~firm+year", "CR1~firm+shift"])
@pytest.mark.parametrize("family", OUTCOMES)
def test_averages_equal_those_with_dummies(family, vcov):
    if (family, vcov) == ("linear", "CR1~firm+shift"):
        vcov = "CR1~shift"  # nested effects do not count in k, which a reference case checks
    models = pair(f"{OUTCOMES[family]} ~ x * z + g", family, vcov=vcov)
    for ask in QUESTIONS:
        agree(models, ask)


@pytest.mark.parametrize("vcov", ["~firm", "~shift", Sandwich(correction=CR2)])
@pytest.mark.parametrize("weights", [{}, {"sample_weights": "w"}, {"freq_weights": "n"}])
def test_the_leverages_of_a_negative_binomial_count_alpha(weights, vcov):
    models = pair("count ~ x + g", "negbin", vcov=vcov, **weights)
    agree(models, lambda m: sw.avg_predictions(m, by="g", counts=[0]))
    ours, theirs = (own.coefficients().to_polars().select(COLUMNS).row(-1) for own in models)
    assert ours == pytest.approx(theirs, rel=1e-5)
    ours, theirs = (sw.hypotheses(model, "g", joint=True).to_polars().row(0, named=True) for model in models)
    assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("vcov", ["model", "~shift"])
@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_the_probabilities_of_several_counts_equal_those_with_dummies(family, vcov):
    models, counts = pair("count ~ x + z + g", family, vcov=vcov), [0, 3, "2+"]
    for ask in [
        *QUESTIONS,
        lambda m, **o: sw.avg_slopes(m, "x", vcov="unconditional", **o),
        lambda m, **o: sw.avg_comparisons(m, "g", comparison="ratio", **o),
        lambda m, **o: sw.slopes(m, "x", newdata="atmeans", **o),
        lambda m, **o: sw.comparisons(m, "g", newdata=panel()[:3], **o),
    ]:
        agree(models, lambda m, ask=ask: ask(m, counts=counts))
    agree(models, lambda m: sw.predictions(m, counts=counts), ["estimate", "std_error"])


def test_a_cloglog_models_errors_follow_its_corrections():
    data = short_panel(5, 200)[0]
    model = sw.fit("y ~ x | person", data, "cloglog", vcov="~person")
    plain = sw.fit("y ~ x | person", data, "cloglog", vcov="~person", bias_correction=False)
    for scale, shift in zip(("link", "response"), model.fit.shifts, strict=True):
        ours, theirs = (sw.avg_slopes(own, type=scale)["std_error"][0] for own in (model, plain))
        assert ours / theirs == pytest.approx(shift.jacobian[0, 0], rel=1e-6 if scale == "link" else 0.1)
        assert ours < 0.97 * theirs


def test_a_cloglog_models_averages_are_corrected_too():
    rng, person = np.random.default_rng(0), np.arange(120_000) // 4
    own = rng.normal(0, 0.5, 30_000)[person]
    x = rng.normal(size=len(person)) + own / 2
    rate = np.exp(0.5 * x + own - 0.4)
    data = {"y": (rng.random(len(x)) > np.exp(-rate)) * 1, "x": x, "person": person}
    model, plain = (sw.fit("y ~ x | person", data, "cloglog", bias_correction=each) for each in (True, False))
    truth = 0.5 * np.mean(rate * np.exp(-rate))
    assert sw.avg_slopes(plain)["estimate"][0] > 1.04 * truth
    assert sw.avg_slopes(model)["estimate"][0] == pytest.approx(truth, rel=0.02)
    assert sw.avg_predictions(model)["estimate"][0] == pytest.approx(data["y"].mean(), abs=0.004)


@pytest.mark.parametrize("vcov", [None, "HC1", "HC2", "~firm", "~shift"])
@pytest.mark.parametrize("weights", [{"sample_weights": "w"}, {"freq_weights": "n"}])
@pytest.mark.parametrize("family", ["linear", "logit", "poisson"])
def test_weights_and_offsets(family, weights, vcov):
    models = pair(f"{OUTCOMES[family]} ~ x * z + g + offset(log(w))", family, vcov=vcov, **weights)
    for ask in QUESTIONS[:2]:
        agree(models, ask)
    agree(models, lambda m: sw.avg_slopes(m, "x", vcov="unconditional"))


@pytest.mark.parametrize("absorbed", [("firm",), ("firm", "year", "shift"), ("firm", "state^year"), ("firm", "state")])
@pytest.mark.parametrize("vcov", ["model", "HC1", "~state"])
@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_any_factors(family, vcov, absorbed):
    models = pair(f"{OUTCOMES[family]} ~ x * z + g", family, absorbed, vcov=vcov)
    for ask in QUESTIONS[:2]:
        agree(models, ask)
    ours, theirs = (model.statistics() for model in models)
    assert ours["aic"] == pytest.approx(theirs["aic"]) and ours.get("adj_r_squared") == pytest.approx(
        theirs.get("adj_r_squared")
    )


@pytest.mark.parametrize("vcov", ["model", "HC0", "~shift", "~firm", "CR1~shift+n"])
@pytest.mark.parametrize(
    "left, family", [("amount", "linear"), ("y", "probit"), ("count", "poisson"), ("log(cost)", "linear")]
)
def test_rows_equal_those_with_dummies(left, family, vcov):
    models = pair(f"{left} ~ x * z + g", family, ("firm", "year"), vcov=vcov)
    rtol = 0.03 if left == "log(cost)" and vcov.startswith("~") else 1e-5
    agree(models, sw.predictions, COLUMNS[:2], rtol, has_errors=vcov != "~firm")
    ours = agree(models, lambda m: sw.slopes(m, "x"), COLUMNS[:2], rtol, has_errors=None)
    ours, theirs = (values(own, "conf_high") - values(own, "conf_low") for own in (ours, sw.slopes(models[1], "x")))
    assert not (ours < (0.98 - rtol) * theirs).any()
    agree(models, lambda m: sw.comparisons(m, "g", newdata=panel()[:3], type="link"), rtol=rtol)
    agree(models, QUESTIONS[0], rtol=rtol)


@pytest.mark.parametrize("vcov", ["model", "~firm", "~shift", "CR1~year"])
def test_absorbed_variables_in_questions_and_joint_tests(vcov):
    models = pair("count ~ x + g", "poisson", vcov=vcov)
    agree(models, lambda m: sw.avg_slopes(m, "x", by="year"), has_errors=vcov != "CR1~year")
    agree(models, lambda m: sw.avg_predictions(m, at={"year": [2, 5]}), has_errors=vcov != "CR1~year")
    one = agree(models, lambda m: sw.avg_predictions(m, at={"firm": 3}), has_errors=vcov != "~firm")
    assert ("groups of firm are each known from a single cluster" in " ".join(one.notes)) == (vcov == "~firm")
    assert not sw.avg_slopes(models[0]).notes or vcov == "CR1~year"
    agree(models, lambda m: sw.predictions(m, newdata="mean"), has_errors=vcov in ("model", "~shift"))
    ours, theirs = (sw.hypotheses(model, "g", joint=True).to_polars().row(0, named=True) for model in models)
    assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize(
    "design", [{"psu": "firm", "strata": "state"}, {"psu": "shift", "strata": "g"}, {"strata": "g"}]
)
def test_surveys(design):
    models = pair("count ~ x * z + g", "poisson", survey=sw.Survey(weights="w", **design))
    for ask in QUESTIONS:
        agree(models, ask)


@pytest.mark.parametrize("psu", ["shift", "state"])
def test_replicate_weights(psu):
    names = [f"r{k}" for k in range(panel()[psu].n_unique())]
    data = panel().with_columns((pl.col("w") * (pl.col(psu) != k) * 1.2).alias(name) for k, name in enumerate(names))
    models = pair(
        "count ~ x * z + g", "poisson", data=data, survey=sw.Survey("w", replicates=names, method="jackknife")
    )
    agree(models, QUESTIONS[0])
    agree(models, lambda m: sw.percent_changes(m, "g"))
    agree(models, sw.predictions, has_errors=psu == "shift")


@pytest.mark.parametrize("vcov", [None, "robust", "~firm"])
def test_trials(vcov):
    data = panel().with_columns(k=pl.col("count").clip(0, 9), trials=12)
    agree(pair("k ~ x * z + g", "logit", data=data, trials="trials", vcov=vcov), QUESTIONS[0])


def test_the_sparse_solvers_and_many_clusters(monkeypatch):
    monkeypatch.setattr(effects, "MOST_DENSE", 2)
    models = pair("count ~ x * z + g", "poisson", vcov="~firm")
    agree(models, QUESTIONS[0])
    monkeypatch.setattr("slopewise.absorbed.solvers._PATIENCE", 4)  # so that the complement is factorised
    agree(pair("amount ~ x * z + g", "linear"), QUESTIONS[1])
    monkeypatch.setattr(leverage, "EXACT_UNITS", 20)
    agree(models, lambda m: sw.avg_slopes(m, "x", vcov="~firm"), rtol=0.02)


def test_draws_agree_with_the_delta_method():
    model = sw.fit("count ~ x + g | firm + year", panel(), "poisson", vcov="~firm")
    own = values(sw.avg_slopes(model, "x"), "std_error")
    for vcov in (sw.Simulation(400, seed=1), sw.Bootstrap(60, seed=1)):
        assert values(sw.avg_slopes(model, "x", vcov=vcov), "std_error") == pytest.approx(own, rel=0.25)


@pytest.mark.parametrize(
    "options",
    [{"vcov": "~firm+year"}, {"vcov": "CR1~firm+shift"}, {"survey": sw.Survey("w", strata="state", psu="firm")}],
)
def test_simulation_where_a_meat_is_subtracted(options):
    model = sw.fit("amount ~ x + g | year", panel(), "linear", **options)
    for ask in (sw.avg_slopes, functools.partial(sw.predictions, newdata=panel()[:3], type="link")):
        drawn, own = (values(ask(model, vcov=vcov), "std_error") for vcov in (sw.Simulation(3000, seed=1), None))
        np.testing.assert_allclose(drawn, own, rtol=0.05)
    assert np.isfinite(values(sw.avg_slopes(model, vcov="simulation"), "std_error")).all()


def test_two_way_covariances_equal_those_with_dummies_in_any_basis():
    models = pair("count ~ x + z + g", "poisson", vcov="~state+shift")
    ours, theirs = (sw.avg_slopes(model, ["x", "z", "g"], type="link") for model in models)
    np.testing.assert_allclose(ours.vcov, theirs.vcov, rtol=1e-5)
    ours, theirs = (sw.hypotheses(model, "g", joint=True).to_polars().row(0, named=True) for model in models)
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_perfect_groups_and_singletons_stay_in_the_averages():
    lone = panel()[:1].with_columns(firm=pl.lit(99, pl.Int64))
    data = pl.concat([panel(), lone]).with_columns(count=pl.col("count") * (pl.col("firm") > 1))
    models = pair("count ~ x * z + g", "poisson", data=data, vcov="model")
    notes = " ".join(agree(models, QUESTIONS[0]).notes)
    assert "always 0 in 2 groups of firm" in notes and "Singletons" in notes
    agree(models, sw.predictions)


def test_poisson_separation_by_a_variable_and_by_factors_together():
    data = panel().with_columns(ban=((pl.col("z") > 1.2) * 1))
    data = data.with_columns(count=pl.col("count") * (1 - pl.col("ban")), both=pl.col("ban") + pl.col("size"))
    models = pair("count ~ x + ban", "poisson", data=data, vcov="model")
    assert "Separation: ban" in " ".join(agree(models, lambda m: sw.avg_slopes(m, "x")).notes)
    hidden = sw.fit("count ~ x + both | firm + year", data, "poisson", vcov="model")
    agree([hidden, models[1]], lambda m: sw.avg_slopes(m, "x"))
    assert hidden.coefficients()["estimate"].is_null().to_list() == [False, True]


@pytest.mark.parametrize("left, family", [("count", "poisson"), ("y", "logit")])
@pytest.mark.parametrize("term", ["ban", "kind"])
def test_a_level_that_separates_the_outcome_has_an_effect(left, family, term, tmp_path):
    data = panel().with_columns(
        ban=(pl.col("z") > 1.2) * 1, kind=pl.when(pl.col("z") > 1.2).then(pl.lit("a0")).otherwise("g")
    )
    data = data.with_columns(pl.col("count", "y") * (1 - pl.col("ban")))
    data = data.filter(pl.col("y").min().over("firm", "ban") < 1)
    models = pair(f"{left} ~ x + {term}", family, data=data, vcov="model")
    assert (
        agree(models, lambda m: sw.avg_comparisons(m, term), has_errors=term == "kind")["estimate"].is_not_null().all()
    )
    agree(models, lambda m: sw.comparisons(m, term), COLUMNS[:2], has_errors=None)
    models[0].save(tmp_path / "model.json")
    loaded = [sw.load(tmp_path / "model.json"), models[1]]
    agree(loaded, lambda m: sw.avg_comparisons(m, term, newdata=data), COLUMNS[:1], has_errors=None)


@pytest.mark.parametrize("vcov", ["model", "~shift"])
@pytest.mark.parametrize("absorbed", [("firm", "year"), ("state^shift",)])
@pytest.mark.parametrize("left, family", [("count", "poisson"), ("amount", "linear")])
def test_rows_at_the_means(left, family, absorbed, vcov):
    models, name = pair(f"{left} ~ x * g", family, absorbed, vcov=vcov), absorbed[-1].split("^")[0]
    has_errors = vcov == "model" or len(absorbed) > 1
    agree(models, lambda m: sw.predictions(m, newdata="atmeans", at={name: [2, 5]}), has_errors=has_errors)
    for verb in (sw.slopes, sw.avg_slopes, sw.comparisons):
        agree(models, lambda m: verb(m, ["x", "g"], newdata="atmeans", where="z > -1"), has_errors=None)  # noqa: B023


@pytest.mark.parametrize("vcov", ["model", "~firm"])
def test_a_log_outcome_has_averages_with_errors_however_it_is_written(vcov):
    models = pair("log(cost) ~ x + g", "linear", ["firm"], vcov=vcov)
    assert agree(models, lambda m: sw.avg_slopes(m, ["x", "g"]), rtol=0.03)["std_error"].null_count() == 0


@pytest.mark.parametrize("vcov", ["HC2", "HC3"])
@pytest.mark.parametrize("weights", [None, "n"])
def test_leverage_corrects_the_smearing_factor_too(vcov, weights):
    agree(pair("log(cost) ~ x + g", "linear", vcov=vcov, freq_weights=weights), sw.avg_predictions)


@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ x + C(g)"])
def test_the_limits_of_alpha_allow_for_its_bias(formula, tmp_path):
    rng, g = np.random.default_rng(4), np.repeat(np.arange(200), 5)
    x = rng.normal(size=len(g))
    model = sw.fit(formula, {"y": rng.poisson(np.exp(2 + x / 3) * rng.gamma(2, 0.5, len(g))), "x": x, "g": g}, "negbin")
    model.save(tmp_path / "model.json")
    for table in (model.coefficients(), sw.load(tmp_path / "model.json").coefficients(exponentiate=True)):
        alpha = table.to_polars().row(-1, named=True)
        assert alpha["estimate"] + 3 * alpha["std_error"] < 0.5 and "corrected value" in " ".join(table.notes)
        assert alpha["conf_low"] <= alpha["estimate"] and 0.5 < alpha["conf_high"] < 0.65
    assert ("counts are biased" in " ".join(sw.avg_predictions(model, counts=[0]).notes)) == ("|" in formula)


def test_the_means_of_groups_at_both_infinities_have_no_prediction():
    y = pl.when(pl.col("firm") == 0).then(1).otherwise(pl.col("y") * (pl.col("firm") > 1) * (1 - pl.col("ban")))
    data = panel().with_columns(ban=((pl.col("z") > 1.2) & (pl.col("firm") > 0)) * 1).with_columns(y=y)
    model = sw.fit("y ~ x + ban | firm", data)
    assert sw.predictions(model, newdata="atmeans")["estimate"][0] is None
    assert sw.avg_slopes(model, "x", type="link")["estimate"][0] > 0


def test_a_variable_that_is_constant_within_groups_is_null():
    model = sw.fit("y ~ size + x | firm", panel())
    for result in (model.coefficients(), sw.avg_slopes(model), sw.avg_comparisons(model), sw.odds_ratios(model)):
        assert result["estimate"].is_null().to_list() == [True, False]
    assert "constant within the groups of firm" in " ".join(model.notes)


def test_new_groups_and_unconnected_sets():
    data = panel().filter((pl.col("firm") < 12) == (pl.col("year") < 4))
    new = pl.DataFrame({"x": 0.0, "firm": [0, 0, 500], "year": [1, 7, 1]})
    for left, family in [("amount", "linear"), ("count", "poisson")]:
        model = sw.fit(f"{left} ~ x | firm + year", data, family)
        assert "2 unconnected sets" in " ".join(model.notes)
        assert sw.predictions(model, newdata=new)["estimate"].is_null().to_list() == [False, True, True]
        assert sw.predictions(model, newdata=new)["firm"].to_list() == [0, 0, 500]
        assert "groups of firm that the fit did not see" in " ".join(sw.predictions(model, newdata=new).notes)
        assert "did not see" not in " ".join(sw.predictions(model, newdata=new[:2]).notes)
        assert sw.avg_predictions(model, newdata=new)["estimate"].is_null().all()
        assert sw.slopes(model, newdata=new)["estimate"].is_null().sum() == (0 if family == "linear" else 2)


def test_one_treated_cluster_has_no_error():
    data = panel().with_columns(treated=(pl.col("firm") == 3) & (pl.col("year") > 4))
    for vcov in ("~firm", "CR1~firm"):
        models = pair("count ~ treated + x", "poisson", data=data, vcov=vcov)
        result = agree(models, lambda m: sw.avg_slopes(m, ["treated", "x"]))
        assert result["std_error"].is_null().to_list() == [True, False] and "firm = 3" in " ".join(result.notes)
        for model in models:
            assert "firm = 3" in " ".join(model.coefficients().notes) or model is models[1]
            assert "single cluster" not in " ".join(sw.avg_slopes(model, "x").notes)


def test_redundant_columns_in_large_units_make_no_cluster_lone():
    data = panel(firms=6).with_columns(x=pl.col("x") * 1e-6, twin=pl.col("x") + pl.col("z"))
    model = sw.fit("count ~ x + z + twin + g | firm", data, "negbin", vcov="~firm")
    assert sw.avg_slopes(model, "g")["std_error"].is_not_null().all()


@pytest.mark.parametrize("vcov", ["HC1", "~shift", "CR1~shift"])
def test_a_prediction_that_rests_on_the_one_link_between_two_sets_has_no_error(vcov):
    is_linked = ((pl.col("firm") < 12) == (pl.col("year") < 4)) | ((pl.col("firm") == 1) & (pl.col("year") == 7))
    data = panel().filter(is_linked)
    result = agree(pair("count ~ x", "poisson", data=data, vcov=vcov), sw.predictions, COLUMNS[:2])
    assert result["std_error"].null_count() == 1


def short_panel(periods, people=3000, seed=1):
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(periods)
    own = rng.normal(0, 0.7, people)[person]
    x = rng.normal(size=len(person)) + own / 2
    p = 1 / (1 + np.exp(-x - own))
    return pl.DataFrame({"y": (rng.random(len(p)) < p) * 1, "x": x, "person": person}), np.mean(p * (1 - p))


def test_bias_is_corrected_in_coefficients_and_absent_from_averages():
    data, effect = short_panel(6)
    model, plain = (sw.fit("y ~ x | person", data, bias_correction=own) for own in (True, False))
    assert plain.coefficients()["estimate"][0] > 1.2
    assert model.coefficients()["estimate"][0] == pytest.approx(1, abs=0.06)
    agree([model.coefficients(exponentiate=True), sw.odds_ratios(model)], lambda own: own)
    assert sw.avg_slopes(model)["estimate"][0] == pytest.approx(effect, abs=3 * sw.avg_slopes(model)["std_error"][0])
    agree([model, sw.fit("y ~ x + C(person)", data)], lambda m: m.coefficients())


@pytest.mark.parametrize("family", ["logit", "probit"])
def test_the_corrections_derivative(family):
    """An offset moves the plain coefficient and nothing else, so the correction is refitted along it by hand."""
    fit = sw.fit("y ~ x + z | firm + year", panel(), family).fit

    link = fit.predictor.family.link

    def fisher(at):
        return dataclasses.replace(at, weights=fit.predictor.family.fisher_weights([at.eta[None]]))

    def shift(step):
        points = fit.points.mapped(lambda at: dataclasses.replace(at, eta=at.eta + at.less(expected.explained) @ step))
        return bias.correction(points, link, fit.information.reweighted(points, fisher), np.zeros(2)).of_link.value

    expected = fit.information.reweighted(fit.points, fisher)
    numerical = np.column_stack([(shift(1e-4 * step) - shift(-1e-4 * step)) / 2e-4 for step in np.eye(2)])
    np.testing.assert_allclose(fit.predictor.correction.derivative, numerical, atol=1e-4)


def test_short_panels_are_refused_and_the_conditional_logit_serves_them():
    data, _ = short_panel(3)
    for formula in ("y ~ x | person", "y ~ x + C(person)"):
        with pytest.raises(sw.SlopewiseError, match="conditional_logit.*linear.*random effects"):
            sw.fit(formula, data)
    model = sw.fit("y ~ x | person", data, "conditional_logit")
    assert sw.odds_ratios(model)["estimate"][0] == pytest.approx(np.e, rel=0.08)
    clustered = sw.odds_ratios(model, vcov="~person")
    assert clustered["std_error"][0] == pytest.approx(sw.odds_ratios(model)["std_error"][0], rel=0.1)
    with pytest.raises(sw.SlopewiseError, match="no probabilities"):
        sw.avg_slopes(model)
    assert "Fixed effects: person (3,000)" in repr(model)


def test_the_conditional_likelihood_is_exact():
    data = panel(years=6)
    model = sw.fit("y ~ x + z + offset(w) | firm", data, "conditional_logit")

    def log_likelihood(coefficients):
        total = 0
        for own in data.partition_by("firm"):
            eta, y = own.select("x", "z").to_numpy() @ coefficients + own["w"].to_numpy(), own["y"].to_numpy()
            total += eta @ y - np.log(sum(np.exp(sum(some)) for some in itertools.combinations(eta, y.sum())))
        return total

    estimate = values(model.coefficients(), "estimate")
    assert model.statistics()["log_likelihood"] == pytest.approx(log_likelihood(estimate))
    for step in 1e-5 * np.eye(2):
        assert log_likelihood(estimate + step) == pytest.approx(log_likelihood(estimate - step), abs=1e-9)


def test_imputations():
    tables = [panel().with_columns(z=pl.col("z").shuffle(seed)) for seed in range(3)]
    models = pair("y ~ x + z + g", "logit", data=tables, vcov="~firm")
    agree(models, lambda m: sw.avg_slopes(m, ["x", "z"]))
    corrected = sw.fit("y ~ x + size + g | firm + year", tables)
    assert corrected.coefficients()["estimate"].is_null().sum() == 1 and "Fixed effects" in repr(corrected)
    assert sw.hypotheses(corrected, "g", joint=True)["p_value"][0] > 0


def test_a_stream_that_comes_in_another_order_each_time():
    stream = panel().lazy().map_batches(lambda table: table.sample(fraction=1, shuffle=True))
    models = [sw.fit("count ~ x + g | firm + year", own, "poisson", vcov="~state") for own in (stream, panel())]
    agree(models, lambda m: sw.avg_slopes(m, by="shift"))


def test_rows_have_no_errors_past_the_limit_on_levels(monkeypatch):
    monkeypatch.setattr(limits, "LEVERAGED_LEVELS", limits.Limit(5, "levels"))
    model = sw.fit("count ~ x | firm + year", pl.concat([panel()] * 3), "poisson")
    rows = sw.predictions(model)
    assert rows["std_error"].is_null().all() and "rows have no standard errors" in " ".join(rows.notes)
    assert "HC1" in repr(model) and sw.avg_predictions(model)["std_error"][0] > 0
    with pytest.raises(sw.SlopewiseError, match="CR1"):
        sw.avg_slopes(model, vcov="~firm")


def test_models_of_separate_tables_are_compared():
    models = {str(seed): sw.fit("count ~ x | firm", panel(seed), "poisson", vcov="~firm") for seed in (0, 1)}
    alone = [sw.avg_slopes(model)["std_error"][0] for model in models.values()]
    difference = sw.compare_models(models, independent=True, hypothesis="pairwise")
    assert difference["std_error"][0] == pytest.approx(np.hypot(*alone))


def compared(family, lefts, **options):
    """Two ways, one way on most rows, and no effects: absorbed, and with dummies."""
    first = pair(lefts[0], family, **options)
    second = pair(lefts[1], family, ("firm",), where="z < 1 and firm > 2", **options)
    pooled = sw.fit(lefts[1], options.pop("data", panel()), family, **options)
    return [{"two": one, "one": other, "none": pooled} for one, other in zip(first, second, strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        {}, {"vcov": "HC3"}, {"vcov": "~firm"}, {"vcov": "~shift"}, {"vcov": "CR1~state"}, {"vcov": "~state+shift"},
        {"sample_weights": "w"}, {"freq_weights": "n", "vcov": "HC1"},
        {"survey": sw.Survey("w", strata="state", psu="firm")}, {"survey": sw.Survey("w", strata="state")},
    ],
)  # fmt: skip
@pytest.mark.parametrize("family", ["probit", "poisson"])
def test_compared_models_equal_those_with_dummies(family, options):
    y = OUTCOMES[family]
    models = compared(family, [f"{y} ~ x + z", f"{y} ~ x"], **options)
    each = agree(models, lambda own: sw.compare_models(own, "x"))
    agree(models, lambda own: sw.compare_models(own, "x", hypothesis="pairwise"))
    agree(models, lambda own: sw.compare_models(own, "x", vcov="unconditional", hypothesis="reference"))
    if options:
        assert each["std_error"][0] == pytest.approx(sw.avg_slopes(models[0]["two"], "x")["std_error"][0])
    ours, theirs = (sw.compare_models(own, "x", type="link", hypothesis="reference") for own in models)
    if "survey" not in options:
        ours, theirs = (sw.hypotheses(own, joint=True).to_polars().row(0, named=True) for own in (ours, theirs))
        assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("vcov", [None, "robust", "~firm"])
def test_compared_models_of_trials(vcov):
    data = panel().with_columns(k=pl.col("count").clip(0, 9), trials=12)
    models = compared("logit", ["k ~ x + z", "k ~ x"], data=data, trials="trials", vcov=vcov)
    agree(models, lambda own: sw.compare_models(own, "x", hypothesis="pairwise"))


def test_compared_models_keep_their_own_errors_and_draws():
    models = compared("linear", ["amount ~ x + z", "amount ~ x"])
    agree(models, lambda own: sw.compare_models(own, "x", vcov="model"))
    ask = functools.partial(sw.compare_models, variables="x", hypothesis="pairwise")
    agree(models, lambda own: ask(own, vcov="model"), rtol=0.25)
    robust = values(ask(models[0]), "std_error")
    for vcov in (sw.Simulation(1000, seed=1), sw.Bootstrap(60, seed=1)):
        assert values(ask(models[0], vcov=vcov), "std_error") == pytest.approx(robust, rel=0.3)


def test_conditional_logits_are_compared_by_their_sets():
    models = {left: sw.fit(f"y ~ {left} | firm", panel(), "conditional_logit") for left in ("x", "x + z")}
    each = sw.compare_models(models, "x", type="link")
    assert each["std_error"][0] == pytest.approx(sw.avg_slopes(models["x"], type="link", vcov="robust")["std_error"][0])
    assert sw.hypotheses(each, "pairwise")["std_error"][0] < each["std_error"][0] / 3
    models["pooled"] = sw.fit("y ~ x", panel())
    with pytest.raises(sw.SlopewiseError, match="vcov='~firm'"):
        sw.compare_models(models, "x", type="link")
    assert sw.compare_models(models, "x", type="link", vcov="~firm")["std_error"].is_not_null().all()


def test_streams_pickles_and_tables():
    model = sw.fit("count ~ x + g | firm + state^year", panel(), "poisson", vcov="~firm")
    streamed = sw.fit(model.formula, panel().lazy(), "poisson", vcov="~firm")
    for other in (streamed, pickle.loads(pickle.dumps(model))):
        agree([other, model], sw.avg_slopes)
    text = sw.table([model, sw.fit("count ~ x + g", panel(), "poisson")]).to_markdown()
    assert "Firm effects" in text and "State × year effects" in text


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("g ~ x | firm", {"family": "multinomial"}, "one equation"),
        ("y ~ x | firm", {"firth": True}, "firth=True does not absorb"),
        ("y ~ x | log(firm)", {}, "After \\| come the columns"),
        ("y ~ 1 | firm", {}, "nothing but fixed effects"),
        ("y ~ x", {"family": "conditional_logit"}, "one kind of set"),
        ("I(x > 0) ~ x | firm", {}, "predicted perfectly|did not converge"),
        ("I(x > 0) ~ x | firm", {"family": "conditional_logit"}, "did not converge"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.fit(formula, panel(), **options)


@pytest.mark.parametrize("family", ["negbin", "gamma"])
@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ x + C(g)"])
@pytest.mark.parametrize("periods", [3, 12])
def test_short_panels_do_not_trust_their_dispersion(family, formula, periods):
    rng, g = np.random.default_rng(4), np.repeat(np.arange(60), periods)
    x = rng.normal(size=len(g))
    model = sw.fit(
        formula, {"y": 1 + rng.poisson(np.exp(3 + x / 3) * rng.gamma(2, 0.5, len(g))), "x": x, "g": g}, family
    )
    default, own = (sw.avg_slopes(model, "x", type="link", vcov=vcov) for vcov in (None, "model"))
    assert ("understate the dispersion" in str(default).replace("\n", " ")) == (periods == 3)
    assert (default["std_error"][0] == own["std_error"][0]) == (periods == 12)
