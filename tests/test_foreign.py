"""Fits from statsmodels."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from sklearn import linear_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from support import assert_same, column, refuses

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore:::statsmodels")
RIGHT = "x * g + I(x**2) + np.log(z) + b"
NEWTON = {"method": "newton", "maxiter": 100, "disp": 0}
links = sm.families.links


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    if hasattr(statsmodels.formula, "options"):
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    elif request.param == "formulaic":
        pytest.skip("statsmodels 0.14 has only patsy")


def glm(family, **options):
    return lambda formula, data: smf.glm(formula, data, family=family).fit(tol=1e-13, **options)


def ordered(distr):
    return lambda formula, data: OrderedModel.from_formula(formula, data, distr=distr).fit(**NEWTON)


FITS = [
    ("y", "logit", lambda f, d: smf.logit(f, d).fit(disp=0)),
    ("y", "probit", lambda f, d: smf.probit(f, d).fit(disp=0)),
    ("y", "logit", glm(sm.families.Binomial())),
    ("y", "probit", glm(sm.families.Binomial(links.Probit()), method="newton")),
    ("y", "cloglog", glm(sm.families.Binomial(links.CLogLog()), method="newton")),
    ("amount", "linear", lambda f, d: smf.ols(f, d).fit()),
    ("np.log(amount)", "linear", lambda f, d: smf.ols(f, d).fit()),
    ("amount", "linear", glm(sm.families.Gaussian(), use_t=True)),
    ("amount", "gamma", glm(sm.families.Gamma(links.Log()), method="newton")),
    ("count", "poisson", lambda f, d: smf.poisson(f, d).fit(disp=0)),
    (
        "count",
        "negbin",
        lambda f, d: (m := smf.negativebinomial(f, d)).fit(m.fit(disp=0, maxiter=200).params, **NEWTON),
    ),
    ("level", "multinomial", lambda f, d: smf.mnlogit(f, d).fit(disp=0)),
    ("y", "multinomial", lambda f, d: smf.mnlogit(f, d).fit(disp=0)),
    ("level", "ordered_logit", ordered("logit")),
    ("level", "ordered_probit", ordered("probit")),
    ("y", "ordered_probit", ordered("probit")),
]


@pytest.mark.parametrize(("outcome", "family", "theirs"), FITS)
def test_statsmodels_equals_our_own_fit(engine, data, outcome, family, theirs):
    data.loc[[3, 50], "x"] = np.nan
    foreign, own = (
        sw.from_statsmodels(theirs(f"{outcome} ~ {RIGHT}", data)),
        sw.fit(f"{outcome} ~ {RIGHT}", data, family, vcov="model"),
    )
    assert foreign.coefficients()["term"].str.replace_all(" ", "").equals(own.coefficients()["term"])
    assert_same(foreign.coefficients(), own.coefficients(), rtol=2e-4)
    for options in ({}, {"vcov": "~firm", "by": "h"}, {"vcov": "unconditional"}, {"newdata": "atmeans"}):
        assert_same(sw.avg_slopes(foreign, **options), sw.avg_slopes(own, **options), rtol=2e-4)
    assert repr(sw.avg_slopes(foreign)).splitlines()[0] == repr(sw.avg_slopes(own)).splitlines()[0]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("center(x) * h + standardize(z)", "x * h + z"),
        ("bs(x, df=5) + cr(z, df=4)", "bs(x, df=5) + cr(z, df=4)"),
        ("C(g, Sum) * x + C(fw, Helmert)", "g * x + C(fw)"),
        ("C(g, Treatment('b')) + x", "C(g, ref='b') + x"),
        ("I(center(x)**2) + x + np.power(z, 0.5)", "I(x**2) + x + sqrt(z)"),
        ("x + I(x > 0) + x:g", "x + I(x > 0) + x:g"),
        ("Q('x') + I(g == 'a')", "x + I(g == 'a')"),
        ("year + np.minimum(z, 9)", "year + z"),
    ],
)
def test_stateful_terms_codings_and_other_functions(engine, data, theirs, ours):
    result, own = smf.logit(f"y ~ {theirs}", data).fit(disp=0), sw.fit(f"y ~ {ours}", data)
    for verb in (sw.avg_slopes, sw.avg_comparisons):
        assert_same(verb(result), verb(own), rtol=1e-6)


def test_a_step_function_has_no_slope_at_its_jumps(data):
    assert sw.avg_slopes(smf.logit("y ~ np.floor(year / 5)", data).fit(disp=0))["estimate"][0] == 0


@pytest.mark.parametrize("term", ["I(x - x.mean())", "x.rank()", "pd.qcut(x, 3)", "I(x / np.max(x))"])
def test_terms_that_depend_on_other_rows_are_refused(data, term):
    with refuses("depends on other rows"):
        sw.avg_slopes(smf.logit(f"y ~ {term}", data).fit(disp=0))


def test_a_glm_on_words_models_the_first_level(engine, data):
    result = sw.avg_predictions(
        smf.glm("word ~ x", data.assign(word=data.y.map({0: "no", 1: "yes"})), family=sm.families.Binomial()).fit()
    )
    assert "word = no" in result.explain() and column(result) == pytest.approx(1 - data.y.mean())


def test_offsets_weights_and_two_column_outcomes_are_kept(engine, data):
    data = data.assign(x=data.x.mask(data.index == 9), losses=data.fw, n=data.fw + data.y)
    poisson, binomial = sm.families.Poisson(), sm.families.Binomial()
    for theirs, ours in [
        (
            smf.poisson("count ~ x", data, exposure=data.z).fit(disp=0),
            sw.fit("count ~ x + offset(log(z))", data, "poisson", vcov="model"),
        ),
        (
            smf.glm("count ~ x", data, family=poisson, offset=data.z / 3).fit(),
            sw.fit("count ~ x + offset(z / 3)", data, "poisson", vcov="model"),
        ),
        (smf.glm("y ~ x", data, family=binomial, freq_weights=data.fw).fit(), sw.fit("y ~ x", data, freq_weights="fw")),
        (smf.glm("y + losses ~ x", data, family=binomial).fit(), sw.fit("y ~ x", data, trials="n", vcov="model")),
        (
            smf.glm("I(y / n) ~ x", data, family=binomial, var_weights=data.n).fit(),
            sw.fit("y ~ x", data, trials="n", vcov="model"),
        ),
        (
            smf.wls("amount ~ x", data, weights=data.pw).fit(cov_type="HC1", use_t=True),
            sw.fit("amount ~ x", data, "linear", sample_weights="pw", vcov="robust"),
        ),
    ]:
        assert_same(sw.avg_slopes(theirs), sw.avg_slopes(ours), rtol=1e-5)
        assert_same(sw.avg_predictions(theirs), sw.avg_predictions(ours), rtol=1e-5)


@pytest.mark.parametrize(
    "family",
    [
        sm.families.Gamma(),
        sm.families.NegativeBinomial(alpha=0.5),
        sm.families.Gaussian(links.Log()),
        sm.families.InverseGaussian(links.Log()),
    ],
    ids=lambda family: type(family).__name__,
)
def test_other_glms(data, family):
    model = smf.glm("amount ~ x + z", data, family=family)
    result = model.fit(tol=1e-12)
    moved = [result.predict(data.assign(x=data.x + step)).mean() for step in (-1e-5, 1e-5)]
    assert column(sw.avg_slopes(result, "x")) == pytest.approx(np.diff(moved) / 2e-5, rel=1e-6)
    robust = model.fit(tol=1e-12, cov_type="HC0")
    assert_same(sw.avg_slopes(result, vcov="HC0"), sw.avg_slopes(robust), rtol=1e-5)
    assert repr(sw.from_statsmodels(result))


def test_the_result_keeps_its_covariance(data):
    result = smf.ols("amount ~ x + g", data).fit(cov_type="cluster", cov_kwds={"groups": data.firm}, use_t=True)
    assert_same(sw.avg_slopes(result), sw.avg_slopes(sw.fit("amount ~ x + g", data, "linear", vcov="CR1~firm")))
    for matrix in (result.cov_params().iloc[::-1, ::-1], result.cov_params().to_numpy()):
        assert_same(sw.avg_slopes(result, vcov=matrix), sw.avg_slopes(result), columns=["std_error"])


def test_an_edited_table_is_refused_until_the_original_is_given(engine, data):
    original, result = data.copy(), smf.logit("y ~ x + g", data).fit(disp=0)
    data["x"] *= 2
    with refuses("cannot reproduce"):
        sw.avg_slopes(result)
    assert_same(
        sw.avg_slopes(sw.from_statsmodels(result, original)), sw.avg_slopes(sw.fit("y ~ x + g", original)), rtol=1e-6
    )


def test_fits_from_arrays(data):
    for x, formula, names in [
        (sm.add_constant(data[["x", "b"]]), "y ~ x + b", ["x", "b"]),
        (data[["x", "b"]].to_numpy(), "y ~ x + b - 1", ["x1", "x2"]),
        (sm.add_constant(data[["x", "b"]].to_numpy(), prepend=False), "y ~ x + b", ["x1", "x2"]),
    ]:
        result = sw.avg_slopes(sm.Logit(data.y, x).fit(disp=0))
        assert_same(result, sw.avg_slopes(sw.fit(formula, data)), rtol=1e-6)
        assert result["term"].to_list() == names
    named = sw.avg_predictions(sm.MNLogit(data.g, sm.add_constant(data.x)).fit(disp=0))
    assert named["outcome"].to_list() == ["a", "b", "c"]


def test_separation_and_aliasing_in_a_foreign_fit(data):
    data = data.assign(g=data.g.mask((data.index < 20) & (data.y == 0), "Rare"), twice=2 * data.x)
    result = smf.glm("y ~ x + g", data, family=sm.families.Binomial()).fit()
    assert result.converged
    assert_same(sw.avg_slopes(result), sw.avg_slopes(sw.fit("y ~ x + g", data)))
    aliased = "amount ~ x + twice + z"
    assert_same(sw.avg_slopes(smf.ols(aliased, data).fit()), sw.avg_slopes(sw.fit(aliased, data, "linear")))
    with refuses("Separation: x"):
        sw.avg_slopes(smf.glm("I((x > 0) * 1) ~ x", data, family=sm.families.Binomial()).fit())


def test_other_models_are_refused_by_name(data):
    for name, result in {
        "GLSAR": smf.glsar("amount ~ x", data).fit(),
        "link CDFLink": smf.glm("y ~ x", data, family=sm.families.Binomial(links.CDFLink(stats.laplace))).fit(),
        "penalised": smf.logit("y ~ x", data).fit_regularized(alpha=3, disp=0),
        r"\.fit\(\)": smf.logit("y ~ x", data),
        "from_sklearn": linear_model.LinearRegression(),
    }.items():
        with refuses(name):
            sw.avg_slopes(result)


def test_neither_library_is_imported_unless_brought():
    script = "import sys, slopewise as sw; sw.avg_slopes(sw.fit('sex ~ species', 'example:penguins')).explain()"
    script += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"statsmodels", "sklearn", "matplotlib", "dask", "scipy.stats"} & set(loaded)
    assert pd.__name__ not in loaded


def test_an_offset_follows_its_own_column(data):
    data = data.assign(t=data.z, logged=np.log(data.z))
    for options, term in (({"exposure": data.t}, "offset(log(t))"), ({"offset": data.logged}, "offset(logged)")):
        model = sw.from_statsmodels(smf.poisson("count ~ z", data, **options).fit(disp=0))
        assert model.formula == f"count ~ z + {term}"
        assert_same(
            sw.avg_slopes(model), sw.avg_slopes(sw.fit(model.formula, data, "poisson", vcov="model")), rtol=1e-6
        )


def test_reordered_data_are_refused(data):
    x = data[["x", "year"]]
    with refuses("same rows"):
        sw.from_statsmodels(sm.Logit(data.y, x).fit(disp=0), data.sort_values("x"))


@pytest.mark.parametrize("link", [links.Log, links.Identity])
@pytest.mark.parametrize("outcome", ["y", "y + fw", "y + pw"])
def test_log_and_identity_binomial_links(data, outcome, link):
    result = smf.glm(f"{outcome} ~ z", data, family=sm.families.Binomial(link())).fit(tol=1e-12)
    slopes = result.params["z"] * result.family.link.inverse_deriv(result.family.link(result.mu))
    for vcov in (None, "unconditional", sw.Bootstrap(5, seed=0)):
        found = sw.avg_slopes(result, vcov=vcov)
        assert column(found) == pytest.approx(np.average(slopes, weights=result.model.n_trials))
        assert column(found, "std_error") > 0


def test_an_ols_of_two_outcomes_is_refused(data):
    with refuses("2 outcomes"):
        sw.avg_slopes(sm.OLS(data[["amount", "z"]], sm.add_constant(data.x)).fit())


@pytest.mark.parametrize(
    "outcome",
    ["np.log(count + 1)", "np.log(1 + count)", "np.log10(count + 0.5)", "I(np.log(count + 2))", "np.log1p(Q('count'))"],
)
def test_the_log_of_a_shifted_outcome_is_a_model_of_the_outcome(engine, data, outcome):
    result = sw.avg_predictions(smf.ols(f"{outcome} ~ 1", data).fit())
    assert column(result) == pytest.approx(data["count"].mean())
    assert "expected count " in result.explain()
