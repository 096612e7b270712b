"""A refit equals the fit that one would have written out."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

import slopewise as sw
from slopewise.builders.refit import refit

rng = np.random.default_rng(0)
N = 400
DATA = pl.DataFrame(
    {
        "x": rng.normal(size=N),
        "z": np.where(np.arange(N) < 9, np.nan, rng.normal(size=N)),
        "g": rng.choice(["a", "b", "c"], N),
        "y": rng.integers(0, 2, N),
        "k": rng.negative_binomial(1, 0.4, N),
        "w": rng.integers(1, 4, N),
        "firm": rng.integers(0, 25, N),
    }
)
USED = DATA[9:]


def assert_same(found, expected):
    ours, theirs = (sw.avg_slopes(model, "x").to_polars() for model in (found, expected))
    for column in ("estimate", "std_error", "conf_low"):
        np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-5)
    assert found.nobs == expected.nobs


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("y", {"event": 0, "vcov": "HC3"}),
        ("y", {"firth": True}),
        ("y", {"where": "w < 3"}),
        ("y", {"sample_weights": "w", "vcov": "~firm"}),
        ("k", {"family": "hurdle_negbin", "freq_weights": "w"}),
        ("k", {"family": "poisson"}),
    ],
)
def test_other_terms_keep_the_rows_and_every_other_argument(outcome, options, is_streamed):
    model = sw.fit(f"{outcome} ~ x + z", DATA.lazy() if is_streamed else DATA, **options)
    assert_same(refit(model, only=["x"]), sw.fit(f"{outcome} ~ x", USED, **options))
    assert_same(refit(model, add="x * g"), sw.fit(f"{outcome} ~ z + x * g", USED, **options))


def test_another_family_fewer_rows_and_other_errors():
    model, keep = sw.fit("y ~ x + z", DATA), USED["x"].to_numpy() < 1
    assert_same(refit(model, family="probit"), sw.fit("y ~ x + z", DATA, "probit"))
    assert_same(refit(model, family="linear"), sw.fit("y ~ x + z", DATA, "linear"))
    assert_same(refit(model, keep=keep), sw.fit("y ~ x + z", USED.filter(keep)))
    assert_same(refit(model, vcov="~firm"), sw.fit("y ~ x + z", DATA, vcov="~firm"))


def test_a_crude_model_keeps_the_columns_made_from_its_variable():
    data = USED.with_columns(x2=pl.col("x") ** 2)
    assert_same(refit(sw.fit("y ~ x + x2 + z", data), only=["x"]), sw.fit("y ~ x + I(x**2)", data))


def test_a_foreign_fit_keeps_its_clusters():
    frame = USED.to_pandas()
    theirs = smf.logit("y ~ x + z", frame).fit(disp=0, cov_type="cluster", cov_kwds={"groups": frame["firm"]})
    assert_same(refit(sw.from_statsmodels(theirs), add="x * g"), sw.fit("y ~ z + x * g", USED, vcov="CR1~firm"))
