"""Draws, hypotheses, and comparisons of models."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle, derivative, jacobian, weighted_sum
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support import assert_same, column, fit, noted, refuses, table

import slopewise as sw
from slopewise.inference import measure


@pytest.mark.parametrize("kind", [sw.Simulation, sw.Bootstrap])
def test_draws_depend_on_the_seed_and_not_on_threads(kind, monkeypatch):
    model, results = sw.fit("y ~ x + g", table(40_000)), []
    for threads, seed in (("1", 1), ("3", 1), ("3", 2)):
        monkeypatch.setenv("SLOPEWISE_THREADS", threads)
        results.append(sw.avg_slopes(model, vcov=kind(6, seed)).to_polars())
    assert results[0].equals(results[1]) and not results[1].equals(results[2])


def test_a_bootstrap_draw_is_a_refit_to_the_resampled_rows(data):
    rng, draws = np.random.default_rng(4), []
    for _ in range(5):
        rows = data.iloc[rng.integers(0, 300, 300)]
        draws.append(column(sw.avg_slopes(sw.fit("y ~ x + g", rows), by="h")))
    result = sw.avg_slopes(sw.fit("y ~ x + g", data), by="h", vcov=sw.Bootstrap(5, 4), conf_level=0.8)
    np.testing.assert_allclose(column(result, "std_error"), np.std(draws, axis=0, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(column(result, "conf_low"), np.quantile(draws, 0.1, axis=0), rtol=1e-4)


def test_the_cluster_bootstrap_resamples_clusters(data):
    copies = data.assign(person=data.index).loc[data.index.repeat(4)]
    single = sw.avg_slopes(sw.fit("y ~ x", data), vcov=sw.Bootstrap(30, 1))
    clustered = sw.avg_slopes(sw.fit("y ~ x", copies), vcov=sw.Bootstrap(30, 1, "person"))
    assert_same(clustered, single, 1e-5, ("estimate", "std_error"))
    assert_same(sw.avg_slopes(sw.fit("y ~ x", copies, vcov="~person"), vcov=sw.Bootstrap(30, 1)), clustered)


def test_failed_refits_are_counted_and_separated_ones_kept(data):
    fragile = sw.fit("y ~ x", {"x": np.arange(16.0), "y": [0, 0, 0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 1]})
    assert noted(sw.avg_slopes(fragile, vcov=sw.Bootstrap(100, 1)), "refits failed")
    rare = data.assign(g=data.g.mask(data.index < 12, "d"), y=data.y.mask(data.index < 12, (data.index == 0) * 1))
    result = sw.avg_predictions(sw.fit("y ~ x + g", rare), {"g": "d"}, vcov=sw.Bootstrap(60, 1))
    assert result["conf_low"][0] == 0 and not result.notes


def test_row_draws_are_summarised_in_bounded_memory(model, monkeypatch):
    kept = sw.slopes(model, "x", vcov=sw.Simulation(200, 1))
    monkeypatch.setattr(measure, "_KEPT_NUMBERS", 0)
    assert_same(sw.slopes(model, "x", vcov=sw.Simulation(200, 1)), kept, columns=["std_error", "conf_low", "p_value"])
    large = sw.fit("y ~ x", table(20_000))
    tracemalloc.start()
    result = sw.predictions(large, vcov=sw.Simulation(1000, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000 * 8 / 2
    with refuses("too many to keep"):
        sw.hypotheses(result, "b0 = b1")


def test_drawn_results_are_tested_on_their_own_draws(model):
    vcov = sw.Simulation(300, 5)
    tested = sw.hypotheses(sw.avg_predictions(model, "b", vcov=vcov), "b1 / b0")
    assert_same(tested, sw.avg_comparisons(model, "b", comparison="ratio", vcov=vcov))


def test_equations_by_position_and_by_name(model):
    coefficients = model.coefficients()
    b, v = column(coefficients), coefficients.vcov
    result = sw.hypotheses(model, "exp(x) / z = x:g[b]^2 + 1")
    gradient = jacobian(lambda t: np.exp(t[1]) / t[4] - t[6] ** 2, b)
    assert column(result) == pytest.approx(np.exp(b[1]) / b[4] - b[6] ** 2 - 1)
    assert column(result, "std_error") == pytest.approx(np.sqrt(gradient @ v @ gradient))
    assert_same(sw.hypotheses(model, "exp(b1) / b4 = b6**2 + 1"), result)
    assert sw.avg_predictions(model, "g", hypothesis="b2 - b0 = 0")["term"].to_list() == ["(g=c) - (g=a) = 0"]


def test_schemes_matrices_and_groups(model):
    cells = sw.avg_predictions(model, {"b": [0, 1], "g": None})
    for scheme in ("reference", "sequential", "pairwise"):
        assert_same(
            sw.hypotheses(cells, scheme, by="b"),
            sw.hypotheses(sw.avg_predictions(model, {"g": None, "b": [0, 1]}), scheme, by="b"),
        )
        assert_same(sw.avg_predictions(model, "g", hypothesis=scheme), sw.avg_comparisons(model, {"g": scheme}))
    weights = np.array([[1, -1, 0, -1, 1, 0], [0, 0, 0.5, 0, 0, 0.5]])
    result = sw.hypotheses(cells, weights)
    np.testing.assert_allclose(result.vcov, weights @ cells.vcov @ weights.T)
    assert result["term"][1] == "0.5*(b=0, g=c) + 0.5*(b=1, g=c)"


def test_joint_tests_use_the_rank(data, model):
    reference, pairwise = (
        sw.hypotheses(sw.avg_comparisons(model, {"g": how}), joint=True) for how in ("reference", "pairwise")
    )
    assert pairwise.to_polars().row(0) == pytest.approx(reference.to_polars().row(0)) and pairwise["df"][0] == 2
    test = sw.hypotheses(sw.avg_comparisons(sw.fit("amount ~ g", data, "linear")), joint=True)
    expected = stats.f_oneway(*(group for _, group in data.amount.groupby(data.g)))
    assert (test["statistic"][0], test["p_value"][0]) == pytest.approx(tuple(expected))


def test_nulls_equivalence_and_multiplicity(model):
    effects = sw.avg_slopes(model)
    b, se, p = (column(effects, name) for name in ("estimate", "std_error", "p_value"))
    np.testing.assert_allclose(column(sw.hypotheses(effects, 0.1), "statistic"), (b - 0.1) / se)
    two_sided = np.maximum(stats.norm.sf((b + 0.2) / se), stats.norm.cdf((b - 0.3) / se))
    np.testing.assert_allclose(column(sw.hypotheses(effects, equivalence=(-0.2, 0.3)), "p_value_equiv"), two_sided)
    for ours, theirs in {"holm": "holm", "bonferroni": "bonferroni", "fdr": "fdr_bh"}.items():
        np.testing.assert_allclose(
            column(sw.hypotheses(effects, multcomp=ours), "p_value"), multipletests(p, method=theirs)[1]
        )


def test_simultaneous_limits_of_independent_estimates_are_sidaks():
    model = sw.from_coefficients(dict.fromkeys("abcde", 0.0), vcov=np.eye(5))
    assert column(sw.hypotheses(model, multcomp="sup-t"), "conf_high") == pytest.approx(
        stats.norm.ppf(0.5 + 0.95**0.2 / 2), rel=5e-3
    )


@pytest.mark.parametrize(
    ("hypothesis", "pattern"),
    [
        ("b9 = 0", "b0 to b4"),
        ("g = 0", "2 rows"),
        ("xx = 0", "Did you mean 'x'"),
        ("pairwize", "'pairwise'"),
        ("b0 > 0", "equation"),
        ("__import__('os') = b0", "arithmetic"),
        ([1, 2], "5 columns"),
        ("1 = 1", "equation"),
    ],
)
def test_bad_hypotheses(model, hypothesis, pattern):
    with refuses(pattern):
        sw.avg_slopes(model, hypothesis=hypothesis)


@pytest.mark.parametrize("vcov", ["robust", "CR1~firm"])
def test_models_are_compared_by_stacked_scores(data, vcov):
    families, parts = ["logit", "probit", "poisson"], []
    for oracle in (Oracle(family, data, "fw") for family in families):
        slope = weighted_sum(oracle, derivative("x"), {})
        parts.append(oracle.influence @ jacobian(lambda t, o=oracle, s=slope: o.w @ s(t) / o.n, oracle.theta).T)
    result = sw.compare_models({family: fit(family, data, vcov=vcov, freq_weights="fw") for family in families}, "x")
    np.testing.assert_allclose(result.vcov, oracle.sandwich(np.hstack(parts), vcov), rtol=1e-6)
    assert result["model"].to_list() == families and "probit" in result.to_latex().splitlines()[2]


def test_models_on_different_rows_are_refused(data):
    for other in (data.head(299), data[::-1], data.assign(x=data.x.mask(data.index == 0))):
        with refuses("different rows"):
            sw.compare_models({"a": sw.fit("y ~ x", data), "b": sw.fit("y ~ x", other)})


def test_chained_tests_keep_their_null_and_drop_stale_adjustments(model):
    effects = sw.avg_slopes(model)
    joint = sw.hypotheses(sw.hypotheses(effects, 0.1), joint=True)
    assert joint["statistic"].equals(sw.hypotheses(effects, 0.1, joint=True)["statistic"]) and noted(
        joint, "equals 0.1"
    )
    again = sw.hypotheses(sw.hypotheses(effects, multcomp="sup-t"), 0.1)
    assert again.to_polars().equals(sw.hypotheses(effects, 0.1).to_polars()) and not noted(again, "adjusted")


def test_named_weights_are_matched_by_name(model):
    for weights in ({"z": 1, "x": -1}, pd.Series({"z": 1, "x": -1}), pd.DataFrame({"z": [1], "x": [-1]})):
        assert_same(sw.hypotheses(model, weights), sw.hypotheses(model, "z = x"))


@pytest.mark.parametrize("vcov", [sw.Simulation(500, 1), sw.Bootstrap(300, 1)], ids=str)
def test_compared_models_share_their_draws(vcov):
    data = table(2500).assign(x=lambda d: d.x.round())
    models = {"short": sw.fit("y ~ x", data), "long": sw.fit("y ~ x + g + b", data)}
    drawn, delta = (sw.compare_models(models, "x", vcov=kind, hypothesis="pairwise") for kind in (vcov, None))
    assert delta["std_error"][0] < sw.avg_slopes(models["short"])["std_error"][0] / 2
    assert_same(drawn, delta, rtol=0.15, columns=["estimate", "std_error"])


def test_a_whole_term_is_tested_by_name(model):
    by_name, by_rows = (sw.hypotheses(model, given, joint=True) for given in ("x:g", ["b6 = 0", "b7 = 0"]))
    assert by_name.to_polars().equals(by_rows.to_polars())
