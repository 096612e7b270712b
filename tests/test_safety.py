"""Nothing is lost, and nothing leaks."""

import copy
import json
import multiprocessing
import os
import pickle
import shlex
import shutil
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression
from support import assert_same, refuses

import slopewise as sw
from slopewise.present import exports, latex

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs forks, modes and a POSIX shell")
COMMAND = f"{shlex.quote(sys.executable)} -m slopewise"
PENGUINS = "example:penguins 'sex ~ species'"
SECRET = 1234.56789


@pytest.fixture
def private(data):
    """The first row is dropped."""
    data.loc[0, ["x", "z", "g"]] = np.nan, SECRET, "dropped-level"
    return data.assign(remark="private-remark", salary=SECRET)


def assert_discreet(thing):
    pickled = pickle.dumps(thing)
    for secret in (b"private-remark", np.float64(SECRET).tobytes(), str(SECRET).encode()):
        assert secret not in pickled
    return pickle.loads(pickled)


def saved(path, write):
    write(path)
    return path


TABLES = {
    "pandas": lambda data, _: data,
    "polars": lambda data, _: pl.from_pandas(data),
    "arrow": lambda data, _: pa.Table.from_pandas(data),
    "dict": lambda data, _: data.to_dict("list"),
    "csv": lambda data, folder: saved(folder / "a.csv", data.to_csv),
    "stata": lambda data, folder: saved(folder / "a.dta", data.to_stata),
    "streamed csv": lambda data, folder: sw.read(saved(folder / "a.csv", data.to_csv), stream=True),
    "streamed parquet": lambda data, folder: sw.read(saved(folder / "a.pq", data.to_parquet), stream=True),
    "lazy": lambda data, _: pl.from_pandas(data[1:]).lazy(),
    "dask": lambda data, _: dd.from_pandas(data[1:], 2),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_pickle_holds_only_what_the_fit_used(private, tmp_path, kind):
    model = sw.fit("y ~ x + z + g + C(b)", TABLES[kind](private, tmp_path), sample_weights="pw", vcov="~firm")
    by_remark = sw.avg_slopes(model, "x", by="remark")
    back = assert_discreet(assert_discreet(model))
    assert b"dropped-level" not in pickle.dumps(model)
    for options in ({"by": "g", "vcov": "unconditional"}, {"by": "b", "wts": "pw", "vcov": "~firm"}):
        assert_same(sw.avg_slopes(back, "x", **options), sw.avg_slopes(model, "x", **options))
    for options in ({"by": "h"}, {"wts": "fw"}, {"vcov": "~year"}):
        with refuses("a pickled model keeps only"):
            sw.avg_slopes(back, **options)
    for copied in (copy.copy(model), copy.deepcopy(model)):
        assert_same(sw.avg_slopes(copied, "x", by="remark"), by_remark)


def test_pickled_results_and_foreign_fits_hold_no_other_column(private):
    model = sw.fit("y ~ x * z", private)
    for result in (sw.slopes(model), sw.predictions(model), sw.avg_interactions(model, ["x", "z"])):
        assert_same(assert_discreet(result), result)
    rows = private[1:]
    clustered = smf.logit("y ~ x + g", rows).fit(disp=0, cov_type="cluster", cov_kwds={"groups": rows.firm})
    linear = LinearRegression().fit(rows[["x"]], rows.amount)
    for model in (sw.from_statsmodels(clustered), sw.from_sklearn(linear, rows[["x"]], rows.amount)):
        assert_same(*(sw.avg_slopes(one, vcov="unconditional") for one in (assert_discreet(model), model)))


def shell(line, folder):
    return subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True, timeout=60)


@posix
@pytest.mark.parametrize(
    ("words", "name"), [("slopes", "a.csv"), ("slopes --rows", "a.parquet"), ("plot", "a.svg"), ("report", "a.html")]
)
def test_output_never_replaces_standard_input(data, tmp_path, words, name):
    (tmp_path / name).write_text(text := data.to_csv())
    done = shell(f"{COMMAND} {words} - 'y ~ x' -o {name} < {name}", tmp_path)
    assert done.returncode == 2 and "is standard input" in done.stderr and (tmp_path / name).read_text() == text


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(model, tmp_path, mode):
    (path := tmp_path / "out").touch()
    path.chmod(mode)
    for write in (sw.avg_slopes(model).to_csv, lambda path: sw.sink_rows(path, sw.predictions, model)):
        write(path)
        assert path.stat().st_size and path.stat().st_mode & 0o777 == mode


