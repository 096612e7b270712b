"""A saved and loaded model gives the same digits, and the files of version 1 keep opening."""

import dataclasses
import datetime as dt
import decimal
import json
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import polars as pl
import pytest
import saved_models as kinds
import support
from hypothesis import strategies
from support import assert_same, column, noted, refuses

import slopewise as sw
from slopewise.families import fitted_families
from slopewise.fitting.maximum_likelihood import MaximumLikelihood

WITH_FEWER_DOF = ("cr2_bounded", "fixed_hc2", "fixed_wide")
WITH_NULLS = ("fixed_two_ways",)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reloaded(model, data=None):
    model.save("model.json")
    return sw.load("model.json", data)


def assert_identical(first, second):
    assert first.to_polars().equals(second.to_polars())
    assert str(first) == str(second)


def assert_alike(first, second, rtol=1e-9):
    assert first.to_polars().columns == second.to_polars().columns
    assert_same(first, second, rtol, [name for name in kinds.COLUMNS if name in first.to_polars().columns])


def assert_no_narrower(loaded, fitted):
    assert_same(loaded, fitted, 1e-9, ["estimate", "std_error"])
    assert not (column(loaded, "df") > column(fitted, "df") * (1 + 1e-9)).any()


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_gives_the_same_digits(kind):
    model, rows = kinds.model_of(kind), kinds.table()[:30]
    loaded = reloaded(model)
    assert repr(loaded) == repr(model)
    assert (loaded.nobs, loaded.notes) == (model.nobs, model.notes)
    fitted = kinds.answers(model, rows)
    for question, found in kinds.answers(loaded, rows).items():
        wanted = fitted[question]
        assert found["estimate"].equals(wanted["estimate"])
        if kind in WITH_FEWER_DOF and question != "coefficients":
            assert_no_narrower(found, wanted)
            assert noted(found, "lower bound")
        elif kind in WITH_NULLS and question == "predictions":
            assert found["std_error"].is_null().all() and noted(found, "load the model with its data")
        else:
            assert_alike(found, wanted)
    if kind != "published":
        whole, options = sw.load("model.json", kinds.data_of(kind)), {"type": "link"} if "conditional" in kind else {}
        assert_identical(sw.avg_slopes(whole, **options), sw.avg_slopes(model, **options))
        assert_identical(whole.coefficients(), model.coefficients())
        if model.predictor.groupings:
            assert_identical(*(sw.predictions(own, random="fitted") for own in (whole, model)))


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_files_of_version_1_open_and_answer_as_they_did(kind):
    path, data = kinds.FOLDER / f"{kind}.json", sw.read(kinds.FOLDER / "data.csv")
    assert json.loads(path.read_text(encoding="utf-8"))["version"] == 1
    found = kinds.answers(sw.load(path), pl.read_csv(kinds.FOLDER / "data.csv", try_parse_dates=True)[21:24])
    for question, columns in json.loads(path.with_suffix(".answers").read_text()).items():
        for name, wanted in columns.items():
            np.testing.assert_allclose(column(found[question], name), np.array(wanted, dtype=float), 1e-8, 1e-12)
    if "imput" not in kind and kind != "published":
        assert not noted(sw.load(path, data), "new rows")


def test_every_family_has_a_file_of_version_1():
    names = {sw.load(path).family.name for path in kinds.FOLDER.glob("*.json")}
    assert names >= fitted_families().keys()


