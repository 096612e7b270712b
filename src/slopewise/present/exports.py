"""Results as text, Markdown, LaTeX, HTML, CSV and JSON. Users' text stays text in each."""

import html as markup
import itertools
import json
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable

import polars as pl
from rich.cells import cell_len

from slopewise.estimates.result import Result
from slopewise.present import layout
from slopewise.present.latex import UNICODE_COMMAND, UNICODE_DEFINITION, latex_text
from slopewise.present.layout import TextTable
from slopewise.present.numerals import printable, with_minus
from slopewise.sources.dates import days_of

WIDTH = 100
_JSON_TEXT_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')
_MARKDOWN = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])")
_DIGIT = re.compile(r"\d")
_MARK_WIDTHS = {".": 0.5, ",": 0.5, "(": 0.65, ")": 0.65, "[": 0.65, "]": 0.65, "-": 1.1, "<": 1.1}  # in digits
_LATEX_SIZES = ((86, r"\scriptsize"), (66, r"\footnotesize"))
_LATEX_PADDING = 20  # points, which the columns of a wide table share
_FORMULA_START = r"^\s*[-+=@\t\r]"
_PLAIN_NUMBER = r"^[-+]?[0-9]+\.?[0-9]*%?$"


def wrapped(text: str, hanging: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=hanging, break_on_hyphens=False, break_long_words=False
    )


def note_lines(notes: tuple[str, ...]) -> list[str]:
    return [wrapped(f"Note: {note}", "      ") for note in notes]


def _padded(cell: str, width: int, side: str) -> str:
    room = width - cell_len(cell)
    before = {"left": 0, "center": room // 2, "right": room}[side]
    return " " * before + cell + " " * (room - before)


def _sides(grid: TextTable) -> list[str]:
    numbers = "center" if grid.is_centred else "right"
    return [numbers if is_numeric else "left" for is_numeric in grid.is_numeric]


def _on_the_point(grid: TextTable, column: int) -> list[str]:
    """Padded, so that the decimal points line up."""
    (before, after), cells = grid.point_room(column), []
    for index, row in enumerate(grid.rows):
        if parts := grid.split(index, column):
            cells.append(parts[0].rjust(before) + parts[1].ljust(after))
        else:
            cells.append(f"  {row[0]}" if not column and index in grid.indented else row[column])
    return cells


def text(grid: TextTable, *, notes: bool = True) -> str:
    sides, columns = _sides(grid), [_on_the_point(grid, column) for column in range(len(grid.headers))]
    lines = [list(map(printable, row)) for row in (grid.headers, *zip(*columns, strict=True))]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def reach(first: int, count: int) -> int:
        return sum(widths[first : first + count]) + 2 * (count - 1)

    for name, first, count in itertools.chain(*reversed(grid.spans)):
        widths[first + count - 1] += max(cell_len(printable(name)) - reach(first, count), 0)
    above = []
    for tier in grid.spans:
        above.append("  ".join(_padded(printable(name), reach(*place), "center") for name, *place in tier).rstrip())
        above.append("  ".join(("-" if name else " ") * reach(*place) for name, *place in tier).rstrip())
    head, *rows = ("  ".join(map(_padded, line, widths, sides)).rstrip() for line in lines)
    rule = "-" * reach(0, len(widths))
    rows = [f"{rule}\n{row}" if index in grid.ruled else row for index, row in enumerate(rows)]
    about = grid.legend(with_title=bool(grid.caption), notes=False)
    parts = [wrapped(grid.caption or grid.title), *above, head, rule, *rows, rule, *map(wrapped, about)]
    if notes:
        parts += note_lines(grid.notes)
    return "\n".join(filter(None, parts))


def _markdown_text(cell: str) -> str:
    return markup.escape(_MARKDOWN.sub(lambda match: "\\" + match[0], printable(cell)), quote=False)


def markdown(grid: TextTable) -> str:
    """It has one row of headers, so each repeats those that span it."""
    rule = [{"left": ":---", "center": ":---:", "right": "---:"}[side] for side in _sides(grid)]
    tiers = [[name for name, _, count in tier for _ in range(count)] for tier in grid.spans]
    headers = [": ".join(filter(None, names)) for names in zip(*tiers, grid.headers, strict=True)]
    head, *rows = (list(map(_markdown_text, row)) for row in (headers, *grid.rows))
    for index in grid.indented:
        rows[index][0] = f"&emsp;{rows[index][0]}"
    for index in grid.headings:
        rows[index][0] = f"*{rows[index][0]}*"
    caption = f"**{_markdown_text(grid.caption.strip())}**\n\n" if grid.caption else ""
    table = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))
    return caption + table + "".join(f"\n{_markdown_text(part)}\n" for part in grid.legend(with_title=True))


