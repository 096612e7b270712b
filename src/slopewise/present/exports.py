"""Results as text, Markdown, LaTeX, HTML, CSV and JSON. Users' text stays text in each."""

import html as markup
import json
import math
import re
import textwrap

import polars as pl
from rich.cells import cell_len

from slopewise.estimates.result import Estimates
from slopewise.present import layout
from slopewise.present.layout import Grid
from slopewise.present.numerals import printable

WIDTH = 100
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}",
}  # fmt: skip
_MARKDOWN = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])")
_DECIMAL = re.compile(r"<?-?[\d,]+(\.\d+|)")
_FORMULA_START = r"^\s*[-+=@\t\r]"
_PLAIN_NUMBER = r"^[-+]?[0-9]+\.?[0-9]*%?$"


def wrapped(text: str, hanging: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=hanging, break_on_hyphens=False, break_long_words=False
    )


def note_lines(notes: tuple[str, ...]) -> list[str]:
    return [wrapped(f"Note: {note}", "      ") for note in notes]


def _padded(cell: str, width: int, to_right: bool) -> str:
    room = " " * (width - cell_len(cell))
    return room + cell if to_right else cell + room


def _on_the_point(cells: tuple[str, ...]) -> tuple[str, ...]:
    """Padded on the right, so that the decimal points line up."""
    tails = [len(match[1]) if (match := _DECIMAL.fullmatch(cell)) else None for cell in cells]
    longest = max(filter(None, tails), default=0)
    return tuple(
        cell if tail is None else cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)
    )


def text(grid: Grid, *, notes: bool = True) -> str:
    body = [["  " * (i in grid.indented) + row[0], *row[1:]] for i, row in enumerate(grid.rows)]
    columns = [
        _on_the_point(c) if is_numeric else c
        for c, is_numeric in zip(zip(*body, strict=True), grid.is_numeric, strict=False)
    ]
    lines = [list(map(printable, row)) for row in (grid.headers, *zip(*columns, strict=True))]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    head, *rows = ("  ".join(map(_padded, line, widths, grid.is_numeric)).rstrip() for line in lines)
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    parts = [wrapped(grid.title), head, rule, *rows, rule, wrapped(grid.footer), *note_lines(grid.notes * notes)]
    return "\n".join(filter(None, parts))


def _markdown_text(cell: str) -> str:
    return markup.escape(_MARKDOWN.sub(lambda match: "\\" + match[0], printable(cell)), quote=False)


def markdown(grid: Grid) -> str:
    rule = ["---:" if is_numeric else ":---" for is_numeric in grid.is_numeric]
    rows = [list(map(_markdown_text, row)) for row in (grid.headers, *grid.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))


def _latex_text(cell: str, is_numeric: bool = False) -> str:
    escaped = "".join(_LATEX.get(mark, mark) for mark in printable(cell)).replace("--", "-{}-")
    return re.sub(r"^-(?=[\di])", "$-$", escaped) if is_numeric else escaped


def latex(grid: Grid) -> str:
    head, *rows = (" & ".join(map(_latex_text, row, grid.is_numeric)) + r" \\" for row in (grid.headers, *grid.rows))
    columns = "".join("r" if is_numeric else "l" for is_numeric in grid.is_numeric)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    # A dollar sign is spelt as an entity, since notebooks would otherwise set what lies between two as mathematics.
    return markup.escape(printable(text)).replace("$", "<span>&#36;</span>")


def html(grid: Grid, *, notes: bool = True) -> str:
    def line(row: list[str], tag: str, indented: bool = False) -> str:
        styles = [f"text-align:{'right' if is_numeric else 'left'}" for is_numeric in grid.is_numeric]
        styles[0] += ";padding-left:1.6em" * indented
        return (
            "<tr>"
            + "".join(f'<{tag} style="{s}">{escaped(c)}</{tag}>' for c, s in zip(row, styles, strict=True))
            + "</tr>"
        )

    below = [part for part in (grid.footer, *(f"Note: {note}" for note in grid.notes * notes)) if part]
    cell = f'<td colspan="{len(grid.headers)}" style="text-align:left">{"<br>".join(map(escaped, below))}</td>'
    foot = f"<tfoot><tr>{cell}</tr></tfoot>"
    return "\n".join(
        [
            '<table class="slopewise">',
            f"<caption>{escaped(grid.title)}</caption>" * bool(grid.title)
            + f"<thead>{line(grid.headers, 'th')}</thead><tbody>",
            *(line(row, "td", index in grid.indented) for index, row in enumerate(grid.rows)),
            "</tbody>" + foot * bool(below) + "</table>\n",
        ]
    )


def _inert(column: pl.Series) -> pl.Series:
    is_formula = column.str.contains(_FORMULA_START) & ~column.str.contains(_PLAIN_NUMBER)
    return ("'" + column).zip_with(is_formula.fill_null(False), column)


def csv(table: pl.DataFrame) -> str:
    names = _inert(pl.Series(table.columns))
    return pl.DataFrame(
        [(_inert(c) if c.dtype == pl.String else c).alias(n) for c, n in zip(table, names, strict=True)]
    ).write_csv()


def json_rows(table: pl.DataFrame) -> str:
    """JSON has no infinity, but every common parser reads 1e999 as one."""

    def value(cell: object) -> str:
        return (
            f"{'-' * (cell < 0)}1e999"
            if isinstance(cell, float) and math.isinf(cell)
            else json.dumps(cell, default=str)
        )

    if not any(column.dtype.is_float() and column.is_infinite().any() for column in table):
        return table.write_json() + "\n"
    rows = (", ".join(f"{json.dumps(k)}: {value(v)}" for k, v in row.items()) for row in table.iter_rows(named=True))
    return "[" + ",\n".join(f"{{{row}}}" for row in rows) + "]\n"


def render(result: Estimates, style: str, digits: int = 3) -> str:
    if style in ("csv", "json"):
        return (csv if style == "csv" else json_rows)(result.to_polars())
    grid = layout.grid(result, digits, abridged=style in ("text", "notebook"))
    return {"text": text, "markdown": markdown, "latex": latex, "html": html, "notebook": html}[style](grid)
