"""One self-contained HTML file that says what a model found."""

import ast
import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from slopewise.builders.any_model import as_model
from slopewise.checks.check import Checks, check
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.inference.vcov import Drawn, ModelBased, Sandwich, parse_vcov
from slopewise.notes import Note, Topic, is_about
from slopewise.present import exports, layout, model_table, numerals, sentences
from slopewise.present.layout import TextTable
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.grids import sample_of
from slopewise.questions.options import Options
from slopewise.sources.output import PathLike, check_target, write_text
from slopewise.views import methods
from slopewise.views.calibration import plot_calibration
from slopewise.views.findings import about_focus, about_others, about_terms, rows_by_term
from slopewise.views.overview import Overview
from slopewise.views.profiles import default_values, plot_predictions

_SERIOUS = (
    Topic.DROPPED_ROWS, Topic.SEPARATION, Topic.COLLINEARITY, Topic.FIT, Topic.ERRORS, Topic.NO_ERRORS, Topic.NULLS,
    Topic.EXTRAPOLATION,
)  # fmt: skip
_MOST_PROFILES = 24
_PROFILE_POINTS = 25
_STATISTICS = {
    "log_likelihood": "Log likelihood",
    "null_log_likelihood": "Log likelihood with no predictors",
    "lr_chi2": "Likelihood-ratio chi-squared",
    "lr_df": "Its degrees of freedom",
    "lr_p_value": "Its p-value, which trusts the model's variance",
    "within_r_squared": "R² within groups",
    "aic": "AIC",
    "bic": "BIC",
    "mcfadden": "McFadden's R²",
    "cox_snell": "Cox and Snell's R²",
    "nagelkerke": "Nagelkerke's R²",
    "tjur": "Tjur's R²",
    "efron": "Efron's R²",
    "mckelvey_zavoina": "McKelvey and Zavoina's R²",
    "auc": "Area under the ROC curve",
    "correctly_classified": "Share correctly classified",
    "pre": "Proportional reduction in error",
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "icc": "Intraclass correlation",
    "median_odds_ratio": "Median odds ratio",
    "rmse": "Root mean squared error",
}


@dataclass(frozen=True)
class Picture:
    caption: str
    source: str
    width: int  # in CSS pixels, at its natural size


def _pictures(drawings: dict[str, Callable[[], Any]], notes: list[str]) -> list[Picture]:
    """A figure that cannot be drawn, as for a factor of a thousand levels, becomes a note."""
    pictures = []
    for caption, draw in drawings.items():
        try:
            figure = draw()
        except SlopewiseError as error:
            notes.append(Note(Topic.QUESTION, f"There is no figure for “{caption}”. {error}"))
            continue
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        pictures.append(Picture(caption, source, round(96 * figure.get_figwidth())))
    return pictures


def _table(shown: TextTable | Estimates) -> Markup:
    return Markup(exports.html(shown if isinstance(shown, TextTable) else layout.grid(shown), notes=False))


def _fit_statistics(model: Model) -> TextTable:
    def shown(key: str, value: float) -> str:
        if key == "lr_p_value":
            return numerals.p_value(value)
        if key == "lr_df":
            return numerals.number(value, 0)
        return numerals.number(value, 1 if abs(value) >= 100 else None)

    rows = [[_STATISTICS[key], shown(key, value)] for key, value in model.statistics().items() if value is not None]
    return TextTable(["Measure", "Value"], [["Observations", f"{model.nobs:,}"], *rows], [False, True])


def _arguments(**written: str | None) -> str:
    return "".join(f", {name}={text}" for name, text in written.items() if text is not None)