@posix
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_full_disk_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    done = shell(f"ulimit -f 2; {COMMAND} slopes example:penguins 'sex ~ body_mass_g' --rows -o {name}", tmp_path)
    assert done.returncode == 2 and done.stderr.startswith("slopewise: Cannot write")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"slopes {PENGUINS} > /dev/full", "No space left"),
        ("--help > /dev/full", "No space left"),
        (f"slopes {PENGUINS} --rows >&-", "output is closed"),
        ("slopes - 'y ~ x' <&-", "input is closed"),
    ],
)
def test_a_full_or_closed_stream_gives_one_line(tmp_path, words, message):
    done = shell(f"{COMMAND} {words}", tmp_path)
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("errors", ["2>&-", "2>/dev/full"])
def test_notes_with_nowhere_to_go_leave_the_result_alone(tmp_path, errors):
    if errors == "2>&-" and np.__version__.startswith("2.0.0"):
        pytest.skip("that NumPy cannot be imported without a standard error")
    done = shell(f"{COMMAND} slopes {PENGUINS} --format json {errors}", tmp_path)
    assert done.returncode == 0 and len(json.loads(done.stdout)) == 2


@posix
def test_an_interrupt_during_imports_gives_one_line():
    script = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "numpy" and signal.raise_signal(signal.SIGINT))
runpy.run_module("slopewise", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "slopewise: interrupted.\n")


def count_rows(formula, data):
    try:
        return sw.fit(formula, data).nobs
    except sw.SlopewiseError as error:
        return str(error)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_answers_or_names_spawn(data):
    penguins = ("sex ~ species", "example:penguins")
    assert count_rows(*penguins) == 333
    jobs = [penguins, ("y ~ x + g", data), ("y ~ absent", data)]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        from_file, from_pandas, mistaken = pool.starmap_async(count_rows, jobs).get(30)
    assert "spawn" in from_file and from_pandas == 300 and "no column" in mistaken


@posix
def test_a_fork_before_any_use_of_polars_is_left_alone():
    script = """
import multiprocessing, slopewise as sw
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(sw.fit, ("sex ~ species", "example:penguins")).nobs)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stdout == b"333\n"


LEVELS = ["≥65", "≤65", "α", "Α", "A", "中", "文", "[U+4E2D]", "😀", "Жук", "ą", "é", "a--b", "a---b", "a–b", '"', "«»"]


@pytest.fixture
def labelled(data):
    data.loc[0, "y"] = np.nan
    data = data.assign(**{"年齢": np.resize(LEVELS, len(data))}).rename(columns={"y": "β_%"})
    return sw.avg_predictions(sw.fit("`β_%` ~ C(`年齢`)", data, vcov="HC1"), "年齢")


def test_title_errors_and_notes_travel_with_a_table(labelled):
    for text in (labelled.to_markdown(), labelled.to_latex()):
        assert all(words in text for words in ("Predicted probability", "Standard errors: HC1", "Note: Dropped 1 of"))


def test_different_characters_stay_different_in_latex():
    marks = [chr(code) for code in range(32, 0x3000)]
    assert len(set(map(latex.latex_text, marks))) == len(marks)


@pytest.mark.skipif(not os.environ.get("CI") and not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone(labelled, tmp_path):
    labelled.to_latex(tmp_path / "table.tex")
    every = "\\par\n".join(latex.latex_text(chr(code) * 2) for code in (*range(0x2300), 0xFEFF, 0xFFFD))
    body = rf"\input{{table}}\begin{{table}}\centering\input{{table}}\end{{table}}\par {every}"
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input=b"", capture_output=True)
    assert done.returncode == 0, done.stdout[-1000:]
    assert b"Missing character" not in (tmp_path / "paper.log").read_bytes()


def test_json_keeps_infinities_and_text():
    table = pl.DataFrame({"Infinity": ['"Infinity\\', "-Infinity", None], "estimate": [np.inf, -np.inf, None]})
    assert json.loads(exports.json_rows(table), parse_constant=pytest.fail) == table.to_dicts()
