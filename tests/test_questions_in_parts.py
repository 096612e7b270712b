"""Shortcuts, words, figures and options for models in several parts."""

import json

import numpy as np
import pytest
from support import assert_same, column, noted, refuses, table

import slopewise as sw
from slopewise.notes import Note

RNG, DATA = np.random.default_rng(1), table(600)
DATA["visits"] = DATA["count"] * (RNG.logistic(size=600) > 0.8 * DATA.x - 1)
DATA["cost"] = DATA.amount * (DATA.visits > 0)
DATA["share"] = RNG.beta(4 * np.exp(0.3 * DATA.x), 3)


@pytest.fixture(scope="module")
def inflated():
    return sw.fit("visits ~ x + b", DATA, "zero_inflated_poisson", zero="~ x + z")


@pytest.fixture(scope="module")
def costs():
    return sw.fit("cost ~ x + b", DATA, "hurdle_gamma")


def test_ratios_of_each_part_are_its_exponentiated_coefficients(inflated, costs):
    for model, zero_terms, mean in ((inflated, ["x", "z"], "count"), (costs, ["x", "b"], "positive")):
        ratios = column(model.coefficients(True))
        of_zero, of_mean = sw.odds_ratios(model, zero_terms, type="zero"), sw.percent_changes(model, "x", type=mean)
        np.testing.assert_allclose(column(of_zero), ratios[4:6])
        np.testing.assert_allclose(column(of_mean), 100 * (ratios[1] - 1))
        assert not of_zero.notes and not of_mean.notes
    assert noted(sw.percent_changes(inflated), "The ratio for x, z differs")
    assert_same(sw.percent_changes(inflated, "b"), sw.percent_changes(inflated, "b", type="count"))
    with refuses("type='zero'"):
        sw.odds_ratios(inflated)


def test_a_beta_models_precision_does_not_bend_its_curve():
    model = sw.fit("share ~ x + b", DATA, "beta", scale="~ x * b + I(x**2)")
    np.testing.assert_allclose(column(sw.max_slopes(model)), column(model.coefficients())[1] / 4)
    assert not sw.odds_ratios(model).notes and "Scale equation, for the log precision" in repr(model)


def test_a_term_in_two_equations_is_named_with_its_equation(inflated):
    b = column(inflated.coefficients())
    np.testing.assert_allclose(column(sw.hypotheses(inflated, "count_x + zero_x = z")), b[1] + b[4] - b[5])
    assert [sw.hypotheses(inflated, name, joint=True)["df"][0] for name in ("x", "zero_x")] == [2, 1]
    with refuses("count_x or zero_x"):
        sw.hypotheses(inflated, "x = 0")


def test_words_say_which_part(inflated, costs):
    assert "is always zero: ~ x + z" in repr(inflated)
    assert "coefficient of x in the zero equation" in inflated.coefficients().explain()
    assert "The estimate of shape" in costs.coefficients(True).explain()
    positive = sw.avg_predictions(costs, type="positive")
    assert repr(positive).startswith("Expected cost, given more than zero, averaged over")
    assert positive.explain().startswith("The expected cost, given more than zero, is")
    partial = sw.fit("level ~ x + b", DATA, "ordered_logit", nonparallel=["x"])
    assert "the odds of level above 0 are" in sw.odds_ratios(partial).explain()


def test_observed_points_are_of_what_is_plotted(inflated, costs):
    def heights(model, **options):
        return [line.get_ydata() for line in sw.plot_predictions(model, "x", points=True, **options).axes[0].lines]

    np.testing.assert_array_equal(heights(costs, type="zero")[-1], DATA.cost == 0)
    np.testing.assert_allclose(heights(costs, type="positive")[-1], DATA.cost[DATA.cost > 0])
    zeros, tail = heights(inflated, counts=[0, "2+"])[-2:]
    np.testing.assert_allclose([zeros.mean(), tail.mean()], [(DATA.visits == 0).mean(), (DATA.visits >= 2).mean()])
    for latent in ("zero", "count", "link"):
        with refuses("never observed"):
            heights(inflated, type=latent)


def test_the_reports_code_asks_about_each_part(inflated, tmp_path):
    text = sw.report(inflated, tmp_path / "report.html").read_text()
    assert "probability that visits is always zero" in text and "type=&#39;count&#39;" in text
    assert "There is no figure" not in text


def test_a_bare_ratio_is_held_against_one(costs):
    mixed = sw.hypotheses(costs, ["exp(count_b)", "count_x"])
    assert 0 < mixed["conf_low"][0] < mixed["conf_high"][0] < 1
    assert mixed.summary().select("positive", "negative").rows() == [(0, 1), (1, 0)]
    marks = mixed.plot().axes[0].collections[-1].get_segments()
    assert [mark[0, 0] for mark in marks] == [1, 0]
    assert list(sw.hypotheses(costs, "exp(count_b)").plot().axes[0].lines[-1].get_xdata()) == [1, 1]


def test_one_null_limit_leaves_the_other(costs):
    result = sw.avg_slopes(costs, "x", type="zero", transform=np.log)
    assert result["conf_low"][0] is None and result["conf_high"][0] is not None
    assert "with its lower limit unknown" in result.explain() and "Estimate" in repr(result)
    assert result.plot().axes[0].collections[-1].get_linestyle()[0][1] is not None


def test_notes_have_topics_and_figures_keep_their_estimates():
    model = sw.fit("y ~ x + b + twice", DATA.assign(x=DATA.x.where(DATA.index > 3), twice=2 * DATA.b))
    figure = sw.plot_slopes(model, at={"x": 50}, hypothesis=0.1)
    assert len(figure.estimates.notes) >= 5 and all(isinstance(note, Note) for note in figure.estimates.notes)


def test_the_command_line_has_the_same_options(run, inflated, tmp_path):
    DATA.to_csv(path := tmp_path / "visits.csv", index=False)

    def estimates(*words):
        code, out, err = run(*words, "--format", "json")
        assert code == 0, err
        return [row["estimate"] for row in json.loads(out)]

    model = (path, "visits ~ x + b", "--family", "zero_inflated_poisson", "--zero", "x + z")
    expected = column(sw.avg_predictions(inflated, counts=[0, 1, "2+"], by="h", at={"x": 1, "b": 0}))
    asked = ("--counts", "0:1,2+", "--by", "h")
    np.testing.assert_allclose(estimates("predictions", *model, *asked, "--at", "x=1", "b=0"), expected)
    np.testing.assert_allclose(estimates("predictions", *asked, "--at", "x=1", "--at", "b=0", *model), expected)
    np.testing.assert_allclose(
        estimates("slopes", *model, "--type", "zero"), column(sw.avg_slopes(inflated, type="zero"))
    )
    assert "if it is not always zero" in run("explain", *model, "--compare", "poisson")[1]
    ordered = ("fit", path, "level ~ x + b", "--family", "ordered_logit")
    options = (["--nonparallel"], ["--nonparallel", "x"], ["--scale", "z"], [])
    assert [len(estimates(*ordered, *more)) for more in options] == [6, 5, 5, 4]


def test_codes_for_missing_values_on_the_command_line(run, tmp_path):
    DATA.assign(g=DATA.g.replace("c", "NA"), fw=DATA.fw.replace(3, -99)).to_csv(path := tmp_path / "d.csv", index=False)
    assert "NA - " in run("comparisons", path, "y ~ g", "--na", "", "--variables", "g=a,NA")[1]
    assert f"Dropped {(DATA.fw == 3).sum()} of" in run("fit", path, "y ~ fw", "--na", "-99")[2]
