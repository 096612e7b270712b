"""Files as people really save them."""

import gzip
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import assert_same, refuses, table

import slopewise as sw

FORMULA = "y ~ x + g"
DATA = table(120)[["y", "x", "g", "z"]].round(4)
DATA.loc[[2, 7], "x"] = np.nan
CSV = DATA.to_csv(index=False, lineterminator="\n")
EXPECTED = sw.avg_slopes(sw.fit(FORMULA, DATA))
VARIANTS = {
    "plain": CSV,
    "semicolons and decimal commas": DATA.to_csv(index=False, sep=";", decimal=","),
    "semicolons and points": DATA.to_csv(index=False, sep=";"),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=","),
    "tabs": DATA.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "blank lines": "\n" + CSV.replace("\n", "\n\n") + ",,,\n",
    "title": "Survey, spring wave\n\n" + CSV,
    "title with a comma": "Survey, 1987\n" + DATA[["y", "x", "g"]].to_csv(index=False),
    "two unnamed columns": DATA.set_index(DATA.z.rename(None), append=True).to_csv(),
    "padded title": "Survey,,,\n,,,\n" + CSV,
    "separator hint": "sep=;\n" + DATA.to_csv(index=False, sep=";"),
    "spaces": CSV.replace(",", " , "),
    "spaces before quotes": DATA.to_csv(index=False, quoting=2).replace(",", ", "),
    "trailing separators": CSV.replace("\n", ",\n"),
    "row names": DATA.to_csv(),
    **{f"missing as {mark}": DATA.to_csv(index=False, na_rep=mark) for mark in ("NA", "N/A", ".", "#N/A")},
}


def effects(data):
    return sw.avg_slopes(sw.fit(FORMULA, data))


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_result_of_the_clean_file(save, name, stream):
    result = effects(sw.read(save(VARIANTS[name]), stream=stream))
    assert_same(result, EXPECTED)
    assert result["contrast"].equals(EXPECTED["contrast"]) and result.notes == EXPECTED.notes


def test_every_format(tmp_path, save):
    DATA.to_parquet(tmp_path / "d.parquet")
    DATA.to_excel(tmp_path / "d.xlsx", index=False, startrow=2)
    for ending in ("dta", "sav", "xport"):
        getattr(pyreadstat, f"write_{ending}")(DATA, str(tmp_path / f"d.{ending.replace('xport', 'xpt')}"))
    save(gzip.compress(CSV.encode()), "d.csv.gz")
    paths = list(tmp_path.iterdir())
    assert len(paths) == 6
    for path in paths:
        assert_same(effects(path), EXPECTED)


