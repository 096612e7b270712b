"""Imputed data: every result against Rubin's rules, applied by hand to separate fits."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from support import MODELS, assert_same, column, fit, noted, refuses, table_in_parts

import slopewise as sw
from slopewise.cli.main import main

M, RIGHT = 4, "x + g + b"
FORMULA = f"y ~ {RIGHT}"


def imputations(n=300, count=M, share=0.3):
    data, rng = table_in_parts(n), np.random.default_rng(1)
    data = data.assign(stratum=data.firm % 5)
    gaps = rng.random((2, n)) < share
    return [
        data.assign(
            x=data.x + gaps[0] * rng.normal(0, 0.7, n), g=data.g.where(~gaps[1], rng.choice(["a", "b", "c"], n))
        )
        for _ in range(count)
    ]


def long(tables, name=".imp"):
    original = tables[0].assign(x=tables[0].x.where(tables[0].x == tables[1].x))
    return pd.concat([own.assign(**{name: k}) for k, own in enumerate([original, *tables])], ignore_index=True)


@pytest.fixture(scope="module")
def tables():
    return imputations()


@pytest.fixture(scope="module")
def model(tables):
    return sw.fit(FORMULA, tables)


@pytest.fixture(scope="module")
def separate(tables):
    return [sw.fit(FORMULA, own) for own in tables]


def rubin(results, *, logs=False):
    """The estimates, their errors and their degrees of freedom."""
    q, errors = (np.array([column(own, name) for own in results]) for name in ("estimate", "std_error"))
    if logs:
        q, errors = np.log(q), errors / q
    m = len(q)
    between = (1 + 1 / m) * q.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + between
    noise = (between / total) ** 2 / (m - 1)
    if "df" in results[0]:
        complete = np.mean([column(own, "df") for own in results], axis=0)
        noise += (complete + 3) / ((complete + 1) * complete * (1 - between / total))
    mean = np.exp(q.mean(axis=0)) if logs else q.mean(axis=0)
    return mean, np.sqrt(total) * (mean if logs else 1), 1 / np.maximum(noise, 1e-300)


def assert_pooled(result, results, *, logs=False):
    for name, wanted in zip(("estimate", "std_error", "df"), rubin(results, logs=logs), strict=True):
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(column(result, name), wanted, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_every_family(name, tables):
    pooled, each = fit(name, tables, RIGHT), [fit(name, own, RIGHT) for own in tables]
    assert_pooled(sw.avg_slopes(pooled), [sw.avg_slopes(own) for own in each])
    found, parts = pooled.coefficients(), [own.coefficients() for own in each]
    is_logged = np.isnan(column(parts[0], "statistic"))
    with np.errstate(invalid="ignore"):
        wanted = np.where(is_logged, rubin(parts, logs=True), rubin(parts))
    np.testing.assert_allclose([column(found, key) for key in ("estimate", "std_error", "df")], wanted, rtol=1e-4)
    assert "pooled over 4 imputations" in repr(pooled)


QUESTIONS = {
    "groups": lambda m: sw.avg_predictions(m, by="g"),
    "where": lambda m: sw.avg_slopes(m, where="x > 0"),
    "rows": lambda m: sw.predictions(m),
    "row slopes": lambda m: sw.slopes(m, "x"),
    "new rows": lambda m: sw.comparisons(m, "g", newdata={"x": [0, 1], "g": ["a", "b"], "b": [0, 1]}),
    "interaction": lambda m: sw.avg_interactions(m, ["x", "b"]),
    "steepest": lambda m: sw.max_slopes(m),
    "midpoint": lambda m: sw.midpoint(m, "x", at={"g": "a", "b": [0, 1]}),
    "hypothesis": lambda m: sw.avg_predictions(m, "g", hypothesis="pairwise"),
    "clusters": lambda m: sw.avg_slopes(m, vcov="~firm"),
    "unconditional": lambda m: sw.avg_slopes(m, vcov="unconditional"),
    "simulation": lambda m: sw.avg_slopes(m, vcov=sw.Simulation(50, seed=1)),
    "bootstrap": lambda m: sw.avg_slopes(m, "x", vcov=sw.Bootstrap(10, seed=1)),
}
RATIOS = {
    "odds": lambda m: sw.odds_ratios(m),
    "risks": lambda m: sw.avg_comparisons(m, comparison="ratio"),
    "of ratios": lambda m: sw.avg_interactions(m, ["g", "b"], comparison="ratio"),
    "coefficients": lambda m: m.coefficients(exponentiate=True),
}


@pytest.mark.parametrize("name", [*QUESTIONS, *RATIOS])
def test_every_question(name, model, separate):
    ask = (QUESTIONS | RATIOS)[name]
    assert_pooled(ask(model), list(map(ask, separate)), logs=name in RATIOS)


def test_a_number_needed_inverts_the_pooled_difference(model):
    needed, difference = (sw.avg_comparisons(model, "x", comparison=how) for how in ("nnt", "difference"))
    assert needed["estimate"][0] == pytest.approx(1 / difference["estimate"][0])
    assert needed["conf_low"][0] == pytest.approx(1 / difference["conf_high"][0])


def test_a_large_row_level_result_is_pooled_without_its_covariance(model, monkeypatch):
    joint = sw.comparisons(model, "b", comparison="ratio")
    monkeypatch.setattr("slopewise.questions.ask._POOLED_NUMBERS", 10)
    apart = sw.comparisons(model, "b", comparison="ratio")
    assert_same(apart, joint, columns=("estimate", "std_error", "conf_low", "df", "missing_information"))
    with refuses("too many"):
        sw.hypotheses(apart, "b0 = b1")


@pytest.mark.parametrize("family", ["logit", "linear"])
def test_a_joint_test_is_d1(family, tables):
    found = sw.hypotheses(sw.fit(FORMULA, tables, family, vcov="model"), "g", joint=True)
    each = [sw.hypotheses(sw.fit(FORMULA, own, family, vcov="model"), "g") for own in tables]
    q, inverse = np.array([column(own) for own in each]), np.linalg.inv(np.mean([own.vcov for own in each], axis=0))
    increase, t = (1 + 1 / M) * np.trace(np.cov(q.T) @ inverse) / 2, 2 * (M - 1)
    statistic = q.mean(axis=0) @ inverse @ q.mean(axis=0) / (2 * (1 + increase))
    dof = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
    assert found["statistic"][0] == pytest.approx(statistic)
    if family == "logit":
        assert found["p_value"][0] == pytest.approx(stats.f.sf(statistic, 2, dof))
    else:
        assert 0.5 * dof < found.meaning.denominator_dof < min(dof, 295)


def test_redundant_estimates_count_once_in_a_joint_test(model):
    assert sw.hypotheses(sw.avg_slopes(model, "x", at={"x": np.linspace(-3, 3, 12)}), joint=True)["df"][0] <= 5
    pairwise, reference = (sw.avg_comparisons(model, {"g": how}) for how in ("pairwise", "reference"))
    assert_same(*(sw.hypotheses(own, joint=True) for own in (pairwise, reference)), columns=("statistic", "df"))


@pytest.mark.parametrize("name", [".imp", "_mi_m", "Imputation_", "draw"])
def test_long_layouts(name, tables, model):
    data = long(tables, name).assign(place=np.tile(np.arange(300), M + 1)).sort_values(["place", name])
    found = sw.fit(FORMULA, data, imputation="draw" if name == "draw" else None)
    assert_same(sw.avg_slopes(found), sw.avg_slopes(model))
    assert found.nobs == 300
    assert noted(found, "number 0, the original, is left out")


def test_rows_are_matched_by_their_identifiers(tables, model):
    data = long(tables).assign(**{".id": np.tile(np.arange(300), M + 1)}).sample(frac=1, random_state=0)
    found = sw.fit("y ~ .", pl.from_pandas(data[["y", "x", "g", "b", ".imp", ".id"]]))
    assert_same(sw.predictions(found), sw.predictions(model))


def test_one_table_of_a_long_file_is_fitted_alone(tables, separate):
    data = long(tables, "_mi_m")
    for found in (sw.fit(FORMULA, data[data._mi_m == 2]), sw.fit(FORMULA, data, where="_mi_m == 2")):
        assert_same(found.coefficients(), separate[1].coefficients())
    assert not sw.fit(FORMULA, data, imputation=False).imputations


def test_steps_and_knots_are_settled_once(tables, model, separate):
    stack = pd.concat(tables)
    low, high = stack.x.quantile([0.25, 0.75])
    assert_pooled(
        sw.avg_comparisons(model, {"x": "iqr"}), [sw.avg_comparisons(m, {"x": [low, high]}) for m in separate]
    )
    typical = {"x": stack.x.median(), "g": stack.g.mode()[0], "b": stack.b.mode()[0]}
    assert_pooled(sw.predictions(model, newdata="median"), [sw.predictions(m, newdata=typical) for m in separate])
    each = [sw.fit(f"y ~ bs(x, knots=[{stack.x.median()}])", own) for own in tables]
    ask = lambda m: sw.avg_predictions(m, at={"x": [-1, 1]})  # noqa: E731
    assert_pooled(ask(sw.fit("y ~ bs(x, df=4)", tables)), list(map(ask, each)))


@pytest.mark.parametrize("level", ["a", "b"])
def test_a_level_that_one_imputation_lacks(level, tables):
    tables = [tables[0].assign(g=tables[0].g.replace(level, "c")), *tables[1:]]
    pooled, each = sw.fit(FORMULA, tables), [sw.fit(FORMULA, own) for own in tables]
    found = sw.avg_predictions(pooled, by="g")
    assert found["g"].to_list() == ["a", "b", "c"]
    assert noted(found, "as few as 3 of 4")
    for row, name in enumerate("abc"):
        parts = [sw.avg_predictions(own, where=f"g == '{name}'") for own in each[name == level :]]
        np.testing.assert_allclose(
            found.to_polars()[row, ["estimate", "std_error", "df"]].row(0), np.ravel(rubin(parts))
        )
    assert_pooled(sw.hypotheses(pooled, "x"), [sw.hypotheses(own, "x") for own in each])
    against_a = [sw.hypotheses(own, "g[c]") for own in each[level == "a" :]]
    assert_pooled(sw.hypotheses(pooled, "g[c]"), against_a)


def test_groups_outside_the_model_are_matched_by_label(tables):
    tables = [own.assign(h=own.h.where(own.x < 1, extra)) for own, extra in zip(tables, "awaw", strict=True)]
    found = sw.avg_slopes(sw.fit(FORMULA, tables), ["x", "b"], by="h")
    assert found["h"].to_list() == list("auvw") * 2
    parts = [sw.avg_slopes(sw.fit(FORMULA, own), "b", where="h == 'w'") for own in tables[1::2]]
    assert found["std_error"][-1] == pytest.approx(rubin(parts)[1][0])


def test_a_condition_on_an_imputed_column_applies_within_each(tables):
    pooled, each = sw.fit(FORMULA, tables, where="x > -1"), [sw.fit(FORMULA, own[own.x > -1]) for own in tables]
    assert_pooled(sw.avg_slopes(pooled), [sw.avg_slopes(own) for own in each])
    rows = pd.concat(
        [pd.Series(column(sw.predictions(m)), own.index[own.x > -1]) for m, own in zip(each, tables, strict=True)],
        axis=1,
    )
    wanted = rows.mean(axis=1).where(rows.count(axis=1) > 1).sort_index()
    found = sw.predictions(pooled)
    np.testing.assert_allclose(column(found), wanted)
    assert found["rowid"].to_list() == list(range(len(wanted)))


def test_separation_in_one_imputation_is_found(tables):
    last = tables[-1].assign(g=np.where((tables[-1].g == "b") & (tables[-1].y == 0), "a", tables[-1].g))
    pooled = sw.fit(FORMULA, [*tables[:-1], last])
    assert noted(pooled, "In 1 of the 4 imputations: Separation")
    errors = column(pooled.coefficients(), "std_error")
    assert np.isnan(errors).tolist() == [False, False, True, False, False]


def test_repeated_rows_make_no_link_by_chance(tables):
    rare = {"fire": (tables[0].index < 12) * 1, "theft": (tables[0].index >= 288) * 1}
    assert not noted(sw.fit("y ~ x + fire + theft", [tables[0].assign(**rare)] * 30), "code one factor")
    dummies = [own.join(pd.get_dummies(own.g, dtype=int, prefix="g")) for own in tables]
    assert noted(sw.fit("y ~ x + g_b + g_c", dummies), "code one factor")


def test_a_joint_test_of_a_term_with_an_empty_cell(tables):
    tables = [own.assign(b=own.b.where(own.g != "c", 0)) for own in tables]
    found = sw.hypotheses(sw.fit("y ~ g * b", tables), "g:b", joint=True)
    each = [sw.hypotheses(sw.fit("y ~ g * b", own), "g[b]:b") for own in tables]
    estimate, error, _ = rubin(each)
    assert found["statistic"][0] == pytest.approx((estimate[0] / error[0]) ** 2)


def test_the_sandwich_of_one_imputation_is_that_of_all(tables):
    calm = tables[0].assign(count=np.random.default_rng(0).poisson(2, 300))
    assert "model-based" in repr(sw.fit("count ~ x", calm, "poisson"))
    pooled = sw.fit("count ~ x", [calm, calm, tables[0]], "poisson")
    assert all("counts vary" in repr(own) for own in (pooled, *pooled.imputations))


def test_a_family_that_becomes_simpler_in_one_imputation(tables):
    calm = tables[0].assign(count=np.random.default_rng(0).binomial(4, 0.5, 300))
    pooled = sw.fit("count ~ x", [calm, *tables[1:]], "negbin")
    assert_pooled(sw.avg_slopes(pooled), [sw.avg_slopes(own) for own in pooled.imputations])
    assert pooled.coefficients()["term"].to_list() == ["Intercept", "x", "alpha"]
    assert noted(pooled.coefficients(), "as few as 3 of 4")


def test_identical_imputations_lose_no_information(tables, separate):
    found = sw.avg_slopes(sw.fit(FORMULA, [tables[0]] * 3))
    assert_same(found, sw.avg_slopes(separate[0]))
    assert found["missing_information"].max() < 1e-9
    assert not noted(found, "more imputations")


def test_a_note_asks_for_more_imputations(model):
    assert noted(sw.avg_slopes(model), "more imputations are needed")
    assert not noted(sw.avg_slopes(sw.fit(FORMULA, imputations(count=20, share=0.05))), "more imputations")


@pytest.mark.parametrize("design", ["clusters", "strata", "replicates"])
def test_with_clusters_and_surveys(design, tables):
    weights = {f"r{k}": tables[0].pw * (tables[0].firm % 8 != k) * 8 / 7 for k in range(8)}
    tables = [own.assign(**weights) for own in tables]
    options = {
        "clusters": {"vcov": "~firm"},
        "strata": {"survey": sw.Survey(weights="pw", strata="stratum", psu="firm")},
        "replicates": {"survey": sw.Survey(weights="pw", replicates="r*", method="jackknife")},
    }[design]
    pooled, each = sw.fit(FORMULA, long(tables), **options), [sw.fit(FORMULA, own, **options) for own in tables]
    for ask in (sw.avg_slopes, sw.Model.coefficients, lambda m: sw.avg_predictions(m, by="g", where="x > 0")):
        assert_pooled(ask(pooled), list(map(ask, each)))
    assert 1 < sw.hypotheses(pooled, "g", joint=True).meaning.denominator_dof < 25
    assert_same(sw.avg_slopes(pickle.loads(pickle.dumps(pooled))), sw.avg_slopes(pooled))
    assert sw.exposure(pooled, "b", "h")["std_error"].null_count() < 3


@pytest.mark.parametrize("vcov", [None, "~firm", sw.Bootstrap(10, seed=1)])
def test_compared_models_covary_within_and_between(vcov, tables):
    def ask(data):
        models = {"short": sw.fit("y ~ x", data), "long": sw.fit(FORMULA, data)}
        return sw.compare_models(models, "x", vcov=vcov, hypothesis="pairwise")

    assert_pooled(ask(tables), list(map(ask, tables)))


def test_exposure_pools_every_refit(tables, model, separate):
    found, each = sw.exposure(model, "b", "h"), [sw.exposure(own, "b", "h") for own in separate]
    rows = (column(found, "measure") == "difference") & (column(found, "model") == "adjusted")
    for name, wanted in zip(("estimate", "std_error"), rubin(each), strict=False):
        np.testing.assert_allclose(column(found, name)[rows], wanted[rows], rtol=1e-6)
    assert found["n_exposed"][0] == tables[0].b.sum()


def test_checks_take_the_median_imputation(tables):
    found = sw.check(sw.fit(FORMULA, tables[:3]), focus="x")
    each = [sw.check(sw.fit(FORMULA, own), focus="x") for own in tables[:3]]
    p_value = lambda own: own.to_polars().filter(check="link")["p_value"][0]  # noqa: E731
    assert p_value(found) == pytest.approx(np.median(list(map(p_value, each))), rel=1e-4)
    np.testing.assert_allclose(column(found.effects), np.mean([column(own.effects) for own in each], axis=0), 1e-5)
    assert "imputation 1 of 3" in found.plot().axes[0].get_title("left")


def test_tables_plots_and_the_report(model, tmp_path):
    assert "Imputations" in sw.table([model]).to_markdown()
    assert model.statistics()["aic"] is None
    assert model.statistics()["auc"] == pytest.approx(np.mean([m.statistics()["auc"] for m in model.imputations]))
    curve = sw.plot_predictions(model, "x", draw=False)
    assert curve["missing_information"].min() > 0
    assert sw.plot_curve(model, "x", points=True).axes
    page = sw.report(model, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "pooled over 4 imputations" in page
    assert "There is no figure" not in page
    assert "by maximum likelihood" in page
    assert "The sample was 300 observations" in page
    assert not noted(sw.max_slopes(model), "outside the data")


def test_the_command_line(tables, model, tmp_path, capsys):
    long(tables, "draw").to_csv(path := tmp_path / "long.csv", index=False)
    assert main(["slopes", str(path), FORMULA, "--imputation", "draw", "--format", "csv"]) == 0
    found = pl.read_csv(capsys.readouterr().out.encode())
    assert_same(found, sw.avg_slopes(model), columns=("estimate", "std_error", "missing_information"))


def test_rows_without_weight_may_lack_values(tables):
    tables = [own.assign(pw=own.pw.where(own.index > 9, 0), x=own.x.where(own.index > 9)) for own in tables]
    assert sw.fit(FORMULA, tables, sample_weights="pw").nobs == 290


def test_refusals(tables, model, separate, tmp_path):
    data = long(tables, "_mi_m")
    for given, options, pattern in [
        ([tables[0], tables[1][1:]], {}, r"unequal size \(1: 300.*2: 299"),
        (data[:-1], {}, "unequal size"),
        ([tables[0], tables[1].drop(columns="x")], {}, "Imputation 2 has no column 'x'"),
        (tables[:1], {}, "two or more"),
        ([tables[0], data[:300]], {}, r"still missing.*x: \d+"),
        (data[(data._mi_m == 0) | (data.index % 300 < 90)], {}, "mlong"),
        (pl.from_pandas(data).lazy(), {}, "streamed"),
        (tables, {"imputation": "firm"}, "Drop imputation"),
        (tables, {"vcov": np.eye(5)}, "One matrix"),
        ([tables[0], tables[1].assign(x="text")], {}, "one type"),
    ]:
        with refuses(pattern):
            sw.fit(FORMULA, given, **options)
    for job in [
        lambda: sw.lr_test(sw.fit("y ~ x", tables), model),
        lambda: sw.residuals(model),
        lambda: model.coefficients(limits="profile"),
        lambda: sw.sink_rows(tmp_path / "rows.parquet", sw.predictions, model),
        lambda: sw.avg_slopes(model, vcov=np.eye(5)),
        lambda: sw.compare_models({"pooled": model, "one": separate[0]}),
    ]:
        with refuses("imputations"):
            job()