@hypothesis.settings(max_examples=15, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
@hypothesis.given(
    name=strategies.sampled_from(list(support.OUTCOMES)),
    terms=strategies.sets(
        strategies.sampled_from(["x", "g", "x:g", "log(z)", "bs(z, df=4)", "poly(x, 2)", "b:h", "cr(pw, df=3)"]),
        min_size=1,
        max_size=3,
    ),
    options=strategies.sampled_from(
        [{"vcov": "model"}, {"vcov": "robust"}, {"vcov": "CR1~firm"}, {"freq_weights": "fw", "vcov": "robust"}]
    ),
    seed=strategies.integers(0, 100),
    unit=strategies.sampled_from([1e-9, 1, 1e7]),
)
def test_a_saved_and_loaded_model_gives_the_same_digits(name, terms, options, seed, unit):
    data, rows = (own.assign(x=own.x * unit) for own in (support.table(150, seed), support.table(7, seed + 1)))
    model = support.fit(name, data, " + ".join(sorted(terms)), **options)
    loaded, whole = reloaded(model), reloaded(model, data)
    for newdata in (rows, "mean", "median", "atmeans", "balanced", sw.datagrid(loaded)):
        assert_identical(sw.predictions(loaded, newdata=newdata), sw.predictions(model, newdata=newdata))
    assert_identical(sw.slopes(loaded, newdata=rows), sw.slopes(model, newdata=rows))
    assert_identical(*(sw.avg_comparisons(own, by="h", vcov="unconditional") for own in (whole, model)))
    assert loaded.statistics() == model.statistics()


def test_questions_that_need_only_summaries(model):
    loaded = reloaded(model)
    for how in ("sd", "2sd", "iqr", "minmax"):
        assert_identical(*(sw.comparisons(own, {"x": how}, newdata="mean") for own in (loaded, model)))
    assert_identical(*(sw.hypotheses(own, "g", joint=True) for own in (loaded, model)))
    assert_identical(*(sw.predictions(own, newdata="mean", vcov=sw.Simulation(50, 1)) for own in (loaded, model)))
    figures = [sw.plot_predictions(own, ["x", "z"], newdata="mean") for own in (loaded, model)]
    assert_identical(*(figure.estimates for figure in figures))
    assert sw.plot_curve(loaded, "z", newdata="mean").axes
    assert str(sw.table([loaded], "coefficients")) == str(sw.table([model], "coefficients"))


@pytest.mark.parametrize("kind", ["logit", "links", "multinomial", "fixed_corrected", "conditional", "mixed_logit"])
def test_ratios_that_are_the_same_in_every_row_need_none(kind):
    model = kinds.model_of(kind)
    chosen = ["is_b", "is_c"] if kind == "links" else None
    for verb in (sw.odds_ratios, sw.percent_changes)[: 1 if kind == "multinomial" else 2]:
        assert_alike(verb(reloaded(model), chosen), verb(model, chosen))


def test_a_stream_of_new_rows_is_scored_in_batches(model):
    rows = pl.from_pandas(support.table(50, 1)[["x", "z", "b", "g", "h"]])
    parts = [rows[:20], rows[20:25].with_columns(x=pl.lit(None, pl.Float64)), rows[25:]]
    for number, part in enumerate(parts):
        part.write_parquet(f"new{number}.parquet")
    for options in ({}, {"where": "h == 'u'"}):
        notes = sw.sink_rows("scores.parquet", sw.predictions, reloaded(model, "new*.parquet"), **options)
        wanted = sw.predictions(model, newdata=pl.concat(parts), **options)
        assert_same(pl.read_parquet("scores.parquet"), wanted, 1e-12, ["rowid", "estimate", "std_error"])
        assert sum("with missing values cannot" in note for note in notes) == 1


def test_every_slope_dropped():
    model = sw.fit("amount ~ size | unit", kinds.table(), "linear", vcov="~unit")
    assert repr(reloaded(model)) == repr(model)


@pytest.mark.parametrize(
    "ask",
    [
        sw.avg_slopes,
        sw.odds_ratios,
        sw.check,
        sw.residuals,
        lambda model: sw.report(model, "report.html"),
        lambda model: sw.predictions(model, newdata="mean", vcov="robust"),
        lambda model: sw.predictions(model, newdata="mean", vcov="bootstrap"),
        lambda model: sw.predictions(model, newdata="mean", where="x > 0"),
        lambda model: model.coefficients(limits="profile"),
    ],
)
def test_what_needs_the_rows_says_so(model, ask):
    with refuses("loaded without them"):
        ask(reloaded(model))


@pytest.mark.parametrize("kind", ["cr2", "cr2_two_ways", "strata", "replicates", "fixed_clustered", "imputations"])
def test_joint_tests_keep_their_degrees_of_freedom(kind):
    model = kinds.model_of(kind)
    found, wanted = (sw.hypotheses(own.coefficients(), joint=True) for own in (reloaded(model), model))
    assert_same(found, wanted, 1e-8, [name for name in found.to_polars().columns if found[name].dtype.is_numeric()])


@pytest.mark.parametrize("kind", ["cr2_bounded", "fixed_wide"])
def test_bounds_on_degrees_of_freedom_hold_in_every_direction(kind):
    model, rng = kinds.model_of(kind), np.random.default_rng(0)
    found, wanted = reloaded(model).coefficients(), model.coefficients()
    weights = rng.normal(size=(60, len(found))) * (rng.random((60, len(found))) < 0.3)
    weights = weights[weights.any(axis=1)]
    assert_no_narrower(sw.hypotheses(found, weights), sw.hypotheses(wanted, weights))
    joint = [sw.hypotheses(own, ["b1 = 0", "b2 = 0"], joint=True)["p_value"][0] for own in (found, wanted)]
    assert joint[0] >= joint[1]


def test_with_its_data_it_is_fitted_again_only_when_a_question_needs_that(model, data, monkeypatch):
    model.save("model.json")
    fits, fit = [], MaximumLikelihood.of
    monkeypatch.setattr(MaximumLikelihood, "of", lambda *given, **options: fits.append(1) or fit(*given, **options))
    loaded = sw.load("model.json", data)
    repr(loaded), sw.avg_slopes(loaded, by="h"), sw.predictions(loaded)
    assert not fits
    for vcov in ("~firm", "HC3"):
        assert_identical(sw.avg_slopes(loaded, vcov=vcov), sw.avg_slopes(model, vcov=vcov))
    assert len(fits) == 1
    assert_identical(*(sw.avg_slopes(own, vcov=sw.Bootstrap(20, 1)) for own in (loaded, model)))
    assert str(sw.check(loaded, "x")) == str(sw.check(model, "x"))
    assert str(sw.exposure(loaded, "b")) == str(sw.exposure(model, "b"))
    probit = support.fit("probit", data)
    assert_identical(*(sw.compare_models({"logit": own, "probit": probit}) for own in (loaded, model)))


def test_the_same_data_are_recognised_in_any_form():
    data = kinds.table()[["y", "x", "g", "day", "flag", "month", "pw", "firm"]].assign(tiny=kinds.table().z / 1e4)
    data = data.assign(g=pd.Categorical(data.g, ["c", "a", "b"]), x=data.x.mask(data.index < 3))
    model = sw.fit("y ~ x + g + day + flag + C(month) + tiny", data, sample_weights="pw", vcov="~firm")
    model.save("model.json")
    data.to_csv("full.csv", index=False)
    data.to_csv("short.csv", index=False, float_format="%.15g")
    data.to_parquet("data.parquet")
    forms = ["full.csv", "short.csv", pd.read_csv("full.csv"), "data.parquet", pl.from_pandas(data)]
    forms += [pl.scan_parquet("data.parquet"), data.iloc[::-1, ::-1].assign(unused=1.5)]
    for form in forms:
        loaded = sw.load("model.json", form)
        assert loaded.notes == model.notes
        # The limits follow from these, and one of them is so near 0 that its relative error means nothing.
        assert_same(sw.avg_slopes(loaded), sw.avg_slopes(model), 1e-9, ["estimate", "std_error", "df"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:100], "100 observations to use, not 300"),
        (lambda data: data.drop(columns="y"), "no column y"),
        (lambda data: data.assign(x=data.x + 1e-6 * (data.index == 7)), "values differ"),
        (lambda data: data.assign(x=data.x.to_numpy()[::-1]), "values differ"),
        (lambda data: data.assign(y=1 - data.y), "values differ"),
        (lambda data: data.assign(firm=data.year), "values differ"),
        (lambda data: data.assign(fw=data.fw.to_numpy()[::-1]), "values differ"),
    ],
)
def test_other_data_are_new_rows(data, change, cause):
    weights = {"freq_weights": "fw"} if "differ" in cause else {}
    model, other = sw.fit("y ~ x + g", data, vcov="~firm", **weights), change(data)
    loaded = reloaded(model, other)
    for verb in (sw.avg_slopes, sw.predictions):
        assert noted(verb(loaded), cause) and noted(verb(loaded), "new rows")
        assert_alike(verb(loaded), verb(model, newdata=other))
    assert_alike(sw.predictions(loaded, newdata="mean"), sw.predictions(model, newdata="mean"))
    with refuses("with other data"):
        sw.avg_slopes(loaded, vcov="robust")


