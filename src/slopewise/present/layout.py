"""A result as a grid of text with a title, which every format then draws in its own way."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from slopewise.estimates.meaning import Meaning
from slopewise.estimates.result import DATED, RESERVED, Result
from slopewise.present import impact, numerals, random
from slopewise.present.numerals import NULL, capital, label, number

_MOST_ROWS, _END_ROWS = 80, 8
_ON_ESTIMATE_SCALE = ("estimate", "std_error", "conf_low", "conf_high", "approximate", "naive")
_PREDICTIONS = ("predicted", "predicted_lo", "predicted_hi")
_HEADERS = {
    "term_": "Of",
    "rowid": "Row",
    "model": "Model",
    "equation": "Equation",
    "outcome": "Outcome",
    "term": "Term",
    "contrast": "Contrast",
    "estimate": "Estimate",
    "std_error": "Std. error",
    "p_value": "p",
    "missing_information": "Missing info.",
    "p_value_equiv": "p (equiv.)",
    "predicted_lo": "From",
    "predicted_hi": "To",
    "predicted": "Predicted",
    "approximate": "Approx.",
    "naive": "Naive",
    "check": "Check",
    "flagged": "Flagged",
    "verdict": "Verdict",
    "below": "Below",
    "above": "Above",
    "remedy": "Remedy",
    "shift": "Shift",
}
_COMPARED = {
    "difference": "Change in",
    "dydx": "Marginal effects on",
    "ratio": "Ratios of",
    "lnratio": "Log ratios of",
    "lift": "Relative change in",
    "lnor": "Log odds ratios of",
    "function": "Comparisons of",
    "eyex": "Elasticities of",
    "eydx": "Semi-elasticities of",
    "dyex": "Effects of relative changes on",
    "percent": "Percent change in",
    **impact.NOUNS,
}


Span = tuple[str, int, int]
"""A header over several columns: its text, the first of them, and their number."""


@dataclass
class TextTable:
    headers: list[str]
    rows: list[list[str]]
    is_numeric: list[bool]
    title: str = ""
    footer: str = ""
    notes: tuple[str, ...] = ()
    indented: set[int] = field(default_factory=set)  # rows that stand under a heading
    caption: str = ""  # the user's title, which stands above the table while `title` joins the footer
    spans: list[list[Span]] = field(default_factory=list)  # rows of headers above `headers`, each of full width
    headings: set[int] = field(default_factory=set)  # rows that open a panel
    ruled: set[int] = field(default_factory=set)  # rows with a rule above them
    is_centred: bool = False  # numeric columns stand under the middle of their headers, and not at the right
    key: str = ""  # to the stars
    foot: int | None = None  # the first row of facts about a model, whose numbers are not lined up with estimates

    def split(self, row: int, column: int) -> tuple[str, str] | None:
        """A cell that stands on its column's decimal point, as what comes before that and the rest."""
        if not self.is_numeric[column] or (self.foot is not None and row >= self.foot):
            return None
        return numerals.about_the_point(self.rows[row][column])

    def numbers(self, column: int) -> list[tuple[str, str]]:
        """Those of a column, each split at its decimal point."""
        return [parts for row in range(len(self.rows)) if (parts := self.split(row, column))]

    def point_room(self, column: int) -> tuple[int, int]:
        """The most characters before a column's decimal points, and from them on."""
        numbers = self.numbers(column) or [("", "")]
        return max(len(head) for head, _ in numbers), max(len(tail) for _, tail in numbers)

    def legend(self, *, with_title: bool, notes: bool = True) -> list[str]:
        """The paragraphs under the table."""
        about = f"{self.title}. {self.footer}".strip() if self.title and with_title else self.footer
        return [part for part in (about, self.key, *(f"Note: {note}" for note in self.notes if notes)) if part]


def _odds_ratios(meaning: Meaning) -> str:
    if meaning.outcome_kind == "categories":
        return f"Relative-risk ratios, against {meaning.base_level}, of {meaning.event}"
    if meaning.outcome_kind == "ordered" and not meaning.is_cumulative:
        return f"Odds ratios for a higher level of {meaning.event}"
    return f"Odds ratios for {meaning.event}"


def joint_distribution(meaning: Meaning) -> str:
    dof = meaning.denominator_dof
    if dof is not None and dof > 1e9:
        return "F, with infinite denominator degrees of freedom"
    return "chi-squared" if dof is None else f"F, with {round(dof, 1):,.10g} denominator degrees of freedom"


def subject(meaning: Meaning) -> str:
    return random.placed(_subject(meaning), meaning)


def _subject(meaning: Meaning) -> str:
    match meaning.verb:
        case "predictions":
            return capital(meaning.noun) if meaning.is_expectation else f"Predicted {meaning.noun}"
        case "coefficients":
            aside = ", exponentiated," if meaning.comparison == "ratio" else ""
            return f"Coefficients{aside} for the {meaning.noun}"
        case "interactions":
            return f"{impact.INTERACTIONS.get(meaning.comparison, 'Interaction effects on')} the {meaning.noun}"
        case "odds_ratios":
            return _odds_ratios(meaning)
        case "group_effects":
            return f"Group effects on the {meaning.noun}"
        case "max_slopes":
            return f"Steepest slope of the {meaning.noun}"
        case "midpoint":
            return f"Where the {meaning.quantity} is {meaning.probability:.10g}"
        case "hypotheses":
            return f"Hypotheses about the {meaning.noun}"
        case "joint":
            return f"Joint Wald test ({joint_distribution(meaning)})"
        case "curve":
            return "Logistic curve"
    return f"{_COMPARED[meaning.comparison]} the {meaning.noun}"