def test_standard_input(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert run("slopes", "-", FORMULA, "--format", "csv")[1] == EXPECTED.to_csv()


@pytest.mark.parametrize("stream", [False, True])
def test_a_stray_word_is_refused_with_its_row(save, stream):
    path = save(DATA.assign(x=DATA.x.astype(object).mask(DATA.index == 40, "unknown")).to_csv(index=False))
    with refuses(r"'x' should hold numbers, but row 41 \(line 42 .*'unknown'"):
        effects(sw.read(path, stream=stream))


def test_amounts_with_units_never_become_a_factor(save):
    with refuses("should hold numbers"):
        effects(save(DATA.assign(x=[f"${k}.50" for k in range(120)]).to_csv(index=False)))


def test_levels_that_differ_in_case_need_vouching_for(save):
    path = save(DATA.assign(g=DATA.g.mask((DATA.index > 90) & (DATA.g == "a"), "A")).to_csv(index=False))
    with refuses("'A' and 'a'"):
        effects(path)
    assert len(sw.avg_slopes(sw.fit("y ~ C(g)", path))) == 3


def test_other_encodings_must_be_named(save, run):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path = save(CSV.replace("z", "größe").encode(encoding))
        with refuses("--encoding"):
            effects(path)
        assert run("slopes", path, FORMULA, "--encoding", encoding, "--format", "csv")[1] == EXPECTED.to_csv()


def test_an_ambiguous_comma_must_be_settled(save):
    whole = DATA.assign(x=np.arange(1001, 1121), z=1)
    path = save(whole.assign(x=[f"{v:,}" for v in whole.x]).to_csv(index=False))
    with refuses("'1,001'.*--decimal"):
        effects(path)
    assert_same(effects(sw.read(path, decimal=".")), effects(whole))
    assert_same(effects(sw.read(path, decimal=",")), effects(whole.assign(x=whole.x / 1000)))


def test_broken_files_are_named(save, tmp_path):
    for pattern, path in {
        "Line 122 .* more cells": save(CSV + "1,0,5,a,2\n", "a.csv"),
        "is empty": save("", "b.csv"),
        "no rows": save("y,x,g\n", "c.csv"),
        "Several columns": save(CSV.replace(",z", ",x", 1), "d.csv"),
        "no file": tmp_path / "absent.csv",
        **{f"Cannot read .*{name}": save(CSV, name) for name in ("e.parquet", "e.xlsx", "e.dta", "e.csv.gz")},
    }.items():
        with refuses(pattern):
            effects(path)


def test_a_workbook_with_two_sheets_needs_a_choice(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        DATA.head(60).to_excel(book, sheet_name="pilot", index=False)
        DATA.to_excel(book, sheet_name="main", index=False)
    with refuses("'pilot', 'main'.*--sheet"):
        effects(path)
    for sheet in ("main", 2):
        assert_same(effects(sw.read(path, sheet=sheet)), EXPECTED)


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_labels_and_missing_codes(tmp_path, ending):
    coded = DATA.assign(g=DATA.g.map({"a": 1, "b": 2, "c": 3}), age=np.arange(120) % 9)
    missing = {"missing_user_values": {"x": ["a"]}} if ending == "dta" else {"missing_ranges": {"x": [-99.0]}}
    coded["x"] = coded.x.astype(object).fillna("a") if ending == "dta" else coded.x.fillna(-99.0)
    labels = {"g": {1: "low", 2: "mid", 3: "high"}, "age": {8: "8 or more"}, "y": {0: "Stayed", 1: "Left"}}
    path = tmp_path / f"data.{ending}"
    getattr(pyreadstat, f"write_{ending}")(
        coded, str(path), column_labels={"x": "Job satisfaction"}, variable_value_labels=labels, **missing
    )
    result = effects(path)
    assert_same(result, EXPECTED)
    assert result["contrast"].to_list() == ["dY/dX", "mid - low", "high - low"]
    assert "Per unit of Job satisfaction, the probability of y = Left" in result.explain()
    assert sw.plot_predictions(sw.fit(FORMULA, path), "x").axes[0].get_xlabel() == "Job satisfaction"
    assert sw.avg_slopes(sw.fit("y ~ age", path))["contrast"].to_list() == ["dY/dX"]
    assert sw.avg_predictions(sw.fit("g ~ z", path, "ordered_logit"))["outcome"].to_list() == ["low", "mid", "high"]


def test_a_list_in_one_column_settles_no_other_columns_comma(save):
    path = save(DATA.assign(x=[f"{v:,}" for v in range(1001, 1121)], z="1,2").to_csv(index=False))
    with refuses("--decimal"):
        effects(path)


def test_titles_in_workbooks_and_repeated_headers(tmp_path):
    for name, columns in {"titled": DATA.columns, "twice": ["y", "x", "g", "x"]}.items():
        with pd.ExcelWriter(tmp_path / f"{name}.xlsx", engine="xlsxwriter") as book:
            DATA.set_axis(columns, axis=1).assign(empty=None).to_excel(book, index=False, startrow=4, startcol=1)
            book.sheets["Sheet1"].write(2, 0, "Spring wave")
    assert_same(effects(tmp_path / "titled.xlsx"), EXPECTED)
    with refuses("Several columns"):
        effects(tmp_path / "twice.xlsx")


@pytest.mark.parametrize("stream", [False, True])
def test_parquet_keeps_the_order_that_pandas_declared(tmp_path, stream):
    DATA.assign(g=pd.Categorical(DATA.g, ["c", "a", "b"])).sort_values("x").to_parquet(
        tmp_path / "d.parquet", row_group_size=2
    )
    assert effects(sw.read(tmp_path / "d.parquet", stream=stream))["contrast"].to_list()[1:] == ["a - c", "b - c"]


def test_a_column_is_text_if_any_file_says_so(tmp_path):
    DATA.assign(g=None).to_csv(tmp_path / "a.csv")
    DATA.to_csv(tmp_path / "b.csv")
    assert_same(effects(f"{tmp_path}/*.csv"), EXPECTED)


def test_a_row_of_units_is_refused_even_though_it_is_incomplete(save):
    with refuses("'x' should hold numbers, but row 1 .*'kg'"):
        effects(save(CSV.replace("\n", "\n,kg,,m\n", 1)))
