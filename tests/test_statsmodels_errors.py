"""The weights, dependence, scale and degrees of freedom of a statsmodels fit reach every result."""

import numpy as np
import pandas as pd
import pytest
import statsmodels
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from support import assert_same, column, noted, refuses

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore:::statsmodels")
BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()
RESAMPLED = ("unconditional", sw.Bootstrap(200, seed=0))


@pytest.fixture
def panel(data):
    unit = data.index // 10
    return data.assign(unit=unit, time=data.index % 10, dose=np.sin(unit), score=data.x / 4 + np.cos(3 * unit))


def error(result):
    return column(result, "std_error")


def twice(result, **options):
    return sw.compare_models({"one": result, "other": result}, **options)


@pytest.mark.parametrize("keyword", ["freq_weights", "var_weights", "weights", "exposure"])
@pytest.mark.parametrize("kind", [smf.logit, smf.ols, smf.mnlogit])
def test_what_the_fit_ignored_is_ignored(data, kind, keyword):
    given, plain = (kind("y ~ x", data, **extra).fit(disp=0) for extra in ({keyword: data.fw.to_numpy()}, {}))
    assert_same(sw.avg_predictions(given, vcov="unconditional"), sw.avg_predictions(plain, vcov="unconditional"))


def test_fractional_frequencies_weigh_the_average(data):
    result = smf.glm("y ~ x", data, family=BINOMIAL, freq_weights=data.pw).fit()
    assert error(sw.from_statsmodels(result).coefficients()) == pytest.approx(result.bse.to_numpy())
    found = sw.avg_slopes(result, vcov="unconditional")
    sampled = sw.fit("y ~ x", data, sample_weights="pw", vcov="robust")
    assert_same(found, sw.avg_slopes(sampled, vcov="unconditional"), 1e-6)
    assert noted(found, "fractions")


def test_sentences_say_when_an_average_is_weighted(data):
    for result, is_weighted in [
        (smf.wls("amount ~ x", data, weights=data.pw), True),
        (smf.glm("amount ~ x", data, var_weights=data.pw), True),
        (smf.glm("amount ~ x", data, freq_weights=data.pw), True),
        (smf.ols("amount ~ x", data), False),
    ]:
        assert ("with their weights" in sw.avg_predictions(result.fit()).explain()) == is_weighted


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "HC1", "cluster"])
@pytest.mark.parametrize(
    "model",
    [
        lambda rows: smf.wls("amount ~ x", rows, weights=rows.w),
        lambda rows: smf.glm("amount ~ x", rows, var_weights=rows.w),
        lambda rows: smf.glm("count ~ x", rows, family=POISSON, freq_weights=np.ceil(rows.w)),
    ],
)
def test_rows_of_zero_weight_count_for_nothing(data, model, kind):
    data["w"] = data.pw * (data.firm > 10)
    whole, rest = (
        model(rows).fit(cov_type=kind, cov_kwds={"groups": rows.firm} if kind == "cluster" else None, use_t=True)
        for rows in (data, data[data.w > 0])
    )
    assert_same(sw.avg_predictions(whole), sw.avg_predictions(rest), 1e-5)
    assert noted(sw.from_statsmodels(whole), "zero weight")


@pytest.mark.parametrize("kind", ["cluster", "CLUSTER", "cluster-crv3", "cluster-jk", "hac-panel", "nw-panel", "time"])
def test_clusters_and_panels_reach_every_result(panel, kind):
    if kind.startswith(("cluster-", "CLUSTER")) and statsmodels.__version__.startswith("0.14"):
        pytest.skip("new in statsmodels 0.15")
    options = {"groups": panel.unit, "maxlags": 9}
    if kind == "time":
        kind, options = "hac-panel", {"time": panel.time, "maxlags": 9}
    result = smf.ols("score ~ dose", panel).fit().get_robustcov_results(kind, **options)
    own = sw.fit("score ~ dose", panel, "linear", vcov="CR1~unit")
    assert error(sw.avg_slopes(result)) == pytest.approx(result.bse[1])
    for vcov in RESAMPLED:
        assert_same(sw.avg_slopes(result, vcov=vcov), sw.avg_slopes(own, vcov=vcov))
    assert error(twice(result)) == pytest.approx(error(twice(own)))


