"""`where=` picks the rows of a fit, or the rows that a verb averages over."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import slopewise as sw
from slopewise.cli.main import main

FORMULA = "y ~ x + treated"


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(3), 400
    table = pd.DataFrame({"x": rng.normal(size=n), "treated": rng.integers(0, 2, n), "firm": np.arange(n) // 10})
    table["y"] = (rng.random(n) < 1 / (1 + np.exp(-table.x - table.treated))) * 1
    table["sex"] = rng.choice(["f", "m"], n)
    table["school"] = pd.Categorical(rng.choice(["low", "mid", "high"], n), ["low", "mid", "high"], ordered=True)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, n), "D")
    table["dose"] = rng.choice([0.1, 0.2, 0.3], n).astype("float32")
    table["income"] = np.where(np.arange(n) % 20 == 0, np.nan, rng.random(n))
    return table


def assert_same(one, other):
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(one[column], other[column], rtol=1e-7)


@pytest.mark.parametrize(
    ("where", "picks"),
    [
        ("x >= -1 and sex == 'f'", lambda d: (d.x >= -1) & (d.sex == "f")),
        ("not sex == 'f' or -1 < x < 0", lambda d: (d.sex != "f") | d.x.between(-1, 0)),
        ("school not in ['low'] and firm not in (1, 2)", lambda d: (d.school != "low") & ~d.firm.isin([1, 2])),
        ("school >= 'mid'", lambda d: d.school >= "mid"),
        ("'2024-02-01' <= day", lambda d: d.day >= "2024-02-01"),
        ("dose <= 0.2", lambda d: d.dose < 0.25),
        ("not income > 0.5", lambda d: d.income <= 0.5),
        ("income > 0.5 or sex == 'm'", lambda d: (d.income > 0.5) | (d.sex == "m")),
        ("missing(income) or abs(x) < 1", lambda d: d.income.isna() | (d.x.abs() < 1)),
    ],
)
def test_a_condition_picks_the_rows_that_pandas_does(data, where, picks):
    picked, whole = data[picks(data)], sw.fit(FORMULA, data)
    for source in (
        data,
        pl.from_pandas(data.astype({"school": str})).cast({"school": pl.Enum(["low", "mid", "high"])}).lazy(),
    ):
        assert_same(sw.avg_slopes(sw.fit(FORMULA, source, where=where)), sw.avg_slopes(sw.fit(FORMULA, picked)))
        assert_same(sw.avg_slopes(sw.fit(FORMULA, source), where=where), sw.avg_slopes(whole, newdata=picked))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sex == 'F'", "level of sex"),
        ("sex == f", "in quotes"),
        ("sex = 'f'", "write =="),
        ("sex > 'f'", "no order"),
        ("x", "not true or false"),
        ("x > 99", "meets where"),
        ("day > 2024", "is a date"),
        ("open('file')", "never run code"),
        ([True], "as text"),
    ],
)
def test_a_bad_condition_is_refused(data, where, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.fit(FORMULA, data, where=where)
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.avg_slopes(sw.fit(FORMULA, data), where=where)


@pytest.mark.parametrize("own", [None, "~firm", "CR1~firm"])
@pytest.mark.parametrize("vcov", [None, "unconditional", sw.Bootstrap(20, seed=1), sw.Simulation(50, seed=1)])
def test_a_subset_has_the_errors_of_its_group(data, own, vcov):
    model = sw.fit(FORMULA, data, vcov=own)
    groups = sw.avg_slopes(model, "x", by=["sex", "treated"], vcov=vcov).to_polars()
    assert_same(sw.avg_slopes(model, "x", by="sex", where="treated", vcov=vcov), groups.filter(treated=1))


def test_batches_with_no_row_inside_still_count_in_a_stream(data, tmp_path):
    for number in range(4):
        data[100 * number : 100 * (number + 1)].to_parquet(tmp_path / f"{number}.parquet")
    streamed, held = sw.fit(FORMULA, str(tmp_path / "*.parquet")), sw.fit(FORMULA, data)
    options = {"where": "firm >= 25", "vcov": "unconditional", "by": "sex"}
    assert_same(sw.avg_slopes(streamed, **options), sw.avg_slopes(held, **options))
    sw.sink_rows(tmp_path / "out.pq", sw.predictions, streamed, where="firm >= 25")
    assert pl.read_parquet(tmp_path / "out.pq")["rowid"].to_list() == list(range(250, 400))


def test_results_say_which_rows(data):
    model = pickle.loads(pickle.dumps(sw.fit(FORMULA, data, where="sex == 'f' or income > 0.5")))
    result = sw.avg_slopes(model, where="treated == 1")
    assert "rows where (sex == 'f' or income > 0.5) and treated == 1" in " ".join(str(result).split())
    assert f"Left out {(data.income.isna() & (data.sex == 'm')).sum()} rows" in result.notes[0]
    rows = sw.predictions(sw.fit(FORMULA, data), where="x > 2")
    assert rows["rowid"].to_list() == np.flatnonzero(data.x > 2).tolist()


def test_the_means_are_those_of_the_subset(data):
    model, means = sw.fit(FORMULA, data), data[data.x > 0][["x", "treated"]].mean()
    assert_same(
        sw.predictions(model, newdata="atmeans", where="x > 0"), sw.predictions(model, newdata=means.to_frame().T)
    )


def test_the_command_line_picks_rows(data, tmp_path, capsys):
    data.to_csv(tmp_path / "d.csv", index=False)
    main(["slopes", str(tmp_path / "d.csv"), FORMULA, "--where", "sex == 'f'", "--among", "treated == 1"])
    assert f"{((data.sex == 'f') & (data.treated == 1)).sum()} rows where" in " ".join(capsys.readouterr().out.split())


def test_a_plot_shows_the_points_of_the_subset(data):
    figure = sw.plot_predictions(sw.fit(FORMULA, data), "x", points=True, where="sex == 'f'")
    (rug,) = (line for line in figure.axes[0].lines if line.get_marker() == "|")
    np.testing.assert_array_equal(rug.get_xdata(), data.x[data.sex == "f"])


def test_labelled_values_go_by_label_or_code(data, tmp_path):
    table = data[["y", "x", "treated"]].assign(arm=np.arange(len(data)) % 3 + 1)
    table.to_stata(tmp_path / "d.dta", value_labels={"arm": {1: "None", 2: "Low", 3: "High"}})
    for where in ("arm == 'High'", "arm == 3", "arm > 2", "arm >= 'High'"):
        model = pickle.loads(pickle.dumps(sw.fit(FORMULA, tmp_path / "d.dta", where=where)))
        assert_same(sw.avg_slopes(model, where=where), sw.avg_slopes(sw.fit(FORMULA, table[table.arm == 3])))


def test_models_of_separate_rows_are_independent(data):
    models = {sex: sw.fit(FORMULA, data, where=f"sex == {sex!r}", vcov="HC0") for sex in "fm"}
    errors = [sw.avg_slopes(model, "x")["std_error"][0] for model in models.values()]
    difference = sw.hypotheses(sw.compare_models(models, "x"), "b1 - b0 = 0")
    np.testing.assert_allclose(difference["std_error"], np.hypot(*errors), rtol=1e-6)
