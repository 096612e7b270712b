"""Survey designs, against their definitions. Values from R and Stata are in reference/cases/surveys.json."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import MODELS, assert_same, column, fit, noted, refuses, table_in_parts

import slopewise as sw
from slopewise.cli.main import main

DESIGN = sw.Survey("pw", "stratum", "psu")
JACKKNIFE = sw.Survey("pw", replicates="jk*", scales=2 / 3)
WITH_DF = ("estimate", "std_error", "conf_low", "df")


def in_strata(n=600):
    """Five strata of three PSUs, with the weights of a jackknife."""
    data = table_in_parts(n).assign(stratum=np.arange(n) % 5, psu=np.arange(n) // 5 % 3)
    weights = {
        f"jk{3 * h + i}": data.pw * np.where(data.stratum == h, 1.5 * (data.psu != i), 1) for h, i in np.ndindex(5, 3)
    }
    return data.assign(**weights)


@pytest.fixture
def data():
    return in_strata()


@pytest.mark.parametrize("name", MODELS)
def test_linearisation_is_the_derivative_of_the_estimate_in_each_psus_weight(name, data):
    """A jackknife that moves the weights only a little finds the same by refitting."""
    step, right = 1e-3, "x + z + b"
    nudged = data.assign(**{k: data.pw + step * (data[k] - data.pw) for k in data if k.startswith("jk")})
    refitted = fit(name, nudged, right, survey=sw.Survey("pw", replicates="jk*", scales=2 / 3 / step**2))
    model = fit(name, data, right, survey=DESIGN)
    for options in ({}, {"by": "h", "where": "z > 2"}):
        found, wanted = (sw.avg_slopes(each, ["x", "b"], **options) for each in (model, refitted))
        assert_same(found, wanted, 1e-3, ("estimate", "std_error"))
        assert set(found["df"]) == {10} and set(wanted["df"]) == {14}


def test_replicates_redo_the_fit_and_the_average(data):
    def ask(**options):
        return sw.avg_comparisons(sw.fit("y ~ x * b", data, **options), "b", comparison="lnratio", by="g")

    found, each = ask(survey=JACKKNIFE), np.array([column(ask(sample_weights=f"jk{r}")) for r in range(15)])
    assert_allclose(column(found, "std_error"), np.sqrt(2 / 3 * ((each - column(found)) ** 2).sum(axis=0)), rtol=1e-6)


def test_successive_differences_may_be_negative(data):
    data.loc[:20, "jk1"] *= -0.1
    model = sw.fit("y ~ x", data, survey=sw.Survey("pw", replicates="jk*", method="sdr"))
    means = np.array([data.y @ data[f"jk{r}"] / data[f"jk{r}"].sum() for r in range(15)])
    wanted = np.sqrt(4 / 15 * np.sum((means - np.average(data.y, weights=data.pw)) ** 2))
    assert sw.avg_predictions(model)["std_error"][0] == pytest.approx(wanted, rel=1e-6)


def error_of_mean(data, is_inside):
    weights = data.pw * is_inside
    totals = (weights * (data.y - np.average(data.y, weights=weights)) / weights.sum()).groupby(
        [data.stratum, data.psu]
    )
    by_stratum = totals.sum().groupby("stratum")
    return np.sqrt((by_stratum.var() * by_stratum.size()).sum())


@pytest.mark.parametrize("psu", ["psu", None])
def test_lost_rows_keep_their_psus_and_an_empty_stratum_does_not_count(data, psu):
    is_inside = (data.stratum > 0) & ((data.psu > 0) | (data.stratum > 2))
    data = data.assign(inside=is_inside * 1, psu=data.psu if psu else data.index)
    design = sw.Survey("pw", "stratum", psu)
    whole = sw.fit("y ~ inside", data, survey=design)
    results = [
        sw.avg_predictions(sw.fit("y ~ x", data, where="inside == 1", survey=design)),
        sw.avg_predictions(sw.fit("y ~ x", data.assign(x=data.x.where(is_inside)), survey=design)),
        sw.avg_predictions(sw.fit("y ~ x", data.assign(pw=data.pw * is_inside), survey=design)),
        sw.avg_predictions(whole, where="inside == 1"),
        sw.avg_predictions(whole, by="inside"),
    ]
    for result in results:
        assert result["std_error"][-1] == pytest.approx(error_of_mean(data, is_inside), rel=1e-7)
        assert result["df"][-1] == (8 if psu else 476)
    assert noted(results[-1], "no rows in some strata")
    assert f"subpopulation {data.pw[is_inside].sum():,.0f}" in results[3].meaning.errors


def test_one_stratum_without_weights_is_statas_clustered_sandwich(data):
    model, clustered = sw.fit("y ~ x", data, survey=sw.Survey(psu="firm")), sw.fit("y ~ x", data, vcov="CR1~firm")
    columns = ("estimate", "std_error")
    assert_same(sw.avg_slopes(model), sw.avg_slopes(clustered, vcov="unconditional"), columns=columns)
    assert_same(sw.avg_slopes(model, vcov="conditional"), sw.avg_slopes(clustered), columns=columns)
    assert_same(sw.slopes(model), sw.slopes(clustered), columns=columns)
    assert_same(*(sw.fit("y ~ x", data, **own).coefficients() for own in ({"survey": sw.Survey()}, {"vcov": "robust"})),
                columns=columns)  # fmt: skip


@pytest.mark.parametrize("design", [DESIGN, JACKKNIFE])
def test_a_rows_trials_stay_together(data, design):
    data = data.assign(n=data.fw + 1, k=data.y + data.b)
    long = data.loc[data.index.repeat(data.n)]
    long = long.assign(k=(long.groupby(level=0).cumcount() < long.k) * 1)
    models = sw.fit("k ~ x", data, trials="n", survey=design), sw.fit("k ~ x", long, survey=design)
    assert_same(*map(sw.avg_slopes, models), 1e-6, WITH_DF)


@pytest.mark.parametrize("design", [DESIGN, sw.Survey("pw", "stratum", fpc="size"), sw.Survey("pw")])
def test_streams_agree(data, design, tmp_path):
    data = data.assign(stratum="s" + data.stratum.astype(str), size=500 + data.stratum, x=data.x.where(data.z > 1.2))
    for number, part in data.groupby(data.index // 250):
        part.to_parquet(tmp_path / f"{number}.parquet")
    models = [sw.fit("y ~ x + g", own, where="psu > 0", survey=design) for own in (data, str(tmp_path / "*.parquet"))]
    assert_same(*(sw.avg_slopes(model, by="h", where="b == 1") for model in models), columns=WITH_DF)
    with refuses("replicate weights needs the rows in memory"):
        sw.fit("y ~ x", pl.from_pandas(data).lazy(), survey=JACKKNIFE)


@pytest.mark.parametrize("design", [DESIGN, sw.Survey("pw", "stratum", fpc=0.1), JACKKNIFE])
def test_a_pickle_keeps_the_design(data, design):
    model = sw.fit("y ~ x + g", data, where="psu > 0 or stratum > 2", survey=design)
    again = pickle.loads(pickle.dumps(model))
    assert_same(sw.avg_slopes(again, by="g"), sw.avg_slopes(model, by="g"), columns=WITH_DF)
    assert_same(eval(model.recipe, {"sw": sw, "data": data}).coefficients(), model.coefficients())


@pytest.mark.parametrize("design", [DESIGN, sw.Survey("pw", "stratum"), JACKKNIFE])
def test_compared_models_covary_as_one_model_with_the_interaction(data, design):
    models = {h: sw.fit("y ~ x", data, where=f"h == '{h}'", survey=design) for h in "uv"}
    together = sw.fit("y ~ x * h", data, survey=design)
    found = sw.compare_models(models, "x", hypothesis="pairwise")
    assert_same(found, sw.avg_slopes(together, "x", by="h", hypothesis="pairwise"), 1e-6, WITH_DF)
    held = sw.compare_models(models, "x", vcov="conditional")
    assert_same(held, sw.avg_slopes(together, "x", by="h", vcov="conditional"), 1e-6, WITH_DF)
    with refuses("survey designs differ"):
        sw.compare_models({**models, "w": sw.fit("y ~ x", data, sample_weights="pw")})


@pytest.mark.parametrize(("design", "dof"), [(DESIGN, 10), (JACKKNIFE, 14)])
def test_joint_tests_are_adjusted_for_the_design(data, design, dof):
    effects = sw.avg_slopes(sw.fit("y ~ x + g", data, survey=design))
    wald, test = column(effects) @ np.linalg.solve(effects.vcov, column(effects)), sw.hypotheses(effects, joint=True)
    assert test["p_value"][0] == pytest.approx(stats.f.sf(wald * (dof - 2) / (3 * dof), 3, dof - 2))
    with refuses("Test fewer"):
        sw.hypotheses(sw.avg_slopes(sw.fit("y ~ C(year)", data, survey=design)), joint=True)


@pytest.mark.parametrize("design", [DESIGN, JACKKNIFE])
def test_what_rests_on_one_psu_has_no_error(data, design):
    data["g"] = data.g.where((data.stratum > 0) | (data.psu > 0) | (data.b > 0), "rare")
    model = sw.fit("y ~ x + g", data, survey=design)
    for result in (model.coefficients(), sw.avg_slopes(model), sw.avg_slopes(model, vcov="conditional")):
        is_rare = ["rare" in str(row) for row in result.to_polars().rows()]
        assert result["std_error"].is_null().to_list() == is_rare and noted(result, "no standard error")


def test_a_replicate_that_loses_the_highest_level_has_no_last_cut(data):
    data["level"] = data.level.where((data.stratum == 0) & (data.psu == 0), data.level.clip(0, 1))
    found = sw.fit("level ~ x", data, "ordered_logit", survey=JACKKNIFE).coefficients()
    assert found["std_error"].is_null().to_list() == [False, False, True]


def test_a_replicate_in_which_the_family_is_simpler(data):
    data["count"] = np.random.default_rng(0).binomial(40, 0.1, len(data))
    data.loc[[0, 15, 30], "count"] = [25, 0, 22]  # all in the first PSU
    model = sw.fit("count ~ x", data, "negbin", survey=JACKKNIFE)
    refits = [sw.fit("count ~ x", data, "negbin", sample_weights=f"jk{r}").coefficients() for r in range(15)]
    found = model.coefficients()
    assert len(refits[0]) < len(found)
    wanted = np.sqrt(2 / 3 * sum((own["estimate"][1] - found["estimate"][1]) ** 2 for own in refits))
    assert found["std_error"][1] == pytest.approx(wanted, rel=1e-5) and found["std_error"][2] is None


@pytest.mark.parametrize("design", [DESIGN, JACKKNIFE])
def test_tables_checks_and_the_report_use_the_design(data, design, tmp_path):
    model = sw.fit("y ~ x + b", data, survey=design)
    shown = [model, sw.table([model]), sw.check(model, focus="x"), sw.exposure(model, "b", ["h"]), sw.changes(model)]
    shown += [sw.odds_ratios(model), sw.midpoint(model, "x"), sw.report(model, tmp_path / "r.html").read_text("utf-8")]
    assert all("survey design" in " ".join(str(each).split()) for each in shown)
    assert noted(sw.avg_slopes(model, vcov="robust"), "ignore the survey's design")
    with refuses("bootstrap would ignore"):
        sw.avg_slopes(model, vcov="bootstrap")
    with refuses("not model-based"):
        sw.lr_test(sw.fit("y ~ x", data, survey=design), model)


def test_simulation_follows_the_design(data):
    model = sw.fit("y ~ x", data, survey=DESIGN)
    drawn = sw.avg_predictions(model, vcov=sw.Simulation(4000, seed=1))
    assert_same(drawn, sw.avg_predictions(model), 0.04, WITH_DF)
    with refuses("no simulation"):
        sw.avg_slopes(sw.fit("y ~ x", data, survey=JACKKNIFE), vcov="simulation")


def test_a_pattern_passes_over_the_full_weight_and_its_flag(data):
    renamed = data.rename(columns={"pw": "jk"}).assign(jkflag=1)
    model = sw.fit("y ~ x", renamed, survey=sw.Survey("jk", replicates="jk*", scales=2 / 3))
    assert_same(model.coefficients(), sw.fit("y ~ x", data, survey=JACKKNIFE).coefficients())


def test_harmless_gaps_and_lonely_psus_are_not_refused(data):
    wanted = sw.avg_slopes(sw.fit("y ~ x", data, survey=DESIGN))
    more = pd.concat([data, data[:2].assign(y=None, psu=None), data[:2].assign(y=None, pw=None, stratum=9, psu=0)])
    assert_same(sw.avg_slopes(sw.fit("y ~ x", more.astype({"y": float}), survey=DESIGN)), wanted, columns=WITH_DF)
    data = data.assign(psu=data.psu * (data.stratum > 0), size=np.where(data.stratum > 0, np.inf, 1))
    designs = (sw.Survey("pw", "stratum", "psu", **own) for own in ({"fpc": "size"}, {"lonely": "certain"}))
    assert_same(*(sw.avg_slopes(sw.fit("y ~ x", data, survey=design)) for design in designs))


@pytest.mark.parametrize(
    ("change", "design", "words"),
    [
        ({"psu": lambda d: d.psu * (d.stratum != 3)}, DESIGN, r"lonely PSU in 1 stratum \(stratum = 3\)"),
        ({"psu": 1}, DESIGN, "No stratum has two PSUs"),
        ({"psu": lambda d: d.psu.where(d.index > 1)}, DESIGN, "'psu' is missing in 2 rows"),
        ({"stratum": lambda d: d.stratum.where(d.index > 0)}, DESIGN, "'stratum' is missing in 1 row"),
        ({"pw": lambda d: d.pw.where(d.index > 0)}, DESIGN, "'pw' is missing in 1 row"),
        ({"pw": lambda d: d.pw.where(d.index > 0, -1)}, DESIGN, "'pw' cannot weight rows"),
        ({}, sw.Survey("pw", "stratum", "psu", "fw"), "varies within the stratum stratum = 0"),
        ({"size": 2}, sw.Survey("pw", "stratum", "psu", "size"), "is 2 in the stratum stratum = 0, which has 3 PSUs"),
        ({}, sw.Survey("pw", "strata"), "Did you mean 'stratum'"),
        ({"jk4": lambda d: d.jk4.where(d.index != 6)}, JACKKNIFE, "'jk4' is missing in row 7"),
        ({"jk4": -1.0}, sw.Survey("pw", replicates="jk*", method="jackknife"), "'jk4' is negative"),
        ({"jk4": 0.0}, JACKKNIFE, "'jk4' gives no weight"),
        ({f"jk{r}": lambda d, r=r: d[f"jk{r}"] / d.pw for r in range(15)}, JACKKNIFE, "multipliers"),
        ({}, sw.Survey("pw", replicates="rep*", method="brr"), "No column matches"),
        ({}, sw.Survey("pw", replicates="jk*", scales=[1, 1]), "2 numbers for 15 replicates"),
    ],
)
def test_bad_designs_are_refused(data, change, design, words):
    with refuses(words):
        sw.fit("y ~ x", data.assign(**change), survey=design)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": [1, 2]}, "one column's name"),
        ({"lonely": "adjust"}, "center"),
        ({"strata": "a", "psu": "a"}, "both 'a'"),
        ({"method": "brr"}, "replicates="),
        ({"replicates": "jk*"}, "method="),
        ({"replicates": "jk*", "method": "fay"}, "fay=0.5"),
        ({"replicates": "jk*", "method": "brr", "fay": 1}, "below 1"),
        ({"replicates": "jk*", "method": "sdr", "fay": 0.5}, "belongs to"),
        ({"replicates": "jk*", "scales": -1}, "positive"),
        ({"replicates": "jk*", "method": "brr", "psu": "psu"}, "either"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with refuses(words):
        sw.Survey(**options)


@pytest.mark.parametrize("options", [{"vcov": "~psu"}, {"freq_weights": "fw"}, {"sample_weights": "z"}])
def test_a_survey_takes_no_rival_weights_or_errors(data, options):
    with refuses("survey"):
        sw.fit("y ~ x", data, survey=DESIGN, **options)


@pytest.mark.parametrize(
    ("words", "design", "vcov"),
    [
        ("--weights pw --strata stratum --psu psu --fpc 0.2", sw.Survey("pw", "stratum", "psu", 0.2), None),
        ("--sample-weights pw --strata stratum --psu psu --vcov conditional", DESIGN, "conditional"),
        ("--weights pw --replicates jk* --scales 0.5", sw.Survey("pw", replicates="jk*", scales=0.5), None),
    ],
)
def test_the_command_line(data, words, design, vcov, tmp_path, capsys):
    data.to_csv(tmp_path / "d.csv", index=False)
    assert main(["slopes", str(tmp_path / "d.csv"), "y ~ x", "--format", "csv", *words.split()]) == 0
    found = pl.read_csv(capsys.readouterr().out.encode())
    assert_same(found, sw.avg_slopes(sw.fit("y ~ x", data, survey=design), vcov=vcov), columns=WITH_DF)


@pytest.mark.parametrize("design", [DESIGN, JACKKNIFE])
def test_rows_written_to_a_file_have_the_designs_errors(data, design, tmp_path):
    model = sw.fit("y ~ x", data, survey=design)
    sw.sink_rows(tmp_path / "rows.parquet", sw.slopes, model)
    assert_same(pl.read_parquet(tmp_path / "rows.parquet"), sw.slopes(model), columns=WITH_DF)
