"""A referee's checks, residuals, likelihood-ratio tests and Johnson-Neyman regions."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from reference.tables import public
from scipy import stats
from support import IN_PARTS, MODELS, column, fit, noted, refuses, table, table_in_parts

import slopewise as sw
from slopewise.cli.main import main

RATES = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "check_rates.py"))
CARS = public("datasets", "mtcars").assign(eight=8)
PENGUINS = "example:penguins"


def flagged(found):
    return set(found.to_polars().filter("flagged")["check"])


@pytest.mark.parametrize(("check", "family", "fault"), RATES["CASES"])
def test_a_planted_fault_is_found_and_a_true_model_passes(check, family, fault):
    design = "clustered" if check == "influential clusters" else "independent"
    assert RATES["rate"](check, family, fault, design, 4) >= 0.5
    assert RATES["rate"](check, family, None, design, 12) <= 0.25


@pytest.mark.parametrize("design", ["clustered", "weighted"])
def test_clusters_and_weights_raise_no_false_alarms(design):
    cases = [("linearity", "linear"), ("zeros", "poisson"), ("proportional odds", "ordered_logit")]
    assert 0 < np.mean([RATES["rate"](*case, None, design, 25) for case in cases]) <= 0.11


@pytest.mark.parametrize("name", MODELS)
def test_every_family_is_checked(name):
    model = fit(name, table_in_parts(500) if name in IN_PARTS else table(), "x + z + g + b")
    found, residuals = sw.check(model, "x"), sw.residuals(model)
    made = set(found.to_polars().drop_nulls("flagged")["check"])
    assert {"link", "linearity", "influential rows", "collinearity", "products"} <= made
    first = found.effects.to_polars().filter(remedy="As fitted")
    np.testing.assert_allclose(first["estimate"], column(sw.avg_slopes(model, "x")))
    assert found.effects["remedy"].n_unique() >= 4
    assert np.isfinite(column(residuals, "pearson") + column(residuals, "leverage")).all()


def test_nothing_found_takes_one_line():
    found = sw.check(sw.fit("sex ~ body_mass_g + bill_depth_mm + species", PENGUINS))
    assert repr(found) == "Nothing found: calibration, link, linearity, influential rows, collinearity."


def test_each_remedy_is_the_model_that_it_names():
    data = table()
    effects = (
        sw.check(sw.fit("y ~ x + z", data), "x").effects.to_polars().rows_by_key("remedy", named=True, unique=True)
    )
    for remedy, model in {
        "With the probit family": sw.fit("y ~ x + z", data, "probit"),
        "With product terms": sw.fit("y ~ x * z", data),
    }.items():
        assert effects[remedy]["estimate"] == pytest.approx(sw.avg_slopes(model, "x")["estimate"][0])
    x, z = (np.quantile(data[name], [0.05, 0.35, 0.65, 0.95]) for name in "xz")

    def cubes(v, k):
        def d(j):
            return (np.maximum(v - k[j], 0) ** 3 - np.maximum(v - k[3], 0) ** 3) / (k[3] - k[j])

        return [v, d(0) - d(2), d(1) - d(2)]

    def design(step):
        return sm.add_constant(np.column_stack([*cubes(np.array(data["x"]) + step, x), *cubes(np.array(data["z"]), z)]))

    theirs = sm.Logit(np.array(data["y"]), design(0)).fit(disp=0)
    slope = (theirs.predict(design(1e-5)) - theirs.predict(design(-1e-5))).mean() / 2e-5
    assert effects["With splines"]["estimate"] == pytest.approx(slope, rel=2e-3)


def test_a_wild_row_is_named_and_left_out():
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"x": np.append(rng.normal(size=99), 9)})
    data = data.with_columns(y=pl.Series(np.append(data["x"][:99] + rng.normal(size=99), -9)))
    found = sw.check(sw.fit("y ~ x", data, "linear"), "x")
    without = found.effects.to_polars().filter(remedy="Without 1 most influential row")["estimate"][0]
    assert "rowid 99 " in found.explain()
    assert without == pytest.approx(np.polyfit(data["x"][:99], data["y"][:99], 1)[0])


@pytest.mark.parametrize(("formula", "family"), [("k ~ x + z", "poisson"), ("o ~ x + z", "ordered_logit")])
def test_frequency_weights_streams_and_pickles_give_the_same_checks(formula, family):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 200))
    data = pl.DataFrame({"x": x, "z": z, "k": rng.poisson(1, 200), "o": rng.integers(0, 4, 200), "n": [1, 3] * 100})
    long = data[np.repeat(np.arange(200), data["n"])]
    expected = sw.check(sw.fit(formula, long, family), "x")
    weighted = sw.fit(formula, data, family, freq_weights="n")
    for model in (weighted, pickle.loads(pickle.dumps(weighted)), sw.fit(formula, long.lazy(), family)):
        np.testing.assert_allclose(column(sw.check(model, "x"), "statistic"), column(expected, "statistic"), 2e-2, 1e-2)
    np.testing.assert_allclose(column(sw.check(weighted, "x").effects), column(expected.effects), 1e-4)


def test_a_foreign_fit_gets_the_same_checks():
    ours, theirs = sw.fit("carb ~ wt + qsec", CARS, "poisson", vcov="model"), smf.poisson("carb ~ wt + qsec", CARS)
    found = sw.check(theirs.fit(disp=0), "wt")
    np.testing.assert_allclose(column(found, "statistic"), column(sw.check(ours, "wt"), "statistic"), 1e-4)


def test_columns_made_by_hand_are_checked_as_the_formula_would_be():
    data = (
        public("MASS", "birthwt")
        .eval("age2 = age ** 2")
        .eval("black = (race == 2) * 1")
        .eval("other = (race == 3) * 1")
    )
    by_hand = sw.check(sw.fit("low ~ age + age2 + lwt + black + other", data), "age")
    written = sw.check(sw.fit("low ~ age + I(age**2) + lwt + C(race)", data), "age")
    assert flagged(by_hand) == flagged(written)
    np.testing.assert_allclose(column(by_hand.effects), column(written.effects), 1e-5)
    assert "overlap" not in flagged(sw.check(sw.fit("low ~ age + black + other", data), "black"))


def test_labels_appear():
    labels = {"hp": "Power", "am": ("Gearbox", {0: "Automatic", 1: "Manual"})}
    text = repr(sw.check(sw.fit("mpg ~ hp + C(am)", CARS, "linear", labels=labels), "am"))
    assert "The effect of Power bends" in text
    assert "Manual - Automatic" in text


def test_bad_input_is_refused():
    model = sw.fit("am ~ wt", CARS)
    with refuses("predictor to focus on"):
        sw.check(model, "weight")
    with refuses("gives the outcome exactly"):
        sw.check(sw.fit("I(2 * wt + 1) ~ wt + hp", CARS, "linear"))
    with refuses("supplied"):
        sw.check(sw.fit("am ~ wt", CARS, vcov=np.eye(2)))
    with refuses("sw.check is not available"):
        sw.check(sw.from_coefficients({"Intercept": 0, "x": 1}))
    with refuses("sw.residuals needs the rows in memory"):
        sw.residuals(sw.fit("am ~ wt", pl.from_pandas(CARS[["am", "wt"]]).lazy()))


def test_the_command_prints_and_draws(tmp_path, capsys):
    picture = tmp_path / "checks.png"
    assert main(["check", PENGUINS, "sex ~ body_mass_g + species", "--focus", "species", "--plot", str(picture)]) == 0
    assert "With the probit family" in capsys.readouterr().out
    assert picture.stat().st_size > 10_000


# R 4.5's fitted, residuals, hatvalues and cooks.distance, for the Maserati.
@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("am ~ wt + hp", {}, [0.8960342392, 0.3406299772, 0.4685651574, 0.5078540733, 0.0810952891]),
        ("carb ~ wt", {"family": "poisson"}, [2.9770342883, 2.9111748803, 2.4021431365, 0.0335431967, 0.1521759946]),
        ("mpg ~ wt", {"family": "gamma"}, [17.6630266978, -0.150768424, -0.1590908081, 0.0354426486, 0.0220045557]),
        ("mpg ~ wt", {"family": "linear"}, [18.2053626527, -3.2053626527, -3.2053626527, 0.0354426486, 0.0210944508]),
        (
            "carb ~ wt",
            {"family": "probit", "trials": "eight"},
            [0.3798445299, 3.6140349207, 3.9354659026, 0.0356815141, 0.2505861039],
        ),
    ],
)
def test_residuals_are_those_of_r(formula, options, expected):
    found = sw.residuals(sw.fit(formula, CARS, **options)).to_polars()
    row = found.select("fitted", "pearson", "deviance", "leverage", "cooks_distance").row(30)
    np.testing.assert_allclose(row, expected, 1e-6)


@pytest.mark.parametrize("family", ["zero_inflated_negbin", "hurdle_negbin", "hurdle_gamma", "beta", "ordered_logit"])
def test_quantile_residuals_of_a_true_model_are_normal(family):
    rng = np.random.default_rng(2)
    x, is_seen = rng.normal(size=3000), rng.integers(0, 2, 3000)
    mean, size = np.exp(1 + 0.5 * x), 3
    zero = (size / (size + mean)) ** size
    y = {
        "zero_inflated_negbin": is_seen * rng.negative_binomial(size, size / (size + mean)),
        "hurdle_negbin": is_seen * stats.nbinom.ppf(rng.uniform(zero, 1), size, size / (size + mean)),
        "hurdle_gamma": is_seen * rng.gamma(2, mean),
        "beta": rng.beta(9 * mean / (1 + mean), 9 / (1 + mean)),
        "ordered_logit": np.digitize(x + rng.logistic(size=3000), [-1, 1]),
    }[family]
    found = sw.residuals(sw.fit("y ~ x", {"x": x, "y": y}, family))
    assert stats.kstest(found["quantile"], "norm").pvalue > 0.05
    assert family == "ordered_logit" or found["pearson"].std() == pytest.approx(1, abs=0.05)


def test_lr_test_sees_nesting_in_any_coding():
    small, large = (sw.fit(formula, CARS, "linear") for formula in ("mpg ~ cyl + wt", "mpg ~ C(cyl) + poly(wt, 2)"))
    expected = (
        smf.ols("mpg ~ C(cyl) + wt + I(wt**2)", CARS).fit().compare_lr_test(smf.ols("mpg ~ cyl + wt", CARS).fit())
    )
    np.testing.assert_allclose(
        sw.lr_test(small, large).to_polars().select("statistic", "p_value", "df").row(0), expected
    )


def test_lr_test_allows_for_overdispersion():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "y": rng.poisson(rng.gamma(1, 5, 300))})
    small, large = (smf.glm(formula, data, family=sm.families.Poisson()).fit() for formula in ("y ~ 1", "y ~ x"))
    statistic, dispersion = small.deviance - large.deviance, large.pearson_chi2 / large.df_resid
    found = sw.lr_test(*(sw.fit(formula, data, "poisson") for formula in ("y ~ 1", "y ~ x")))
    assert found.to_polars().row(0) == pytest.approx((statistic, 1, stats.chi2.sf(statistic / dispersion, 1)))
    with refuses("not a count"):
        sw.lr_test(*(sw.fit(formula, data.assign(y=data.y / 7), "poisson") for formula in ("y ~ 1", "y ~ x")))


def test_lr_test_of_alpha_halves_the_p_value():
    found = sw.lr_test(*(sw.fit("carb ~ 1", CARS.assign(carb=CARS.carb - 1), name) for name in ("poisson", "negbin")))
    assert found["statistic"][0] > 0
    assert found["p_value"][0] == pytest.approx(stats.chi2.sf(found["statistic"][0], 1) / 2)


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "zero_inflated_negbin", "hurdle_negbin"])
def test_lr_test_counts_each_parameter_once_where_a_fit_is_simplified(family):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 500))
    data = {"x": x, "z": z, "y": rng.binomial(6, 1 / (1 + np.exp(1 - 0.3 * x)))}  # less dispersed than Poisson counts
    small, large = (sw.fit(formula, data, family, zero="~ 1", vcov="model") for formula in ("y ~ x", "y ~ x + z"))
    assert large.family.name != family
    assert sw.lr_test(small, large)["df"][0] == 1


@pytest.mark.parametrize(
    ("formula", "data", "options", "words"),
    [
        ("am ~ qsec", CARS, {}, "not nested"),
        ("am ~ wt", CARS, {"family": "probit"}, "not nested"),
        ("am ~ wt + offset(drat)", CARS, {}, "not nested"),
        ("am ~ wt + hp + I(hp**2)", CARS, {}, "smaller model first"),
        ("am ~ hp + wt", CARS, {}, "are the same"),
        ("am ~ wt", CARS[1:], {}, "different rows"),
        ("vs ~ wt", CARS, {}, "differ in their rows, outcome"),
        ("am ~ wt", CARS, {"vcov": "robust"}, "not model-based"),
        ("am ~ wt", CARS, {"sample_weights": "hp"}, "not model-based"),
        ("am ~ wt", CARS, {"firth": True}, "Firth"),
    ],
)
def test_lr_test_refuses(formula, data, options, words):
    with refuses(words):
        sw.lr_test(sw.fit(formula, data, **options), sw.fit("am ~ wt + hp", CARS))


def test_johnson_neyman_values_are_where_a_limit_is_zero():
    model = sw.fit("mpg ~ C(am) * wt", CARS, "linear", vcov="HC3")
    found = sw.johnson_neyman(model, "am", "wt", conf_level=0.9)
    assert (found["below"].to_list(), found["above"].to_list()) == (["positive", "unclear"], ["unclear", "negative"])
    there = sw.avg_slopes(model, "am", at={"wt": found["estimate"].to_list()}, conf_level=0.9)
    np.testing.assert_allclose([there["conf_low"][0], there["conf_high"][1]], 0, atol=1e-7)
    with refuses("am has levels"):
        sw.johnson_neyman(model, "wt", "am")


def test_without_a_crossing_a_note_says_what_holds():
    found = sw.johnson_neyman(sw.fit("mpg ~ hp + wt", CARS, "linear"), "hp", "wt")
    assert not len(found)
    assert noted(found, "negative from 1.513 to 5.424")
    assert "meets 0" in repr(found)


def test_plot_slopes_shades_the_region():
    model = sw.fit("mpg ~ hp * wt", CARS, "linear")
    ax = sw.plot_slopes(model, "hp", "wt").axes[0]
    (span,) = [patch for patch in ax.patches if patch.get_zorder() == 0]
    x = span.get_patch_transform().transform(span.get_path().vertices)[:, 0]
    np.testing.assert_allclose([x.min(), x.max()], [1.513, 3.69249], 1e-3)


def test_quantile_residuals_are_normal_for_data_simulated_from_the_same_seed():
    draws = np.random.default_rng(0).uniform(size=4000)
    x = np.linspace(-1, 1, 4000)
    model = sw.fit("y ~ x", {"x": x, "y": draws < stats.logistic.cdf(x)})
    assert stats.kstest(column(sw.residuals(model, seed=0), "quantile"), "norm").pvalue > 0.01
