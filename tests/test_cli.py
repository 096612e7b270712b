"""The command line."""

import json
import os
import select
import signal
import subprocess
import sys

import pytest

import slopewise as sw

PENGUINS = ("example:penguins", "sex ~ flipper_length_mm * species")
MODEL = sw.fit(*PENGUINS[::-1])
X = "flipper_length_mm"


def test_explain_is_about_one_screen_with_notes_apart(run):
    code, out, err = run("explain", *PENGUINS)
    assert code == 0 and len(out.splitlines()) < 50 and "Dropped 11" in err and "Dropped" not in out
    assert all(
        words in out
        for words in (
            "Event: sex = male",
            "Average marginal effects",
            "Odds ratio",
            "percentage points",
            "The change in",
        )
    )
    assert "steepest" in run("explain", PENGUINS[0], f"sex ~ {X}")[1]
    assert "Percent change" in run("explain", PENGUINS[0], f"log(body_mass_g) ~ {X}", "--family", "linear")[1]
    assert "linear - logit" in run("explain", *PENGUINS, "--compare", "linear,probit")[1]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("fit --exponentiate", lambda: MODEL.coefficients(True)),
        ("explain", lambda: sw.avg_slopes(MODEL)),
        (
            f"predictions --at {X}=180:182 --at species=Adelie,Gentoo",
            lambda: sw.avg_predictions(MODEL, {X: [180, 181, 182], "species": ["Adelie", "Gentoo"]}),
        ),
        (
            "predictions --variables species --hypothesis pairwise --multcomp holm",
            lambda: sw.hypotheses(sw.avg_predictions(MODEL, "species"), "pairwise", multcomp="holm"),
        ),
        (
            "predictions --rows --newdata balanced --type link",
            lambda: sw.predictions(MODEL, newdata="balanced", type="link"),
        ),
        (
            f"comparisons --variables {X}=180,190 species=pairwise --comparison ratio",
            lambda: sw.avg_comparisons(MODEL, {X: [180, 190], "species": "pairwise"}, comparison="ratio"),
        ),
        (
            "comparisons --variables species --joint",
            lambda: sw.hypotheses(sw.avg_comparisons(MODEL, "species"), joint=True),
        ),
        (
            "slopes --by island,year --vcov HC3 --conf-level 0.9",
            lambda: sw.avg_slopes(MODEL, by=["island", "year"], vcov="HC3", conf_level=0.9),
        ),
        ("slopes --vcov bootstrap --draws 20 --seed 3", lambda: sw.avg_slopes(MODEL, vcov=sw.Bootstrap(20, 3))),
        ("slopes --vcov ~year", lambda: sw.avg_slopes(MODEL, vcov="~year")),
        (f"interactions --variables {X},species", lambda: sw.avg_interactions(MODEL, [X, "species"])),
        ("changes --amounts +sd,range --centered", lambda: sw.changes(MODEL, amounts=["+sd", "range"], centered=True)),
    ],
)
def test_options_mirror_the_arguments(run, words, expected):
    command, *options = words.split()
    code, out, _ = run(command, *PENGUINS, *options, "--format", "json")
    assert code == 0 and json.loads(out) == expected().to_polars().to_dicts()


def test_coefficients_from_a_paper(run):
    words = ("coefficients", "Intercept=-2.67", "white=0.44", "--at", "white=0,1")
    assert all(figure in run(*words)[1] for figure in ("0.0648", "0.0971", "3.23 percentage points", "1.55 times"))
    assert [round(row["estimate"], 3) for row in json.loads(run(*words, "--format", "json")[1])] == [0.065, 0.097]


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")])
def test_plots_and_reports_are_written(run, tmp_path, name, start):
    assert run("plot", *PENGUINS, "--condition", f"{X},species", "-o", tmp_path / name)[0] == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["slopes", "absent.csv", "y ~ x"], "no file absent.csv"),
        (["slopes", PENGUINS[0], "sex ~ flipper"], "no column 'flipper'"),
        (["slopes", *PENGUINS, "--at", f"{X}=long"], "finite number"),
        (["slopes", *PENGUINS, "--at", f"{X}=1:1e12"], "limit is"),
        (["slopes", *PENGUINS, "--encoding", "klingon"], "--encoding"),
        (["interactions", *PENGUINS], "two different variables"),
        (["plot", *PENGUINS, "-o", "figure.bmp"], ".png"),
        (["report", *PENGUINS, "-o", "absent/report.html"], "does not exist"),
        (["coefficients", "x=1"], "--at x="),
    ],
)
def test_bad_input_exits_2_with_a_message(run, words, message):
    code, out, err = run(*words)
    assert (code, out) == (2, "") and message in err


def test_output_never_replaces_the_input(run, tmp_path, data):
    data.to_csv(path := tmp_path / "data.csv")
    before = path.read_bytes()
    assert [run(command, path, "y ~ x", "-o", path)[0] for command in ("report", "slopes")] == [2, 2]
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_long_run_shows_progress_and_stops_cleanly():
    screen, terminal = os.openpty()
    words = [sys.executable, "-m", "slopewise", "slopes", *PENGUINS, "--vcov", "bootstrap", "--draws", "100000"]
    environment, shown = {**os.environ, "TERM": "xterm"}, b""
    with subprocess.Popen(
        words, stderr=terminal, env=environment, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        for awaited in (b"bootstrap draws", b"interrupted"):
            while awaited not in shown and select.select([screen], [], [], 60)[0]:
                shown += os.read(screen, 4096)
            if awaited == b"bootstrap draws":
                process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and b"bootstrap draws" in shown and b"Traceback" not in shown
    os.close(screen)
    os.close(terminal)


def test_a_report_prints_every_note_that_it_holds(run, tmp_path):
    code, _, err = run("report", *PENGUINS, "--vcov", "CR1~year", "-o", tmp_path / "report.html")
    assert code == 0 and "Dropped 11" in err and "only 3 clusters" in err
