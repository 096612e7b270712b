"""Tables, sentences, figures and the report."""

import contextlib
import csv
import html.parser
import io
import os
import re
import shutil
import subprocess

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import assert_same, column, fit, refuses, table

import slopewise as sw

HOSTILE = ["<script>", "50%_a&b", "$x^$", "[bold]", "=1+1", "_a|b\x1b[2J"]


@pytest.fixture(scope="module")
def hostile():
    data = table()
    return sw.fit("y ~ x * g", data.assign(g=np.array(HOSTILE)[data.firm % 6]))


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_model_reads_like_a_table_in_stata(model):
    text = repr(model)
    assert all(words in text for words in ("Event: y = 1", "N = 300", "Log likelihood", "AIC", "BIC", "Pseudo R²"))
    assert re.search(r"\ng\n  a +\(reference\)\n  b ", text)


def test_sentences_name_the_event_change_population_interval_and_what_is_held(model):
    result = sw.avg_comparisons(model, "b", at={"z": 2}, by="h", conf_level=0.9)
    first = result.to_polars().row(0, named=True)
    size = f"{abs(100 * first['estimate']):.1f}"
    for words in (
        "Among rows with h = u, at z = 2, with b = 1 rather than 0",
        "probability of y = 1",
        size,
        "percentage points",
        "90% CI",
        "300 rows",
        "held as observed",
    ):
        assert words in result.explain()
    assert not re.search("cause|leads to|increases|raises", result.explain())
    assert "percentage" not in sw.avg_slopes(model, type="link").explain()


def test_digits_follow_the_units(data):
    for scale in (1e-9, 1, 1e9):
        result = sw.avg_slopes(sw.fit("y ~ x", data.assign(x=data.x * scale)))
        cells = result.to_markdown().splitlines()[2].split(" | ")
        assert float(cells[2].replace(",", "")) == pytest.approx(result["estimate"][0], rel=5e-3)


def test_text_stays_text(hostile):
    result = sw.avg_predictions(hostile, "g")
    for page in map(Page, (result.to_html(), result._repr_html_(), hostile._repr_html_())):
        assert "script" not in page.tags and all(level in page.text for level in HOSTILE[:5])
    assert all(
        words in result.to_latex() for words in (r"50\%\_a\&b", r"\$x\textasciicircum{}\$", "{[}bold{]}", r"\toprule")
    )
    assert "<script>" not in result.to_markdown() and r"\_a\|b" in result.to_markdown()
    assert (
        all(level in repr(result) for level in HOSTILE[:5])
        and "\x1b" not in repr(result) + repr(hostile) + result.explain()
    )
    assert "'=1+1" in [row["g"] for row in csv.DictReader(io.StringIO(result.to_csv()))]
    for figure in (result.plot(), sw.plot_predictions(hostile, ["x", "g"]), sw.plot_slopes(hostile)):
        figure.savefig(io.BytesIO(), format="png")  # "$x^$" would fail here if it were read as mathematics
    assert len(sw.plot_predictions(hostile, ["x", "g"]).legends[0].get_texts()) == 6


def drawn_lines(figure):
    return [line for ax in figure.axes for line in ax.lines if len(line.get_xdata()) > 2]


def test_profiles_draw_exactly_the_numbers_and_leave_the_settings_alone(model):
    before, condition = dict(mpl.rcParams), ["x", "g", "b"]
    figure, result = sw.plot_predictions(model, condition), sw.plot_predictions(model, condition, draw=False)
    expected = result.to_polars().sort("b", "g", "x")["estimate"]
    np.testing.assert_array_equal(np.concatenate([line.get_ydata() for line in drawn_lines(figure)]), expected)
    assert_same(result, sw.avg_predictions(model, {"x": result["x"].unique(maintain_order=True), "g": None, "b": None}))
    assert (
        "y = 1" in figure.axes[0].get_ylabel() and figure.axes[0].yaxis.get_major_formatter().convert_to_pct(0.5) == 50
    )
    assert dict(mpl.rcParams) == before


def test_a_forest_keeps_each_label_with_its_number(model, data):
    ax = Figure().subplots()
    assert sw.plot_slopes(model, ["z", "g"], ax=ax) is ax.figure
    (points,) = drawn_lines(ax.figure)
    sd = float(f"{data.z.std():.2g}")
    names = [f"z: slope per {sd:g} (1 SD)", "g: b - a", "g: c - a"]
    assert [label.get_text() for label in ax.get_yticklabels()] == names
    assert list(points.get_ydata()) == [0, 1, 2]
    np.testing.assert_array_equal(points.get_xdata(), column(sw.avg_slopes(model, ["z", "g"])) * [sd, 1, 1])


