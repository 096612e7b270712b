"""What `slopewise explain` and `slopewise coefficients` print."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence

from slopewise.inference.pooling import own_label
from slopewise.present import exports, layout, model_table, numerals, random, sentences
from slopewise.present.layout import TextTable
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.views import findings
from slopewise.views.overview import Overview

_MOST_LEVELS = 6  # past which a factor takes one row of a table


def table(result: Estimates, digits: int) -> str:
    return exports.text(layout.grid(result, digits), notes=False)


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(exports.wrapped(f"- {line}", "  ") for line in lines)


def _effects_with_ratios(overview: Overview, digits: int) -> tuple[TextTable, bool]:
    """The ratios become a last column, if their rows are those of the effects."""
    grid, ratios = layout.grid(overview.effects, digits), overview.ratios
    if ratios is None or len(ratios) != len(overview.effects) or ratios.keys != overview.effects.keys:
        return grid, False
    if not ratios["term"].equals(overview.effects["term"]):
        return grid, False
    shown = [layout.cells(row, digits) for row in ratios.to_polars().iter_rows(named=True)]
    changes = [ratios.meaning.changes[key][0] for key in zip(ratios["term"], ratios["contrast"], strict=True)]
    steps = [f" per {change.size:g}%" if change.kind == "percent" else "" for change in changes]
    is_percent = ratios.meaning.verb == "percent_changes"
    unit = "%" if is_percent else ""
    rows = [[*row, cell["estimate"] + unit + step] for row, cell, step in zip(grid.rows, shown, steps, strict=True)]
    header = "Percent change" if is_percent else "Odds ratio"
    if ratios.meaning.random == "within":
        header = "Odds ratio in a group"
    return dataclasses.replace(
        grid, headers=[*grid.headers, header], rows=rows, is_numeric=[*grid.is_numeric, True]
    ), True


def _folded(grid: TextTable, runs: Iterable[tuple[Sequence[int], list[str]]]) -> TextTable:
    """Each run of rows gives way to one, which starts with the cells that are given."""
    rows = dict(enumerate(grid.rows))
    for (first, *rest), cells in runs:
        rows[first] = [*cells, *[""] * (len(grid.headers) - len(cells))]
        for index in rest:
            del rows[index]
    indented = {place for place, index in enumerate(rows) if index in grid.indented}
    return dataclasses.replace(grid, rows=list(rows.values()), indented=indented)


def _coefficients(model: Model, digits: int) -> TextTable:
    grid = model_table.grid(model, digits)
    runs = [list(run) for under, run in itertools.groupby(range(len(grid.rows)), grid.indented.__contains__) if under]
    long = [run for run in runs if len(run) > _MOST_LEVELS]
    if long:
        grid.footer = f"{grid.footer} slopewise fit shows every row.".strip()
    return _folded(grid, [([run[0] - 1, *run], [grid.rows[run[0] - 1][0], f"({len(run):,} rows)"]) for run in long])


def _effects(result: Estimates, grid: TextTable, in_full: Collection[str]) -> str:
    """`grid` has the result's rows."""
    runs = []
    for term, rows in findings.rows_by_term(result).items() if "term" in result else ():
        if term not in in_full and (count := result["contrast"].gather(rows).n_unique()) >= _MOST_LEVELS:
            before = [""] * result.keys.index("term")
            runs.append((rows, [*before, result.meaning.codebook.title(term), f"({count:,} contrasts)"]))
    if runs:
        grid.footer = f"{grid.footer} --variables shows a factor's contrasts.".strip()
    return exports.text(_folded(grid, runs), notes=False)


def explanation(model: Model, overview: Overview, digits: int, named: Collection[str] = ()) -> str:
    """The effects of the focus and of the variables that were `named` are shown in full."""
    effects, in_full = overview.effects, [*named, *filter(None, [overview.focus])]
    grid, has_ratios = _effects_with_ratios(overview, digits)
    if effects.meaning.verb == "slopes":
        grid.title = f"Average {numerals.lower_first(grid.title)}"
    if effects.meaning.errors == own_label(model):
        grid.footer = random.footer(effects.meaning)
    footer = grid.footer.removeprefix(random.footer(effects.meaning)).strip()
    parts = [model_table.heading_text(model), bullets(findings.about_focus(overview))]
    parts += [exports.text(_coefficients(model, digits), notes=False), _effects(effects, grid, in_full)]
    for result in filter(None, (None if has_ratios else overview.ratios, *overview.by_type.values())):
        parts.append(_effects(result, dataclasses.replace(layout.grid(result, digits), footer=footer), in_full))
    lines = findings.about_others(overview)
    if overview.focus is None:  # of the first variable, to show how these read
        for result in filter(None, (*overview.by_type.values(), overview.steepest)):
            lines += sentences.findings(result, 1)
    for result in overview.interactions.values():
        lines += findings.about_terms(overview, result)
    ending = f"{bullets(lines)}\n{exports.wrapped(sentences.scope(effects))}".strip()
    return "\n\n".join(filter(None, [*parts, ending]))
