"""A table as a Word document, ruled as in a journal."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.table import WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor
from rich.cells import cell_len

from slopewise import limits
from slopewise.errors import SlopewiseError
from slopewise.present.layout import TextTable
from slopewise.present.numerals import printable, with_minus
from slopewise.sources.output import PathLike, replacing

_ROWS = limits.Limit(2_000, "rows")
_COLUMNS = limits.Limit(63, "columns")  # Word's own
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_FONT = "Times New Roman"
_POINTS, _SMALLEST_POINTS = 10.0, 7.0
_MARGIN = 5.4  # points, on each side of a cell
_PORTRAIT, _LANDSCAPE = 468.0, 648.0  # points of text
_HEAVY, _LIGHT = 8, 4  # eighths of a point
_KEPT_TOGETHER = 45  # rows


def _clean(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))


def _ems(text: str) -> float:
    """About how wide it is set."""
    return 0.5 * cell_len(text) + 0.25 * sum(mark.isupper() or mark in "mw%" for mark in text)


def _widths(grid: TextTable) -> list[float]:
    """In ems. Long headers and labels wrap."""
    widths = []
    for index, header in enumerate(grid.headers):
        head, tail = grid.point_room(index)
        cells = [_ems(row[index]) + (not index and at in grid.indented) for at, row in enumerate(grid.rows)]
        longest = min(max([_ems(header), *cells]), 8 if grid.is_numeric[index] else 19)
        words = map(_ems, header.split())
        widths.append(max(longest, 0.5 * (head + tail) + 0.3, 2, *words))
    for tier in grid.spans:
        for text, first, count in tier:
            lacking = min(_ems(text), 12) - sum(widths[first : first + count])
            widths[first : first + count] = [own + max(lacking, 0) / count for own in widths[first : first + count]]
    return widths


def _style(document: Any, name: str, points: float, space: float) -> Any:
    styles = document.styles
    style = styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
    style.font.name, style.font.size, style.font.color.rgb = _FONT, Pt(points), RGBColor(0, 0, 0)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(space)
    style.paragraph_format.line_spacing = 1
    return style


def _rule(cell: Any, **sides: int) -> None:
    borders = OxmlElement("w:tcBorders")
    for side, size in sides.items():
        if size:
            borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): str(size)}))
    if len(borders):
        cell._tc.get_or_add_tcPr().append(borders)


def _write(cell: Any, text: str, style: Any, *, keeps_with_next: bool = True) -> Any:
    paragraph = cell.paragraphs[0]
    paragraph._p.style = style.style_id  # by name, each would search all the styles
    paragraph.paragraph_format.keep_with_next = keeps_with_next
    paragraph.add_run(_clean(text))
    return paragraph


def _add_row(table: Any, *, is_header: bool = False) -> Any:
    row = table.add_row()
    for flag in ("w:cantSplit", "w:tblHeader") if is_header else ("w:cantSplit",):
        row._tr.get_or_add_trPr().append(OxmlElement(flag))
    return row.cells


def _header(table: Any, grid: TextTable, style: Any) -> None:
    for depth, tier in enumerate(grid.spans):
        cells = _add_row(table, is_header=True)
        for text, first, count in tier:
            cell = cells[first].merge(cells[first + count - 1]) if count > 1 else cells[first]
            paragraph = _write(cell, text, style)
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
            _rule(cell, top=0 if depth else _HEAVY)
            if text:  # under the paragraph and not the cell, so that neighbouring rules do not touch
                border = OxmlElement("w:pBdr")
                line = {qn("w:val"): "single", qn("w:sz"): str(_LIGHT), qn("w:space"): "2"}
                border.append(OxmlElement("w:bottom", line))
                paragraph._p.pPr.jc.addprevious(border)
    for cell, text, is_numeric in zip(_add_row(table, is_header=True), grid.headers, grid.is_numeric, strict=True):
        _write(cell, text, style).alignment = WD_ALIGN_PARAGRAPH.CENTER if is_numeric else WD_ALIGN_PARAGRAPH.LEFT
        _rule(cell, top=0 if grid.spans else _HEAVY, bottom=_LIGHT)


def _body(table: Any, grid: TextTable, style: Any, widths: list[float], points: float) -> None:
    rooms = [grid.point_room(index) for index in range(len(widths))]
    stops = [(width + 0.5 * (head - tail)) / 2 * points for width, (head, tail) in zip(widths, rooms, strict=True)]
    for at, row in enumerate(grid.rows):
        is_last = at == len(grid.rows) - 1
        # A page may break only before a row that has a label, so that an error stays under its estimate.
        keeps = len(grid.rows) <= _KEPT_TOGETHER or is_last or not grid.rows[at + 1][0] or not any(row[1:])
        for index, (cell, text) in enumerate(zip(_add_row(table), row, strict=True)):
            is_numeric = grid.is_numeric[index]
            paragraph = _write(cell, with_minus(text), style, keeps_with_next=keeps)
            if grid.split(at, index):
                paragraph.paragraph_format.tab_stops.add_tab_stop(Pt(stops[index]), WD_TAB_ALIGNMENT.DECIMAL)
            elif is_numeric:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
            elif not index and at in grid.indented:
                paragraph.paragraph_format.left_indent = Pt(points)
            if at in grid.headings:
                paragraph.runs[0].italic = True
            _rule(cell, top=_LIGHT if at in grid.ruled else 0, bottom=_HEAVY if is_last else 0)


def write(grid: TextTable, path: PathLike, inputs: Iterable[Path] = ()) -> Path:
    if Path(path).suffix.lower() != ".docx":
        raise SlopewiseError(f"Word would not open {path}. End the name in .docx.")
    _ROWS.check(len(grid.rows), "The Word table", "Ask for averages, or write CSV.")
    _COLUMNS.check(len(grid.headers), "The Word table", "Make several tables.")
    document, widths = docx.Document(), _widths(grid)
    section, margins, page = document.sections[0], 2 * _MARGIN * len(widths), _PORTRAIT
    section.left_margin = section.right_margin = Inches(1)
    if sum(widths) * (_POINTS - 1.5) + margins > _PORTRAIT:
        section.orientation, page = WD_ORIENT.LANDSCAPE, _LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    points = max(_SMALLEST_POINTS, min(_POINTS, int(2 * (page - margins) / sum(widths)) / 2))
    # The table fills the width of the text, as its title and notes do.
    spare = max(page - margins - sum(widths) * points, 0) / points / len(widths)
    widths = [width + spare for width in widths]
    properties = document.core_properties
    properties.author, properties.comments, properties.title = "", "", _clean(grid.caption or grid.title)[:255]

    if caption := grid.caption or grid.title:
        paragraph = document.add_paragraph(_clean(caption), _style(document, "Caption", 11, 6))
        paragraph.paragraph_format.keep_with_next = True
    table = document.add_table(0, len(widths))
    table.autofit, table.alignment = False, WD_TABLE_ALIGNMENT.LEFT
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width * points + 2 * _MARGIN)
    style = _style(document, "Table Text", points, 1)
    _header(table, grid, style)
    _body(table, grid, style, widths, points)
    note_style = _style(document, "Table Note", min(points, 9), 3)
    for part in grid.legend(with_title=bool(grid.caption)):
        document.add_paragraph(_clean(part), note_style)
    with replacing(path, inputs) as scratch:
        document.save(str(scratch))
    return Path(path)
