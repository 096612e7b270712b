"""Functions that can only be called."""

import datetime as dt
import decimal
import functools
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from support import MODELS, assert_same, column, fit, noted, refuses, table_in_parts

import slopewise as sw

ESTIMATES = ["estimate"]


def predicted(model, rows):
    return column(sw.predictions(model, newdata=rows, vcov=False)).reshape(-1, len(rows)).T


def wrapping(model, data, **options):
    return sw.from_function(functools.partial(predicted, model), data, **options)


def risk(rows):
    return expit(0.5 * rows.x - 0.4 * rows.b + 0.3 * (rows.g == "c") + 0.2 * rows.x * rows.z)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(sorted(MODELS)),
    weights=st.sampled_from([{}, {"freq_weights": "fw"}, {"sample_weights": "pw"}]),
    options=st.fixed_dictionaries(
        {}, optional={"by": st.sampled_from(["h", "g"]), "at": st.just({"z": [1.5, 3]}), "where": st.just("year > 4")}
    ),
)
def test_a_black_box_of_our_own_model_gives_its_answers(name, weights, options):
    data = table_in_parts()
    own = fit(name, data, "x * g + log(z) + b", **weights)
    box, options = wrapping(own, data, variables=["x", "g", "z", "b"], **weights), {**options, "vcov": False}
    steps, names = box.predictor.steps, ["x", "g", "z", "b"]
    for ask in (
        sw.avg_predictions,
        lambda model, **more: sw.avg_comparisons(model, names, **more),
        lambda model, **more: sw.avg_comparisons(model, {"x": "iqr", "g": "pairwise"}, comparison="ratio", **more),
        lambda model, **more: sw.avg_interactions(model, {"x": 1, "b": None}, **more),
        lambda model, **more: sw.avg_slopes(model, "x", eps=0.3, **more),
    ):
        assert_same(ask(box, **options), ask(own, **options), 1e-7, ESTIMATES)
    for slope in ("dydx", "eyex"):
        centred = sw.avg_slopes(own, "x", slope=slope, eps=steps["x"], **options)
        assert_same(sw.avg_slopes(box, "x", slope=slope, **options), centred, 1e-7, ESTIMATES)


@pytest.mark.parametrize("name", ["logit", "multinomial", "poisson"])
def test_rows_and_grids_are_our_own_model_s_too(data, name):
    own = fit(name, data, "x * z + b + g")
    box = wrapping(own, data)
    assert box.predictor.explanatory == ("x", "z", "b", "g") and noted(box, "No prediction changes with h, y")
    for newdata in (None, "balanced", "mean", "median", data[["x", "g", "z", "b"]][:7], sw.datagrid(own, x=[0, 1])):
        for ask in (sw.predictions, functools.partial(sw.comparisons, variables=["g", "x"])):
            assert_same(ask(box, newdata=newdata), ask(own, newdata=newdata), 1e-9, ESTIMATES)
    for comparison in ("lift", "nnt", "attributable"):
        assert_same(*(sw.avg_comparisons(m, "b", comparison=comparison) for m in (box, own)), 1e-9, ESTIMATES)
    assert_same(sw.avg_interactions(box, ["x", "z"]), sw.avg_interactions(own, ["x", "z"]), 0.03, ESTIMATES)
    assert sw.avg_slopes(box, "year")["estimate"].abs().max() == 0


@pytest.mark.parametrize(("options", "weights"), [({}, {"freq_weights": "fw"}), ({"cluster": "firm"}, {})])
def test_the_bootstrap_is_that_of_our_own_model(data, options, weights):
    def refit(rows):
        return functools.partial(predicted, sw.fit("y ~ x + g", rows, **weights))

    own, vcov = sw.fit("y ~ x + g", data, **weights), sw.Bootstrap(6, seed=3, **options)
    box = wrapping(own, data, refit=refit, variables=["x", "g"], **weights)
    for ask in (
        lambda model: sw.avg_comparisons(model, by="h", where="year > 3", vcov=vcov),
        lambda model: sw.predictions(model, newdata=data[:3], vcov=vcov),
    ):
        assert_same(ask(box), ask(own), 1e-5, ("estimate", "std_error"))
        assert_same(ask(box), ask(own), 0.05 if options else 1e-5)  # with clusters, the degrees of freedom differ
    assert not noted(ask(box), "only by the bootstrap") and noted(sw.avg_slopes(box), "only by the bootstrap")
    both = sw.compare_models({"own": own, "box": box}, "x", comparison="difference", vcov=vcov, hypothesis="pairwise")
    assert abs(both["estimate"][0]) < 1e-9 and both["std_error"][0] < 1e-6


