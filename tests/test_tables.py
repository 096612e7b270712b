"""The regression table, labels, and Word."""

import pickle
import re
import shutil
import subprocess

import docx
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from support import assert_same, refuses

import slopewise as sw

LABELS = {"y": "conversion", "x": "Income", "g": ("Region", {"a": "North", "b": "South", "c": "West"})}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(1), 600
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "d": rng.integers(0, 2, n)})
    eta = frame.x + (frame.g == "b") - 0.5 * frame.d
    return frame.assign(
        y=(eta + rng.logistic(size=n) > 0) * 1,
        count=rng.poisson(np.exp(eta / 3 + 1)) * (rng.random(n) < 0.7),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        state=np.arange(n) % 15,
    )


def rows(table, tmp_path, **options):
    """As Word has them."""
    (found,) = docx.Document(table.to_docx(tmp_path / "t.docx", **options)).tables
    return [[cell.text.replace("−", "-") for cell in row.cells] for row in found.rows]


def row(lines, name, below=0):
    return lines[[line[0] for line in lines].index(name) + below][1:]


def test_numbers_are_those_of_statsmodels(data, tmp_path):
    small, large = smf.logit("y ~ x", data[:400]).fit(disp=0), smf.logit("y ~ x + g", data).fit(disp=0)
    lines = rows(sw.table([small, sw.fit("y ~ x + g", data)], "coefficients"), tmp_path)
    assert lines[0] == ["", "(1)", "(2)"] and row(lines, "N") == ["400", "600"]
    assert row(lines, "x") == [f"{fit.params['x']:.3f}***" for fit in (small, large)]
    assert row(lines, "x", 1) == [f"({fit.bse['x']:.3f})" for fit in (small, large)]
    assert row(lines, "a") == ["", "ref."] and row(lines, "AIC") == [f"{fit.aic:.1f}" for fit in (small, large)]
    lines, (low, high) = rows(sw.table([large], "odds_ratios", stars=False), tmp_path), large.conf_int().loc["x"]
    assert row(lines, "x") == [f"{np.exp(large.params['x']):.3f}"]
    assert row(lines, "x", 1) == [f"[{np.exp(low):.3f}, {np.exp(high):.3f}]"]
    lines, effect = rows(sw.table(small, uncertainty="p_values"), tmp_path), small.get_margeff().margeff[0]
    assert row(lines, "x") == [f"{effect:.3f}***"] and row(lines, "x", 1) == ["(<0.001)"]


def test_each_column_has_its_own_reference_and_small_effects_keep_digits(data, tmp_path):
    data = data.assign(x=data.x * 1000)
    models = [sw.fit(f"y ~ x + {term}", data) for term in ("g", "C(g, Treatment('b'))")]
    lines = rows(sw.table(models, stars=False), tmp_path)
    assert row(lines, "a") == ["ref.", "-" + row(lines, "b")[0]] and row(lines, "b")[1] == "ref."
    assert float(row(lines, "x")[0]) == pytest.approx(sw.avg_slopes(models[0], "x")["estimate"][0], rel=0.05)


@pytest.mark.parametrize("show", ["effects", "coefficients"])
def test_big_factors_and_unchosen_variables_become_rows_at_the_foot(data, tmp_path, show):
    models = {"A": [sw.fit("y ~ 1", data), sw.fit("y ~ x", data)], "B": sw.fit("y ~ x + d + g + C(state)", data)}
    lines = rows(sw.table(models, show, variables=["d", "x"]), tmp_path)
    assert [line[0] for line in lines if line[0]][:2] == ["d", "x"] and lines[0][1:3] == ["A", "A"]
    assert row(lines, "State effects") == row(lines, "Other controls") == ["No", "No", "Yes"]
    assert row(rows(sw.table(models, show, variables="state"), tmp_path), "14")[2]


