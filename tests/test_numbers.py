"""Inputs on which a plausible implementation prints a wrong number, each against an independent answer."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import OUTCOMES, assert_limits_hold, assert_same, column, fit, noted, refuses, table

import slopewise as sw

# The bootstrap, against a fit to each resampled table

DRAWS = 25


def by_labels(result):
    return dict(zip(zip(*(result[key] for key in result.keys), strict=True), column(result), strict=True))


def assert_bootstrap_is_refits(data, fit_to, ask, absent=np.nan):
    """`ask(model, **vcov)` gives a result. A row that a resample's own result lacks counts as `absent`."""
    result, rng, draws = ask(fit_to(data), vcov=sw.Bootstrap(DRAWS, 3)), np.random.default_rng(3), []
    for _ in range(DRAWS):
        found = by_labels(ask(fit_to(data.iloc[rng.integers(0, len(data), len(data))]), vcov=False))
        draws.append([found.get(labels, absent) for labels in by_labels(result)])
    draws = np.where(np.isinf(draws), np.nan, draws)
    assert_allclose(column(result, "std_error"), np.nanstd(draws, axis=0, ddof=1), rtol=1e-4, atol=1e-8)


def with_rare_level(name):
    data = table(200)
    is_rare = data.index < 2
    data.loc[is_rare, ["g", "y", "level", "count"]] = [[name, 0, 1, 1], [name, 1, 1, 3]]
    return data.assign(site=np.where(data.index == 5, "lone", data.h), year=data.year + 2000)


QUESTIONS = {
    "groups": lambda m, **o: sw.avg_slopes(m, ["x", "z"], by="h", **o),
    "a lost group": lambda m, **o: sw.avg_slopes(m, ["x", "z"], by="site", **o),
    "by the rare level": lambda m, **o: sw.avg_predictions(m, by="g", at={"z": [1.5, 3]}, **o),
    "link": lambda m, **o: sw.avg_comparisons(m, ["x", "z"], by="site", at={"b": [0, 1]}, type="link", **o),
    "ratios": lambda m, **o: sw.avg_comparisons(m, ["x", "b"], by="h", comparison="ratio", **o),
    "rows": lambda m, **o: sw.slopes(m, ["x", "z"], newdata=table(4, 1).assign(year=2010), **o),
    "hypotheses": lambda m, **o: sw.avg_slopes(m, ["x", "z"], by="h", hypothesis="sequential", **o),
}


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize(
    ("family", "name", "more"),
    [
        ("logit", "rare", ""),
        ("poisson", "A reference", " + year + I(year**2)"),
        ("linear", "bb", " + year + I(year**2)"),
        ("ordered_logit", "A reference", ""),
        ("multinomial", "rare", ""),
    ],
)
def test_draws_stay_with_their_rows_when_a_resample_loses_a_level(family, name, more, question):
    data = with_rare_level(name)
    if family == "multinomial":  # so that the whole sample has no empty cell
        data.loc[[0, 1, 2], ["g", "level"]] = [[name, 0], [name, 1], [name, 2]]
    assert_bootstrap_is_refits(data, lambda rows: fit(family, rows, "x + z + b + g" + more), QUESTIONS[question])


@pytest.mark.parametrize("family", ["logit", "linear"])
@pytest.mark.parametrize("name", ["A reference", "rare"])
def test_a_lost_level_has_no_draw_of_its_own(family, name):
    def ask(model, **options):
        return sw.avg_predictions(model, "g", by="h", **options)

    assert_bootstrap_is_refits(with_rare_level(name), lambda rows: fit(family, rows, "x + g + year + I(year**2)"), ask)


@pytest.mark.parametrize("rare", [-1, 0.5, 3], ids=["first", "middle", "last"])
def test_a_lost_outcome_has_probability_zero_in_that_draw(rare):
    data = table(200)
    data = data.assign(level=data.level.astype(float).mask(data.index.isin([3, 4]), rare))

    def ask(model, **options):
        return sw.avg_predictions(model, at={"x": [-1, 1]}, by="h", **options)

    assert_bootstrap_is_refits(data, lambda rows: fit("multinomial", rows, "x"), ask, absent=0)
    assert_bootstrap_is_refits(data, lambda rows: fit("ordered_logit", rows, "x"), ask, absent=0)