def test_a_step_function_has_the_slope_of_its_centred_change():
    ages = np.arange(20, 60, dtype=np.uint8)
    box, step = sw.from_function(lambda rows: 10.0 * (rows.age > 40), pd.DataFrame({"age": ages})), ages.std(ddof=1) / 2
    expected = 10 * ((ages + step / 2 > 40) * 1 - (ages - step / 2 > 40)) / step
    np.testing.assert_allclose(column(sw.slopes(box)), expected)
    assert noted(sw.avg_slopes(box), "centred step of half a standard deviation (age: 5.85)")
    assert sw.avg_slopes(box)["std_error"][0] is None
    assert sw.avg_comparisons(box, {"age": 250})["estimate"][0] == pytest.approx(10 * (ages <= 40).mean())


@pytest.mark.parametrize("split", [0.5, 1.0, 1e-35])
def test_a_step_that_would_fall_between_counts_reaches_the_next_ones(split):
    data = pd.DataFrame({"children": [0] * 10 + [1] * 6 + [2] * 4})
    result = sw.avg_slopes(sw.from_function(lambda rows: 5.0 * (rows.children >= split), data))
    assert result["estimate"][0] == pytest.approx(0.8 * 5 / 2) and noted(result, "each side (children: 2)")
    smooth, half = sw.from_function(lambda rows: rows.children**3, data), data.children.std() / 4
    assert sw.avg_slopes(smooth)["estimate"][0] == pytest.approx(3 * (data.children**2).mean() + half**2)


def awkward():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "note": [f"row {number}" for number in range(120)],
            "x": rng.normal(size=120).astype("float32"),
            "n": rng.integers(0, 9, 120).astype("int16"),
            "gappy": pd.array(np.where(rng.random(120) < 0.2, None, rng.integers(0, 9, 120)), "Int32"),
            "grade": pd.Categorical(rng.choice(["lo", "hi", None], 120), ["lo", "mid", "hi"], ordered=True),
            "flag": rng.random(120) < 0.5,
            "maybe": pd.array(rng.choice([True, False, None], 120), "boolean"),
            "word": rng.choice(["a", "b"], 120),
            "iso": rng.choice(["2020-01-01", "2021-06-30"], 120),
            "day": [dt.date(2020, 1, 1) + dt.timedelta(int(days)) for days in rng.integers(0, 400, 120)],
            "stamp": pd.date_range("2020-01-01", periods=120, freq="7h", tz="Europe/Paris", unit="ns"),
            "wait": pd.to_timedelta(rng.integers(0, 900, 120), unit="min"),
            "price": [decimal.Decimal(int(cents)) / 100 for cents in rng.integers(100, 800, 120)],
            "id": 2**62 + np.arange(120),
            "tags": [[number] for number in range(120)],
        }
    )


def as_pandas(rows):
    return rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()


TYPES = {
    "pandas": lambda frame: frame.set_axis(frame.index[::-1] * 2),
    "arrow-backed": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame).replace_schema_metadata(),
}