def test_imputations_in_another_order_are_other_data():
    tables = kinds.imputations()
    assert noted(reloaded(kinds.model_of("imputations"), tables[::-1]), "values differ")
    assert noted(reloaded(kinds.model_of("imputations"), tables[0]), "3 imputations")


@pytest.mark.parametrize(
    "levels",
    [
        ["NaN", 'a "b",\n[c]', "≥65 </script>"],
        [0.1, 2.5, float("inf")],
        [2**70, 2**70 + 1, 3],
        [decimal.Decimal("1.10"), decimal.Decimal("1.2"), decimal.Decimal("3")],
        list(pd.date_range("2024-03-30 12:00", periods=3, tz="Europe/Oslo")),
        [dt.time(9), dt.time(9, 30), dt.time(23, 59, 59, 5)],
        [dt.timedelta(hours=hours) for hours in (-1, 2, 50)],
        list(pd.interval_range(0, 3)),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_levels_keep_their_type(data, levels):
    data = data.assign(g=[levels[own % 3] for own in data.firm])
    model = sw.fit("y ~ x + C(g)", data)
    assert_identical(*(sw.predictions(own, newdata=data[:9]) for own in (reloaded(model), model)))
    assert_identical(sw.avg_slopes(reloaded(model, data)), sw.avg_slopes(model))


def numbers_in(path):
    found = []
    json.loads(Path(path).read_bytes(), parse_float=lambda text: found.append(float(text)), parse_constant=pytest.fail)
    return found


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("amount ~ x + z", {"sample_weights": "pw"}),
        ("amount ~ x + z", {"vcov": "~row"}),
        ("amount ~ x + z", {"survey": sw.Survey(weights="pw", strata="g")}),
        ("amount ~ x + z | firm + year", {}),
        ("amount ~ x + z | firm", {"vcov": "~row"}),
    ],
)
def test_the_file_does_not_grow_with_the_rows_nor_hold_them(formula, options):
    counts = []
    for size in (1500, 4500):
        data = support.table(size).assign(row=np.arange(size), secret="hidden")
        sw.fit(formula, data, "linear", **options).save("model.json")
        counts.append(len(found := numbers_in("model.json")))
        assert data.x.isin(found).sum() == data.amount.isin(found).sum() == 2  # the ends of the range
    assert abs(counts[0] - counts[1]) < 0.1 * counts[0]
    assert b"hidden" not in pickle.dumps(reloaded(sw.load("model.json", data), data))
    assert b"hidden" not in pickle.dumps(sw.load("model.json", data[:9]))