def _latex_number(number: str) -> str:
    digits = number.rstrip("*")
    stars = number[len(digits) :]
    return latex_text(with_minus(digits)) + (f"$^{{{stars}}}$" if stars else "")


def _latex_cells(grid: TextTable, column: int) -> list[str]:
    """Phantoms of the marks that a number lacks line its point up with the others', with no package."""
    if not grid.is_numeric[column]:
        return [latex_text(with_minus(row[column])) for row in grid.rows]
    most: list[Counter[str]] = [Counter(), Counter()]
    for head, tail in grid.numbers(column):
        most = [most[0] | Counter(_DIGIT.sub("0", head)), most[1] | Counter(_DIGIT.sub("0", tail))]

    def phantom(part: str, side: int) -> str:
        lacking = sorted((most[side] - Counter(_DIGIT.sub("0", part))).elements(), key=lambda mark: mark == "*")
        marks = _latex_number("".join(lacking).replace("-", "\N{MINUS SIGN}"))
        return rf"\phantom{{{marks}}}" if lacking else ""

    cells = []
    for index, row in enumerate(grid.rows):
        cell = _latex_number(row[column])
        if parts := grid.split(index, column):
            cell = (phantom(parts[0], 0) if grid.is_centred else "") + cell + phantom(parts[1], 1)
        cells.append(cell)
    return cells


def _tabular(grid: TextTable) -> list[str]:
    lines = [rf"\begin{{tabular}}{{{''.join(side[0] for side in _sides(grid))}}}", r"\toprule"]
    for tier in grid.spans:
        lines.append(" & ".join(rf"\multicolumn{{{n}}}{{c}}{{{latex_text(name)}}}" for name, _, n in tier) + r" \\")
        lines.append(" ".join(rf"\cmidrule(lr){{{first + 1}-{first + n}}}" for name, first, n in tier if name))
    lines += [" & ".join(map(latex_text, grid.headers)) + r" \\", r"\midrule"]
    columns = [_latex_cells(grid, column) for column in range(len(grid.headers))]
    for index, (first, *others) in enumerate(zip(*columns, strict=True)):
        if index in grid.ruled:
            lines.append(r"\midrule")
        if index in grid.headings:
            lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{\textit{{{first}}}}} \\")
            continue
        lines.append(" & ".join([rf"\quad {first}" if index in grid.indented else first, *others]) + r" \\")
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def latex(grid: TextTable) -> str:
    lines, width = _tabular(grid), r"\linewidth"
    rows = [row for index, row in enumerate(grid.rows) if index not in grid.headings]
    characters = sum(max(map(len, column)) + 2 for column in zip(grid.headers, *rows, strict=True))
    size = next((size for most, size in _LATEX_SIZES if characters > most), "")
    if size:
        size += rf"\setlength{{\tabcolsep}}{{{min(max(_LATEX_PADDING // len(grid.headers), 2), 5)}pt}}"
    if grid.caption:  # the table is boxed, so that its notes can be as wide as it is
        opening = [rf"\begin{{table}}[htbp]\centering{size}", rf"\caption{{{latex_text(grid.caption)}}}\smallskip"]
        lines, width = [*opening, r"\sbox0{%", *lines[:-1], lines[-1] + r"}\centerline{\usebox0}"], r"\wd0"
    elif size:
        lines = [rf"\noindent{{{size}%", *lines, "}"]
    if legend := grid.legend(with_title=True):
        box = rf"\parbox{{{width}}}{{\footnotesize\raggedright\frenchspacing"
        lines.append(rf"\smallskip\centerline{{{box}" if grid.caption else rf"\par\smallskip\noindent{box}")
        lines += [*(latex_text(part) + r"\par" for part in legend), "}}" if grid.caption else "}"]
    if grid.caption:
        lines.append(r"\end{table}")
    if any(UNICODE_COMMAND in line for line in lines):
        lines.insert(0, UNICODE_DEFINITION + "%")
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    # A dollar sign is spelt as an entity, since notebooks would otherwise set what lies between two as mathematics.
    return markup.escape(printable(text)).replace("$", "<span>&#36;</span>")


