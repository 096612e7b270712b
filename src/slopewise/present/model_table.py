"""A model as a table of coefficients under its fit statistics."""

from collections.abc import Iterator, Mapping
from typing import Any

from slopewise.design.design import Design
from slopewise.errors import counted
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.result import Result
from slopewise.families.equations import Intercept
from slopewise.inference.coefficients import coefficient_table
from slopewise.model import FittedModel
from slopewise.predictors.base import Target
from slopewise.predictors.quoting import Quoted
from slopewise.present import exports, layout, numerals
from slopewise.present.layout import TextTable

_SHOWN = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_STATISTICS = {
    "log_likelihood": ("Log likelihood", 2), "aic": ("AIC", 1), "bic": ("BIC", 1), "mcfadden": ("Pseudo R²", 3),
    "r_squared": ("R²", 3), "adj_r_squared": ("Adjusted R²", 3), "within_r_squared": ("Within R²", 3),
    "rmse": ("RMSE", None), "icc": ("ICC", 3), "median_odds_ratio": ("Median OR", 2),
}  # fmt: skip


_FURTHER_STATISTICS = {
    "null_log_likelihood": ("Null log likelihood", 2), "lr_chi2": ("LR chi-squared", 2), "lr_df": ("LR df", 0),
    "lr_p_value": ("LR p-value", 3), "cox_snell": ("Cox and Snell's R²", 3), "nagelkerke": ("Nagelkerke's R²", 3),
    "tjur": ("Tjur's R²", 3), "efron": ("Efron's R²", 3), "mckelvey_zavoina": ("McKelvey and Zavoina's R²", 3),
    "auc": ("AUC", 3), "correctly_classified": ("Correctly classified", 3), "pre": ("Reduction in error", 3),
}  # fmt: skip


def statistic(key: str, value: float | None) -> tuple[str, str]:
    """A measure of fit: its name, and its value or nothing."""
    name, places = (_STATISTICS | _FURTHER_STATISTICS).get(key, (key, None))
    if value is None:
        return name, ""
    if key == "lr_p_value":
        return name, numerals.p_value(value)
    return name, numerals.number(value) if places is None else f"{value:z,.{places}f}"


def _grouping_title(model: FittedModel, name: str, joiner: str) -> str:
    return model.codebook.titles.get(name) or joiner.join(map(model.codebook.title, name.split(joiner)))


def further_equations(model: FittedModel) -> Iterator[str]:
    """Those that an argument of `fit` gives, each with what it models."""
    for equation, design in zip(model.specification.equations, model.specification.designs, strict=True):
        terms = [group.label for group in design.groups if 0 not in group.columns]
        right = " + ".join([*terms, *(f"offset({offset.label})" for offset in design.offsets)]) or "1"
        if equation.argument == "zero":
            yield f"Zero equation, a {model.zero_link} for the {model.quantity(Target('zero'))}: ~ {right}"
        elif equation.argument == "scale":
            modelled = "standard deviation of the latent error" if equation.intercept is Intercept.UNIT else "precision"
            yield f"Scale equation, for the log {modelled}: ~ {right}"
        elif equation.argument == "nonparallel":
            yield f"With a coefficient for each cut: {right}"
    if absorbed := model.predictor.absorbed:
        each = (f"{_grouping_title(model, name, '^')} ({count:,})" for name, count in absorbed.items())
        yield f"Fixed effects: {', '.join(each)}"
    if groupings := model.predictor.groupings:
        each = (f"{_grouping_title(model, name, ':')} ({counted(count, 'group')})" for name, count in groupings.items())
        fit = model.fits[0].fit
        yield f"Random effects: {', '.join(each)}{f', by {fit.description}' if fit and fit.description else ''}"


def kind(model: FittedModel) -> str:
    if model.foreign is not None and model.foreign.method:
        return f"{model.family.title} ({model.foreign.method})"
    return f"{model.family.title} (Firth)" if (fit := model.fits[0].fit) and fit.is_firth else model.family.title


def heading(model: FittedModel) -> list[str]:
    outcome, family = model.outcome, model.family
    levels = [numerals.label(model.labels.level(outcome.key, level)) for level in family.levels]
    if family.outcome_kind == "ordered":
        subject = f"Outcome: {outcome.name} ({' < '.join(levels)})"
    elif levels and model.predictor.is_black_box:
        subject = f"Outcome: {outcome.name} ({', '.join(levels)})"
    elif levels:
        subject = f"Outcome: {outcome.name}, against the base {levels[0]}"
    else:
        subject = f"Event: {outcome.event}" if outcome.event else f"Outcome: {outcome.name}"
    facts = [] if model.nobs is None else [f"N = {model.nobs:,}"]
    if model.where:
        facts[0] += f" where {model.where}"
    if model.imputations:
        facts.append(f"Imputations = {len(model.imputations):,}")
    if model.fits[0].fit is not None:
        found = model.statistics(brief=True)
        facts += [
            f"{name} = {numerals.number(found[key], places)}"
            for key, (name, places) in _STATISTICS.items()
            if found.get(key) is not None
        ]
    return [
        f"{kind(model)}: {model.formula}",
        subject,
        *further_equations(model),
        *(["   ".join(facts)] if facts else []),
    ]


