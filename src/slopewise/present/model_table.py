"""A model as a table of coefficients under its fit statistics."""

from collections.abc import Iterator
from typing import Any

from slopewise.model import Model
from slopewise.present import exports, layout, numerals
from slopewise.present.layout import Grid

_SHOWN = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_STATISTICS = {
    "log_likelihood": ("Log likelihood", 2), "aic": ("AIC", 1), "bic": ("BIC", 1), "mcfadden": ("Pseudo R²", 3),
    "r_squared": ("R²", 3), "adj_r_squared": ("Adjusted R²", 3), "rmse": ("RMSE", None),
}  # fmt: skip


def heading(model: Model) -> list[str]:
    outcome, family = model.outcome, model.family
    levels = [numerals.label(level) for level in family.levels]
    if family.has_cut_points:
        subject = f"Outcome: {outcome.name} ({' < '.join(levels)})"
    elif levels:
        subject = f"Outcome: {outcome.name}, against the base {levels[0]}"
    else:
        subject = f"Event: {outcome.event}" if outcome.event else f"Outcome: {outcome.name}"
    facts = [] if model.nobs is None else [f"N = {model.nobs:,}"]
    if model.fit is not None:
        found = model.statistics()
        facts += [
            f"{name} = {numerals.number(found[key], places)}"
            for key, (name, places) in _STATISTICS.items()
            if found.get(key) is not None
        ]
    kind = f"{family.title}{' (Firth)' * bool(model.fit and model.fit.setup.firth)}"
    return [f"{kind}: {model.formula}", subject, *(["   ".join(facts)] if facts else [])]


def _line(name: str, row: dict[str, Any], digits: int) -> list[str]:
    shown = layout.cells(row, digits)
    return [
        name,
        row.get("absence", "(unknown)") if row["estimate"] is None else shown["estimate"],
        *(shown[key] for key in _SHOWN[1:]),
    ]


def _equation(model: Model, rows: list[dict[str, Any]], digits: int) -> Iterator[tuple[bool, list[str]]]:
    """Lines, each with whether it is indented."""
    blank, skipped = [""] * len(_SHOWN), int(model.family.has_cut_points)
    for group in model.design.groups[skipped:]:
        own = [rows[column - skipped] for column in group.columns]
        if not group.levels:
            yield from ((False, _line(row["term"], row, digits)) for row in own)
            continue
        yield False, [group.label, *blank]
        if group.reference is not None:
            yield True, [group.reference, "(reference)", *blank[1:]]
        yield from ((True, _line(level, row, digits)) for level, row in zip(group.levels, own, strict=True))


def grid(model: Model, digits: int = 3) -> Grid:
    digits += 1  # people copy coefficients into further sums
    result, equations = model.coefficients(), model.family.equations
    rows, blank = result.to_polars().to_dicts(), [""] * len(_SHOWN)
    linear = model.layout.linear - model.family.has_cut_points
    for column in model.fit.setup.aliased if model.fit else ():
        for row in rows[column * len(equations) - model.family.has_cut_points :][: len(equations)]:
            row["absence"] = "(dropped)"
    lines: list[tuple[bool, list[str]]] = []
    for index, level in enumerate(equations):
        if len(equations) > 1:
            lines += [(False, ["", *blank])] * bool(index) + [
                (False, [f"[{model.outcome.name} = {numerals.label(level)}]", *blank])
            ]
        lines += _equation(model, rows[index : linear : len(equations)], digits)
    lines += [(False, ["Cut points", *blank])] * model.family.has_cut_points
    lines += [(model.family.has_cut_points, _line(row["term"], row, digits)) for row in rows[linear:]]
    headers = [
        "",
        "Coefficient",
        "Std. error",
        layout.statistic_name(result),
        "p",
        *layout.limit_headers(result).values(),
    ]
    width = len(headers) if model.covariance else 2
    return Grid(
        headers[:width],
        [line[:width] for _, line in lines],
        [False, *[True] * (width - 1)],
        footer=f"Standard errors: {model.covariance.label}." if model.covariance else "",
        notes=result.notes,
        indented={index for index, (is_indented, _) in enumerate(lines) if is_indented},
    )


def text(model: Model, *, notes: bool = True, digits: int = 3) -> str:
    above = "\n".join(exports.wrapped(line, "  ") for line in heading(model))
    return f"{above}\n\n{exports.text(grid(model, digits), notes=notes)}"


def html(model: Model) -> str:
    return f"<p>{'<br>'.join(map(exports.escaped, heading(model)))}</p>\n{exports.html(grid(model))}"
