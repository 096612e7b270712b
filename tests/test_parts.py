"""Models in several parts: the highest peak, boundaries and refusals, and the same answers however rows arrive."""

import pickle

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit, ndtr
from support import assert_same, column, noted, refuses, table

import slopewise as sw

ZERO, SCALE = {"zero": "~ z + g"}, {"scale": "~ z"}
MODELS = {
    "zero_inflated_poisson": ("visits", "zero_inflated_poisson", ZERO),
    "zero_inflated_negbin": ("visits", "zero_inflated_negbin", ZERO),
    "hurdle_poisson": ("visits", "hurdle_poisson", ZERO),
    "hurdle_negbin": ("visits", "hurdle_negbin", ZERO),
    "hurdle_gamma": ("cost", "hurdle_gamma", ZERO),
    "beta": ("share", "beta", SCALE),
    "heteroskedastic_probit": ("y", "probit", SCALE),
    "heteroskedastic_ordered": ("level", "ordered_logit", SCALE),
    "nonparallel": ("level", "ordered_logit", {"nonparallel": ["g"]}),
}
every_model = pytest.mark.parametrize("name", MODELS)


def parts(n=600, seed=0):
    data, rng = table(n, seed), np.random.default_rng(seed + 100)
    is_kept, mean = rng.random(n) > expit(0.5 * data.z - 2), expit(0.5 * data.x)
    counts = rng.poisson(np.exp(1.2 + 0.4 * data.x) * rng.gamma(2, 0.5, n))
    return data.assign(
        visits=counts * is_kept,
        plain=counts,
        even=rng.binomial(4, expit(0.2 * data.x - 0.5)),
        cost=data.amount * is_kept,
        share=rng.beta(4 * data.z * mean, 4 * data.z * (1 - mean)),
    )


def fit(name, data, right="x + g", **options):
    outcome, family, own = MODELS[name]
    return sw.fit(f"{outcome} ~ {right}", data, family, **own | options)


def log_likelihood(model):
    return model.statistics()["log_likelihood"]


def row_likelihoods(name, data, p):
    """By SciPy's distributions. `p` has four coefficients of the mean, four of the second equation, and two more."""
    y, dummies = data[MODELS[name][0]].to_numpy(), [data.g == "b", data.g == "c"]
    eta, zero = (
        np.column_stack([np.ones(len(y)), data[v], *dummies]) @ own for v, own in [("x", p[:4]), ("z", p[4:8])]
    )
    mean, never, shape, scale = np.exp(eta), expit(zero), np.exp(p[8]), np.exp(p[5] * data.z.to_numpy())
    if name == "beta":
        return stats.beta.pdf(y, expit(eta) * shape * scale, expit(-eta) * shape * scale)
    if name == "heteroskedastic_probit":
        return ndtr((2 * y - 1) * eta / scale)
    if name == "hurdle_gamma":
        return np.where(y == 0, never, (1 - never) * stats.gamma.pdf(y + (y == 0), shape, scale=mean / shape))
    kind, own = (stats.poisson, [mean]) if "poisson" in name else (stats.nbinom, [shape, shape / (shape + mean)])
    if name.startswith("hurdle"):
        return np.where(y == 0, never, (1 - never) * kind.pmf(y, *own) / (1 - kind.pmf(0, *own)))
    return never * (y == 0) + (1 - never) * kind.pmf(y, *own)


def scipy_peak(name, data):
    with np.errstate(all="ignore"):
        found = optimize.minimize(lambda p: -np.log(row_likelihoods(name, data, p)).mean(), np.zeros(9), tol=1e-7)
    return -found.fun * len(data)


@pytest.mark.parametrize("name", list(MODELS)[:7])
def test_the_likelihood_is_scipys(name):
    model = fit(name, data := parts())
    assert log_likelihood(model) == pytest.approx(scipy_peak(name, data), abs=1e-3)
    assert model.statistics()["aic"] == pytest.approx(2 * len(model.coefficients()) - 2 * log_likelihood(model))