def test_groups_whose_errors_would_reveal_rows_have_none(data):
    data = data.assign(firm=data.firm.mask(data.index == 0, 99))
    model = sw.fit("amount ~ x | firm", data, "linear")
    found, wanted = (sw.predictions(own, newdata=data[:5]) for own in (reloaded(model), model))
    assert found["std_error"][0] is None and noted(found, "reveal rows")
    np.testing.assert_allclose(found["std_error"][1:], wanted["std_error"][1:])
    assert not np.isclose(np.abs(numbers_in("model.json")), abs(data.x[0]) * model.coefficients()["std_error"][0]).any()
    model = sw.fit("amount ~ x | firm + year", data, "linear", vcov="robust")
    assert sw.predictions(reloaded(model), newdata=data[:5])["std_error"].is_null().all()
    assert_alike(*(sw.slopes(own, newdata=data[:5]) for own in (reloaded(model), model)))


@pytest.mark.parametrize("kind", ["fixed", "fixed_corrected", "fixed_separated", "mixed_slopes", "separation", "links"])
@pytest.mark.parametrize("newdata", ["mean", "atmeans", "balanced"])
def test_profiles_of_models_with_effects(kind, newdata):
    model = kinds.model_of(kind)
    for options in ({}, {"type": "link"}):
        assert_alike(*(sw.avg_comparisons(own, newdata=newdata, **options) for own in (reloaded(model), model)))


