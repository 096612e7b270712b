"""Each kind of statsmodels fit, against its own predictions and covariance by a numerical delta method."""

import functools
import pickle
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFNegativeBinomialP, TruncatedLFPoisson
from statsmodels.othermod.betareg import BetaModel
from support import assert_same, column, noted, refuses, table_in_parts

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore:::statsmodels")
families, links, EXCHANGEABLE = sm.families, sm.families.links, sm.cov_struct.Exchangeable
RIGHT, SECOND = "x * b + g + np.log(z)", "x + h"
DATA = table_in_parts(400)
DATA["noisy"] = DATA.amount + np.sin(3 * DATA.firm)
DATA["rare"] = np.random.default_rng(1).binomial(1, 0.3 + 0.03 * DATA.x)
DATA["spread"] = np.random.default_rng(1).negative_binomial(1, special.expit(-2 * DATA.x - 1))
DATA["even"] = np.random.default_rng(1).binomial(12, special.expit(DATA.x / 4))


def climbed(model):
    return model.fit(method="bfgs", gtol=1e-7, maxiter=1000, disp=0)


def second(rows):
    """As a matrix with neither names nor terms."""
    return np.column_stack([np.ones(len(rows)), rows.x, rows.h == "v"])


def glm(outcome, family, **options):
    return lambda: smf.glm(f"{outcome} ~ {RIGHT}", DATA, family=family, **options).fit(tol=1e-12)


def gee(outcome, family, cov_type="robust", **options):
    return lambda: smf.gee(
        f"{outcome} ~ {RIGHT}", "firm", DATA, family=family, cov_struct=EXCHANGEABLE(), **options
    ).fit(cov_type=cov_type)


def of(kind, outcome, **options):
    return lambda: climbed(kind.from_formula(f"{outcome} ~ {RIGHT}", DATA, **options))


INFLATED = {"exog_infl": second(DATA)}
LIKELIHOODS = {
    "loglog": glm("y", families.Binomial(links.LogLog())),
    "cauchit": glm("y", families.Binomial(links.Cauchy())),
    "normal cdf": glm("y", families.Binomial(links.CDFLink(stats.norm))),
    "log complement": glm("rare", families.Binomial(links.LogC())),
    "square root": glm("even", families.Poisson(links.Sqrt())),
    "power": glm("amount", families.Gamma(links.Power(0.3), check_link=False), var_weights=DATA.pw),
    "inverse Gaussian": glm("amount", families.InverseGaussian(links.Log())),
    "Tweedie": glm("cost", families.Tweedie(var_power=1.5), exposure=DATA.pw),
    "Gaussian inverse": glm("amount", families.Gaussian(links.InversePower())),
    "Gaussian logit": glm("share", families.Gaussian(links.Logit(), check_link=False)),
    "NB1": of(sm.NegativeBinomial, "count", loglike_method="nb1", exposure=DATA.pw),
    "geometric": of(sm.NegativeBinomial, "count", loglike_method="geometric"),
    "NBP": of(sm.NegativeBinomialP, "count", p=1.5),
    "GP1": of(sm.GeneralizedPoisson, "even"),
    "GP2": of(sm.GeneralizedPoisson, "visits", p=2),
    "truncated": of(TruncatedLFPoisson, "visits", offset=np.log(DATA.pw.to_numpy())),
    "truncated at 2": of(TruncatedLFNegativeBinomialP, "visits", truncation=2),
    "ZIP": of(sm.ZeroInflatedPoisson, "visits", exposure=DATA.pw, **INFLATED),
    "probit ZIP": of(sm.ZeroInflatedPoisson, "visits", inflation="probit", **INFLATED),
    "ZINB": of(sm.ZeroInflatedNegativeBinomialP, "visits", **INFLATED),
    "probit ZINB1": of(sm.ZeroInflatedNegativeBinomialP, "visits", p=1, inflation="probit", **INFLATED),
    "ZIGP": of(sm.ZeroInflatedGeneralizedPoisson, "visits", **INFLATED),
    "hurdle": of(HurdleCountModel, "visits"),
    "hurdle NB": of(HurdleCountModel, "visits", dist="negbin"),
    "hurdle of NB zeros": of(HurdleCountModel, "spread", zerodist="negbin"),
    "beta": of(BetaModel, "share", exog_precision_formula=f"~ {SECOND}"),
    "probit beta": of(BetaModel, "share", link=links.Probit(), link_precision=links.Identity()),
}
OTHERS = {
    "GEE": gee("y", families.Binomial(), weights=DATA.pw.to_numpy()),
    "Poisson GEE": gee("count", families.Poisson(), "bias_reduced", exposure=DATA.pw.to_numpy()),
    "gamma GEE": gee("amount", families.Gamma(), "naive"),
    "linear GEE": gee("np.log(amount)", families.Gaussian()),
    "MixedLM": lambda: smf.mixedlm(f"noisy ~ {RIGHT}", DATA, groups="firm").fit(),
    "fixed part": lambda: smf.mixedlm(f"noisy ~ {RIGHT}", DATA, groups="firm", vc_formula={"both": "1 + b"}).fit(),
    "QuantReg": lambda: smf.quantreg(f"amount ~ {RIGHT}", DATA).fit(q=0.25),
    "RLM": lambda: smf.rlm(f"amount ~ {RIGHT}", DATA).fit(cov="H2", scale_est=sm.robust.scale.HuberScale()),
}
FITS = LIKELIHOODS | OTHERS