def _code(model: Model, overview: Overview, title: str | None, options: Options, has_checks: bool) -> str:
    given, focus = options["vcov"], overview.focus
    vcov = None if given is None else repr(given) if isinstance(given, str | bool) else "vcov"
    if isinstance(given, Drawn):
        vcov = f"sw.{given!r}"
    level = None if options["conf_level"] == 0.95 else repr(float(options["conf_level"]))
    settings = _arguments(random=(random := options.get("random")) and repr(random), vcov=vcov, conf_level=level)
    named = _arguments(focus=focus and repr(str(focus)))
    order = f", {list(rows_by_term(overview.effects))!r}" if focus else ""
    calls = [f"{'avg_slopes' if model.predictor.explanatory else 'avg_predictions'}(model{order}{settings})"]
    if overview.ratios:
        calls.append(f"{overview.ratios.meaning.verb}(model{order}{settings})")
    for name, part in overview.by_type.items():
        calls.append(f"avg_slopes(model, {list(rows_by_term(part))!r}, type={name!r}{settings})")
    calls += [f"avg_interactions(model, {list(pair)!r}{settings})" for pair in overview.interactions]
    if has_checks:
        calls.append(f"check(model{named}{_arguments(vcov=_vcov_of_checks(given) and vcov, conf_level=level)})")
    lines = [f"model = {model.recipe}", "print(model)", *(f"print(sw.{call})" for call in calls)]
    lines.append(f"sw.report(model, 'report.html'{named}{_arguments(title=title and repr(str(title)))}{settings})")
    code = "\n".join(lines)
    names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)} - {"sw", "model", "print"}
    yours = f"# First define {listing(sorted(names))}, as for this report.\n" if names else ""
    return f"import slopewise as sw\n\n{yours}{code}"


def _vcov_of_checks(given: Any) -> Any:
    """The checks refit the model, so they can take only the errors that a fit can have."""
    return given if isinstance(parse_vcov(given), Sandwich | ModelBased) else None


def _checks(model: Model, focus: str | None, options: Options, notes: list[str]) -> Checks | None:
    if model.predictor.is_black_box:  # the checks are of a formula and a likelihood
        return None
    try:
        return check(model, focus, vcov=_vcov_of_checks(options["vcov"]), conf_level=options["conf_level"])
    except SlopewiseError as error:
        notes.append(Note(Topic.QUESTION, f"The model was not checked. {error}"))
        return None


def _profiles(model: Model, conditions: list[tuple[str, ...]], options: Options) -> dict[str, Callable[[], Any]]:
    predictors = set(model.predictor.explanatory)
    has_curves = any(predictors.isdisjoint(name.split(":")) for name in model.predictor.groupings)

    def drawing(names: tuple[str, ...]) -> Callable[[], Any]:
        first, *others = sorted(names, key=lambda name: model.variables[name].is_discrete)
        condition = {first: default_values(model, first, True, _PROFILE_POINTS), **dict.fromkeys(others)}
        return lambda: plot_predictions(model, condition, groups=has_curves and len(names) == 1, **options)

    titles = {name: model.codebook.title(name) for name in model.variables}
    aside = {1: ", with single groups as thin lines"} if has_curves else {}
    return {
        f"By {' and '.join(map(titles.__getitem__, own))}{aside.get(len(own), '')}": drawing(own) for own in conditions
    }


@checks_keywords
def report(
    model: Model | Any,
    path: PathLike,
    *,
    focus: str | None = None,
    title: str | None = None,
    random: str | None = None,
    vcov: Any = None,
    conf_level: float = 0.95,
) -> Path:
    """Write one HTML file, with no remote assets: findings, effects, profiles, checks, a methods paragraph and code.

    Args:
        model: A `Model` or a statsmodels result.
        path: The file to write.
        focus: The variable whose effect matters. The report leads with it, and shows how far it moves under the
            remedies of `check`.
        title: By default, made from the outcome and the focus.
        random: With random effects, as in `Options`.
        vcov: The kind of standard error of the effects. By default the model's.
        conf_level: Of the effects' limits.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> path = sw.report(model, "report.html", focus="body_mass_g")
    """
    write_report(as_model(model), path, title, focus, {"random": random, "vcov": vcov, "conf_level": conf_level})
    return Path(path)