@pytest.mark.parametrize("kind", TYPES)
def test_the_function_is_handed_the_user_s_own_table(kind):
    data, seen = TYPES[kind](awkward()), []

    def predict(rows):
        seen.append(rows)
        own = as_pandas(rows)
        days = np.array([day.toordinal() for day in own.day]) - 737_000
        return (
            own.x.astype(float)
            + own.n**2
            + own.gappy.fillna(-1)
            + own.flag.astype(int) * 2
            + own.grade.isna() * 3
            + days
        )

    def dtypes(rows):
        return list(rows.schema.types if kind == "arrow" else rows.dtypes)

    box = sw.from_function(predict, data)
    assert box.predictor.explanatory == ("x", "n", "gappy", "grade", "flag", "day") and box.nobs == 120
    seen.clear()
    np.testing.assert_allclose(column(sw.predictions(box)), predict(data).astype(float))
    handed = seen[-2]
    pd.testing.assert_frame_equal(as_pandas(handed), as_pandas(data).reset_index(drop=True))
    changes = sw.avg_comparisons(box, ["x", "gappy", "flag", "day", "word", "maybe", "stamp", "wait", "price"])
    np.testing.assert_allclose(column(changes), [1, awkward().gappy.notna().mean(), 2, 1, 0, 0, 0, 0, 0], atol=1e-6)
    assert noted(changes, "stays missing") and sw.avg_slopes(box, "day")["estimate"][0] == pytest.approx(1)
    assert all(type(rows) is type(data) and dtypes(rows) == dtypes(data) for rows in seen)
    assert sw.avg_slopes(box, "n")["estimate"][0] == pytest.approx(2 * awkward().n.mean())
    assert [own != other for own, other in zip(dtypes(seen[-1]), dtypes(data), strict=True)].count(True) == 1
    assert sw.avg_slopes(box, "x", eps=1e-7)["estimate"][0] == pytest.approx(1, rel=1e-4)
    np.testing.assert_allclose(column(sw.predictions(box, newdata=awkward()[5:30])), predict(data)[5:30].astype(float))


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.csr_matrix, pd.DataFrame])
def test_arrays_stay_arrays(convert):
    matrix, types = np.random.default_rng(0).integers(0, 5, (40, 3)), set()

    def predict(rows):
        types.add(type(rows))
        return (rows.toarray() if sparse.issparse(rows) else np.asarray(rows)) @ [2.0, 0, -1]

    result = sw.avg_slopes(sw.from_function(predict, convert(matrix)))
    assert dict(result.to_polars()["term", "estimate"].rows()) == pytest.approx({"x0": 2, "x2": -1})
    assert types == {np.ndarray if convert is np.ndarray.tolist else type(convert(matrix))}


def test_dicts_and_files(data, tmp_path):
    data.to_csv(tmp_path / "rows.csv", index=False)
    expected = sw.avg_slopes(sw.from_function(risk, data))
    for rows, predict in (
        (data.to_dict("list"), lambda rows: risk(pd.DataFrame(dict(rows)))),
        (tmp_path / "rows.csv", lambda rows: risk(rows.to_pandas())),
    ):
        assert_same(sw.avg_slopes(sw.from_function(predict, rows)), expected, 1e-9, ESTIMATES)
    with refuses("streamed"):
        sw.from_function(risk, pl.from_pandas(data).lazy())


def test_a_function_that_writes_to_its_table_harms_nothing(data):
    def predict(rows):
        found = risk(rows).to_numpy().copy()
        rows.loc[:, "x"] = 0.0
        return found

    before = data.copy()
    box = sw.from_function(predict, data)
    pd.testing.assert_frame_equal(data, before)
    data["z"] = 0.0
    assert_same(sw.avg_slopes(box), sw.avg_slopes(sw.from_function(risk, before)), 1e-12, ESTIMATES)


def test_missing_values_are_kept_if_the_function_takes_them(data):
    data.loc[:29, "x"], data.loc[20:39, "g"], data.loc[50:59, "b"] = np.nan, None, np.nan
    dropped = sw.from_function(risk, data)
    assert dropped.nobs == 260 and noted(dropped, "Dropped 40 of 300")

    def filled(rows):
        return risk(rows.fillna({"x": 0.0, "b": 0.0}))

    box = sw.from_function(filled, data, outcome="y")
    for name in ("g", "b"):
        means = filled(data).groupby(data[name], dropna=False).mean()
        np.testing.assert_allclose(column(sw.avg_predictions(box, by=name)), means)
    low, high = data.x.quantile([0.25, 0.75])
    expected = (filled(data.assign(x=high)) - filled(data.assign(x=low))).mean()
    assert sw.avg_comparisons(box, {"x": "iqr"})["estimate"][0] == pytest.approx(expected)
    share = sw.avg_comparisons(box, "b", comparison="attributable")["estimate"][0]
    assert share == pytest.approx(1 - filled(data.assign(b=0)).mean() / filled(data).mean())
    assert sw.predictions(box, newdata="mean", where="z > 2")["x"][0] == pytest.approx(data.x[data.z > 2].mean())
    assert sw.plot_slopes(box, "z", "x") and sw.plot_predictions(box, ["x", "g"], points=True)