def _line(name: str, row: dict[str, Any], digits: int) -> list[str]:
    shown = layout.cells(row, digits)
    return [
        name,
        row.get("absence", "(unknown)") if row["estimate"] is None else shown["estimate"],
        *(shown[key] for key in _SHOWN[1:]),
    ]


TableRow = tuple[bool, list[str]]
"""Whether it is indented, and its cells."""


def _heading_line(text: str) -> TableRow:
    return False, [text, *[""] * len(_SHOWN)]


def _terms(design: Design, rows: Mapping[int, dict[str, Any]], meaning: Meaning, digits: int) -> Iterator[TableRow]:
    """Of one linear predictor. `rows` are by column, and lack an intercept that is not listed here."""
    for group in design.groups:
        if not (own := [rows[column] for column in group.columns if column in rows]):
            continue
        if not group.levels:
            yield from ((False, _line(meaning.labelled(row)["term"], row, digits)) for row in own)
            continue
        codebook, columns = meaning.codebook, [meaning.regressors[row["term"]] for row in own]
        is_plain = columns[0].title(codebook, ":") == group.label
        yield _heading_line(group.label if is_plain else columns[0].title(codebook))
        if group.reference is not None:
            yield True, [codebook.level(group.label, group.reference), "(reference)", *[""] * (len(_SHOWN) - 1)]
        levels = [column.level(codebook, " : " if is_plain else " × ") for column in columns]
        yield from ((True, _line(level, row, digits)) for level, row in zip(levels, own, strict=True))


def _lines(model: FittedModel, result: Result, digits: int) -> Iterator[TableRow]:
    quoted, specification = Quoted(model.predictor.of_coefficients), model.specification
    predictors: dict[tuple[int, Any], dict[int, dict[str, Any]]] = {}
    cuts, ancillaries = [], []
    every = result.to_polars().to_dicts()
    for each, row, is_dropped in zip(quoted.coefficients, every, quoted.is_dropped, strict=False):
        row["absence"] = "(dropped)" if is_dropped else "(unknown)"
        if each.role is Intercept.ORDINARY:
            predictors.setdefault((each.equation, each.outcome), {})[each.column] = row
        elif each.role is Intercept.CUT_POINT:
            cuts.append((True, _line(result.meaning.labelled(row)["term"], row, digits)))
        else:
            ancillaries.append((False, _line(row["term"], row, digits)))
    for number, ((index, label), rows) in enumerate(predictors.items()):
        if number:
            yield _heading_line("")
        if label is not None:
            label = result.meaning.labelled({"outcome": label})["outcome"]
            yield _heading_line(f"[cut {label}]" if index else f"[{model.outcome.name} = {numerals.label(label)}]")
        elif len(predictors) > 1:
            yield _heading_line(f"[{specification.equations[index].name}]")
        yield from _terms(specification.designs[index], rows, result.meaning, digits)
    if len(predictors) > 1 and (cuts or ancillaries):
        yield _heading_line("")
    if cuts:
        yield from [_heading_line("Cut points"), *cuts]
    if len(predictors) > 1 and ancillaries:
        yield _heading_line("[ancillary]")
    yield from ancillaries
    if components := every[len(quoted.coefficients) :]:
        yield _heading_line("Random effects")
        yield from ((True, _line(result.meaning.labelled(row)["term"], row, digits)) for row in components)


def grid(model: FittedModel, digits: int = 3) -> TextTable:
    result = coefficient_table(model)
    lines = list(_lines(model, result, digits + 1))  # people copy coefficients into further sums
    headers = [
        "",
        "Coefficient",
        "Std. error",
        layout.statistic_name(result),
        "p",
        *layout.limit_headers(result).values(),
    ]
    width = len(headers) if result.meaning.errors else 2
    return TextTable(
        headers[:width],
        [line[:width] for _, line in lines],
        [False, *[True] * (width - 1)],
        footer=f"Standard errors: {result.meaning.labelled_errors}." if result.meaning.errors else "",
        notes=result.notes,
        indented={index for index, (is_indented, _) in enumerate(lines) if is_indented},
    )


def for_document(model: FittedModel, digits: int = 3) -> TextTable:
    """With the facts that the printout has above the table beneath it."""
    (_, subject, *facts), table = heading(model), grid(model, digits)
    table.title = f"{kind(model)} coefficients"
    table.footer = " ".join([*(f"{'; '.join(line.split('   '))}." for line in (subject, *facts)), table.footer]).strip()
    return table


def heading_text(model: FittedModel) -> str:
    return "\n".join(exports.wrapped(line, "  ") for line in heading(model))


def text(model: FittedModel, *, notes: bool = True, digits: int = 3) -> str:
    if model.predictor.is_black_box:
        said = (exports.wrapped(f"Note: {note}", "  ") for note in model.notes if notes)
        return "\n".join([heading_text(model), *said])
    return f"{heading_text(model)}\n\n{exports.text(grid(model, digits), notes=notes)}"


def html(model: FittedModel) -> str:
    if model.predictor.is_black_box:
        return f"<p>{'<br>'.join(map(exports.escaped, [*heading(model), *(f'Note: {n}' for n in model.notes)]))}</p>"
    return f"<p>{'<br>'.join(map(exports.escaped, heading(model)))}</p>\n{exports.html(grid(model))}"