def test_outcomes_are_columns_and_equations_are_panels(data, tmp_path):
    multinomial = sw.fit("grade ~ x", data, "multinomial", labels={"grade": {0: "Low", 1: "Mid", 2: "High"}})
    lines = rows(sw.table(multinomial, stars=False), tmp_path)
    assert lines[0] == ["", "Low", "Mid", "High"]
    assert row(lines, "x") == [f"{value:.3f}" for value in sw.avg_slopes(multinomial)["estimate"]]
    models = [sw.fit("count ~ x", data, family) for family in ("poisson", "zero_inflated_poisson")]
    lines = rows(sw.table(models, "coefficients", stars=False), tmp_path)
    _, count, _, zero = models[1].coefficients()["estimate"]
    assert row(lines, "x")[1] == f"{count:.3f}" and row(lines, "Zero equation", 1) == ["", f"{zero:.3f}"]
    assert row(lines, "Model")[0] == "Poisson" and "Ratios of means" in repr(sw.table(models[0], "odds_ratios"))
    free = sw.fit("grade ~ x + d", data, "ordered_logit", order=[0, 1, 2], nonparallel=True)
    assert repr(sw.table(free, "coefficients")).count("At the cut") == 2


def test_results_stand_beside_each_other(data, tmp_path):
    model = sw.fit("y ~ x + g", data, labels=LABELS)
    results = {"One": sw.avg_comparisons(model, {"x": 1}), "Two": sw.avg_comparisons(model, {"x": 2})}
    lines = rows(sw.table(results), tmp_path)
    assert row(lines, "+1")[1] == row(lines, "+2")[0] == "" and row(lines, "+1")[0] and row(lines, "+2")[1]
    assert "*" not in repr(sw.table(sw.avg_predictions(model, by="g")))
    unsure = sw.avg_comparisons(sw.fit("d ~ x", data), "x", comparison="nnt")
    assert "to infinity to -" in repr(sw.table(unsure))
    assert "d == 1" in repr(sw.table(model, where="d == 1"))
    compared = sw.compare_models({"logit": model, "linear": sw.fit("y ~ x + g", data, "linear")})
    assert rows(sw.table(compared), tmp_path)[0] == ["", "logit", "linear"]


def test_bad_requests_are_refused(data, tmp_path):
    model = sw.fit("y ~ x + g", data)
    for pattern, ask in {
        "Did you mean 'odds_ratios'": lambda: sw.table(model, "odds_ratio"),
        "no variable or term 'd'": lambda: sw.table(model, variables="d"),
        "has no odds ratios": lambda: sw.table(sw.fit("y ~ x", data, "probit"), "odds_ratios"),
        "for each row": lambda: sw.table(sw.slopes(model)),
        "nothing to put": lambda: sw.table([]),
        "applies to show='effects'": lambda: sw.table(model, "coefficients", vcov="robust"),
        "Did you mean 'state'": lambda: sw.fit("y ~ x", data, labels={"stat": "State"}),
        "no level of g 'z'": lambda: sw.fit("y ~ g", data, labels={"g": {"z": "East"}}),
        "both be called": lambda: sw.fit("y ~ g", data, labels={"g": {"a": "East", "b": "East"}}),
        "End the name in .docx": lambda: model.to_docx(tmp_path / "model.csv"),
    }.items():
        with refuses(pattern):
            ask()
    assert not list(tmp_path.iterdir())