# Firth's logit, against many climbs of the penalised likelihood


def skewed_problem(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.choice([20, 50, 200]), rng.integers(1, 4)
    x = np.exp(rng.choice([1, 1.5, 2.5]) * rng.normal(size=(n, k)))
    if seed % 5 == 0:
        x[:, 0] = rng.standard_cauchy(n)
    y = rng.random(n) < special.expit(rng.choice([-2, -1, 0]) + x @ rng.choice([-1, -0.3, 0, 0.5], k))
    y[:2] = False, True
    return x, y * 1, rng.integers(1, 4, n) if seed % 3 == 0 else np.ones(n, int)


def penalised_loss(beta, x, y, counts):
    eta = x @ beta
    p, weights = special.expit(eta), counts * special.expit(eta) * special.expit(-eta)
    q, r = np.linalg.qr(x * np.sqrt(weights + 1e-300)[:, None])
    height = counts @ (y * eta - np.logaddexp(0, eta)) + np.log(np.abs(r.diagonal()) + 1e-300).sum()
    return -height, -x.T @ (counts * (y - p) + (q**2).sum(axis=1) * (0.5 - p))


def shortfall_of_firth(seed, starts=20):
    x, y, counts = skewed_problem(seed)
    columns = {f"x{j}": values for j, values in enumerate(x.T)}
    model = sw.fit(f"y ~ {' + '.join(columns)}", columns | {"y": y, "n": counts}, firth=True, freq_weights="n")
    problem, rng = (np.column_stack([np.ones(len(y)), x]), y, counts), np.random.default_rng(0)
    guesses = rng.normal(size=(starts, x.shape[1] + 1)) * 10 ** rng.uniform(-3, 0.3, (starts, x.shape[1] + 1))
    with np.errstate(all="ignore"):
        least = np.nanmin([optimize.minimize(penalised_loss, guess, problem, jac=True).fun for guess in guesses])
    return penalised_loss(column(model.coefficients()), *problem)[0] - least


@pytest.mark.parametrize("seed", [*range(6), 64, 101])
def test_firth_finds_the_highest_peak(seed):
    assert shortfall_of_firth(seed) < 1e-6


def test_firth_passes_the_peak_that_one_far_row_makes():
    rng = np.random.default_rng(77)
    x = np.exp(1.5 * rng.normal(size=200))
    model = sw.fit("y ~ x", {"x": x, "y": (rng.random(200) < special.expit(-1 - x)) * 1}, firth=True)
    assert model.coefficients()["estimate"][1] == pytest.approx(-1.008, abs=1e-3)


# Raw powers, against centred ones

CUBIC = "(year + I(year**2) + I(year**3))"


def with_years(first=1995, span=26):
    data = table(600)
    return data.assign(year=first + data.index % span)


def year_questions(model):
    years = {"year": [2010, 2013, 2019]}
    return sw.avg_comparisons(model, "h", at=years), sw.avg_slopes(model, "year", by="h"), sw.slopes(model, "year")


def assert_same_answers(raw, centred):
    for first, second in zip(year_questions(raw), year_questions(centred), strict=True):
        assert second["std_error"].null_count() < len(second)
        for name in ("estimate", "std_error"):
            scale = np.nanmax(column(second, "std_error"))
            assert_allclose(column(first, name), column(second, name), rtol=1e-4, atol=1e-4 * scale)


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("years", [(1995, 26), (2010, 10)])
def test_a_cubic_in_calendar_years_equals_the_centred_one(family, years):
    data = with_years(*years)
    assert_same_answers(*(fit(family, data, f"h * {terms}", vcov="robust") for terms in (CUBIC, "poly(year, 3)")))


@pytest.mark.parametrize("family", ["logit", "linear"])
@pytest.mark.parametrize("others", ["h + g * {}", "h + C(firm) + {}", "h + C(wide) * {}", "h * x * {}"])
def test_a_cubic_beside_other_terms(family, others):
    data = table(3000).assign(year=lambda d: d.year + 2000, wide=lambda d: d.firm % 15)
    assert_same_answers(*(fit(family, data, others.format(terms)) for terms in (CUBIC, "poly(year, 3)")))


def test_a_sparse_reference_level_under_a_raw_cubic_is_refused():
    data = with_years()
    data.loc[:11, ["g", "year"]] = "A reference", 2010
    with refuses("too nearly collinear.*poly"):
        fit("linear", data, f"g * {CUBIC}")


@pytest.mark.parametrize(("name", "terms"), [("A reference", "(year + I(year**2))"), ("sparse", CUBIC)])
@pytest.mark.parametrize("seen", [[2010], [2010, 2019], [1995, 1996], [2019, 2020]], ids=str)
def test_a_level_seen_in_few_years_is_known_in_those_alone(name, terms, seen):
    data = with_years()
    data.loc[:11, "g"], data.loc[:11, "year"] = name, np.resize(seen, 12)
    years, means = list(range(1995, 2021)), data[:12].groupby("year").amount.mean()
    model = fit("linear", data, f"g * {terms}")
    assert_allclose(column(sw.avg_predictions(model, at={"g": name, "year": years})), means.reindex(years), rtol=1e-5)
    slopes = sw.avg_slopes(model, "year", at={"g": [name, "b"], "year": seen[0]})
    assert slopes["estimate"].is_null().to_list() == [True, False]


def test_a_cubic_in_three_years_is_known_in_those_alone():
    data = with_years(2018, 3)
    found = sw.avg_predictions(fit("linear", data, CUBIC), at={"year": [2018, 2019, 2020, 2021, 2018.5]})
    assert_allclose(column(found), [*data.groupby("year").amount.mean(), np.nan, np.nan], rtol=1e-6)


def test_a_cubic_in_dates_equals_the_centred_one(data):
    data = data.assign(day=pd.Timestamp("2024-03-01") + pd.to_timedelta(data.index, "D"))
    raw, centred = (sw.fit(f"y ~ h * {t}", data) for t in (CUBIC.replace("year", "day"), "poly(day, 3)"))
    assert_same(sw.avg_slopes(raw, by="h"), sw.avg_slopes(centred, by="h"), rtol=1e-5)


@pytest.mark.parametrize(("family", "theirs"), [("linear", "Gaussian"), ("logit", "Binomial")])
def test_a_square_in_statsmodels_equals_the_centred_one(family, theirs):
    data = with_years()
    result = smf.glm(f"{OUTCOMES[family]} ~ h * (year + I(year**2))", data, family=getattr(sm.families, theirs)()).fit()
    assert_same_answers(sw.from_statsmodels(result), fit(family, data, "h * poly(year, 2)"))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("theirs", [smf.ols, smf.glm], ids=["ols", "glm"])
def test_a_cubic_that_statsmodels_took_for_collinear_is_refused(theirs):
    with refuses("statsmodels took.*collinear"):
        sw.avg_slopes(theirs(f"amount ~ h * {CUBIC}", with_years()).fit())


# Limits and tests


@pytest.mark.filterwarnings("ignore:The .* link function")
@pytest.mark.parametrize("family", [sm.families.Gamma(), sm.families.InverseGaussian()], ids=["1/x", "1/x^2"])
def test_limits_under_a_falling_link(data, family):
    result = smf.glm("amount ~ g", data, family=family).fit()
    rows, theirs = sw.predictions(result), np.sort(result.get_prediction().conf_int(), axis=1)
    assert_allclose(np.column_stack([column(rows, "conf_low"), column(rows, "conf_high")]), theirs, rtol=1e-6)
    for vcov in (None, sw.Simulation(200, 1)):
        for verb in (sw.predictions, sw.avg_predictions, sw.avg_comparisons):
            assert assert_limits_hold(verb(result, vcov=vcov)) > 0


@pytest.mark.parametrize("vcov", [None, sw.Simulation(200, 1)], ids=["delta", "simulation"])
@pytest.mark.parametrize("transform", [lambda v: 1 / v, np.square, np.abs, lambda v: -1 / v**3])
def test_limits_go_through_a_transform_unless_it_turns_between_them(transform, vcov):
    model = sw.fit("y ~ x + h", table(1000))
    plain, found = sw.avg_comparisons(model, vcov=vcov), sw.avg_comparisons(model, vcov=vcov, transform=transform)
    ends = np.column_stack([column(plain, "conf_low"), column(plain, "conf_high")])
    assert ends[0, 0] > 0 and ends[1, 0] < 0 < ends[1, 1]
    assert_allclose([found["conf_low"][0], found["conf_high"][0]], np.sort(transform(ends[0])))
    assert (found["conf_low"][1], found["conf_high"][1]) == (None, None)


@pytest.mark.parametrize("low", [-1e-4, -0.01, -0.3])
@pytest.mark.parametrize("transform", [lambda v: 1 / v, np.square, np.abs, lambda v: v**-2.0])
def test_a_turn_just_inside_a_limit_is_seen(transform, low):
    model = sw.from_coefficients({"x": 1.959964 + low}, vcov=[[1]])
    found = sw.comparisons(model, "x", newdata={"x": [0.0]}, type="link", transform=transform)
    assert (found["conf_low"][0], found["conf_high"][0]) == (None, None)


@pytest.mark.parametrize(
    ("text", "null"),
    [
        ("b1 / b0", 1),
        ("(b1) / (b0)", 1),
        ("(b1 / b0) / (b3 / b2)", 1),
        ("(b1 / (1 - b1)) / (b0 / (1 - b0))", 1),
        ("(b1 - b0) / (b3 - b2)", 1),
        ("b1 * b2 / (b0 * b3)", 1),
        ("b1 / b0 * b2 / b3", 1),
        ("b1 / b0 = 1", 0),
        ("b1 / b0 - 1", 0),
        ("(b1 - b0) / b0", 0),
        ("(b1 - b0) / 2", 0),
        ("log(b1 / b0)", 0),
    ],
)
def test_a_bare_ratio_is_tested_against_one(model, text, null):
    found = sw.hypotheses(sw.avg_predictions(model, {"b": None, "g": ["a", "c"]}), text)
    assert_allclose(column(found, "statistic"), (column(found) - null) / column(found, "std_error"))


@pytest.mark.parametrize(
    ("outcome", "shift"),
    [
        ("log(count + 1)", 1),
        ("log1p(count)", 1),
        ("log(0.5 + count)", 0.5),
        ("log10(count + 2)", 2),
        ("log1p(count + 1)", 2),
        ("log(count + 1/2)", 0.5),
        ("log(count - -1e-2)", 0.01),
        ("I(log2(count + 3 - 1))", 2),
    ],
)
def test_the_log_of_a_shifted_outcome_is_a_model_of_the_outcome(data, outcome, shift):
    logged = smf.ols("logged ~ x", data.assign(logged=np.log(data["count"] + shift))).fit()
    means = np.exp(logged.fittedvalues) * np.exp(logged.resid).mean()
    model = sw.fit(f"{outcome} ~ x", data, "linear")
    assert_allclose(column(sw.predictions(model)), means - shift)
    assert_allclose(column(sw.avg_slopes(model)), logged.params["x"] * means.mean())
    ratio = ((means * np.exp(logged.params["x"])).mean() - shift) / (means.mean() - shift)
    assert_allclose(column(sw.avg_comparisons(model, comparison="ratio")), ratio)
    assert assert_limits_hold(sw.predictions(model)) == len(data)


# Empty cells


@pytest.mark.parametrize("empty", [[(2, 2)], [(2, 0)], [(0, 0)], [(0, 1), (1, 0)], [(1, 0), (1, 1)], [(0, 0), (2, 0)]])
def test_a_multinomial_with_empty_cells_gives_the_shares(empty):
    counts = np.array([[20, 15, 10], [12, 18, 14], [9, 6, 7]])
    counts[tuple(zip(*empty, strict=True))] = 0
    data = {"g": np.repeat(np.repeat(list("abc"), 3), counts.ravel()), "y": np.repeat(list("pqr") * 3, counts.ravel())}
    model, totals = sw.fit("y ~ g", data, "multinomial"), counts.sum(axis=1, keepdims=True)
    found, shares = sw.avg_predictions(model, "g"), counts / totals
    assert_allclose(column(found), shares.ravel(), atol=1e-9)
    errors = np.where(shares % 1 == 0, np.nan, np.sqrt(shares * (1 - shares) / totals))
    assert_allclose(column(found, "std_error"), errors.ravel(), rtol=1e-6)
    assert noted(model, f"g = {'abc'[empty[0][0]]}")


@pytest.mark.parametrize("outcome", [0, 1, 2])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_multinomial_with_an_empty_cell_is_the_fit_without_that_choice(data, level, outcome):
    data = data[(data.g != level) | (data.level != outcome)]
    x = np.column_stack([data.x, pd.get_dummies(data.g).to_numpy(float)])
    is_open, chosen = ~np.outer(data.g == level, np.arange(3) == outcome), np.eye(3)[data.level]

    def probabilities(beta):
        odds = np.exp(x @ beta.reshape(4, 3)) * is_open
        return odds / odds.sum(axis=1, keepdims=True)

    beta = optimize.least_squares(lambda b: (x.T @ (chosen - probabilities(b))).ravel(), np.zeros(12), gtol=1e-14).x
    found = sw.predictions(sw.fit("level ~ x + g", data, "multinomial"))
    assert_allclose(column(found), probabilities(beta).T.ravel(), atol=1e-7)


@pytest.mark.parametrize("family", ["ordered_logit", "ordered_probit"])
@pytest.mark.parametrize(("level", "outcome"), [("a", 0), ("a", 2), ("c", 0), ("c", 2)])
def test_a_level_at_one_end_of_an_ordered_outcome_leaves_the_fit_to_the_rest(data, family, level, outcome):
    is_level = (data.g == level).to_numpy()
    model = sw.fit("level ~ x + g", data.assign(level=data.level.mask(is_level, outcome)), family)
    found, rest = sw.predictions(model), sw.predictions(sw.fit("level ~ x + g", data[~is_level], family))
    assert noted(model, f"g = {level}") and (np.eye(3)[outcome] == column(found).reshape(3, -1)[:, is_level].T).all()
    for name in ("estimate", "std_error"):
        assert_allclose(column(found, name).reshape(3, -1)[:, ~is_level].ravel(), column(rest, name), rtol=1e-6)


# Joint tests


def wald_p_value(result, names):
    return result.wald_test(np.eye(len(result.params))[result.params.index.str.contains(names)], scalar=True).pvalue


@pytest.mark.parametrize(
    ("spellings", "names"),
    [
        (["fw", "C(fw)", "factor(fw)", " C( fw ) ", ["fw"]], r"^C[^:]*$"),
        (["fw:x", "x:fw", "C(fw):x", "x : C(fw)", "`x`:fw"], ":"),
        ([["fw", "x:fw"], ("C(fw):x", "C(fw)", "fw")], "fw"),
        (["I(z**2)", "I(z ** 2)", "I(z^2)"], "I.z"),
    ],
)
def test_a_term_is_tested_in_any_spelling(data, spellings, names):
    formula = "y ~ C(fw) * x + I(z**2)"
    expected, model = wald_p_value(smf.logit(formula, data).fit(disp=0), names), sw.fit(formula, data)
    for spelling in spellings:
        assert sw.hypotheses(model, spelling, joint=True)["p_value"][0] == pytest.approx(expected), spelling


@pytest.mark.parametrize("cell", [("a", 1), ("a", 2), ("c", 1), ("c", 3)], ids=str)
def test_a_term_with_an_empty_or_separated_cell_is_tested_on_the_rest(data, cell):
    is_cell = (data.g == cell[0]) & (data.fw == cell[1])
    rest = data[~is_cell]
    full, additive = (smf.ols(f"amount ~ x + {t}", rest).fit() for t in ("C(g + fw.astype(str))", "g + C(fw)"))
    found = sw.hypotheses(sw.fit("amount ~ x + g * C(fw)", rest, "linear"), "fw:g", joint=True)
    assert (found["df"][0], found["p_value"][0]) == (3, pytest.approx(full.compare_f_test(additive)[1]))
    empty, separated = (
        sw.hypotheses(sw.fit("y ~ x + g * C(fw)", rows), "g:fw", joint=True)
        for rows in (rest, data.assign(y=data.y.mask(is_cell, 1)))
    )
    assert (separated["df"][0], separated["p_value"][0]) == (3, pytest.approx(empty["p_value"][0]))


@pytest.mark.parametrize("name", ["A reference", "rare"])
@pytest.mark.parametrize("family", ["logit", "ordered_logit", "multinomial"])
def test_a_factor_with_a_separated_level_is_tested_on_the_others(data, family, name):
    data.loc[:11, ["g", "y", "level"]] = name, 0, 0
    found, rest = (sw.hypotheses(fit(family, rows, "x + g"), "g", joint=True) for rows in (data, data[12:]))
    assert_same(found, rest, rtol=1e-6, columns=["df", "statistic", "p_value"])


# Digits and memory


@pytest.mark.parametrize("verb", [sw.comparisons, sw.avg_comparisons])
@pytest.mark.parametrize("eta", [-35, 0, 20, 35])
@pytest.mark.parametrize(("family", "curve"), [("logit", stats.logistic()), ("probit", stats.norm())])
def test_comparisons_keep_their_digits_near_one(verb, eta, family, curve):
    eta = eta if family == "logit" else eta / 4
    model = sw.from_coefficients({"Intercept": eta, "x": 0.5}, vcov=np.diag([0, 0.01]), family=family)
    log_ratio, slope = curve.logcdf(eta + 0.5) - curve.logcdf(eta), curve.pdf(eta + 0.5) / curve.cdf(eta + 0.5)
    for comparison, estimate, derivative in [
        ("ratio", np.exp(log_ratio), slope * np.exp(log_ratio)),
        ("lnratio", log_ratio, slope),
        ("lift", np.expm1(log_ratio), slope * np.exp(log_ratio)),
        ("lnor", log_ratio - curve.logsf(eta + 0.5) + curve.logsf(eta), slope / curve.sf(eta + 0.5)),
    ]:
        found = verb(model, "x", newdata={"x": [0.0]}, comparison=comparison)
        assert_allclose([found["estimate"][0], found["std_error"][0]], [estimate, 0.1 * derivative], rtol=1e-9)
        if comparison != "lnor":
            assert found["statistic"][0] == pytest.approx(log_ratio / (0.1 * slope), rel=1e-7), comparison


@pytest.fixture(scope="module")
def many_levels():
    data = table(1400)
    return data.assign(g=data.index % 660)


@pytest.mark.parametrize(
    "vcov",
    ["model", "CR1~firm+year"],
)
def test_pairwise_contrasts_need_memory_in_proportion_to_the_result(many_levels, vcov):
    model = sw.fit("amount ~ x + C(g)", many_levels, "linear", vcov="model")
    tracemalloc.start()
    pairs = sw.avg_comparisons(model, {"g": "pairwise"}, vcov=vcov)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(pairs) == 660 * 659 // 2 and peak < 1000 * len(pairs)
    assert_same(pairs.to_polars()[-1], sw.avg_comparisons(model, {"g": [658, 659]}, vcov=vcov), rtol=1e-6)