def write_report(
    model: Model, path: PathLike, title: str | None, focus: str | None, options: Options
) -> tuple[str, ...]:
    """Returns the notes that the file holds."""
    source = sample_of(model, "A report").rows.source
    if check_target(path, source.paths).suffix.lower() not in ("", ".html", ".htm"):
        raise SlopewiseError(
            f"The report is an HTML file, so {path} would mislead. End it in .html; a browser prints PDF."
        )
    vcov = parse_vcov(options["vcov"], source.names)
    if isinstance(vcov, Drawn):  # so that its code gives the same numbers
        vcov = vcov.seeded()
        options = {**options, "vcov": vcov}
    overview = Overview.of(model, None, options, focus)
    predictors = sorted(model.predictor.explanatory, key=lambda name: name != focus)
    notes = list(overview.notes)
    checks = _checks(model, focus, options, notes)
    remedies = checks and checks.effects
    faults = list(dict.fromkeys(checks["check"].filter(checks["flagged"]))) if checks else []
    if len(predictors) > _MOST_PROFILES:
        left_out = listing(predictors[_MOST_PROFILES:])
        text = f"Profiles are drawn for the first {_MOST_PROFILES} predictors, and not for {left_out}."
        notes.append(Note(Topic.QUESTION, text))
    profiles = _profiles(model, [(name,) for name in predictors[:_MOST_PROFILES]], options)
    of_focus = dict([next(iter(profiles.items()))]) if focus else {}
    subject = model.outcome.subject
    of_fit = {"Calibration: observed against predicted, in tenths of the rows": lambda: plot_calibration(model)}
    if model.predictor.groupings:
        of_fit["The groups' effects, in rank order"] = lambda: model.group_effects().plot()
    content = {
        "title": title or (f"{model.codebook.title(focus)} and {subject}" if focus else f"What predicts {subject}"),
        "focus": about_focus(overview),
        "focus_profile": _pictures(of_focus, notes),
        "faults": faults,
        "checks": checks.lines() if checks else [],
        "movement": checks.movement() if checks else [],
        "remedies": _table(remedies) if remedies else None,
        "remedy_notes": remedies.notes if remedies else (),
        "methods": methods.paragraph(model, overview, vcov, options["conf_level"]),
        "heading": model_table.heading(model),
        "findings": about_others(overview),
        "parts": [line for part in overview.by_type.values() for line in about_terms(overview, part, without=focus)],
        "scope": sentences.scope(overview.effects),
        "forest": _pictures({"Average effects": overview.effects.plot}, notes),
        "effects": [
            _table(result)
            for result in (overview.effects, overview.ratios, *overview.by_type.values())
            if result is not None
        ],
        "has_limits": overview.effects["conf_low"].is_not_null().any(),
        "level": numerals.percent(options["conf_level"]),
        "profiles": _pictures({name: draw for name, draw in profiles.items() if name not in of_focus}, notes),
        "interactions": [
            (
                about_terms(overview, result),
                _pictures(_profiles(model, [pair], options), notes),
                _table(result),
            )
            for pair, result in overview.interactions.items()
        ],
        "coefficients": None if model.predictor.is_black_box else _table(model_table.grid(model)),
        "statistics": _table(_fit_statistics(model)) if model.fits[0].fit else None,
        "calibration": _pictures(of_fit, notes),
        "serious": [note for note in notes if is_about(note, *_SERIOUS)],
        "notes": [note for note in notes if not is_about(note, *_SERIOUS)],
        "code": _code(model, overview, title, options, checks is not None),
    }
    template = (resources.files(__package__) / "report.html").read_text(encoding="utf-8")
    write_text(path, jinja2.Template(template, autoescape=True, trim_blocks=True).render(content), source.paths)
    return tuple(notes)