@pytest.mark.parametrize("seed", range(12))
def test_a_level_with_no_excess_zeros_leaves_the_others_theirs(seed):
    data = parts(200, seed)
    data["visits"] = data.visits.where(data.g != "c", data.plain)
    assert log_likelihood(fit("zero_inflated_negbin", data)) > scipy_peak("zero_inflated_negbin", data) - 1e-3


@pytest.mark.parametrize(
    ("family", "simpler", "notes"),
    [
        ("zero_inflated_poisson", "poisson", ["no excess zeros"]),
        ("zero_inflated_negbin", "poisson", ["no excess zeros", "no overdispersion"]),
        ("hurdle_negbin", "hurdle_poisson", ["no overdispersion"]),
    ],
)
def test_a_boundary_gives_the_simpler_model(family, simpler, notes):
    model, expected = (
        sw.fit("even ~ x", parts(), each, vcov="model", zero=None if each == "poisson" else "~ g")
        for each in (family, simpler)
    )
    assert all(noted(model, words) for words in notes)
    assert_same(sw.avg_slopes(model), sw.avg_slopes(expected), 1e-6)
    assert_same(sw.avg_slopes(pickle.loads(pickle.dumps(model))), sw.avg_slopes(model))


@pytest.mark.parametrize("name", list(MODELS)[:5])
def test_a_level_with_no_zeros(name):
    data, outcome = parts(), MODELS[name][0]
    data.loc[(data.g == "c") & (data[outcome] == 0), outcome] = 2
    model = fit(name, data)
    assert noted(model, "row with g = c")
    assert list(column(sw.avg_predictions(model, by="g", type="zero")) > 0) == [True, True, False]
    assert np.isfinite(column(sw.avg_slopes(model), "std_error")).all()


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("name", ["heteroskedastic_probit", "heteroskedastic_ordered"])
def test_a_separated_level_in_the_scale_too(name, level):
    data = parts(1500)
    data.loc[data.g == level, MODELS[name][0]] = 0
    model, rest = (fit(name, rows, scale="~ z + g") for rows in (data, data[data.g != level]))
    assert log_likelihood(model) == pytest.approx(log_likelihood(rest))
    assert noted(model, f"row with g = {level}")


@pytest.mark.parametrize(("right", "scale"), [("g", "~ g"), ("b", "~ b"), ("x * b", "~ b")])
def test_a_scale_that_is_not_identified(right, scale):
    with refuses(f"scale equation is not identified.* of {scale[-1]} on the scale"):
        sw.fit(f"y ~ {right}", parts(), "probit", scale=scale)


def test_a_shared_intercept_identifies_the_scale():
    data = parts()
    found = sw.avg_predictions(sw.fit("I(level > 0) ~ 1", data, "probit", scale="~ g"), by="g")
    np.testing.assert_allclose(column(found), (data.level > 0).groupby(data.g).mean())


def test_an_outcome_with_no_spread():
    data = parts(200)
    with refuses("precision is infinite"):
        fit("beta", data.assign(share=data.share.where(data.g != "c", 0.5)), scale="~ g")
    with refuses("shape is infinite"):
        fit("hurdle_gamma", data.assign(cost=(data.cost > 0) * 7.5))


def test_cuts_that_cross():
    data = parts()
    with refuses("cuts cross"):
        fit("nonparallel", data.assign(level=data.level.mask((data.g == "c") & (data.level == 1), 2)))


def test_the_two_parts_of_a_cost_are_a_logit_and_a_gamma():
    model = fit("hurdle_gamma", data := parts())
    zero, amount = sw.fit("I(cost == 0) ~ z + g", data), sw.fit("cost ~ x + g", data[data.cost > 0], "gamma")
    assert_same(sw.avg_slopes(model, "z", type="zero"), sw.avg_slopes(zero, "z"), 1e-6)
    for kind in ("count", "positive"):
        assert_same(sw.predictions(model, type=kind), sw.predictions(amount, newdata=data), 1e-6, ["estimate"])


