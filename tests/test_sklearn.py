"""Estimators from scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from support import assert_same, noted, refuses

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore:::statsmodels")


def unpenalised(**options):
    penalty = {"alpha": 0} if "alpha" in linear_model.LogisticRegression().get_params() else {"C": np.inf}
    return linear_model.LogisticRegression(**penalty, max_iter=5000, **options)


@pytest.mark.parametrize(
    ("outcome", "family", "final"),
    [
        ("y", "logit", unpenalised(tol=1e-10)),
        ("h", "logit", unpenalised(tol=1e-10)),
        ("level", "multinomial", unpenalised(tol=1e-10)),
        ("amount", "linear", linear_model.LinearRegression()),
        ("count", "poisson", linear_model.PoissonRegressor(alpha=0, tol=1e-10, max_iter=5000)),
    ],
)
def test_a_pipeline_is_read_in_the_original_variables(data, outcome, family, final):
    numbers = make_pipeline(preprocessing.StandardScaler(), preprocessing.PolynomialFeatures(2, include_bias=False))
    columns = make_column_transformer(
        (numbers, ["x", "z"]), (preprocessing.OneHotEncoder(), ["g", "fw"]), ("passthrough", ["b"])
    )
    x = data[["x", "z", "pw", "g", "fw", "b"]]
    model = sw.from_sklearn(make_pipeline(columns, final).fit(x, data[outcome]), x.iloc[:, ::-1], data[outcome])
    own = sw.fit(f"{outcome} ~ x * z + I(x**2) + I(z**2) + g + C(fw) + b", data, family)
    assert_same(sw.avg_slopes(model), sw.avg_slopes(own), rtol=1e-3)


def test_a_penalty_is_told_by_the_score():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50_000, 2))
    y = rng.logistic(size=len(x)) < x @ [0.5, -0.2]
    for estimator, is_penalised in [
        (linear_model.LogisticRegression(), True),
        (unpenalised(), False),
        (linear_model.LogisticRegression(C=1e9), False),
    ]:
        result = sw.avg_slopes(sw.from_sklearn(estimator.fit(x, y), x, y))
        assert noted(result, "penalised") == is_penalised == (result["std_error"].null_count() == 2)
        assert result["term"].to_list() == ["x0", "x1"] and result["estimate"][0] == pytest.approx(0.117, abs=0.005)
    assert noted(sw.from_sklearn(estimator, x), "Pass y")
    assert noted(sw.from_sklearn(unpenalised().fit(x, y, 1 + 3 * y), x, y), "weighted")


def test_an_unconverged_estimator_is_refused(data):
    x = data[["x", "year"]]
    with refuses("did not converge"):
        sw.from_sklearn(linear_model.LogisticRegression(max_iter=1).fit(x, data.y), x)


ESTIMATORS = [
    ("y", "logit", unpenalised()),
    ("y", "logit", unpenalised(solver="newton-cholesky")),
    ("y", "logit", linear_model.LogisticRegression(solver="liblinear", C=1e9)),
    ("level", "multinomial", unpenalised()),
    ("amount", "linear", linear_model.LinearRegression()),
    ("count", "poisson", linear_model.PoissonRegressor(alpha=0)),
]


@pytest.mark.parametrize(("outcome", "family", "estimator"), [*ESTIMATORS, ("y", "logit", unpenalised(solver="saga"))])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_default_tolerances_keep_their_errors(data, outcome, family, estimator, dtype):
    x, y = data[["x", "z", "year"]].astype(dtype), data[outcome]
    model = sw.from_sklearn(estimator.fit(x, y), x[::-1], y[::-1])
    own = sw.fit(f"{outcome} ~ x + z + year", data, family)
    assert_same(sw.avg_slopes(model), sw.avg_slopes(own), rtol=0.02, columns=["std_error"])


@pytest.mark.parametrize(("outcome", "family", "estimator"), ESTIMATORS)
@pytest.mark.parametrize("keyword", ["freq_weights", "sample_weights"])
def test_weights_give_errors_only_when_they_are_told(data, outcome, family, estimator, keyword):
    data["w"] = 20 + data.fw  # nearly equal, so the fit lies well within a standard error of the unweighted one
    x, y = data[["x", "b"]], data[outcome]
    estimator.fit(x, y, sample_weight=data.w)
    untold = sw.avg_slopes(sw.from_sklearn(estimator, x, y))
    assert untold["std_error"].is_null().all() and noted(untold, "freq_weights=")
    told = sw.avg_slopes(sw.from_sklearn(estimator, x, y, **{keyword: data.w}))
    own = sw.avg_slopes(sw.fit(f"{outcome} ~ x + b", data, family, **{keyword: "w"}))
    assert_same(told, own, rtol=0.01, columns=["std_error"])


def test_weights_may_be_zero_or_a_column_of_x(data):
    x = data[["x"]].assign(w=data.fw - 1)
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["x"])), linear_model.LinearRegression())
    pipeline.fit(x, data.amount, linearregression__sample_weight=x.w)
    model = sw.from_sklearn(pipeline, x, data.amount, freq_weights="w")
    own = sw.fit("amount ~ x", data.assign(w=x.w), "linear", freq_weights="w")
    assert_same(sw.avg_predictions(model), sw.avg_predictions(own))
    assert model.notes == own.notes
    for wrong in ("absent", x.w[1:], x.w.mask(x.w == 0), -x.w):
        with refuses("freq_weights"):
            sw.from_sklearn(pipeline, x, data.amount, freq_weights=wrong)


def test_sparse_coefficients_and_outcomes_that_are_no_numbers(data):
    x = data[["x", "z"]]
    sparse = unpenalised(tol=1e-10).fit(x, data.y).sparsify()
    assert_same(sw.avg_slopes(sw.from_sklearn(sparse, x, data.y)), sw.avg_slopes(sw.fit("y ~ x + z", data)), 1e-5)
    with refuses("y must be numbers"):
        sw.from_sklearn(linear_model.LinearRegression().fit(x, data.y), x, data.g)


def test_a_fit_with_no_residuals_has_no_errors(data):
    x, y = data[["x", "z"]][:3], data.amount[:3]
    model = sw.from_sklearn(linear_model.LinearRegression().fit(x, y), x, y)
    assert "no standard errors" in repr(model) and sw.avg_slopes(model)["std_error"].is_null().all()


@pytest.mark.parametrize(
    ("outcome", "estimator", "has_errors"),
    [
        ("amount", linear_model.Ridge(), False),
        ("amount", linear_model.Ridge(alpha=0), True),
        ("amount", linear_model.RidgeCV(), False),
        ("amount", linear_model.Lasso(0.01), False),
        ("amount", linear_model.GammaRegressor(), False),
        ("amount", linear_model.GammaRegressor(alpha=0), True),
        ("count", linear_model.TweedieRegressor(power=1.5, alpha=0), True),
        ("count", linear_model.TweedieRegressor(power=0, alpha=0, link="log"), True),
        ("amount", linear_model.TweedieRegressor(power=0), False),
        ("y", linear_model.LogisticRegressionCV(Cs=2, cv=2), False),
        ("level", linear_model.LogisticRegressionCV(Cs=2, cv=2), False),
        ("amount", GridSearchCV(linear_model.Ridge(), {"alpha": [1, 10]}, cv=2), False),
    ],
)
def test_more_linear_models_are_exact(data, outcome, estimator, has_errors):
    x, y = data[["x", "z"]], data[outcome]
    pipeline = make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), estimator).fit(x, y)
    model = sw.from_sklearn(pipeline, x, y)
    box = sw.from_function(getattr(pipeline, "predict_proba", pipeline.predict), x)
    assert len(model.coefficients()) >= 3
    assert_same(sw.avg_slopes(model), sw.avg_slopes(box, eps=1e-4), 1e-6, ["estimate"])
    assert sw.avg_slopes(model)["std_error"].is_not_null().all() == has_errors


def test_tweedie_errors_are_those_of_statsmodels(data):
    x, family = data[["x", "z"]], sm.families.Tweedie(var_power=1.5)
    estimator = linear_model.TweedieRegressor(power=1.5, alpha=0, tol=1e-10).fit(x, data["count"])
    theirs = sm.GLM(data["count"], sm.add_constant(x), family).fit(method="newton", disp=0)
    np.testing.assert_allclose(
        sw.from_sklearn(estimator, x, data["count"]).coefficients()["std_error"], theirs.bse, 0.03
    )


def test_a_simple_imputer_gives_the_model_of_the_filled_table(data):
    x = data[["x", "z", "g"]].mask(np.random.default_rng(0).random((300, 3)) < 0.1)
    words = make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), preprocessing.OneHotEncoder())

    def model(imputer, final):
        columns = make_column_transformer((imputer, ["x", "z"]), (words, ["g"]))
        return sw.from_sklearn(make_pipeline(columns, final).fit(x, data.y), x, data.y)

    filled = x.fillna({"x": x.x.mean(), "z": x.z.mean(), "g": "none"}).assign(y=data.y)
    exact = model(SimpleImputer(), unpenalised(tol=1e-10))
    assert_same(sw.avg_slopes(exact), sw.avg_slopes(sw.fit("y ~ x + z + g", filled)), 1e-4)
    assert noted(exact, "The imputer filled in")
    drawn = sw.avg_slopes(model(SimpleImputer(), linear_model.LogisticRegression()), "x", vcov=sw.Bootstrap(30, seed=0))
    assert_same(drawn, sw.avg_slopes(exact, "x"), 0.3, ["std_error"])
    for imputer in (KNNImputer(), SimpleImputer(add_indicator=True)):
        assert noted(model(imputer, unpenalised()), "taken as a black box, because")


def booster(library, name):
    return getattr(pytest.importorskip(library), name)(n_estimators=15, n_jobs=1, verbosity=0, verbose=-1)


@pytest.mark.parametrize(
    ("outcome", "make"),
    [
        ("y", lambda: HistGradientBoostingClassifier(max_iter=10, categorical_features="from_dtype")),
        ("level", lambda: booster("lightgbm", "LGBMClassifier")),
        ("amount", lambda: booster("lightgbm", "LGBMRegressor")),
        ("y", lambda: booster("xgboost", "XGBClassifier").set_params(enable_categorical=True)),
    ],
)
def test_boosted_models_take_their_own_categories_and_missing_values(data, outcome, make):
    x = data[["x", "year", "g"]].astype({"g": "category"}).assign(z=data.z.mask(data.z < 1.3))
    estimator = make().fit(x, data[outcome])
    model = sw.from_sklearn(estimator, x, data[outcome], data=data)

    def mean(rows):
        if outcome == "amount":
            return estimator.predict(rows).mean()
        return estimator.predict_proba(rows).astype(float).mean(axis=0)[int(outcome == "y") :]

    step, level = x.year.std() / 2, {name: x.assign(g=pd.Categorical([name] * 300, list("abc"))) for name in "ac"}
    slope = (mean(x.assign(year=x.year + step / 2)) - mean(x.assign(year=x.year - step / 2))) / step
    np.testing.assert_allclose(sw.avg_slopes(model, "year")["estimate"], slope, atol=1e-8)
    change = sw.avg_comparisons(model, {"g": ["a", "c"]})["estimate"]
    np.testing.assert_allclose(change, mean(level["c"]) - mean(level["a"]), atol=1e-7)
    drawn = sw.avg_slopes(model, "x", by="h", vcov=sw.Bootstrap(4, seed=0, cluster="firm"))
    assert (drawn["std_error"] > 0).all() and "clusters of firm" in repr(drawn)


def test_a_profile_is_scikit_learn_s_partial_dependence(data):
    x = data[["x", "z"]]
    pipeline = make_pipeline(PCA(), unpenalised()).fit(x, data.y)
    theirs = partial_dependence(pipeline, x, ["x"], method="brute", grid_resolution=7)
    model = sw.from_sklearn(pipeline, data, "y")
    assert noted(model, "its PCA step")
    np.testing.assert_allclose(
        sw.avg_predictions(model, at={"x": theirs.grid_values[0]})["estimate"], theirs.average[0]
    )


def test_a_classifier_with_no_probabilities_gives_shares(data):
    x = data[["x", "z"]].to_numpy()
    estimator = linear_model.RidgeClassifier().fit(x, data.g)
    result = sw.avg_predictions(sw.from_sklearn(estimator, x, data.g))
    assert result["estimate"].to_list() == pytest.approx([(estimator.predict(x) == name).mean() for name in "abc"])
    assert "share classified as g = a" in result.explain()


def test_the_bootstrap_refits_seeded_clones(data):
    x, vcov = data[["x", "z"]], sw.Bootstrap(5, seed=1)
    forest = RandomForestClassifier(5, min_samples_leaf=10).fit(x, data.y)
    before, (one, other) = forest.predict_proba(x), (sw.from_sklearn(forest, x, data.y) for _ in range(2))
    first = sw.avg_slopes(one, vcov=vcov)
    np.testing.assert_array_equal(forest.predict_proba(x), before)
    forest.fit(x, 1 - data.y)
    for model in (one, other, pickle.loads(pickle.dumps(one))):
        assert_same(sw.avg_slopes(model, vcov=vcov), first, 0)
    assert sw.avg_slopes(one, vcov=sw.Bootstrap(5, seed=2))["std_error"][0] != first["std_error"][0]


@pytest.mark.parametrize("keyword", ["freq_weights", "sample_weights"])
def test_clones_are_weighted_as_the_estimator_was(data, keyword):
    x, vcov = data[["x", "z"]], sw.Bootstrap(10, seed=1)
    pipeline = make_pipeline(PCA(), linear_model.LinearRegression())
    pipeline.fit(x, data.amount, linearregression__sample_weight=data.fw)
    model = sw.from_sklearn(pipeline, x, data.amount, **{keyword: data.fw})
    own = sw.fit("amount ~ x + z", data, "linear", **{keyword: "fw"})
    found, expected = sw.avg_slopes(model, vcov=vcov), sw.avg_slopes(own, vcov=vcov)
    if keyword == "freq_weights":
        assert_same(found, expected)
    else:  # our own limits are widened by leverages, which a black box lacks
        assert_same(found, expected, 1e-8, ["estimate", "std_error"])
    with refuses("another model"):
        sw.avg_slopes(sw.from_sklearn(pipeline, x, data.amount), vcov=vcov)


def test_a_resample_without_a_rare_level_fails_only_the_questions_that_need_it(data):
    x, vcov = data[["x"]].assign(g=["rare", *data.g[1:]]), sw.Bootstrap(12, seed=0)
    columns = make_column_transformer((preprocessing.OneHotEncoder(), ["g"]), (PCA(), ["x"]))
    model = sw.from_sklearn(make_pipeline(columns, linear_model.LinearRegression()).fit(x, data.amount), x, data.amount)
    assert not noted(sw.avg_slopes(model, "x", vcov=vcov), "failed")
    result = sw.avg_slopes(model, "g", vcov=vcov)
    assert noted(result, "of 12 bootstrap refits failed") and (result["std_error"] > 0).all()


def test_what_is_no_fitted_estimator_of_x_is_refused(data):
    x, forest = data[["x", "z"]], RandomForestClassifier(2)
    for cause, arguments in {
        "must be fitted": (forest, x),
        "no predict": (PCA().fit(x), x),
        "single outcome": (RandomForestClassifier(2).fit(x, data[["y", "b"]]), x),
        "feature names": (RandomForestClassifier(2).fit(x, data.y), x[["z", "x"]]),
        "other than the classes": (RandomForestClassifier(2).fit(x, data.y), x, data.level),
    }.items():
        with refuses(cause):
            sw.from_sklearn(*arguments)
