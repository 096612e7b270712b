"""Bell and McCaffrey's errors, the errors that are chosen by default, and what rests on one cluster."""

import functools
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit
from support import assert_same, column, noted, refuses, table

import slopewise as sw
from slopewise.sampling import cluster_meat, row_meat
from slopewise.sources import streams

COLUMNS = ("estimate", "std_error", "df", "conf_low", "conf_high", "p_value")


def rows_of(family, data, theta):
    """Each row's log likelihood for `~ x + b`, with any ancillaries last."""
    x = np.column_stack([np.ones(len(data)), data.x, data.b])
    eta = x @ theta[:3]
    if family == "linear":
        return -0.5 * (data.amount.to_numpy() - eta) ** 2
    if family in ("logit", "probit"):
        return (stats.logistic if family == "logit" else stats.norm).logcdf((2 * data.y.to_numpy() - 1) * eta)
    if family == "negbin":
        return stats.nbinom.logpmf(data["count"], np.exp(-theta[3]), expit(-theta[3] - eta))
    utilities = np.column_stack([0 * eta, x @ theta.reshape(3, 2)])
    return utilities[np.arange(len(data)), data.level] - np.log(np.exp(utilities).sum(axis=1))


class Dense:
    """The definition, with every matrix spelt out and numerical derivatives."""

    def __init__(self, family, data, theta, clusters, weights):
        steps, h = np.eye(len(theta)), 1e-4

        def f(change):
            return rows_of(family, data, theta + h * change)

        scores = np.array([(f(u) - f(-u)) / (2 * h) for u in steps]).T * weights[:, None]
        bends = np.array([[(f(u - v) + f(v - u) - f(u + v) - f(-u - v)) / (4 * h * h) for u in steps] for v in steps]).T
        members = [np.flatnonzero(clusters == g) for g in np.unique(clusters)]
        self.root = np.linalg.inv(np.linalg.cholesky(np.tensordot(weights, bends, 1)))
        self.z = [self.root @ scores[rows].sum(axis=0) for rows in members]
        self.p, self.o = (
            [self.root @ np.tensordot(weights[rows] ** power, bends[rows], 1) @ self.root.T for rows in members]
            for power in (1, 2)
        )
        spectra = map(np.linalg.eigh, self.p)
        self.a = [(vectors / np.sqrt(1 - values)) @ vectors.T @ self.root for values, vectors in spectra]

    def covariance(self, gradients):
        terms = np.array([(a @ gradients.T).T @ z for a, z in zip(self.a, self.z, strict=True)])
        return terms.T @ terms

    def m(self, first, second):
        """The covariance of the clusters' terms, each of which is linear in all the true scores."""
        count = len(self.a)

        def loadings(gradient):
            a = [own @ gradient for own in self.a]
            return np.array([[(g == k) * a[g] - self.p[g] @ a[g] for k in range(count)] for g in range(count)])

        return np.einsum("gki,kij,hkj->gh", loadings(first), np.array(self.o), loadings(second), optimize=True)

    def dof(self, gradient):
        m = self.m(gradient, gradient)
        return np.trace(m) ** 2 / (m**2).sum()

    def wishart_dof(self, gradients):
        expected = np.array([[np.trace(self.m(s, t)) for s in gradients] for t in gradients])
        unit = np.linalg.inv(np.linalg.cholesky(expected)) @ gradients
        pairs = itertools.product(unit, repeat=2)
        total = sum((self.m(s, t) * self.m(t, s) + self.m(s, s) * self.m(t, t)).sum() for s, t in pairs)
        return len(unit) * (len(unit) + 1) / total


