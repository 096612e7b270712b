"""How the text of one file spells numbers and missing values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

MISSING = ("", "NA", "N/A", "n/a", "#N/A", ".", "NaN", "nan", "NULL", "null", "<NA>")
QUOTED_NA = "\x1aNA"  # stands for "NA" in quotes, which the CSV reader would not tell from NA
_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}([, \x{a0}\x{202f}'’]\d{3})+(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}([. \x{a0}\x{202f}'’]\d{3})+(,\d*)?$",
}
_THOUSANDS_OR_DECIMAL = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SURE = {
    ".": r"^[-+]?[\d,]*\.\d+([eE][-+]?\d+)?$",
    ",": r"^[-+]?(\d*|\d{1,3}([. \x{a0}\x{202f}]\d{3})+),\d+([eE][-+]?\d+)?$",
}
_REGIONS = ("EU", "EMEA", "APAC", "LATAM")


def with_points(text: pl.Series, decimal: str) -> pl.Series:
    """Numbers as Python spells them: a decimal point, and no marks between thousands."""
    other = "," if decimal == "." else "."
    text = text.str.replace("\u2212", "-", literal=True)
    ungrouped = text.str.replace_all(rf"[{other} \x{{a0}}\x{{202f}}'’]", "")
    text = ungrouped.zip_with(text.str.contains(_GROUPED[decimal]).fill_null(False), text)
    if decimal == ",":
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return text


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Null for what is not a number."""
    if decimal == ".":
        head = text.head(100)
        may_be_whole = head.cast(pl.Int64, strict=False).null_count() == head.null_count()
        for dtype in (pl.Int64, pl.Float64) if may_be_whole else (pl.Float64,):
            quick = text.cast(dtype, strict=False)
            if quick.null_count() == text.null_count():
                return quick
    return with_points(text, decimal).cast(pl.Float64, strict=False)


def find_decimal(frame: pl.DataFrame) -> dict[str, bool]:
    """For each mark, whether some cell shows beyond doubt that it is the decimal mark."""
    cells = pl.concat([column.head(1000).alias("") for column in frame]).str.strip_chars().drop_nulls()
    sure = cells.filter(~cells.str.contains(_THOUSANDS_OR_DECIMAL))
    return {mark: bool(sure.str.contains(pattern).any()) for mark, pattern in _SURE.items()}


def _points_mark_thousands(marked: pl.Series, others: pl.Series) -> bool:
    """550 beside 1.050: what writes three decimals writes them in every cell, and what drops zeros drops that one."""
    whole = others.cast(pl.Float64, strict=False).abs()
    whole = whole.filter(whole > 0)
    if whole.is_empty() or (whole >= 1000).any():
        return False
    return bool(marked.str.ends_with("0").any() or (whole >= 100).sum() > len(whole) / 2)


@dataclass(frozen=True)
class Dialect:
    origin: str
    first_line: int
    decimal: str
    doubtful: str  # the marks for which 1,234 or 1.234 could be read two ways
    na: tuple[str, ...] | None = None  # the user's own codes for missing values
    quotes_codes: bool = False  # then a bare NA is no code

    @staticmethod
    def marks(frame: pl.DataFrame, separator: str, decimal: str | None) -> tuple[str, str]:
        """The decimal mark of a text file, and the doubtful marks."""
        if decimal:
            return decimal, ""
        seen = find_decimal(frame)
        # Between commas, a quoted "1,2" is as likely a list, and says nothing about other columns.
        if seen["."] != seen[","] and (seen["."] or separator != ","):
            return "." if seen["."] else ",", ""
        return ".", ".," if separator == ";" else ","

    @property
    def missing(self) -> list[str]:
        if self.na is None:
            return list(MISSING)
        with_zeros = [
            f"{code}{self.decimal}{'0' * n}" for code in self.na if code.lstrip("-").isdigit() for n in range(1, 7)
        ]
        return ["", *self.na, *with_zeros, *([QUOTED_NA] if "NA" in self.na else [])]

    def decimal_of(self, column: pl.Series) -> str:
        """Where the file leaves the mark in doubt, a column's own cells may settle it."""
        return "," if self.doubtful and find_decimal(column.to_frame()) == {".": False, ",": True} else self.decimal

    def doubtful_row(self, text: pl.Series, marks: str) -> tuple[int, str] | None:
        """The first cell in which one of `marks` could be for decimals or for thousands, and that mark."""
        for mark in marks if self.doubtful else "":
            is_marked = text.str.contains(mark, literal=True).fill_null(False)
            marked = text.filter(is_marked)
            if marked.is_empty() or not marked.str.contains(_THOUSANDS_OR_DECIMAL).all():
                continue
            if mark in self.doubtful or _points_mark_thousands(marked, text.filter(~is_marked)):
                return int(is_marked.arg_true()[0]), mark
        return None

    def na_may_be_a_code(self, levels: Sequence[object]) -> bool:
        """Beside these, NA could be North America or Namibia."""
        if self.na is not None or self.quotes_codes or not levels:
            return False
        return all(re.fullmatch("[A-Z]{2}", str(level)) for level in levels) or any(r in levels for r in _REGIONS)