def test_dummies_of_one_factor_move_together(data):
    dummies = pd.get_dummies(data[["x", "g"]], drop_first=True)
    box = sw.from_function(lambda rows: (rows.x + rows.g_b + 2 * rows.g_c) ** 2, dummies)
    whole = sw.from_function(lambda rows: (rows.x + rows.g.map({"a": 0, "b": 1, "c": 2})) ** 2, data[["x", "g"]])
    assert_same(sw.avg_comparisons(box), sw.avg_comparisons(whole), 1e-9, ESTIMATES)


def test_a_column_that_matters_in_one_row_is_found():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(5000, 3)), columns=["x", "z", "idle"])
    box = sw.from_function(lambda new: new.x + new.z * (new.x == rows.x.max()), rows)
    assert box.predictor.explanatory == ("x", "z")
    with refuses("also reads z\\."):
        sw.from_function(box.predictor.function.predict, rows, variables=["x"])


def test_a_linked_logarithm_follows_or_is_refused(data):
    rows = pd.DataFrame({"pay": np.exp(data.x), "log_pay": data.x})
    box = sw.from_function(lambda rows: rows.log_pay + 1e-9 * rows.pay, rows)
    assert sw.avg_comparisons(box, {"pay": "100%"})["estimate"][0] == pytest.approx(np.log(2))
    with refuses("log_pay moves with pay"):
        sw.avg_slopes(box)


def test_classes_are_named_and_never_guessed(data):
    def three(rows):
        return np.column_stack([risk(rows) / 2, risk(rows) / 2, 1 - risk(rows)])

    def outcomes(predict, **options):
        return sw.avg_predictions(sw.from_function(predict, data, **options))["outcome"].to_list()

    assert outcomes(three) == outcomes(three, outcome="level") == [0, 1, 2]
    assert outcomes(three, classes=["c", "a", "b"], outcome="g") == ["c", "a", "b"]
    assert outcomes(lambda rows: pd.DataFrame(three(rows), columns=list("bca")), outcome="g") == ["b", "c", "a"]
    with refuses("classes="):
        outcomes(three, outcome="g")
    with refuses("2 classes"):
        outcomes(three, classes=["a", "b"])
    two = sw.from_function(lambda rows: np.column_stack([1 - risk(rows), risk(rows)]), data, outcome="y")
    assert "probability of y = 1" in sw.avg_slopes(two).explain()
    assert sw.avg_predictions(two)["estimate"][0] == pytest.approx(risk(data).mean())
    assert "points" not in sw.avg_slopes(sw.from_function(risk, data, probability=False)).explain()


@pytest.mark.parametrize(
    ("predict", "cause"),
    [
        (lambda rows: rows.x[1:], r"shape \(\d+,\) for"),
        (lambda rows: 0.5, r"shape \(\) for"),
        (lambda rows: None, "not numbers"),
        (lambda rows: rows.g, "not numbers"),
        (lambda rows: rows.x.where(rows.x > -1), "missing or infinite"),
        (lambda rows: rows["absent"], "KeyError: 'absent'"),
        (lambda rows: rows[["x", "z"]], "sum to 1"),
        (lambda rows: rows.x + np.random.default_rng().normal(size=len(rows)), "randomness"),
        (lambda rows: rows.x - rows.x.mean(), "its own row alone"),
        (lambda rows: np.sort(rows.x), "its own row alone"),
        ("x + 1", "not a function"),
    ],
)
def test_bad_functions_are_refused(data, predict, cause):
    with refuses(cause):
        sw.from_function(predict, data)