OUTCOMES = {"linear": "amount", "logit": "y", "probit": "y", "negbin": "count", "multinomial": "level"}


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize(("clusters", "weights"), [("firm", None), ("firm", "pw"), ("pair", None), (None, "pw")])
def test_agrees_with_the_definition(family, clusters, weights):
    data = table(120, 3).assign(pair=np.arange(120) // 2, pw=lambda d: d.pw**3)
    model = sw.fit(
        f"{OUTCOMES[family]} ~ x + b", data, family, vcov=clusters and f"~{clusters}", sample_weights=weights
    )
    found = model.coefficients()
    theta, units = column(found), data[clusters].to_numpy() if clusters else np.arange(120)
    theta = np.append(theta[:3], np.log(theta[3])) if family == "negbin" else theta
    dense = Dense(family, data, theta, units, data[weights].to_numpy() if weights else np.ones(120))
    gradients = np.eye(len(theta))[: 3 + 3 * (family == "multinomial")]
    np.testing.assert_allclose(found.vcov[: len(gradients), : len(gradients)], dense.covariance(gradients), atol=2e-6)
    np.testing.assert_allclose(column(found, "df")[: len(gradients)], list(map(dense.dof, gradients)), rtol=1e-3)
    contrast = sw.hypotheses(model, "b1 - 2 * b2")
    assert contrast["df"][0] == pytest.approx(dense.dof(gradients[1] - 2 * gradients[2]), rel=1e-3)
    joint, eta = sw.hypotheses(model, ["b1 = 0", "b2 = 0"], joint=True), dense.wishart_dof(gradients[1:3])
    statistic = theta[1:3] @ np.linalg.solve(dense.covariance(gradients[1:3]), theta[1:3]) * (eta - 1) / eta / 2
    assert joint["statistic"][0] == pytest.approx(statistic, rel=1e-3)
    assert joint["p_value"][0] == pytest.approx(stats.f.sf(statistic, 2, eta - 1), rel=5e-3)


def test_a_mean_of_equal_clusters_is_students_t(data):
    data = data.assign(firm=np.arange(300) // 50)
    means = data.groupby("firm").amount.mean()
    for vcov in (None, "unconditional"):
        found = sw.avg_predictions(sw.fit("amount ~ 1", data, "linear", vcov="~firm"), vcov=vcov)
        assert (found["std_error"][0], found["df"][0]) == pytest.approx((means.sem(), 5))


def test_frequency_weights_are_copies(data):
    copies = data.loc[data.index.repeat(data.fw)]
    for options in ({"vcov": "~firm"}, {"sample_weights": "pw"}):
        weighted, copied = (
            sw.fit("y ~ x + g", data, freq_weights="fw", **options),
            sw.fit("y ~ x + g", copies, **options),
        )
        for vcov in (None, "unconditional"):
            assert_same(sw.avg_slopes(weighted, vcov=vcov), sw.avg_slopes(copied, vcov=vcov), 1e-6, COLUMNS)


@pytest.mark.parametrize("options", [{"vcov": "~firm"}, {"vcov": "~firm+year"}, {"sample_weights": "pw"}], ids=str)
@pytest.mark.parametrize(("formula", "family"), [("y ~ x + g", "logit"), ("level ~ x + g", "ordered_logit")])
def test_streams_and_dask_give_the_same(data, monkeypatch, formula, family, options):
    import dask.dataframe as dd

    monkeypatch.setattr(streams, "BATCH_ROWS", 128)
    expected = sw.fit(formula, data, family, **options)
    for source in (pl.from_pandas(data).lazy(), dd.from_pandas(data, 2)):
        assert_same(sw.avg_slopes(sw.fit(formula, source, family, **options)), sw.avg_slopes(expected), 1e-6, COLUMNS)


@pytest.mark.parametrize("options", [{"vcov": "~pair"}, {"sample_weights": "pw"}], ids=str)
@pytest.mark.parametrize(("outcome", "family"), [("y", "logit"), ("level", "multinomial")])
def test_pooling_the_small_leverages_hardly_moves_a_limit(monkeypatch, outcome, family, options):
    data = table(3000).assign(pair=np.arange(3000) // 2, rare=np.arange(3000) < 24, pw=lambda d: d.pw**4)

    def ask():
        model = sw.fit(f"{outcome} ~ x + g + rare", data, family, **options)
        return sw.avg_slopes(model), sw.predictions(model, newdata=data[:60])

    monkeypatch.setattr("slopewise.estimates.spread._MANY", 20)
    averages, rows = ask()
    for module in (cluster_meat, row_meat):
        monkeypatch.setattr(module, "EXACT_UNITS", 10_000)
    monkeypatch.setattr("slopewise.estimates.spread._MANY", 10_000)
    exact_averages, exact_rows = ask()
    assert column(averages, "df").min() < 30 < 300 < column(averages, "df").max()
    width = column(exact_averages, "conf_high") - column(exact_averages, "conf_low")
    for end in ("conf_low", "conf_high"):
        assert (np.abs(column(averages, end) - column(exact_averages, end)) < 0.005 * width).all()
    widths, exact_widths = (column(each, "conf_high") - column(each, "conf_low") for each in (rows, exact_rows))
    assert (widths > 0.999 * exact_widths).all() and np.median(widths / exact_widths) < 1.02


def test_a_cluster_can_be_a_combination(data):
    joined = data.assign(both=data.firm * 2 + (data.h == "u"))
    for kind in ("", "CR1"):
        combined, plain = (sw.fit("y ~ x", joined, vcov=f"{kind}~{name}") for name in ("firm:h", "both"))
        assert_same(sw.avg_slopes(combined), sw.avg_slopes(plain))


@pytest.mark.parametrize("seed", range(5))
def test_two_ways_are_never_null_nor_below_one_way(seed):
    data = table(200, seed).assign(firm=lambda d: d.firm % 4, year=lambda d: d.year % 5)
    both, *single = (
        column(sw.avg_slopes(sw.fit("y ~ x + z + g", data, vcov=ways)), "std_error")
        for ways in ("~firm+year", "~firm", "~year")
    )
    assert (both >= np.max(single, axis=0) * (1 - 1e-9)).all()


def test_simulation_takes_the_degrees_of_freedom(data):
    model = sw.fit("amount ~ x + b", data.assign(firm=data.firm % 5), "linear", vcov="~firm")
    for verb in (sw.avg_slopes, sw.predictions):
        drawn, exact = verb(model, vcov=sw.Simulation(8000, 1)), verb(model)
        widths = [column(each, "conf_high") - column(each, "conf_low") for each in (drawn, exact)]
        np.testing.assert_allclose(*widths, rtol=0.06)
        assert column(drawn, "df").max() < 5


def test_compared_models_keep_their_own_errors_and_degrees_of_freedom(data):
    models = {family: sw.fit("y ~ x + b", data, family, vcov="~firm") for family in ("logit", "linear")}
    compared = sw.compare_models(models, "x")
    for row, model in enumerate(models.values()):
        own = sw.avg_slopes(model, "x")
        assert [compared[name][row] for name in COLUMNS] == pytest.approx([own[name][0] for name in COLUMNS])
    difference = sw.hypotheses(compared, "pairwise")
    assert difference["std_error"][0] < compared["std_error"][0] / 2 and 5 < difference["df"][0] < 25


@pytest.mark.parametrize("options", [{"vcov": "~firm"}, {"vcov": "robust"}, {"sample_weights": "pw"}], ids=str)
def test_compared_models_take_unconditional_errors(data, options):
    models = {"small": sw.fit("y ~ x * b", data, **options), "large": sw.fit("y ~ x * b + z", data, **options)}
    compared = sw.compare_models(models | {"again": models["small"]}, "x", by="h", vcov="unconditional")
    for name in COLUMNS[:2]:
        own = [column(sw.avg_slopes(model, "x", by="h", vcov="unconditional"), name) for model in models.values()]
        np.testing.assert_allclose(column(compared, name)[:4], np.concatenate(own))
    np.testing.assert_allclose(compared.vcov[:2, 4:], compared.vcov[:2, :2])


def test_comparisons_and_simulation_count_the_clusters_that_have_their_own_effects(data):
    data = data.assign(firm=np.arange(300) // 15, count=data["count"] + 1)
    models = {right: sw.fit(f"count ~ {right}", data, "poisson", vcov="~firm") for right in ("x", "x + C(firm)")}
    compared, model = sw.compare_models(models, "x"), models["x + C(firm)"]
    assert compared["std_error"][1] == pytest.approx(sw.avg_slopes(model, "x")["std_error"][0])
    assert "unconditional" in repr(compared) and compared.vcov[0, 1] > 0
    drawn = sw.avg_predictions(model, vcov=sw.Simulation(2000, 1))
    assert drawn["std_error"][0] == pytest.approx(sw.avg_predictions(model)["std_error"][0], rel=0.06)


def test_the_default_suits_the_data():
    data, rng = table(1000), np.random.default_rng(1)
    data = data.assign(
        poisson=rng.poisson(np.exp(data.x / 2)),
        n=40,
        binomial=rng.binomial(40, expit(data.x)),
        lumpy=rng.binomial(40, expit(data.x + rng.normal(size=1000))),
        share=rng.beta(2, 3, 1000),
        row=np.arange(1000),
    )
    for formula, family, options, reason in [
        ("y ~ x", "logit", {}, None),
        ("amount ~ x", "linear", {}, None),
        ("poisson ~ x", "poisson", {}, None),
        ("poisson ~ x", "hurdle_poisson", {}, None),
        ("count ~ x", "negbin", {}, None),
        ("share ~ x", "beta", {}, None),
        ("binomial ~ x", "logit", {"trials": "n"}, None),
        ("lumpy ~ x", "logit", {"trials": "n"}, "independent trials"),
        ("count ~ x", "poisson", {}, "a Poisson model assumes"),
        ("count ~ x", "hurdle_poisson", {}, "a Poisson model assumes"),
        ("fw ~ x", "poisson", {}, "a Poisson model assumes"),
        ("amount ~ x", "poisson", {}, "not a count"),
        ("y ~ x", "poisson", {}, "0/1 outcome"),
        ("y ~ x", "linear", {}, "0/1 outcome"),
        ("share ~ x", "logit", {}, "a proportion"),
        ("y ~ x", "logit", {"sample_weights": "pw"}, "sampling weights"),
    ]:
        found = sw.avg_slopes(sw.fit(formula, data, family, **options))
        expected = sw.fit(formula, data, family, vcov="~row" if reason else "model", **options)
        assert_same(found, sw.avg_slopes(expected), 1e-6)
        assert (reason or "model-based") in " ".join(repr(found).split()), formula


@pytest.mark.parametrize("vcov", ["~firm", "CR1~firm", "~firm+year"])
@pytest.mark.parametrize(("outcome", "family"), [("y", "logit"), ("amount", "linear")])
def test_what_rests_on_one_cluster_has_no_error(data, vcov, outcome, family):
    model = sw.fit(f"{outcome} ~ t + x", data.assign(t=(data.firm == 3) * 1), family, vcov=vcov)
    for result in (
        sw.avg_slopes(model),
        sw.avg_slopes(model, vcov=sw.Simulation(50, 1)),
        sw.avg_slopes(model, vcov="unconditional"),
    ):
        assert result["std_error"].is_null().to_list() == result["p_value"].is_null().to_list() == [True, False]
        assert result["estimate"].null_count() == 0 and noted(result, "firm = 3")
    assert sw.avg_predictions(model)["std_error"][0] > 0
    assert sw.avg_predictions(model, "t")["std_error"].is_null().to_list() == [False, True]
    assert sw.predictions(model)["std_error"].is_null().to_list() == (data.firm == 3).to_list()


@pytest.mark.parametrize("vcov", ["robust", "HC0", "HC2", "HC3"])
def test_what_rests_on_one_row_has_no_error(data, vcov):
    found = sw.avg_slopes(
        sw.fit("amount ~ x + g", data.assign(g=data.g.mask(data.index == 0, "d")), "linear", vcov=vcov)
    )
    assert found["std_error"].is_null().to_list() == [False, False, False, True] and noted(found, "a single row")


@pytest.mark.parametrize("vcov", ["~firm", "CR1~firm"])
def test_averages_count_the_clusters_that_have_their_own_effects(data, vcov):
    data = data.assign(firm=np.arange(300) // 15, count=data["count"] + 1)
    model, means = sw.fit("count ~ x + C(firm)", data, "poisson", vcov=vcov), data.groupby("firm")["count"].mean()
    assert sw.avg_predictions(model)["std_error"][0] == pytest.approx(means.sem())
    effects = sw.avg_slopes(model)
    assert effects["std_error"].is_null().to_list() == [False] + [True] * 19 and "unconditional" in repr(effects)
    assert sw.avg_predictions(model, by="firm")["std_error"].null_count() == 20
    assert sw.avg_predictions(model, by="h")["std_error"].null_count() == 0
    with refuses("cluster"):
        sw.hypotheses(model, "firm", joint=True)


@pytest.mark.parametrize("vcov", ["~firm", "CR1~firm"])
def test_a_joint_test_never_loses_restrictions(data, vcov):
    model = sw.fit("amount ~ C(year) + g", data.assign(firm=data.firm % 8), "linear", vcov=vcov)
    with refuses("20 restrictions.*clusters"):
        sw.hypotheses(model, "year", joint=True)
    assert sw.hypotheses(sw.avg_comparisons(model, {"g": "pairwise"}), joint=True)["df"][0] == 2


@pytest.mark.parametrize("vcov", [sw.Bootstrap(60, 1), sw.Simulation(60, 1)], ids=["bootstrap", "simulation"])
def test_nor_does_a_joint_test_of_draws(data, vcov):
    data = data.assign(firm=data.firm % 8)
    model = sw.fit("amount ~ C(year) + g", data, "linear", vcov="CR1~firm")
    with refuses("20 restrictions.*clusters"):
        sw.hypotheses(sw.avg_slopes(model, "year", vcov=vcov), joint=True)
    assert sw.hypotheses(sw.avg_comparisons(model, {"g": "pairwise"}, vcov=vcov), joint=True)["df"][0] == 2
    with refuses("too few draws"):
        sw.hypotheses(sw.avg_slopes(sw.fit("amount ~ C(year)", data, "linear"), vcov=type(vcov)(10, 1)), joint=True)


def test_the_bootstrap_gives_no_error_to_what_rests_on_one_of_its_clusters(data):
    model = sw.fit("amount ~ t + x", data.assign(t=(data.firm == 3) * 1), "linear")
    found = sw.avg_slopes(model, vcov=sw.Bootstrap(30, 1, "firm"))
    assert found["std_error"].is_null().to_list() == [True, False] and noted(found, "firm = 3")


def test_the_bootstrap_of_few_clusters_is_widened_to_their_degrees_of_freedom(data):
    data, vcov = data.assign(firm=data.index % 6), sw.Bootstrap(200, 1, "firm")
    model = sw.fit("y ~ x + I(x**3) + b", data)
    for ask in (
        functools.partial(sw.avg_slopes, model),
        functools.partial(sw.predictions, model, newdata=data[:2]),
        functools.partial(sw.midpoint, model, "x"),
    ):
        drawn, exact = ask(vcov=vcov), ask(vcov="~firm")
        np.testing.assert_allclose(column(drawn, "df"), column(exact, "df"), rtol=1e-6)
    drawn = sw.avg_slopes(model, "x", vcov=vcov)
    multiple = (drawn["conf_high"][0] - drawn["conf_low"][0]) / (2 * drawn["std_error"][0])
    assert multiple == pytest.approx(stats.t.ppf(0.975, drawn["df"][0]), rel=0.08)
    far = sw.avg_predictions(model, vcov=vcov)  # no draw is near 0
    assert far["p_value"][0] == pytest.approx(2 / 201)
    both = sw.compare_models({"small": sw.fit("y ~ x", data), "large": model}, "x", vcov=vcov, hypothesis="pairwise")
    assert 3 < both["df"][0] <= 5


def test_so_is_that_of_a_black_box(data):
    def learn(rows):
        slope, intercept = np.polyfit(rows.x, rows.amount, 1)
        return lambda new: intercept + slope * new.x.to_numpy()

    data = data.assign(firm=data.index % 6)
    box, vcov = sw.from_function(learn(data), data, refit=learn, variables=["x", "z"]), sw.Bootstrap(200, 1, "firm")
    drawn = sw.avg_slopes(box, ["x", "z"], vcov=vcov)
    assert drawn["df"].to_list() == [4, 4] and drawn["p_value"][1] == 1
    multiple = (drawn["conf_high"][0] - drawn["conf_low"][0]) / (2 * drawn["std_error"][0])
    assert multiple == pytest.approx(stats.t.ppf(0.975, 4), rel=0.08)
    joint = sw.hypotheses(sw.predictions(box, newdata=data[:2], vcov=vcov), joint=True)
    assert joint["p_value"][0] == pytest.approx(stats.f.sf(joint["statistic"][0], 2, 3))


def test_a_sandwich_from_statsmodels_has_the_same_limits(data):
    import statsmodels.formula.api as smf

    data = data.assign(firm=data.firm % 8, t=(data.firm % 8 == 3) * 1)
    result = smf.ols("amount ~ t + x + C(year)", data).fit(cov_type="cluster", cov_kwds={"groups": data.firm})
    found = sw.avg_slopes(result, ["t", "x"])
    assert found["std_error"].to_list() == [None, pytest.approx(result.bse["x"])] and noted(found, "firm = 3")
    with refuses("20 restrictions.*clusters"):
        sw.hypotheses(sw.avg_slopes(result, "year"), joint=True)


@pytest.mark.parametrize(("outcome", "family"), [("y", "Binomial"), ("amount", "Gaussian")])
def test_so_has_a_gee(data, outcome, family, tmp_path):
    import statsmodels.api as sm

    data = data.assign(firm=data.firm % 8, t=(data.firm % 8 == 3) * 1)
    options = {"family": getattr(sm.families, family)(), "cov_struct": sm.cov_struct.Exchangeable()}
    result = sm.GEE.from_formula(f"{outcome} ~ t + x", "firm", data, **options).fit()
    model = sw.from_statsmodels(result)
    model.save(tmp_path / "gee.json")
    for own in (model, sw.load(tmp_path / "gee.json", data)):
        assert own.coefficients()["std_error"].to_list()[1:] == [None, pytest.approx(result.bse["x"])]
        found = sw.avg_slopes(own, ["t", "x"])
        assert found["std_error"].is_null().to_list() == [True, False] and noted(found, "firm = 3")
    assert sw.avg_slopes(model, ["t", "x"], vcov=sw.Simulation(20))["std_error"].is_null().to_list() == [True, False]


@pytest.mark.parametrize("rare", [0, 1, 3])
def test_resamples_that_lose_an_ordered_level_count(rare):
    y = np.append(np.resize([level for level in range(4) if level != rare], 59), rare)
    model = sw.fit("y ~ 1", {"y": y}, "ordered_logit")
    drawn = sw.avg_predictions(model, vcov=sw.Bootstrap(150, 1))
    # The same seed redraws the same rows, and both models give the shares of the levels.
    shares = sw.avg_predictions(sw.fit("y ~ 1", {"y": y}, "multinomial"), vcov=sw.Bootstrap(150, 1))
    np.testing.assert_allclose(column(drawn, "std_error"), column(shares, "std_error"), rtol=5e-3)
    assert not noted(drawn, "failed")


def test_the_bootstrap_keeps_overdispersed_trials_together(data):
    data = data.assign(n=30, s=np.random.default_rng(7).binomial(30, expit(data.x + 3 * data.y - 1)))
    models = {right: sw.fit(f"s ~ {right}", data, trials="n", freq_weights="fw") for right in ("x", "x + b")}
    drawn, exact = (sw.compare_models(models, "x", vcov=vcov) for vcov in (sw.Bootstrap(150, 1), "unconditional"))
    np.testing.assert_allclose(column(drawn, "std_error"), column(exact, "std_error"), rtol=0.2)
    assert sw.avg_slopes(models["x"], vcov=sw.Bootstrap(150, 1))["std_error"][0] == pytest.approx(
        exact["std_error"][0], rel=0.2
    )


def test_cluster_errors_match_estimatr(data):
    """The values are from lm_robust(..., clusters = firm) in R's estimatr."""
    for right, errors, dof in [
        ("x + b", [0.0878006269, 0.1848930949], [20.5727525031, 22.0540789998]),
        ("x + b + C(firm)", [0.100871488, 0.180964037], [19.642977039, 21.775981272]),
    ]:
        found = sw.avg_slopes(sw.fit(f"amount ~ {right}", data, "linear", vcov="~firm"), ["x", "b"])
        np.testing.assert_allclose([column(found, "std_error"), column(found, "df")], [errors, dof], rtol=1e-7)


def test_separated_clusters_are_not_counted(data):
    data = data.assign(y=data.y.mask(data.firm < 5, 0), closed=data.firm < 5)
    model, rest = (
        sw.fit(formula, rows, vcov="CR1~firm")
        for formula, rows in (("y ~ x + closed", data), ("y ~ x", data[~data.closed]))
    )
    assert "20 clusters" in repr(model)
    assert_same(sw.odds_ratios(model, "x"), sw.odds_ratios(rest, "x"))


def test_cluster_dummies_take_little_memory():
    import tracemalloc

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(2400) // 6, "x": rng.normal(size=2400), "y": rng.normal(size=2400)})
    tracemalloc.start()
    assert sw.avg_slopes(sw.fit("y ~ x + C(firm)", data, "linear", vcov="~firm"), "x")["df"][0] > 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400**3 * 8 / 4
