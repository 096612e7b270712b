"""Dates, times and durations are numbers of days, given and shown as what they are."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from support import assert_same, noted, refuses, table

import slopewise as sw

DAYS = table(400)[["y", "x", "g"]].assign(t=np.arange(400) % 100)
DAYS["y"] = (np.random.default_rng(1).logistic(size=400) < (DAYS.t - 50) / 20) * 1
DATED = DAYS.assign(t=pd.Timestamp("2024-03-01") + pd.to_timedelta(DAYS.t, "D"))
FORMULA = "y ~ t * x"
PLAIN, MODEL = sw.fit(FORMULA, DAYS), sw.fit(FORMULA, DATED)
EXPECTED = sw.avg_slopes(PLAIN)


def effects(data):
    return sw.avg_slopes(sw.fit(FORMULA, data))


@pytest.mark.parametrize(
    "data",
    [
        DATED,
        DATED.assign(t=DATED.t.dt.date),
        DATED.assign(t=DATED.t.dt.date.astype("date32[pyarrow]")),
        DATED.astype({"t": str}),
        DATED.assign(t=DATED.t.dt.tz_localize("Asia/Tokyo")),
        DATED.assign(t=DATED.t.dt.tz_localize(dt.timezone(dt.timedelta(hours=5.5)))),
        DAYS.assign(t=pd.to_timedelta(DAYS.t, "D")),
        DATED.to_dict("list"),
        pa.Table.from_pandas(DATED),
        pl.from_pandas(DATED).to_dict(),
        pl.from_pandas(DATED).cast({"t": pl.Date}),
        pl.from_pandas(DATED).cast({"t": pl.String}),
        pl.from_pandas(DATED).lazy(),
    ],
)
def test_tables(data):
    assert_same(effects(data), EXPECTED, 1e-6)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 08:30+05:30", "%d.%m.%Y", "%m/%d/%Y 3:15 PM", "%d%b%Y",
     "%d-%b-%Y", "%B %d, %Y"],
)  # fmt: skip
def test_text_that_has_one_reading(tmp_path, form, stream):
    DATED.to_csv(tmp_path / "d.csv", date_format=form, index=False)
    assert_same(effects(sw.read(tmp_path / "d.csv", stream=stream)), EXPECTED, 1e-6)


def test_other_formats_with_a_missing_date(tmp_path):
    gappy = DATED.assign(t=DATED.t.mask(DATED.index == 0))
    gappy.to_parquet(tmp_path / "d.parquet")
    gappy.to_excel(tmp_path / "d.xlsx", index=False)
    gappy.to_stata(tmp_path / "d.dta", convert_dates={"t": "td"})
    pyreadstat.write_sav(gappy, str(tmp_path / "d.sav"))
    pyreadstat.write_xport(gappy, str(tmp_path / "d.xpt"))
    expected = sw.avg_predictions(sw.fit(FORMULA, DAYS[1:]), at={"t": 10})
    for data in (*tmp_path.iterdir(), sw.read(tmp_path / "d.parquet", stream=True)):
        assert_same(sw.avg_predictions(sw.fit(FORMULA, data), at={"t": "2024-03-11"}), expected, 1e-6)


def test_times_of_day_and_durations(tmp_path):
    spans = pd.to_timedelta(DAYS.t * 10, "min")
    expected = sw.avg_predictions(PLAIN, at={"t": 57})
    for values, shown in (((DATED.t[0] + spans).dt.time, dt.time(9, 30)), (spans, dt.timedelta(hours=9.5))):
        DAYS.assign(t=values).to_csv(tmp_path / "d.csv")
        for data in (DAYS.assign(t=values), tmp_path / "d.csv"):
            for given in (shown, "9:30"):
                result = sw.avg_predictions(sw.fit(FORMULA, data), at={"t": given})
                assert_same(result, expected, 1e-6)
                assert result["t"].to_list() == [shown]


@pytest.mark.parametrize(
    "cells", [["01/02/2024", "01/03/2024"], ["13/02/24", "14/02/24"], ["2024-02-30", "2024-02-01"],
              ["2024-02-01", "2024-02-02", "2024-02-03", "soon"]],
)  # fmt: skip
def test_text_with_no_single_reading_is_refused(tmp_path, cells):
    data = DAYS.assign(t=np.resize(cells, 400))
    data.to_csv(tmp_path / "d.csv")
    for source in (data, tmp_path / "d.csv"):
        with refuses("'t' holds dates"):
            effects(source)
        assert len(sw.avg_slopes(sw.fit("y ~ C(t)", source))) == len(cells) - 1


@pytest.mark.parametrize("levels", [["1:10", "1:20", "1:40"], ["1.2.10", "1.3.10", "2.0.11"], ["2011-12", "2012-13"]])
def test_labels_that_resemble_dates_stay_levels(levels):
    assert sw.avg_predictions(sw.fit("y ~ t", DAYS.assign(t=np.resize(levels, 400))), "t")["t"].to_list() == levels


@pytest.mark.parametrize(
    "day", ["2024-03-11", dt.date(2024, 3, 11), pd.Timestamp("2024-03-11"), np.datetime64("2024-03-11", "ns")]
)
def test_a_date_is_given_and_shown_as_one(day):
    result = sw.avg_predictions(MODEL, at={"t": day})
    assert_same(result, sw.avg_predictions(PLAIN, at={"t": 10}), 1e-6)
    assert result["t"].to_list() == [dt.date(2024, 3, 11)] and "t = 2024-03-11," in result.explain()
    expected = sw.predictions(PLAIN, newdata=sw.datagrid(PLAIN, t=10))
    for newdata in (sw.datagrid(MODEL, t=day), {"t": day, "x": DAYS.x.mean()}):
        assert_same(sw.predictions(MODEL, newdata=newdata), expected, 1e-6)
    factor = sw.avg_predictions(sw.fit("y ~ C(t)", DATED[DAYS.t.isin([10, 50])], "linear"), at={"t": day})
    assert factor["estimate"][0] == pytest.approx(DAYS.y[DAYS.t == 10].mean())


def test_numbers_and_dates_are_never_taken_for_each_other():
    for options in ({"at": {"t": 2024}}, {"newdata": DAYS}, {"at": {"t": "01/02/2024"}}, {"at": {"t": dt.time(9)}}):
        with refuses("t is a date"):
            sw.predictions(MODEL, **options)
    with refuses("plain number in the model"):
        sw.predictions(PLAIN, newdata=DATED)
    with refuses("cannot change by 10%"):
        sw.comparisons(MODEL, {"t": "10%"})


def test_a_date_without_a_zone_is_in_that_of_the_data():
    model = sw.fit(FORMULA, DATED.assign(t=DATED.t.dt.tz_localize("Asia/Tokyo")))
    expected = sw.predictions(PLAIN, newdata={"t": 10, "x": 0})
    for day in ("2024-03-11", "2024-03-10T15:00Z", pd.Timestamp("2024-03-10 16:00", tz="Europe/Paris")):
        assert_same(sw.predictions(model, newdata={"t": day, "x": 0}), expected, 1e-6)
        assert "t = 2024-03-11 " in sw.avg_predictions(model, at={"t": day}).explain().replace(",", " ")
    with refuses("no time zone"):
        sw.predictions(MODEL, at={"t": "2024-03-10T15:00Z"})


@pytest.mark.parametrize(
    ("how", "in_days", "label"),
    [
        (None, 1, "+1 day"),
        (dt.timedelta(weeks=1), 7, "+7 days"),
        (["2024-03-01", dt.date(2024, 4, 1)], [0, 31], "2024-04-01 - 2024-03-01"),
        ("iqr", "iqr", "2024-05-14 - 2024-03-26"),
    ],
)
def test_contrasts(how, in_days, label):
    result = sw.avg_comparisons(MODEL, {"t": how})
    assert_same(result, sw.avg_comparisons(PLAIN, {"t": in_days}), 1e-6)
    assert result["contrast"].to_list() == [label]


def test_other_questions():
    for ask in (sw.changes, lambda m: sw.avg_interactions(m, {"x": None, "t": "iqr"}), sw.max_slopes):
        assert_same(*(ask(sw.fit("y ~ t + x", data)) for data in (DATED, DAYS)), 1e-6)
    assert_same(sw.slopes(MODEL, newdata="mean"), sw.slopes(PLAIN, newdata="mean"), 1e-6)
    assert noted(
        sw.avg_predictions(MODEL, at={"t": "2025-01-01"}), "2025-01-01 lies outside the data, which run from 2024-03-01"
    )


def test_dates_in_a_formula():
    dated = "y ~ I(t >= '2024-04-01') + bs(t, knots=['2024-04-20']) + I(g == 'a')"
    plain = "y ~ I(t >= 31) + bs(t, knots=[50]) + I(g == 'a')"
    assert_same(sw.avg_comparisons(sw.fit(dated, DATED)), sw.avg_comparisons(sw.fit(plain, DAYS)), 1e-6)


def test_a_midpoint_is_a_date():
    result, days = sw.midpoint(MODEL, "t"), sw.midpoint(PLAIN, "t")
    for name in ("estimate", "conf_low", "conf_high"):
        day = dt.date(2024, 3, 1) + dt.timedelta(days=round(days[name][0]))
        assert result[f"{name}_date"][0] == day and str(day) in result.explain() and str(day) in repr(result)


def test_axes_show_dates(tmp_path):
    for figure in (
        sw.plot_predictions(MODEL, "t", points=True),
        sw.plot_slopes(MODEL, "x", "t"),
        sw.plot_curve(MODEL, "t", steps=30),
        sw.plot_interactions(MODEL, ["t", "x"], point="2024-04-01"),
    ):
        figure.draw_without_rendering()
        assert "May" in [tick.get_text() for tick in figure.axes[-1].get_xticklabels()]
    assert "2024-03-11" in [text.get_text() for text in sw.plot_predictions(MODEL, ["x", "t"]).legends[0].texts]
    assert "There is no figure" not in sw.report(MODEL, tmp_path / "r.html").read_text()


def test_command_line(tmp_path, run):
    DATED.to_csv(tmp_path / "d.csv")
    text = run("predictions", tmp_path / "d.csv", FORMULA, "--at", "t=2024-03-11,2024-04-01 12:00")[1]
    assert "2024-03-11" in text and "2024-04-01 12:00" in text


def test_a_pickled_model_keeps_its_dates():
    for data in (DATED, DATED.astype({"t": str})):
        model = pickle.loads(pickle.dumps(sw.fit(FORMULA, data)))
        assert_same(sw.avg_slopes(model, at={"t": "2024-03-11"}), sw.avg_slopes(PLAIN, at={"t": 10}), 1e-6)
        assert_same(sw.avg_slopes(model, "x", by="t"), sw.avg_slopes(PLAIN, "x", by="t"), 1e-6)


def test_observed_points_of_a_factor_lie_at_its_dates():
    figure = sw.plot_predictions(sw.fit("y ~ C(t)", DATED[DAYS.t % 10 == 5], "linear"), "t", points=True)
    assert np.ptp(figure.axes[0].get_xlim()) < 110


def test_dates_as_text_in_a_lazy_frame_never_become_dummies():
    with refuses("as text. Convert the column"):
        effects(pl.from_pandas(DATED.astype({"t": str})).lazy())


def test_a_missing_date_cannot_be_set():
    with refuses("cannot be NaT"):
        sw.predictions(MODEL, at={"t": pd.NaT})


def test_effects_are_per_day():
    text = sw.changes(MODEL, "t").explain()
    assert "higher by 1 day," in text and "higher by 28.902 days," in text and "Per day of t," in text
    with refuses("t is a date, so it cannot change by a percent"):
        sw.avg_slopes(MODEL, "t", slope="eyex")


def test_a_csv_gives_durations_in_days():
    model = sw.fit(FORMULA, DAYS.assign(t=pd.to_timedelta(DAYS.t, "D")))
    assert sw.avg_predictions(model, at={"t": "36:00:00"}).to_csv().splitlines()[1].startswith("1.5,")
