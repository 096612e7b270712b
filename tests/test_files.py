"""Files as people really save them."""

import gzip
import io
import pickle
import re
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from support import assert_same, refuses, table

import slopewise as sw
from slopewise.sources import cells, delimited, parquet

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


@pytest.fixture
def in_pieces(monkeypatch):
    """As if every file were long and wide."""
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 600)
    monkeypatch.setattr(delimited, "_PIECE_CHARACTERS", 700)
    monkeypatch.setattr(delimited, "MOST_HELD_COLUMNS", 1)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_that_result_when_columns_wait_on_disk(save, name, in_pieces):
    source = sw.read(path := save(VARIANTS[name]))
    path.write_text("gone")
    assert isinstance(source._cells, cells.StoredCells)
    assert_same(effects(source), EXPECTED)


def test_a_wide_file_is_parsed_only_where_it_is_used(save, in_pieces):
    remarks = np.resize(['two\nlines, "quoted"\n', "INCH", "plain"], len(DATA))
    text = DATA.assign(remark=remarks).to_csv(index=False).replace("INCH", '12" pipe')
    source = sw.read(save(text))
    model = sw.fit(FORMULA, source)
    assert sorted(source._cells._columns) == [0, 1, 2]
    assert sorted(sw.avg_slopes(model, "x", by="remark")["remark"]) == ['12" pipe', "plain", 'two\nlines, "quoted"']
    assert_same(effects(pickle.loads(pickle.dumps(source))), EXPECTED)
    with refuses("Line 122 .* more cells"):
        sw.read(save(CSV + "1,2,a,3,,4\n"))
    with refuses("hold a total"):
        effects(save(CSV + f"{DATA.y.sum()},{DATA.x.sum()},Total,{DATA.z.sum()}\n"))


def test_a_wide_parquet_file_is_decoded_only_where_it_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_HELD_BYTES", 0)
    wide = DATA.assign(**{f"^v{k}$": DATA.z + k for k in range(30)}, size=pd.Categorical(DATA.g, ["c", "a", "b"]))
    wide.to_parquet(path := tmp_path / "wide.parquet")
    source = sw.read(path)
    path.write_text("gone")
    assert_same(effects(source), EXPECTED)
    assert sorted(source._columns) == ["g", "x", "y"]
    assert sw.avg_slopes(sw.fit(FORMULA, source), "x", by="size")["size"].to_list() == ["c", "a", "b"]
    assert_same(effects(pickle.loads(pickle.dumps(source))), EXPECTED)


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