@functools.cache
def fitted(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = FITS[name]()
    return result, sw.from_statsmodels(result)


def by_statsmodels(result, rows, **options):
    """Its average prediction for these rows, as a function of its parameters."""
    model, exog = result.model, np.asarray(patsy.dmatrix(RIGHT, rows))
    names = patsy.dmatrix(RIGHT, rows).design_info.column_names
    exog = exog[:, [names.index(name) for name in model.data.orig_exog.columns]]
    if getattr(model, "exposure", None) is not None:
        options["exposure"] = rows.pw.to_numpy()
    if getattr(model, "offset", None) is not None:
        options["offset"] = np.log(rows.pw.to_numpy())
    if hasattr(model, "exog_infl"):
        options["exog_infl"] = second(rows)
    is_weighted = np.ptp(getattr(model, "var_weights", 1)) or (isinstance(model, sm.GEE) and model.weights is not None)
    weights = rows.pw if is_weighted else None
    return lambda params: np.average(model.predict(params, exog, **options), axis=0, weights=weights)


def assert_delta_method(found, result, function, covariance=None):
    params = np.asarray(result.params)
    slopes = np.array([function(params + step) - function(params - step) for step in 1e-5 * np.eye(len(params))]) / 2e-5
    covariance = np.asarray(result.cov_params()) if covariance is None else covariance
    errors = np.sqrt(np.einsum("i...,ij,j...->...", slopes, covariance, slopes))
    np.testing.assert_allclose(column(found), function(params), rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(column(found, "std_error"), errors, rtol=1e-4)


def assert_slope(found, result, predict, rows=DATA):
    low, high = (predict(rows.assign(x=rows.x + step)) for step in (-1e-4, 1e-4))
    assert_delta_method(found, result, lambda params: (high(params) - low(params)) / 2e-4)


@pytest.mark.parametrize("name", FITS)
def test_predictions_and_effects_are_statsmodels_own(name):
    result, model = fitted(name)
    rows = DATA[DATA.visits > getattr(result.model, "truncation", -1)]
    assert_delta_method(sw.avg_predictions(model), result, by_statsmodels(result, rows))
    assert_slope(sw.avg_slopes(model, "x"), result, functools.partial(by_statsmodels, result), rows)
    low, high = (by_statsmodels(result, rows.assign(b=b)) for b in (0, 1))
    assert_delta_method(sw.avg_comparisons(model, "b"), result, lambda params: high(params) - low(params))
    assert set(model.predictor.explanatory) <= {"x", "b", "g", "z", "h"}
    assert_same(sw.avg_slopes(pickle.loads(pickle.dumps(model))), sw.avg_slopes(model))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_likelihood_gives_every_other_kind_of_error(name):
    result, model = fitted(name)
    if model.family.name != "GLM":
        assert model.statistics()["log_likelihood"] == pytest.approx(result.llf)
    theirs, params = result.model, np.asarray(result.params)
    if not isinstance(theirs, HurdleCountModel):
        if isinstance(theirs, sm.GLM):
            scores = theirs.score_obs(params, scale=1)
            hessian = sm.tools.numdiff.approx_fprime(params, functools.partial(theirs.score, scale=1), centered=True)
        else:
            scores = sm.tools.numdiff.approx_fprime(params, theirs.loglikeobs, centered=True)
            hessian = sm.tools.numdiff.approx_hess(params, theirs.loglike)
        influence = np.linalg.solve(hessian, scores.T)
        found, expected = (sw.avg_slopes(model, vcov=vcov) for vcov in ("HC0", influence @ influence.T))
        assert_same(found, expected, 1e-3, ["std_error"])
    robust = column(sw.avg_slopes(model, "x", vcov="unconditional"), "std_error")
    assert 0.3 * robust < column(sw.avg_slopes(model, "x", vcov=sw.Bootstrap(12, seed=0)), "std_error") < 3 * robust


@pytest.mark.parametrize("name", ["NB1", "geometric", "GP1", "truncated at 2", "probit ZINB1", "hurdle NB"])
def test_probabilities_of_counts_and_residuals(name):
    result, model = fitted(name)
    counts, y = np.arange(400), result.model.endog.astype(int)
    if name in ("NB1", "geometric"):
        size = result.predict() / result.params["alpha"] if name == "NB1" else np.ones(len(y))
        p = stats.nbinom.pmf(counts, size[:, None], (size / (size + result.predict()))[:, None])
    else:
        p = np.nan_to_num(result.model.predict(np.asarray(result.params), which="prob", y_values=counts))
    found = sw.avg_predictions(model, counts=[0, 3, "5+"])
    np.testing.assert_allclose(column(found), [p[:, 0].mean(), p[:, 3].mean(), p[:, 5:].sum(1).mean()], 1e-5, 1e-12)
    residuals, mean = sw.residuals(model), p @ counts
    np.testing.assert_allclose(column(residuals, "pearson"), (y - mean) / np.sqrt(p @ counts**2 - mean**2), 1e-3, 1e-5)


@pytest.mark.parametrize("link", [links.Logit(), links.Log(), links.LogC(), links.Identity()])
def test_binomial_residuals_count_the_trials_under_any_link(link):
    result = smf.glm("even + I(12 - even) ~ b + g", DATA, family=families.Binomial(link)).fit(tol=1e-12)
    residuals = sw.residuals(result)
    np.testing.assert_allclose(column(residuals, "pearson"), result.resid_pearson, 1e-5, 1e-7)
    np.testing.assert_allclose(column(residuals, "deviance"), result.resid_deviance, 1e-5, 1e-7)
    assert np.isfinite(column(residuals, "quantile")).all()


@pytest.mark.parametrize(
    ("kind", "outcome", "options", "family", "own"),
    [
        (sm.ZeroInflatedPoisson, "visits", INFLATED, "zero_inflated_poisson", {"zero": f"~ {SECOND}"}),
        (sm.ZeroInflatedNegativeBinomialP, "visits", {}, "zero_inflated_negbin", {"zero": "~ 1"}),
        (BetaModel, "share", {"exog_precision": second(DATA)}, "beta", {"scale": f"~ {SECOND}"}),
        (BetaModel, "share", {}, "beta", {}),
        (sm.NegativeBinomialP, "count", {}, "negbin", {}),
    ],
)
def test_a_model_that_we_fit_too_is_ours(kind, outcome, options, family, own):
    theirs = sw.from_statsmodels(of(kind, outcome, **options)())
    ours = sw.fit(f"{outcome} ~ {RIGHT}", DATA, family, vcov="model", **own)
    assert theirs.coefficients()["term"].equals(ours.coefficients()["term"])
    assert_same(theirs.coefficients(), ours.coefficients(), 1e-2, ["estimate", "std_error"])
    assert_same(sw.avg_slopes(theirs, vcov="model"), sw.avg_slopes(ours), 1e-3)


@pytest.mark.parametrize("name", ["NBP", "GP2", "loglog", "square root"])
def test_get_margeff(name):
    model = fitted(name)[0].model
    options = {"family": model.family} if hasattr(model, "family") else {"p": 2}
    model = type(model)(model.endog, sm.add_constant(DATA[["x", "z"]]), **options)
    result = model.fit() if hasattr(model, "family") else climbed(model)
    theirs, found = result.get_margeff(), sw.avg_slopes(result)
    np.testing.assert_allclose([column(found), column(found, "std_error")], [theirs.margeff, theirs.margeff_se], 1e-5)


@pytest.mark.parametrize(
    "zero",
    [
        "x + g",
        "0 + g",
        "np.log(z) + I(x**2)",
        "x * z",
        "I(g == 'b')",
        "C(fw) + h",
        "x * b",
        "standardize(pw)",
        "x * h",
        "x * g",
        "x:pw",
    ],
)
@pytest.mark.parametrize("keeps_terms", [True, False])
def test_the_zero_equation_is_tied_to_the_variables(zero, keeps_terms):
    matrix = patsy.dmatrix(zero, DATA)
    given = matrix if keeps_terms else np.array(matrix)
    result = climbed(sm.ZeroInflatedPoisson.from_formula("visits ~ x + g + z", DATA, exog_infl=given))
    own = sw.fit("visits ~ x + g + z", DATA, "zero_inflated_poisson", zero=f"~ {zero}", vcov="model")
    found, expected = (sw.avg_comparisons(model, vcov="model").to_polars().sort("term") for model in (result, own))
    assert found["contrast"].equals(expected["contrast"])
    assert_same(found, expected, 1e-3)


def test_a_zero_inflated_poisson_corrects_statsmodels_errors():
    rng = np.random.default_rng(0)
    data = DATA.assign(low=rng.poisson(np.exp(DATA.x / 3)) * (rng.random(400) < 0.6))
    result = climbed(sm.ZeroInflatedPoisson.from_formula("low ~ x", data))
    assert noted(sw.avg_slopes(result), "as unrelated") and not sw.avg_slopes(result, vcov="model").notes
    assert_same(sw.avg_slopes(result), sw.avg_slopes(result, vcov="model"), 1e-9)
    robust = result.model.fit(result.params, disp=0, cov_type="HC0")
    assert_same(sw.avg_slopes(robust), sw.avg_slopes(result, vcov="HC0"), 1e-3)
    assert not sw.avg_slopes(fitted("probit ZIP")[1]).notes


@pytest.mark.parametrize(
    ("words", "result"),
    [
        ("takes twice", of(TruncatedLFPoisson, "visits", exposure=DATA.z.to_numpy() + 1)),
        ("p=1, whose predictions", of(HurdleCountModel, "visits", dist="negbin", p=1)),
        ("p=1, whose predictions", of(TruncatedLFNegativeBinomialP, "visits", p=1)),
        ("no overdispersion", of(sm.NegativeBinomialP, "even", p=1)),
        ("link_precision=Log", of(BetaModel, "share", exog_precision=second(DATA), link_precision=links.Identity())),
        ("penalised", lambda: smf.gee("amount ~ x + z", "firm", DATA).fit_regularized(0.01)),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(words, result):
    with refuses(words):
        sw.avg_slopes(result())


@pytest.mark.parametrize(
    "family", [families.Binomial(links.Cauchy()), families.NegativeBinomial(alpha=1), families.Tweedie(var_power=1.5)]
)
def test_a_separated_level_is_at_its_bound(family):
    data = DATA.assign(g=DATA.g.mask((DATA.index < 30) & (DATA.y == 0), "rare"))
    whole, rest = (smf.glm("y ~ x + g", rows, family=family).fit() for rows in (data, data[data.g != "rare"]))
    found, expected = (sw.avg_predictions(result, by="g", vcov="HC0") for result in (whole, rest))
    assert noted(found, "Separation") and found["estimate"][3] < 1e-100 and found["std_error"][3] is None
    assert_same(found.to_polars().head(3), expected, 1e-3)


def test_an_unused_level_leaves_a_gee_its_errors_and_a_collinear_column_does_not():
    data = DATA.assign(padded=pd.Categorical(DATA.g, list("abcd")), twice=2 * DATA.x)
    plain, padded, collinear = (
        sw.avg_slopes(smf.gee(f"y ~ z + {terms}", "firm", data, family=families.Binomial()).fit(), "z")
        for terms in ("x + g", "x + padded", "x + twice + g")
    )
    assert_same(padded, plain, 1e-6)
    assert collinear["std_error"][0] is None and noted(collinear, "no usable covariance")


def test_a_zero_equation_that_cannot_be_traced_is_refused():
    matrix = np.array(patsy.dmatrix("np.tanh(x)", DATA))
    result = climbed(sm.ZeroInflatedPoisson.from_formula("visits ~ x", DATA, exog_infl=matrix))
    with refuses("'x1' of exog_infl matches nothing"):
        sw.avg_slopes(result)


@pytest.mark.parametrize("shape", [np.asarray, pd.DataFrame])
def test_parts_from_arrays(shape):
    count, zero = (shape(sm.add_constant(DATA[names])) for names in (["z", "x"], ["x", "b"]))
    found = sw.avg_slopes(climbed(sm.ZeroInflatedPoisson(DATA.visits, count, zero)), vcov="model")
    own = sw.fit("visits ~ z + x", DATA, "zero_inflated_poisson", zero="~ x + b", vcov="model")
    assert_same(found, sw.avg_slopes(own), 1e-3)
    hurdle = sw.avg_slopes(climbed(HurdleCountModel(DATA.visits, count)))
    assert_same(hurdle, sw.avg_slopes(climbed(HurdleCountModel.from_formula("visits ~ z + x", DATA))), 1e-3)
    named = ["z", "x", "b"] if shape is pd.DataFrame else ["x1", "x2", "infl_x2"]
    assert found["term"].to_list() == named and hurdle["term"].to_list() == named[:2]


def test_a_hurdle_has_our_sign_and_no_odds():
    result, model = fitted("hurdle")
    zero = model.coefficients().to_polars().filter(equation="zero", term="x")
    assert column(zero) == pytest.approx(-result.results_zero.params[list(result.model.data.orig_exog).index("x")])
    predict = functools.partial(by_statsmodels, result, which="prob-zero")
    assert_slope(sw.avg_slopes(model, "x", type="zero"), result, predict)
    assert "a loglog for the probability that visits is zero" in repr(model)
    for name in ("hurdle", "probit ZIP"):
        with refuses("belong to the logit link, and this zero equation"):
            sw.odds_ratios(fitted(name)[1], type="zero")


@pytest.mark.parametrize("inflation", ["logit", "probit"])
def test_no_excess_zeros_give_the_simpler_fit(inflation):
    data = DATA.assign(few=np.random.default_rng(0).binomial(4, special.expit(DATA.x / 3 - 0.5)))
    result = sm.ZeroInflatedPoisson.from_formula("few ~ x", data, inflation=inflation).fit(disp=0, maxiter=500)
    found = sw.avg_slopes(result)
    assert noted(found, "no excess zeros")
    assert_same(found, sw.avg_slopes(smf.poisson("few ~ x", data).fit(disp=0)), 1e-3)


@pytest.mark.parametrize(
    "result",
    [
        lambda: sm.ZeroInflatedPoisson.from_formula("visits ~ x", DATA, **INFLATED).fit(disp=0, maxiter=2),
        lambda: HurdleCountModel.from_formula("visits ~ x + g", DATA).fit(disp=0, maxiter=2),
        lambda: smf.gee("y ~ x", "firm", DATA, family=families.Binomial()).fit(maxiter=1, start_params=np.ones(2)),
        lambda: ConditionalLogit.from_formula("y ~ 0 + x + year", DATA, groups="firm").fit(maxiter=1),
    ],
)
def test_a_fit_that_did_not_converge_is_refused(result):
    with refuses("did not converge"):
        sw.avg_slopes(result())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("GEE", "a GEE"),
        ("fixed part", "a MixedLM"),
        ("QuantReg", "a quantile regression"),
        ("RLM", "a robust regression"),
    ],
)
def test_what_needs_a_likelihood_is_refused_by_name(name, words):
    result, model = fitted(name)
    jobs = [functools.partial(sw.avg_slopes, model, vcov=vcov) for vcov in ("model", "HC0", "~firm", "unconditional")]
    jobs += [functools.partial(job, model) for job in (sw.check, sw.residuals, lambda model: sw.lr_test(model, model))]
    jobs.append(functools.partial(sw.avg_slopes, model, random="fitted"))
    for job in [*jobs, model.statistics]:
        with refuses(words):
            job()
    with refuses(words):
        sw.compare_models({"one": model, "other": model})
    with refuses("not independent"):
        sw.compare_models({"one": model, "other": model}, independent=True)
    own = sw.avg_slopes(model, "x")
    assert_same(sw.avg_slopes(model, "x", vcov=(result.cov_params() + result.cov_params().T) / 2), own)
    assert_same(sw.avg_slopes(model, "x", vcov=sw.Simulation(3000, seed=0)), own, 0.06, ["std_error"])
    assert own.to_polars().get_column("df", default=[None])[0] == (result.df_resid if result.use_t else None)
    theirs = result.wald_test(
        np.eye(len(result.params))[[n.startswith("g[") for n in result.params.index]], scalar=True
    )
    assert column(sw.hypotheses(model, "g", joint=True), "p_value") == pytest.approx(theirs.pvalue)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("QuantReg", "conditional 0.25 quantile of amount"),
        ("RLM", "robust centre of amount"),
        ("GEE", "population-averaged"),
        ("fixed part", "fixed part"),
        ("truncated at 2", "expected visits, given more than 2"),
        ("linear GEE", "expected np.log(amount)"),
    ],
)
def test_words(name, words):
    assert words in " ".join(repr(sw.avg_slopes(fitted(name)[1])).split())