def test_faults_that_only_a_question_meets(data):
    state = {"slope": 1.0}
    box = sw.from_function(lambda rows: state["slope"] * np.log(rows.z - 0.99), data, refit=lambda rows: 3)
    with refuses(r"z = 0\.\d+\. Take a smaller step"):
        sw.avg_slopes(box)
    with refuses("refit returned a int"):
        sw.avg_predictions(box, vcov=sw.Bootstrap(5))
    with refuses("Over half.*ZeroDivisionError"):
        sw.avg_predictions(sw.from_function(risk, data, refit=lambda rows: 1 / 0), vcov=sw.Bootstrap(5))

    def in_place(rows):
        state["slope"] = rows.x.mean()
        return box.predictor.function.predict

    with refuses("both use one estimator"):
        sw.avg_predictions(sw.from_function(box.predictor.function.predict, data, refit=in_place), vcov="bootstrap")
    with refuses("no longer gives"):
        sw.avg_predictions(box)


def test_what_has_no_meaning_is_refused_by_name(data, tmp_path):
    box = sw.from_function(risk, data, outcome="y")
    for ask in (
        sw.odds_ratios, sw.percent_changes, sw.max_slopes, sw.check, sw.residuals, sw.hypotheses,
        sw.Model.coefficients, sw.Model.statistics, lambda m: sw.midpoint(m, "x"), lambda m: sw.exposure(m, "b"),
        lambda m: sw.lr_test(m, m), lambda m: sw.table([m], "coefficients"), lambda m: sw.predictions(m, type="link"),
        lambda m: sw.predictions(m, newdata="atmeans"), lambda m: sw.avg_slopes(m, vcov="robust"),
        lambda m: sw.avg_slopes(m, vcov="bootstrap"), lambda m: sw.avg_slopes(m, vcov="simulation"),
        lambda m: m.save(tmp_path / "model.json"),
    ):  # fmt: skip
        with refuses("black.box"):
            ask(box)


def test_calls_are_bounded_merged_and_on_the_caller_s_thread(monkeypatch):
    monkeypatch.setenv("SLOPEWISE_THREADS", "4")
    rng, sizes, threads = np.random.default_rng(0), [], set()
    data = pd.DataFrame({"a": rng.integers(0, 10, 150_000), "b": rng.integers(0, 5, 150_000)})

    def predict(rows):
        sizes.append(len(rows))
        threads.add(threading.current_thread())
        return rows.a * rows.b

    box = sw.from_function(predict, data)
    sizes.clear()
    result = sw.avg_predictions(box, at={"a": range(8)})
    np.testing.assert_allclose(column(result), np.arange(8) * data.b.mean())
    assert sum(sizes) < 400
    sw.slopes(sw.from_function(predict, data.assign(b=rng.normal(size=len(data)))), "a")
    assert 10_000 < max(sizes) <= 1 << 15 and threads == {threading.current_thread()}


def test_beside_a_logit(data, tmp_path):
    box, logit = sw.from_function(risk, data, outcome="y"), sw.fit("y ~ x + z + b + g", data)
    models = {"Logit": logit, "Rule": box}
    text = str(sw.table(models, variables=["x", "g"]))
    assert "Black-box model" in text and "centred step" in text and "Outcome" not in text
    figure = sw.plot_predictions(models, "x", points=True)
    assert [own.get_text() for own in figure.legends[0].get_texts()] == ["Logit", "Rule"]
    both, alone = figure.estimates.to_polars(), sw.plot_predictions(logit, "x", draw=False)
    assert_same(both.filter(model="Logit"), alone.to_polars())
    assert both.filter(model="Rule")["conf_low"].is_null().all()
    assert len(sw.plot_slopes([logit, box]).estimates) == len(sw.plot_comparisons(models).estimates) == 10
    with refuses("compare_models"):
        sw.hypotheses(figure.estimates, "b0 = b50")
    assert sw.compare_models(models, "x")["std_error"].to_list() == [sw.avg_slopes(logit, "x")["std_error"][0], None]
    page = sw.report(box, tmp_path / "report.html", focus="x").read_text()
    assert "centred step" in page and "derivative for" not in page and "Coefficients" not in page
    assert sw.plot_interactions(box, ["x", "b"]) and sw.plot_curve(box, "x") and len(sw.changes(box)) == 10
    assert not noted(sw.avg_slopes(box, "x", by="g"), "assumes")
    assert_same(sw.avg_slopes(pickle.loads(pickle.dumps(box))), sw.avg_slopes(box), 0, ESTIMATES)
