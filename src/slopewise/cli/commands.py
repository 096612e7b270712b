"""Each command: what it asks, and what it gives back."""

import argparse
import dataclasses
from dataclasses import dataclass
from typing import Any

import slopewise as sw
from slopewise.cli import overview, values
from slopewise.cli.models import fitted, model_of, models_of
from slopewise.errors import SlopewiseError
from slopewise.estimates import hypotheses
from slopewise.present import model_table
from slopewise.public.documents import Exportable
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.options import TRANSFORMS, Options
from slopewise.sources.table import Source
from slopewise.views.overview import Overview, focus_first

_TESTS = ("hypothesis", "joint", "multcomp", "equivalence")


@dataclass(frozen=True)
class Reply:
    """`text` stands in for the result's own table in the format "table"."""

    result: Estimates | None = None
    text: str | None = None
    notes: tuple[str, ...] = ()
    document: Exportable | None = None  # stands in for it in Word, LaTeX, HTML and Markdown


def _tested(result: Estimates, given: argparse.Namespace) -> Estimates:
    tests = values.given_only(given, *_TESTS)
    if "hypothesis" in tests:
        tests["hypothesis"] = values.number_or_text(tests["hypothesis"])
    if "equivalence" in tests:
        tests["equivalence"] = [values.number(word, "--equivalence") for word in values.split(tests["equivalence"])]
    if transform := getattr(given, "transform", None):
        tests["transform"] = TRANSFORMS[transform]
    return hypotheses.test(result, **tests) if tests else result


def fit(given: argparse.Namespace, source: Source | None) -> Reply:
    if values.question_vcov(given):
        raise SlopewiseError(
            f"--vcov {given.vcov} belongs to a question, not to the fit. Use it with slopes and the like."
        )
    model = model_of(given, source)
    if given.group_effects:
        if values.given_only(given, "exponentiate", "limits"):
            raise SlopewiseError("--exponentiate and --limits are for the coefficients. Drop them, or --group-effects.")
        result = _tested(model.group_effects(conf_level=given.conf_level), given)
        return Reply(result, notes=result.notes)
    result = _tested(model.coefficients(given.exponentiate, conf_level=given.conf_level, limits=given.limits), given)
    is_plain = not values.given_only(given, *_TESTS, "exponentiate", "limits") and given.conf_level == 0.95
    is_shown = is_plain and given.format == "table"
    text = model_table.text(model, notes=False, digits=given.digits) if is_shown else None
    return Reply(result, text, result.notes, model if is_plain and given.format == "docx" else None)


def table(given: argparse.Namespace, source: Source | None) -> Reply:
    names = values.split(given.names) if given.names else []
    count, what = (len(given.model), "models") if given.model else (len(given.formula), "formulas")
    if names and not len(names) == len(set(names)) == count:
        raise SlopewiseError(f"--names must give a different name to each of the {count} {what}.")
    models = models_of(given, source)
    fullest = max(models, key=lambda model: len(model.variables))
    options: dict[str, Any] = {**values.options(fullest, given), **values.given_only(given, "title")}
    for key in ("uncertainty", "fixed_effects", "statistics", "stars"):
        if (words := getattr(given, key)) is not None:
            options[key] = [] if words == "none" else values.split(words)
    if "stars" in options:
        options["stars"] = [values.number(word, "--stars") for word in options["stars"]]
    items = dict(zip(names, models, strict=True)) if names else models
    found = sw.table(
        items, given.show, variables=values.variables(fullest, given.variables), notes=given.note, **options
    )
    return Reply(notes=tuple(found.notes), document=found)


def verb(given: argparse.Namespace, source: Source | None) -> Reply:
    model, command = model_of(given, source), given.command
    chosen = (
        values.settings(model, given.variables) or None
        if command == "predictions"
        else values.variables(model, given.variables)
    )
    options: dict[str, Any] = {
        **values.options(model, given),
        **values.given_only(given, "comparison", "slope", "eps", "centered", "cross"),
    }
    if getattr(given, "amounts", None):
        options["amounts"] = values.split(given.amounts)
    per_row = getattr(given, "rows", False)
    ask = getattr(sw, command if per_row or command == "changes" else f"avg_{command}")
    is_plain = source is not None and not values.given_only(given, *_TESTS, "newdata") and not given.by
    if per_row and given.format == "parquet" and is_plain and not (given.model and model.imputations):
        return Reply(notes=sw.sink_rows(given.output, ask, model, chosen, transform=given.transform, **options))
    result = _tested(ask(model, chosen, **options), given)
    return Reply(result, notes=result.notes)


def _compared(given: argparse.Namespace, source: Source | None, model: Model, chosen: Any, options: Any) -> Estimates:
    models = {given.family: model} | {
        family: fitted(given, source, family) for family in values.split(given.compare) if family != given.family
    }
    return sw.compare_models(models, chosen, comparison=given.comparison, **options)