def test_the_curve_marks_its_midpoint_and_steps(data):
    model = sw.fit("y ~ x", data)
    figure = sw.plot_curve(model, "x", steps=[-2, 0, 2])
    texts = [text.get_text() for text in figure.axes[0].texts]
    assert texts[:2] == [f"{100 * step:+.1f}" for step in np.diff(column(sw.avg_predictions(model, {"x": [-2, 0, 2]})))]
    assert figure.axes[1].lines[-1].get_xydata()[0] == pytest.approx(
        [column(sw.midpoint(model, "x"))[0], column(sw.max_slopes(model))[0]]
    )


@pytest.mark.parametrize("family", ["logit", "multinomial", "negbin", "loglinear"])
def test_every_result_has_a_picture(data, family):
    model = fit(family, data, "x * g + z + b")
    results = [
        model.coefficients(),
        sw.avg_predictions(model),
        sw.avg_predictions(model, by=["h", "g"]),
        sw.predictions(model),
        sw.predictions(model, newdata=sw.datagrid(model, x=range(3), g=["a", "b"])),
        sw.slopes(model, newdata="mean"),
        sw.slopes(model, "x"),
        sw.comparisons(model, "b", vcov=False),
        sw.changes(model),
        sw.percent_changes(model, by="h"),
        sw.interactions(model, ["x", "z"]),
        sw.avg_slopes(model, "x", at={"z": [1, 2, 3]}),
        sw.avg_slopes(model, hypothesis="sequential"),
    ]
    figures = [result.plot() for result in results]
    figures += [sw.plot_predictions(model, condition, points=True) for condition in ("g", ["x", "b"], ["x", "z"])]
    figures += [
        sw.plot_comparisons(model, "g", "x", comparison="ratio"),
        sw.plot_interactions(model, ["x", "b"]),
        sw.LogisticCurve(1, 0).plot(),
    ]
    for figure in figures:
        assert figure.axes[0].has_data() and any(ax.get_xlabel() for ax in figure.axes)


@pytest.mark.parametrize("family", ["logit", "ordered_logit", "negbin", "loglinear"])
def test_the_report_is_whole_and_its_code_runs(data, family, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data.to_csv("data.csv", sep=";")
    model = fit(family, sw.read("data.csv", separator=";"), "x * b + g", vcov="~firm")
    text = sw.report(model, "first.html", vcov=sw.Simulation(20, 1)).read_text()
    page = Page(text)
    assert re.findall("<h2.*>(.*)</h2>", text)[:6] == [
        "Findings",
        "Effects",
        "Profiles",
        "Interactions",
        "Coefficients",
        "Fit and calibration",
    ]
    assert page.tags.count("img") == 6 and all(link.startswith(("data:", "#")) for link in page.links)
    exec(page.text[page.text.index("import slopewise") :], {})
    assert repr(model) in capsys.readouterr().out
    assert Page((tmp_path / "report.html").read_text()).text == page.text


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs Chromium")
def test_the_report_fits_a_phone_in_a_browser(hostile, tmp_path):
    report = sw.report(hostile, tmp_path / "report.html").read_text()
    probe = """<script>onload = () => { const d = frames[0].document; document.body.textContent =
        `width ${d.documentElement.scrollWidth <= 360} images ${[...d.images].every(i => i.naturalWidth > 0)}` +
        ` scripts ${d.scripts.length}` }</script>"""
    (tmp_path / "phone.html").write_text(
        f'<meta charset="utf-8"><iframe width="360" srcdoc="{html.escape(report)}"></iframe>{probe}'
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0) + [
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
    ]
    done = subprocess.run(
        ["chromium", *flags, (tmp_path / "phone.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert "width true images true scripts 0" in done.stdout


def test_output_is_whole_or_absent_and_never_over_the_input(data, tmp_path, monkeypatch):
    data.to_csv(source := tmp_path / "data.csv")
    (tmp_path / "link.csv").symlink_to(source)
    model, before = sw.fit("y ~ x", source), source.read_text()
    for write in (lambda: sw.report(model, source), lambda: sw.avg_slopes(model).to_csv(tmp_path / "link.csv")):
        with refuses("is the data file"):
            write()
    (old := tmp_path / "old.csv").write_text("kept")

    def interrupted(path, *_, **__):
        path.touch()
        raise KeyboardInterrupt

    monkeypatch.setattr("pathlib.Path.write_text", interrupted)
    with contextlib.suppress(KeyboardInterrupt):
        sw.avg_slopes(model).to_csv(old)
    assert (source.read_text(), old.read_text(), len(list(tmp_path.iterdir()))) == (before, "kept", 3)
