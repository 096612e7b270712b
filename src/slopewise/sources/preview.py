"""The first rows of a table as they were read, for a prompt or a notebook."""

import itertools
from html import escape

import numpy as np

from slopewise.errors import counted, listing
from slopewise.sources.table import Table, level_text, plain

_ROWS, _COLUMNS, _CHARACTERS = 8, 12, 24


def _cell(text: str) -> str:
    shown = text if text.isprintable() else repr(text)
    return shown if len(shown) <= _CHARACTERS else f"{shown[: _CHARACTERS - 3]}..."


def _column(table: Table, name: str) -> list[str]:
    """Its name, its kind and its first values."""
    kind = table.kind(name)
    if kind == "number":
        values = [None if np.isnan(value) else plain(value) for value in table.numbers(name)[:_ROWS].tolist()]
    else:
        coded = table.factor(name)
        values = [None if code < 0 else coded.levels[code] for code in coded.codes[:_ROWS]]
    return [_cell(str(name)), kind, *("(missing)" if value is None else _cell(level_text(value)) for value in values)]


def _contents(table: Table, is_whole: bool) -> tuple[str, list[tuple[str, ...]], str]:
    """A heading, the rows of cells, and a line on the columns that are left out."""
    size = counted(table.height, "row") if is_whole else "A stream of rows"
    table.expect(table.names[:_COLUMNS])
    shown = (name for name in table.names if table.names.count(name) == 1 and table.kind(name) != "other")
    names = list(itertools.islice(shown, _COLUMNS))
    rest = [_cell(str(name)) for name in table.names if name not in names]
    rows = list(zip(*(_column(table, name) for name in names), strict=True))
    if table.height > _ROWS:
        rows.append(("...",) * len(names))
    return f"{size}, {counted(len(table.names), 'column')}", rows, f"Also: {listing(rest, 50)}" if rest else ""


def text(table: Table, *, is_whole: bool) -> str:
    heading, rows, rest = _contents(table, is_whole)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    return "\n".join([heading, *lines, rest]).rstrip()


def html(table: Table, *, is_whole: bool) -> str:
    heading, rows, rest = _contents(table, is_whole)
    lines = []
    for index, row in enumerate(rows):
        tag = "th" if index < 2 else "td"
        lines.append(f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>")
    page = f"<p>{heading}</p><table>{''.join(lines)}</table><p>{escape(rest)}</p>"
    return page.replace("$", "<span>&#36;</span>")  # notebooks set what lies between two as mathematics