def test_labels_show_everywhere_but_in_data_frames(data, tmp_path):
    model, plain = (sw.fit("y ~ x * g + I(x**2)", data, labels=labels) for labels in (LABELS, None))
    effects = sw.avg_slopes(pickle.loads(pickle.dumps(model)))
    assert_same(effects, sw.avg_slopes(plain))
    assert effects.to_csv() == sw.avg_slopes(plain).to_csv()
    assert "With Region = South rather than North, the probability of conversion is" in effects.explain()
    assert "Region: South - North" in [tick.get_text() for tick in effects.plot().axes[0].get_yticklabels()]
    legend = sw.plot_predictions(model, ["x", "g"]).findobj(lambda artist: hasattr(artist, "get_text"))
    assert {"Income", "Region", "West"} <= {text.get_text() for text in legend}
    by_region = sw.avg_predictions(model, by="g")
    for shown in (model.coefficients(), by_region, sw.hypotheses(by_region, "reference"), sw.table(model)):
        assert "South" in repr(shown) and not re.search(r"\b[xgb]\b", repr(shown))
    assert all(words in repr(model) for words in ("Event: conversion", "Income²", "Income × Region", "North"))
    assert "What predicts conversion<" in sw.report(model, tmp_path / "r.html").read_text(encoding="utf-8")
    again = eval(model.recipe, {"sw": sw, "data": data})
    assert repr(again) == repr(model)


def test_labels_of_events_subgroups_and_foreign_fits(data):
    named = data.assign(y=np.where(data.y, "dead", "alive"), d=data.d == 1)
    model = sw.fit("y ~ d + g", named, where="g != 'c'", labels={**LABELS, "y": {"dead": "death"}, "d": {True: "Drug"}})
    assert re.search("With d = Drug rather than .*probability of death", sw.avg_slopes(model, "d").explain())
    estimator = LogisticRegression().fit(data[["x"]], data.y)
    for foreign in (
        sw.from_statsmodels(smf.logit("y ~ x", data).fit(disp=0), labels=LABELS),
        sw.from_sklearn(estimator, data[["x"]], data.y, labels={"x": "Income", "y": {1: "conversion"}}),
    ):
        assert "Per unit of Income, the probability of conversion" in sw.avg_slopes(foreign).explain()


def test_text_stays_text_in_every_format(data, tmp_path):
    text = "<b>&50%_$\\x{}|*"
    model = sw.fit("y ~ x + g", data, labels={"x": text, "g": {"a": "\x00\uffff"}})
    table = sw.table({text: [model, model]}, title=text, notes=text)
    assert row(rows(table, tmp_path), text)[0].endswith("***") and "<b>" not in table.to_html() + table.to_markdown()
    assert (
        len({len(re.findall(r"(?<!\\)\|", line)) for line in table.to_markdown().splitlines() if line[:1] == "|"}) == 1
    )
    if shutil.which("pdflatex"):
        body = sw.table({text: [model, model]}, title=text, notes=text).to_latex().replace("\uffff", "")
        document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "t.tex").write_text(document, encoding="utf-8")
        subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)


def test_the_command_line_writes_word(run, tmp_path):
    data, formulas = "example:penguins", ("sex ~ body_mass_g", "sex ~ body_mass_g + species")
    shared = ("--label", "species[Gentoo]=P. papua", "--title", "Table 1", "-o", str(tmp_path / "t.docx"))
    for words in (("table", data, *formulas), *((command, data, formulas[1]) for command in ("fit", "slopes"))):
        assert run(*words, *shared)[0] == 0
        document = docx.Document(tmp_path / "t.docx")
        assert document.paragraphs[0].text == "Table 1"
        assert any("P. papua" in cell.text for line in document.tables[0].rows for cell in line.cells)
    code, out, _ = run("table", data, *formulas, "--names", "Crude,Adjusted", "--show", "odds_ratios")
    assert code == 0 and "Adjusted" in out and "Odds ratios" in out
    assert run("table", data, *formulas, "--format", "csv")[0] == 2


def test_labels_reach_attributable_fractions_and_compared_errors(data):
    labels = {"g": {"a": "Alpha"}, "state": "Employer"}
    logit, probit = (sw.fit("y ~ x + g", data, name, vcov="~state", labels=labels) for name in ("logit", "probit"))
    assert "with g = Alpha in every row" in sw.avg_comparisons(logit, "g", comparison="attributable").explain()
    assert "Employer" in repr(sw.compare_models({"logit": logit, "probit": probit}, "x"))