@pytest.mark.parametrize("index", [np.arange(400)[::-1], np.arange(400) // 2])
def test_rows_that_a_gee_dropped(index):
    data = DATA.assign(x=DATA.x.mask(DATA.index % 50 == 7)).set_axis(index)
    whole, rest = (
        smf.gee("y ~ x + g", "firm", rows, family=families.Binomial()).fit() for rows in (data, data.dropna())
    )
    assert_same(sw.avg_slopes(whole, by="h"), sw.avg_slopes(rest, by="h"))
    assert noted(sw.avg_slopes(whole), "dropped 8 rows")


def test_a_gee_of_few_groups_cannot_test_more_restrictions_than_they_support():
    result = smf.gee("y ~ x + z + b", "g", DATA, family=families.Binomial()).fit()
    assert column(sw.from_statsmodels(result).coefficients(), "std_error") == pytest.approx(result.bse.to_numpy())
    assert sw.hypotheses(result, ["x", "z"], joint=True)["df"][0] == 2
    with refuses("too few clusters"):
        sw.hypotheses(result, ["x", "z", "b"], joint=True)


@pytest.mark.parametrize(("kind", "share"), [(sm.NegativeBinomialP, 0.5), (sm.GeneralizedPoisson, 1)])
def test_poisson_is_nested_in_other_counts(kind, share):
    small, large = of(sm.Poisson, "count")(), of(kind, "count", p=1)()
    expected = share * stats.chi2.sf(2 * (large.llf - small.llf), 1)
    np.testing.assert_allclose(column(sw.lr_test(small, large), "p_value"), expected, 1e-4)


def test_a_separated_level_in_a_gee_has_no_ratio():
    data = DATA.assign(g=DATA.g.mask((DATA.index < 30) & (DATA.y == 0), "rare"))
    result = smf.gee("y ~ x + g", "firm", data, family=families.Binomial()).fit()
    found, own = sw.odds_ratios(result), sw.odds_ratios(sw.fit("y ~ x + g", data, vcov="CR1~firm"))
    assert noted(found, "Separation")
    np.testing.assert_allclose(column(found), column(own), 1e-4)
    np.testing.assert_allclose(column(found, "std_error"), column(own, "std_error") * np.sqrt(24 / 25), 1e-4)


@pytest.mark.parametrize("from_formula", [True, False])
def test_an_ordinal_gee(from_formula):
    data = DATA.assign(level=10 * DATA.level)
    if from_formula:
        result = smf.ordinal_gee("level ~ 0 + x + np.log(z)", "firm", data).fit()
    else:
        result = sm.OrdinalGEE(data.level, data[["x"]].assign(logged=np.log(data.z)), data.firm).fit()

    def predict(rows):
        exog = np.column_stack([rows.x, np.log(rows.z)])
        return lambda b: -np.diff(special.expit(b[:2] + (exog @ b[2:])[:, None]), prepend=1, append=0).mean(axis=0)

    found = sw.avg_slopes(result, "x")
    assert_slope(found, result, predict)
    assert found["outcome"].to_list() == [0, 10, 20] and "level" in found.explain()


def test_a_nominal_gee_has_the_sandwich_of_its_estimating_equations():
    """With independence they are the multinomial logit's, whose errors statsmodels' own fall well short of."""
    result = smf.nominal_gee("level ~ x + g", "firm", DATA, cov_struct=sm.cov_struct.Independence()).fit()
    own = sw.fit("level ~ x + g", DATA, "multinomial", order=[2, 0, 1], vcov="CR1~firm").coefficients()
    found = sw.from_statsmodels(result).coefficients()
    np.testing.assert_allclose(column(found), column(own), 1e-5)
    np.testing.assert_allclose(column(found, "std_error"), column(own, "std_error") * np.sqrt(24 / 25), 1e-5)


@pytest.mark.parametrize("right", ["x + np.log(z)", "x + x:g", "x + g"])
def test_a_conditional_logit(right):
    data, is_singular = DATA.assign(set=DATA.index // 4), "g" in right.split()
    if is_singular and sm.__version__.startswith("0.14"):
        pytest.skip("skip_hessian works from statsmodels 0.15")
    result = ConditionalLogit.from_formula(f"y ~ 0 + {right}", data, groups="set").fit(skip_hessian=is_singular)
    own = sw.fit(f"y ~ {right} | set", data, "conditional_logit", vcov="model")
    for vcov in (None, "robust", "~set"):
        assert_same(sw.odds_ratios(result, vcov=vcov), sw.odds_ratios(own, vcov=vcov), 1e-3)
    assert sw.from_statsmodels(result).statistics()["log_likelihood"] == pytest.approx(result.llf)
    assert sw.lr_test(sw.fit("y ~ x | set", data, "conditional_logit"), result)["df"][0] == len(own.coefficients()) - 1
    with refuses("no probabilities"):
        sw.avg_slopes(result)


@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("(1 | firm)", {}),
        ("(1 + x | firm)", {"re_formula": "~ x"}),
        ("(1 | firm) + (0 + x | firm)", {"re_formula": "1", "vc_formula": {"slope": "0 + x"}}),
        ("(1 | firm) + (1 | firm:h)", {"re_formula": "1", "vc_formula": {"part": "0 + C(h)"}}),
        ("(1 | firm) + (1 | year)", {"groups": "all", "vc_formula": {"a": "0 + C(firm)", "b": "0 + C(year)"}}),
    ],
)
@pytest.mark.parametrize("reml", [True, False])
def test_a_mixed_model_has_its_random_effects(random, options, reml):
    of_groups = DATA.x * np.cos(DATA.firm) + np.sin(DATA.firm + 9 * (DATA.h == "u")) + np.cos(5 * DATA.year)
    data = DATA.assign(noisy=DATA.noisy + of_groups, all=1)
    result = smf.mixedlm("noisy ~ x + C(g, Sum)", data, **{"groups": "firm", **options}).fit(reml=reml)
    model, own = sw.from_statsmodels(result), sw.fit(f"noisy ~ x + g + {random}", data, "linear", reml=reml)
    assert model.formula.endswith(random) and model.coefficients()["term"].equals(own.coefficients()["term"])
    assert_same(model.coefficients(), own.coefficients(), 0.05, ["estimate", "std_error"])
    assert column(model.coefficients())[-1] == pytest.approx(np.sqrt(result.scale), 1e-3)
    for choice in ("average", "zero"):
        found = sw.avg_slopes(model, "x", random=choice)
        assert [*column(found), *column(found, "std_error")] == pytest.approx([result.params["x"], result.bse["x"]])
    within = sw.predictions(model, random="fitted")
    np.testing.assert_allclose(column(within), result.fittedvalues, atol=5e-3)
    assert_same(within, sw.predictions(own, random="fitted"), 0.03, ["std_error"])
    assert_same(sw.avg_slopes(model, vcov="model"), sw.avg_slopes(own, vcov="model"), 0.02)


@pytest.mark.parametrize(("name", "unit"), [("QuantReg", "rows"), ("RLM", "rows"), ("Poisson GEE", "clusters of firm")])
def test_the_bootstrap_refits_in_statsmodels(name, unit):
    model = fitted(name)[1]
    found = sw.avg_slopes(model, "x", vcov=sw.Bootstrap(40, seed=0))
    assert unit in found.meaning.errors and not noted(found, "failed")
    assert_same(found, sw.avg_slopes(model, "x"), 0.45, ["estimate", "std_error"])


def test_the_bootstrap_of_an_independence_gee_is_that_of_our_clustered_fit():
    result, draws = smf.gee("y ~ x + g", "firm", DATA, family=families.Binomial()).fit(), sw.Bootstrap(15, seed=0)
    own = sw.fit("y ~ x + g", DATA, vcov="CR1~firm")
    assert_same(sw.avg_slopes(result, vcov=draws), sw.avg_slopes(own, vcov=draws), 1e-4, ["estimate", "std_error"])
    with refuses("split the groups"):
        sw.avg_slopes(result, vcov=sw.Bootstrap(5, cluster="year"))
    with refuses("clustered differently"):
        sw.compare_models({"GEE": result, "logit": sw.fit("y ~ x + g", DATA)}, vcov=draws)


def test_a_fit_that_the_bootstrap_cannot_repeat_is_refused():
    constrained = smf.gee("amount ~ x + b", "firm", DATA, constraint=(np.array([[0, 1, -1.0]]), np.zeros(1))).fit()
    with refuses("cannot repeat"):
        sw.avg_slopes(constrained, vcov=sw.Bootstrap(5))
    with refuses("a GEE"):
        sw.avg_slopes(smf.ordinal_gee("level ~ 0 + x", "firm", DATA).fit(), vcov=sw.Bootstrap(5))


def test_quantiles_are_compared_by_one_bootstrap():
    low, near = (smf.quantreg("amount ~ x", DATA).fit(q=q) for q in (0.5, 0.52))
    both = sw.compare_models({"low": low, "near": near}, vcov=sw.Bootstrap(20, seed=0))
    difference = sw.hypotheses(both, "b1 - b0 = 0")
    assert 0 < column(difference, "std_error") < 0.6 * column(both, "std_error")[:2].min()