def _digits_wide(part: str) -> float:
    return sum(_MARK_WIDTHS.get(mark, 1.0) for mark in part)


def _html_cells(grid: TextTable, column: int) -> list[str]:
    """Each number has a box of one width, in which it starts so that its point is in line."""
    numbers = grid.numbers(column) or [("", "")]
    before, after = (max(map(_digits_wide, parts)) for parts in zip(*numbers, strict=True))
    cells = []
    for index, row in enumerate(grid.rows):
        cell = escaped(with_minus(row[column]) if grid.is_centred else row[column])
        if parts := grid.split(index, column):
            box = f"min-width:{before + after:.3g}ch;text-indent:{before - _digits_wide(parts[0]):.3g}ch"
            cell = f'<span style="display:inline-block;text-align:left;{box}">{cell}</span>'
        cells.append(cell)
    return cells


def html(grid: TextTable, *, notes: bool = True) -> str:
    sides = [f"text-align:{side};padding:.15em .6em" for side in _sides(grid)]
    sides = [f"{side};white-space:nowrap" if own else side for side, own in zip(sides, grid.is_numeric, strict=True)]

    def line(cells: Iterable[str], tag: str, index: int = -1) -> str:
        styles = list(sides)
        if index in grid.indented:
            styles[0] += ";padding-left:1.6em"
        if index in grid.headings:
            styles[0] += ";font-style:italic"
        rule = ' style="border-top:1px solid"' if index == 0 or index in grid.ruled else ""
        inside = "".join(f'<{tag} style="{style}">{cell}</{tag}>' for cell, style in zip(cells, styles, strict=True))
        return f"<tr{rule}>{inside}</tr>"

    def spanning(name: str, count: int) -> str:
        ruled = f'<div style="border-bottom:1px solid;margin:0 .4em">{escaped(name)}</div>' if name else ""
        return f'<th colspan="{count}" style="text-align:center">{ruled}</th>'

    below = "<br>".join(map(escaped, grid.legend(with_title=bool(grid.caption), notes=notes)))
    # With no width of its own, a long note wraps and does not stretch the table.
    cell = f'<td colspan="{len(grid.headers)}" style="text-align:left;font-size:90%;max-width:0">{below}</td>'
    foot = f"<tfoot><tr>{cell}</tr></tfoot>" if below else ""
    title = grid.caption or grid.title
    caption = f"<caption>{escaped(title)}</caption>" if title else ""
    tiers = "".join(f"<tr>{''.join(spanning(name, count) for name, _, count in tier)}</tr>" for tier in grid.spans)
    rows = zip(*(_html_cells(grid, column) for column in range(len(grid.headers))), strict=True)
    table = [
        '<table class="slopewise" style="border-collapse:collapse;font-variant-numeric:tabular-nums">',
        f'{caption}<thead style="border-top:2px solid">{tiers}{line(map(escaped, grid.headers), "th")}</thead>',
        '<tbody style="border-bottom:2px solid">',
        *(line(row, "td", index) for index, row in enumerate(rows)),
        f"</tbody>{foot}</table>\n",
    ]
    # A fragment cannot declare its encoding, so it is ASCII.
    return "\n".join(table).encode("ascii", "xmlcharrefreplace").decode()


STYLES: dict[str, Callable[[TextTable], str]] = {"text": text, "markdown": markdown, "latex": latex, "html": html}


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
    return STYLES["html" if style == "notebook" else style](grid)