def test_many_fixed_effects_and_many_new_rows():
    data = support.table(9000).assign(firm=np.arange(9000) // 3)
    model = sw.fit("count ~ x | firm + g", data, "poisson", vcov="model")
    rows = data[:2000].assign(firm=data.firm[:2000].mask(data.index[:2000] == 0, -1))
    found = sw.predictions(reloaded(model), newdata=rows)
    assert_alike(found, sw.predictions(model, newdata=rows), 1e-7)
    assert found["estimate"][0] is None and found["std_error"].is_not_null().sum() > 1500


def test_random_effects_of_every_kind_of_group(data):
    data = data.assign(firm=data.firm.mask(data.index == 0, 99), amount=data.amount + np.sin(data.firm))
    model, rows = sw.fit("amount ~ x + (1 | firm)", data, "linear"), data[1:9].assign(firm=[-1, *range(7)])
    loaded, whole = reloaded(model), reloaded(model, data)
    for random in ("average", "zero", "fitted"):
        for verb in (sw.predictions, sw.avg_predictions, sw.slopes):
            assert_alike(*(verb(own, newdata=rows, random=random) for own in (loaded, model)))
        assert_identical(*(sw.avg_predictions(own, by="g", random=random) for own in (whole, model)))
    for verb in (sw.predictions, sw.avg_predictions):
        alone = verb(loaded, newdata=data[:1], random="fitted")
        assert alone["std_error"][0] is None and noted(alone, "reveal rows")
    assert_identical(*(sw.avg_slopes(own, vcov="robust") for own in (whole, model)))


def test_a_loaded_model_saves_as_it_was(model, data, tmp_path):
    model.save("first.json")
    pickle.loads(pickle.dumps(model)).save("second.json")
    assert (tmp_path / "second.json").read_bytes() == (tmp_path / "first.json").read_bytes()
    for table in (None, data, data[:5]):
        pickle.loads(pickle.dumps(sw.load("first.json", table))).save("second.json")
        assert (tmp_path / "second.json").read_bytes() == (tmp_path / "first.json").read_bytes()


def test_saving_never_destroys_a_file(data, tmp_path):
    import statsmodels.formula.api as smf

    data.to_csv("data.csv", index=False)
    (tmp_path / "old.json").write_text("old")
    with refuses("is the data file"):
        sw.fit("y ~ x", "data.csv").save("data.csv")
    with refuses("np.tanh.* runs Python code"):
        sw.from_statsmodels(smf.logit("y ~ np.tanh(x)", data).fit(disp=0)).save("old.json")
    with refuses("running code.*from_function"):
        sw.from_function(lambda rows: rows["x"] ** 2, data[["x"]]).save("old.json")
    assert (tmp_path / "old.json").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "old.json"]


# What `saved` maps. When a class gains a field, decide whether a file must keep it, and then list it here.
FIELDS = {
    "model:FittedModel": "formula predictor outcome sample fit covariance notes why_no_fit remedy_for_no_fit foreign "
    "recipe labels imputations saved learner",
    "model:Outcome": "name event column is_proportion level written",
    "model:ForeignTerms": "names jacobian dof method",
    "data.variables:Variable": "name kind levels shares moments declared label of_numbers values clock column_order "
    "takes_new_levels",
    "data.sample:Sample": "rows variables roles nobs notes compact glimpse incomplete weights_are_precisions outcome "
    "copies numbering missing",
    "data.inventory:Roles": "numbers factors weights complete where absorbed",
    "design.design:Design": "variables predictors terms names groups products offsets",
    "design.terms:Numeric": "label expression width sums_to_one suffixes",
    "design.links.links:Links": "derived factors notes were_sought",
    "predictors.specification:Specification": "family designs links",
    "predictors.estimability:Estimability": "lengths dropped aliased unseen separation escapes",
    "predictors.separation:Separation": "specification crosses contests",
    "absorbed.predictor:AbsorbedRegression": "specification parameters estimability factors unsettled correction "
    "pure_cells",
    "absorbed.predictor:Unsettled": "rank dropped null_space lengths probes pushes escapes",
    "absorbed.predictor:Correction": "shift derivative explained",
    "mixed.predictor:MixedRegression": "specification parameters estimability terms choice",
    "mixed.terms:RandomEffects": "groups design is_correlated",
    "mixed.freedom:Freedom": "root changes shortfall",
    "sampling.covariance:Covariance": "root variance label sampling notes dispersion correction is_model_based "
    "is_default null_notes",
    "sampling.sandwich_variance:SandwichVariance": "meats models clusters is_corrected residual_dof averaged is_vetted "
    "design",
    "sampling.survey:Survey": "weights strata psu fpc lonely replicates method fay scales",
    "estimates.variance:SumOfSquares": "signs residual_dof",
}


