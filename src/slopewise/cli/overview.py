"""What `slopewise explain` and `slopewise coefficients` print."""

import dataclasses
from collections.abc import Iterable

from slopewise.present import exports, layout, model_table, sentences
from slopewise.present.layout import TextTable
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.views.overview import Overview

_MOST_FINDINGS = 4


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
    return dataclasses.replace(
        grid, headers=[*grid.headers, header], rows=rows, is_numeric=[*grid.is_numeric, True]
    ), True


def explanation(model: Model, overview: Overview, digits: int) -> str:
    grid, has_ratios = _effects_with_ratios(overview, digits)
    if overview.effects.meaning.verb == "slopes":
        grid.title = f"Average {grid.title[0].lower()}{grid.title[1:]}"
    if overview.effects.meaning.errors == (model.covariance and model.covariance.label):
        grid.footer = ""
    parts = [model_table.text(model, notes=False, digits=digits), exports.text(grid, notes=False)]
    if overview.ratios is not None and not has_ratios:
        parts.append(table(overview.ratios, digits))
    for result in overview.by_type.values():
        parts.append(exports.text(dataclasses.replace(layout.grid(result, digits), footer=grid.footer), notes=False))
    lines = sentences.findings(overview.effects, _MOST_FINDINGS, strongest=True)
    for result in filter(None, (*overview.by_type.values(), overview.steepest, *overview.interactions.values())):
        lines += sentences.findings(result, 2, strongest=True)
    lines += sentences.remainder(overview.effects, _MOST_FINDINGS)
    return "\n\n".join([*parts, f"{bullets(lines)}\n{exports.wrapped(sentences.scope(overview.effects))}"])
