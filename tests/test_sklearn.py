"""Estimators from scikit-learn."""

import numpy as np
import pytest
from sklearn import linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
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
    model = sw.from_sklearn(make_pipeline(columns, final).fit(x, data[outcome]), x, data[outcome])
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


def test_other_estimators_are_refused_by_name(data):
    x = data[["x", "z"]]
    for name, estimator in {
        "RandomForest": RandomForestClassifier(2),
        "PCA": make_pipeline(PCA(), unpenalised()),
    }.items():
        with refuses(name):
            sw.from_sklearn(estimator.fit(x, data.y), x, data.y)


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
