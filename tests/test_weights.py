"""Weights, trials and offsets."""

import numpy as np
import pytest
from support import OUTCOMES, assert_same, column, fit, noted, refuses, table

import slopewise as sw


def questions(model):
    yield model.coefficients()
    for vcov in (None, "robust", "HC1", "~firm", "unconditional"):
        yield sw.avg_slopes(model, vcov=vcov, by="h")
    for how in ("sd", "iqr", "minmax"):
        yield sw.avg_comparisons(model, {"x": how})
    for newdata in ("mean", "median", "atmeans", "balanced"):
        yield sw.predictions(model, newdata=newdata)
    yield sw.changes(model)
    yield sw.avg_interactions(model, ["x", "g"])


def assert_equivalent(first, second):
    assert first.nobs == second.nobs
    np.testing.assert_allclose(*(np.array(list(m.statistics().values()), float) for m in (first, second)), rtol=1e-7)
    for one, other in zip(questions(first), questions(second), strict=True):
        assert_same(one, other, rtol=1e-7)


@pytest.mark.parametrize("family", OUTCOMES)
def test_frequency_weights_equal_expanded_rows(data, family):
    right, data = "bs(x, df=4) + scale(z) + g", data.assign(fw=data.fw * (data.index > 5))
    weighted = fit(family, data, right, freq_weights="fw")
    assert_equivalent(weighted, fit(family, data.loc[data.index.repeat(data.fw)], right))
    assert sw.predictions(weighted)["rowid"].n_unique() == 294


@pytest.mark.parametrize("family", ["logit", "probit", "cloglog"])
def test_trials_equal_one_row_for_each(data, family):
    data = data.assign(wins=np.random.default_rng(1).binomial(data.fw, 0.3 + 0.3 * data.y))
    long = data.loc[data.index.repeat(data.fw)]
    long = long.assign(wins=(long.groupby(level=0).cumcount() < long.wins) * 1)
    grouped, expanded = (
        sw.fit("wins ~ poly(x, 2) + g", data, family, trials="fw", vcov="model"),
        sw.fit("wins ~ poly(x, 2) + g", long, family),
    )
    assert_equivalent(grouped, expanded)
    assert_same(sw.avg_slopes(grouped, vcov="HC3"), sw.avg_slopes(expanded, vcov="HC3"))
    assert len(sw.predictions(grouped)) == 300


@pytest.mark.parametrize("family", OUTCOMES)
def test_sampling_weights_have_no_scale(data, family):
    first, second = (fit(family, data.assign(pw=data.pw * scale), "x + g", sample_weights="pw") for scale in (1, 100))
    assert_equivalent(first, second)
    assert first.statistics()["aic"] is None and "robust" in repr(first)


def test_identical_rows_are_merged_without_a_trace():
    data = table(6000).assign(x=lambda d: d.x.round())
    merged, apart = sw.fit("y ~ x + g", data), sw.fit("y ~ x + g", data.assign(x=data.x + 1e-13))
    assert merged.sample.compact.size < 100 and apart.sample.compact.size == 6000
    assert_equivalent(merged, apart)


def test_an_offset_is_in_every_prediction(data):
    model = sw.fit("count ~ x + offset(log(z))", data, "poisson")
    assert column(sw.avg_predictions(model)) == pytest.approx(data["count"].mean())
    assert sw.avg_slopes(model)["term"].to_list() == ["x"]
    assert column(sw.avg_slopes(model, "z", slope="eyex")) == pytest.approx(1)
    low, high = column(sw.avg_predictions(model, at={"z": [1, 2]}))
    assert high == pytest.approx(2 * low)


@pytest.mark.parametrize("wts", ["pw", False, np.arange(300)], ids=["column", "none", "array"])
def test_a_weighted_contrast_is_the_difference_of_weighted_predictions(data, wts):
    model = sw.fit("y ~ x * b", data, freq_weights="fw")
    weights = data.pw if isinstance(wts, str) else None if wts is False else wts
    expected = np.average(column(sw.comparisons(model, "b")), weights=weights)
    assert column(sw.avg_comparisons(model, "b", wts=wts)) == pytest.approx(expected)
    assert np.diff(column(sw.avg_predictions(model, "b", wts=wts))) == pytest.approx(expected)


def test_columns_stay_aligned_when_rows_are_dropped(data):
    holes = data.assign(x=data.x.mask(data.index % 7 == 0), h=data.h.mask(data.index % 5 == 0))
    whole = holes.dropna(subset="x")
    with_holes, without = (sw.fit("y ~ x + g", given, freq_weights="fw") for given in (holes, whole))
    result = sw.avg_slopes(with_holes, "x", by="h", wts=holes.pw, vcov="~firm")
    assert_same(result, sw.avg_slopes(without, "x", by="h", wts="pw", vcov="~firm"))
    assert result["h"].to_list() == ["u", "v", None]


def test_a_missing_cluster_is_dropped_at_the_fit_and_refused_later(data):
    data = data.assign(firm=data.firm.mask(data.index < 3))
    assert noted(sw.fit("y ~ x", data, vcov="~firm"), "firm: 3")
    with refuses("'firm' is missing"):
        sw.avg_slopes(sw.fit("y ~ x", data), vcov="~firm")


def test_a_proportion_implies_robust_errors(data):
    data = data.assign(share=data.fw / 4 + data.y / 5)
    assert_same(*(sw.fit("share ~ x", data, vcov=vcov).coefficients() for vcov in ("model", "robust")))


def test_bad_weights_are_refused(data, model):
    for pattern, call in {
        "sample_weights": lambda: sw.fit("y ~ x", data, freq_weights="pw"),
        "'x' cannot weight rows": lambda: sw.fit("y ~ z", data, sample_weights="x"),
        "count successes": lambda: sw.fit("count ~ x", data, trials="fw"),
        "negative": lambda: sw.avg_slopes(model, wts="x"),
        "one for each": lambda: sw.avg_slopes(model, wts=[1, 2]),
    }.items():
        with refuses(pattern):
            call()