def test_models_are_compared_only_under_the_same_clusters(panel):
    model = smf.ols("score ~ dose", panel)
    one, other, named = (
        model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
        for groups in (panel.unit // 2, panel.time // 2, panel.unit)
    )
    with refuses("clustered differently"):
        sw.compare_models({"one": one, "other": other})
    own = sw.fit("score ~ dose", panel, "linear", vcov="CR1~unit")
    assert_same(sw.compare_models({"theirs": named, "ours": own}), twice(own))


@pytest.mark.parametrize(
    ("name", "fit"),
    [
        ("HAC", lambda d: smf.ols("score ~ dose", d).fit(cov_type="hac", cov_kwds={"maxlags": 9})),
        (
            "hac-groupsum",
            lambda d: smf.logit("y ~ dose", d).fit(
                disp=0, cov_type="hac-groupsum", cov_kwds={"time": d.time.values, "maxlags": 2}
            ),
        ),
        ("fixed scale of 9", lambda d: smf.ols("score ~ dose", d).fit(cov_type="fixed scale", cov_kwds={"scale": 9})),
        ("fixed scale of 9", lambda d: smf.glm("count ~ dose", d, family=POISSON).fit(scale=9.0)),
    ],
)
def test_what_a_sandwich_would_ignore_is_refused_by_name(panel, name, fit):
    result = fit(panel)
    assert error(sw.avg_slopes(result, type="link")) == pytest.approx(result.bse["dose"])
    simulated = sw.avg_slopes(result, type="link", vcov=sw.Simulation(4000, seed=0))
    assert error(simulated) == pytest.approx(result.bse["dose"], rel=0.05)
    for vcov in RESAMPLED:
        with refuses(name):
            sw.avg_slopes(result, vcov=vcov)
    with refuses(name):
        twice(result)
    for vcov in ("~unit", sw.Bootstrap(20, seed=0, cluster="unit")):
        assert error(sw.avg_slopes(result, vcov=vcov)) > 0 and (error(twice(result, vcov=vcov)) > 0).all()


def test_a_singular_fit_with_no_covariance_keeps_its_clusters(panel):
    panel["g"] = panel.g.mask((panel.unit == 0) & (panel.y == 0), "separated")
    options = {"cov_type": "hac-panel", "cov_kwds": {"groups": panel.unit, "maxlags": 2}}
    result = smf.glm("y ~ dose + g", panel, family=BINOMIAL).fit(**options)
    assert sw.avg_slopes(result, "dose")["std_error"][0] is None
    own = sw.fit("y ~ dose + g", panel, vcov="CR1~unit")
    assert_same(*(sw.avg_slopes(model, "dose", vcov="unconditional") for model in (result, own)), 1e-6)


@pytest.mark.parametrize("use_t", [True, False])
@pytest.mark.parametrize("kind", [smf.logit, smf.ols])
def test_use_t_reaches_every_result(data, kind, use_t):
    result = kind("y ~ x + g", data).fit(disp=0, cov_type="cluster", cov_kwds={"groups": data.firm % 6}, use_t=use_t)
    distribution = stats.t(5) if use_t else stats.norm
    for found in (sw.avg_slopes(result), sw.avg_slopes(result, vcov="unconditional"), twice(result)):
        assert column(found, "p_value") == pytest.approx(2 * distribution.sf(np.abs(column(found, "statistic"))))
    theirs = result.wald_test("g[T.b], g[T.c]", scalar=True)
    assert column(sw.hypotheses(result, "g", joint=True), "p_value") == pytest.approx(theirs.pvalue)


@pytest.mark.parametrize("scale", ["X2", "dev", 3.0])
@pytest.mark.parametrize(("outcome", "family"), [("count", POISSON), ("I(fw / 4)", BINOMIAL)])
def test_the_scale_outlives_an_unused_level(data, outcome, family, scale):
    plain = smf.glm(f"{outcome} ~ x + h", data, family=family).fit(scale=scale)
    padded = data.assign(h=pd.Categorical(data.h, ["u", "v", "w"]))
    result = smf.glm(f"{outcome} ~ x + h", padded, family=family).fit(scale=scale)
    for vcov in (None, "model"):
        assert_same(sw.avg_slopes(result, vcov=vcov), sw.avg_slopes(plain), 1e-4)


@pytest.mark.parametrize("options", [{"scale": "X2"}, {"cov_type": "HC0"}])
def test_overdispersed_trials_are_resampled_by_row(data, options):
    data["k"] = np.random.default_rng(0).binomial(200, special.expit(data.x))
    result = smf.glm("k + I(200 - k) ~ z", data, family=BINOMIAL).fit(**options)
    by_row = sw.fit("k ~ z", data.assign(n=200, row=data.index), trials="n", vcov="CR1~row")
    for vcov in RESAMPLED:
        assert_same(sw.avg_slopes(result, vcov=vcov), sw.avg_slopes(by_row, vcov=vcov), 1e-5)
    own = sw.avg_slopes(result)
    assert error(own) == pytest.approx(error(sw.avg_slopes(by_row)), rel=0.15)
