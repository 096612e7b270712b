"""Results as text, Markdown, LaTeX, HTML, CSV and JSON. Users' text stays text in each."""

import html as markup
import json
import re
import textwrap

import polars as pl
from rich.cells import cell_len

from slopewise.estimates.result import Result
from slopewise.present import layout
from slopewise.present.latex import UNICODE_COMMAND, UNICODE_DEFINITION, latex_text
from slopewise.present.layout import TextTable
from slopewise.present.numerals import printable
from slopewise.sources.dates import days_of

WIDTH = 100
_JSON_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')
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


def text(grid: TextTable, *, notes: bool = True) -> str:
    body = [["  " + row[0], *row[1:]] if i in grid.indented else row for i, row in enumerate(grid.rows)]
    columns = [
        _on_the_point(c) if is_numeric else c
        for c, is_numeric in zip(zip(*body, strict=True), grid.is_numeric, strict=False)
    ]
    lines = [list(map(printable, row)) for row in (grid.headers, *zip(*columns, strict=True))]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    head, *rows = ("  ".join(map(_padded, line, widths, grid.is_numeric)).rstrip() for line in lines)
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    parts = [wrapped(grid.title), head, rule, *rows, rule, wrapped(grid.footer)]
    if notes:
        parts += note_lines(grid.notes)
    return "\n".join(filter(None, parts))


def _legend(grid: TextTable) -> list[str]:
    """The paragraphs under a table that goes into a document, whose author puts a caption above it."""
    about = f"{grid.title}. {grid.footer}".strip() if grid.title else grid.footer
    return [part for part in (about, *(f"Note: {note}" for note in grid.notes)) if part]


def _markdown_text(cell: str) -> str:
    return markup.escape(_MARKDOWN.sub(lambda match: "\\" + match[0], printable(cell)), quote=False)


def markdown(grid: TextTable) -> str:
    rule = ["---:" if is_numeric else ":---" for is_numeric in grid.is_numeric]
    rows = [list(map(_markdown_text, row)) for row in (grid.headers, *grid.rows)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))
    return table + "".join(f"\n{_markdown_text(part)}\n" for part in _legend(grid))


def latex(grid: TextTable) -> str:
    head, *rows = (" & ".join(map(latex_text, row, grid.is_numeric)) + r" \\" for row in (grid.headers, *grid.rows))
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
    if legend := _legend(grid):
        lines.append(r"\par\smallskip\noindent\parbox{\linewidth}{\footnotesize\raggedright")
        lines += [*(latex_text(part) + r"\par" for part in legend), "}"]
    if any(UNICODE_COMMAND in line for line in lines):
        lines.insert(0, UNICODE_DEFINITION + "%")
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    # A dollar sign is spelt as an entity, since notebooks would otherwise set what lies between two as mathematics.
    return markup.escape(printable(text)).replace("$", "<span>&#36;</span>")


def html(grid: TextTable, *, notes: bool = True) -> str:
    def line(row: list[str], tag: str, indented: bool = False) -> str:
        styles = [f"text-align:{'right' if is_numeric else 'left'}" for is_numeric in grid.is_numeric]
        if indented:
            styles[0] += ";padding-left:1.6em"
        return (
            "<tr>"
            + "".join(f'<{tag} style="{s}">{escaped(c)}</{tag}>' for c, s in zip(row, styles, strict=True))
            + "</tr>"
        )

    below = [part for part in (grid.footer, *(f"Note: {note}" for note in grid.notes if notes)) if part]
    cell = f'<td colspan="{len(grid.headers)}" style="text-align:left">{"<br>".join(map(escaped, below))}</td>'
    foot = f"<tfoot><tr>{cell}</tr></tfoot>" if below else ""
    caption = f"<caption>{escaped(grid.title)}</caption>" if grid.title else ""
    return "\n".join(
        [
            '<table class="slopewise">',
            f"{caption}<thead>{line(grid.headers, 'th')}</thead><tbody>",
            *(line(row, "td", index in grid.indented) for index, row in enumerate(grid.rows)),
            f"</tbody>{foot}</table>\n",
        ]
    )


def _inert(column: pl.Series) -> pl.Series:
    is_formula = column.str.contains(_FORMULA_START) & ~column.str.contains(_PLAIN_NUMBER)
    return ("'" + column).zip_with(is_formula.fill_null(False), column)


def csv(table: pl.DataFrame) -> str:
    names = _inert(pl.Series(table.columns))
    table = table.with_columns(pl.Series(c.name, days_of(c), nan_to_null=True) for c in table if c.dtype == pl.Duration)
    return pl.DataFrame(
        [(_inert(c) if c.dtype == pl.String else c).alias(n) for c, n in zip(table, names, strict=True)]
    ).write_csv()


def json_rows(table: pl.DataFrame) -> str:
    """JSON has no infinity, and polars writes null for it. Every common parser reads 1e999 as one."""
    if not any(column.dtype.is_float() and column.is_infinite().any() for column in table):
        return table.write_json() + "\n"
    text = json.dumps(table.fill_nan(None).to_dicts(), default=str)
    return _JSON_TEXT_OR_INFINITY.sub(lambda match: match[1] or "1e999", text) + "\n"


def render(result: Result, style: str, digits: int = 3) -> str:
    if style in ("csv", "json"):
        return (csv if style == "csv" else json_rows)(result.to_polars())
    grid = layout.grid(result, digits, abridged=style in ("text", "notebook"))
    return {"text": text, "markdown": markdown, "latex": latex, "html": html, "notebook": html}[style](grid)