def explain(given: argparse.Namespace, source: Source | None) -> Reply:
    if given.comparison and not given.compare:
        raise SlopewiseError("--comparison goes with --compare here. For one model, use slopewise comparisons.")
    model = model_of(given, source)
    chosen, options = values.variables(model, given.variables), values.options(model, given)
    if "response" not in model.family.quantities and not given.compare:  # a conditional logit has no probabilities
        ratios = _tested(sw.odds_ratios(model, chosen, **options), given)
        return Reply(ratios, f"{model!r}\n\n{overview.table(ratios, given.digits)}")
    compared = _compared(given, source, model, chosen, options) if given.compare else None
    if given.format != "table":
        chosen = focus_first(model, chosen, given.focus)
        result = _tested(
            compared
            or (sw.avg_slopes if model.predictor.explanatory else sw.avg_predictions)(model, chosen, **options),
            given,
        )
        return Reply(result, notes=result.notes)
    found = Overview.of(model, chosen, options, given.focus)
    parts = [overview.explanation(model, found, given.digits, chosen or ())]
    if compared:
        differences = sw.hypotheses(compared, "reference", by=[key for key in compared.keys if key != "model"])
        titled = dataclasses.replace(
            differences.meaning, averaged_over="", profile=f"differences from the {given.family} model"
        )
        parts += [
            overview.table(result, given.digits)
            for result in (compared, dataclasses.replace(differences, meaning=titled))
        ]
    if values.given_only(given, *_TESTS):
        parts.append(overview.table(_tested(compared or found.effects, given), given.digits))
    return Reply(found.effects, "\n\n".join(parts), found.notes)


def check(given: argparse.Namespace, source: Source | None) -> Reply:
    if values.question_vcov(given):
        raise SlopewiseError(f"--vcov {given.vcov} belongs to a question. Give check the errors of the fit.")
    if given.plot:
        from slopewise.present.plots.style import check_figure_path, save

        check_figure_path(given.plot)
    model = model_of(given, source)
    found = sw.check(model, given.focus, conf_level=given.conf_level)
    if given.plot:
        save(found.plot(), given.plot, found.meaning.inputs)
    return Reply(found.effects or found, found.text(given.digits), model.notes)


def exposure(given: argparse.Namespace, source: Source | None) -> Reply:
    if given.plot:
        from slopewise.present.plots.style import check_figure_path, save

        check_figure_path(given.plot)
    elif given.measure:
        raise SlopewiseError("--measure chooses what the forest shows. Add --plot FILE, or drop it.")
    model = model_of(given, source)
    found = sw.exposure(
        model,
        values.variables(model, [given.variable]),
        values.names(given.subgroups, source.names if source else ()),
        where=given.among,
        wts=False if given.wts == "none" else given.wts,
        random=given.random,
        vcov=values.question_vcov(given),
        conf_level=given.conf_level,
    )
    if given.plot:
        save(found.plot(measure=given.measure), given.plot, found.meaning.inputs)
    return Reply(found, notes=found.notes)


def plot(given: argparse.Namespace, source: Source | None) -> Reply:
    from slopewise.present.plots.style import check_figure_path, save, text

    check_figure_path(given.output)
    model = model_of(given, source)
    chosen, condition = values.variables(model, given.variables), values.settings(model, given.condition) or None
    kind = given.kind or (
        "comparisons" if given.comparison else "predictions" if condition and not chosen else "slopes"
    )
    extras = values.given_only(given, "comparison", "slope", "points", "groups")
    if kind == "predictions":
        arguments: list[Any] = [condition or chosen]
    elif kind == "curve":
        arguments = [next(iter(chosen or condition or model.predictor.explanatory), None)]
    else:
        arguments = [chosen] if kind == "interactions" else [chosen, condition]
    if given.points and kind not in ("predictions", "curve"):
        raise SlopewiseError("--points shows the data beside predictions. Add --condition, and leave --variables out.")
    if given.groups and kind != "predictions":
        raise SlopewiseError("--groups shows single groups behind predictions. Add --condition, and no --variables.")
    if kind == "group-effects":
        result = model.group_effects(conf_level=given.conf_level)
        figure = result.plot()
    else:
        figure = getattr(sw, f"plot_{kind}")(model, *arguments, **values.options(model, given), **extras)
        result = figure.estimates
    if given.title:
        figure.suptitle(text(given.title, 70))
    save(figure, given.output, result.meaning.inputs)
    return Reply(notes=result.notes)


def report(given: argparse.Namespace, source: Source | None) -> Reply:
    from slopewise.views.report import write_report

    options: Options = {"random": given.random, "vcov": values.question_vcov(given), "conf_level": given.conf_level}
    return Reply(notes=write_report(model_of(given, source), given.output, given.title, given.focus, options))


WITH_DATA = {
    "check": check,
    "explain": explain,
    "exposure": exposure,
    "fit": fit,
    "plot": plot,
    "report": report,
    "table": table,
}
WITH_DATA |= dict.fromkeys(("predictions", "comparisons", "slopes", "interactions", "changes"), verb)