def title(result: Result) -> str:
    if result.meaning.heading:
        return result.meaning.heading
    meaning, text = result.meaning, subject(result.meaning)
    if meaning.is_transformed:
        text += " (transformed)"
    population = meaning.population
    if meaning.per_row and meaning.averaged_over:
        population = f"row by row where {meaning.where}" if meaning.where else "row by row"
    return f"{text}, {population}" if population else text


def _footer(result: Result) -> str:
    errors = result.meaning.labelled_errors
    return " ".join(filter(None, [random.footer(result.meaning), errors and f"Standard errors: {errors}."]))


def statistic_name(result: Result) -> str:
    return "Statistic" if result.numbers is None else "z" if result.numbers.dof is None else "t"


def limit_headers(result: Result) -> dict[str, str]:
    tail = (1 - (result.numbers.conf_level if result.numbers else result.meaning.conf_level)) / 2
    return {"conf_low": numerals.percent(tail), "conf_high": numerals.percent(1 - tail)}


def cells(row: dict[str, Any], digits: int = 3) -> dict[str, str]:
    """One row as text. The estimate, its error and its limits share their decimals."""
    error = row.get("std_error")
    if error is None and row.get("conf_low") is not None and row.get("conf_high") is not None:
        error = (row["conf_high"] - row["conf_low"]) / 4
    is_unbounded = impact.passes_infinity(row.get("conf_low"), row.get("conf_high"))
    places, shown = 1 if is_unbounded else numerals.decimals(row.get("estimate"), error, digits), {}
    for name, value in row.items():
        if name in _ON_ESTIMATE_SCALE:
            shown[name] = number(value, places, digits)
        elif name in _PREDICTIONS:
            shown[name] = number(value, None, digits)
        elif name in ("p_value", "p_value_equiv"):
            shown[name] = numerals.p_value(value)
        elif name == "df" and isinstance(value, float):
            is_vast = value >= 1e6 or (value > 9999 and "missing_information" in row)
            shown[name] = ">9,999" if is_vast else number(value, int(value < 100))
        elif name == "missing_information":
            shown[name] = "" if value is None else f"{value:.0%}"
        elif name in ("statistic", "shift"):
            shown[name] = number(value, 2)
        else:
            shown[name] = "" if value is None and name in ("outcome", "term", "contrast", "df") else label(value)
    if is_unbounded:
        shown["conf_high"] = f"{impact.THROUGH_INFINITY} {shown['conf_high']}"
    for name, dated in DATED.items():
        if shown.pop(dated, None) and row[dated] is not None:
            shown[name] = label(row[dated])
    return shown


def header(result: Result, column: str) -> str:
    if column in _HEADERS or column in RESERVED:
        return _HEADERS.get(column, column)
    title = result.meaning.title(column)
    return column if title == column.rstrip("_") else title


def _side_by_side(result: Result, digits: int) -> TextTable:
    keys, models = [key for key in result.keys if key != "model"], result["model"].unique(maintain_order=True).to_list()
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in result.to_polars().iter_rows(named=True):
        shown = cells(result.meaning.labelled(row), digits)
        error = "" if shown["std_error"] == NULL else f" ({shown['std_error']})"
        lines.setdefault(tuple(shown[key] for key in keys), {})[row["model"]] = shown["estimate"] + error
    rows = [[*labels, *(found.get(model, "") for model in models)] for labels, found in lines.items()]
    footer = f"Standard errors in parentheses: {result.meaning.labelled_errors}." if result.meaning.errors else ""
    footer = f"{random.footer(result.meaning)} {footer}".strip()
    headers = [*(header(result, key) for key in keys), *models]
    return TextTable(headers, rows, [False] * len(keys) + [True] * len(models), title(result), footer, result.notes)


def _goes_without_saying(dof: pl.Series) -> bool:
    """One number for all rows, which is a count of rows, clusters or PSUs, or too large to matter."""
    return dof.n_unique() == 1 and (dof[0] > 100 or float(dof[0]).is_integer())


def grid(result: Result, digits: int = 3, *, abridged: bool = False) -> TextTable:
    if "model" in result.keys and "p_value_equiv" not in result and result.meaning.verb == "slopes":
        return _side_by_side(result, digits)
    table, footer = result.to_polars(), _footer(result)
    table = pl.DataFrame([c for c in table if c.name in (*result.keys, "estimate") or c.null_count() < table.height])
    if result.numbers is not None and "df" in table.columns and _goes_without_saying(table["df"].drop_nulls()):
        table = table.drop("df")
    is_cut = abridged and table.height > _MOST_ROWS
    shown = pl.concat([table.head(_END_ROWS), table.tail(_END_ROWS)]) if is_cut else table
    rows = [list(cells(result.meaning.labelled(row), digits).values()) for row in shown.iter_rows(named=True)]
    if DATED["estimate"] in table.columns and "std_error" in table.columns:
        footer = f"The standard error is in days. {footer}".strip()
    table = table.drop(DATED.values(), strict=False)
    if is_cut:
        rows.insert(_END_ROWS, ["..."] * table.width)
        footer = f"{table.height:,} rows, of which the first and last {_END_ROWS} are shown. {footer}".strip()
    headers = (
        {name: header(result, name) for name in table.columns}
        | limit_headers(result)
        | {"statistic": statistic_name(result)}
    )
    is_numeric = [column.dtype.is_numeric() and not result.meaning.level_labels(column.name) for column in table]
    return TextTable(
        [headers.get(name, name) for name in table.columns], rows, is_numeric, title(result), footer, result.notes
    )