WIDE = table(600).assign(firm=np.arange(600) // 15, step=np.arange(600) % 12 + 1)
SPELLINGS = [lambda k: f"{k // 20 + 1}.{k % 20 + 1}", lambda k: f"8944501{k:013}", lambda k: f"{k % 9:0{k // 9 + 1}}"]


def slopes(formula, data, *args, **options):
    return sw.avg_slopes(sw.fit(formula, data, *args, **options))


def assert_same_firms(data):
    model, expected = (sw.fit("y ~ x", source, vcov="~firm") for source in (data, WIDE))
    assert_same(sw.avg_slopes(model), sw.avg_slopes(expected))
    assert sw.avg_predictions(model, by="firm").to_pandas().firm.nunique() == 40
    assert_same(*(sw.avg_slopes(sw.fit("z ~ x + C(firm)", source, "linear"), "x") for source in (data, WIDE)))


@pytest.mark.parametrize("spell", SPELLINGS)
def test_identifiers_are_read_as_written(save, tmp_path, spell):
    spelt = WIDE.assign(firm=WIDE.firm.map(spell))
    spelt.to_excel(tmp_path / "d.xlsx")
    path = save(spelt.to_csv(index=False))
    for data in (path, sw.read(path, stream=True), tmp_path / "d.xlsx"):
        assert_same_firms(data)


def test_long_identifiers_in_memory():
    long = [10**19 + k for k in WIDE.firm.tolist()]
    assert_same_firms(WIDE.assign(firm=[Decimal(k) for k in long]))
    assert_same_firms(WIDE.assign(firm=[Decimal(SPELLINGS[0](k)) for k in WIDE.firm]))
    assert_same_firms({**WIDE.to_dict("list"), "firm": long})
    for dtype in (pl.Int128, pl.Decimal(25, 0)):
        assert_same_firms(pl.from_pandas(WIDE).with_columns(firm=pl.Series(map(str, long)).cast(dtype)))


@pytest.mark.parametrize("form", ["{}", "{:.1f}", "{:.2f}"])
@pytest.mark.parametrize("unit", [1, 0.5])
def test_plain_numbers_are_numeric_levels(save, form, unit):
    data = WIDE.assign(step=WIDE.step * unit)
    path = save(data.assign(step=data.step.map(form.format)).to_csv())
    model, expected = (sw.fit("y ~ C(step) + x:step", source) for source in (path, data))
    assert sw.avg_predictions(model, "step")["step"].to_list() == [unit * k for k in range(1, 13)]
    assert_same(*(sw.predictions(m, newdata=sw.datagrid(m, step=3 * unit)) for m in (model, expected)))


def test_clusters_and_groups_in_two_spellings_are_refused():
    data = WIDE.assign(firm=[f"{'Ff'[row % 2]}irm{k}" for row, k in enumerate(WIDE.firm)])
    with refuses("letter case"):
        slopes("y ~ x", data, vcov="~firm")
    with refuses("letter case"):
        sw.avg_slopes(sw.fit("y ~ x", data), by="firm")


def test_totals_are_refused(save, tmp_path):
    rows = WIDE[["g", "count", "z"]].sort_values("g")

    def with_total(part, label):
        return pd.concat([part, pd.DataFrame([[label, part["count"].sum(), part.z.sum()]], columns=rows.columns)])

    subtotals = pd.concat([with_total(part, f"{g} Total") for g, part in rows.groupby("g")])
    total = with_total(rows, "Total")
    for data in (total, total[::-1], subtotals, subtotals[::-1], with_total(rows, None)):
        data.to_excel(tmp_path / "d.xlsx", index=False)
        for source in (data, pl.from_pandas(data), save(data.to_csv(index=False)), tmp_path / "d.xlsx"):
            with refuses("Total"):
                slopes("count ~ z", source, "linear")
    with refuses("Total"):
        slopes("count ~ z", sw.read(save(total.to_csv()), stream=True), "linear")
    assert sw.fit("count ~ z + g", with_total(rows, None), "linear").nobs == 600
    assert sw.fit("count ~ z + g", rows.replace({"g": {"c": "Total"}}), "linear").nobs == 600


def test_points_between_thousands(save, tmp_path):
    data = WIDE[["y"]].assign(rent=50 + 500 * WIDE.step)
    for mark, decimal in ((".", ","), (",", ".")):
        typed = data.assign(rent=[f"{v:,}".replace(",", mark) for v in data.rent])
        typed.to_excel(tmp_path / "d.xlsx", index=False)
        with refuses("--decimal"):
            slopes("y ~ rent", typed)
        for path in (save(typed.to_csv(index=False)), save(typed.to_csv(sep="\t"), "d.tsv"), tmp_path / "d.xlsx"):
            with refuses("--decimal"):
                slopes("y ~ rent", path)
            assert_same(slopes("y ~ rent", sw.read(path, decimal=decimal)), slopes("y ~ rent", data))
    eighths = data.assign(rent=np.resize([1.125, 2, 3.375], 600))
    assert_same(slopes("y ~ rent", save(eighths.to_csv(float_format="%g"))), slopes("y ~ rent", eighths))


@pytest.mark.parametrize("odd_span", [None, "."])
def test_a_workbook_keeps_its_numbers(tmp_path, odd_span):
    data = WIDE[["y"]].assign(tiny=WIDE.x * 1e-9, huge=WIDE.z * 1e20, eighths=WIDE.step + 0.125, span=WIDE.step / 8)
    data["hour"] = WIDE.step / 24
    with pd.ExcelWriter(path := tmp_path / "d.xlsx", engine="xlsxwriter") as book:
        data.to_excel(book, index=False)
        sheet = book.sheets["Sheet1"]
        sheet.set_column(4, 4, None, book.book.add_format({"num_format": "[h]:mm:ss"}))
        sheet.set_column(5, 5, None, book.book.add_format({"num_format": "hh:mm"}))
        sheet.write_row(1, 1, [".", ".", "1,125", odd_span])
    for name, first in {"tiny": 1, "huge": 1, "eighths": 0, "span": 1 if odd_span else 0, "hour": 0}.items():
        assert_same(slopes(f"y ~ {name}", sw.read(path, decimal=",")), slopes(f"y ~ {name}", data[first:]))
    assert sw.avg_predictions(sw.fit("y ~ hour", path), at={"hour": "09:00"})["hour"][0].hour == 9


@pytest.mark.parametrize("form", ["{}%", "${}", "{} kg", "{}kg", "{},50 €"])
def test_amounts_are_refused_with_a_cell(save, form):
    data = WIDE.assign(step=(WIDE.step % 3 + 1).map(form.format))
    for source in (data, save(data.to_csv())):
        with refuses(f"should hold numbers.*{re.escape(form.format('')[-1])}"):
            slopes("y ~ step", source)


@pytest.mark.parametrize(
    "levels", [["-", "+", "++"], ["10 mg", "20 mg", "placebo"], ["1st", "2nd", "3rd"], ["1 low", "2 mid", "3 high"]]
)
def test_ordinary_levels_are_left_alone(levels):
    assert len(slopes("y ~ step", WIDE.assign(step=np.resize(levels, 600)))) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_codes_for_missing_values(save, stream):
    for name in ("g", "b"):
        path = save(WIDE.assign(**{name: WIDE[name].astype(object).mask(WIDE.step == 1, "-")}).to_csv())
        with refuses("'-'.*--na"):
            slopes(f"y ~ {name}", sw.read(path, stream=stream))
        assert sw.fit(f"y ~ {name}", sw.read(path, na="-", stream=stream)).nobs == 550
    path = save(WIDE.assign(x=WIDE.x.mask(WIDE.step == 1, -99)).to_csv())
    assert sw.fit("y ~ x", sw.read(path, na=[-99], stream=stream)).nobs == 550


def test_north_america(save):
    data = WIDE[["y", "x"]].assign(region=np.resize(["AS", "EU", "NA"], 600))
    assert sw.fit("y ~ region", save(data.to_csv(quoting=2))).nobs == 600
    assert sw.fit("y ~ region", save(data.to_csv(quoting=2).replace('"NA"', "NA"))).nobs == 400
    path = save(data.to_csv())
    with refuses("holds NA among codes.*--na"):
        sw.fit("y ~ region", path)
    assert [sw.fit("y ~ region", sw.read(path, na=na)).nobs for na in ("", [], "NA")] == [600, 600, 400]
    assert_same(effects(save(DATA.to_csv(quoting=1, na_rep="NA"))), EXPECTED)


@pytest.mark.parametrize("stream", [False, True])
def test_a_file_that_quotes_its_missing_values(save, stream):
    data = WIDE[["y", "x"]].assign(sex=np.resize(["female", "male", None], 600), code=np.resize(["EU", "NA"], 600))
    path = save(data.assign(x=data.x.mask(data.index == 5)).to_csv(quoting=1, na_rep="NA"))
    assert sw.fit("y ~ sex", sw.read(path, stream=stream)).nobs == 400
    with refuses("holds NA among codes.*--na"):
        sw.fit("y ~ code", sw.read(path, stream=stream))


def test_labelled_scales_are_their_codes_where_numbers_are_needed(tmp_path):
    data = WIDE.assign(step=WIDE.step * 2, answer=2 - WIDE.y)[["y", "x", "step", "answer"]]
    labels = {"step": {k: f"Größe {k}" for k in range(2, 25, 2)}, "answer": {1: "1. yes", 2: "2. no"}}
    data.to_stata(tmp_path / "d.dta", value_labels=labels)
    source = sw.read(tmp_path / "d.dta", encoding="latin-1")
    for formula, family in {"y ~ log(step)": "logit", "y ~ step + I(step**2)": "logit", "step ~ x": "poisson"}.items():
        assert_same(slopes(formula, source, family), slopes(formula, data, family))
    assert_same(slopes("y ~ step + I(step > 9):x", source), slopes("y ~ C(step) + I(step > 9):x", data))
    assert_same(slopes("answer ~ x", source), slopes("y ~ x", data))
    assert slopes("y ~ step", source)["contrast"][0] == "Größe 4 - Größe 2"
    assert sw.fit("y ~ step", sw.read(tmp_path / "d.dta", na=24)).nobs == 550


@pytest.mark.parametrize("stream", [False, True])
def test_inch_marks(save, stream):
    notes = np.resize(['12" pipe', '"a, ""NA"" b"', "5'10\"", "plain", '"two\nlines, 3"" wide"'], 120)
    head, *lines = CSV.splitlines()
    text = "\n".join([f"note,{head}", *(f"{note},{line}" for note, line in zip(notes, lines, strict=True))])
    model = sw.fit(FORMULA, sw.read(save(text), stream=stream))
    assert_same(sw.avg_slopes(model), EXPECTED)
    assert {'12" pipe', 'a, "NA" b'} < set(sw.avg_slopes(model, "x", by="note")["note"])


def test_zip_feather_and_what_is_not_read(tmp_path, save):
    DATA.to_csv(tmp_path / "d.csv.zip")
    DATA.to_feather(tmp_path / "d.feather")
    for name in ("d.csv.zip", "d.feather"):
        assert_same(effects(tmp_path / name), EXPECTED)
    with zipfile.ZipFile(tmp_path / "d.csv.zip", "a") as archive:
        archive.writestr("other.csv", CSV)
    with refuses("Zip archive of d.csv, other.csv"):
        effects(tmp_path / "d.csv.zip")
    for name, cause in {
        "e.zip": "not a zip",
        "e.feather": "as Feather",
        "e.rds": "does not read",
        "e.xz": "Unpack",
    }.items():
        with refuses(cause):
            effects(save(CSV, name))


@pytest.mark.parametrize("twin", ["Zu\u0308rich Nord", "Zürich Nord.", "Zürich  Nord", "\uff3aürich Nord"])
def test_levels_that_only_look_different_are_refused(twin):
    with refuses("differ only in"):
        effects(DATA.assign(g=np.resize(["Bern", "Zürich Nord", twin], 120)))


def test_a_row_that_repeats_its_neighbour_is_no_subtotal():
    data = WIDE.assign(h=WIDE.h.mask(WIDE.index == 598, "all other"), wave=2024)
    assert sw.fit("y ~ x", data).nobs == 600