@every_model
def test_calendar_years_and_frequency_weights(name):
    data = parts()
    repeated = data.loc[data.index.repeat(data.fw)]
    shifted = fit(name, data.assign(x=data.x + 2010, z=data.z + 2010), freq_weights="fw", vcov="model")
    assert_same(sw.avg_slopes(shifted), sw.avg_slopes(fit(name, repeated, vcov="model")), 1e-5)


@every_model
def test_streams_dask_and_pickles(name):
    model = fit(name, data := parts(), vcov="robust")
    expected, frame = sw.avg_slopes(model), pl.from_pandas(data)
    assert_same(sw.avg_slopes(pickle.loads(pickle.dumps(model))), expected)
    for source in (frame.lazy(), dd.from_pandas(data, 3)):
        assert_same(sw.avg_slopes(fit(name, source, vcov="robust")), expected, 1e-6)


@every_model
def test_the_bootstrap_is_near_the_sandwich(name):
    model = fit(name, parts(1500), vcov="robust")
    drawn = sw.avg_slopes(model, "x", vcov=sw.Bootstrap(60, seed=1))
    is_large = np.abs(column(drawn)) > 0.02
    assert is_large.any()
    expected = column(sw.avg_slopes(model, "x", vcov="unconditional"), "std_error")
    np.testing.assert_allclose(column(drawn, "std_error")[is_large], expected[is_large], rtol=0.3)


@pytest.mark.parametrize("family", ["zero_inflated_negbin", "hurdle_negbin"])
def test_bootstrap_draws_that_change_family(family):
    data = parts(300)
    data["faint"] = np.random.default_rng(12).poisson(np.exp(0.8 + 0.3 * data.x))
    model = sw.fit("faint ~ x", data, family, zero="~ 1")
    assert not model.notes
    drawn = sw.avg_slopes(model, vcov=sw.Bootstrap(40, seed=1))
    assert not drawn.notes
    expected = column(sw.avg_slopes(model, vcov="unconditional"), "std_error")
    np.testing.assert_allclose(column(drawn, "std_error"), expected, rtol=0.3)


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("beta", "nonparallel")])
def test_a_level_of_zeros_leaves_the_others_effects(name, level):
    data, options = parts(1500), {"scale": "~ z + g"} if name.startswith("hetero") else {}
    data.loc[data.g == level, MODELS[name][0]] = 0
    others = data[data.g != level]
    model, rest = (fit(name, rows, vcov="model", **options) for rows in (data, others))
    assert_same(*(sw.predictions(each, newdata=others[:5]) for each in (model, rest)), 1e-5)
    share = len(others) / len(data)
    np.testing.assert_allclose(column(sw.avg_slopes(model, "x")), share * column(sw.avg_slopes(rest, "x")), 1e-5)
    assert np.isfinite(column(sw.avg_slopes(model, "x", vcov=sw.Simulation(20, seed=1)), "std_error")).all()
    if name.startswith("hurdle"):
        assert np.isnan(column(sw.predictions(model, newdata=data[data.g == level], type="count"))).all()


@pytest.mark.parametrize(("seed", "kept"), [(0, None), (7, "the highest finite peak"), (22, "the poisson fit")])
def test_a_higher_likelihood_that_runs_off_is_noted(seed, kept):
    rng = np.random.default_rng(seed)
    x, z, w = rng.normal(size=(3, 150))
    y = rng.poisson(np.exp(0.5 + 0.4 * x)) * (rng.random(150) > 0.08)
    model = sw.fit("y ~ x", {"x": x, "z": z, "w": w, "y": y}, "zero_inflated_poisson", zero="~ z + w")
    assert noted(model, "run to infinity") == (kept is not None)
    assert kept is None or noted(sw.avg_slopes(model), f"so this is {kept}.")