@pytest.mark.parametrize("name", FIELDS)
def test_no_field_is_lost_unnoticed(name):
    assert {field.name for field in dataclasses.fields(pkgutil.resolve_name(f"slopewise.{name}"))} <= {
        *FIELDS[name].split()
    }


def test_a_fit_does_not_import_the_format():
    code = "import sys, slopewise as sw; sw.fit('sex ~ year', 'example:penguins'); assert 'msgspec' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command_line_scores_new_rows(run, data, tmp_path):
    data.to_csv("data.csv", index=False)
    data[["x", "g"]][:4].to_csv("new.csv", index=False)
    fitted = run("fit", "data.csv", "y ~ x + g", "--vcov", "~firm", "--save", "model.json")
    assert fitted[0] == 0 and run("fit", "--model", "model.json") == fitted
    assert run("slopes", "--model=model.json", "data.csv") == run("slopes", "data.csv", "y ~ x + g", "--vcov", "~firm")
    wanted = sw.predictions(sw.fit("y ~ x + g", data, vcov="~firm"), newdata="new.csv")
    for words in (["new.csv"], ["--newdata", "new.csv"]):
        code, _, notes = run("predictions", *words, "--model", "model.json", "--rows", "-o", "scores.parquet")
        assert code == 0 and ("new rows" in notes) == (len(words) == 1)
        assert_same(pl.read_parquet("scores.parquet"), wanted)
    assert run("table", "data.csv", "--model", "model.json", "--model", "model.json")[0] == 0
    before = (tmp_path / "model.json").read_bytes()
    for words, cause in [
        (["data.csv", "y ~ x", "--model", "model.json"], "its own formula"),
        (["data.csv", "--model", "model.json", "--family", "logit"], "--family belongs to the fit"),
        (["data.csv", "--model", "model.json", "--vcov", "robust"], "--vcov robust belongs to the fit"),
        (["data.csv", "--model", "model.json", "-o", "model.json"], "the model's file"),
        (["data.csv", "y ~ x", "--save", "model.json", "-o", "model.json"], "the model's file"),
        (["data.csv", "y ~ x", "--newdata", "new.csv", "--save", "new.csv"], "the data file"),
        (["--model", "model.json"], "loaded without them"),
        (["--model", "data.csv"], "not a saved slopewise model"),
    ]:
        code, _, message = run("predictions", *words)
        assert code == 2 and cause in message
    assert (tmp_path / "model.json").read_bytes() == before


def test_a_conditional_logit_is_saved_with_a_predictor_that_its_sets_absorb():
    rng, sets = np.random.default_rng(1), np.arange(400) // 4
    data = {"set": sets, "x": rng.normal(size=400), "z": rng.normal(size=100)[sets], "y": rng.integers(0, 2, 400)}
    model = sw.fit("y ~ x + z | set", data, "conditional_logit")
    found = reloaded(model).coefficients()
    assert_identical(found, model.coefficients())
    assert found["estimate"].is_null().to_list() == [False, True]


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | g"])
def test_single_precision_is_recognised_after_a_csv(formula, tmp_path):
    y, x, z = np.random.default_rng(0).normal(size=(3, 200))
    data = pl.DataFrame(
        {"y": np.float32(y), "x": np.float32(x).clip(-1, 1), "z": z.clip(-1, 1), "g": np.arange(200) % 9}
    )
    model = sw.fit(formula, data, "linear")
    model.save(tmp_path / "model.json")
    data.write_csv(tmp_path / "same.csv")
    data.with_columns(x=np.float32(x + 1e-5).clip(-1, 1)).write_csv(tmp_path / "other.csv")
    same, other = (sw.load(tmp_path / "model.json", tmp_path / name) for name in ("same.csv", "other.csv"))
    assert same.notes == model.notes and "not those" in other.notes[0]
    assert "text in y" in sw.load(tmp_path / "model.json", data.with_columns(y=pl.lit("yes"))).notes[0]
    assert_same(sw.avg_slopes(same, vcov="HC3"), sw.avg_slopes(model, vcov="HC3"))
